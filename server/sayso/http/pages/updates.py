"""Events as pieces of HTML that bring an open page up to date."""

import asyncio
from functools import partial

from sqlmodel import Session

from sayso.domain.statuses import EventType
from sayso.events.feed import Delta
from sayso.events.stored import StoredEvent
from sayso.http.request import AppRequest
from sayso.runs.views import Notice, RunView, view_call
from sayso.store.queries import open_runs, require
from sayso.store.tables import Approval, Call, Conversation, Message, Question, Run

_TEMPLATE = "updates.html"


def opening(request: AppRequest) -> str:
    return request.templates.part("connected", of=_TEMPLATE)


async def render(request: AppRequest, item: StoredEvent | Delta) -> str:
    part = partial(request.templates.part, of=_TEMPLATE)
    if isinstance(item, Delta):
        return await asyncio.to_thread(part, "delta", item)

    def draw(session: Session) -> str:
        event = item.event
        match item.subject:
            case Run() as run if event.type is EventType.NOTICE:
                return part("notice", run, Notice(event.number, event.detail))
            case Run() as run:
                conversation = require(session, Conversation, run.conversation_id)
                return part("run", RunView(run), open_runs(session, conversation.id), conversation)
            case Message() as message:
                return part("message", message)
            case Call(id=call_id) | Approval(call_id=call_id) | Question(call_id=call_id):
                return part("call", view_call(session, call_id))
            case Conversation() as conversation:
                return part("heading", conversation, request.runtime.models.default)

    return await request.runtime.database.read(draw)
