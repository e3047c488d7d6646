"""Delivers "advance this conversation", one at a time for each conversation."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from sqlmodel import Session

from sayso.store.database import after_commit

log = logging.getLogger(__name__)

_LAST_SECONDS = 60

Advance = Callable[[str, asyncio.Event], Awaitable[None]]


class Dispatcher(Protocol):
    """`advance` and `interrupt` take effect when the session commits, and not if it fails."""

    def advance(self, session: Session, conversation_id: str) -> None: ...

    def interrupt(self, session: Session, conversation_id: str) -> None:
        """Tell whatever is advancing the conversation that its run has been stopped."""

    def interrupt_now(self, conversation_id: str) -> bool:
        """Interrupt without a commit. False if this process is not advancing the conversation."""
        return False

    def is_stranded(self, session: Session, conversation_id: str) -> bool:
        """Nothing can advance it now, and nothing will begin to before the session ends."""
        return False


class NoDispatcher(Dispatcher):
    """For a command beside the server, which looks at the rows every few seconds."""

    def advance(self, session: Session, conversation_id: str) -> None:
        pass

    def interrupt(self, session: Session, conversation_id: str) -> None:
        pass


async def advance_with_retries(advance: Advance, conversation_id: str, stop: asyncio.Event) -> None:
    delay = 1
    while True:
        try:
            return await advance(conversation_id, stop)
        except Exception:
            log.exception("%s could not advance. Next try in %d s.", conversation_id, delay)
            await asyncio.sleep(delay)
            delay = min(delay * 2, 30)


@dataclass
class _Turn:
    stop: asyncio.Event = field(default_factory=asyncio.Event)
    wanted: bool = True


class LocalDispatcher(Dispatcher):
    """Advances conversations as tasks in this process. A waiting one has no task."""

    def __init__(self, advance: Advance) -> None:
        self._advance = advance
        self._turns: dict[str, _Turn] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._closed = False

    def advance(self, session: Session, conversation_id: str) -> None:
        after_commit(session, partial(self._wake, conversation_id))

    def interrupt(self, session: Session, conversation_id: str) -> None:
        after_commit(session, partial(self._wake, conversation_id, stop=True))

    def interrupt_now(self, conversation_id: str) -> bool:
        if turn := self._turns.get(conversation_id):
            turn.stop.set()
        return turn is not None

    async def close(self, *, wait: bool = False) -> None:
        """Leave the rows as a crash would. The next start carries on from them.

        With `wait`, runs that have ended get a while to tell their hooks so.
        """
        self._closed = True
        if wait and self._tasks:
            await asyncio.wait(self._tasks, timeout=_LAST_SECONDS)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _wake(self, conversation_id: str, *, stop: bool = False) -> None:
        if turn := self._turns.get(conversation_id):
            turn.wanted = True
            if stop:
                turn.stop.set()
        elif not self._closed:
            turn = self._turns[conversation_id] = _Turn()
            task = asyncio.create_task(self._work(conversation_id, turn))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _work(self, conversation_id: str, turn: _Turn) -> None:
        try:
            while turn.wanted:
                turn.wanted = False
                await advance_with_retries(self._advance, conversation_id, turn.stop)
        finally:
            del self._turns[conversation_id]
