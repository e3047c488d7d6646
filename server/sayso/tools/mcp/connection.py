"""Keeps one MCP server connected. A single task opens and closes it, as the SDK requires."""

import asyncio
import contextlib
import contextvars
import importlib
import logging
import math
import time
from collections.abc import Iterator
from enum import StrEnum
from typing import TYPE_CHECKING

import anyio

from sayso.config.environment import Environment
from sayso.config.mcp import ServerLaunch, Transport
from sayso.domain.errors import SaysoError
from sayso.domain.values import JsonObject, storable
from sayso.store.database import Database
from sayso.tools.base import ToolFailed
from sayso.tools.mcp.errors import LinkFailed, LinkLost, Rejected, SignInNeeded
from sayso.tools.mcp.listing import Listed
from sayso.tools.mcp.pins import Pins

if TYPE_CHECKING:
    from sayso.tools.mcp.oauth import OAuthSignIn
    from sayso.tools.mcp.session import Elicit, Link

log = logging.getLogger(__name__)

CONNECT_SECONDS = 60  # npx and uvx may have to download the server first
_LIST_SECONDS = 20
_BUSY_SECONDS = 600
_LATE_FORM_SECONDS = 30
_CHECK_SECONDS = 60
_LONGEST_PAUSE = 60
_NOTE_BYTES = 600


class ConnectionState(StrEnum):
    CONNECTING = "connecting"
    CONNECTED = "connected"
    FAILED = "failed"
    NEEDS_SIGN_IN = "needs_sign_in"
    DISABLED = "disabled"


class Connection:
    def __init__(
        self,
        name: str,
        launch: ServerLaunch,
        database: Database,
        environment: Environment,
        scope: str,
    ) -> None:
        self.name = name
        self.launch = launch
        self.pins = Pins(database, scope + name)
        self.state = ConnectionState.CONNECTING
        self.last_error: str | None = None
        self.tools: list[Listed] = []
        """As last listed. Kept while the server is down, so that the prompt holds still."""
        self.instructions = ""
        """What the server last said about using its tools. Kept in the same way."""
        self.sign_in: OAuthSignIn | None = None
        self.started = time.monotonic()
        self.tried = asyncio.Event()

        self._database = database
        self._environment = environment
        self._link: Link | None = None
        self._calls: list[Elicit] = []
        self._one_form = asyncio.Lock()
        self._abandoned_until = 0.0
        """Until then, a form may belong to a call that was cancelled."""
        self._notes = bytearray()
        self._outcome = self.tried
        self._wake = asyncio.Event()
        self._scope = anyio.CancelScope()
        # It outlasts the run that happens to start it, and must not carry that run's fence.
        self.task = asyncio.create_task(self._keep(), context=contextvars.Context())

    def close(self) -> None:
        """Begin to close; `task` ends when that is done. A plain cancel could leak the process."""
        self._scope.cancel()

    def reconnect(self) -> None:
        self._link, self.state = None, ConnectionState.CONNECTING
        self._wake.set()

    async def refresh(self) -> None:
        """List the tools anew. This finds a dead server or a lost session before a call is sent."""
        if link := self._link:
            with contextlib.suppress(LinkFailed):
                await self._check(link)
                return
        if self._link is None and not self.task.done():
            self._wake.set()
            await self._outcome.wait()
        if self._link is None or self._link is link:
            problem = f"The MCP server `{self.name}` is not available, so the call was not sent."
            raise ToolFailed(f"{problem} {self.last_error or ''}".strip())

    @contextlib.contextmanager
    def calling(self, elicit: "Elicit") -> Iterator["Link"]:
        if (link := self._link) is None:
            raise ToolFailed(f"The MCP server `{self.name}` went away, so the call was not sent.")
        self._calls.append(elicit)
        self._notes.clear()
        try:
            yield link
        except LinkLost as error:
            problem = self._lose(link, error)
            if isinstance(error, SignInNeeded):
                raise
            unknown = "The call was not sent again, and whether it took effect is unknown."
            raise ToolFailed(f"{unknown} {problem}") from None
        except LinkFailed as error:
            doubt = "" if isinstance(error, Rejected) else "The call may have taken effect. "
            raise ToolFailed(doubt + self.explain(error)) from None
        except asyncio.CancelledError:
            if not self._one_form.locked():
                self._abandoned_until = time.monotonic() + _LATE_FORM_SECONDS
            raise
        finally:
            self._calls.remove(elicit)

    async def _keep(self) -> None:
        pause = 1
        try:
            with self._scope:
                await asyncio.to_thread(self._load_sdk)
                while True:
                    began, outcome = time.monotonic(), self._outcome
                    try:
                        await self._connect()
                    except Exception as error:
                        self._fail(error, was_up=outcome.is_set())
                    pause = 1 if time.monotonic() - began > _LONGEST_PAUSE * 2 else pause
                    await self._sleep(pause)
                    pause = min(pause * 2, _LONGEST_PAUSE)
        finally:
            self._link = None
            self._outcome.set()

    def _load_sdk(self) -> None:
        for module in ("session", "transports", "oauth"):
            importlib.import_module(f"{__package__}.{module}")

    async def _connect(self) -> None:
        from sayso.tools.mcp.oauth import OAuthSignIn

        has_own_login = any(name.lower() == "authorization" for name in self.launch.headers)
        if self.launch.url and not has_own_login and self.sign_in is None:
            self.sign_in = OAuthSignIn(self._database, self.name, self.launch)

        outcome = self._outcome
        try:
            await self._serve(old_protocol=self.launch.transport is Transport.SSE)
        except LinkLost:
            if outcome.is_set() or self.launch.transport is not Transport.STDIO:
                raise
            # Some old servers exit when they are asked which protocol they speak.
            await self._serve(old_protocol=True)

    async def _serve(self, *, old_protocol: bool) -> None:
        from sayso.tools.mcp.session import open_link
        from sayso.tools.mcp.transports import streams

        self._notes.clear()
        auth = self.sign_in.auth if self.sign_in else None
        opening = open_link(
            streams(self.launch, self._environment.variables, auth, self._note),
            old_protocol=old_protocol,
            elicit=self._elicit,
            tools_changed=self._wake.set,
            note=self._note,
        )
        with anyio.fail_after(CONNECT_SECONDS) as limit:
            async with opening as link:
                self.instructions = self.launch.redact(link.instructions)
                await self._take(await link.tools())
                limit.deadline = math.inf
                self._link, self._abandoned_until = link, 0
                self._announce(ConnectionState.CONNECTED)
                while self._link is link:
                    await self._sleep(_CHECK_SECONDS)
                    # A server that does one thing at a time would seem dead while it works.
                    if self._link is link and not self._calls:
                        with contextlib.suppress(LinkFailed):
                            await self._check(link)
                    elif self._link is not link:
                        self._wake.set()  # someone wants the next attempt now
                limit.deadline = anyio.current_time() + 5  # a hung server never answers a goodbye

    async def _check(self, link: "Link") -> None:
        try:
            # A server that does one thing at a time lists its tools after the running call.
            with anyio.fail_after(_BUSY_SECONDS if self._calls else _LIST_SECONDS):
                tools = await link.tools()
        except TimeoutError:
            error = LinkFailed("The server did not list its tools in time.")
            self.last_error = str(error) if self._calls else self._lose(link, error)
            raise error from None
        except LinkFailed as error:
            spared = self._calls and not isinstance(error, LinkLost)  # closing would end them
            self.last_error = self.explain(error) if spared else self._lose(link, error)
            raise
        await self._take(tools)

    async def _take(self, tools: list[Listed]) -> None:
        unique = list({tool.name: tool for tool in tools}.values())
        await self.pins.pin_new(unique)
        if unique != self.tools:
            self.tools = unique

    async def _elicit(self, params: JsonObject) -> JsonObject | None:
        # The older protocol does not say which call a request belongs to, and a guess could put
        # one conversation's question into another.
        if len(self._calls) != 1 or time.monotonic() < self._abandoned_until:
            return None
        elicit = self._calls[0]
        async with self._one_form:
            if elicit not in self._calls:
                return None
            return await elicit(params)

    def _lose(self, link: "Link", error: Exception) -> str:
        problem = self.explain(error)
        if self._link is link:
            self.last_error = problem
            self.reconnect()
        return problem

    def _fail(self, error: Exception, *, was_up: bool) -> None:
        self._link = None
        if (problem := self.explain(error)) != self.last_error:
            log.warning("MCP server %s: %s", self.name, problem)
        self.last_error = problem
        state = (
            ConnectionState.NEEDS_SIGN_IN
            if isinstance(error, SignInNeeded)
            else ConnectionState.FAILED
        )
        if was_up:
            self.state = state  # whoever waits is waiting for the next attempt
        else:
            self._announce(state)

    def _announce(self, state: ConnectionState) -> None:
        """End an attempt, and release those who wait for one."""
        self.state = state
        self._wake.clear()
        self._outcome.set()
        self._outcome = asyncio.Event()

    def explain(self, error: Exception) -> str:
        """The error, with the server's last output and without its credentials."""
        if isinstance(error, TimeoutError):
            error = LinkFailed(f"The server did not answer within {CONNECT_SECONDS} s.")
        problem = str(error) if isinstance(error, SaysoError) else repr(error)
        notes = self.launch.redact(self._notes.decode(errors="replace")).strip()[-_NOTE_BYTES:]
        if notes and not isinstance(error, SignInNeeded):
            problem += f"\nLast from the server: {notes}"
        return storable(self.launch.redact(problem))

    def _note(self, data: bytes) -> None:
        if not self._notes.endswith(data):
            self._notes += data
            del self._notes[: -8 * _NOTE_BYTES]  # room for a whole secret, so that it can be hidden

    async def _sleep(self, seconds: float) -> None:
        with anyio.move_on_after(seconds):
            await self._wake.wait()
        self._wake.clear()
