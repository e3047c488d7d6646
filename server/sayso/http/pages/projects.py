"""The projects page."""

import re

from litestar import Response, Router, delete, post
from litestar.params import FromPath

from sayso.domain.errors import NoWorker
from sayso.http.access import SETTINGS, TRUST
from sayso.http.api.projects import add_at_worker, remove_at_worker
from sayso.http.api.requests import NewProject
from sayso.http.forwarding import at_folder
from sayso.http.pages.layout import ALL_PROJECTS, action, framed, go_to, page
from sayso.http.request import AppRequest, checked

_ADDRESS = re.compile(r"\w+://|[\w.-]+@[\w.-]+:")


@page()
async def show_projects(request: AppRequest) -> str:
    projects = await request.runtime.projects.page(ALL_PROJECTS, request.user)
    removable = await request.runtime.projects.removable(projects.items, request.user)
    return await framed(request, "projects.html", projects=projects.items, removable=removable)


@page("/{id:str}/state")
async def show_state(request: AppRequest, id: FromPath[str]) -> str:
    try:
        await at_folder(request, id)
    except NoWorker:
        return request.templates.part("no_worker_mark")
    project = await request.runtime.projects.get(id)
    return request.templates.part(
        "trust_link", project, await request.runtime.trust.report(project)
    )


@page("/{id:str}/trust")
async def show_trust(request: AppRequest, id: FromPath[str]) -> str:
    await at_folder(request, id)
    project = await request.runtime.projects.get(id)
    report = await request.runtime.trust.report(project)
    return await framed(request, "trust.html", project=project, report=report)


@action("/{id:str}/trust", needs=TRUST)
async def change_trust(request: AppRequest, id: FromPath[str]) -> Response[str]:
    await at_folder(request, id)
    digest = (await request.fields()).get("digest")
    await request.runtime.trust.change(id, digest is not None, digest, request.actor)
    return go_to(f"/projects/{id}/trust")


@post(needs=SETTINGS)
async def add_project(request: AppRequest) -> Response[str]:
    form = await request.fields()
    # File managers copy a path with quotes around it.
    place = form.get("path", "").strip().strip("\"'")
    # Only an administrator adds a folder as it is. A user clones it, if they have been granted it.
    is_clone = _ADDRESS.match(place) or not request.user.is_admin
    where = {"repo_url" if is_clone else "path": place}
    new = checked(NewProject, name=form.get("name", "").strip() or None, **where)
    return go_to(f"/?project={(await add_at_worker(request, new)).id}")


@delete("/{id:str}", status_code=200, needs=SETTINGS)
async def remove_project(request: AppRequest, id: FromPath[str]) -> Response[str]:
    await remove_at_worker(request, id)
    return go_to("/projects")


router = Router(
    "/projects",
    route_handlers=[
        show_projects,
        show_state,
        add_project,
        remove_project,
        show_trust,
        change_trust,
    ],
)
