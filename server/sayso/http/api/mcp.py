"""The API route that reports on MCP servers."""

from dataclasses import replace

from litestar import Router, get
from pydantic import Field

from sayso.domain.actors import Actor
from sayso.domain.settings import Settings
from sayso.http.api.responses import ResponseBody, ToolPolicy
from sayso.http.forwarding import forward_to_worker
from sayso.http.request import AppRequest
from sayso.runtime import Runtime
from sayso.tools.mcp.connection import State


class McpTool(ToolPolicy):
    """An MCP server's tool, with its default policy."""

    server_name: str = Field(description="What the server itself calls the tool.")
    description: str
    hints: list[str] = Field(description="The server's own claims. They decide nothing.")
    change: str | None = Field(description="A diff from the pinned definition.")


class McpServer(ResponseBody):
    """An MCP server's state and tools."""

    name: str
    transport: str | None
    state: State
    last_error: str | None
    warnings: list[str]
    signed_in: bool
    tools: list[McpTool]


class McpServers(ResponseBody):
    """The MCP servers that the caller may use."""

    items: list[McpServer]
    next: None
    config_error: str | None = Field(description="A mistake in the latest edit of mcp.yaml.")


async def describe_servers(runtime: Runtime, actor: Actor) -> list[McpServer]:
    """Describe the servers that this user has been granted."""
    servers = []
    permissions = await runtime.permission_loader.for_project(None, Settings(), who=actor)
    for report in await runtime.mcp.reports():
        if not permissions.grants.allows_mcp(report.name):
            continue
        if not actor.is_admin:  # These can quote the server's address, command line or output.
            report = replace(report, last_error=None, warnings=[])
        tools = [
            McpTool(
                name=tool.name,
                server_name=tool.listed.name,
                description=tool.listed.description,
                hints=tool.listed.hints,
                change=tool.change,
                **vars(verdict),
            )
            for tool, verdict in permissions.tool_verdicts(report.tools)
        ]
        servers.append(McpServer.model_validate(vars(report) | {"tools": tools}))
    return servers


@get("/servers", summary="List MCP servers, with their state and their tools' default policies")
async def list_mcp_servers(request: AppRequest) -> McpServers:
    await forward_to_worker(request, None)
    servers = await describe_servers(request.runtime, request.user)
    error = request.runtime.mcp_config.error if request.user.is_admin else None
    return McpServers(items=servers, next=None, config_error=str(error) if error else None)


router = Router("/mcp", route_handlers=[list_mcp_servers], tags=["MCP"])
