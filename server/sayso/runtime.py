"""Builds the parts of a running Sayso, and owns their lifetime."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sayso.accounts.grants import UserGrants
from sayso.accounts.members import Members
from sayso.accounts.tokens import Tokens
from sayso.accounts.users import Users
from sayso.agent.advice import Advisers
from sayso.agent.attachment_warnings import AttachmentCheck
from sayso.agent.compaction import Compactor
from sayso.agent.executor import Executor
from sayso.agent.finish import RunFinisher
from sayso.agent.gate import Gate
from sayso.agent.hook_runner import HookRunner
from sayso.agent.loop import Loop
from sayso.agent.model_step import ModelStep
from sayso.agent.start import RunStarter
from sayso.audit.log import AuditLog
from sayso.config.environment import Environment
from sayso.config.operator import OperatorConfig, load_operator_config
from sayso.config.scopes import Scopes
from sayso.config.watched import WatchedFile
from sayso.conversations.approvals import Approvals
from sayso.conversations.artifacts import Outputs
from sayso.conversations.backtests import Backtests
from sayso.conversations.notification_titles import notification_title
from sayso.conversations.questions import Questions
from sayso.conversations.revert import Reverter
from sayso.conversations.service import Conversations
from sayso.domain.actors import COMMAND_LINE
from sayso.domain.errors import ConfigError, SaysoError
from sayso.events.feed import Feed
from sayso.events.notifications import Notifications
from sayso.metrics import Metrics
from sayso.model.registry import ModelRegistry
from sayso.permissions.loader import PermissionLoader
from sayso.permissions.saved_rules import SavedRules
from sayso.policy.tool_names import ToolNames
from sayso.projects.projects import Projects
from sayso.projects.trust import ProjectTrust
from sayso.projects.worker_scope import WorkerScope
from sayso.runs.dispatch import Dispatcher, LocalDispatcher, NoDispatcher
from sayso.runs.ledger import Ledger
from sayso.runs.service import Runs
from sayso.runs.titles import Titles
from sayso.sandbox.command_folder import clean_up_after_crash, force_remove_tree
from sayso.sandbox.sandbox import NoSandbox
from sayso.store.claims import Claims, FileClaims, HeartbeatClaims
from sayso.store.connect import exclusive_server_lock, open_configured_database, shared_folder_lock
from sayso.store.database import Database
from sayso.tools.base import Tool
from sayso.tools.fs.locks import FileLocks
from sayso.tools.mcp.servers import McpConfig, McpServers, watch_mcp_config
from sayso.tools.registry import Toolbox, built_in_tools, tool_names_of

if TYPE_CHECKING:
    from sayso.cluster.node import ClusterNode

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Runtime:
    environment: Environment
    config: WatchedFile[OperatorConfig]
    mcp_config: McpConfig
    tool_names: ToolNames
    database: Database
    feed: Feed
    models: ModelRegistry
    mcp: McpServers
    permission_loader: PermissionLoader
    saved_rules: SavedRules
    backtests: Backtests
    tokens: Tokens
    users: Users
    grants: UserGrants
    members: Members
    projects: Projects
    trust: ProjectTrust
    conversations: Conversations
    runs: Runs
    approvals: Approvals
    questions: Questions
    outputs: Outputs
    audit: AuditLog
    notifications: Notifications
    titles: Titles
    attachment_check: AttachmentCheck
    edits: Reverter
    metrics: Metrics
    cluster: "ClusterNode | None"


def _check_sandbox(
    permission_loader: PermissionLoader, config: WatchedFile[OperatorConfig]
) -> None:
    if isinstance(chosen := permission_loader.backends.choose(config.current.sandbox), NoSandbox):
        if chosen.is_required:
            raise ConfigError(f"{config.path} sets a sandbox, but {chosen.why}", chosen.help)
        log.warning("%s", SaysoError(f"Commands are not sandboxed: {chosen.why}.", chosen.help))


async def _take_place(
    stack: AsyncExitStack, environment: Environment, serving: bool, headless: bool
) -> tuple[Database, Claims]:
    """Opens the database, and clears away what a process that has ended left in the data folder."""
    tidy, files = (
        partial(force_remove_tree, environment.work_dir),
        FileClaims(environment.database_file),
    )
    if environment.postgres_url and (serving or headless):
        stack.enter_context(shared_folder_lock(environment.data_dir, tidy))
    elif serving:
        stack.enter_context(exclusive_server_lock(environment.database_file))
        if not await files.any_held():
            tidy()
    clean_up_after_crash(environment)
    database = open_configured_database(environment)
    stack.callback(database.close)
    claims = HeartbeatClaims(database) if database.is_shared else files
    if headless:
        await stack.enter_async_context(claims.hold())
    return database, claims


def _reach_of(
    environment: Environment, serving: bool, runs_worker: bool, folders: Sequence[Path]
) -> WorkerScope:
    own = [*(str(folder.resolve()) for folder in folders), str(environment.clones_dir)]
    return WorkerScope(
        runs_worker, tuple(own) if folders else (), serving and bool(environment.postgres_url)
    )


@asynccontextmanager
async def open_runtime(
    environment: Environment,
    *,
    serving: bool = True,
    headless: bool = False,
    runs_worker: bool = True,
    folders: Sequence[Path] = (),
    tools: Sequence[Tool[Any]] = (),
) -> AsyncIterator[Runtime]:
    """Nothing that was left running resumes until `runs.recover` is called.

    Without `serving` it takes no lock, so it can stand beside a server. Then it starts MCP servers
    and runs only if it is `headless`, and only its own. On PostgreSQL, a server that `works` also
    advances runs, of the projects within `folders` if there are any.
    """
    file_locks = FileLocks()
    built_in = built_in_tools(file_locks, lambda: config.current.jobs, tools)
    tool_names = tool_names_of(built_in)
    config: WatchedFile[OperatorConfig] = WatchedFile(
        environment.config_dir / "sayso.yaml", lambda p: load_operator_config(p, tool_names)
    )
    scopes, metrics = Scopes(environment, config, tool_names), Metrics()
    mcp_config = watch_mcp_config(environment)
    scopes.watch(mcp_config)
    models, worker_scope = (
        ModelRegistry(environment, config, metrics),
        _reach_of(environment, serving, runs_worker, folders),
    )

    async with AsyncExitStack() as stack:
        database, claims = await _take_place(stack, environment, serving, headless)
        stack.push_async_callback(models.close)

        mcp = McpServers(lambda: mcp_config.current, database, environment)
        trust = ProjectTrust(database, environment, lambda: mcp_config.current, tool_names)
        permission_loader = PermissionLoader(
            database, scopes, trust, Toolbox(built_in, (mcp,)), worker_scope
        )
        feed = Feed(database)
        title_of = partial(notification_title, permission_loader)
        notifications = Notifications(database, config, environment, title_of)
        if (serving and runs_worker) or headless:
            _check_sandbox(permission_loader, config)
            await stack.enter_async_context(mcp.running())
            await stack.enter_async_context(trust.running())
        if serving:
            await stack.enter_async_context(notifications.delivering())

        ledger = Ledger(database, feed, notifications, metrics)
        titles, hook_runner = Titles(ledger, models), HookRunner(ledger, permission_loader, models)
        stack.push_async_callback(titles.close)
        stack.push_async_callback(hook_runner.close, wait=headless)

        cluster = None
        dispatcher: Dispatcher = NoDispatcher()
        if url := environment.postgres_url:
            from sayso.cluster.node import ClusterNode

            cluster = ClusterNode(url, database, feed)
            stack.push_async_callback(cluster.close)
            cluster.bus.on("mcp", mcp.reconnect)
            dispatcher = cluster.dispatcher
        if headless or (serving and not cluster):
            dispatcher = LocalDispatcher(lambda id, stop: loop.advance(id, stop))
            stack.push_async_callback(dispatcher.close, wait=headless)

        runs, audit = Runs(ledger, dispatcher, claims.own), AuditLog(database)
        advisers = Advisers(hook_runner, models, scopes)
        loop: Loop = Loop(
            RunStarter(ledger, permission_loader, models, hook_runner, claims),
            ModelStep(models, Compactor(models, permission_loader, hook_runner), permission_loader),
            Gate(permission_loader, advisers, hook_runner, Executor(hook_runner, dispatcher)),
            RunFinisher(ledger, permission_loader, hook_runner, runs, dispatcher),
            config,
        )
        if cluster and serving and runs_worker:
            cluster.add_worker(loop, worker_scope, trust)

        yield Runtime(
            environment=environment,
            config=config,
            mcp_config=mcp_config,
            tool_names=tool_names,
            database=database,
            feed=feed,
            models=models,
            mcp=mcp,
            permission_loader=permission_loader,
            saved_rules=SavedRules(database, scopes),
            backtests=Backtests(audit, permission_loader),
            tokens=Tokens(
                database,
                None if headless else environment.secret("SAYSO_TOKEN"),
                COMMAND_LINE if headless else None,
            ),
            users=Users(database),
            grants=UserGrants(database, lambda: mcp_config.current),
            members=Members(database),
            projects=Projects(
                database, environment, worker_scope, cluster.wake_workers if cluster else None
            ),
            trust=trust,
            conversations=Conversations(ledger, runs, permission_loader, hook_runner),
            runs=runs,
            approvals=Approvals(ledger, dispatcher, permission_loader),
            questions=Questions(ledger, dispatcher),
            outputs=Outputs(database),
            audit=audit,
            notifications=notifications,
            titles=titles,
            attachment_check=AttachmentCheck(database, models),
            edits=Reverter(ledger, permission_loader, file_locks),
            metrics=metrics,
            cluster=cluster,
        )
