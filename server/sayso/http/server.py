"""Serves the app with Uvicorn, and runs the server's background work."""

import asyncio
import errno
import socket
from collections.abc import Callable
from functools import partial

import uvicorn

from sayso.domain.errors import CannotStart
from sayso.http.app import create_app
from sayso.http.app_preview.relay import MESSAGE_BYTES
from sayso.http.forwarding import serve_forwarded
from sayso.runtime import Runtime


def open_listener(host: str, port: int) -> socket.socket:
    try:
        family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
        listener = socket.create_server(
            (host, port), family=socket.AF_INET if host == "localhost" else family, backlog=2048
        )
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            problem = f"Port {port} on {host} is already in use."
            help = "stop what is using it, or choose another with --port"
            raise CannotStart(problem, help) from None
        problem = f"Cannot listen on {host}, port {port}: {error.strerror}."
        raise CannotStart(problem, "check --host and --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def local_url(host: str, port: int) -> str:
    """Return the URL at which this machine reaches a server that is bound to `host`."""
    local = {"::1": "[::1]", "::": "[::1]", "0.0.0.0": "127.0.0.1"}.get(host, host)
    return f"http://{local}:{port}"


class Server(uvicorn.Server):
    """A Uvicorn server that also recovers runs at startup and watches their commands."""

    runs_background_work = True
    """False for a server that only answers requests, beside another that owns the runs."""

    def __init__(
        self, runtime: Runtime, ready: Callable[[], None], *, has_pages: bool = True
    ) -> None:
        self._app = create_app(runtime, has_pages=has_pages)
        self._has_pages = has_pages
        config = uvicorn.Config(
            self._app,
            interface="asgi3",
            lifespan="off",
            http="h11",  # httptools, if it is installed, would accept headers of any size.
            ws="wsproto",
            ws_max_size=MESSAGE_BYTES,
            ws_per_message_deflate=False,
            log_config=None,
            log_level="warning",
            access_log=False,  # A sign-in link holds a token.
            server_header=False,
            timeout_graceful_shutdown=5,
        )
        super().__init__(config)
        self._runtime = runtime
        self._on_ready = ready
        self._watch_task: asyncio.Task[None] | None = None

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        if self.runs_background_work:
            if self._has_pages and sockets:
                self._runtime.notifications.begin(local_url(*sockets[0].getsockname()[:2]))
            # What recovery takes over is stored under the worker's name, so that comes first.
            if cluster := self._runtime.cluster:
                await cluster.register_worker()
            await self._runtime.undoer.recover()
            await self._runtime.merges.recover()
            await self._runtime.processes.recover()
            await self._runtime.runs.recover()
            if cluster:
                await cluster.start_worker(partial(serve_forwarded, self._app.app))
        await super().startup(sockets)
        self._on_ready()

    async def on_tick(self, counter: int) -> bool:
        if self.runs_background_work and counter % 30 == 0:  # Ten ticks are one second.
            if self._watch_task is None or self._watch_task.done():
                self._watch_task = asyncio.create_task(self._watch_others())
            if cluster := self._runtime.cluster:
                cluster.check()
        return await super().on_tick(counter)

    async def _watch_others(self) -> None:
        await self._runtime.runs.watch_other_processes()
        if self._has_pages:  # A worker cannot tell whether agents were able to reach the API.
            await self._runtime.external_gate.close_abandoned()
        await self._runtime.processes.recover()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._runtime.feed.close()
        self._app.app.state.preview_proxy.close()
        if self._watch_task:
            self._watch_task.cancel()
        await super().shutdown(sockets)

    def handle_exit(self, sig: int, frame: object) -> None:
        # Uvicorn's own handler raises the signal again, before the runtime has been closed.
        self.force_exit = self.should_exit
        self.should_exit = True
