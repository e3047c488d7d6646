"""Keeps the connections to a set of MCP servers in step with their config."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

from sayso.config.environment import Environment
from sayso.config.mcp import McpServer, ServerEntry, load_mcp_config
from sayso.config.watched import WatchedFile
from sayso.domain.errors import NotFound, suggest
from sayso.domain.shapes import quoted
from sayso.domain.verdicts import Policy
from sayso.store.database import Database
from sayso.tools.mcp.connection import Connection, State
from sayso.tools.mcp.names import name_of, prefix_of
from sayso.tools.mcp.tool import SOURCE, McpTool

McpConfig = WatchedFile[dict[str, McpServer]]


def watch_mcp_config(environment: Environment) -> McpConfig:
    load = partial(load_mcp_config, variables=environment.variables)
    return WatchedFile(environment.config_dir / SOURCE, load)


@dataclass(frozen=True)
class ServerReport:
    """The status of one server, for the API, the pages and the CLI."""

    name: str
    transport: str | None
    state: State
    last_error: str | None
    warnings: list[str]
    signed_in: bool
    tools: list[McpTool]

    @classmethod
    def idle(cls, name: str, state: State, *warnings: str) -> "ServerReport":
        """Report on a server that has no connection."""
        return cls(name, None, state, None, list(warnings), False, [])


class McpServers:
    """The operator's MCP servers, or one project's. `configured` is polled for edits."""

    def __init__(
        self,
        configured: Callable[[], Mapping[str, McpServer]],
        database: Database,
        environment: Environment,
        scope: str = "",
    ) -> None:
        """`scope` keeps a project's pins apart from those of the operator's servers."""
        self._configured = configured
        self._scope = scope
        self._database = database
        self._environment = environment
        self._connections: dict[str, Connection] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._open = False

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async def follow_edits() -> None:
            while True:
                self._sync()
                await asyncio.sleep(1)

        self._open = True
        following = asyncio.create_task(follow_edits())
        try:
            yield
        finally:
            following.cancel()
            self._open = False
            self._sync()
            await asyncio.gather(*self._closing)

    def tools(self) -> list[McpTool]:
        return [tool for pair in self._sync() for tool in _tools_of(*pair)]

    def listed_names(self) -> dict[str, list[str]]:
        """Return each configured server's own names for its tools, as it last listed them."""
        listed = {each.name: [tool.name for tool in each.tools] for _, each in self._sync()}
        return {name: listed.get(name, []) for name in self._configured()}

    async def find(self, name: str) -> McpTool | None:
        """Return the tool as its server defines it now, waiting for the server to connect."""
        for _, connection in self._connections_for(name):
            await connection.refresh()
        tools = (tool for pair in self._connections_for(name) for tool in _tools_of(*pair))
        return next((tool for tool in tools if tool.name == name), None)

    def servers_for_tool(self, tool: str) -> list[str]:
        """Return the names of the servers that could have this tool, whether or not they are up."""
        return [name for name in self._configured() if tool.startswith(prefix_of(name))]

    def grant_name(self, server: str) -> str:
        """Return the name that grants use, which for a project's server is `PROJECT_ID/NAME`."""
        return self._scope + server

    def configured_policy(self, name: str) -> Policy | None:
        """Return the policy that mcp.yaml sets for a tool, whether or not its server is up."""
        for server in self._configured().values():
            if name.startswith(prefix := prefix_of(server.entry.name)):
                return server.policy_for(name.removeprefix(prefix))
        return None

    def is_idempotent(self, name: str) -> bool:
        """Whether the config calls the tool idempotent. The server's own hint is not trusted."""
        entries = (server.entry for server, _ in self._connections_for(name))
        return any(name == name_of(e.name, tool) for e in entries for tool in e.idempotent)

    async def wait_until_connected(self, seconds: float) -> None:
        """Wait for first attempts, but not beyond `seconds` from when each began."""
        for _, connection in self._sync():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(connection.started + seconds - time.monotonic()):
                    await connection.first_attempt.wait()

    def connection(self, name: str) -> Connection:
        self._sync()
        if name not in self._connections:
            raise NotFound(f"There is no enabled MCP server {quoted(name)}.")
        return self._connections[name]

    def reconnect(self, name: str) -> None:
        if connection := self._connections.get(name):
            connection.last_error = None
            if connection.sign_in:
                connection.sign_in.scope_challenge = None
            connection.reconnect()

    async def finish_sign_in(self, callback_url: str, browser: str) -> str:
        """Complete an OAuth sign-in, reconnect its server, and return the server's name."""
        from sayso.tools.mcp.oauth import finish_sign_in

        launches = {connection.name: connection.launch for _, connection in self._sync()}
        name = await finish_sign_in(self._database, launches, callback_url, browser)
        self.reconnect(name)
        return name

    async def reports(self) -> list[ServerReport]:
        connections = {connection.name: connection for _, connection in self._sync()}
        servers = list(self._configured().items())
        return [await _report(server, connections.get(name)) for name, server in servers]

    def _connections_for(self, tool: str) -> list[tuple[McpServer, Connection]]:
        return [pair for pair in self._sync() if tool.startswith(prefix_of(pair[1].name))]

    def _sync(self) -> list[tuple[McpServer, Connection]]:
        """Open and close connections to match the config. A change of policies closes none."""
        servers = self._configured() if self._open else {}
        for name, connection in list(self._connections.items()):
            if name not in servers or servers[name].launch != connection.launch:
                self._connections.pop(name).close()
                self._closing.add(connection.task)
                connection.task.add_done_callback(self._closing.discard)
        for name, server in servers.items():
            if server.launch and name not in self._connections:
                self._connections[name] = Connection(
                    name, server.launch, self._database, self._environment, self._scope
                )
        return [(s, self._connections[name]) for name, s in servers.items() if s.launch]


def _is_registered(entry: ServerEntry, tool: str) -> bool:
    def matches(patterns: list[str]) -> bool:
        return any(tool == pattern or fnmatchcase(tool, pattern) for pattern in patterns)

    return (entry.allow is None or matches(entry.allow)) and not matches(entry.deny)


def _tools_of(server: McpServer, connection: Connection) -> list[McpTool]:
    listed = (tool for tool in connection.tools if _is_registered(server.entry, tool.name))
    tools = (McpTool(server, connection, tool) for tool in listed)
    # The list is sorted, because a change of order would invalidate the prompt cache.
    return sorted({tool.name: tool for tool in tools}.values(), key=lambda tool: tool.name)


async def _report(server: McpServer, connection: Connection | None) -> ServerReport:
    entry = server.entry
    if connection is None:
        return ServerReport.idle(entry.name, State.DISABLED)

    # A misspelt name under `policies` or `deny` leaves the real tool unguarded.
    real = [tool.name for tool in connection.tools]
    warnings = [
        f"`{key}` names {quoted(name)}, which this server does not have: {suggest(name, real[:30])}"
        for key in ("policies", "idempotent", "allow", "deny")
        for name in getattr(entry, key) or ()
        if real and name not in real and not (key in ("allow", "deny") and "*" in name)
    ]
    # The server's other tools still work, but the page must offer the sign-in that one needs.
    needs_scopes = connection.sign_in and connection.sign_in.scope_challenge
    is_connected = connection.state is State.CONNECTED
    return ServerReport(
        name=entry.name,
        transport=connection.transport,
        state=State.NEEDS_SIGN_IN if needs_scopes and is_connected else connection.state,
        last_error=connection.last_error,
        warnings=warnings,
        signed_in=bool(connection.sign_in and await connection.sign_in.is_signed_in()),
        tools=_tools_of(server, connection),
    )
