"""Builds the parts of a running Sayso, and owns their lifetime."""

from collections.abc import AsyncIterator, Collection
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
from sayso.runs.outputs import Outputs
from sayso.runs.questions import Questions
from sayso.runs.replies import Replies
from sayso.runs.runs import Runs
from sayso.runs.starting import Starter
from sayso.store.database import Database
from sayso.store.opening import open_database, sole_server
from sayso.tools.mcp.servers import McpServers, watch_mcp_config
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
    questions: Questions
    outputs: Outputs
    mcp: McpServers
    audit: AuditLog


def watch_operator_config(
    environment: Environment, tools: Collection[str]
) -> Watched[OperatorConfig]:
    path = environment.config_dir / "sayso.yaml"
    return Watched(path, lambda path: load_operator_config(path, tools))


@asynccontextmanager
async def open_runtime(environment: Environment) -> AsyncIterator[Runtime]:
    """Nothing that was left running resumes until `runs.recover` is called."""
    built_in = built_in_tools()
    config = watch_operator_config(environment, built_in)
    mcp_config = watch_mcp_config(environment)
    models = Models(environment, config)

    async with AsyncExitStack() as stack:
        stack.enter_context(sole_server(environment.database_file))
        database = open_database(environment.database_file)
        stack.callback(database.close)
        stack.push_async_callback(models.close)

        mcp = McpServers(mcp_config, database, environment)
        await stack.enter_async_context(mcp.running())

        feed = Feed(database)
        ledger = Ledger(database, feed)
        gate = Gate(Toolbox(built_in, mcp), config, environment)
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
            questions=Questions(ledger, dispatcher),
            outputs=Outputs(database),
            mcp=mcp,
            audit=AuditLog(database),
        )
