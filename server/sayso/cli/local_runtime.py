"""Gives a command a runtime of its own. It takes no lock, so a server can be up as well.

Each decorator turns a coroutine that takes a `Runtime` into a plain function that takes an
`Environment`. They differ in what they do when there is no database, as after a mistyped
`--data-dir`.
"""

import asyncio
import logging
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from sayso.config.environment import Environment
from sayso.domain.errors import NotFound
from sayso.runtime import Runtime, open_runtime
from sayso.store.connect import has_database, require_database
from sayso.store.tables import Project

P = ParamSpec("P")
T = TypeVar("T")
Work = Callable[Concatenate[Runtime, P], Awaitable[T]]
Command = Callable[Concatenate[Environment, P], T]


def with_runtime(work: Work[P, T]) -> Command[P, T]:
    """Wrap a command that reads or changes what is stored. It fails if there is no database."""

    def command(environment: Environment, /, *args: P.args, **kwargs: P.kwargs) -> T:
        require_database(environment)
        return with_runtime_creating_database(work)(environment, *args, **kwargs)

    return command


def with_runtime_creating_database(work: Work[P, T]) -> Command[P, T]:
    """Wrap a command that sets Sayso up, and so may run before the server ever has."""

    def command(environment: Environment, /, *args: P.args, **kwargs: P.kwargs) -> T:
        async def run() -> T:
            async with open_runtime(environment, serving=False) as runtime:
                return await work(runtime, *args, **kwargs)

        logging.disable()  # The command's own output reports what went wrong.
        return asyncio.run(run())

    return command


def with_runtime_database_optional(work: Work[P, T]) -> Command[P, T]:
    """Wrap a command that can answer from files alone. It leaves no new database behind."""

    def command(environment: Environment, /, *args: P.args, **kwargs: P.kwargs) -> T:
        run = with_runtime_creating_database(work)
        if has_database(environment):
            return run(environment, *args, **kwargs)
        with tempfile.TemporaryDirectory() as folder:
            empty = replace(environment, temporary_database=Path(folder, "sayso.db"))
            return run(empty, *args, **kwargs)

    return command


async def project_at(runtime: Runtime, path: Path | None) -> Project:
    """Return the project in `path` or the current folder. Its id is empty if it was never added."""
    folder = (path or Path.cwd()).resolve()
    return await runtime.projects.at(folder) or Project(id="", name=folder.name, path=str(folder))


async def added_project_at(runtime: Runtime, path: Path) -> Project:
    project = await project_at(runtime, path)
    if not project.id:
        raise NotFound(f"{path} is not one of Sayso's projects.")
    return project
