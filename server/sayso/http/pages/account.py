"""A user's own tokens, sessions and password."""

from litestar import Response, Router, delete
from litestar.params import FromPath

from sayso.accounts.tokens import token_handle
from sayso.domain.actors import OPERATOR, Right, parse_rights
from sayso.domain.errors import Invalid
from sayso.http.access import EVERY_SCOPE
from sayso.http.pages.layout import action, framed, go_to, page
from sayso.http.request import AppRequest


@page(needs=EVERY_SCOPE)
async def show_account(request: AppRequest) -> str:
    tokens, who = request.runtime.tokens, request.user
    return await framed(
        request,
        "account.html",
        tokens=await tokens.clients(who),
        sessions=await tokens.sessions(who),
        scopes=list(Right),
        has_password=who.user_id != OPERATOR,
        token_handle=token_handle,
    )


@action("/tokens", needs=EVERY_SCOPE)
async def make_token(request: AppRequest) -> str:
    form = await request.fields()
    rights = parse_rights(right for right in Right if right in form)
    secret = await request.runtime.tokens.create(form.get("name", "").strip(), rights, request.user)
    return request.templates.part("new_token", secret)


@delete("/tokens/{handle:str}", status_code=200, needs=EVERY_SCOPE)
async def end_token(request: AppRequest, handle: FromPath[str]) -> Response[str]:
    await request.runtime.tokens.end(handle, request.user)
    return go_to("/account")


@action("/password", needs=EVERY_SCOPE)
async def change_password(request: AppRequest) -> str:
    form, users, who = await request.fields(), request.runtime.users, request.user
    if not await users.check(who.user_name, form.get("current", ""), request.address):
        raise Invalid("That is not your current password.")
    await users.set_password(who.user_name, form.get("password", ""), who)
    return request.templates.part("done", "Changed. Your other browsers are signed out.")


router = Router("/account", route_handlers=[show_account, make_token, end_token, change_password])
