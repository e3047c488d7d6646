"""The account page: a user's own tokens, sessions and password."""

from litestar import Response, Router, delete
from litestar.params import FromPath

from sayso.accounts.scopes import ALL_SCOPES_LABEL, SCOPE_LABELS
from sayso.domain.actors import OPERATOR, Right, parse_rights
from sayso.domain.errors import Invalid
from sayso.http.access import EVERY_SCOPE
from sayso.http.pages.layout import action, page, redirect_to, render_page
from sayso.http.request import AppRequest
from sayso.http.sessions import end_session


@page(needs=EVERY_SCOPE)
async def show_account(request: AppRequest) -> str:
    actor = request.user
    return await render_page(
        request,
        "account.html",
        tokens=await request.runtime.tokens.of(actor),
        scope_labels=SCOPE_LABELS,
        all_scopes_label=ALL_SCOPES_LABEL,
        has_password=actor.user_id != OPERATOR,
    )


@action("/tokens", needs=EVERY_SCOPE)
async def create_token(request: AppRequest) -> str:
    form = await request.text_fields()
    rights = parse_rights(right for right in Right if right in form)
    secret = await request.runtime.tokens.create(form.get("name", "").strip(), rights, request.user)
    return request.templates.macro("new_token", secret)


@delete("/tokens/{handle:str}", status_code=200, needs=EVERY_SCOPE)
async def revoke_token(request: AppRequest, handle: FromPath[str]) -> Response[str]:
    await request.runtime.tokens.end(handle, request.user, request.user)
    response = redirect_to("/account")
    if request.user.digest.startswith(handle):  # It is the session of this browser.
        end_session(request, response)
    return response


@action("/password", needs=EVERY_SCOPE)
async def change_password(request: AppRequest) -> str:
    form = await request.text_fields()
    users = request.runtime.users
    actor = request.user
    if not await users.check(actor.user_name, form.get("current", ""), request.client_address):
        raise Invalid("That is not your current password.")
    await users.set_password(actor.user_name, form.get("password", ""), actor)
    return request.templates.macro("done", "Changed. Your other browsers are signed out.")


router = Router(
    "/account", route_handlers=[show_account, create_token, revoke_token, change_password]
)
