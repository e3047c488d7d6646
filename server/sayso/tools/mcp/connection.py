"""Keeps one MCP server connected. A single task opens and closes it, as the SDK requires."""

import asyncio
import contextlib
import contextvars
import importlib
import logging
import math
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from enum import StrEnum
from typing import TYPE_CHECKING

import anyio

from sayso.config.environment import Environment
from sayso.config.mcp import ServerLaunch, Transport
from sayso.domain.causes import describe_cause
from sayso.domain.errors import SaysoError
from sayso.domain.values import JsonObject, storable
from sayso.store.database import Database
from sayso.tools.base import ToolFailed
from sayso.tools.mcp.errors import (
    MoreScopesNeeded,
    RequestFailed,
    RequestRejected,
    SessionLost,
    SignInNeeded,
)
from sayso.tools.mcp.listing import ListedTool
from sayso.tools.mcp.pins import Pins

if TYPE_CHECKING:
    from sayso.tools.mcp.oauth import OAuthSignIn
    from sayso.tools.mcp.session import Elicit, McpSession

log = logging.getLogger(__name__)

CONNECT_SECONDS = 60  # npx and uvx may have to download the server first.
_LIST_SECONDS = 20
_BUSY_SECONDS = 600
_LATE_FORM_SECONDS = 30
_CHECK_SECONDS = 60
_MAX_BACKOFF = 60
_LOG_TAIL_CHARS = 600
# The protocol has a client try the older SSE transport after these replies to its first POST.
_POST_REFUSED = re.compile(rb"HTTP 40[045] ")


class State(StrEnum):
    """The state of the connection to an MCP server."""

    CONNECTING = "connecting"
    CONNECTED = "connected"
    FAILED = "failed"
    NEEDS_SIGN_IN = "needs_sign_in"
    DISABLED = "disabled"
    # Only a project's servers can be in these two states.
    NOT_TRUSTED = "not_trusted"
    NOT_STARTED = "not_started"


class Connection:
    """The connection to one server. It checks the server's health, and retries with backoff."""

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
        self.transport = launch.transport
        """The transport that last worked, or else the configured one."""
        self.pins = Pins(database, scope + name)
        self.state = State.CONNECTING
        self.last_error: str | None = None
        self.tools: list[ListedTool] = []
        """The last list. It is kept while the server is down, so that the prompt stays the same."""
        self.instructions = ""
        """The server's last instructions, which are kept for the same reason."""
        self.sign_in: OAuthSignIn | None = None
        self.started = time.monotonic()
        self.first_attempt = asyncio.Event()

        self._database = database
        self._environment = environment
        self._session: McpSession | None = None
        self._calls: list[Elicit] = []
        """The form handler of each call in flight."""
        self._form_lock = asyncio.Lock()
        self._abandoned_until = 0.0
        """Until then, a form may belong to a call that was cancelled."""
        self._server_log = bytearray()
        """The tail of the server's stderr and HTTP statuses, which is quoted in errors."""
        self._attempt = self.first_attempt
        """Set when the current attempt to connect succeeds or fails, and then replaced."""
        self._wake = asyncio.Event()
        self._has_new_tools = False
        """Whether the server has announced a change since its tools were last listed."""
        self._cancel_scope = anyio.CancelScope()
        # The task outlives the run that starts it, so it must not inherit that run's lease fence.
        self.task = asyncio.create_task(self._keep_connected(), context=contextvars.Context())

    def close(self) -> None:
        """Begin to close; `task` ends when that is done. A plain cancel could leak the process."""
        self._cancel_scope.cancel()

    def reconnect(self) -> None:
        self._session = None
        self.state = State.CONNECTING
        self._wake.set()

    async def refresh(self) -> None:
        """List the tools again. This detects a dead server or lost session before a call."""
        if session := self._session:
            with contextlib.suppress(RequestFailed):
                await self._check(session)
                return
        if self._session is None and not self.task.done():
            self._wake.set()
            await self._attempt.wait()
        if self._session is None or self._session is session:
            problem = f"The MCP server `{self.name}` is not available, so the call was not sent."
            raise ToolFailed(f"{problem} {self.last_error or ''}".strip())

    @contextlib.contextmanager
    def calling(self, elicit: "Elicit") -> Iterator["McpSession"]:
        """Yield the session for one call. A failure says whether the call may have taken effect."""
        if (session := self._session) is None:
            raise ToolFailed(f"The MCP server `{self.name}` went away, so the call was not sent.")
        self._calls.append(elicit)
        self._server_log.clear()
        try:
            yield session
        except SessionLost as error:
            problem = self._drop_session(session, error)
            if isinstance(error, SignInNeeded):
                raise
            unknown = "The call was not sent again, and whether it took effect is unknown."
            raise ToolFailed(f"{unknown} {problem}") from None
        except RequestFailed as error:
            problem = self.explain(error)
            if not isinstance(error, RequestRejected):
                problem = f"The call may have taken effect. {problem}"
            raise ToolFailed(problem) from None
        except asyncio.CancelledError:
            if not self._form_lock.locked():
                self._abandoned_until = time.monotonic() + _LATE_FORM_SECONDS
            raise
        finally:
            self._calls.remove(elicit)
            if self._has_new_tools:  # The monitor lists nothing while a call runs.
                self._wake.set()

    async def _keep_connected(self) -> None:
        backoff = 1
        try:
            with self._cancel_scope:
                await asyncio.to_thread(self._load_sdk)
                while True:
                    began = time.monotonic()
                    attempt = self._attempt
                    try:
                        await self._connect()
                    except Exception as error:
                        self._fail(error, was_up=attempt.is_set())
                    if time.monotonic() - began > _MAX_BACKOFF * 2:
                        backoff = 1
                    await self._sleep(backoff)
                    backoff = min(backoff * 2, _MAX_BACKOFF)
        finally:
            self._session = None
            self._attempt.set()

    def _load_sdk(self) -> None:
        for module in ("session", "transports", "oauth"):
            importlib.import_module(f"{__package__}.{module}")

    async def _connect(self) -> None:
        from sayso.tools.mcp.oauth import OAuthSignIn

        has_own_login = any(name.lower() == "authorization" for name in self.launch.headers)
        if self.launch.url and not has_own_login and self.sign_in is None:
            self.sign_in = OAuthSignIn(self._database, self.name, self.launch)

        attempt = self._attempt
        transport = self.launch.transport
        try:
            await self._serve(transport, old_protocol=transport is Transport.SSE)
        except (SessionLost, RequestFailed) as error:
            if attempt.is_set():
                raise
            if transport is Transport.STDIO and isinstance(error, SessionLost):
                # Some old servers exit when they are asked which protocol they speak.
                await self._serve(transport, old_protocol=True)
            elif self.launch.may_be_sse and _POST_REFUSED.search(self._server_log):
                await self._serve_over_sse(error)
            else:
                raise

    async def _serve_over_sse(self, http_error: SaysoError) -> None:
        """Try the older transport. If that does not connect either, raise the first error."""
        attempt = self._attempt
        http_log = self._server_log.copy()
        try:
            await self._serve(Transport.SSE, old_protocol=True)
        except (SaysoError, TimeoutError) as error:
            if attempt.is_set() or isinstance(error, SignInNeeded):
                raise
            self._server_log = http_log
            raise http_error from None

    async def _serve(self, transport: Transport, *, old_protocol: bool) -> None:
        from sayso.tools.mcp.session import open_session
        from sayso.tools.mcp.transports import open_streams

        self._server_log.clear()
        auth = self.sign_in.auth if self.sign_in else None
        launch = replace(self.launch, transport=transport)
        opening = open_session(
            open_streams(launch, self._environment.variables, auth, self._add_log),
            old_protocol=old_protocol,
            elicit=self._elicit,
            tools_changed=self._on_tools_changed,
            add_log=self._add_log,
        )
        with anyio.fail_after(CONNECT_SECONDS) as timeout:
            async with opening as session:
                self.instructions = self.launch.redact(session.instructions)
                await self._store_tools(await session.tools())
                timeout.deadline = math.inf
                self._session = session
                self.transport = transport
                self._abandoned_until = 0
                self._end_attempt(State.CONNECTED)
                if self._has_new_tools:
                    self._wake.set()
                await self._monitor(session)
                timeout.deadline = anyio.current_time() + 5  # A hung server would block the close.

    async def _monitor(self, session: "McpSession") -> None:
        """Check the server at intervals, until this session is dropped."""
        while self._session is session:
            await self._sleep(_CHECK_SECONDS)
            if self._session is not session:
                self._wake.set()  # A reconnect was requested, so skip the backoff.
            elif not self._calls:  # A server that does one thing at a time seems dead while busy.
                with contextlib.suppress(RequestFailed):
                    await self._check(session)

    def _on_tools_changed(self) -> None:
        self._has_new_tools = True
        self._wake.set()

    async def _check(self, session: "McpSession") -> None:
        self._has_new_tools = False
        try:
            # A server that does one thing at a time lists its tools after the running call.
            with anyio.fail_after(_BUSY_SECONDS if self._calls else _LIST_SECONDS):
                tools = await session.tools()
        except TimeoutError:
            error = RequestFailed("The server did not list its tools in time.")
            self.last_error = str(error) if self._calls else self._drop_session(session, error)
            raise error from None
        except RequestFailed as error:
            # Dropping a session that still works would end the calls in flight.
            keep = self._calls and not isinstance(error, SessionLost)
            self.last_error = self.explain(error) if keep else self._drop_session(session, error)
            raise
        await self._store_tools(tools)

    async def _store_tools(self, tools: list[ListedTool]) -> None:
        unique = list({tool.name: tool for tool in tools}.values())
        await self.pins.pin_new(unique)
        if unique != self.tools:  # The old objects hold their cached schemas.
            self.tools = unique

    async def _elicit(self, params: JsonObject) -> JsonObject | None:
        # The older protocol does not say which call a request belongs to, and a guess could put
        # one conversation's question into another.
        if len(self._calls) != 1 or time.monotonic() < self._abandoned_until:
            return None
        elicit = self._calls[0]
        async with self._form_lock:
            if elicit not in self._calls:
                return None
            return await elicit(params)

    def _drop_session(self, session: "McpSession", error: Exception) -> str:
        self._keep_challenge(error)
        problem = self.explain(error)
        if self._session is session:
            self.last_error = problem
            self.reconnect()
        return problem

    def _keep_challenge(self, error: Exception) -> None:
        if self.sign_in and isinstance(error, MoreScopesNeeded):
            self.sign_in.scope_challenge = error.challenge

    def _fail(self, error: Exception, *, was_up: bool) -> None:
        self._keep_challenge(error)
        self._session = None
        if (problem := self.explain(error)) != self.last_error:
            log.warning("MCP server %s: %s", self.name, problem)
        self.last_error = problem
        state = State.NEEDS_SIGN_IN if isinstance(error, SignInNeeded) else State.FAILED
        if was_up:
            self.state = state  # This attempt has ended, so waiters want the next one.
        else:
            self._end_attempt(state)

    def _end_attempt(self, state: State) -> None:
        """End an attempt to connect, and wake the tasks that wait for it."""
        self.state = state
        self._wake.clear()
        self._attempt.set()
        self._attempt = asyncio.Event()

    def explain(self, error: Exception) -> str:
        """Describe an error, with the server's last output and without its credentials."""
        if isinstance(error, TimeoutError):
            error = RequestFailed(f"The server did not answer within {CONNECT_SECONDS} s.")
        problem = str(error) if isinstance(error, SaysoError) else f"{describe_cause(error)}."
        output = self.launch.redact(self._server_log.decode(errors="replace"))
        tail = output.strip()[-_LOG_TAIL_CHARS:]
        if tail and not isinstance(error, SignInNeeded):
            problem += f"\nLast from the server: {tail}"
        return storable(self.launch.redact(problem))

    def _add_log(self, data: bytes) -> None:
        if not self._server_log.endswith(data):
            self._server_log += data
            del self._server_log[: -8 * _LOG_TAIL_CHARS]  # A secret must be whole to be redacted.

    async def _sleep(self, seconds: float) -> None:
        with anyio.move_on_after(seconds):
            await self._wake.wait()
        self._wake.clear()
