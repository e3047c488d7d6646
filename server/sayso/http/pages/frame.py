"""What every signed-in page has around it."""

import asyncio

from litestar import Response

from sayso.http.request import Visit
from sayso.store.queries import Window

SIDEBAR_CONVERSATIONS = 200
ALL_PROJECTS = Window(limit=1_000)


async def framed(request: Visit, template: str, **values: object) -> str:
    runtime = request.runtime
    frame = {
        "conversations": await runtime.conversations.recent(SIDEBAR_CONVERSATIONS),
        "config_error": next(iter(runtime.rulebook.scopes.errors.values()), None),
        "mcp_error": runtime.mcp_config.error,
        "models": runtime.models,
    }
    return await asyncio.to_thread(request.templates.page, template, **frame, **values)


def go_to(path: str) -> Response[str]:
    return Response("", headers={"hx-redirect": path}, media_type="text/html", status_code=200)
