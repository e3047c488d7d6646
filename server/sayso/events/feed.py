"""Follows a conversation: stored events from the database, and live text from memory.

A follower is only woken, and reads what it lacks for itself. So a slow one holds no queue, and a
new one starts from the same state as all the others.
"""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, Protocol

from sayso.domain.errors import NotFound, StorageFailed
from sayso.events.stored import BATCH, StoredEvent, events_after
from sayso.store.database import Database

Kind = Literal["text", "thinking", "output", "warning"]

OUTPUT_CHARS = 8_000
_HEARTBEAT_SECONDS = 15


@dataclass(frozen=True)
class Delta:
    """More of a reply that is being written, or of a call's output."""

    run_id: str
    subject_id: str
    """The call, or the id that the message will have once it is stored."""
    kind: Kind
    added: str
    whole: str

    @property
    def replaces(self) -> bool:
        return len(self.added) == len(self.whole)


@dataclass
class _Channel:
    followers: set[asyncio.Event] = field(default_factory=set)
    watchers: set[asyncio.Event] = field(default_factory=set)
    """Followers that only a milestone wakes."""
    users: int = 0
    commits: int = 0
    milestones: int = 0
    """The commits that may have changed a run's status."""
    live_output: "LiveOutput | None" = None

    def wake(self, *, watchers_too: bool = False) -> None:
        for follower in self.followers | self.watchers if watchers_too else self.followers:
            follower.set()


class FeedObserver(Protocol):
    """Hears what happens in this process, to tell the others."""

    def committed(self, conversation_id: str) -> None: ...

    def drafted(self, conversation_id: str, live_output: "LiveOutput") -> None: ...

    def dropped(self, conversation_id: str, live_output: "LiveOutput") -> None: ...


class LiveOutput:
    def __init__(self, changed: Callable[[], None], run_id: str, subject_id: str) -> None:
        self._changed = changed
        self.run_id = run_id
        self.subject_id = subject_id
        self.parts: dict[Kind, str] = {}
        self._lengths: dict[Kind, int] = {}

    def add(self, kind: Kind, text: str) -> None:
        whole = self.parts.get(kind, "") + text
        self.parts[kind] = whole[-OUTPUT_CHARS:] if kind == "output" else whole
        self._lengths[kind] = self._lengths.get(kind, 0) + len(text)
        self._changed()

    def since(self, seen: dict[Kind, int]) -> list[Delta]:
        """What a follower lacks. Brings `seen` up to date."""
        deltas = [
            Delta(self.run_id, self.subject_id, kind, whole[-new:], whole)
            for kind, whole in self.parts.items()
            if (new := self._lengths[kind] - seen.get(kind, 0))
        ]
        seen.update(self._lengths)
        return deltas


def _wake_later(follower: asyncio.Event) -> None:
    """One timer a heartbeat. A time-out on each wait would be one for every token."""
    asyncio.get_running_loop().call_later(_HEARTBEAT_SECONDS + 0.1, follower.set)


class Feed:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._channels: dict[str, _Channel] = {}
        self.closed = False
        self.warnings: dict[str, Delta] = {}
        """For each conversation whose run cannot be saved just now, the reason."""
        self.observer: FeedObserver | None = None

    def warn(self, conversation_id: str, run_id: str, text: str) -> None:
        """Show a warning until the conversation's next commit. It is kept only in memory."""
        self.warnings[conversation_id] = Delta(run_id, "", "warning", text, text)
        if channel := self._channels.get(conversation_id):
            channel.wake()

    def committed(self, conversation_id: str, *, is_mid_run: bool = False) -> None:
        self.warnings.pop(conversation_id, None)
        self.wake_followers(conversation_id, is_mid_run=is_mid_run)
        if self.observer:
            self.observer.committed(conversation_id)

    def look_at_all(self) -> None:
        for conversation_id in self._channels:
            self.wake_followers(conversation_id)

    def wake_followers(self, conversation_id: str, *, is_mid_run: bool = False) -> None:
        if channel := self._channels.get(conversation_id):
            channel.commits += 1
            channel.milestones += not is_mid_run
            channel.wake(watchers_too=not is_mid_run)

    def close(self) -> None:
        """End every stream, which would otherwise hold up a shutdown."""
        self.closed = True
        for channel in self._channels.values():
            channel.wake(watchers_too=True)

    @contextlib.contextmanager
    def live_output(
        self, conversation_id: str, run_id: str, subject_id: str, *, is_copy: bool = False
    ) -> Iterator[LiveOutput]:
        """A copy is of what another process is writing."""
        observer = None if is_copy else self.observer

        def changed() -> None:
            channel.wake()
            if observer:
                observer.drafted(conversation_id, live_output)

        with self._channel(conversation_id) as channel:
            live_output = channel.live_output = LiveOutput(changed, run_id, subject_id)
            try:
                yield live_output
            finally:
                if channel.live_output is live_output:
                    channel.live_output = None
                if observer:
                    observer.dropped(conversation_id, live_output)

    async def commits(
        self, conversation_id: str, *, status_changes_only: bool = False
    ) -> AsyncGenerator[None]:
        """Yield at once, and again after each commit."""
        seen = -1
        with self._following(conversation_id, status_changes_only) as (channel, woken):
            while not self.closed:
                woken.clear()
                if seen != (
                    count := channel.milestones if status_changes_only else channel.commits
                ):
                    seen = count
                    yield
                await woken.wait()

    async def follow(
        self, conversation_id: str, after: int, *, pause: float = 0, once: bool = False
    ) -> AsyncGenerator[StoredEvent | Delta | None]:
        """Replay from `after`, then keep up. None is a heartbeat. `pause` gathers small deltas."""
        commits, finished = -1, deque[str](maxlen=BATCH)
        live_output: LiveOutput | None = None
        seen: dict[Kind, int] = {}
        warned: Delta | None = None
        with self._following(conversation_id) as (channel, woken), contextlib.suppress(NotFound):
            beat_at = time.monotonic() + _HEARTBEAT_SECONDS
            _wake_later(woken)
            while not self.closed:
                woken.clear()
                while commits != channel.commits:
                    commits = channel.commits
                    read = partial(events_after, conversation_id=conversation_id, number=after)
                    try:
                        batch = await self._database.read(read)
                    except StorageFailed:
                        commits = -1
                        yield None
                        await asyncio.sleep(1)
                        if self.closed:
                            return
                        continue
                    for stored in batch:
                        after = stored.event.number
                        finished.extend(filter(None, [stored.finished_id]))
                        yield stored
                    if len(batch) == BATCH:
                        commits = -1

                if channel.live_output is not live_output:
                    live_output, seen = channel.live_output, {}
                # A draft outlives its commit by a moment, and must not follow its own stored form.
                if live_output and live_output.subject_id not in finished:
                    for delta in live_output.since(seen):
                        yield delta

                if warning := self.warnings.get(conversation_id):
                    if warning != warned:
                        yield warning
                elif warned:
                    yield replace(warned, added="", whole="")
                warned = warning

                if once:
                    return
                if pause:
                    await asyncio.sleep(pause)
                if time.monotonic() >= beat_at:
                    yield None
                    beat_at = time.monotonic() + _HEARTBEAT_SECONDS
                    _wake_later(woken)
                await woken.wait()

    @contextlib.contextmanager
    def _following(
        self, conversation_id: str, status_changes_only: bool = False
    ) -> Iterator[tuple[_Channel, asyncio.Event]]:
        with self._channel(conversation_id) as channel:
            woken, group = (
                asyncio.Event(),
                channel.watchers if status_changes_only else channel.followers,
            )
            group.add(woken)
            try:
                yield channel, woken
            finally:
                group.remove(woken)

    @contextlib.contextmanager
    def _channel(self, conversation_id: str) -> Iterator[_Channel]:
        channel = self._channels.setdefault(conversation_id, _Channel())
        channel.users += 1
        try:
            yield channel
        finally:
            channel.users -= 1
            if not channel.users:
                del self._channels[conversation_id]
