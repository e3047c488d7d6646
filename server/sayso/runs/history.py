"""The messages that the model is sent. They only ever grow at the end."""

from sqlmodel import Session, col, select

from sayso.domain.statuses import CallStatus, Ending, Role
from sayso.domain.values import JsonObject
from sayso.store.queries import require
from sayso.store.tables import Blob, Call, Message, Prompt

THINKING = ("thinking", "redacted_thinking")

# Every request carries them all, and past its limits the API would refuse each one for ever.
_MOST_IMAGES = 90
_MOST_IMAGE_BYTES = 20_000_000


class History:
    def __init__(self, prompt: Prompt) -> None:
        self._prompt = prompt
        self._position = 0
        self._images_left, self._bytes_left = _MOST_IMAGES, _MOST_IMAGE_BYTES
        self.messages: list[JsonObject] = []

    def catch_up(self, session: Session) -> None:
        """Read what was stored since the last time. Every call must have its result by now."""
        id, after = self._prompt.conversation_id, self._position
        calls = select(Call).where(Call.conversation_id == id, Call.position > after)
        results = {
            call.tool_use_id: self._result(session, call)
            for call in session.exec(calls.order_by(col(Call.position)))
        }

        query = select(Message).where(Message.conversation_id == id, Message.position > after)
        for message in session.exec(query.order_by(col(Message.position))):
            if message.ending is Ending.REFUSED:
                continue  # sent back, a refused turn draws the same refusal again
            content = message.content
            if message.position < self._prompt.position:
                content = [block for block in content if block["type"] not in THINKING]
            self._append(message.role, content)
            self._append(Role.USER, [results[b["id"]] for b in content if b["type"] == "tool_use"])
            self._position = message.position

    def _append(self, role: Role, content: list[JsonObject]) -> None:
        # Local models' chat templates insist that the roles take turns.
        if self.messages and self.messages[-1]["role"] == role:
            content = self.messages.pop()["content"] + content
        if content:
            self.messages.append({"role": role.value, "content": content})

    def _result(self, session: Session, call: Call) -> JsonObject:
        block = {"type": "tool_result", "tool_use_id": call.tool_use_id, "content": call.result}
        if call.status is not CallStatus.SUCCEEDED:
            return {**block, "is_error": True}  # the API takes only text in an error
        if not call.image_ids:
            return block

        images = [require(session, Blob, id) for id in call.image_ids]
        self._images_left -= len(images)
        self._bytes_left -= sum(len(image.content) for image in images)
        if self._images_left < 0 or self._bytes_left < 0:
            full = "[This conversation holds too many images, so only the user can see these.]"
            return {**block, "content": f"{call.result}\n{full}"}
        sources = [
            {"type": "base64", "media_type": i.media_type, "data": i.content} for i in images
        ]
        pictures = [{"type": "image", "source": source} for source in sources]
        return {**block, "content": [{"type": "text", "text": call.result}, *pictures]}
