"""The users page, on which an administrator manages accounts, their grants and their tokens."""

from urllib.parse import urlencode

from litestar import Response, Router, delete
from litestar.params import FromPath, FromQuery

from sayso.domain.grants import GrantKind
from sayso.http.access import MANAGE_USERS
from sayso.http.api.requests import NewGrant
from sayso.http.pages.layout import action, page, redirect_to, render_page
from sayso.http.request import AppRequest, validate_form


@page("/users", needs=MANAGE_USERS)
async def show_users(request: AppRequest, opened: FromQuery[str] = "") -> str:
    runtime = request.runtime
    return await render_page(
        request,
        "users.html",
        accounts=await runtime.users.all(),
        grants=await runtime.grants.by_user_id(),
        tokens=await runtime.tokens.by_user_id(),
        gaps=await runtime.members.gaps(),
        mcp_servers=[*runtime.extensions.mcp_servers()],
        opened=opened,
    )


@action("/users", needs=MANAGE_USERS)
async def add_user(request: AppRequest) -> Response[str]:
    form = await request.text_fields()
    name = form.get("name", "")
    password = form.get("password", "")
    await request.runtime.users.add(name, password, request.actor, is_admin="admin" in form)
    return redirect_to("/users")


@delete("/users/{name:str}", status_code=200, needs=MANAGE_USERS)
async def remove(request: AppRequest, name: FromPath[str]) -> Response[str]:
    await request.runtime.offboarding.remove_user(name, request.user)
    return redirect_to("/users")


@action("/users/{name:str}/password", needs=MANAGE_USERS)
async def set_password(request: AppRequest, name: FromPath[str]) -> str:
    password = (await request.text_fields()).get("password", "")
    await request.runtime.users.set_password(name, password, request.user)
    done = "Changed. Their browsers are signed out, and their API tokens still work."
    return request.templates.macro("done", done)


@action("/users/{name:str}/sign-out", needs=MANAGE_USERS)
async def sign_out(request: AppRequest, name: FromPath[str]) -> Response[str]:
    user = await request.runtime.users.named(name)
    await request.runtime.tokens.sign_out(user=user, by=request.actor)
    return await _after_revoking(request)


@delete("/users/{name:str}/tokens/{handle:str}", status_code=200, needs=MANAGE_USERS)
async def revoke_token(
    request: AppRequest, name: FromPath[str], handle: FromPath[str]
) -> Response[str]:
    await request.runtime.tokens.end(handle, await request.runtime.users.named(name), request.user)
    return await _after_revoking(request)


@delete("/users/{name:str}/tokens", status_code=200, needs=MANAGE_USERS)
async def revoke_tokens(request: AppRequest, name: FromPath[str]) -> Response[str]:
    await request.runtime.tokens.end_all(await request.runtime.users.named(name), request.user)
    return await _after_revoking(request)


@action("/users/{name:str}/grants", needs=MANAGE_USERS)
async def add_grant(request: AppRequest, name: FromPath[str]) -> Response[str]:
    grant = validate_form(NewGrant, **await request.text_fields())
    wanted = [(GrantKind(grant.kind), grant.target)]
    await request.runtime.grants.add(name, wanted, request.user)
    return _redirect_to_user(name)


@delete("/users/{name:str}/grants", status_code=200, needs=MANAGE_USERS)
async def revoke_grant(
    request: AppRequest, name: FromPath[str], kind: FromQuery[GrantKind], target: FromQuery[str]
) -> Response[str]:
    await request.runtime.grants.revoke(name, [(kind, target)], request.user)
    return _redirect_to_user(name)


async def _after_revoking(request: AppRequest) -> Response[str]:
    """The page's lists refresh themselves, unless the administrator has ended their own session."""
    if await request.runtime.tokens.is_still_valid(request.user):
        return Response("", media_type="text/html")
    return redirect_to("/sign-in")


def _redirect_to_user(name: str) -> Response[str]:
    return redirect_to(f"/users?{urlencode({'opened': name})}")


router = Router(
    "/",
    route_handlers=[
        *(show_users, add_user, remove, set_password, add_grant, revoke_grant),
        *(sign_out, revoke_token, revoke_tokens),
    ],
)
