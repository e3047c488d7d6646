"""The offer of a worktree on the home page, a worktree's own page or panel, and its removal."""

from collections.abc import Sequence

from litestar import Router
from litestar.params import FromPath, FromQuery

from sayso.domain.errors import Conflict, SaysoError
from sayso.http.access import CHAT
from sayso.http.forwarding import forward_for_worktree, forward_to_worker
from sayso.http.pages.layout import action, page, render_page
from sayso.http.request import AppRequest
from sayso.store.tables import Project

_TEMPLATE = "worktrees.html"


@page("/worktree-offer")
async def show_offer(request: AppRequest, project: FromQuery[str] = "") -> str:
    """Render the composer's choice of a worktree, or the reason why the project can have none."""
    if not project:
        return ""
    runtime = request.runtime
    await request.require(Project, project)
    bases: Sequence[str] = []
    problem = None
    try:
        await forward_to_worker(request, project)
        bases = await runtime.worktrees.bases(project, request.user)
    except SaysoError as error:
        problem = error.problem
    is_busy = await runtime.conversations.any_active_in(project)
    return request.templates.macro("offer", project, bases, is_busy, problem, file=_TEMPLATE)


@page("/worktrees/{id:str}")
async def show_worktree(request: AppRequest, id: FromPath[str]) -> str:
    """Render the worktree's page, or the side panel if htmx asks."""
    if "hx-request" in request.headers:
        return request.templates.macro("panel", id, file=_TEMPLATE)
    subject = await request.runtime.merges.subject(id, request.user)
    return await render_page(request, "worktree_page.html", subject=subject)


async def _render_removal(request: AppRequest, id: str, refusal: Conflict | None = None) -> str:
    worktrees = request.runtime.worktrees
    work = await worktrees.unsaved_work(id, request.user)
    worktree = await worktrees.get(id)
    return request.templates.macro("removal", worktree, work, refusal, file=_TEMPLATE)


@page("/worktrees/{id:str}/remove")
async def show_removal(request: AppRequest, id: FromPath[str]) -> str:
    await forward_for_worktree(request, id)
    return await _render_removal(request, id)


@action("/worktrees/{id:str}/remove", needs=CHAT)
async def remove(request: AppRequest, id: FromPath[str]) -> str:
    await forward_for_worktree(request, id)
    archive = "archive" in await request.text_fields()
    try:
        removal = await request.runtime.worktrees.remove(id, request.user, archive=archive)
    except Conflict as error:
        return await _render_removal(request, id, error)
    return request.templates.macro("removed", removal, file=_TEMPLATE)


router = Router("/", route_handlers=[show_offer, show_worktree, show_removal, remove])
