"""The models that this server can reach, by name."""

import asyncio
import contextlib
import sys
from typing import TYPE_CHECKING

from sayso.config.environment import Environment
from sayso.config.operator import ModelTraits, NamedModel, OperatorConfig
from sayso.config.watched import WatchedFile
from sayso.domain.errors import ConfigError, RunFailed
from sayso.domain.gc_tuning import gc_frozen_after
from sayso.metrics import Metrics
from sayso.model import demo
from sayso.model.capabilities import Capabilities
from sayso.model.endpoint import Endpoint
from sayso.model.protocol import Reply, Request, StreamListener
from sayso.model.servers import ServerReport

if TYPE_CHECKING:
    from sayso.model.messages_api import MessagesApi


_CLIENT = "sayso.model.messages_api"
_KEY = "ANTHROPIC_API_KEY"
ONE_SHOT_TOKENS = 2_048


def _is_anthropics(url: str | None) -> bool:
    return url is None or "//api.anthropic.com" in url


class ModelRegistry:
    def __init__(
        self,
        environment: Environment,
        config: WatchedFile[OperatorConfig],
        metrics: Metrics | None = None,
    ) -> None:
        self._metrics = metrics or Metrics()
        self._environment = environment
        self._config = config
        self._url = environment.model_url
        self._chosen = environment.get("SAYSO_MODEL")
        self._apis: dict[tuple[str | None, ...], asyncio.Task[MessagesApi]] = {}
        self._endpoints: dict[tuple[MessagesApi, str], Endpoint] = {}
        environment.secret(_KEY)  # a key that cannot be sent stops the start

    @property
    def connected(self) -> bool:
        return self._is_connected(self.default)

    @property
    def default(self) -> str:
        return self._chosen or self._config.current.model.name

    def fast_model_for(self, model: str) -> str:
        """Without a setting, a conversation's words go to no model but its own."""
        return self._config.current.model.fast or model

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys((self.default, *self._config.current.models)))

    @property
    def retries(self) -> int:
        return self._config.current.model.retries

    async def capabilities(self, model: str, *, load: bool = True) -> Capabilities:
        """What the model can take. Without `load`, the answer is quick but may lack the window."""
        if model == demo.NAME or not self._is_connected(model):
            return Capabilities.of(self._id(model), self._traits(model), ServerReport())
        return await (await self._endpoint(model)).capabilities(self._traits(model), load=load)

    async def one_shot(
        self, model: str, system: str, question: str, max_tokens: int = ONE_SHOT_TOKENS
    ) -> Reply:
        """One short exchange, outside any conversation."""
        if model == demo.NAME:
            raise RunFailed("The demo model is not a language model.", code="no_model")
        messages = [{"role": "user", "content": [{"type": "text", "text": question}]}]
        request = Request(model, system, [], messages, is_one_shot=True, max_tokens=max_tokens)
        return await self.reply(request, lambda *_: None)

    async def ask(self, model: str, system: str, question: str) -> str:
        """Empty unless the answer is whole."""
        reply = await self.one_shot(model, system, question)
        return reply.text if reply.is_complete else ""

    async def reply(self, request: Request, listener: StreamListener) -> Reply:
        if request.model == demo.NAME:
            return await demo.DemoModel().reply(request, listener)
        if not self._is_connected(request.model):
            raise self._not_connected(request.model)
        endpoint = await self._endpoint(request.model)
        with self._metrics.replies.time():
            reply = await endpoint.reply(request, self._traits(request.model), listener)
        for name, count in vars(reply.usage).items():
            self._metrics.tokens.labels(name.removesuffix("_tokens")).inc(max(count, 0))
        return reply

    def warm_up(self) -> None:
        """Load the SDK in the background, so that the first message need not wait for it."""
        if self.connected:
            self._client(self.default)

    async def close(self) -> None:
        for api in self._apis.values():
            with contextlib.suppress(RunFailed):  # it could not be made
                await (await api).close()

    def _named(self, model: str) -> NamedModel | None:
        return self._config.current.models.get(model)

    def _id(self, model: str) -> str:
        return named.id if (named := self._named(model)) and named.id else model

    def _traits(self, model: str | None) -> ModelTraits:
        return self._named(model or "") or self._config.current.model

    def _place(self, model: str) -> tuple[str | None, str | None]:
        """Its address, and the variable with its key. The usual key goes to no other address."""
        named = self._named(model) or NamedModel()
        if named.url:
            return named.url.rstrip("/").removesuffix("/v1"), named.key_env
        return self._url, named.key_env or _KEY

    def _is_connected(self, model: str) -> bool:
        """Anthropic's own address needs a key. Any other is taken at its word."""
        url, key_name = self._place(model)
        may_go_without = not _is_anthropics(url)
        has_key = key_name is not None and self._environment.get(key_name) is not None
        return has_key or (may_go_without and not (self._named(model) or NamedModel()).key_env)

    def _not_connected(self, model: str) -> RunFailed:
        if (key_name := self._place(model)[1]) != _KEY:
            help = f"set {key_name or 'its key_env'}, restart Sayso and retry"
            return RunFailed(f"The model `{model}` has no key.", help, code="no_model")
        help = (
            "set ANTHROPIC_API_KEY, or ANTHROPIC_BASE_URL for a local server, restart Sayso "
            f"and retry; or choose the model `{demo.NAME}`"
        )
        return RunFailed("No model is connected.", help, code="no_model")

    async def _endpoint(self, model: str) -> Endpoint:
        api, id = await asyncio.shield(self._client(model)), self._id(model)
        if (api, id) not in self._endpoints:
            is_anthropics = _is_anthropics(self._place(model)[0])
            self._endpoints[api, id] = Endpoint(api, id, is_anthropics=is_anthropics)
        return self._endpoints[api, id]

    def _client(self, model: str) -> "asyncio.Task[MessagesApi]":
        (url, key_name), name = self._place(model), model if self._named(model) else None
        if (name, url, key_name) not in self._apis:
            try:
                key = self._environment.secret(key_name) if key_name else None
            except ConfigError as error:
                raise RunFailed(error.problem, error.help, code="no_model") from None
            loading = asyncio.to_thread(self._load, name, url, key, key_name or "its key_env")
            self._apis[name, url, key_name] = asyncio.create_task(loading)
        return self._apis[name, url, key_name]

    def _load(
        self, name: str | None, url: str | None, key: str | None, key_name: str
    ) -> "MessagesApi":
        # The SDK takes longer to import than all the rest, so the start does not wait for it.
        with contextlib.nullcontext() if _CLIENT in sys.modules else gc_frozen_after():
            from sayso.model.messages_api import MessagesApi

        return MessagesApi(url, key, lambda: self._traits(name), key_name)
