"""Attachments, branches, exports, search, and reverting an edit."""

import asyncio
import json
import re
from typing import Literal

from litestar import Response, Router, get, post
from litestar.params import FromPath, FromQuery, JSONBody

from sayso.conversations.export import as_markdown
from sayso.domain import limits
from sayso.http.access import CHAT
from sayso.http.api import responses
from sayso.http.api.requests import NewBranch
from sayso.http.api.responses import Conversation, Hit, Listing, Upload
from sayso.http.downloads import saved_as
from sayso.http.forwarding import at_folder
from sayso.http.request import AppRequest
from sayso.runs.attachments import read_attachment
from sayso.runs.views import Transcript
from sayso.store.tables import Call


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
    runtime, before = request.runtime, data.before if data else None
    row = await runtime.conversations.branch(id, before, request.actor)
    return Conversation.of(row, runtime.models.default)


def _as_json(transcript: Transcript, model: str) -> str:
    runs = []
    for view in transcript.runs:
        parts: dict[str, list[responses.Reply]] = {
            "replies": [*map(responses.Message.model_validate, view.replies)],
            "approvals": [
                responses.Approval.model_validate(a) for c in view.calls for a in c.approvals
            ],
            "questions": [
                responses.Question.model_validate(q) for c in view.calls for q in c.questions
            ],
        }
        dumped = {
            key: [each.model_dump(mode="json") for each in rows] for key, rows in parts.items()
        }
        runs.append(responses.Run.of(view).model_dump(mode="json") | dumped)
    conversation = Conversation.of(transcript.conversation, model).model_dump(mode="json")
    return json.dumps(conversation | {"runs": runs}, indent=2, ensure_ascii=False)


@get("/conversations/{id:str}/export", summary="Download a conversation as JSON or Markdown")
async def export_conversation(
    request: AppRequest, id: FromPath[str], format: FromQuery[Literal["json", "markdown"]] = "json"
) -> Response[bytes]:
    transcript = await request.runtime.conversations.transcript(id)
    if format == "json":
        text = await asyncio.to_thread(_as_json, transcript, request.runtime.models.default)
        kind, ending = "application/json", "json"
    else:
        text, kind, ending = await asyncio.to_thread(as_markdown, transcript), "text/markdown", "md"
    name = (
        re.sub(r"\W+", "-", transcript.conversation.title or "").strip("-")[:60] or "conversation"
    )
    return Response(text.encode(), media_type=kind, headers=saved_as(f"{name}.{ending}"))


@get("/search", summary="Search titles and messages")
async def search_conversations(request: AppRequest, q: FromQuery[str]) -> Listing[Hit]:
    hits = await request.runtime.conversations.search(q, request.user)
    return Listing(items=[Hit.model_validate(hit) for hit in hits], next=None)


@post("/calls/{id:str}/revert", status_code=200, summary="Take back one edit to a file", needs=CHAT)
async def revert_edit(request: AppRequest, id: FromPath[str]) -> responses.Call:
    await at_folder(request, await request.require(Call, id))
    return responses.Call.model_validate(await request.runtime.edits.revert(id, request.user))


router = Router(
    "/",
    route_handlers=[
        *(upload_attachment, branch_conversation, export_conversation),
        *(search_conversations, revert_edit),
    ],
    tags=["Conversations"],
)
