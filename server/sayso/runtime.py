"""Builds the parts of a running Sayso, and owns their lifetime."""

import logging
from collections.abc import AsyncIterator, Mapping, Sequence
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
from sayso.agent.budget_step import BudgetStep
from sayso.agent.compaction import Compactor
from sayso.agent.executor import Executor
from sayso.agent.finish import RunFinisher
from sayso.agent.gate import Gate
from sayso.agent.hook_runner import HookRunner
from sayso.agent.loop import Loop
from sayso.agent.model_step import ModelStep
from sayso.agent.process_step import ProcessStep
from sayso.agent.recording import Recordings
from sayso.agent.review import Reviews
from sayso.agent.start import RunStarter
from sayso.agent.steering import Steering
from sayso.agent.step_hooks import StepHooks
from sayso.audit.log import AuditLog
from sayso.changes.merge.merges import Merges
from sayso.changes.undo.for_model import ModelUndos
from sayso.changes.undo.undoer import Undoer
from sayso.checkpoints.git.view import recover_views
from sayso.config.environment import Environment
from sayso.config.operator import OperatorConfig, load_operator_config
from sayso.config.scopes import Scopes
from sayso.config.watched import WatchedFile
from sayso.conversations.approvals import Approvals
from sayso.conversations.artifacts import Outputs
from sayso.conversations.backtests import Backtests
from sayso.conversations.budgets import Budgets
from sayso.conversations.change_sets import ChangeSets
from sayso.conversations.changes import Changes
from sayso.conversations.client_calls import ClientCalls
from sayso.conversations.notification_titles import notification_title
from sayso.conversations.offboarding import Offboarding
from sayso.conversations.questions import Questions
from sayso.conversations.service import Conversations
from sayso.domain.actors import COMMAND_LINE
from sayso.domain.errors import ConfigError, SaysoError
from sayso.events.feed import Feed
from sayso.events.notifications import Notifications
from sayso.extensions.installed import Extensions
from sayso.external.gate import ExternalGate
from sayso.metrics import Metrics
from sayso.model.protocol import Provider
from sayso.model.registry import ModelRegistry, built_in_providers
from sayso.permissions.loader import PermissionLoader
from sayso.permissions.saved_rules import SavedRules
from sayso.policy.tool_names import ToolNames
from sayso.processes.for_model import ModelProcesses
from sayso.processes.service import Processes
from sayso.projects.projects import Projects
from sayso.projects.trust import ProjectTrust
from sayso.projects.worker_scope import WorkerScope
from sayso.runs.dispatch import Dispatcher, LocalDispatcher, NoDispatcher
from sayso.runs.ledger import Ledger
from sayso.runs.service import Runs
from sayso.runs.titles import Titles
from sayso.sandbox.command_folder import clean_up_after_crash, force_remove_tree
from sayso.sandbox.sandbox import NoSandbox
from sayso.store.claims import FileClaims, HeartbeatClaims
from sayso.store.connect import exclusive_server_lock, open_configured_database, shared_folder_lock
from sayso.store.database import Database
from sayso.tools.base import Tool
from sayso.tools.fs.locks import FileLocks
from sayso.tools.mcp.servers import McpConfig, McpServers, watch_mcp_config
from sayso.tools.registry import Toolbox, built_in_tools, tool_names_of
from sayso.worktrees.service import Worktrees

if TYPE_CHECKING:
    from sayso.cluster.node import ClusterNode

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Runtime:
    """The parts that the API, the pages and the commands call. `open_runtime` makes it."""

    environment: Environment
    config: WatchedFile[OperatorConfig]
    mcp_config: McpConfig
    extensions: Extensions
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
    offboarding: Offboarding
    projects: Projects
    worktrees: Worktrees
    trust: ProjectTrust
    conversations: Conversations
    runs: Runs
    processes: Processes
    approvals: Approvals
    external_gate: ExternalGate
    budgets: Budgets
    questions: Questions
    client_calls: ClientCalls
    outputs: Outputs
    audit: AuditLog
    notifications: Notifications
    titles: Titles
    attachment_check: AttachmentCheck
    changes: Changes
    change_sets: ChangeSets
    undoer: Undoer
    merges: Merges
    metrics: Metrics
    cluster: "ClusterNode | None"


@asynccontextmanager
async def open_runtime(
    environment: Environment,
    *,
    serving: bool = True,
    headless: bool = False,
    runs_worker: bool = True,
    folders: Sequence[Path] = (),
    tools: Sequence[Tool[Any]] = (),
    providers: Mapping[str, Provider] | None = None,
) -> AsyncIterator[Runtime]:
    """Start Sayso's parts, and stop them on exit. Runs resume only at `runs.recover`.

    Without `serving` it takes no server's lock, so a command can run beside a server. It then
    starts MCP servers and advances runs only if it is `headless`, and only its own runs.
    On PostgreSQL, a server that `runs_worker` takes runs from the queue: all of them, or those of
    the projects under `folders`. `tools` and `providers` are added to the built-in ones.
    """
    async with AsyncExitStack() as stack:
        builder = _Builder(environment, stack, serving, headless, runs_worker)
        builder.load_config(tools, built_in_providers() | dict(providers or {}))
        await builder.open_database()
        await builder.start_permissions(folders)
        await builder.start_ledger()
        builder.start_dispatcher()
        builder.start_processes()
        await builder.start_worktrees()
        builder.build_loop()
        yield builder.finish()


@dataclass
class _Builder:
    """Makes the parts in the order of its methods. `stack` closes them in reverse order."""

    environment: Environment
    stack: AsyncExitStack
    serving: bool
    headless: bool
    runs_worker: bool

    def load_config(self, tools: Sequence[Tool[Any]], providers: Mapping[str, Provider]) -> None:
        self.file_locks = FileLocks()
        self.tools = built_in_tools(
            self.file_locks,
            lambda: self.config.current.jobs,
            tools,
            lambda: self.model_undos,
            lambda: self.model_processes,
            create_worktree=lambda id, topic: self.worktrees.create_from(id, topic),
        )
        self.tool_names = tool_names_of(self.tools)
        self.config: WatchedFile[OperatorConfig] = WatchedFile(
            self.environment.config_dir / "sayso.yaml",
            partial(load_operator_config, tool_names=self.tool_names, apis=providers),
        )
        self.scopes = Scopes(self.environment, self.config, self.tool_names)
        self.mcp_config = watch_mcp_config(self.environment)
        self.scopes.watch(self.mcp_config)
        self.extensions = Extensions(
            self.environment,
            self.tool_names,
            lambda: self.mcp_config.current,
            lambda: self.config.current,
        )
        self.metrics = Metrics()
        self.models = ModelRegistry(self.environment, self.config, self.metrics, providers)
        self.stack.push_async_callback(self.models.close)

    async def open_database(self) -> None:
        """Lock the data folder, clear what ended processes left in it, and open the database."""
        environment, stack = self.environment, self.stack
        clear_work_dir = partial(force_remove_tree, environment.work_dir)
        file_claims = FileClaims(environment.database_file)
        if environment.postgres_url and (self.serving or self.headless):
            stack.enter_context(shared_folder_lock(environment.data_dir, clear_work_dir))
        elif self.serving:
            stack.enter_context(exclusive_server_lock(environment.database_file))
            if not await file_claims.any_held():
                clear_work_dir()
        clean_up_after_crash(environment)
        recover_views(environment)

        self.database = open_configured_database(environment)
        stack.callback(self.database.close)
        self.claims = HeartbeatClaims(self.database) if self.database.is_shared else file_claims
        if self.headless:
            await stack.enter_async_context(self.claims.hold())

    async def start_permissions(self, folders: Sequence[Path]) -> None:
        """Load permissions. If calls can run here, check the sandbox and start the MCP servers."""
        environment, database, extensions = self.environment, self.database, self.extensions
        paths = [str(folder.resolve()) for folder in folders]
        self.worker_scope = WorkerScope(
            self.runs_worker,
            folders=(*paths, str(environment.clones_dir)) if paths else (),
            is_clustered=self.serving and bool(environment.postgres_url),
        )
        self.mcp = McpServers(extensions.mcp_servers, database, environment)
        self.trust = ProjectTrust(
            database, environment, self.config, extensions.mcp_servers, self.tool_names
        )
        self.permission_loader = PermissionLoader(
            database,
            self.scopes,
            self.trust,
            Toolbox(self.tools, (self.mcp,)),
            self.worker_scope,
            extensions,
        )
        self.stack.push_async_callback(self.permission_loader.checkpoints.close)
        if (self.serving and self.runs_worker) or self.headless:
            self._check_sandbox()
            await self.stack.enter_async_context(self.mcp.running())
            await self.stack.enter_async_context(self.trust.running())

    def _check_sandbox(self) -> None:
        backend = self.permission_loader.backends.choose(self.config.current.sandbox)
        if not isinstance(backend, NoSandbox):
            return
        if backend.is_required:
            raise ConfigError(f"{self.config.path} sets a sandbox, but {backend.why}", backend.help)
        log.warning("%s", SaysoError(f"Commands are not sandboxed: {backend.why}.", backend.help))

    async def start_ledger(self) -> None:
        """Make the ledger, what it publishes to, and the background work that writes to it."""
        self.feed = Feed(self.database)
        title_of = partial(notification_title, self.permission_loader)
        self.notifications = Notifications(self.database, self.config, self.environment, title_of)
        if self.serving:
            await self.stack.enter_async_context(self.notifications.delivering())
        self.ledger = Ledger(self.database, self.feed, self.notifications, self.metrics)
        self.undoer = Undoer(self.ledger, self.permission_loader, self.file_locks)
        self.merges = Merges(
            self.permission_loader,
            self.file_locks,
            self.undoer,
            self.notifications,
            lambda paths: self.processes.leaving_out(paths),
        )
        self.model_undos: ModelUndos = ModelUndos(self.undoer, self.database)
        self.recordings = Recordings(self.ledger, self.permission_loader, self.undoer, self.merges)
        if (self.serving and self.runs_worker) or self.headless:
            await self.recordings.clear_leftovers()
        self.titles = Titles(self.ledger, self.models)
        self.stack.push_async_callback(self.titles.close)
        self.hook_runner = HookRunner(self.ledger, self.permission_loader, self.models)
        self.stack.push_async_callback(self.hook_runner.close, wait=self.headless)

    def start_dispatcher(self) -> None:
        """Choose what advances this process's runs: the cluster, this process, or nothing."""
        self.cluster: ClusterNode | None = None
        self.dispatcher: Dispatcher = NoDispatcher()
        if url := self.environment.postgres_url:
            from sayso.cluster import node  # Its libraries are slow to import.

            self.cluster = node.ClusterNode(url, self.database, self.feed)
            self.stack.push_async_callback(self.cluster.close)
            self.cluster.bus.on("mcp", self.mcp.reconnect)
            self.dispatcher = self.cluster.dispatcher
        if self.headless or (self.serving and not self.cluster):
            self.dispatcher = LocalDispatcher(lambda id, stop: self.loop.advance(id, stop))
            self.stack.push_async_callback(self.dispatcher.close, wait=self.headless)
        self.runs = Runs(self.ledger, self.dispatcher, self.claims.own)

    def start_processes(self) -> None:
        worker_name = self.cluster.worker_name if self.cluster else lambda: None
        self.processes: Processes = Processes(
            self.ledger, self.permission_loader, self.dispatcher, self.claims, worker_name
        )
        self.stack.push_async_callback(self.processes.close)
        self.model_processes: ModelProcesses = ModelProcesses(self.processes)

    async def start_worktrees(self) -> None:
        wake_workers = self.cluster.wake_workers if self.cluster else None
        self.worktrees: Worktrees = Worktrees(
            self.permission_loader, self.trust, wake_workers, self.processes.stop_in_worktree
        )
        if self.serving and self.runs_worker:
            await self.worktrees.recover()

    def build_loop(self) -> None:
        loader, hook_runner, models = self.permission_loader, self.hook_runner, self.models
        advisers = Advisers(hook_runner, models, self.scopes)
        reviews = Reviews(self.undoer)
        executor = Executor(
            hook_runner, self.dispatcher, self.recordings, reviews, self.model_processes
        )
        steering = Steering(self.database, loader, hook_runner)
        self.loop: Loop = Loop(
            RunStarter(
                self.ledger, loader, models, hook_runner, self.claims, self.recordings, steering
            ),
            ModelStep(models, Compactor(models, loader, hook_runner), loader),
            Gate(loader, advisers, hook_runner, executor),
            steering,
            ProcessStep(self.processes, reviews, loader),
            BudgetStep(models, self.config),
            StepHooks(hook_runner, loader),
            RunFinisher(self.ledger, loader, hook_runner, self.runs, self.dispatcher),
            self.config,
        )
        if self.cluster and self.serving and self.runs_worker:
            self.cluster.add_worker(self.loop, self.worker_scope, self.trust)

    def finish(self) -> Runtime:
        database, ledger, loader = self.database, self.ledger, self.permission_loader
        audit = AuditLog(database)
        users, members = Users(database), Members(database)
        wake_workers = self.cluster.wake_workers if self.cluster else None
        budgets = Budgets(ledger, self.dispatcher, self.config)
        return Runtime(
            environment=self.environment,
            config=self.config,
            mcp_config=self.mcp_config,
            extensions=self.extensions,
            tool_names=self.tool_names,
            database=database,
            feed=self.feed,
            models=self.models,
            mcp=self.mcp,
            permission_loader=loader,
            saved_rules=SavedRules(database, self.scopes),
            backtests=Backtests(audit, loader),
            tokens=Tokens(
                database,
                None if self.headless else self.environment.secret("SAYSO_TOKEN"),
                COMMAND_LINE if self.headless else None,
            ),
            users=users,
            grants=UserGrants(database, self.extensions.mcp_servers),
            members=members,
            offboarding=Offboarding(database, users, members, self.runs, self.processes),
            projects=Projects(
                database,
                self.environment,
                self.config,
                self.worker_scope,
                wake_workers,
                loader.checkpoints,
            ),
            worktrees=self.worktrees,
            trust=self.trust,
            conversations=Conversations(
                ledger, self.runs, loader, self.hook_runner, self.worktrees, self.processes, budgets
            ),
            runs=self.runs,
            processes=self.processes,
            approvals=Approvals(ledger, self.dispatcher, loader),
            budgets=budgets,
            questions=Questions(ledger, self.dispatcher, budgets),
            external_gate=ExternalGate(ledger, loader),
            client_calls=ClientCalls(ledger, self.dispatcher),
            outputs=Outputs(database),
            audit=audit,
            notifications=self.notifications,
            titles=self.titles,
            attachment_check=AttachmentCheck(database, self.models),
            changes=Changes(database, loader),
            change_sets=ChangeSets(database, loader),
            undoer=self.undoer,
            merges=self.merges,
            metrics=self.metrics,
            cluster=self.cluster,
        )
