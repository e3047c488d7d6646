"""The inbox page, and the route that keeps an open card true to who may answer it."""

import asyncio
from functools import partial

from litestar import Response, Router
from litestar.params import FromPath, FromQuery

from sayso.changes.merge.records import requests_for
from sayso.conversations.inbox import view_inbox
from sayso.domain.statuses import ApprovalStatus
from sayso.http.pages.layout import page, render_page
from sayso.http.request import AppRequest

_MAX_WAITING_CARDS = 20
_MAX_SHOWN_CARDS = 200
_TEMPLATE = "inbox_items.html"


@page("/inbox")
async def show_inbox(request: AppRequest) -> str:
    """Render the inbox page, or only its list when htmx polls for it.

    A poll has a `shown` parameter for each card on the page: its id, a colon, and the digest of
    the viewer for whom it was rendered. Those that have been answered come back as outcomes.
    """
    runtime = request.runtime
    user = request.user
    sent = request.query_params.getall("shown", [])[:_MAX_SHOWN_CARDS]
    shown = dict(each.partition(":")[::2] for each in sent if each.isprintable())
    items = await runtime.database.read(lambda s: view_inbox(s, _MAX_WAITING_CARDS, user, shown))
    merges = await runtime.database.read(lambda session: requests_for(session, user))
    if "hx-request" not in request.headers:
        return await render_page(request, "inbox.html", items=items, merges=merges)

    waiting = await runtime.conversations.waiting(user)
    labels = await runtime.projects.labels(user)
    render = partial(request.templates.macro, file=_TEMPLATE)
    return await asyncio.to_thread(render, "inbox_items", items, merges, waiting, labels, shown)


@page("/approvals/{id:str}/card")
async def refresh_card(
    request: AppRequest, id: FromPath[str], viewer: FromQuery[str] = ""
) -> Response[str]:
    """Render an open card again, if the user's permissions no longer have the digest `viewer`."""
    card, call, current = await request.runtime.approvals.view(id, request.user)
    if card.status is not ApprovalStatus.PENDING or current.digest == viewer:
        return Response("", media_type="text/html", status_code=204)
    render = partial(request.templates.macro, file="open_card.html")
    html = await asyncio.to_thread(render, "watched", card, call, current)
    return Response(html, media_type="text/html")


router = Router("/", route_handlers=[show_inbox, refresh_card])
