"""Pins each tool's definition, so that a server cannot change it unnoticed."""

from collections.abc import Iterable

from sqlmodel import Session, select

from sayso.domain.values import JsonObject
from sayso.store.database import Database
from sayso.store.mcp_tables import McpPin
from sayso.tools.mcp.listing import ListedTool


class Pins:
    """One server's tool definitions, as first seen or as a person last allowed them."""

    def __init__(self, database: Database, server: str) -> None:
        self._database = database
        self._server = server
        self._pinned: dict[str, JsonObject] = {}

    def diff_since_pinned(self, tool: ListedTool) -> str | None:
        pinned = self._pinned[tool.name]
        return None if pinned == tool.definition else tool.diff_from(pinned)

    async def pin_new(self, tools: Iterable[ListedTool]) -> None:
        """Pin the tools not seen before. A pin is kept when its tool leaves the list."""
        if self._database.is_shared:  # A change may have been allowed on another worker.
            self._pinned = await self._database.read(self._stored)
        new = [tool for tool in tools if tool.name not in self._pinned]

        def pin(session: Session) -> dict[str, JsonObject]:
            pinned = self._stored(session)
            session.add_all(self._row(tool) for tool in new if tool.name not in pinned)
            return {tool.name: tool.definition for tool in new} | pinned

        if new:
            self._pinned = await self._database.write(pin)

    async def accept(self, tool: ListedTool) -> None:
        if self._pinned[tool.name] != tool.definition:
            await self._database.write(lambda session: session.merge(self._row(tool)))
            self._pinned[tool.name] = tool.definition

    def _stored(self, session: Session) -> dict[str, JsonObject]:
        rows = session.exec(select(McpPin).where(McpPin.server == self._server))
        return self._pinned | {row.tool: row.definition for row in rows}

    def _row(self, tool: ListedTool) -> McpPin:
        return McpPin(server=self._server, tool=tool.name, definition=tool.definition)
