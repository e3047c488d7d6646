"""The worker, which takes conversations from the queue and advances them."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import psycopg
from procrastinate import App, JobContext, PsycopgConnector
from procrastinate.exceptions import ConnectorException
from psycopg.conninfo import make_conninfo
from sqlmodel import Session, col, select

from sayso.agent.loop import Loop
from sayso.cluster.leases import Epoch, FencedJobManager, check_epoch, epoch_of
from sayso.cluster.queue import ADVANCE_TASK, RPC_TASK
from sayso.domain.errors import StorageFailed
from sayso.domain.statuses import OPEN_RUN_STATUSES
from sayso.domain.values import now
from sayso.projects.trust import ProjectTrust
from sayso.projects.worker_scope import WorkerScope
from sayso.runs.dispatch import advance_with_retries
from sayso.store.database import Database
from sayso.store.fencing import FENCE, Superseded
from sayso.store.heartbeats import CHAT_QUEUE
from sayso.store.postgres import connection_parameters
from sayso.store.tables import Project, Run
from sayso.store.worktree_tables import Worktree

log = logging.getLogger(__name__)

_CONCURRENCY = 200
_GRACE_SECONDS = 20
_HEARTBEAT_SECONDS = 1
_POLL_SECONDS = 1
# After an outage every heartbeat is old, so the other workers get this long to send a new one.
_STEADY_SECONDS = 5


class _StopSignal(asyncio.Event):
    """A stop signal that counts its resets, so that a late poll cannot stop the next run."""

    resets = 0

    def clear(self) -> None:
        self.resets += 1
        super().clear()


@dataclass
class _Lease:
    """A conversation that this worker is advancing."""

    conversation_id: str
    task: "asyncio.Task[Any] | None"
    stop: _StopSignal = field(default_factory=_StopSignal)
    is_done: bool = False


async def _use_autocommit(connection: psycopg.AsyncConnection[Any]) -> None:
    """Use autocommit, so that a frozen worker holds no lock on the queue."""
    await connection.set_autocommit(True)


def _worktree_queues(session: Session, project_ids: list[str]) -> list[str]:
    """List the worktrees that are here. One that was just removed may still have a job queued."""
    removed_at = col(Worktree.removed_at)
    is_recent = removed_at.is_(None) | (removed_at > now() - timedelta(hours=1))
    query = select(Worktree.id, Worktree.path, removed_at).order_by(col(Worktree.id))
    rows = session.exec(query.where(col(Worktree.project_id).in_(project_ids), is_recent))
    return [id for id, path, removed in rows if removed or os.path.isdir(path)]


class Worker:
    """Runs queue jobs, sends heartbeats, and abandons a job that has gone to another worker."""

    def __init__(
        self,
        url: str,
        database: Database,
        loop: Loop,
        worker_scope: WorkerScope,
        trust: ProjectTrust,
        run_rpc: Callable[[str], Awaitable[None]],
    ) -> None:
        self._database = database
        self._loop = loop
        self._worker_scope = worker_scope
        self._trust = trust
        connector = PsycopgConnector(
            conninfo=make_conninfo(**connection_parameters(url)),
            configure=_use_autocommit,
            min_size=1,
            max_size=3,
            timeout=3,
            reconnect_timeout=2,
        )
        self._app = App(connector=connector)
        self._app.job_manager = self._jobs = FencedJobManager(connector)
        self._app.task(name=ADVANCE_TASK, pass_context=True)(self._advance)
        self._app.task(name=RPC_TASK)(run_rpc)
        self._leases: dict[Epoch, _Lease] = {}
        self._woken = asyncio.Event()
        self.is_registered = asyncio.Event()
        """The worker has its name, and the other processes can see that it is alive."""
        self.may_take_jobs = asyncio.Event()
        self.is_ready = asyncio.Event()

    @property
    def name(self) -> str:
        return self._jobs.name

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        """Work until cancelled. Then let each run finish its step, and requeue it for others."""
        async with self._app.open_async():
            heartbeats = asyncio.create_task(self._send_heartbeats())
            polling = asyncio.create_task(self._poll())
            working = asyncio.create_task(
                self._app.run_worker_async(
                    concurrency=_CONCURRENCY,
                    fetch_job_polling_interval=0.25,
                    shutdown_graceful_timeout=_GRACE_SECONDS,
                    stalled_worker_timeout=3_600,
                    install_signal_handlers=False,
                )
            )
            tasks = (working, heartbeats, polling)
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                done.pop().result()
            finally:
                self._loop.is_draining = True
                self._jobs.queues = []
                for task in tasks:
                    task.cancel()
                    await asyncio.wait([task])

    async def _advance(self, context: JobContext, id: str) -> None:
        epoch = epoch_of(context.job)
        lease = self._leases[epoch] = _Lease(id, asyncio.current_task())

        def fence(session: Session) -> None:
            if not lease.is_done:  # Afterwards, a background hook may still add a warning.
                check_epoch(session, epoch)

        token = FENCE.set(fence)
        try:
            await advance_with_retries(self._loop.advance, id, lease.stop)
            lease.is_done = True
        except Superseded:
            log.warning("%s has gone to another worker.", id)
        finally:
            FENCE.reset(token)
            self._leases.pop(epoch, None)

    async def _send_heartbeats(self) -> None:
        """Send heartbeats on the queue's own connections, so a busy worker never seems dead."""
        await self._jobs.registered.wait()
        steady_since = heartbeat_at = time.monotonic()
        while True:
            with contextlib.suppress(ConnectorException):
                await self._jobs.heartbeat()
                self.is_registered.set()
                if time.monotonic() - heartbeat_at > 2.5 * _HEARTBEAT_SECONDS:
                    steady_since = time.monotonic()
                heartbeat_at = time.monotonic()
                for epoch in await self._jobs.reconcile():
                    lease = self._leases.pop(epoch, None)
                    if lease and lease.task:
                        log.warning("%s has gone to another worker.", lease.conversation_id)
                        lease.task.cancel()
                if heartbeat_at - steady_since > _STEADY_SECONDS:
                    await self._jobs.sweep()
            await asyncio.sleep(_HEARTBEAT_SECONDS)

    async def _poll(self) -> None:
        await self.may_take_jobs.wait()
        while True:
            self._woken.clear()
            with contextlib.suppress(StorageFailed, ConnectorException):
                await self._signal_stopped_runs()
                await self._update_queues()
                self.is_ready.set()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), _POLL_SECONDS)

    async def _signal_stopped_runs(self) -> None:
        before = [(lease, lease.stop.resets) for lease in self._leases.values()]
        if not before:
            return
        query = select(Run.conversation_id).where(
            col(Run.conversation_id).in_([lease.conversation_id for lease, _ in before]),
            col(Run.status).in_(OPEN_RUN_STATUSES),
            col(Run.stopped_by).is_not(None),
        )
        stopped = await self._database.read(lambda session: set(session.exec(query)))
        for lease, resets in before:
            if lease.conversation_id in stopped and lease.stop.resets == resets:
                lease.stop.set()

    async def _update_queues(self) -> None:
        projects = await self._database.read(lambda session: session.exec(select(Project)).all())
        self._trust.refresh_trusted(projects)
        here = await asyncio.to_thread(
            lambda: [p.id for p in projects if self._worker_scope.has_folder(p.path)]
        )
        worktrees = await self._database.read(lambda session: _worktree_queues(session, here))
        queues = [CHAT_QUEUE, *sorted(here), *worktrees]
        if not self._loop.is_draining and self._jobs.queues != queues:
            self._jobs.queues = queues
            await self._jobs.heartbeat()
