"""The tools that this server has."""

import threading
from typing import Any

from sayso.tools.base import Tool
from sayso.tools.files import EditFile, ReadFile, WriteFile
from sayso.tools.git import GitPush
from sayso.tools.github import OpenPullRequest
from sayso.tools.search import Grep, ListFiles
from sayso.tools.shell import Bash


def built_in_tools() -> dict[str, Tool[Any]]:
    writing = threading.Lock()
    tools: list[Tool[Any]] = [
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
    def __init__(self, built_in: dict[str, Tool[Any]]) -> None:
        self.built_in = built_in

    def available(self, *, in_project: bool) -> dict[str, Tool[Any]]:
        tools = self.built_in.items()
        return {name: tool for name, tool in tools if in_project or not tool.needs_project}
