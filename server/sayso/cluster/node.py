"""One process's part in a cluster."""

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
    def __init__(self, url: str, database: Database, feed: Feed) -> None:
        self._url, self._database = url, database
        self.bus = Bus(url)
        self.dispatcher = QueueDispatcher(self.bus)
        self.rpc = WorkerRpc(database, self.bus, self.dispatcher)
        self._worker: Worker | None = None
        self._tasks = [
            asyncio.create_task(each.run()) for each in (self.bus, Relay(feed, self.bus))
        ]

    def add_worker(self, loop: Loop, worker_scope: WorkerScope, trust: ProjectTrust) -> None:
        self._worker = Worker(self._url, self._database, loop, worker_scope, trust, self.rpc.run)
        self.bus.on("look", self._worker.wake_workers)

    async def start_worker(self, answer_errand: Callable[[str], Awaitable[str]]) -> None:
        if self._worker:
            self.rpc.handler = answer_errand
            self._tasks.append(working := asyncio.create_task(self._worker.run()))
            ready = asyncio.create_task(self._worker.is_ready.wait())
            await asyncio.wait([working, ready], return_when=asyncio.FIRST_COMPLETED)
            ready.cancel()
            self.check()

    def wake_workers(self) -> None:
        """Has every worker look at the projects now, and not within the next second."""
        self.bus.send("look", to_self=True)

    def check(self) -> None:
        """A process that has lost one of its parts must end, and not just look alive."""
        for task in self._tasks:
            if task.done():
                raise CannotStart(
                    "A part of this process has failed.", "see the log"
                ) from task.exception()

    async def close(self) -> None:
        for task in reversed(self._tasks):
            task.cancel()
            await asyncio.wait([task])
            if not task.cancelled() and task.exception():
                log.error("A part of this process has failed.", exc_info=task.exception())
