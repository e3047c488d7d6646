"""The route that every open tab polls."""

from dataclasses import asdict
from typing import Any

from litestar import Router, get
from litestar.params import FromQuery

from sayso.http.pages.layout import has_worker
from sayso.http.request import AppRequest


@get("/activity")
async def activity(request: AppRequest, after: FromQuery[str]) -> dict[str, Any]:
    """Return the count of waiting cards and new notifications. A hidden tab has no stream."""
    runtime = request.runtime
    news = [asdict(each) for each in await runtime.notifications.after(after, request.user)]
    return {
        "waiting": await runtime.conversations.waiting(request.user),
        "news": news,
        "has_workers": await has_worker(request, None),
    }


router = Router("/", route_handlers=[activity])
