"""The chat page and its buttons. An action replies with nothing: the stream shows what it did."""

import asyncio
import contextlib
from functools import partial
from typing import Annotated

from litestar import Response, Router, delete, get
from litestar.params import FromPath, FromQuery, QueryParameter
from litestar.response import ServerSentEvent

from sayso.domain import limits
from sayso.domain.actors import Right
from sayso.domain.errors import Invalid, NotFound
from sayso.domain.values import new_id
from sayso.http.access import CHAT, CHAT_OR_SETTINGS, Needs
from sayso.http.api.requests import ConversationChanges, NewConversation, NewMessage
from sayso.http.forwarding import at_folder, at_folder_of
from sayso.http.pages import updates
from sayso.http.pages.layout import ALL_PROJECTS, SIDEBAR_CONVERSATIONS, action, framed, go_to, page
from sayso.http.request import AppRequest, checked
from sayso.http.streams import event_stream
from sayso.model import demo
from sayso.runs.attachments import read_attachment
from sayso.runs.views import TranscriptPage
from sayso.store.tables import Blob, Call, Conversation, Run

_REDRAW_SECONDS = 0.06
_FORM_BYTES = 3 * limits.ATTACHMENT_BYTES
_FIRST_MESSAGE = 'run echo "Hello from Sayso" > hello.txt && git add . && git commit -m "Say hello"'


@page("/")
async def home(request: AppRequest, project: FromQuery[str] = "") -> str:
    projects = (await request.runtime.projects.page(ALL_PROJECTS, request.user)).items
    return await framed(request, "home.html", projects=projects, chosen=project)


@page("/sidebar")
async def sidebar(request: AppRequest, current: FromQuery[str] = "") -> str:
    conversations = await request.runtime.conversations.recent(SIDEBAR_CONVERSATIONS, request.user)
    return request.templates.part("conversation_links", conversations, current)


async def _copy_of(request: AppRequest, conversation_id: str, blob_id: str) -> Blob:
    await request.require(Conversation, conversation_id)
    blob = await request.runtime.outputs.blob(conversation_id, blob_id)
    return Blob.model_validate(blob.model_dump(), update={"id": new_id("blob")})


async def _message_in(request: AppRequest) -> tuple[str, list[Blob]]:
    """A field `kept:<blob>` names an earlier message's attachment, and holds its conversation.

    A field `encoding:<index>` names the encoding of the uploaded file with that index.
    """
    form, sent = await request.fields(), await request.files()
    kept = [(form[name], name.removeprefix("kept:")) for name in form if name.startswith("kept:")]
    if len(kept) + len(sent) > limits.ATTACHMENTS:
        raise Invalid(f"A message can have at most {limits.ATTACHMENTS} attachments.")
    files = [await _copy_of(request, *each) for each in kept]
    for index, (name, data) in enumerate(sent):
        encoding = form.get(f"encoding:{index}")
        files.append(await asyncio.to_thread(read_attachment, name, data, encoding))
    text = form.get("text", "")
    text = text if text.strip() else ", ".join(file.name or "" for file in files)
    return checked(NewMessage, text=text).text, files


@page("/attachment-warnings")
async def warnings_for_model(request: AppRequest, model: FromQuery[str] = "") -> str:
    return await _attachment_warnings(request, checked(NewConversation, model=model or None).model)


@page("/conversations/{id:str}/attachment-warnings")
async def warnings_for_conversation(request: AppRequest, id: FromPath[str]) -> str:
    return await _attachment_warnings(request, (await request.runtime.conversations.get(id)).model)


async def _attachment_warnings(request: AppRequest, chosen: str | None) -> str:
    """The composer shows each warning while it holds a file of that kind."""
    model = chosen or request.runtime.models.default
    capabilities = await request.runtime.models.capabilities(model, load=False)
    return request.templates.part("attachment_warnings", model, capabilities)


@action("/conversations", request_max_body_size=_FORM_BYTES, needs=CHAT)
async def start(request: AppRequest) -> Response[str]:
    form, runtime, (text, files) = (
        await request.fields(),
        request.runtime,
        await _message_in(request),
    )
    new = checked(NewConversation, project_id=form.get("project"), model=form.get("model"))
    await runtime.attachment_check.require_readable(files, None, new.model)
    key = f"first:{form['key']}"[: limits.NAME_CHARS] if form.get("key") else None
    id, is_new = await runtime.conversations.start(
        new.project_id, new.edits(), request.user, text, key, files
    )
    model = new.model or runtime.models.default
    if is_new and runtime.config.current.model.titles and model != demo.NAME:
        runtime.titles.improve(id, runtime.models.fast_model_for(model), text)
    return go_to(f"/conversations/{id}")


@action("/first-card", needs=Needs(all_of=frozenset((Right.CHAT, Right.SETTINGS))))
async def first_card(request: AppRequest) -> Response[str]:
    await at_folder(request, None)
    runtime = request.runtime
    project = await runtime.projects.sample(request.user)
    conversation = await runtime.conversations.create(
        project.id, {"title": "A first card", "model": demo.NAME}, request.user
    )
    await runtime.runs.send(conversation.id, _FIRST_MESSAGE)
    return go_to(f"/conversations/{conversation.id}")


@page("/conversations/{id:str}")
async def show(
    request: AppRequest, id: FromPath[str], run: FromQuery[str] = "", redo: FromQuery[str] = ""
) -> str:
    runtime = request.runtime
    transcript = await runtime.conversations.transcript(id, TranscriptPage(including_run=run))
    redone = None
    with contextlib.suppress(NotFound):
        if redo:
            await request.require(Run, redo)
            redone = (await runtime.runs.get(redo)).run
    return await framed(request, "conversation.html", transcript=transcript, redone=redone)


@page("/conversations/{id:str}/earlier")
async def earlier(
    request: AppRequest, id: FromPath[str], before: Annotated[int, QueryParameter(ge=1, le=2**31)]
) -> str:
    transcript = await request.runtime.conversations.transcript(id, TranscriptPage(before))
    draw = partial(request.templates.part, "stretch", transcript, of="transcript.html")
    return await asyncio.to_thread(draw)


@delete("/conversations/{id:str}", status_code=200, needs=CHAT)
async def remove(request: AppRequest, id: FromPath[str]) -> Response[str]:
    await at_folder_of(request, id, or_here=True)
    await request.runtime.conversations.delete(id, request.actor)
    return go_to("/")


@action("/conversations/{id:str}/title", needs=CHAT_OR_SETTINGS)
async def rename(request: AppRequest, id: FromPath[str]) -> str:
    changes = checked(ConversationChanges, title=(await request.fields()).get("title", "").strip())
    await request.runtime.conversations.patch(id, changes.edits(), request.user)
    return ""


@get("/conversations/{id:str}/stream")
async def stream(
    request: AppRequest, id: FromPath[str], after: FromQuery[str] = ""
) -> ServerSentEvent:
    render, opening = partial(updates.render, request), updates.opening(request)
    return await event_stream(
        request,
        id,
        after,
        render,
        pause=_REDRAW_SECONDS,
        opening=opening,
        places=request.app.state.places,
    )


@action("/conversations/{id:str}/messages", request_max_body_size=_FORM_BYTES, needs=CHAT)
async def send(request: AppRequest, id: FromPath[str]) -> str:
    form, runs, (text, files) = (
        await request.fields(),
        request.runtime.runs,
        await _message_in(request),
    )
    await request.runtime.attachment_check.require_readable(files, id)
    view = await runs.send(id, text, form.get("key", "")[: limits.NAME_CHARS] or None, files)
    if "stop" in form:  # only now, so that a message that is refused stops nothing
        await runs.stop_before(view.run, request.actor)
    return ""


@action("/conversations/{id:str}/compact", needs=CHAT)
async def compact(request: AppRequest, id: FromPath[str]) -> str:
    await request.runtime.runs.compact(id)
    return ""


@action("/runs/{id:str}/cancel", needs=CHAT)
async def cancel(request: AppRequest, id: FromPath[str]) -> str:
    await request.runtime.runs.cancel(id, request.actor)
    return ""


@action("/runs/{id:str}/retry", needs=CHAT)
async def retry(request: AppRequest, id: FromPath[str]) -> str:
    await request.runtime.runs.retry(id)
    return ""


@action("/runs/{id:str}/branch", needs=CHAT)
async def branch(
    request: AppRequest, id: FromPath[str], again: FromQuery[bool] = False
) -> Response[str]:
    """The message is put in the composer, or with `again`, sent as it was."""
    runtime = request.runtime
    run = (await runtime.runs.get(id)).run
    copy = await runtime.conversations.branch(run.conversation_id, id, request.actor)
    if not (again and run.input):
        return go_to(f"/conversations/{copy.id}?redo={id}")
    files = [await _copy_of(request, run.conversation_id, f["id"]) for f in run.attachments or ()]
    await runtime.runs.send(copy.id, run.input, None, files)
    return go_to(f"/conversations/{copy.id}")


@action("/calls/{id:str}/revert", needs=CHAT)
async def revert(request: AppRequest, id: FromPath[str]) -> str:
    await at_folder(request, await request.require(Call, id))
    await request.runtime.edits.revert(id, request.user)
    return ""


router = Router(
    "/",
    route_handlers=[
        *(home, sidebar, start, first_card, show, earlier, remove, rename),
        *(warnings_for_model, warnings_for_conversation),
        *(stream, send, compact, cancel, retry, branch, revert),
    ],
)
