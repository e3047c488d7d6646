"""Starts, checks and stops the cluster's tasks in one process."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from sayso.agent.loop import Loop
from sayso.cluster.bus import Bus
from sayso.cluster.queue import QueueDispatcher
from sayso.cluster.relay import Relay
from sayso.cluster.rpc import WorkerRpc
from sayso.cluster.worker import Worker
from sayso.domain.errors import CannotStart
from sayso.events.feed import Feed
from sayso.projects.trust import ProjectTrust
from sayso.projects.worker_scope import WorkerScope
from sayso.store.database import Database

log = logging.getLogger(__name__)


class ClusterNode:
    """One process in a cluster: its bus, relay, dispatcher and RPC, and perhaps a worker."""

    def __init__(self, url: str, database: Database, feed: Feed) -> None:
        self._url = url
        self._database = database
        self.bus = Bus(url)
        self.dispatcher = QueueDispatcher(self.bus)
        self.rpc = WorkerRpc(database, self.bus, self.dispatcher)
        self._worker: Worker | None = None
        relay = Relay(feed, self.bus)
        self._tasks = [asyncio.create_task(self.bus.run()), asyncio.create_task(relay.run())]

    def add_worker(self, loop: Loop, worker_scope: WorkerScope, trust: ProjectTrust) -> None:
        self._worker = Worker(self._url, self._database, loop, worker_scope, trust, self.rpc.run)
        self.bus.on("look", self._worker.wake)

    async def register_worker(self) -> None:
        """Make the worker known to the others, if there is one. It takes no jobs yet."""
        if self._worker:
            self._tasks.append(asyncio.create_task(self._worker.run()))
            await self._wait_for(self._worker.is_registered)

    async def start_worker(self, rpc_handler: Callable[[str], Awaitable[str]]) -> None:
        """Let the registered worker take jobs, if there is one, and wait until it is ready."""
        if self._worker:
            self.rpc.handler = rpc_handler
            self._worker.may_take_jobs.set()
            await self._wait_for(self._worker.is_ready)

    async def _wait_for(self, event: asyncio.Event) -> None:
        """Wait for the event, or raise if a task ends first."""
        waiting = asyncio.create_task(event.wait())
        await asyncio.wait([*self._tasks, waiting], return_when=asyncio.FIRST_COMPLETED)
        waiting.cancel()
        self.check()

    def worker_name(self) -> str | None:
        return self._worker.name if self._worker else None

    def wake_workers(self) -> None:
        """Make every worker poll now, without waiting for its next round."""
        self.bus.send("look", to_self=True)

    def check(self) -> None:
        """Raise if a task has ended, so that the process exits instead of seeming healthy."""
        for task in self._tasks:
            if task.done():
                problem = "A part of this process has failed."
                raise CannotStart(problem, "see the log") from task.exception()

    async def close(self) -> None:
        for task in reversed(self._tasks):
            task.cancel()
            await asyncio.wait([task])
            if not task.cancelled() and task.exception():
                log.error("A part of this process has failed.", exc_info=task.exception())
