"""The projects page."""

import re

from litestar import Response, Router, delete, get, post
from litestar.params import FromPath

from sayso.http.api.bodies import NewProject
from sayso.http.api.projects import add
from sayso.http.pages.frame import ALL_PROJECTS, framed, go_to
from sayso.http.request import Visit, checked

_ADDRESS = re.compile(r"\w+://|[\w.-]+@[\w.-]+:")


@get(media_type="text/html")
async def show_projects(request: Visit) -> str:
    projects = await request.runtime.projects.page(ALL_PROJECTS)
    return await framed(request, "projects.html", projects=projects.items)


@post()
async def add_project(request: Visit) -> Response[str]:
    form = await request.fields()
    # File managers copy a path with quotes around it.
    place = form.get("path", "").strip().strip("\"'")
    where = {"repo_url" if _ADDRESS.match(place) else "path": place}
    new = checked(NewProject, name=form.get("name", "").strip() or None, **where)
    return go_to(f"/?project={(await add(request.runtime.projects, new)).id}")


@delete("/{id:str}", status_code=200)
async def remove_project(request: Visit, id: FromPath[str]) -> Response[str]:
    await request.runtime.projects.remove(id)
    request.runtime.trust.forget(id)
    return go_to("/projects")


router = Router("/projects", route_handlers=[show_projects, add_project, remove_project])
