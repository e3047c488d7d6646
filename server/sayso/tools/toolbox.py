"""The tools that this server has."""

import threading
from typing import Any

from sayso.tools.artifacts import CreateArtifact, UpdateArtifact
from sayso.tools.base import Tool, ToolFailed
from sayso.tools.blobs import ReadBlob
from sayso.tools.files import EditFile, ReadFile, WriteFile
from sayso.tools.git import GitPush
from sayso.tools.github import OpenPullRequest
from sayso.tools.mcp.servers import McpServers
from sayso.tools.questions import AskUser
from sayso.tools.search import Grep, ListFiles
from sayso.tools.shell import Bash
from sayso.tools.web import WebFetch

_SETTLE_SECONDS = 8


def built_in_tools() -> dict[str, Tool[Any]]:
    writing = threading.Lock()
    tools: list[Tool[Any]] = [
        CreateArtifact(),
        UpdateArtifact(),
        WebFetch(),
        ReadBlob(),
        AskUser(),
        ReadFile(),
        WriteFile(writing),
        EditFile(writing),
        ListFiles(),
        Grep(),
        Bash(),
        GitPush(),
        OpenPullRequest(),
    ]
    return {tool.name: tool for tool in tools}


class Toolbox:
    def __init__(self, built_in: dict[str, Tool[Any]], mcp: McpServers) -> None:
        self._built_in = built_in
        self._mcp = mcp

    def available(self, *, in_project: bool) -> list[Tool[Any]]:
        usable = [tool for tool in self._built_in.values() if in_project or not tool.needs_project]
        return [*usable, *self._mcp.tools()]

    async def settle(self) -> None:
        """Give servers that have only just started a moment, so that a run gets their tools."""
        await self._mcp.settle(_SETTLE_SECONDS)

    async def find(self, name: str, *, in_project: bool) -> Tool[Any] | None:
        tool = self._built_in.get(name) or await self._mcp.find(name)
        if tool and tool.needs_project and not in_project:
            raise ToolFailed(f"`{name}` works only in a conversation that has a project.")
        return tool

    def may_repeat(self, name: str) -> bool:
        tool = self._built_in.get(name)
        return tool.repeatable if tool else self._mcp.is_idempotent(name)
