"""Puts the routes together."""

from copy import copy
from functools import cache
from importlib.metadata import version

from litestar import Litestar, Router
from litestar.datastructures import State
from litestar.di import Provide
from litestar.openapi import OpenAPIConfig
from litestar.openapi.spec import Components, SecurityScheme
from litestar.plugins.pydantic import PydanticPlugin

from sayso.domain import limits
from sayso.http import assets, health
from sayso.http.access import check_access
from sayso.http.api import (
    approvals,
    audit,
    conversations,
    mcp,
    outputs,
    paging,
    policy,
    projects,
    questions,
    runs,
    transcripts,
    users,
)
from sayso.http.errors import respond_to
from sayso.http.middleware import Guard
from sayso.http.pages import (
    account,
    artifacts,
    cards,
    chat,
    people,
    polling,
    preferences,
    rules,
    search,
    settings,
    sign_in,
)
from sayso.http.pages import mcp as mcp_pages
from sayso.http.pages import projects as project_pages
from sayso.http.pages.reference import Document, Reference
from sayso.http.rendering import Templates
from sayso.http.request import AppRequest
from sayso.http.streams import Places
from sayso.runtime import Runtime


def create_app(runtime: Runtime, *, has_pages: bool = True) -> Guard:
    app = copy(shared_app())
    app.state = State({**app.state, "runtime": runtime, "places": Places()})
    return Guard(app, has_pages=has_pages)


@cache
def shared_app() -> Litestar:
    """Routes and templates are slow to prepare, so every app in a process shares these."""
    routes = (
        *(projects, conversations, transcripts, runs, approvals, questions),
        *(outputs, mcp, policy, audit, users),
    )
    screens = (
        *(chat, cards, settings, search, project_pages, rules),
        *(sign_in, preferences, polling, artifacts, mcp_pages, account, people),
    )
    api = Router(
        "/api",
        route_handlers=[m.router for m in routes],
        dependencies={"window": Provide(paging.window)},
        security=[{"token": []}],
    )
    pages = Router(
        "/",
        route_handlers=[m.router for m in screens],
        include_in_schema=False,
    )
    return Litestar(
        [health.router, api, pages, *assets.routers()],
        state=State({"templates": Templates()}),
        request_class=AppRequest,
        guards=[check_access],
        request_max_body_size=limits.BODY_BYTES,
        exception_handlers={Exception: respond_to},
        # Without this, Litestar would take the string "yes" for an approval.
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
        render_plugins=[Reference(path="/"), Document()],
        components=Components(security_schemes={"token": bearer}),
        operation_id_creator=lambda handler, *_: handler.handler_name,
    )
