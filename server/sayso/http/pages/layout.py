"""The layout around every signed-in page, and what the pages' routes share."""

import asyncio
from functools import partial

from litestar import Response, get, post
from markupsafe import Markup

from sayso.conversations.recent import Sidebar, read_sidebar
from sayso.domain.values import new_id
from sayso.http.pages.token_limits import token_limits
from sayso.http.request import THEME_COOKIE, AppRequest
from sayso.store.heartbeats import CHAT_QUEUE, live_workers
from sayso.store.queries import PageRequest

ALL_PROJECTS = PageRequest(limit=1_000)


async def has_worker(request: AppRequest, project_id: str | None) -> bool:
    """Whether any process is up that can run this project's conversations."""
    database = request.runtime.database
    return not database.is_shared or bool(
        await database.read(lambda s: live_workers(s, project_id or CHAT_QUEUE))
    )


async def render_banners(request: AppRequest) -> Markup:
    """Render the warnings that stand above every page."""
    runtime = request.runtime
    config_error = next(iter(runtime.permission_loader.scopes.errors.values()), None)
    mcp_error = runtime.mcp_config.error if request.user.is_admin else None
    has_workers = await has_worker(request, None)
    return Markup(
        request.templates.macro(
            "banners", config_error, mcp_error, has_workers, file="banners.html"
        )
    )


async def sidebar(request: AppRequest, current_id: str) -> Sidebar:
    return await request.runtime.database.read(lambda s: read_sidebar(s, request.user, current_id))


async def render_page(request: AppRequest, template: str, **values: object) -> str:
    """Render a template that extends layout.html, off the event loop."""
    layout = await layout_values(request)
    return await asyncio.to_thread(request.templates.render, template, **layout, **values)


async def layout_values(request: AppRequest) -> dict[str, object]:
    """Return the values that layout.html needs."""
    runtime = request.runtime
    if runtime.permission_loader.worker_scope.runs_worker:
        runtime.models.warm_up()  # This overlaps with the user writing a first message.
    recent, waiting, project_labels = await asyncio.gather(
        sidebar(request, request.path_params.get("id", "")),
        runtime.conversations.waiting(request.user),
        runtime.projects.labels(request.user),
    )
    return {
        "sidebar": recent,
        "banners": await render_banners(request),
        "user": request.user,
        "token_limits": token_limits(request),
        "project_labels": project_labels,
        "models": runtime.models,
        "waiting": waiting,
        "news_after": new_id("note"),
        "theme": request.cookies.get(THEME_COOKIE, ""),
        "path": request.url.path,
    }


# Route decorators for HTML: `page` is a GET, and `action` is a POST from htmx.
action = partial(post, status_code=200, media_type="text/html")
page = partial(get, media_type="text/html")


def redirect_to(path: str) -> Response[str]:
    """Tell htmx to load another page."""
    return Response("", headers={"hx-redirect": path}, media_type="text/html", status_code=200)
