"""Owns the background processes that run here, and reads and stops those of any worker."""

import asyncio
import contextlib
import contextvars
import socket
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Sequence
from datetime import datetime, timedelta
from typing import Any

from sqlmodel import col, or_

from sayso.checkpoints.checkpoints import CannotSave, Checkpoint
from sayso.domain import limits
from sayso.domain.errors import Conflict, NotFound, SaysoError, StorageFailed
from sayso.domain.paths import is_under
from sayso.domain.statuses import EventType, ProcessStatus
from sayso.domain.values import new_id, now
from sayso.permissions.context import PermissionContext
from sayso.permissions.loader import PermissionLoader
from sayso.processes import records
from sayso.processes.locks import CheckpointLocks
from sayso.processes.log import ProcessLog
from sayso.processes.revocation import Authorization
from sayso.processes.supervisor import Supervisor
from sayso.processes.watch import Watch, latest_started_run
from sayso.runs.dispatch import Dispatcher
from sayso.runs.ledger import Ledger, Transaction
from sayso.sandbox.sandbox import Sandbox
from sayso.store.claims import Claims
from sayso.store.process_tables import Process, processes_of, running_in, without_logs
from sayso.store.queries import Page, PageRequest, read_page, require
from sayso.store.tables import Call, Conversation
from sayso.tools.background import ProcessRequest
from sayso.tools.base import Context, ToolFailed
from sayso.tools.fs.threads import run_to_completion
from sayso.tools.process.background import start_sandboxed

_POLL_SECONDS = 0.1
_STOP_SECONDS = 15
_CLOSE_SECONDS = 10
_WAIT_FOR_WORKER = timedelta(hours=1)
_NOT_ON_RECORD = (
    "A background process ended with Sayso, which has no saved state to compare with here. "
    "Its last changes are not on record."
)


def _guards_git(request: ProcessRequest, context: Context) -> bool:
    sandbox = request.sandbox
    return isinstance(sandbox, Sandbox) and sandbox.backend.guards_project(context.config.sandbox)


class Processes:
    """The background processes of all conversations. None outlives this object's `close`."""

    def __init__(
        self,
        ledger: Ledger,
        loader: PermissionLoader,
        dispatcher: Dispatcher,
        claims: Claims,
        worker_name: Callable[[], str | None],
    ) -> None:
        self._ledger = ledger
        self._database = ledger.database
        self._loader = loader
        self._dispatcher = dispatcher
        self._claims = claims
        self._worker_name = worker_name
        self._server_id = new_id("server")
        self._supervisors: dict[str, Supervisor] = {}
        self._watches: dict[str, Watch] = {}
        """The watch that a conversation's next process joins, by the conversation's id."""
        self._locks = CheckpointLocks(loader.scopes.environment.work_dir)
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_closed = False

    @property
    def _host(self) -> str:
        """The name by which others can tell whether this runtime is still alive."""
        return self._claims.own or self._worker_name() or self._server_id

    def is_here(self, process: Process) -> bool:
        return process.host == self._host

    async def list(self, conversation_id: str) -> Sequence[Process]:
        """List a conversation's processes, oldest first and without their logs."""
        return await self._database.read(lambda session: processes_of(session, conversation_id))

    async def page(self, conversation_id: str, paging: PageRequest) -> Page[Process]:
        query = without_logs().where(Process.conversation_id == conversation_id)
        query = query.where(col(Process.id) > (paging.cursor or ""))
        return await self._database.read(lambda s: read_page(s, query, paging, lambda row: row.id))

    async def get(self, id: str) -> Process:
        """Return a process with its log."""
        if supervisor := self._supervisors.get(id):
            await supervisor.save()
        return await self._database.read(lambda session: require(session, Process, id))

    async def connect(self, conversation_id: str, port: int) -> socket.socket:
        """Connect to a port on which one of the conversation's processes listens."""
        for supervisor in self._supervisors_of(conversation_id):
            with contextlib.suppress(OSError):
                return await supervisor.program.connect(port)
        for process in await self.list(conversation_id):
            if port in process.ports and not self.is_here(process):
                raise Conflict("The process runs on another worker.", code="other_worker")
        raise NotFound(f"No background process of this conversation listens on port {port}.")

    async def start(self, request: ProcessRequest, context: Context) -> Process:
        """Start a process for a call that is running. Raises ToolFailed at a limit."""
        conversation_id = context.conversation_id
        await self._check_limits(context)
        call = await self._database.read(lambda s: require(s, Call, context.call_id))
        permissions = await self._loader.for_conversation(conversation_id)
        intent = call.intent or {}
        row = Process(
            id=new_id("proc"),
            conversation_id=conversation_id,
            call_id=call.id,
            command=request.command,
            folder=str(context.workspace.root),
            host=self._host,
            is_reviewed=intent.get("reviewed", False),
            compared_at=datetime.fromisoformat(intent["checkpoint"]),
        )
        authorization = Authorization(call, permissions)
        # A Stop in between must not leave a program or a row that nothing supervises.
        await run_to_completion(self._start(row, request, authorization, context))
        return row

    async def _start(
        self, row: Process, request: ProcessRequest, authorization: Authorization, context: Context
    ) -> None:
        def add(tx: Transaction) -> str:
            tx.session.add(row)
            tx.emit(EventType.PROCESS, row.id, row.status)
            return tx.conversation.owner_id

        async with contextlib.AsyncExitStack() as stack:
            watch = await self._join_watch(row, authorization, stack)
            output = ProcessLog()
            try:
                program = await start_sandboxed(
                    request.sandbox, request.argv, request.folder, request.env, output
                )
                async with contextlib.AsyncExitStack() as on_error:
                    on_error.push_async_callback(program.stop)
                    owner_id = await self._ledger.commit(row.conversation_id, add)
                    on_error.pop_all()
            except BaseException:
                self._spawn(self._finish(watch))
                raise
            supervisor = self._supervisors[row.id] = Supervisor(
                self._ledger, self._loader, row, owner_id, authorization, program, output
            )
            supervisor.secrets = context.secrets
            if watch:
                watch.supervisors.append(supervisor)
                watch.can_write_git |= not _guards_git(request, context)
            self._spawn(self._supervise(supervisor, watch))

    async def _check_limits(self, context: Context) -> None:
        if self._is_closed:
            raise ToolFailed("Sayso is shutting down, so the process was not started.", "try again")
        limit = context.config.limits.processes
        processes = await self.list(context.conversation_id)
        running = [each.id for each in processes if each.status is ProcessStatus.RUNNING]
        if len(running) >= limit:
            problem = f"This conversation is at its limit of background processes, {limit}."
            raise ToolFailed(problem, f"call `stop_process` for one of {', '.join(running)}")
        if len(self._supervisors) >= limits.PROCESSES:
            problem = f"This server is at its limit of background processes, {limits.PROCESSES}."
            raise ToolFailed(problem, "ask the user to stop some in other conversations")

    async def _join_watch(
        self, row: Process, authorization: Authorization, stack: contextlib.AsyncExitStack
    ) -> Watch | None:
        """Lock the conversation's watch, or open one. There is none if nothing can be saved."""
        id, permissions = row.conversation_id, authorization.permissions
        uses_git_view = "git_view" in (authorization.call.intent or {})
        if watch := self._watches.get(id):
            await stack.enter_async_context(watch.lock)
        if watch is None or watch.is_closed:
            try:
                checkpoint = await self._loader.checkpoints.save(
                    row.folder,
                    new_id("watch"),
                    further=permissions.saved_folders,
                    uses_git_view=uses_git_view,
                )
            except CannotSave as error:
                if row.is_reviewed:
                    raise ToolFailed(f"It was not started. {error.problem}", error.help) from None
                return None  # The call's result says that its changes are not on record.
            conversation = await self._database.read(lambda s: require(s, Conversation, id))
            self._locks.take(checkpoint.key)
            watch = self._watches[id] = self._watch(row, permissions, checkpoint)
            watch.compared_event = conversation.last_event
            await stack.enter_async_context(watch.lock)
        row.checkpoint_key, row.compared_at = watch.checkpoint.key, watch.compared_at
        return watch

    def _watch(self, row: Process, permissions: PermissionContext, checkpoint: Checkpoint) -> Watch:
        return Watch(
            self._ledger,
            self._loader,
            self._dispatcher,
            row.conversation_id,
            permissions,
            checkpoint,
            row.compared_at,
        )

    async def _supervise(self, supervisor: Supervisor, watch: Watch | None) -> None:
        try:
            await supervisor.run()
        finally:
            del self._supervisors[supervisor.row.id]
        await self._finish(watch)

    async def _finish(self, watch: Watch | None) -> None:
        """Record what a process changed last."""
        if watch:
            await watch.compare_when_possible()
        if watch and watch.is_closed:
            self._locks.release(watch.checkpoint.key)
            if self._watches.get(watch.conversation_id) is watch:
                del self._watches[watch.conversation_id]

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        # An empty context leaves behind the fence of the queue job that started the process.
        task = asyncio.create_task(work, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _supervisors_of(self, conversation_id: str) -> Sequence[Supervisor]:
        return [s for s in self._supervisors.values() if s.row.conversation_id == conversation_id]

    async def record_changes(self, conversation_id: str) -> None:
        """Record what the conversation's processes have changed, and stop them if that did harm."""
        if watch := self._watches.get(conversation_id):
            await watch.compare()

    @contextlib.asynccontextmanager
    async def leaving_out(self, paths: Collection[str]) -> AsyncIterator[None]:
        """Keep a merge off the record of the processes here. `paths` include their folders."""
        async with contextlib.AsyncExitStack() as stack:
            for _, watch in sorted(self._watches.items()):  # Locks are taken in one order.
                if any(is_under(path, watch.checkpoint.root) for path in paths):
                    await stack.enter_async_context(watch.leaving_out(paths))
            yield

    async def stop(self, id: str, reason: str, actor: str | None = None) -> Process:
        """Stop a process, and wait until it has ended. One that has ended is left as it is."""

        def ask_host(tx: Transaction) -> None:
            row = require(tx.session, Process, id)
            if row.status is ProcessStatus.RUNNING and not row.stop_reason:
                row.stop_reason, row.stopped_by = reason, actor

        if supervisor := self._supervisors.get(id):
            await supervisor.stop(reason, actor)
        else:
            await self._ledger.commit((await self.get(id)).conversation_id, ask_host)
        process = await self.wait(id, _STOP_SECONDS, lambda _: False)
        if process.status is ProcessStatus.RUNNING:
            problem = "The process has been told to stop, but its end is not confirmed yet."
            raise Conflict(problem, "check again in a moment", code="busy")
        return process

    async def stop_all(self, conversation_id: str, reason: str, actor: str | None = None) -> None:
        processes = await self.list(conversation_id)
        running = [each for each in processes if each.status is ProcessStatus.RUNNING]
        await asyncio.gather(*(self.stop(each.id, reason, actor) for each in running))

    async def stop_in_worktree(self, folder: str) -> None:
        """Stop every conversation's processes in a worktree, and record their last changes."""
        running = await self._database.read(lambda session: running_in(session, folder))
        running = [each for each in running if each.folder == folder]
        await asyncio.gather(*(self.stop(each.id, records.WORKTREE_REMOVED) for each in running))
        for watch in [each for each in self._watches.values() if each.checkpoint.root == folder]:
            await watch.compare()

    async def wait(self, id: str, seconds: float, until: Callable[[Process], bool]) -> Process:
        """Return the process once it has ended, or meets the condition, or the time is up."""
        deadline = asyncio.get_running_loop().time() + seconds
        while True:
            process = await self.get(id)
            is_late = asyncio.get_running_loop().time() >= deadline
            if is_late or process.status is not ProcessStatus.RUNNING or until(process):
                return process
            await asyncio.sleep(_POLL_SECONDS)

    async def recover(self) -> None:
        """Mark the processes of servers that have died as stopped, and record their last changes.

        The programs themselves ended with their server. None is started again.
        """
        is_open = or_(Process.status == ProcessStatus.RUNNING, col(Process.checkpoint_key) > "")
        query = without_logs().where(is_open, Process.host != self._host)
        with contextlib.suppress(StorageFailed):
            for process in await self._database.read(lambda s: s.exec(query).all()):
                if not await self._claims.is_held(process.host):
                    with contextlib.suppress(NotFound):
                        await self._adopt(process)

    async def _adopt(self, orphan: Process) -> None:
        """End a dead host's processes. If their checkpoint is here, take over their watch too."""
        with contextlib.ExitStack() as unless_taken_over:
            if key := orphan.checkpoint_key:
                try:
                    self._locks.take(key)
                except OSError:  # Its host is alive after all, or the disk is full for now.
                    return
                unless_taken_over.callback(self._locks.release, key)
            watch = await self._reopen_watch(orphan)
            if await self._take_over(orphan, watch) and watch:
                unless_taken_over.pop_all()
                watch.can_write_git = True  # How its processes were confined is not on record.
                self._watches.setdefault(orphan.conversation_id, watch)
                self._spawn(self._finish(watch))

    async def _take_over(self, orphan: Process, watch: Watch | None) -> bool:
        """Store the end of the processes that share a checkpoint. Return whether any were left."""
        # On PostgreSQL, the worker that has the checkpoint may yet come back.
        is_overdue = orphan.ended_at and now() - orphan.ended_at > _WAIT_FOR_WORKER
        is_lost = watch is None and (is_overdue or not self._database.is_shared)

        def take_over(tx: Transaction) -> bool:
            rows = [
                row
                for row in processes_of(tx.session, orphan.conversation_id)
                if (row.host, row.checkpoint_key) == (orphan.host, orphan.checkpoint_key)
            ]
            for row in rows:
                records.end_process(tx, row, None, records.SERVER_ENDED)
                row.host = self._host if watch else row.host
                row.checkpoint_key = None if is_lost else row.checkpoint_key
            if rows and is_lost and orphan.checkpoint_key:
                tx.notify(latest_started_run(tx), _NOT_ON_RECORD)
            return bool(rows)

        if not (watch or is_lost or orphan.status is ProcessStatus.RUNNING):
            return False
        return await self._ledger.commit(orphan.conversation_id, take_over)

    async def _reopen_watch(self, orphan: Process) -> Watch | None:
        if not (orphan.checkpoint_key and self._loader.worker_scope.runs_worker):
            return None
        if checkpoint := await self._loader.checkpoints.reopen(
            orphan.folder, orphan.checkpoint_key
        ):
            with contextlib.suppress(SaysoError):
                permissions = await self._loader.for_conversation(orphan.conversation_id)
                return self._watch(orphan, permissions, checkpoint) if permissions.folder else None
        return None

    async def close(self) -> None:
        """Stop every process. Changes that cannot be recorded now are found at the next start."""
        self._is_closed = True
        for watch in self._watches.values():
            watch.dispatcher = None
        running = list(self._supervisors.values())
        await asyncio.gather(*(each.stop(records.SERVER_ENDED) for each in running))
        if self._tasks:
            _, unfinished = await asyncio.wait(self._tasks, timeout=_CLOSE_SECONDS)
            for task in unfinished:
                task.cancel()
            await asyncio.gather(*unfinished, return_exceptions=True)
        self._locks.release_all()
