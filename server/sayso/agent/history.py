"""The messages that the model is sent. They only grow at the end, until they are summarised."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from sqlmodel import Session, col, select

from sayso.domain.statuses import CallStatus, Ending, Role
from sayso.domain.values import JsonObject
from sayso.model.protocol import MediaBlock
from sayso.model.token_limits import estimate_block_tokens, estimate_tokens
from sayso.runs.ledger import StoredMessage, Transaction
from sayso.store.database import Database
from sayso.store.queries import require
from sayso.store.tables import Blob, Call, Conversation, Message, Prompt, Summary
from sayso.tools.blobs import TEXT_MEDIA_TYPE

THINKING = ("thinking", "redacted_thinking")

# Every request carries them all, and past its limits the API would refuse each one for ever.
_MOST_IMAGES = 90
_MOST_IMAGE_BYTES = 20_000_000


_SUMMARISED = """\
[The earlier part of this conversation no longer fits, so here is your own summary of it. It is a \
record, and no new request of the user's.]

{text}

[End of the summary. Carry on from here.]"""


@dataclass(frozen=True)
class Turn:
    """A message with the results of its calls. A history can be cut after any turn."""

    position: int
    role: Role
    blocks: list[JsonObject]
    tokens: int


@dataclass(frozen=True)
class AttachedFile:
    """An image or PDF among the user's messages."""

    id: str
    position: int
    name: str
    media_type: str
    text_chars: int
    has_room: bool
    """Whether it is within the conversation's limit on images."""


class History:
    def __init__(self, prompt: Prompt) -> None:
        self._prompt = prompt
        self.fixed_tokens = estimate_tokens(prompt.system) + estimate_tokens(prompt.tools)
        self.start_over()

    def start_over(self) -> None:
        self._position: int | None = None
        self._signed_from = self._prompt.position
        self._images_left, self._bytes_left = _MOST_IMAGES, _MOST_IMAGE_BYTES
        self._estimate, self._since_reply, self._counted = self.fixed_tokens, 0, 0
        self._last_event: int | None = None
        """Up to it, all that was stored is either taken in or in the next two."""
        self._said: list[StoredMessage] = []
        self._ended: dict[str, Call] = {}
        self.summary = ""
        self.turns: list[Turn] = []
        self.attached: list[AttachedFile] = []
        self.messages: list[JsonObject] = []

    @property
    def tokens(self) -> int:
        """A server that cuts a prompt counts only what it kept, so the larger figure holds."""
        return max(self._estimate, self._counted + self._since_reply)

    def follow(self, tx: Transaction) -> None:
        """Note what the run itself has stored, which then need not be read back."""
        is_plain = not any(call.image_ids for call in tx.ended) and not any(
            "source" in block for said in tx.said for block in said.content
        )
        if tx.events_before == self._last_event and is_plain:
            self._last_event = tx.conversation.last_event
            self._counted = tx.conversation.context_tokens
            self._said += tx.said
            self._ended |= {call.tool_use_id: call for call in tx.ended}
        else:
            self._last_event = None

    async def bring_up_to_date(self, database: Database) -> None:
        """Every call must have its result by now."""
        if self._last_event is None:
            await database.read(self.catch_up)
        else:
            self._take_in(None, self._said, self._ended)
        self._said, self._ended = [], {}

    def catch_up(self, session: Session) -> None:
        """Read what was stored since the last time."""
        conversation = require(session, Conversation, id := self._prompt.conversation_id)
        after = self._read_summary(session) if self._position is None else self._position
        self._position, self._counted = after, conversation.context_tokens
        # Messages come first, so that one which a run stores meanwhile never lacks its calls.
        stored = select(Message).where(Message.conversation_id == id, Message.position > after)
        messages = session.exec(stored.order_by(col(Message.position))).all()
        calls = select(Call).where(Call.conversation_id == id, Call.position > after)
        self._take_in(session, messages, {call.tool_use_id: call for call in session.exec(calls)})
        self._last_event = conversation.last_event

    def _take_in(
        self,
        session: Session | None,
        messages: Iterable[Message | StoredMessage],
        made: dict[str, Call],
    ) -> None:
        """Only blobs need the session."""
        for message in messages:
            content = message.content
            if message.position < self._signed_from:
                content = [block for block in content if block["type"] not in THINKING]
            if session and message.role is Role.USER:
                content = [
                    self._filled(session, block, message.position) if "source" in block else block
                    for block in content
                ]
            # Sent back, a refused turn draws the same refusal again.
            if message.ending is not Ending.REFUSED:
                used = (made[block["id"]] for block in content if block["type"] == "tool_use")
                self._add(message, content, [self._result(session, call) for call in used])
            self._position = message.position  # only now, since a read that fails is run again

    def _read_summary(self, session: Session) -> int:
        query = select(Summary).where(Summary.conversation_id == self._prompt.conversation_id)
        summary = session.exec(query.order_by(col(Summary.position).desc()).limit(1)).first()
        if summary is None:
            return 0
        self.summary, self._signed_from = summary.text, max(self._signed_from, summary.position)
        self._append(Role.USER, [{"type": "text", "text": _SUMMARISED.format(text=summary.text)}])
        self._estimate += estimate_tokens(summary.text)
        return summary.through

    def _add(
        self, message: Message | StoredMessage, content: list[JsonObject], results: list[JsonObject]
    ) -> None:
        self._append(message.role, content)
        self._append(Role.USER, results)
        own, after = (sum(map(estimate_block_tokens, blocks)) for blocks in (content, results))
        self.turns.append(Turn(message.position, message.role, content + results, own + after))
        self._estimate += own + after
        self._since_reply = after if message.role is Role.ASSISTANT else self._since_reply + own

    def _append(self, role: Role, content: list[JsonObject]) -> None:
        # Local models' chat templates insist that the roles take turns.
        if self.messages and self.messages[-1]["role"] == role:
            content = self.messages.pop()["content"] + content
        if content:
            self.messages.append({"role": role.value, "content": content})

    def _filled(self, session: Session, block: JsonObject, position: int) -> JsonObject:
        blob = require(session, Blob, block["source"]["key"])
        named = f"The user attached {json.dumps(blob.name, ensure_ascii=False)}"
        if blob.media_type == TEXT_MEDIA_TYPE:
            named += f", read as {blob.encoding}" if blob.encoding else ""
            return {"type": "text", "text": f"[{named}:]\n{blob.content}\n[End of the attachment.]"}
        fallback_text = f"[{named}, which you cannot see.]"
        if blob.text:
            fallback_text = f"[{named}. Its text:]\n{blob.text}\n[End of the attachment.]"
        if not self.attach(blob, position).has_room:
            return {"type": "text", "text": fallback_text}
        return MediaBlock({"type": block["type"], "source": _source(blob)}, fallback_text)

    def attach(self, blob: Blob, position: int) -> AttachedFile:
        """Count an image or PDF against the conversation's limit."""
        chars, has_room = len(blob.text or ""), self._has_room([blob])
        file = AttachedFile(blob.id, position, blob.name or "", blob.media_type, chars, has_room)
        self.attached.append(file)
        return file

    def _has_room(self, blobs: list[Blob]) -> bool:
        images = self._images_left - sum(blob.pages or 1 for blob in blobs)
        size = self._bytes_left - sum(len(blob.content) for blob in blobs)
        if fits := images >= 0 and size >= 0:
            self._images_left, self._bytes_left = images, size
        return fits

    def _result(self, session: Session | None, call: Call) -> JsonObject:
        block = {"type": "tool_result", "tool_use_id": call.tool_use_id, "content": call.result}
        if call.status is not CallStatus.SUCCEEDED:
            return {**block, "is_error": True}  # the API takes only text in an error
        if not (session and call.image_ids):
            return block

        images = [require(session, Blob, id) for id in call.image_ids]
        if not self._has_room(images):
            full = "[This conversation holds too many images, so only the user can see these.]"
            return {**block, "content": f"{call.result}\n{full}"}
        pictures = [{"type": "image", "source": _source(image)} for image in images]
        return {**block, "content": [{"type": "text", "text": call.result}, *pictures]}


def _source(blob: Blob) -> JsonObject:
    return {"type": "base64", "media_type": blob.media_type, "data": blob.content}
