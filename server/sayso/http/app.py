"""Builds the ASGI application from the routers."""

from copy import copy
from functools import cache
from importlib.metadata import version

from litestar import Litestar, Router
from litestar.datastructures import State
from litestar.di import Provide
from litestar.openapi import OpenAPIConfig
from litestar.openapi.spec import Components, SecurityScheme
from litestar.plugins.pydantic import PydanticPlugin

from sayso.conversations.completions import Completer
from sayso.domain import limits
from sayso.http import assets, health
from sayso.http.access import check_access
from sayso.http.api import (
    approvals,
    audit,
    calls,
    change_sets,
    completions,
    conversations,
    gate,
    mcp,
    merges,
    models,
    outputs,
    paging,
    policy,
    processes,
    projects,
    questions,
    runs,
    transcripts,
    undos,
    users,
    worktrees,
)
from sayso.http.app_preview.proxy import PreviewProxy
from sayso.http.errors import error_response
from sayso.http.middleware import SecurityMiddleware
from sayso.http.pages import (
    account,
    app_preview,
    artifacts,
    call_changes,
    cards,
    changes,
    chat,
    inbox,
    members,
    preferences,
    rules,
    search,
    settings,
    sign_in,
    undo,
)
from sayso.http.pages import audit as audit_pages
from sayso.http.pages import change_sets as change_set_pages
from sayso.http.pages import mcp as mcp_pages
from sayso.http.pages import merges as merge_pages
from sayso.http.pages import processes as process_pages
from sayso.http.pages import projects as project_pages
from sayso.http.pages import users as user_pages
from sayso.http.pages import worktrees as worktree_pages
from sayso.http.pages.reference import OpenApiDocument, ReferencePage
from sayso.http.rendering import Templates
from sayso.http.request import AppRequest
from sayso.http.streams import StreamSlots
from sayso.runtime import Runtime


def create_app(runtime: Runtime, *, has_pages: bool = True) -> SecurityMiddleware:
    app = copy(shared_app())
    app.state = State({**app.state, "runtime": runtime, "stream_slots": StreamSlots()})
    app.state.completer = Completer()
    app.state.preview_proxy = PreviewProxy(runtime, app.state.templates)
    return SecurityMiddleware(app, has_pages=has_pages)


@cache
def shared_app() -> Litestar:
    """Build the app without a runtime. It is cached because routes and templates compile slowly."""
    api_modules = (
        worktrees,
        *(projects, conversations, transcripts, runs, calls, approvals, questions),
        *(outputs, mcp, models, policy, audit, users, undos, processes, change_sets),
        merges,
        completions,
        gate,
    )
    page_modules = (
        app_preview,
        process_pages,
        *(chat, cards, settings, changes, search, audit_pages, project_pages, rules),
        *(sign_in, preferences, artifacts, mcp_pages, account, user_pages, call_changes, undo),
        *(change_set_pages, inbox, members),
        *(worktree_pages, merge_pages),
    )
    api = Router(
        "/api",
        route_handlers=[module.router for module in api_modules],
        dependencies={"paging": Provide(paging.page_request)},
        security=[{"token": []}],
    )
    pages = Router(
        "/", route_handlers=[module.router for module in page_modules], include_in_schema=False
    )
    return Litestar(
        [health.router, api, pages, *assets.routers()],
        state=State({"templates": Templates()}),
        request_class=AppRequest,
        guards=[check_access],
        request_max_body_size=limits.BODY_BYTES,
        exception_handlers={Exception: error_response},
        # Without this, Litestar would accept the string "yes" as `approved: true`.
        plugins=[PydanticPlugin(validate_strict=True)],
        openapi_config=_openapi(),
        logging_config=None,
        debug=False,
    )


def _openapi() -> OpenAPIConfig:
    bearer = SecurityScheme(type="http", scheme="bearer")
    return OpenAPIConfig(
        title="Sayso",
        version=version("sayso"),
        path="/schema",
        render_plugins=[ReferencePage(path="/"), OpenApiDocument()],
        components=Components(security_schemes={"token": bearer}),
        operation_id_creator=lambda handler, *_: handler.handler_name,
    )
