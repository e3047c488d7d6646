"""A server for one command, on a socket that only its own account can open."""

import asyncio
import contextlib
import logging
import socket
import tempfile
from collections.abc import AsyncIterator, Iterator

from sayso.cli.client import Client
from sayso.config.environment import Environment
from sayso.http.server import Server
from sayso.runtime import open_runtime

_LOOK_SECONDS = 1


class _OwnServer(Server):
    runs_background_work = False

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the command stops its run first


@contextlib.asynccontextmanager
async def own_server(environment: Environment) -> AsyncIterator[Client]:
    logging.basicConfig(format="warning: %(message)s")
    async with contextlib.AsyncExitStack() as stack:
        runtime = await stack.enter_async_context(
            open_runtime(environment, serving=False, headless=True)
        )
        path = f"{stack.enter_context(tempfile.TemporaryDirectory(prefix='sayso-'))}/api"
        listener = stack.enter_context(socket.create_server(path, family=socket.AF_UNIX))
        server = _OwnServer(runtime, lambda: None)
        serving = asyncio.create_task(server.serve([listener]))
        client = Client("http://localhost", runtime.tokens.startup_token or "", path)

        async def keep_looking() -> None:
            """A server's page may answer or stop one of these runs, and cannot say so."""
            while True:
                await asyncio.sleep(_LOOK_SECONDS)
                await runtime.runs.poll_own_runs()

        looking = asyncio.create_task(keep_looking())
        try:
            yield client
        finally:
            looking.cancel()
            await client.aclose()
            server.should_exit = True
            await serving
