"""Gives a command a runtime of its own. It takes no lock, so a server can be up as well."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from sayso.config.environment import Environment
from sayso.runtime import Runtime, open_runtime
from sayso.store.tables import Project

P = ParamSpec("P")
T = TypeVar("T")


def with_runtime(
    work: Callable[Concatenate[Runtime, P], Awaitable[T]],
) -> Callable[Concatenate[Environment, P], T]:
    """Turn a coroutine that takes a `Runtime` into a plain function that takes an `Environment`."""

    def command(environment: Environment, /, *args: P.args, **kwargs: P.kwargs) -> T:
        async def run() -> T:
            async with open_runtime(environment, serving=False) as runtime:
                return await work(runtime, *args, **kwargs)

        logging.disable()  # The command's own output reports what went wrong.
        return asyncio.run(run())

    return command


async def project_at(runtime: Runtime, path: Path | None) -> Project:
    """Return the project in `path` or the current folder. Its id is empty if it was never added."""
    folder = (path or Path.cwd()).resolve()
    return await runtime.projects.at(folder) or Project(id="", name=folder.name, path=str(folder))
