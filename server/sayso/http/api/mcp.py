"""The API route that reports on MCP servers."""

from dataclasses import replace

from litestar import Router, get
from pydantic import Field

from sayso.domain.actors import Actor
from sayso.domain.settings import Settings
from sayso.http.api.paging import Filter
from sayso.http.api.responses import ResponseBody, ToolPolicy
from sayso.http.forwarding import forward_to_worker
from sayso.http.request import AppRequest
from sayso.permissions.context import PermissionContext
from sayso.runtime import Runtime
from sayso.store.tables import Project
from sayso.tools.mcp.connection import State
from sayso.tools.mcp.servers import ServerReport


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


def _describe(report: ServerReport, permissions: PermissionContext | None) -> McpServer:
    """Describe a server to the user whose permissions these are. Without them, it has no tools."""
    tools = [
        McpTool(
            name=tool.name,
            server_name=tool.listed.name,
            description=tool.listed.description,
            hints=tool.listed.hints,
            change=tool.change,
            **vars(verdict),
        )
        for tool, verdict in (permissions.tool_verdicts(report.tools) if permissions else ())
    ]
    return McpServer.model_validate(vars(report) | {"tools": tools})


def _visible_part(report: ServerReport, actor: Actor) -> ServerReport:
    """Keep errors for administrators. They can quote a server's address, command or output."""
    return report if actor.is_admin else replace(report, last_error=None, warnings=[])


async def describe_servers(runtime: Runtime, actor: Actor) -> list[McpServer]:
    """Describe the operator's servers that this user has been granted."""
    permissions = await runtime.permission_loader.for_project(None, Settings(), who=actor)
    return [
        _describe(_visible_part(report, actor), permissions)
        for report in await runtime.mcp.reports()
        if permissions.grants.allows_mcp(report.name)
    ]


async def describe_project_servers(
    runtime: Runtime, project: Project, actor: Actor
) -> list[McpServer]:
    """Describe the servers in a project's files, which all of its members can read."""
    reports = [_visible_part(each, actor) for each in await runtime.trust.server_reports(project)]
    started = runtime.trust.started_servers(project)
    if started is None:  # Loading the project's permissions would start them.
        return [_describe(report, None) for report in reports]

    permissions = await runtime.permission_loader.for_project(project, Settings(), who=actor)
    not_granted = ["It has not been granted to you. An administrator can do that under Users."]
    return [
        _describe(report, permissions)
        if permissions.grants.allows_mcp(started.grant_name(report.name))
        else _describe(replace(report, warnings=not_granted), None)
        for report in reports
    ]


@get("/servers", summary="List MCP servers, with their state and their tools' default policies")
async def list_mcp_servers(request: AppRequest, project_id: Filter = None) -> McpServers:
    """The servers are the operator's, or with `project_id` that project's own."""
    runtime = request.runtime
    if project_id:
        await request.require(Project, project_id)
        await forward_to_worker(request, project_id)
        project = await runtime.projects.get(project_id)
        servers = await describe_project_servers(runtime, project, request.user)
        return McpServers(items=servers, next=None, config_error=None)

    await forward_to_worker(request, None)
    servers = await describe_servers(runtime, request.user)
    error = runtime.mcp_config.error if request.user.is_admin else None
    return McpServers(items=servers, next=None, config_error=str(error) if error else None)


router = Router("/mcp", route_handlers=[list_mcp_servers], tags=["MCP"])
