"""Implements `sayso worker`."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from sayso.cli.serve import describe_shell, prepare_process, require_postgres
from sayso.config.environment import Environment
from sayso.http.server import Server, open_listener
from sayso.runtime import open_runtime

log = logging.getLogger(__name__)


def run_worker(
    environment: Environment,
    mode: str | None,
    host: str,
    port: int | None,
    folders: Sequence[Path],
    as_json: bool,
) -> None:
    environment = prepare_process(environment, mode, as_json)
    require_postgres(environment, "A worker")

    async def work() -> None:
        async with open_runtime(environment, folders=folders) as runtime:
            with ExitStack() as stack:
                listeners = [] if port is None else [stack.enter_context(open_listener(host, port))]
                greeting = f"Sayso is running as a worker. Commands are {describe_shell(runtime)}."
                ready = partial(log.info, greeting)
                await Server(runtime, ready, has_pages=False).serve(listeners)

    asyncio.run(work())
