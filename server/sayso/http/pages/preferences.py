"""The preferences page: theme, notifications, and the QR code that signs a phone in."""

import segno
from litestar import Router
from markupsafe import Markup

from sayso.accounts.tokens import INVITATION_SECONDS
from sayso.domain.errors import Invalid
from sayso.http.access import READ
from sayso.http.pages.layout import action, page, render_page
from sayso.http.request import AppRequest


@page("/preferences")
async def show_preferences(request: AppRequest) -> str:
    runtime = request.runtime
    values = {"config": runtime.config.current, "webhook_error": runtime.notifications.last_error}
    return await render_page(request, "preferences.html", **values)


@action("/phone", needs=READ)
async def invite_phone(request: AppRequest) -> str:
    if not (public_url := request.runtime.config.current.public_url):
        raise Invalid("A phone cannot reach this server.", "set `public_url` in sayso.yaml")
    code = await request.runtime.tokens.invite(request.user)
    link = f"{public_url}/sign-in?code={code}"
    picture = segno.make(link, error="m").svg_inline(omitsize=True, light="#fff")
    return request.templates.macro("phone_code", Markup(picture), link, INVITATION_SECONDS // 60)


router = Router("/", route_handlers=[show_preferences, invite_phone])
