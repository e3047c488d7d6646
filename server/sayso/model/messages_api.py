"""The provider for the Messages API, at Anthropic, a gateway or a local server."""

import json
import logging
import re
from collections.abc import AsyncIterator
from enum import Enum
from functools import partial
from typing import Any

import anthropic
import httpx2
import pydantic_core

from sayso.domain.errors import RunFailed
from sayso.domain.values import JsonObject
from sayso.model.capabilities import is_claude
from sayso.model.errors import ADDRESS_HELP, redact_key, translate_error
from sayso.model.protocol import Connection, Model, ModelBusy, Reply, Request, StreamListener
from sayso.model.servers import ServerReport, ask_server
from sayso.model.stream_parser import StreamParser
from sayso.model.transport import http_client

log = logging.getLogger(__name__)

_HOSTED_URL = "https://api.anthropic.com"
_CACHED = {"cache_control": {"type": "ephemeral"}}
_BEFORE_ADAPTIVE_THINKING = re.compile(r"claude-3|-4-[0-5]\b|-4-2025")


class Extra(Enum):
    """An option that not every server accepts. The value matches the server's refusal of it."""

    THINKING = r"adaptive|thinking(?![\s`]*(or|block))"
    CACHING = r"cache_control|caching"


async def _events(response: httpx2.Response) -> AsyncIterator[JsonObject]:
    """Yield the reply's events. The SDK would skip those that a gateway sends without a name."""
    if "application/json" in response.headers.get("content-type", ""):
        body = await response.aread()
        if body.lstrip().startswith(b"{"):  # Otherwise it is a stream with the wrong content type.
            yield json.loads(body)
            return
    async for event in anthropic.AsyncStream.raw_events(response):
        if event.data.lstrip().startswith("{"):
            yield {"type": event.event, **event.json()}
        elif event.event == "error":
            yield {"type": "error", "error": {"message": event.data}}
        elif event.event != "ping" and event.data.strip() not in ("", "[DONE]"):
            raise ValueError("an event is not a JSON object")


class MessagesApi(Model):
    """A client for one server that speaks the Messages API."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._refused: set[tuple[str, Extra]] = set()
        # The SDK adds /v1 itself, and many servers' docs print their address with it.
        url = (connection.url or _HOSTED_URL).rstrip("/").removesuffix("/v1")
        # A placeholder key keeps the SDK from finding one on disk and sending it to another server.
        # The run makes the retries, because it shows them to the user.
        try:
            self._client = anthropic.AsyncAnthropic(
                base_url=url,
                api_key=connection.key or "no-key",
                max_retries=0,
                http_client=http_client(),
            )
        except (ValueError, ImportError):  # The message could quote the proxy's password.
            help = "give ALL_PROXY, HTTP_PROXY and HTTPS_PROXY an http:// address, or unset them"
            problem = "The proxy that the server's variables name cannot be used."
            raise RunFailed(problem, help, code="model_refused") from None

    async def reply(self, request: Request, listener: StreamListener) -> Reply:
        while True:
            extras = set() if request.is_one_shot else self._extras(request.model)
            try:
                return await self._stream(request, extras, listener)
            except anthropic.APIStatusError as error:
                if not self._note_refusals(error, request.model, extras):
                    raise translate_error(error, request.model, self._connection) from None
            except (anthropic.APIConnectionError, httpx2.HTTPError) as error:
                host = self._client.base_url.netloc.decode()
                cause = redact_key(repr(error.__cause__ or error), self._connection.key)
                help = f"check that it is up, and {ADDRESS_HELP}: {cause}"
                raise ModelBusy(f"The connection to the model at {host} failed.", help) from None

    async def describe(self, model_id: str, *, load: bool) -> ServerReport:
        return await ask_server(self._fetch, model_id, load=load)

    async def _fetch(self, path: str, seconds: float, body: JsonObject | None = None) -> JsonObject:
        """Request another route of the server. The result is empty if it has no such route.

        Raises `ModelBusy` if the server cannot answer now.
        """
        send = self._client.get if body is None else partial(self._client.post, body=body)
        try:
            response = await send(path, cast_to=httpx2.Response, options={"timeout": seconds})
            answer = response.json()
        except anthropic.APIStatusError as error:
            if error.status_code in (502, 503, 504):
                raise ModelBusy("The model's server is not ready.") from None
            return {}
        except (anthropic.APIConnectionError, httpx2.HTTPError):
            raise ModelBusy("The model's server did not answer.") from None
        except ValueError:
            return {}
        return answer if isinstance(answer, dict) else {}

    async def close(self) -> None:
        await self._client.close()

    def _extras(self, model: str) -> set[Extra]:
        """Choose the options that sayso.yaml sets, or else Claude's, less any that were refused."""
        traits = self._connection.traits()
        thinks = is_claude(model) and not _BEFORE_ADAPTIVE_THINKING.search(model)
        choices = (
            (Extra.THINKING, traits.thinking, thinks),
            (Extra.CACHING, traits.prompt_caching, is_claude(model)),
        )
        return {
            extra
            for extra, setting, default in choices
            if (default if setting is None else setting) and (model, extra) not in self._refused
        }

    def _note_refusals(self, error: anthropic.APIStatusError, model: str, sent: set[Extra]) -> bool:
        """Remember the options that this error refuses. Return whether there were any."""
        if error.status_code not in (400, 422):
            return False
        refused = {extra for extra in sent if re.search(extra.value, error.message)}
        for extra in refused:
            log.info("The server of %s does not accept %s.", model, extra.name.lower())
            self._refused.add((model, extra))
        return bool(refused)

    async def _stream(
        self, request: Request, extras: set[Extra], listener: StreamListener
    ) -> Reply:
        parser = StreamParser(listener)
        # `messages.create` would walk the whole history again, and make a model of each event.
        stream = await self._client.post(
            "/v1/messages",
            cast_to=object,
            content=pydantic_core.to_json({**self._body(request, extras), "stream": True}),
            options={"headers": {"content-type": "application/json"}},
            stream=True,
            stream_cls=anthropic.AsyncStream[object],
        )
        async with stream:
            if "text/html" in stream.response.headers.get("content-type", ""):
                problem = "The model's address answered with a web page, not the Messages API."
                raise RunFailed(problem, f"check {ADDRESS_HELP}", code="model_refused")
            try:
                async for event in _events(stream.response):
                    if event.get("type") == "error" or event.get("error"):
                        raise anthropic.APIStatusError(
                            str(event), response=stream.response, body=event
                        )
                    parser.add(event)
                return parser.finish()
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                problem = "The model's server sent a reply that could not be read."
                raise ModelBusy(
                    problem, f"check that it speaks the Messages API ({error!r})"
                ) from None

    def _body(self, request: Request, extras: set[Extra]) -> dict[str, Any]:
        messages = request.messages
        body: dict[str, Any] = {
            "model": request.model,
            "max_tokens": request.max_tokens,
            "system": [{"type": "text", "text": request.system}],
            "messages": messages,
        }
        if request.tools:
            body["tools"] = request.tools
        if Extra.THINKING in extras:
            body["thinking"] = {"type": "adaptive", "display": "summarized"}
        if Extra.CACHING in extras:
            # More gateways accept `cache_control` on blocks than at the top level.
            *earlier, last = messages
            marked = [*last["content"][:-1], last["content"][-1] | _CACHED]
            body["messages"] = [*earlier, {**last, "content": marked}]
            body["system"][0] |= _CACHED
        return body
