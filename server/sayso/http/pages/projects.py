"""The projects page, and each project's state, trust page and MCP servers."""

import asyncio
import os
import re

from litestar import Response, Router, delete, post
from litestar.params import FromPath, FromQuery

from sayso.domain.errors import NoWorker
from sayso.domain.modes import Mode
from sayso.http.access import MANAGE_MCP, SETTINGS, TRUST
from sayso.http.api.mcp import describe_project_servers
from sayso.http.api.projects import add_on_worker, change_contained, remove_on_worker
from sayso.http.api.requests import NewProject
from sayso.http.forwarding import forward_to_worker
from sayso.http.pages.layout import ALL_PROJECTS, action, page, redirect_to, render_page
from sayso.http.request import AppRequest, validate_form
from sayso.store.visibility import grants_of
from sayso.tools.mcp.connection import State

_GIT_URL = re.compile(r"\w+://|[\w.-]+@[\w.-]+:")
_STATE = "project_state.html"


@page()
async def show_projects(request: AppRequest) -> str:
    runtime = request.runtime
    loader = runtime.permission_loader
    projects = await runtime.projects.page(ALL_PROJECTS, request.user)
    removable = await runtime.projects.removable(projects.items, request.user)
    grants = await runtime.database.read(lambda session: grants_of(session, request.user))
    return await render_page(
        request,
        "projects.html",
        projects=projects.items,
        removable=removable,
        can_add=grants.is_admin or bool(grants.git),
        changeable=await runtime.projects.with_changeable_mode(projects.items, request.user),
        worktrees=await runtime.worktrees.list(request.user),
        titles=await runtime.conversations.titles_by_worktree(request.user),
        # With workers, their sandboxes are the ones that count.
        why_contained_asks=None if runtime.cluster else loader.why_contained_asks(),
        can_contain=not loader.scopes.why_unavailable(Mode.CONTAINED),
    )


@page("/{id:str}/state")
async def show_state(request: AppRequest, id: FromPath[str]) -> str:
    try:
        await forward_to_worker(request, id)
    except NoWorker:
        return request.templates.macro("no_worker", file=_STATE)
    trust = request.runtime.trust
    project = await request.runtime.projects.get(id)
    if not await asyncio.to_thread(os.path.isdir, project.path):
        return request.templates.macro("missing_folder", file=_STATE)
    report, servers = await trust.report(project), await trust.server_reports(project)
    team = await request.runtime.members.of(id)
    return request.templates.macro("summary", project, report, servers, team, file=_STATE)


@page("/{id:str}/mcp")
async def show_servers(request: AppRequest, id: FromPath[str]) -> str:
    """Render the project's MCP servers. The fragment polls for itself while there are any."""
    try:
        await forward_to_worker(request, id)
    except NoWorker:
        return ""
    runtime = request.runtime
    project = await runtime.projects.get(id)
    if not (servers := await describe_project_servers(runtime, project, request.user)):
        return ""
    label = (await runtime.projects.labels(request.user))[id]
    return request.templates.macro(
        "project_servers", id, label, servers, request.user.is_admin, file="mcp_servers.html"
    )


@action("/{id:str}/mcp/reconnect", needs=MANAGE_MCP)
async def reconnect_server(request: AppRequest, id: FromPath[str]) -> str:
    """Start the project's MCP servers if need be, and connect to one of them again."""
    await forward_to_worker(request, id)
    runtime = request.runtime
    servers = await runtime.trust.start_servers(await runtime.projects.get(id))
    connection = servers.connection((await request.text_fields()).get("server", ""))
    if connection.state is State.FAILED:
        connection.reconnect()
    return ""


@page("/{id:str}/first-save")
async def show_first_save(
    request: AppRequest, id: FromPath[str], shown: FromQuery[bool] = False
) -> str:
    """Start the save. Its progress is left out of the first reply, so a quick one shows nothing."""
    await forward_to_worker(request, id, or_run_here=True)
    runtime = request.runtime
    project = await runtime.projects.get(id)
    if not shown:
        runtime.projects.warm(project)
        return request.templates.macro("first_save", id, "")
    progress = runtime.permission_loader.checkpoints.progress(project.path)
    return request.templates.macro("first_save", id, progress) if progress else ""


@page("/{id:str}/trust")
async def show_trust(request: AppRequest, id: FromPath[str]) -> str:
    await forward_to_worker(request, id)
    project = await request.runtime.projects.get(id)
    report = await request.runtime.trust.report(project)
    marks = {(each.kind, each.file, each.name): each for each in report.differences}
    return await render_page(request, "trust.html", project=project, report=report, marks=marks)


@action("/{id:str}/trust", needs=TRUST)
async def change_trust(request: AppRequest, id: FromPath[str]) -> Response[str]:
    await forward_to_worker(request, id)
    digest = (await request.text_fields()).get("digest")
    await request.runtime.trust.change(id, digest is not None, digest, request.actor)
    return redirect_to(f"/projects/{id}/trust")


@post(needs=SETTINGS)
async def add_project(request: AppRequest) -> Response[str]:
    form = await request.text_fields()
    # File managers copy a path with quotes around it.
    location = form.get("path", "").strip().strip("\"'")
    # Only an administrator adds a folder as it is. A user clones it, if they have been granted it.
    is_clone = _GIT_URL.match(location) or not request.user.is_admin
    source = {"repo_url" if is_clone else "path": location}
    name = form.get("name", "").strip() or None
    new = validate_form(NewProject, name=name, contained="contained" in form, **source)
    project = await add_on_worker(request, new)
    return redirect_to(f"/?project={project.id}")


@action("/{id:str}/contained", needs=SETTINGS)
async def set_contained(request: AppRequest, id: FromPath[str]) -> str:
    is_on = "contained" in await request.text_fields()
    project = await change_contained(request, id, is_on)
    return request.templates.macro("project_mode", project, file="contained.html")


@delete("/{id:str}", status_code=200, needs=SETTINGS)
async def remove_project(request: AppRequest, id: FromPath[str]) -> Response[str]:
    await remove_on_worker(request, id)
    return redirect_to("/projects")


router = Router(
    "/projects",
    route_handlers=[
        *(show_projects, show_state, add_project, set_contained, remove_project),
        *(show_first_save, show_trust, change_trust, show_servers, reconnect_server),
    ],
)
