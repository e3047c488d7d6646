"""Follows a conversation: stored events from the database, and live text from memory.

Nothing is pushed to a follower: it is woken, and then reads what it has not seen. So a slow
follower builds up no queue, and a new one starts from the same state as the others.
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
from sayso.events.stored import BATCH_SIZE, StoredEvent, events_after
from sayso.store.database import Database

Kind = Literal["text", "thinking", "output", "warning"]

_OUTPUT_TAIL_CHARS = 8_000
_HEARTBEAT_SECONDS = 15


@dataclass(frozen=True)
class Delta:
    """New text in a reply that is being streamed, or in a call's output."""

    run_id: str
    subject_id: str
    """The call, or the id that the message will have once it is stored."""
    kind: Kind
    added: str
    whole: str

    @property
    def replaces(self) -> bool:
        """Whether this is all of the text, so that it replaces what the follower has."""
        return len(self.added) == len(self.whole)


@dataclass
class _Channel:
    """The in-memory state of one conversation, kept while anything uses it."""

    followers: set[asyncio.Event] = field(default_factory=set)
    status_followers: set[asyncio.Event] = field(default_factory=set)
    """Followers that are woken only when a run's status may have changed."""
    users: int = 0
    commits: int = 0
    status_changes: int = 0
    """The commits that may have changed a run's status."""
    live_output: "LiveOutput | None" = None

    def wake(self, *, status_changed: bool = False) -> None:
        for follower in self.followers:
            follower.set()
        if status_changed:
            for follower in self.status_followers:
                follower.set()


class FeedObserver(Protocol):
    """A listener that passes this process's commits and live output to other processes."""

    def committed(self, conversation_id: str) -> None: ...

    def output_changed(self, conversation_id: str, live_output: "LiveOutput") -> None: ...

    def output_ended(self, conversation_id: str, live_output: "LiveOutput") -> None: ...


class LiveOutput:
    """The text of a reply, or the output of a call, while it is being produced."""

    def __init__(self, changed: Callable[[], None], run_id: str, subject_id: str) -> None:
        self._changed = changed
        self.run_id = run_id
        self.subject_id = subject_id
        self.parts: dict[Kind, str] = {}
        self._lengths: dict[Kind, int] = {}

    def add(self, kind: Kind, text: str) -> None:
        whole = self.parts.get(kind, "") + text
        self.parts[kind] = whole[-_OUTPUT_TAIL_CHARS:] if kind == "output" else whole
        self._lengths[kind] = self._lengths.get(kind, 0) + len(text)
        self._changed()

    def since(self, seen: dict[Kind, int]) -> list[Delta]:
        """Return the text after the lengths in `seen`, and bring those up to date."""
        deltas = [
            Delta(self.run_id, self.subject_id, kind, whole[-new:], whole)
            for kind, whole in self.parts.items()
            if (new := self._lengths[kind] - seen.get(kind, 0))
        ]
        seen.update(self._lengths)
        return deltas


def _schedule_heartbeat(follower: asyncio.Event) -> float:
    """Wake the follower for its next heartbeat, and return when that is due."""
    # A timeout on each wait would instead cost one timer for every token.
    asyncio.get_running_loop().call_later(_HEARTBEAT_SECONDS + 0.1, follower.set)
    return time.monotonic() + _HEARTBEAT_SECONDS


class Feed:
    """Wakes the followers of each conversation when it commits or produces live output."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._channels: dict[str, _Channel] = {}
        self.closed = False
        self.warnings: dict[str, Delta] = {}
        """For each conversation whose run cannot be saved just now, the reason."""
        self.observer: FeedObserver | None = None

    def warn(self, conversation_id: str, run_id: str, text: str) -> None:
        """Show a warning until the conversation's next event. It is kept only in memory."""
        self.warnings[conversation_id] = Delta(run_id, "", "warning", text, text)
        if channel := self._channels.get(conversation_id):
            channel.wake()

    def clear_warning(self, conversation_id: str) -> None:
        self.warnings.pop(conversation_id, None)

    def committed(self, conversation_id: str, *, is_mid_run: bool = False) -> None:
        self.wake_followers(conversation_id, is_mid_run=is_mid_run)
        if self.observer:
            self.observer.committed(conversation_id)

    def wake_all(self) -> None:
        for conversation_id in self._channels:
            self.wake_followers(conversation_id)

    def wake_followers(self, conversation_id: str, *, is_mid_run: bool = False) -> None:
        if channel := self._channels.get(conversation_id):
            channel.commits += 1
            channel.status_changes += not is_mid_run
            channel.wake(status_changed=not is_mid_run)

    def close(self) -> None:
        """End every stream, which would otherwise hold up a shutdown."""
        self.closed = True
        for channel in self._channels.values():
            channel.wake(status_changed=True)

    @contextlib.contextmanager
    def live_output(
        self, conversation_id: str, run_id: str, subject_id: str, *, is_copy: bool = False
    ) -> Iterator[LiveOutput]:
        """Publish live output while the context is open. A copy mirrors another process's."""
        observer = None if is_copy else self.observer

        def changed() -> None:
            channel.wake()
            if observer:
                observer.output_changed(conversation_id, live_output)

        with self._channel(conversation_id) as channel:
            live_output = channel.live_output = LiveOutput(changed, run_id, subject_id)
            try:
                yield live_output
            finally:
                if channel.live_output is live_output:
                    channel.live_output = None
                if observer:
                    observer.output_ended(conversation_id, live_output)

    async def commits(
        self, conversation_id: str, *, status_changes_only: bool = False
    ) -> AsyncGenerator[None]:
        """Yield at once, and again after each commit."""
        seen = -1
        with self._following(conversation_id, status_changes_only) as (channel, woken):
            while not self.closed:
                woken.clear()
                count = channel.status_changes if status_changes_only else channel.commits
                if seen != count:
                    seen = count
                    yield
                await woken.wait()

    async def follow(
        self, conversation_id: str, after: int, *, pause: float = 0, once: bool = False
    ) -> AsyncGenerator[StoredEvent | Delta | None]:
        """Replay the events after number `after`, then yield new events and live output.

        None is a heartbeat. `pause` is a delay between rounds, which merges small deltas.
        """
        commits = -1  # No channel has this count, so it forces a read.
        finished = deque[str](maxlen=BATCH_SIZE)
        live_output: LiveOutput | None = None
        seen: dict[Kind, int] = {}
        warned: Delta | None = None
        with self._following(conversation_id) as (channel, woken), contextlib.suppress(NotFound):
            heartbeat_at = _schedule_heartbeat(woken)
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
                        if stored.finished_id:
                            finished.append(stored.finished_id)
                        yield stored
                    if len(batch) == BATCH_SIZE:
                        commits = -1

                if channel.live_output is not live_output:
                    live_output = channel.live_output
                    seen = {}
                # Live output outlasts its commit briefly, and must not come after the stored form.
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
                if time.monotonic() >= heartbeat_at:
                    yield None
                    heartbeat_at = _schedule_heartbeat(woken)
                await woken.wait()

    @contextlib.contextmanager
    def _following(
        self, conversation_id: str, status_changes_only: bool = False
    ) -> Iterator[tuple[_Channel, asyncio.Event]]:
        with self._channel(conversation_id) as channel:
            woken = asyncio.Event()
            group = channel.status_followers if status_changes_only else channel.followers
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
