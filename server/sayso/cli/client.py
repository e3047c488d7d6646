"""The HTTP client that `sayso run` and `sayso approvals` use."""

import asyncio
import contextlib
import json
import os
from collections.abc import AsyncIterator
from typing import Any

import click
import httpx2

from sayso.config.fields import LOOPBACK, is_web_address
from sayso.domain.errors import Invalid, SaysoError
from sayso.domain.values import JsonObject

_RETRY_SECONDS = 1
_UNAVAILABLE = (502, 503, 504)


class Client:
    """A client of one server's API, over TCP or a Unix socket."""

    def __init__(self, url: str, token: str, socket: str | None = None) -> None:
        transport = httpx2.AsyncHTTPTransport(uds=socket) if socket else None
        self._url = url
        self._http = httpx2.AsyncClient(
            base_url=f"{url.rstrip('/')}/api",
            headers={"authorization": f"Bearer {token}"},
            transport=transport,
            trust_env=not socket and httpx2.URL(url).host not in LOOPBACK,
            timeout=60,
        )
        self.retries = False
        """Whether to retry while the server is unreachable, as it is during a restart."""

    @classmethod
    def at(cls, url: str) -> "Client":
        """Return a client of the server at `url`, with the token in SAYSO_TOKEN."""
        if not is_web_address(url):
            raise Invalid(f"`{url}` is not a web address.", "write it like http://127.0.0.1:8420")
        token = os.environ.get("SAYSO_TOKEN", "").strip()
        if not (token and token.isascii() and token.isprintable()):
            raise Invalid("SAYSO_TOKEN holds no token.", "make one with `sayso token`, and set it")
        return cls(url, token)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def call(self, method: str, path: str, body: object = None, **options: Any) -> JsonObject:
        """Send a request and return its JSON response, or raise the API's error."""
        has_warned = False
        while True:
            with contextlib.suppress(httpx2.TransportError):
                response = await self._http.request(method, path, json=body, **options)
                is_from_sayso = "json" in response.headers.get("content-type", "")
                if response.status_code not in _UNAVAILABLE or (is_from_sayso and not self.retries):
                    return self._parse(response)
            if not self.retries:
                raise SaysoError(
                    f"The server at {self._url} cannot be reached.", "check that it is running"
                )
            if not has_warned:
                click.echo("The server is away. Waiting for it.", err=True)
            has_warned = True
            await asyncio.sleep(_RETRY_SECONDS)

    def _parse(self, response: httpx2.Response) -> JsonObject:
        try:
            reply = {} if response.status_code == 204 else dict(response.json())
            if response.is_success:
                return reply
            raise SaysoError(reply["detail"], code=reply["code"])
        except (ValueError, TypeError, KeyError):
            problem = (
                f"{self._url} answered with status {response.status_code}, and not as Sayso does."
            )
            raise SaysoError(problem, "check --server") from None

    async def items(self, path: str, **filters: str) -> list[JsonObject]:
        """Return the items of every page of a list."""
        found = []
        while True:
            page = await self.call("GET", path, params=filters)
            found += page["items"]
            if not page["next"]:
                return found
            filters["cursor"] = page["next"]

    async def events(self, conversation_id: str) -> AsyncIterator[JsonObject]:
        """Yield a conversation's events from the start, and resume after a lost connection."""
        path = f"/conversations/{conversation_id}/events"
        after = 0
        while True:
            with contextlib.suppress(httpx2.TransportError):
                async with self._http.stream("GET", path, params={"after": after}) as response:
                    async for line in response.aiter_lines():
                        if line.startswith("data: "):
                            event = json.loads(line.removeprefix("data: "))
                            yield event
                            after = event.get("id", after)
            await asyncio.sleep(_RETRY_SECONDS)
