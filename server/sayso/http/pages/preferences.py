"""This browser's theme and notifications, and signing a phone in."""

import segno
from litestar import Router
from markupsafe import Markup

from sayso.accounts.tokens import INVITATION_SECONDS
from sayso.domain.errors import Invalid
from sayso.http.access import READ
from sayso.http.pages.layout import action, framed, page
from sayso.http.request import AppRequest


@page("/preferences")
async def show_preferences(request: AppRequest) -> str:
    runtime = request.runtime
    values = {"config": runtime.config.current, "webhook_error": runtime.notifications.last_error}
    return await framed(request, "preferences.html", **values)


@action("/phone", needs=READ)
async def invite_phone(request: AppRequest) -> str:
    if not (public_url := request.runtime.config.current.public_url):
        raise Invalid("A phone cannot reach this server.", "set `public_url` in sayso.yaml")
    link = f"{public_url}/sign-in?code={await request.runtime.tokens.invite(request.user)}"
    picture = segno.make(link, error="m").svg_inline(omitsize=True, light="#fff")
    return request.templates.part("phone_code", Markup(picture), link, INVITATION_SECONDS // 60)


router = Router("/", route_handlers=[show_preferences, invite_phone])
