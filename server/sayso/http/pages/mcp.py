"""The MCP servers page, and OAuth sign-in to a server."""

from typing import TYPE_CHECKING

from litestar import Response, Router, get, post
from litestar.params import FromPath
from litestar.response import Redirect

from sayso.domain.errors import Invalid
from sayso.http.access import MANAGE_MCP
from sayso.http.api.mcp import describe_servers
from sayso.http.forwarding import at_folder
from sayso.http.pages.layout import action, framed, go_to, page
from sayso.http.request import AppRequest
from sayso.tools.mcp.connection import Connection

if TYPE_CHECKING:
    from sayso.tools.mcp.oauth import OAuthSignIn


@page()
async def show_servers(request: AppRequest) -> str:
    await at_folder(request, None)
    servers = await describe_servers(request.runtime, request.user)
    return await framed(request, "mcp.html", servers=servers, file=request.runtime.mcp_config.path)


@page("/list")
async def redraw_servers(request: AppRequest) -> str:
    await at_folder(request, None)
    servers = await describe_servers(request.runtime, request.user)
    return request.templates.part("listing", servers, request.user.is_admin, of="mcp_servers.html")


async def _named(request: AppRequest) -> Connection:
    await at_folder(request, None)
    return request.runtime.mcp.connection((await request.fields()).get("server", ""))


def _tell_other_workers(request: AppRequest, name: str) -> None:
    if cluster := request.runtime.cluster:
        cluster.bus.send("mcp", name)


def _sign_in_of(connection: Connection) -> "OAuthSignIn":
    if connection.sign_in is None:
        raise Invalid(f"`{connection.name}` does not use OAuth.", code="sign_in_failed")
    return connection.sign_in


@action("/reconnect", needs=MANAGE_MCP)
async def reconnect(request: AppRequest) -> str:
    (connection := await _named(request)).reconnect()
    _tell_other_workers(request, connection.name)
    return ""


@post("/sign-in", needs=MANAGE_MCP)
async def start_sign_in(request: AppRequest) -> Response[str]:
    sign_in = _sign_in_of(await _named(request))
    # The guard has checked both. The browser must return to the origin that holds its session.
    own_url = request.headers.get("origin") or f"http://{request.headers['host']}"
    return go_to(await sign_in.start(own_url, request.user.digest))


@get("/oauth/{issuer:str}/callback", needs=MANAGE_MCP)
async def finish_sign_in(request: AppRequest, issuer: FromPath[str]) -> Redirect:
    await at_folder(request, None)
    name = await request.runtime.mcp.finish_sign_in(str(request.url), request.user.digest)
    _tell_other_workers(request, name)
    return Redirect("/mcp", status_code=303)


@action("/sign-out", needs=MANAGE_MCP)
async def end_sign_in(request: AppRequest) -> str:
    connection = await _named(request)
    await _sign_in_of(connection).sign_out()
    connection.reconnect()
    _tell_other_workers(request, connection.name)
    return ""


router = Router(
    "/mcp",
    route_handlers=[
        *(show_servers, redraw_servers, reconnect),
        *(start_sign_in, finish_sign_in, end_sign_in),
    ],
)
