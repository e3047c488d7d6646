"""The MCP servers page, and OAuth sign-in to a server."""

from typing import TYPE_CHECKING

from litestar import Response, Router, get, post
from litestar.params import FromPath
from litestar.response import Redirect

from sayso.domain.errors import Invalid
from sayso.http.access import MANAGE_MCP
from sayso.http.api.mcp import describe_servers
from sayso.http.forwarding import forward_to_worker
from sayso.http.pages.layout import action, page, redirect_to, render_page
from sayso.http.request import AppRequest
from sayso.tools.mcp.connection import Connection

if TYPE_CHECKING:
    from sayso.tools.mcp.oauth import OAuthSignIn


@page()
async def show_servers(request: AppRequest) -> str:
    await forward_to_worker(request, None)
    servers = await describe_servers(request.runtime, request.user)
    return await render_page(
        request, "mcp.html", servers=servers, file=request.runtime.mcp_config.path
    )


@page("/list")
async def list_servers(request: AppRequest) -> str:
    await forward_to_worker(request, None)
    servers = await describe_servers(request.runtime, request.user)
    return request.templates.macro(
        "server_list", servers, request.user.is_admin, file="mcp_servers.html"
    )


async def _chosen_connection(request: AppRequest) -> Connection:
    await forward_to_worker(request, None)
    return request.runtime.mcp.connection((await request.text_fields()).get("server", ""))


def _notify_workers(request: AppRequest, name: str) -> None:
    if cluster := request.runtime.cluster:
        cluster.bus.send("mcp", name)


def _sign_in_of(connection: Connection) -> "OAuthSignIn":
    if connection.sign_in is None:
        raise Invalid(f"`{connection.name}` does not use OAuth.", code="sign_in_failed")
    return connection.sign_in


@action("/reconnect", needs=MANAGE_MCP)
async def reconnect(request: AppRequest) -> str:
    connection = await _chosen_connection(request)
    connection.reconnect()
    _notify_workers(request, connection.name)
    return ""


@post("/sign-in", needs=MANAGE_MCP)
async def start_sign_in(request: AppRequest) -> Response[str]:
    sign_in = _sign_in_of(await _chosen_connection(request))
    # The browser must return to the origin of its session. The middleware has checked both headers.
    own_url = request.headers.get("origin") or f"http://{request.headers['host']}"
    return redirect_to(await sign_in.start(own_url, request.user.digest))


@get("/oauth/{issuer:str}/callback", needs=MANAGE_MCP)
async def finish_sign_in(request: AppRequest, issuer: FromPath[str]) -> Redirect:
    await forward_to_worker(request, None)
    name = await request.runtime.mcp.finish_sign_in(str(request.url), request.user.digest)
    _notify_workers(request, name)
    return Redirect("/mcp", status_code=303)


@action("/sign-out", needs=MANAGE_MCP)
async def sign_out(request: AppRequest) -> str:
    connection = await _chosen_connection(request)
    await _sign_in_of(connection).sign_out()
    connection.reconnect()
    _notify_workers(request, connection.name)
    return ""


router = Router(
    "/mcp",
    route_handlers=[
        *(show_servers, list_servers, reconnect),
        *(start_sign_in, finish_sign_in, sign_out),
    ],
)
