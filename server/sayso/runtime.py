"""Builds the parts of a running Sayso, and owns their lifetime."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from sayso.accounts.tokens import Tokens
from sayso.audit.log import AuditLog
from sayso.config.environment import Environment
from sayso.config.operator import OperatorConfig, load_operator_config
from sayso.config.watched import Watched
from sayso.events.feed import Feed
from sayso.model.models import Models
from sayso.projects.projects import Projects
from sayso.runs.approvals import Approvals
from sayso.runs.conversations import Conversations
from sayso.runs.dispatch import LocalDispatcher
from sayso.runs.gate import Gate
from sayso.runs.ledger import Ledger
from sayso.runs.loop import Loop
from sayso.runs.replies import Replies
from sayso.runs.runs import Runs
from sayso.runs.starting import Starter
from sayso.store.database import Database
from sayso.store.opening import open_database, sole_server
from sayso.tools.toolbox import Toolbox, built_in_tools


@dataclass(frozen=True)
class Runtime:
    environment: Environment
    config: Watched[OperatorConfig]
    database: Database
    feed: Feed
    models: Models
    gate: Gate
    tokens: Tokens
    projects: Projects
    conversations: Conversations
    runs: Runs
    approvals: Approvals
    audit: AuditLog


@asynccontextmanager
async def open_runtime(environment: Environment) -> AsyncIterator[Runtime]:
    """Nothing that was left running resumes until `runs.recover` is called."""
    built_in = built_in_tools()
    config = Watched(
        environment.config_dir / "sayso.yaml", lambda path: load_operator_config(path, built_in)
    )
    models = Models(environment, config)

    async with AsyncExitStack() as stack:
        stack.enter_context(sole_server(environment.database_file))
        database = open_database(environment.database_file)
        stack.callback(database.close)
        stack.push_async_callback(models.close)

        feed = Feed(database)
        ledger = Ledger(database, feed)
        gate = Gate(Toolbox(built_in), config, environment)
        starter = Starter(ledger, gate, models, environment)
        dispatcher = LocalDispatcher(Loop(starter, gate, Replies(models, config), config).advance)
        stack.push_async_callback(dispatcher.close)

        runs = Runs(ledger, dispatcher)
        yield Runtime(
            environment=environment,
            config=config,
            database=database,
            feed=feed,
            models=models,
            gate=gate,
            tokens=Tokens(database, environment.secret("SAYSO_TOKEN")),
            projects=Projects(database, environment),
            conversations=Conversations(ledger, runs, built_in),
            runs=runs,
            approvals=Approvals(ledger, dispatcher),
            audit=AuditLog(database),
        )
