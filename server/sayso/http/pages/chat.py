"""The home page, the sidebar, the chat page and their buttons.

Most actions return an empty response, because the event stream shows their effect.
"""

import asyncio
import contextlib
import json
from dataclasses import asdict
from functools import partial
from typing import Annotated, Any

from litestar import Response, Router, delete, get
from litestar.params import FromPath, FromQuery, QueryParameter
from litestar.response import ServerSentEvent

from sayso.domain import limits
from sayso.domain.actors import Right
from sayso.domain.errors import Invalid, NotFound
from sayso.domain.modes import Mode
from sayso.domain.statuses import SteeringStatus
from sayso.domain.values import new_id
from sayso.http.access import CHAT, CHAT_OR_SETTINGS, Needs
from sayso.http.api.requests import ConversationChanges, NewConversation, NewMessage, NewWorktree
from sayso.http.forwarding import forward_for_conversation, forward_to_worker
from sayso.http.pages import layout, updates
from sayso.http.pages.layout import action, page, redirect_to, render_page
from sayso.http.request import AppRequest, validate_form
from sayso.http.streams import event_stream
from sayso.model import demo
from sayso.runs.attachments import read_attachment
from sayso.runs.views import TranscriptPage
from sayso.store.steering_tables import SteeringMessage
from sayso.store.tables import Blob, Conversation, Project, Run

_REDRAW_SECONDS = 0.06
_MAX_FORM_BYTES = 3 * limits.ATTACHMENT_BYTES
_DEMO_MESSAGE = "Lint the code"


@page("/")
async def home(request: AppRequest, project: FromQuery[str] = "") -> str:
    projects = (await request.runtime.projects.page(layout.ALL_PROJECTS, request.user)).items
    return await render_page(request, "home.html", projects=projects, chosen=project)


@page("/sidebar")
async def sidebar(request: AppRequest, current: FromQuery[str] = "") -> str:
    recent, labels = await asyncio.gather(
        layout.sidebar(request, current), request.runtime.projects.labels(request.user)
    )
    return request.templates.macro("conversations", recent, current, labels, file="sidebar.html")


@get("/activity")
async def activity(request: AppRequest, after: FromQuery[str]) -> dict[str, Any]:
    """Return the count of waiting cards, notifications and banners. A hidden tab has no stream."""
    runtime = request.runtime
    news = [asdict(each) for each in await runtime.notifications.after(after, request.user)]
    return {
        "waiting": await runtime.conversations.waiting(request.user),
        "news": news,
        "banners": str(await layout.render_banners(request)),
    }


async def _copy_attachment(request: AppRequest, conversation_id: str, blob_id: str) -> Blob:
    await request.require(Conversation, conversation_id)
    blob = await request.runtime.outputs.blob(conversation_id, blob_id)
    return Blob.model_validate(blob.model_dump(), update={"id": new_id("blob")})


async def _read_message(request: AppRequest) -> tuple[str, list[Blob]]:
    """Return the composer's text and attachments.

    A field `kept:<blob>` reuses an earlier attachment, and its value is that conversation's id.
    A field `encoding:<index>` names the encoding of the uploaded file with that index.
    """
    form = await request.text_fields()
    uploads = await request.uploads()
    kept = [(form[name], name.removeprefix("kept:")) for name in form if name.startswith("kept:")]
    if len(kept) + len(uploads) > limits.ATTACHMENTS:
        raise Invalid(f"A message can have at most {limits.ATTACHMENTS} attachments.")
    files = [await _copy_attachment(request, *each) for each in kept]
    for index, (name, data) in enumerate(uploads):
        encoding = form.get(f"encoding:{index}")
        files.append(await asyncio.to_thread(read_attachment, name, data, encoding))
    text = form.get("text", "")
    text = text if text.strip() else ", ".join(file.name or "" for file in files)
    return validate_form(NewMessage, text=text).text, files


@page("/model-options")
async def model_options(request: AppRequest) -> str:
    """Render the models that servers offer. They load after the page, as a server may be slow."""
    await forward_to_worker(request, None, or_run_here=True)
    return request.templates.macro("offered_models", await request.runtime.models.offered())


@page("/attachment-warnings")
async def warnings_for_model(request: AppRequest, model: FromQuery[str] = "") -> str:
    return await _attachment_warnings(
        request, validate_form(NewConversation, model=model or None).model
    )


@page("/conversations/{id:str}/attachment-warnings")
async def warnings_for_conversation(request: AppRequest, id: FromPath[str]) -> str:
    return await _attachment_warnings(request, (await request.runtime.conversations.get(id)).model)


async def _attachment_warnings(request: AppRequest, chosen: str | None) -> str:
    """Render what the model cannot read. CSS shows a warning while such a file is attached."""
    model = chosen or request.runtime.models.default
    capabilities = await request.runtime.models.capabilities(model, load=False)
    return request.templates.macro("attachment_warnings", model, capabilities)


@action("/conversations", request_max_body_size=_MAX_FORM_BYTES, needs=CHAT)
async def start(request: AppRequest) -> Response[str]:
    runtime = request.runtime
    form = await request.text_fields()
    text, files = await _read_message(request)
    new = validate_form(NewConversation, project_id=form.get("project"), model=form.get("model"))
    worktree = None
    if "worktree" in form and new.project_id:
        await forward_to_worker(request, await request.require(Project, new.project_id))
        worktree = validate_form(NewWorktree, base=form.get("base")).to_request()
    await runtime.attachment_check.require_readable(files, None, new.model)
    key = f"first:{form['key']}"[: limits.NAME_CHARS] if form.get("key") else None
    id, is_new = await runtime.conversations.start(
        new.project_id, new.to_patch(), request.user, text, key, files, worktree=worktree
    )
    model = new.model or runtime.models.default
    if is_new and runtime.config.current.model.titles and model != demo.NAME:
        runtime.titles.improve(id, runtime.models.fast_model_for(model), text)
    return redirect_to(f"/conversations/{id}")


@action("/first-card", needs=Needs(all_of=frozenset((Right.CHAT, Right.SETTINGS))))
async def start_demo(request: AppRequest) -> Response[str]:
    """Start the demo, or go back to one that has not ended."""
    await forward_to_worker(request, None)
    runtime = request.runtime
    samples = [each.id for each in await runtime.projects.samples(request.user)]
    if unfinished := await runtime.conversations.own_active_in(samples, request.user):
        return redirect_to(f"/conversations/{unfinished}")
    can_contain = not runtime.permission_loader.scopes.why_unavailable(Mode.CONTAINED)
    project = await runtime.projects.sample(request.user, contained=can_contain)
    conversation = await runtime.conversations.create(
        project.id, {"title": "A first card", "model": demo.NAME}, request.user
    )
    await runtime.runs.send(conversation.id, _DEMO_MESSAGE)
    return redirect_to(f"/conversations/{conversation.id}")


@page("/conversations/{id:str}")
async def show(
    request: AppRequest, id: FromPath[str], run: FromQuery[str] = "", redo: FromQuery[str] = ""
) -> str:
    """Render the chat page back to `run`, with the message of the run `redo` in the composer."""
    runtime = request.runtime
    transcript = await runtime.conversations.transcript(id, TranscriptPage(including_run=run))
    edited_run = None
    with contextlib.suppress(NotFound):
        if redo:
            await request.require(Run, redo)
            edited_run = (await runtime.runs.get(redo)).run
    spending = await runtime.budgets.spending(id)
    return await render_page(
        request,
        "conversation.html",
        transcript=transcript,
        edited_run=edited_run,
        spending=spending,
    )


@page("/conversations/{id:str}/earlier")
async def earlier(
    request: AppRequest, id: FromPath[str], before: Annotated[int, QueryParameter(ge=1, le=2**31)]
) -> str:
    transcript = await request.runtime.conversations.transcript(id, TranscriptPage(before))
    render = partial(request.templates.macro, "run_list", transcript, file="transcript.html")
    return await asyncio.to_thread(render)


@delete("/conversations/{id:str}", status_code=200, needs=CHAT)
async def remove(request: AppRequest, id: FromPath[str]) -> Response[str]:
    await forward_for_conversation(request, id, or_run_here=True)
    await request.runtime.conversations.delete(id, request.actor)
    response = redirect_to("/")
    response.set_header("hx-trigger", json.dumps({"conversation-deleted": id}))  # For its drafts.
    return response


@action("/conversations/{id:str}/title", needs=CHAT_OR_SETTINGS)
async def rename(request: AppRequest, id: FromPath[str]) -> str:
    form = await request.text_fields()
    changes = validate_form(ConversationChanges, title=form.get("title", "").strip())
    await request.runtime.conversations.patch(id, changes.to_patch(), request.user)
    return ""


@get("/conversations/{id:str}/stream")
async def stream(
    request: AppRequest, id: FromPath[str], after: FromQuery[str] = ""
) -> ServerSentEvent:
    return await event_stream(
        request,
        id,
        after,
        partial(updates.render, request),
        pause=_REDRAW_SECONDS,
        first_message=updates.on_connect(request),
        slots=request.app.state.stream_slots,
    )


@action("/conversations/{id:str}/messages", request_max_body_size=_MAX_FORM_BYTES, needs=CHAT)
async def send(request: AppRequest, id: FromPath[str]) -> str:
    runs = request.runtime.runs
    form = await request.text_fields()
    text, files = await _read_message(request)
    await request.runtime.attachment_check.require_readable(files, id)
    key = form.get("key", "")[: limits.NAME_CHARS] or None
    view = await runs.send(id, text, key, files, steer="queue" not in form and "stop" not in form)
    if "stop" in form:  # This comes last, so that a refused message stops nothing.
        await runs.stop_before(view.run, request.actor)
    return ""


@action("/conversations/{id:str}/steering/{steering_id:str}/withdraw", needs=CHAT)
async def withdraw(request: AppRequest, id: FromPath[str], steering_id: FromPath[str]) -> str:
    await request.runtime.runs.withdraw(id, steering_id)
    return ""


@action("/conversations/{id:str}/compact", needs=CHAT)
async def compact(request: AppRequest, id: FromPath[str]) -> str:
    await request.runtime.runs.compact(id)
    return ""


@action("/runs/{id:str}/cancel", needs=CHAT)
async def cancel(request: AppRequest, id: FromPath[str]) -> str:
    await request.runtime.runs.stop_with_session(id, request.actor)
    return ""


@action("/runs/{id:str}/retry", needs=CHAT)
async def retry(request: AppRequest, id: FromPath[str]) -> str:
    await request.runtime.runs.retry(id)
    return ""


@action("/runs/{id:str}/branch", needs=CHAT)
async def branch(
    request: AppRequest, id: FromPath[str], again: FromQuery[bool] = False
) -> Response[str]:
    """Branch before a run. Its message goes to the composer, or with `again` is sent again."""
    runtime = request.runtime
    view = await runtime.runs.get(id)
    run = view.run
    copy = await runtime.conversations.branch(run.conversation_id, id, request.actor)
    if not (again and run.input):
        return redirect_to(f"/conversations/{copy.id}?redo={id}")
    # The run's steering goes along, so that the new attempt is not free of what it forbade.
    steering = [each for each in view.steering if each.status is SteeringStatus.DELIVERED]
    messages: list[Run | SteeringMessage] = [run, *steering]
    for sent in messages:
        # What a command or a mention added is read afresh.
        attached = [file for file in sent.attachments or () if "origin" not in file]
        files = [await _copy_attachment(request, run.conversation_id, f["id"]) for f in attached]
        await runtime.runs.send(copy.id, sent.input or "", None, files, steer=True)
    return redirect_to(f"/conversations/{copy.id}")


router = Router(
    "/",
    route_handlers=[
        *(home, sidebar, activity, start, start_demo, show, earlier, remove, rename),
        *(model_options, warnings_for_model, warnings_for_conversation),
        *(stream, send, withdraw, compact, cancel, retry, branch),
    ],
)
