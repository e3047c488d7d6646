"""sayso mcp list"""

import asyncio
import logging
import textwrap
from contextlib import closing

import click

from sayso.config.environment import Environment
from sayso.domain.settings import Settings
from sayso.runs.gate import Gate
from sayso.runtime import watch_operator_config
from sayso.store.opening import open_database
from sayso.tools.mcp.connection import CONNECT_SECONDS
from sayso.tools.mcp.servers import McpServers, Report, watch_mcp_config
from sayso.tools.toolbox import Toolbox, built_in_tools


def show_servers(environment: Environment) -> None:
    logging.disable()  # what went wrong is in the listing
    built_in = built_in_tools()
    config, mcp_config = watch_operator_config(environment, built_in), watch_mcp_config(environment)
    if not mcp_config.current:
        click.echo(f"There are no MCP servers in {mcp_config.path}.")
        return

    async def show(servers: McpServers) -> None:
        gate = Gate(Toolbox(built_in, servers), config, environment)
        async with servers.running():
            await servers.settle(CONNECT_SECONDS + 15)
            for report in await servers.reports():
                click.echo(_printable(_described(report, gate)))

    with closing(open_database(environment.database_file)) as database:
        asyncio.run(show(McpServers(mcp_config, database, environment)))


def _described(report: Report, gate: Gate) -> str:
    details = [f"error: {report.last_error}"] if report.last_error else []
    details += [f"warning: {warning}" for warning in report.warnings]
    for tool, verdict in gate.survey(Settings(), report.tools):
        changed = "  (its definition has changed)" if tool.change else ""
        details.append(f"{verdict.policy:<4}  {tool.name}{changed}")
    heading = f"{report.name}: {report.state.replace('_', ' ')}"
    return "\n".join([heading, *(textwrap.indent(detail, "  ") for detail in details)])


def _printable(text: str) -> str:
    """A server's words must not be able to move the cursor or rewrite a line."""
    return "".join(char if char.isprintable() or char == "\n" else "?" for char in text)
