"""Keeps each process's feed up to date with the commits and the live text of the others."""

import asyncio
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from sayso.cluster.bus import Bus
from sayso.events.feed import Feed, Kind, LiveOutput

_GATHER_SECONDS = 0.02
_REMIND_SECONDS = 3
_FORGET_SECONDS = 10
_PIECE_CHARS = 500  # up to twelve bytes each, as JSON


@dataclass
class _Own:
    live_output: LiveOutput
    sent: dict[Kind, int] = field(default_factory=dict)


@dataclass
class _Copy:
    live_output: LiveOutput
    stack: ExitStack
    heard_at: float = 0
    lengths: dict[Kind, int] = field(default_factory=dict)


class Relay:
    def __init__(self, feed: Feed, bus: Bus) -> None:
        self._feed, self._bus = feed, bus
        self._own: dict[str, _Own] = {}
        self._copies: dict[str, _Copy] = {}
        self._grown = asyncio.Event()
        feed.observer = self
        bus.on("commit", feed.wake_followers)
        bus.on("text", self._copy_text)
        bus.on("end", self._drop_copy)
        bus.on("again", self._start_over)

    def committed(self, conversation_id: str) -> None:
        self._bus.send("commit", conversation_id)

    def drafted(self, conversation_id: str, live_output: LiveOutput) -> None:
        if (own := self._own.get(conversation_id)) is None or own.live_output is not live_output:
            self._own[conversation_id] = _Own(live_output)
        self._grown.set()

    def dropped(self, conversation_id: str, live_output: LiveOutput) -> None:
        if (own := self._own.get(conversation_id)) and own.live_output is live_output:
            del self._own[conversation_id]
            self._bus.send("end", conversation_id, live_output.subject_id)

    async def run(self) -> None:
        reminded_at = time.monotonic()
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._grown.wait(), _REMIND_SECONDS)
            self._grown.clear()
            for conversation_id, own in self._own.items():
                for delta in own.live_output.since(own.sent):
                    self._send(conversation_id, own, delta.kind, delta.added)
            if time.monotonic() - reminded_at >= _REMIND_SECONDS:
                reminded_at = time.monotonic()
                self._make_up_for_losses()
            await asyncio.sleep(_GATHER_SECONDS)

    def _send(self, conversation_id: str, own: _Own, kind: Kind, text: str) -> None:
        ids, start = (
            (conversation_id, own.live_output.run_id, own.live_output.subject_id),
            own.sent[kind] - len(text),
        )
        for at in range(0, len(text) or 1, _PIECE_CHARS):
            self._bus.send("text", *ids, kind, start + at, text[at : at + _PIECE_CHARS])

    def _make_up_for_losses(self) -> None:
        self._feed.look_at_all()
        for conversation_id, own in self._own.items():
            for kind in own.sent:
                self._send(conversation_id, own, kind, "")
        for conversation_id, copy in list(self._copies.items()):
            if time.monotonic() - copy.heard_at > _FORGET_SECONDS:
                self._drop_copy(conversation_id, copy.live_output.subject_id)

    def _copy_text(
        self, conversation_id: str, run_id: str, subject_id: str, kind: Kind, start: int, text: str
    ) -> None:
        if (
            copy := self._copies.get(conversation_id)
        ) is None or copy.live_output.subject_id != subject_id:
            if copy:
                copy.stack.close()
            stack = ExitStack()
            live_output = self._feed.live_output(conversation_id, run_id, subject_id, is_copy=True)
            copy = self._copies[conversation_id] = _Copy(stack.enter_context(live_output), stack)
        copy.heard_at, known = time.monotonic(), copy.lengths.get(kind, 0)

        # Only the end of a call's output is kept, so a gap in that may be for good.
        if start > known and not (kind == "output" and text):
            self._bus.send("again", conversation_id)
        elif new := text[max(known - start, 0) :]:
            copy.lengths[kind] = start + len(text)
            copy.live_output.add(kind, new)

    def _drop_copy(self, conversation_id: str, subject_id: str) -> None:
        if (
            copy := self._copies.get(conversation_id)
        ) and copy.live_output.subject_id == subject_id:
            self._copies.pop(conversation_id).stack.close()

    def _start_over(self, conversation_id: str) -> None:
        if own := self._own.get(conversation_id):
            own.sent.clear()
            self._grown.set()
