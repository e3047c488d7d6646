"""The users page, and a project's members."""

from urllib.parse import urlencode

from litestar import Response, Router, delete
from litestar.params import FromPath, FromQuery

from sayso.accounts.members import Team
from sayso.conversations.remove_user import remove_user
from sayso.domain.actors import OPERATOR
from sayso.domain.grants import GrantKind
from sayso.http.access import MANAGE_MEMBERS, MANAGE_USERS
from sayso.http.api.requests import NewGrant
from sayso.http.pages.layout import action, framed, go_to, page
from sayso.http.request import AppRequest, checked


@page("/users", needs=MANAGE_USERS)
async def show_users(request: AppRequest, opened: FromQuery[str] = "") -> str:
    runtime = request.runtime
    return await framed(
        request,
        "users.html",
        accounts=await runtime.users.all(),
        grants=await runtime.grants.by_user_id(),
        mcp_servers=[*runtime.mcp_config.current],
        opened=opened,
    )


@action("/users", needs=MANAGE_USERS)
async def add_user(request: AppRequest) -> Response[str]:
    form = await request.fields()
    name, password = form.get("name", ""), form.get("password", "")
    await request.runtime.users.add(name, password, request.actor, is_admin="admin" in form)
    return go_to("/users")


@delete("/users/{name:str}", status_code=200, needs=MANAGE_USERS)
async def remove(request: AppRequest, name: FromPath[str]) -> Response[str]:
    await remove_user(request.runtime.users, request.runtime.runs, name, request.actor)
    return go_to("/users")


@action("/users/{name:str}/password", needs=MANAGE_USERS)
async def set_password(request: AppRequest, name: FromPath[str]) -> str:
    password = (await request.fields()).get("password", "")
    await request.runtime.users.set_password(name, password, request.user)
    return request.templates.part("done", "Changed. Their browsers are signed out.")


@action("/users/{name:str}/sign-out", needs=MANAGE_USERS)
async def sign_out(request: AppRequest, name: FromPath[str]) -> str:
    user = await request.runtime.users.named(name)
    await request.runtime.tokens.sign_out(user=user, by=request.actor)
    return request.templates.part("done", "Their browsers are signed out.")


@action("/users/{name:str}/grants", needs=MANAGE_USERS)
async def add_grant(request: AppRequest, name: FromPath[str]) -> Response[str]:
    grant = checked(NewGrant, **await request.fields())
    wanted = [(GrantKind(grant.kind), grant.target)]
    await request.runtime.grants.add(name, wanted, request.user)
    return _back_to(name)


@delete("/users/{name:str}/grants", status_code=200, needs=MANAGE_USERS)
async def revoke_grant(
    request: AppRequest, name: FromPath[str], kind: FromQuery[GrantKind], target: FromQuery[str]
) -> Response[str]:
    await request.runtime.grants.revoke(name, [(kind, target)], request.user)
    return _back_to(name)


def _back_to(name: str) -> Response[str]:
    return go_to(f"/users?{urlencode({'opened': name})}")


@page("/projects/{id:str}/members")
async def show_members(request: AppRequest, id: FromPath[str]) -> str:
    runtime = request.runtime
    project, team = await runtime.projects.get(id), await runtime.members.of(id)
    everyone = await runtime.users.all() if request.user.is_admin else []
    people = {OPERATOR: True} | {account.name: account.is_admin for account in everyone}
    return await framed(request, "members.html", project=project, team=team, people=people)


@action("/projects/{id:str}/members", needs=MANAGE_MEMBERS)
async def set_members(request: AppRequest, id: FromPath[str]) -> str:
    form = await request.fields()
    roles = {
        key.removeprefix("role:"): role for key, role in form.items() if key.startswith("role:")
    }
    team = Team(
        members=[name for name, role in roles.items() if role == "member"],
        approvers=[name for name, role in roles.items() if role == "approver"],
        second_person="second_person" in form,
    )
    await request.runtime.members.replace(id, team, request.actor)
    return request.templates.part("done", "Saved.")


router = Router(
    "/",
    route_handlers=[
        show_users,
        add_user,
        remove,
        set_password,
        sign_out,
        add_grant,
        revoke_grant,
        show_members,
        set_members,
    ],
)
