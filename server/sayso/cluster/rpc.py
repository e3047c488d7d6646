"""Has a worker answer a request that needs a project's files, or its MCP servers."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import Any

from sqlalchemy import Row, text
from sqlmodel import Session

from sayso.cluster.bus import Bus
from sayso.cluster.queue import RPC_TASK, QueueDispatcher
from sayso.domain.errors import NoWorker, StorageFailed
from sayso.domain.values import new_id
from sayso.projects.worker_scope import no_worker_error
from sayso.store.database import Database
from sayso.store.heartbeats import (
    CHAT_QUEUE,
    WORKER_TIMEOUT_SECONDS,
    has_recent_heartbeat,
    live_workers,
)

_POLL_SECONDS = 0.5
_START_TIMEOUT_SECONDS = 15
_NEW_PROJECT_SECONDS = 2
_REPLY_TRIES = 30


class WorkerRpc:
    """Sends a request to a worker through the `errand` table. Each runs at most once."""

    def __init__(self, database: Database, bus: Bus, queue: QueueDispatcher) -> None:
        self._database = database
        self._bus = bus
        self._queue = queue
        self._answered: dict[str, asyncio.Event] = {}
        self.handler: Callable[[str], Awaitable[str]] | None = None
        bus.on("answered", lambda id: self._answered.get(id, asyncio.Event()).set())

    async def workers(self, project_id: str | None) -> list[str]:
        """Return the workers that have the project's folder. A new project takes them a moment."""

        def find(session: Session) -> tuple[list[str], list[str]]:
            everyone = live_workers(session, CHAT_QUEUE)
            return live_workers(session, project_id or CHAT_QUEUE), everyone

        deadline = time.monotonic() + _NEW_PROJECT_SECONDS
        while True:
            found, everyone = await self._database.read(find)
            if found or not everyone or time.monotonic() > deadline:
                return found
            self._bus.send("look", to_self=True)
            await asyncio.sleep(_POLL_SECONDS / 5)

    async def send(self, project_id: str | None, request: str) -> str:
        for worker in await self.workers(project_id):
            if (reply := await self.send_to(worker, request)) is not None:
                return reply
        raise no_worker_error(project_id is not None)

    async def send_to(self, worker: str, request: str) -> str | None:
        """Return the worker's reply, or None if it did not start the request and now never will."""
        id = new_id("errand")
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS

        def add(session: Session) -> None:
            insert = "INSERT INTO errand (id, request) VALUES (:id, :request) RETURNING id"
            _execute(session, insert, id, request=request)
            self._queue.enqueue(session, RPC_TASK, id, worker)

        def poll(session: Session) -> tuple[Any, bool]:
            row = _execute(session, "SELECT is_taken, reply FROM errand WHERE id = :id", id)
            return row, has_recent_heartbeat(session, worker, WORKER_TIMEOUT_SECONDS)

        def withdraw(session: Session) -> Any:
            _execute(session, "DELETE FROM procrastinate_jobs WHERE lock = :id RETURNING id", id)
            return _execute(
                session, "DELETE FROM errand WHERE id = :id RETURNING is_taken, reply", id
            )

        answered = self._answered[id] = asyncio.Event()
        try:
            await self._database.write(add, exclusive=False)
            while not answered.is_set():
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(answered.wait(), _POLL_SECONDS)
                    break
                row, is_alive = await self._database.read(poll)
                is_late = time.monotonic() > deadline
                if not row or row.reply or not is_alive or (is_late and not row.is_taken):
                    break
        finally:
            del self._answered[id]
            row = await asyncio.shield(self._database.write(withdraw, exclusive=False))
        if row is None or (row.is_taken and row.reply is None):
            problem = "The worker fell silent while it did this, so it may or may not be done."
            raise NoWorker(problem, "look, and then try again")
        reply: str | None = row.reply
        return reply

    async def run(self, id: str) -> None:
        """Handle a request on the worker. It is marked taken first, so it runs at most once."""
        take = "UPDATE errand SET is_taken = true WHERE id = :id AND NOT is_taken RETURNING request"
        row = await self._database.write(
            lambda session: _execute(session, take, id), exclusive=False
        )
        if not (row and self.handler):
            return
        reply = await self.handler(row.request)
        save = "UPDATE errand SET reply = :reply WHERE id = :id RETURNING id"
        # The sender waits for as long as this worker lives, so retry through an outage.
        for _ in range(_REPLY_TRIES):
            with contextlib.suppress(StorageFailed):
                await self._database.write(
                    lambda s: _execute(s, save, id, reply=reply), exclusive=False
                )
                break
            await asyncio.sleep(1)
        self._bus.send("answered", id, to_self=True)


def _execute(session: Session, statement: str, id: str, **values: str) -> Row[Any] | None:
    return session.connection().execute(text(statement), {"id": id, **values}).first()
