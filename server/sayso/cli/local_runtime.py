"""Runs a command's work beside any server that is up."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from sayso.cli.common import environment_of
from sayso.domain.actors import COMMAND_LINE
from sayso.runtime import Runtime, open_runtime
from sayso.store.tables import Project

T = TypeVar("T")
Folders = tuple[Path | None, Path | None]

ACTOR = COMMAND_LINE


def with_runtime(folders: Folders, work: Callable[[Runtime], Awaitable[T]]) -> T:
    async def run() -> T:
        async with open_runtime(environment_of(*folders), serving=False) as runtime:
            return await work(runtime)

    logging.disable()  # what went wrong is in the command's own output
    return asyncio.run(run())


async def project_at(runtime: Runtime, path: Path | None) -> Project:
    """The project in that folder or the current one, which need not have been added."""
    folder = (path or Path.cwd()).resolve()
    return await runtime.projects.at(folder) or Project(id="", name=folder.name, path=str(folder))
