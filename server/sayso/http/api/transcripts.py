"""API routes for attachments, branches, exports and search."""

import asyncio
import json
import re
from collections.abc import Iterable
from dataclasses import asdict
from typing import Literal

from litestar import Response, Router, get, post
from litestar.params import FromPath, FromQuery, JSONBody

from sayso.conversations.export import as_markdown
from sayso.domain import limits
from sayso.domain.values import JsonObject
from sayso.http.access import CHAT
from sayso.http.api import responses
from sayso.http.api.conversations import describe
from sayso.http.api.paging import Filter, Paging
from sayso.http.api.requests import NewBranch
from sayso.http.api.responses import Conversation, Hit, Listing, Upload, listing
from sayso.http.downloads import download_headers
from sayso.http.forwarding import forward_for_conversation
from sayso.http.request import AppRequest
from sayso.runs.attachments import read_attachment
from sayso.runs.views import Transcript
from sayso.store.search.hits import Search, find_groups, find_hits
from sayso.store.search.words import parse_terms


@post(
    "/conversations/{id:str}/attachments",
    summary="Upload the body as a file, for a message to name",
    request_max_body_size=limits.ATTACHMENT_BYTES,
    needs=CHAT,
)
async def upload_attachment(
    request: AppRequest, id: FromPath[str], name: FromQuery[str], encoding: FromQuery[str] = ""
) -> Upload:
    file = await asyncio.to_thread(read_attachment, name, await request.body(), encoding)
    omissions = await request.runtime.attachment_check.omissions([file], id)
    saved = await request.runtime.runs.upload(id, file)
    return Upload.model_validate(saved | {"warning": omissions[0].problem if omissions else None})


@post(
    "/conversations/{id:str}/branches",
    summary="Copy a conversation up to a run; no call runs",
    needs=CHAT,
)
async def branch_conversation(
    request: AppRequest, id: FromPath[str], data: JSONBody[NewBranch | None] = None
) -> Conversation:
    new = data or NewBranch()
    if new.worktree:
        await forward_for_conversation(request, id)
    conversations = request.runtime.conversations
    row = await conversations.branch(id, new.before, request.actor, in_new_worktree=new.worktree)
    [conversation] = await describe(request, row)
    return conversation


def _dump(body: type[responses.ResponseBody], rows: Iterable[object]) -> list[JsonObject]:
    return [body.model_validate(row).model_dump(mode="json") for row in rows]


def _as_json(transcript: Transcript, conversation: Conversation) -> str:
    runs = []
    for view in transcript.runs:
        run = responses.Run.from_view(view).model_dump(mode="json")
        run["replies"] = _dump(responses.Message, view.replies)
        run["approvals"] = _dump(responses.Approval, (a for c in view.calls for a in c.approvals))
        run["questions"] = _dump(responses.Question, (q for c in view.calls for q in c.questions))
        runs.append(run)
    return json.dumps(
        conversation.model_dump(mode="json") | {"runs": runs}, indent=2, ensure_ascii=False
    )


@get("/conversations/{id:str}/export", summary="Download a conversation as JSON or Markdown")
async def export_conversation(
    request: AppRequest, id: FromPath[str], format: FromQuery[Literal["json", "markdown"]] = "json"
) -> Response[bytes]:
    transcript = await request.runtime.conversations.transcript(id)
    name = re.sub(r"\W+", "-", transcript.conversation.title or "").strip("-")[:60]
    if format == "json":
        [conversation] = await describe(request, transcript.conversation)
        text = await asyncio.to_thread(_as_json, transcript, conversation)
        media_type, extension = "application/json", "json"
    else:
        text = await asyncio.to_thread(as_markdown, transcript)
        media_type, extension = "text/markdown", "md"
    headers = download_headers(f"{name or 'conversation'}.{extension}")
    return Response(text.encode(), media_type=media_type, headers=headers)


@get("/search", summary="Search titles, messages and answers")
async def search_conversations(
    request: AppRequest,
    q: FromQuery[str],
    paging: Paging,
    conversation_id: Filter = None,
    grouped: FromQuery[bool] = False,
) -> Listing[Hit]:
    read = request.runtime.database.read
    search = Search(parse_terms(q), request.user, conversation_id=conversation_id)
    if not grouped:
        return listing(Hit, await read(lambda session: find_hits(session, search, paging)))
    groups = await read(lambda session: find_groups(session, search, paging, hits_each=1))
    hits = [Hit(**asdict(group.hits[0]), matches=group.total) for group in groups.items]
    return Listing(items=hits, next=groups.next)


router = Router(
    "/",
    route_handlers=[
        upload_attachment,
        branch_conversation,
        export_conversation,
        search_conversations,
    ],
    tags=["Conversations"],
)
