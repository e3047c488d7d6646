"""Dispatchers, which call `Loop.advance` (agent/loop.py) when a conversation has work to do.

`LocalDispatcher` does so in this process. On PostgreSQL, the one in cluster/queue.py leaves a row
for a worker (cluster/worker.py), which does the same. A conversation has at most one such task.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from sqlmodel import Session

from sayso.store.database import after_commit

log = logging.getLogger(__name__)

_CLOSE_TIMEOUT_SECONDS = 60

Advance = Callable[[str, asyncio.Event], Awaitable[None]]


class Dispatcher(Protocol):
    """Wakes conversations. `wake` and `interrupt` take effect only if the session commits."""

    def wake(self, session: Session, conversation_id: str) -> None:
        """Have `Loop.advance` called for the conversation."""

    def interrupt(self, session: Session, conversation_id: str) -> None:
        """Tell whatever is advancing the conversation that its run has been stopped."""

    def interrupt_now(self, conversation_id: str) -> bool:
        """Interrupt without a commit. Return whether this process is advancing it."""
        return False

    def is_stranded(self, session: Session, conversation_id: str) -> bool:
        """Whether no worker can advance it, and none can start to before the session ends."""
        return False


class NoDispatcher(Dispatcher):
    """Does nothing. It is for commands that run beside a server, which polls for their changes."""

    def wake(self, session: Session, conversation_id: str) -> None:
        pass

    def interrupt(self, session: Session, conversation_id: str) -> None:
        pass


async def advance_with_retries(advance: Advance, conversation_id: str, stop: asyncio.Event) -> None:
    """Call `advance`, which is `Loop.advance`, until it returns without an error."""
    delay = 1
    while True:
        try:
            return await advance(conversation_id, stop)
        except Exception:
            log.exception("%s could not advance. Next try in %d s.", conversation_id, delay)
            await asyncio.sleep(delay)
            delay = min(delay * 2, 30)


@dataclass
class _Signals:
    """The signals to the task that advances one conversation."""

    stop: asyncio.Event = field(default_factory=asyncio.Event)
    should_advance: bool = True


class LocalDispatcher(Dispatcher):
    """Advances conversations as tasks in this process. A waiting one has no task."""

    def __init__(self, advance: Advance) -> None:
        self._advance = advance
        self._signals: dict[str, _Signals] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._closed = False

    def wake(self, session: Session, conversation_id: str) -> None:
        after_commit(session, partial(self._wake, conversation_id))

    def interrupt(self, session: Session, conversation_id: str) -> None:
        after_commit(session, partial(self._wake, conversation_id, stop=True))

    def interrupt_now(self, conversation_id: str) -> bool:
        if signals := self._signals.get(conversation_id):
            signals.stop.set()
        return signals is not None

    async def close(self, *, wait: bool = False) -> None:
        """Cancel every task, which leaves the rows as a crash would. The next start resumes them.

        With `wait`, runs that have ended first get some time for their SessionEnd hooks.
        """
        self._closed = True
        if wait and self._tasks:
            await asyncio.wait(self._tasks, timeout=_CLOSE_TIMEOUT_SECONDS)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _wake(self, conversation_id: str, *, stop: bool = False) -> None:
        if signals := self._signals.get(conversation_id):
            signals.should_advance = True
            if stop:
                signals.stop.set()
        elif not self._closed:
            signals = self._signals[conversation_id] = _Signals()
            task = asyncio.create_task(self._work(conversation_id, signals))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _work(self, conversation_id: str, signals: _Signals) -> None:
        """Call `Loop.advance`, and call it again if the conversation was woken meanwhile."""
        try:
            while signals.should_advance:
                signals.should_advance = False
                await advance_with_retries(self._advance, conversation_id, signals.stop)
        finally:
            del self._signals[conversation_id]
