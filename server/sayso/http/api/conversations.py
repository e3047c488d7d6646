"""/api/conversations"""

from typing import Annotated

from litestar import Response, Router, delete, get, patch, post
from litestar.params import FromPath, FromQuery, HeaderParameter, JSONBody
from litestar.response import ServerSentEvent

from sayso.domain import limits
from sayso.http.access import CHAT, CHAT_OR_SETTINGS, READ
from sayso.http.api import events
from sayso.http.api.paging import Paging
from sayso.http.api.requests import CallToCheck, ConversationChanges, NewConversation, NewMessage
from sayso.http.api.responses import (
    Conversation,
    Listing,
    Message,
    Run,
    ToolPolicy,
    Verdict,
    listing,
)
from sayso.http.forwarding import at_folder_of
from sayso.http.request import AppRequest
from sayso.http.streams import event_stream
from sayso.store import tables


def _tagged(request: AppRequest, row: tables.Conversation) -> Response[Conversation]:
    conversation = Conversation.of(row, request.runtime.models.default)
    return Response(conversation, headers={"etag": f'"{row.version}"'})


def _versions(if_match: str | None) -> list[str] | None:
    if if_match is None or if_match.strip() == "*":
        return None
    # A proxy that compresses replies marks their tags as weak.
    return [tag.strip().removeprefix("W/").strip('"') for tag in if_match.split(",")]


@post(summary="Start a conversation", needs=CHAT)
async def create_conversation(
    request: AppRequest, data: JSONBody[NewConversation | None] = None
) -> Response[Conversation]:
    new = data or NewConversation()
    row = await request.runtime.conversations.create(new.project_id, new.edits(), request.user)
    return _tagged(request, row)


@get(summary="List conversations, newest first")
async def list_conversations(request: AppRequest, window: Paging) -> Listing[Conversation]:
    page = await request.runtime.conversations.page(window, request.user)
    model = request.runtime.models.default
    return Listing(items=[Conversation.of(row, model) for row in page.items], next=page.next)


@get("/{id:str}", summary="Get a conversation, with its ETag")
async def get_conversation(request: AppRequest, id: FromPath[str]) -> Response[Conversation]:
    return _tagged(request, await request.runtime.conversations.get(id))


@patch("/{id:str}", summary="Change a conversation, from its next run on", needs=CHAT_OR_SETTINGS)
async def patch_conversation(
    request: AppRequest,
    id: FromPath[str],
    data: JSONBody[ConversationChanges],
    if_match: Annotated[str | None, HeaderParameter(name="If-Match")] = None,
) -> Response[Conversation]:
    conversations = request.runtime.conversations
    row = await conversations.patch(id, data.edits(), request.user, _versions(if_match))
    return _tagged(request, row)


@delete("/{id:str}", summary="Stop and delete a conversation", needs=CHAT)
async def delete_conversation(request: AppRequest, id: FromPath[str]) -> None:
    await at_folder_of(request, id, or_here=True)
    await request.runtime.conversations.delete(id, request.actor)


@post(
    "/{id:str}/messages", status_code=202, summary="Send a message, which queues a run", needs=CHAT
)
async def send_message(
    request: AppRequest,
    id: FromPath[str],
    data: JSONBody[NewMessage],
    key: Annotated[
        str | None, HeaderParameter(name="Idempotency-Key", max_length=limits.NAME_CHARS)
    ] = None,
) -> Run:
    await request.runtime.attachment_check.require_readable(data.attachments, id)
    return Run.of(
        await request.runtime.runs.send(id, data.text, key or None, data.attachments, data.headless)
    )


@post(
    "/{id:str}/compact",
    status_code=202,
    summary="Queue a run that summarises the older turns",
    needs=CHAT,
)
async def compact_conversation(request: AppRequest, id: FromPath[str]) -> Run:
    return Run.of(await request.runtime.runs.compact(id))


@get("/{id:str}/messages", summary="List a conversation's messages")
async def list_messages(request: AppRequest, id: FromPath[str], window: Paging) -> Listing[Message]:
    return listing(Message, await request.runtime.conversations.messages(id, window))


@get("/{id:str}/runs", summary="List a conversation's runs")
async def list_runs(request: AppRequest, id: FromPath[str], window: Paging) -> Listing[Run]:
    page = await request.runtime.runs.page(id, window)
    return Listing(items=[Run.of(view) for view in page.items], next=page.next)


@get("/{id:str}/tools", summary="List each tool's policy for the next run")
async def list_tools(request: AppRequest, id: FromPath[str]) -> Listing[ToolPolicy]:
    await at_folder_of(request, id)
    permissions = await request.runtime.permission_loader.for_conversation(id)
    verdicts = permissions.tool_verdicts(permissions.toolbox.available())
    return Listing(items=[ToolPolicy(name=t.name, **vars(v)) for t, v in verdicts], next=None)


@post(
    "/{id:str}/check",
    status_code=200,
    summary="Give the verdict on a call, and run nothing",
    needs=READ,
)
async def check_call(
    request: AppRequest, id: FromPath[str], data: JSONBody[CallToCheck]
) -> Verdict:
    await at_folder_of(request, id)
    permissions = await request.runtime.permission_loader.for_conversation(id)
    verdict, proposals = await permissions.check(data.tool, data.arguments)
    return Verdict.model_validate(
        vars(verdict) | {"proposals": proposals, "mode": permissions.rules.mode}
    )


@get(
    "/{id:str}/events",
    summary="Stream events, from Last-Event-ID or `after`",
    media_type="text/event-stream",
)
async def stream_events(
    request: AppRequest, id: FromPath[str], after: FromQuery[str | None] = None
) -> ServerSentEvent:
    return await event_stream(request, id, after, events.render)


router = Router(
    "/conversations",
    route_handlers=[
        *(create_conversation, list_conversations, get_conversation),
        *(patch_conversation, delete_conversation, send_message, compact_conversation),
        *(list_messages, list_runs, list_tools, check_call, stream_events),
    ],
    tags=["Conversations"],
)
