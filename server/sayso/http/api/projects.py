"""API routes for projects, their trust and their members."""

from litestar import Response, Router, delete, get, patch, post, put
from litestar.params import FromPath, JSONBody

from sayso.accounts.members import Team
from sayso.domain.errors import Invalid
from sayso.domain.modes import Mode
from sayso.http.access import MANAGE_MEMBERS, SETTINGS, TRUST
from sayso.http.api.paging import Paging
from sayso.http.api.requests import NewProject, NewTeam, ProjectChanges, TrustChange
from sayso.http.api.responses import Listing, Project, listing
from sayso.http.forwarding import forward_to_each_worker, forward_to_worker
from sayso.http.request import AppRequest
from sayso.projects.projects import AlreadyAdded
from sayso.projects.trust import TrustReport
from sayso.store import tables


def _check_contained_is_available(request: AppRequest) -> None:
    if why := request.runtime.permission_loader.scopes.why_unavailable(Mode.CONTAINED):
        raise Invalid("The contained mode is not available.", why, code="mode_unavailable")


async def add_on_worker(request: AppRequest, new: NewProject) -> tables.Project:
    """Add a folder or clone a repository. With workers, one of them does it."""
    projects = request.runtime.projects
    if new.contained:
        _check_contained_is_available(request)
    if new.path and not new.repo_url:
        request.user.require_admin("add a folder on the host")
        await forward_to_each_worker(request)
        return await projects.add_folder(new.name, new.path, request.user, contained=new.contained)
    if new.repo_url and not new.path:
        await forward_to_worker(request, None)
        return await projects.clone(new.name, new.repo_url, request.user, contained=new.contained)
    raise Invalid("A project needs a folder or a repository.", "give one of `path` and `repo_url`")


async def change_contained(request: AppRequest, id: str, is_on: bool) -> tables.Project:
    if is_on:
        _check_contained_is_available(request)
    return await request.runtime.projects.set_contained(id, is_on, request.user)


async def remove_on_worker(request: AppRequest, id: str) -> None:
    await forward_to_worker(request, id, or_run_here=True)
    await request.runtime.projects.remove(id, request.user)
    request.runtime.trust.forget(id)


@post(summary="Add a folder as a project, or clone a repository", needs=SETTINGS)
async def create_project(request: AppRequest, data: JSONBody[NewProject]) -> Response[Project]:
    """If the folder is a project already, the reply is that project, with the status 200."""
    try:
        return Response(Project.model_validate(await add_on_worker(request, data)))
    except AlreadyAdded as refusal:
        project = refusal.project
        if "contained" in data.model_fields_set and data.contained != project.contained:
            refusal.help = f"to change its mode, PATCH /api/projects/{project.id}"
            raise
        return Response(Project.model_validate(project), status_code=200)


@get(summary="List projects")
async def list_projects(request: AppRequest, paging: Paging) -> Listing[Project]:
    return listing(Project, await request.runtime.projects.page(paging, request.user))


@get("/{id:str}", summary="Get a project")
async def get_project(request: AppRequest, id: FromPath[str]) -> Project:
    return Project.model_validate(await request.runtime.projects.get(id))


@patch("/{id:str}", summary="Turn the contained mode on or off for a project", needs=SETTINGS)
async def change_project(
    request: AppRequest, id: FromPath[str], data: JSONBody[ProjectChanges]
) -> Project:
    return Project.model_validate(await change_contained(request, id, data.contained))


@delete("/{id:str}", summary="Forget a project, and leave its files", needs=SETTINGS)
async def delete_project(request: AppRequest, id: FromPath[str]) -> None:
    await remove_on_worker(request, id)


@get("/{id:str}/trust", summary="Show what a project's files ask for")
async def get_trust(request: AppRequest, id: FromPath[str]) -> TrustReport:
    await forward_to_worker(request, id)
    return await request.runtime.trust.report(await request.runtime.projects.get(id))


@post(
    "/{id:str}/trust",
    status_code=200,
    summary="Trust that exact content, or end the trust",
    needs=TRUST,
)
async def set_trust(
    request: AppRequest, id: FromPath[str], data: JSONBody[TrustChange]
) -> TrustReport:
    await forward_to_worker(request, id)
    trust = request.runtime.trust
    return await trust.report(await trust.change(id, data.trusted, data.digest, request.actor))


@get("/{id:str}/members", summary="Show a project's members, and who answers its cards")
async def get_members(request: AppRequest, id: FromPath[str]) -> Team:
    return await request.runtime.members.of(id)


@put("/{id:str}/members", summary="Replace a project's members and approvers", needs=MANAGE_MEMBERS)
async def set_members(request: AppRequest, id: FromPath[str], data: JSONBody[NewTeam]) -> Team:
    team = Team(**data.model_dump())
    return await request.runtime.offboarding.replace_team(id, team, request.user)


router = Router(
    "/projects",
    route_handlers=[
        *(create_project, list_projects, get_project, change_project, delete_project),
        *(get_trust, set_trust, get_members, set_members),
    ],
    tags=["Projects"],
)
