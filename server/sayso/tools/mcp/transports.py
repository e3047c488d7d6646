"""Opens stdio, streamable HTTP and SSE streams to a server."""

import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import httpx2
from mcp import StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from sayso.config.mcp import ServerLaunch, Transport
from sayso.tools.mcp.errors import RequestFailed
from sayso.tools.process.env import command_environment
from sayso.tools.process.run import WATCHDOG_SCRIPT, open_output_pipe

LogSink = Callable[[bytes], None]
"""Collects whatever may later explain a failure: the server's stderr, or an HTTP status."""

_EVENT_BYTES = 32 * 1024 * 1024
# The watchdog ends the server when Sayso's pipe closes. Stdin is in use, so the pipe is a FIFO.
_LAUNCHER = f'exec 3<"$1"; shift\n{WATCHDOG_SCRIPT}'


@asynccontextmanager
async def open_streams(
    launch: ServerLaunch, variables: Mapping[str, str], auth: httpx2.Auth | None, add_log: LogSink
) -> AsyncIterator[Any]:
    async def log_status(response: httpx2.Response) -> None:
        if response.is_error and response.request.method == "POST":
            add_log(f"HTTP {response.status_code} {response.reason_phrase}\n".encode())

    def client(*_: object, **__: object) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers=launch.headers,
            auth=auth,
            timeout=httpx2.Timeout(30, read=None),  # Each call has its own timeout.
            event_hooks={"response": [log_status]},
        )

    async with AsyncExitStack() as stack:
        match launch.transport:
            case Transport.STDIO:
                opening = await _stdio_streams(launch, variables, add_log, stack)
            case Transport.SSE:
                opening = sse_client(
                    launch.url, httpx_client_factory=client, max_sse_event_size=_EVENT_BYTES
                )
            case Transport.HTTP:
                opening = streamable_http_client(
                    launch.url,
                    http_client=await stack.enter_async_context(client()),
                    max_sse_event_size=_EVENT_BYTES,
                    keep_open_on_network_error=True,
                )
        yield await stack.enter_async_context(opening)


async def _stdio_streams(
    launch: ServerLaunch, variables: Mapping[str, str], add_log: LogSink, stack: AsyncExitStack
) -> Any:
    env = command_environment(variables, ()) | dict(launch.env)
    program, cwd = launch.command[0], launch.cwd or Path("/")
    if not cwd.is_dir():
        raise RequestFailed(f"The folder {cwd} does not exist.", "check `cwd` in mcp.yaml")
    if not shutil.which(cwd / program if "/" in program else program, path=env.get("PATH")):
        raise RequestFailed(
            f"The program `{program}` was not found.", "install it, or give its full path"
        )

    fifo = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sayso-")), "lifeline")
    os.mkfifo(fifo)
    stack.callback(os.close, os.open(fifo, os.O_RDWR))
    write_end, _ = await open_output_pipe(add_log, stack)
    errors = stack.enter_context(os.fdopen(write_end, "w"))

    args = ["-c", _LAUNCHER, "sh", str(fifo), *launch.command]
    parameters = StdioServerParameters(command="/bin/sh", args=args, env=env, cwd=cwd)
    return stdio_client(parameters, errors)
