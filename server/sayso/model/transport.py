"""Carries the SDK's requests over aiohttp, which reads a stream with much less work than httpx2.

The SDK has such a transport too. But its errors can quote the key, it refuses an address with a
password, and it waits for ever on a reply that stops being HTTP.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from types import SimpleNamespace
from urllib.request import getproxies
from weakref import WeakSet

import aiohttp
import anthropic
import httpx2
from aiohttp.http import HttpProcessingError
from yarl import URL

_HEADERS, _HEADER_BYTES = 1_000, 100_000
_WATCH_SECONDS = 0.5
_HUNG_UP = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionResetError)
_PROBES = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 60, "TCP_KEEPCNT": 5}


def http_client() -> httpx2.AsyncClient:
    """Proxies are left to the SDK, which knows their kinds and their exceptions."""
    if getproxies().keys() & {"http", "https", "all"}:
        return anthropic.DefaultAsyncHttpxClient()
    return anthropic.DefaultAsyncHttpxClient(transport=_Direct())


class _Direct(httpx2.AsyncBaseTransport):
    def __init__(self) -> None:
        self._tls = httpx2.create_ssl_context()
        self._tls.set_alpn_protocols(["http/1.1"])
        self._responses = WeakSet[aiohttp.ClientResponse]()

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        """It needs the event loop, and this transport is made in a thread."""
        limits, trace = anthropic.DEFAULT_CONNECTION_LIMITS, aiohttp.TraceConfig()
        trace.on_connection_reuseconn.append(_note_reuse)
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                ssl=self._tls,
                limit=limits.max_connections or 0,
                keepalive_timeout=limits.keepalive_expiry,
                socket_factory=_probed_socket,
            ),
            trace_configs=[trace],
            response_class=_Response,
            max_headers=_HEADERS,
            max_field_size=_HEADER_BYTES,
            # Cookies, compression and redirects are the client's work.
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        seconds = request.extensions["timeout"]
        with _plain_errors():
            # aiohttp has no limit for sending.
            async with asyncio.timeout(seconds["write"] + seconds["read"]):
                try:
                    response = await self._send(request, reuse := SimpleNamespace(happened=False))
                except _HUNG_UP:
                    if self._session.closed or not reuse.happened:
                        raise
                    # llama.cpp closes a connection just after a reply, without saying that it will.
                    response = await self._send(request, reuse)
        self._responses.add(response)
        return httpx2.Response(
            response.status, headers=response.raw_headers, stream=_Body(response)
        )

    async def _send(
        self, request: httpx2.Request, reuse: SimpleNamespace
    ) -> aiohttp.ClientResponse:
        seconds = request.extensions["timeout"]
        return await self._session.request(
            request.method,
            # A password is in a header by now.
            URL(str(request.url.copy_with(userinfo=b"")), encoded=True),
            headers=request.headers.multi_items(),
            data=await request.aread(),
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(connect=seconds["connect"], sock_read=seconds["read"]),
            trace_request_ctx=reuse,
        )

    async def aclose(self) -> None:
        for response in list(self._responses):
            response.close()
        with suppress(TimeoutError):  # it waits for a request that its server does not read
            await asyncio.wait_for(self._session.close(), 1)


class _Response(aiohttp.ClientResponse):
    def close(self) -> None:
        """A gentle close would send the rest of a stopped request, which would then be billed."""
        if self.connection and self.connection.transport:
            self.connection.transport.abort()
        super().close()


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self._watching = asyncio.create_task(self._watch())

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _plain_errors():
            async for chunk in self._response.content.iter_any():
                yield chunk

    async def aclose(self) -> None:
        self._watching.cancel()
        self._response.close()

    async def _watch(self) -> None:
        """At a malformed chunk, aiohttp hangs up and drops its time-out, but wakes no reader."""
        while (connection := self._response.connection) and connection.protocol is not None:
            if isinstance(fault := connection.protocol.exception(), HttpProcessingError):
                self._response.content.set_exception(fault)
                return
            await asyncio.sleep(_WATCH_SECONDS)


async def _note_reuse(_session: object, context: SimpleNamespace, _details: object) -> None:
    context.trace_request_ctx.happened = True


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Some of aiohttp's errors hold the request or quote the reply, and either may have the key."""
    try:
        yield
    except TimeoutError as error:
        raise httpx2.TimeoutException(str(error) or "The request was not read in time.") from None
    except (aiohttp.ClientResponseError, HttpProcessingError) as error:
        raise httpx2.RemoteProtocolError(error.message.partition("\n")[0].rstrip(":")) from None
    except aiohttp.ServerDisconnectedError:
        raise httpx2.RemoteProtocolError("The server hung up without a reply.") from None
    except aiohttp.ClientError as error:
        raise httpx2.NetworkError(str(error)) from None


def _probed_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """Probes keep a router from forgetting the connection while a model reads a long prompt."""
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _PROBES.items():
        with suppress(AttributeError):  # each system has some of the names
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return made
