"""Implements `sayso mcp list`."""

import textwrap

from sayso.cli.local_runtime import with_runtime_database_optional
from sayso.cli.output import say
from sayso.domain.actors import COMMAND_LINE_ADMIN
from sayso.domain.settings import Settings
from sayso.permissions.context import PermissionContext
from sayso.runtime import Runtime
from sayso.tools.mcp.connection import CONNECT_SECONDS
from sayso.tools.mcp.servers import ServerReport


async def probe_servers(runtime: Runtime) -> list[ServerReport]:
    async with runtime.mcp.running():
        await runtime.mcp.wait_until_connected(CONNECT_SECONDS + 15)
        return await runtime.mcp.reports()


@with_runtime_database_optional
async def show_servers(runtime: Runtime) -> None:
    permissions = await runtime.permission_loader.for_project(
        None, Settings(), who=COMMAND_LINE_ADMIN
    )
    reports = await probe_servers(runtime)
    for report in reports:
        say(_describe(report, permissions))
    if not reports:
        say(f"There are no MCP servers in {runtime.mcp_config.path}.")


def _describe(report: ServerReport, permissions: PermissionContext) -> str:
    details = [f"error: {report.last_error}"] if report.last_error else []
    details += [f"warning: {warning}" for warning in report.warnings]
    for tool, verdict in permissions.tool_verdicts(report.tools):
        changed = "  (its definition has changed)" if tool.change else ""
        details.append(f"{verdict.policy:<4}  {tool.name}{changed}")
    heading = f"{report.name}: {report.state.replace('_', ' ')}"
    return "\n".join([heading, *(textwrap.indent(detail, "  ") for detail in details)])
