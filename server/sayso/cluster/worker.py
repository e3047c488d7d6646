"""Advances conversations from the queue, and watches that they are still its own."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import psycopg
from procrastinate import App, JobContext, PsycopgConnector
from procrastinate.exceptions import ConnectorException
from psycopg.conninfo import make_conninfo
from sqlmodel import Session, col, select

from sayso.agent.loop import Loop
from sayso.cluster.leases import Epoch, Jobs, check_epoch, epoch_of
from sayso.cluster.queue import ADVANCE, ERRAND
from sayso.domain.errors import StorageFailed
from sayso.domain.statuses import OPEN_RUN_STATUSES
from sayso.projects.trust import ProjectTrust
from sayso.projects.worker_scope import WorkerScope
from sayso.runs.dispatch import advance_with_retries
from sayso.store.database import Database
from sayso.store.fencing import FENCE, Superseded
from sayso.store.heartbeats import CHAT_QUEUE
from sayso.store.postgres import parameters_of
from sayso.store.tables import Project, Run

log = logging.getLogger(__name__)

AT_ONCE = 200
GRACE_SECONDS = 20
_BEAT_SECONDS = 1
_LOOK_SECONDS = 1
# After an outage every heartbeat is old, and the others need this long to be heard again.
_STEADY_SECONDS = 5


class _Stop(asyncio.Event):
    """The loop clears it before each run, and news from before that is of an earlier run."""

    turn = 0

    def clear(self) -> None:
        self.turn += 1
        super().clear()


@dataclass
class _Lease:
    conversation_id: str
    task: "asyncio.Task[Any] | None"
    stop: _Stop = field(default_factory=_Stop)
    is_done: bool = False


async def _no_transactions(connection: psycopg.AsyncConnection[Any]) -> None:
    """Then a frozen worker holds no lock on the queue."""
    await connection.set_autocommit(True)


class Worker:
    def __init__(
        self,
        url: str,
        database: Database,
        loop: Loop,
        worker_scope: WorkerScope,
        trust: ProjectTrust,
        run_errand: Callable[[str], Awaitable[None]],
    ) -> None:
        self._database, self._loop, self._worker_scope, self._trust = (
            database,
            loop,
            worker_scope,
            trust,
        )
        connector = PsycopgConnector(
            conninfo=make_conninfo(**parameters_of(url)),
            configure=_no_transactions,
            min_size=1,
            max_size=3,
            timeout=3,
            reconnect_timeout=2,
        )
        self._app = App(connector=connector)
        self._app.job_manager = self._jobs = Jobs(connector)
        self._app.task(name=ADVANCE, pass_context=True)(self._advance)
        self._app.task(name=ERRAND)(run_errand)
        self._leases: dict[Epoch, _Lease] = {}
        self._hurry = asyncio.Event()
        self.is_ready = asyncio.Event()

    def wake_workers(self) -> None:
        self._hurry.set()

    async def run(self) -> None:
        """When cancelled, it lets each run finish its step, and hands them to the others."""
        async with self._app.open_async():
            chores = [
                asyncio.create_task(each) for each in (self._keep_beating(), self._keep_looking())
            ]
            working = asyncio.create_task(
                self._app.run_worker_async(
                    concurrency=AT_ONCE,
                    fetch_job_polling_interval=0.25,
                    shutdown_graceful_timeout=GRACE_SECONDS,
                    stalled_worker_timeout=3_600,
                    install_signal_handlers=False,
                )
            )
            try:
                done, _ = await asyncio.wait(
                    [working, *chores], return_when=asyncio.FIRST_COMPLETED
                )
                done.pop().result()
            finally:
                self._loop.is_draining, self._jobs.queues = True, []
                for task in (working, *chores):
                    task.cancel()
                    await asyncio.wait([task])

    async def _advance(self, context: JobContext, id: str) -> None:
        epoch = epoch_of(context.job)
        lease = self._leases[epoch] = _Lease(id, asyncio.current_task())

        def fence(session: Session) -> None:
            if not lease.is_done:  # a hook that it started may still have a warning to add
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

    async def _keep_beating(self) -> None:
        """On connections of its own, so that a busy worker does not pass for a dead one."""
        await self._jobs.registered.wait()
        steady_since = beat_at = time.monotonic()
        while True:
            with contextlib.suppress(ConnectorException):
                await self._jobs.beat()
                if time.monotonic() - beat_at > 2.5 * _BEAT_SECONDS:
                    steady_since = time.monotonic()
                beat_at = time.monotonic()
                for epoch in await self._jobs.lost():
                    if (lease := self._leases.pop(epoch, None)) and lease.task:
                        log.warning("%s has gone to another worker.", lease.conversation_id)
                        lease.task.cancel()
                if beat_at - steady_since > _STEADY_SECONDS:
                    await self._jobs.sweep()
            await asyncio.sleep(_BEAT_SECONDS)

    async def _keep_looking(self) -> None:
        await self._jobs.registered.wait()
        while True:
            self._hurry.clear()
            with contextlib.suppress(StorageFailed, ConnectorException):
                await self._look_for_stops()
                await self._look_at_projects()
                self.is_ready.set()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._hurry.wait(), _LOOK_SECONDS)

    async def _look_for_stops(self) -> None:
        if not (turns := [(lease, lease.stop.turn) for lease in self._leases.values()]):
            return
        query = select(Run.conversation_id).where(
            col(Run.conversation_id).in_([lease.conversation_id for lease, _ in turns]),
            col(Run.status).in_(OPEN_RUN_STATUSES),
            col(Run.stopped_by).is_not(None),
        )
        stopped = await self._database.read(lambda session: set(session.exec(query)))
        for lease, turn in turns:
            if lease.conversation_id in stopped and lease.stop.turn == turn:
                lease.stop.set()

    async def _look_at_projects(self) -> None:
        projects = await self._database.read(lambda session: session.exec(select(Project)).all())
        self._trust.refresh_trusted(projects)
        here = await asyncio.to_thread(
            lambda: [p.id for p in projects if self._worker_scope.has_folder(p.path)]
        )
        if not self._loop.is_draining and self._jobs.queues != (
            queues := [CHAT_QUEUE, *sorted(here)]
        ):
            self._jobs.queues = queues
            await self._jobs.beat()
