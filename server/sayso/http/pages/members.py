"""The members page of a project, which says who works there and who answers its cards."""

from litestar import Router
from litestar.params import FromPath

from sayso.accounts.members import Team
from sayso.domain.actors import OPERATOR
from sayso.http.access import MANAGE_MEMBERS
from sayso.http.pages.layout import action, page, render_page
from sayso.http.request import AppRequest


async def _render(request: AppRequest, id: str) -> str:
    runtime = request.runtime
    project = await runtime.projects.get(id)
    team = await runtime.members.of(id)
    everyone = await runtime.users.all() if request.user.is_admin else []
    people = {OPERATOR: True} | {account.name: account.is_admin for account in everyone}
    return await render_page(request, "members.html", project=project, team=team, people=people)


@page()
async def show_members(request: AppRequest, id: FromPath[str]) -> str:
    return await _render(request, id)


@action(needs=MANAGE_MEMBERS)
async def set_members(request: AppRequest, id: FromPath[str]) -> str:
    digest = (await request.text_fields()).get("digest", "")
    team = await _read_team(request)
    await request.runtime.offboarding.replace_team(id, team, request.user, digest)
    return await _render(request, id)


@action("/check", needs=MANAGE_MEMBERS)
async def check_members(request: AppRequest, id: FromPath[str]) -> str:
    """Say what saving the form would lead to."""
    warning, leaving = await request.runtime.members.preview(id, await _read_team(request))
    return request.templates.macro("consequences", warning, leaving, file="member_notices.html")


async def _read_team(request: AppRequest) -> Team:
    form = await request.text_fields()
    roles = {
        key.removeprefix("role:"): role for key, role in form.items() if key.startswith("role:")
    }
    return Team(
        members=[name for name, role in roles.items() if role == "member"],
        approvers=[name for name, role in roles.items() if role == "approver"],
        second_person="second_person" in form,
    )


router = Router(
    "/projects/{id:str}/members", route_handlers=[show_members, set_members, check_members]
)
