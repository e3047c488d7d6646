"""Keeps each process's feed up to date with the commits and the live text of the others."""

import asyncio
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from sayso.cluster.bus import Bus
from sayso.events.feed import Feed, Kind, LiveOutput

_BATCH_SECONDS = 0.02
_RESYNC_SECONDS = 3
_COPY_TIMEOUT_SECONDS = 10
_CHUNK_CHARS = 500  # A character takes up to twelve bytes in JSON.


@dataclass
class _Outgoing:
    """Live output from this process, and how much of it has been broadcast."""

    live_output: LiveOutput
    sent: dict[Kind, int] = field(default_factory=dict)


@dataclass
class _Copy:
    """A mirror of another process's live output."""

    live_output: LiveOutput
    stack: ExitStack
    updated_at: float = 0
    lengths: dict[Kind, int] = field(default_factory=dict)


class Relay:
    """Broadcasts the local feed on the bus, and applies what the other processes broadcast."""

    def __init__(self, feed: Feed, bus: Bus) -> None:
        self._feed = feed
        self._bus = bus
        self._outgoing: dict[str, _Outgoing] = {}
        self._copies: dict[str, _Copy] = {}
        self._has_new_text = asyncio.Event()
        feed.observer = self
        bus.on("commit", feed.wake_followers)
        bus.on("text", self._copy_text)
        bus.on("end", self._drop_copy)
        bus.on("again", self._resend)

    def committed(self, conversation_id: str) -> None:
        self._bus.send("commit", conversation_id)

    def output_changed(self, conversation_id: str, live_output: LiveOutput) -> None:
        outgoing = self._outgoing.get(conversation_id)
        if outgoing is None or outgoing.live_output is not live_output:
            self._outgoing[conversation_id] = _Outgoing(live_output)
        self._has_new_text.set()

    def output_ended(self, conversation_id: str, live_output: LiveOutput) -> None:
        outgoing = self._outgoing.get(conversation_id)
        if outgoing and outgoing.live_output is live_output:
            del self._outgoing[conversation_id]
            self._bus.send("end", conversation_id, live_output.subject_id)

    async def run(self) -> None:
        resynced_at = time.monotonic()
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_new_text.wait(), _RESYNC_SECONDS)
            self._has_new_text.clear()
            for conversation_id, outgoing in self._outgoing.items():
                for delta in outgoing.live_output.since(outgoing.sent):
                    self._send(conversation_id, outgoing, delta.kind, delta.added)
            if time.monotonic() - resynced_at >= _RESYNC_SECONDS:
                resynced_at = time.monotonic()
                self._resync()
            await asyncio.sleep(_BATCH_SECONDS)

    def _send(self, conversation_id: str, outgoing: _Outgoing, kind: Kind, text: str) -> None:
        ids = (conversation_id, outgoing.live_output.run_id, outgoing.live_output.subject_id)
        start = outgoing.sent[kind] - len(text)
        for at in range(0, len(text) or 1, _CHUNK_CHARS):
            self._bus.send("text", *ids, kind, start + at, text[at : at + _CHUNK_CHARS])

    def _resync(self) -> None:
        """Repair lost messages: poll for commits, announce our lengths, and drop stale copies."""
        self._feed.wake_all()
        for conversation_id, outgoing in self._outgoing.items():
            for kind in outgoing.sent:
                self._send(conversation_id, outgoing, kind, "")
        for conversation_id, copy in list(self._copies.items()):
            if time.monotonic() - copy.updated_at > _COPY_TIMEOUT_SECONDS:
                self._drop_copy(conversation_id, copy.live_output.subject_id)

    def _copy_text(
        self, conversation_id: str, run_id: str, subject_id: str, kind: Kind, start: int, text: str
    ) -> None:
        copy = self._copies.get(conversation_id)
        if copy is None or copy.live_output.subject_id != subject_id:
            if copy:
                copy.stack.close()
            stack = ExitStack()
            live_output = self._feed.live_output(conversation_id, run_id, subject_id, is_copy=True)
            copy = self._copies[conversation_id] = _Copy(stack.enter_context(live_output), stack)
        copy.updated_at = time.monotonic()
        known = copy.lengths.get(kind, 0)

        # After a gap, ask for a resend. Only the tail of a call's output is kept, so a gap in that
        # may be impossible to fill, and is accepted.
        if start > known and not (kind == "output" and text):
            self._bus.send("again", conversation_id)
        elif new := text[max(known - start, 0) :]:
            copy.lengths[kind] = start + len(text)
            copy.live_output.add(kind, new)

    def _drop_copy(self, conversation_id: str, subject_id: str) -> None:
        copy = self._copies.get(conversation_id)
        if copy and copy.live_output.subject_id == subject_id:
            self._copies.pop(conversation_id).stack.close()

    def _resend(self, conversation_id: str) -> None:
        if outgoing := self._outgoing.get(conversation_id):
            outgoing.sent.clear()
            self._has_new_text.set()
