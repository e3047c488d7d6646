"""Merging a worktree on the page, answering a request to merge, and undoing a merge.

Each form carries the digest of the plan that it shows. If the plan has changed by the time of the
click, nothing is done, and the new plan is shown.
"""

import asyncio
from collections.abc import Awaitable

from litestar import Response, Router
from litestar.params import FromPath, FromQuery

from sayso.changes.merge import prompts
from sayso.changes.merge.plan import MergeOptions
from sayso.domain.errors import Conflict
from sayso.http.access import APPROVE, CHAT
from sayso.http.api.merges import MergeAnswer, NewMerge, answer_request, forward_for_merge
from sayso.http.forwarding import forward_for_worktree
from sayso.http.pages.layout import action, page, redirect_to, render_page
from sayso.http.request import AppRequest, validate_form
from sayso.store.merge_tables import Merge, MergeStatus

_SHOWN_IN_PLAN = ("merge_conflict", "nothing_to_merge")


async def _refusal_of(step: Awaitable[Merge]) -> Conflict | None:
    try:
        await step
    except Conflict as error:
        return error
    return None


async def _render(request: AppRequest, macro: str, *values: object) -> str:
    render, viewer = request.templates.macro, request.user.user_name
    return await asyncio.to_thread(render, macro, *values, viewer, file="merge.html")


async def _render_worktree(
    request: AppRequest, id: str, options: MergeOptions, refusal: Conflict | None = None
) -> str:
    merges = request.runtime.merges
    subject = await merges.subject(id, request.user)
    plan = None
    if not subject.worktree.removed_at:
        plan = await merges.plan(id, options, request.user)
    history = await merges.history(request.user, id)
    if refusal and refusal.code in _SHOWN_IN_PLAN:
        refusal = None
    return await _render(request, "worktree", subject, plan, options, history, refusal)


async def _read_form(request: AppRequest, id: str) -> NewMerge:
    await forward_for_worktree(request, id)
    form = await request.text_fields()
    return validate_form(
        NewMerge,
        into=form.get("into"),
        with_uncommitted=form.get("uncommitted") != "leave",
        message=form.get("message", "").strip() or None,
        plan=form.get("plan"),
    )


@page("/worktrees/{id:str}/merge")
async def show_merge(
    request: AppRequest,
    id: FromPath[str],
    into: FromQuery[str] = "",
    uncommitted: FromQuery[str] = "",
    message: FromQuery[str] = "",
) -> str:
    await forward_for_worktree(request, id)
    options = MergeOptions(into or None, uncommitted != "leave", message or None)
    return await _render_worktree(request, id, options)


@action("/worktrees/{id:str}/merge", needs=CHAT)
async def merge(request: AppRequest, id: FromPath[str]) -> str:
    new = await _read_form(request, id)
    options = new.to_options()
    refusal = await _refusal_of(request.runtime.merges.merge(id, options, request.user, new.plan))
    return await _render_worktree(request, id, options, refusal)


async def _hand_to_model(request: AppRequest, worktree_id: str, text: str) -> Response[str]:
    """Send the message in the worktree's conversation, and go there."""
    conversation = (await request.runtime.merges.subject(worktree_id, request.user)).conversation
    if conversation is None:
        raise Conflict("This worktree has no conversation left.", "use git in its folder")
    await request.runtime.runs.send(conversation.id, text)
    return redirect_to(f"/conversations/{conversation.id}")


@action("/worktrees/{id:str}/resolve", needs=CHAT)
async def resolve(request: AppRequest, id: FromPath[str]) -> Response[str]:
    options = (await _read_form(request, id)).to_options()
    plan = await request.runtime.merges.plan(id, options, request.user)
    if not plan.conflicts:
        return Response(await _render_worktree(request, id, options), media_type="text/html")
    return await _hand_to_model(request, id, prompts.resolve_conflicts(plan))


@action("/worktrees/{id:str}/pull-request", needs=CHAT)
async def open_pull_request(request: AppRequest, id: FromPath[str]) -> Response[str]:
    into = (await _read_form(request, id)).into
    into = into or (await request.runtime.worktrees.get(id)).base
    return await _hand_to_model(request, id, prompts.open_pull_request(into))


@page("/merges/{id:str}")
async def show_request(request: AppRequest, id: FromPath[str]) -> str:
    merge = await request.runtime.merges.get(id)
    project = await request.runtime.projects.get(merge.project_id)
    return await render_page(request, "merge_page.html", merge=merge, project=project)


async def _render_merge(request: AppRequest, id: str, refusal: Conflict | None = None) -> str:
    """Render the next step of a merge: the answer to its request, or its undo."""
    merges = request.runtime.merges
    merge = await merges.get(id)
    plan = None
    if merge.status in (MergeStatus.REQUESTED, MergeStatus.MERGED):
        plan = await merges.plan_next(id, request.user)
    return await _render(request, "next_step", merge, plan, refusal)


async def _render_outcome(request: AppRequest, id: str, refusal: Conflict | None) -> str:
    """After a step, the owner gets the worktree again, and an approver only this merge."""
    if refusal:
        return await _render_merge(request, id, refusal)
    merge = await request.runtime.merges.get(id)
    if (await request.runtime.worktrees.get(merge.worktree_id)).owner_id == request.user.user_id:
        return await _render_worktree(request, merge.worktree_id, MergeOptions())
    return await _render(request, "history", [merge], True)


@page("/merges/{id:str}/plan")
async def show_next_step(request: AppRequest, id: FromPath[str]) -> str:
    await forward_for_merge(request, id)
    return await _render_merge(request, id)


@page("/merges/{id:str}/watch")
async def watch_request(request: AppRequest, id: FromPath[str]) -> Response[str]:
    """Fire the event `settled` once the request has its answer. This is cheaper than a plan."""
    merge = await request.runtime.merges.get(id)
    is_open = merge.status in (MergeStatus.REQUESTED, MergeStatus.MERGING)
    return Response(
        "", media_type="text/html", headers={} if is_open else {"hx-trigger": "settled"}
    )


@action("/merges/{id:str}", needs=APPROVE)
async def answer(request: AppRequest, id: FromPath[str]) -> str:
    await forward_for_merge(request, id)
    form = await request.text_fields()
    note = form.get("note", "").strip() or None
    given = validate_form(MergeAnswer, approved="approve" in form, note=note, plan=form.get("plan"))
    return await _render_outcome(request, id, await _refusal_of(answer_request(request, id, given)))


@action("/merges/{id:str}/revert", needs=APPROVE)
async def undo(request: AppRequest, id: FromPath[str]) -> str:
    await forward_for_merge(request, id)
    seen = (await request.text_fields()).get("plan")
    refusal = await _refusal_of(request.runtime.merges.undo(id, request.user, seen))
    return await _render_outcome(request, id, refusal)


router = Router(
    "/",
    route_handlers=[
        *(show_merge, merge, resolve, open_pull_request),
        *(show_request, show_next_step, watch_request, answer, undo),
    ],
)
