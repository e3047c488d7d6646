"""Events as JSON. Each shows its subject as it was then, but for a call's edited arguments."""

import json

from sayso.domain.statuses import ApprovalStatus, CallStatus, EventType, RunStatus
from sayso.domain.values import JsonObject
from sayso.events.feed import Delta
from sayso.events.stored import StoredEvent
from sayso.http.api import responses
from sayso.store import tables


async def render(item: StoredEvent | Delta) -> str:
    return json.dumps(_delta(item) if isinstance(item, Delta) else _stored(item))


def _delta(delta: Delta) -> JsonObject:
    subject = "call_id" if delta.kind == "output" else "message_id"
    return {
        "type": "delta",
        "run_id": delta.run_id,
        subject: delta.subject_id or None,
        "kind": delta.kind,
        "text": delta.added,
        "replace": delta.replaces,
    }


def _stored(stored: StoredEvent) -> JsonObject:
    event = stored.event
    head = {"id": event.number, "type": event.type}
    if event.type is EventType.NOTICE:
        return head | {"run_id": event.subject_id, "text": event.detail}
    return head | {event.type: _subject(stored, event.detail)}


def _subject(stored: StoredEvent, status: str) -> JsonObject:
    match stored.subject:
        case tables.Message() as message:
            return responses.Message.model_validate(message).model_dump(mode="json")
        case tables.Run() as run:
            error = run.error if RunStatus(status).ended else None
            return {"id": run.id, "input": run.input, "status": status, "error": error}
        case tables.Call() as call:
            now = responses.Call.model_validate(call).model_dump(mode="json") | {"status": status}
            unset: JsonObject = {"result": None, "blob_id": None, "image_ids": []}
            return now if CallStatus(status).ended else now | unset
        case tables.Approval() as approval:
            return _card(
                responses.Approval.model_validate(approval), status, "note", "edited_arguments"
            )
        case tables.Question() as question:
            return _card(responses.Question.model_validate(question), status, "answer")
        case tables.Conversation() as conversation:
            return {"id": conversation.id}


def _card(card: responses.Reply, status: str, *said: str) -> JsonObject:
    later = (*said, "answered_by", "answered_at") if status == ApprovalStatus.PENDING else ()
    return card.model_dump(mode="json") | {"status": status} | dict.fromkeys(later)
