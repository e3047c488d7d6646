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
from sayso.tools.mcp.errors import LinkFailed
from sayso.tools.process.env import command_environment
from sayso.tools.process.run import WATCHDOG_SCRIPT, open_output_pipe

Note = Callable[[bytes], None]
"""Takes whatever may later explain a failure: the server's stderr, or an HTTP status."""

_EVENT_BYTES = 32 * 1024 * 1024
# Standard input carries the protocol, so here the watcher's lifeline is a named pipe.
_LAUNCHER = f'exec 3<"$1"; shift\n{WATCHDOG_SCRIPT}'


@asynccontextmanager
async def streams(
    launch: ServerLaunch, variables: Mapping[str, str], auth: httpx2.Auth | None, note: Note
) -> AsyncIterator[Any]:
    async def note_status(response: httpx2.Response) -> None:
        if response.is_error and response.request.method == "POST":
            note(f"HTTP {response.status_code} {response.reason_phrase}\n".encode())

    def client(*_: object, **__: object) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers=launch.headers,
            auth=auth,
            timeout=httpx2.Timeout(30, read=None),  # each call has its own time limit
            event_hooks={"response": [note_status]},
        )

    async with AsyncExitStack() as stack:
        match launch.transport:
            case Transport.STDIO:
                opening = await _program(launch, variables, note, stack)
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


async def _program(
    launch: ServerLaunch, variables: Mapping[str, str], note: Note, stack: AsyncExitStack
) -> Any:
    env = command_environment(variables, ()) | dict(launch.env)
    program, cwd = launch.command[0], launch.cwd or Path("/")
    if not cwd.is_dir():
        raise LinkFailed(f"The folder {cwd} does not exist.", "check `cwd` in mcp.yaml")
    if not shutil.which(cwd / program if "/" in program else program, path=env.get("PATH")):
        raise LinkFailed(
            f"The program `{program}` was not found.", "install it, or give its full path"
        )

    lifeline = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sayso-")), "lifeline")
    os.mkfifo(lifeline)
    stack.callback(os.close, os.open(lifeline, os.O_RDWR))
    write_end, _ = await open_output_pipe(note, stack)
    errors = stack.enter_context(os.fdopen(write_end, "w"))

    words = ["-c", _LAUNCHER, "sh", str(lifeline), *launch.command]
    return stdio_client(
        StdioServerParameters(command="/bin/sh", args=words, env=env, cwd=cwd), errors
    )
