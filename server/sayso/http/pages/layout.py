"""What every signed-in page has around it."""

import asyncio
from functools import partial

from litestar import Response, get, post

from sayso.domain.values import new_id
from sayso.http.request import THEME_COOKIE, AppRequest
from sayso.store.heartbeats import CHAT_QUEUE, live_workers
from sayso.store.queries import PageRequest

SIDEBAR_CONVERSATIONS = 200
ALL_PROJECTS = PageRequest(limit=1_000)


async def has_worker(request: AppRequest, project_id: str | None) -> bool:
    database = request.runtime.database
    return not database.is_shared or bool(
        await database.read(lambda s: live_workers(s, project_id or CHAT_QUEUE))
    )


async def framed(request: AppRequest, template: str, **values: object) -> str:
    return await asyncio.to_thread(
        request.templates.page, template, **await frame_of(request), **values
    )


async def frame_of(request: AppRequest) -> dict[str, object]:
    runtime = request.runtime
    if runtime.permission_loader.worker_scope.runs_worker:
        runtime.models.warm_up()  # while they write their first message
    recent, waiting = await asyncio.gather(
        runtime.conversations.recent(SIDEBAR_CONVERSATIONS, request.user),
        runtime.conversations.waiting(request.user),
    )
    return {
        "conversations": recent,
        "config_error": next(iter(runtime.permission_loader.scopes.errors.values()), None),
        "mcp_error": runtime.mcp_config.error if request.user.is_admin else None,
        "user": request.user,
        "has_workers": await has_worker(request, None),
        "models": runtime.models,
        "waiting": waiting,
        "news_after": new_id("note"),
        "theme": request.cookies.get(THEME_COOKIE, ""),
        "path": request.url.path,
    }


action = partial(post, status_code=200, media_type="text/html")
page = partial(get, media_type="text/html")


def go_to(path: str) -> Response[str]:
    return Response("", headers={"hx-redirect": path}, media_type="text/html", status_code=200)
