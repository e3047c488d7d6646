"""Has a worker answer a request that needs a project's files, or its MCP servers."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import Any

from sqlalchemy import Row, text
from sqlmodel import Session

from sayso.cluster.bus import Bus
from sayso.cluster.queue import ERRAND, QueueDispatcher
from sayso.domain.errors import NoWorker, StorageFailed
from sayso.domain.values import new_id
from sayso.projects.worker_scope import no_worker_error
from sayso.store.database import Database
from sayso.store.heartbeats import CHAT_QUEUE, SILENT_SECONDS, live_workers, was_heard

_LOOK_SECONDS = 0.5
_TAKE_SECONDS = 15
_NEW_PROJECT_SECONDS = 2
_REPLY_TRIES = 30


class WorkerRpc:
    def __init__(self, database: Database, bus: Bus, queue: QueueDispatcher) -> None:
        self._database, self._bus, self._queue = database, bus, queue
        self._answered: dict[str, asyncio.Event] = {}
        self.handler: Callable[[str], Awaitable[str]] | None = None
        bus.on("answered", lambda id: self._answered.get(id, asyncio.Event()).set())

    async def workers(self, project_id: str | None) -> list[str]:
        """Those that have its folder. A worker takes a moment to hear of a new project."""
        deadline = time.monotonic() + _NEW_PROJECT_SECONDS
        while True:
            found, anyone = await self._database.read(
                lambda session: (
                    live_workers(session, project_id or CHAT_QUEUE),
                    live_workers(session, CHAT_QUEUE),
                )
            )
            if found or not anyone or time.monotonic() > deadline:
                return found
            self._bus.send("look", to_self=True)
            await asyncio.sleep(_LOOK_SECONDS / 5)

    async def send(self, project_id: str | None, request: str) -> str:
        for worker in await self.workers(project_id):
            if (reply := await self.send_to(worker, request)) is not None:
                return reply
        raise no_worker_error(project_id is not None)

    async def send_to(self, worker: str, request: str) -> str | None:
        """None if that worker did not begin it, and now never will."""
        id, began = new_id("errand"), time.monotonic()

        def add(session: Session) -> None:
            _run(
                session,
                "INSERT INTO errand (id, request) VALUES (:id, :request) RETURNING id",
                id,
                request=request,
            )
            self._queue.enqueue(session, ERRAND, id, worker)

        def look(session: Session) -> tuple[Any, bool]:
            row = _run(session, "SELECT is_taken, reply FROM errand WHERE id = :id", id)
            return row, was_heard(session, worker, SILENT_SECONDS)

        def withdraw(session: Session) -> Any:
            _run(session, "DELETE FROM procrastinate_jobs WHERE lock = :id RETURNING id", id)
            return _run(session, "DELETE FROM errand WHERE id = :id RETURNING is_taken, reply", id)

        answered = self._answered[id] = asyncio.Event()
        try:
            await self._database.write(add, alone=False)
            while not answered.is_set():
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(answered.wait(), _LOOK_SECONDS)
                    break
                row, is_alive = await self._database.read(look)
                is_late = time.monotonic() - began > _TAKE_SECONDS
                if not row or row.reply or not is_alive or (is_late and not row.is_taken):
                    break
        finally:
            del self._answered[id]
            row = await asyncio.shield(self._database.write(withdraw, alone=False))
        if row is None or (row.is_taken and row.reply is None):
            problem = "The worker fell silent while it did this, so it may or may not be done."
            raise NoWorker(problem, "look, and then try again")
        reply: str | None = row.reply
        return reply

    async def run(self, id: str) -> None:
        """On the worker. It is taken first, so that it is done at most once."""
        take = "UPDATE errand SET is_taken = true WHERE id = :id AND NOT is_taken RETURNING request"
        row = await self._database.write(lambda session: _run(session, take, id), alone=False)
        if row and self.handler:
            reply = await self.handler(row.request)
            answer = "UPDATE errand SET reply = :reply WHERE id = :id RETURNING id"
            # The sender waits for as long as this worker lives.
            for _ in range(_REPLY_TRIES):
                with contextlib.suppress(StorageFailed):
                    await self._database.write(
                        lambda s: _run(s, answer, id, reply=reply), alone=False
                    )
                    break
                await asyncio.sleep(1)
            self._bus.send("answered", id, to_self=True)


def _run(session: Session, statement: str, id: str, **values: str) -> Row[Any] | None:
    return session.connection().execute(text(statement), {"id": id, **values}).first()
