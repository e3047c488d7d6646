"""Finds the model for a name, and sends it requests."""

import asyncio
import contextlib
import sys
import time
from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import urlsplit

from sayso.config.environment import Environment
from sayso.config.operator import (
    CHAT_COMPLETIONS_API,
    MESSAGES_API,
    ModelTraits,
    NamedModel,
    OperatorConfig,
)
from sayso.config.watched import WatchedFile
from sayso.domain import limits
from sayso.domain.effort import Effort
from sayso.domain.errors import ConfigError, RunFailed
from sayso.domain.gc_tuning import gc_frozen_after
from sayso.metrics import Metrics
from sayso.model import demo
from sayso.model.capabilities import Capabilities
from sayso.model.endpoint import Endpoint
from sayso.model.prices import Quote, published_quote, quote_at
from sayso.model.protocol import (
    Connection,
    Model,
    Provider,
    Reply,
    Request,
    StreamListener,
    UnusableModel,
    Usage,
)
from sayso.model.routes import VARIABLES, Route, Routes, default_model, where_model_is_set
from sayso.model.servers import ServerReport

ONE_SHOT_TOKENS = 16_000
"""Many models always think, and their thinking counts towards this limit."""
_LISTING_SECONDS = 30


def _first_import(module: str) -> contextlib.AbstractContextManager[object]:
    """An SDK takes longer to import than everything else, so each is imported on first use."""
    return contextlib.nullcontext() if module in sys.modules else gc_frozen_after()


def _messages_api(connection: Connection) -> Model:
    with _first_import("sayso.model.messages_api"):
        from sayso.model.messages_api import MessagesApi

    return MessagesApi(connection)


def _chat_completions(connection: Connection) -> Model:
    with _first_import("sayso.model.chat_completions"):
        from sayso.model.chat_completions import ChatCompletions

    return ChatCompletions(connection)


def built_in_providers() -> dict[str, Provider]:
    """Return the providers by their `api` in sayso.yaml. Register a new provider here."""
    return {MESSAGES_API: _messages_api, CHAT_COMPLETIONS_API: _chat_completions}


class ModelRegistry:
    """The models that this server can reach, by name."""

    def __init__(
        self,
        environment: Environment,
        config: WatchedFile[OperatorConfig],
        metrics: Metrics,
        providers: Mapping[str, Provider],
    ) -> None:
        self._environment = environment
        self._config = config
        self._metrics = metrics
        self._providers = providers
        self._clients: dict[Route, asyncio.Task[Model]] = {}
        self._endpoints: dict[tuple[Route, str], Endpoint] = {}
        self._listings: dict[Route, tuple[float, list[str]]] = {}
        """The models that each server offers, and when that list expires."""
        self._routes = Routes(environment)

    @property
    def connected(self) -> bool:
        """Whether the default model has the key that it needs."""
        return self._is_connected(self.default)

    @property
    def default(self) -> str:
        return default_model(self._environment, self._config.current)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys((self.default, *self._config.current.models)))

    @property
    def retries(self) -> int:
        return self._config.current.model.retries

    async def offered(self) -> list[str]:
        """Return the models that the servers in the variables offer, apart from `names`."""
        routes = self._routes.for_unlisted_models(self._config.current)
        listings = await asyncio.gather(*map(self._offered_by, routes))
        return sorted({id for ids in listings for id in ids} - {*self.names, demo.NAME})

    async def _offered_by(self, route: Route) -> list[str]:
        expires, ids = self._listings.get(route, (0.0, []))
        if time.monotonic() >= expires:
            with contextlib.suppress(RunFailed):  # A message to that server will say what is wrong.
                ids = await (await asyncio.shield(self._client(route))).list_models()
            ids = [id for id in ids if id.isprintable() and 0 < len(id) <= limits.NAME_CHARS]
            self._listings[route] = (time.monotonic() + _LISTING_SECONDS, ids)
        # A name that would be sent to another server is of no use.
        return [id for id in ids if self._route(id) == route]

    def fast_model_for(self, model: str) -> str:
        """Return `model.fast`. If that is unset, a conversation goes only to its own model."""
        return self._config.current.model.fast or model

    async def capabilities(self, model: str, *, load: bool = True) -> Capabilities:
        """Return what the model accepts. Without `load` this is quick, but may lack the window."""
        if model == demo.NAME or not self._is_connected(model):
            return Capabilities.of(self._id(model), self._traits(model), ServerReport())
        endpoint = await self._endpoint(model)
        return await endpoint.capabilities(self._traits(model), load=load)

    async def one_shot(
        self,
        model: str,
        system: str,
        question: str,
        max_tokens: int = ONE_SHOT_TOKENS,
        effort: Effort | None = None,
    ) -> Reply:
        """Ask one short question outside any conversation."""
        if model == demo.NAME:
            raise RunFailed("The demo model is not a language model.", code="no_model")
        messages = [{"role": "user", "content": [{"type": "text", "text": question}]}]
        request = Request(
            model, system, [], messages, is_one_shot=True, max_tokens=max_tokens, effort=effort
        )
        return await self.reply(request, lambda *_: None)

    async def quote(self, model: str, usage: Usage) -> Quote | None:
        """Return what these tokens cost, or None if the model has no known price."""
        if model == demo.NAME:
            return Quote(0)
        prices = self._config.current.prices
        if price := prices.get(model) or prices.get(self._id(model)):
            return quote_at(price, usage)
        return await published_quote(self._route(model), self._id(model), usage)

    def describe_route(self, model: str) -> str:
        """Say which API and which host the model is reached through."""
        route = self._route(model)
        host = urlsplit(route.url).netloc.rpartition("@")[2] if route.url else "its usual server"
        return f"over the `{route.api}` API, at {host}"

    async def reply(self, request: Request, listener: StreamListener) -> Reply:
        if request.model == demo.NAME:
            return replace(await demo.DemoModel().reply(request, listener), cost=0)
        if not self._is_connected(request.model):
            raise self._with_place(self._not_connected(request.model), request.model)
        endpoint = await self._endpoint(request.model)
        try:
            with self._metrics.replies.time():
                reply = await endpoint.reply(request, self._traits(request.model), listener)
        except UnusableModel as error:
            raise self._with_place(error, request.model) from None
        for name, count in vars(reply.usage).items():
            self._metrics.tokens.labels(name.removesuffix("_tokens")).inc(max(count, 0))
        if reply.usage.total_tokens and (quote := await self.quote(request.model, reply.usage)):
            return replace(reply, cost=quote.cost, listed_window=quote.window)
        return reply

    def warm_up(self) -> None:
        """Make the default model's client in the background, ready for the first message."""
        if self.connected:
            self._client(self._route(self.default))

    async def close(self) -> None:
        for client in self._clients.values():
            with contextlib.suppress(RunFailed):  # Its provider could not make it.
                await (await client).close()

    def _entry(self, model: str) -> NamedModel:
        return self._config.current.models.get(model) or NamedModel()

    def _id(self, model: str) -> str:
        return self._entry(model).id or model

    def _traits(self, model: str | None) -> ModelTraits:
        config = self._config.current
        return config.models.get(model or "") or config.model

    def _route(self, model: str) -> Route:
        return self._routes.find(model, self._config.current)

    def _is_connected(self, model: str) -> bool:
        return self._routes.is_connected(self._route(model))

    def _with_place(self, error: UnusableModel, model: str) -> UnusableModel:
        config = self._config.current
        if model in config.models:
            return error.set_in(f"under `models.{model}` in sayso.yaml")
        return error.set_in(where_model_is_set(model, self._environment, config), model)

    def _not_connected(self, model: str) -> UnusableModel:
        key_name = self._route(model).key_name
        if key_name != VARIABLES[MESSAGES_API].key:
            help = f"set {key_name or 'its key_env'}, restart Sayso and retry"
            return UnusableModel(f"The model `{model}` has no key.", help, "no_model")
        help = (
            "set ANTHROPIC_API_KEY for Claude, or OPENAI_API_KEY or OPENAI_BASE_URL for another "
            f"model, restart Sayso and retry; or choose the model `{demo.NAME}`"
        )
        return UnusableModel("No model is connected.", help, "no_model")

    async def _endpoint(self, model: str) -> Endpoint:
        route, id = self._route(model), self._id(model)
        client = await asyncio.shield(self._client(route))
        if (route, id) not in self._endpoints:
            self._endpoints[route, id] = Endpoint(client, id, is_hosted=route.is_hosted)
        return self._endpoints[route, id]

    def _client(self, route: Route) -> asyncio.Task[Model]:
        if route not in self._clients:
            try:
                key = self._environment.secret(route.key_name) if route.key_name else None
            except ConfigError as error:
                raise RunFailed(error.problem, error.help, code="no_model") from None
            connection = Connection(
                route.url,
                key,
                route.key_name or "its key_env",
                lambda: self._traits(route.entry),
                route.url_variable,
                route.is_hosted,
                route.how_to_switch("api" in self._config.current.model.model_fields_set),
                route.workspace_id,
                route.section,
            )
            making = asyncio.to_thread(self._providers[route.api], connection)
            self._clients[route] = asyncio.create_task(making)
        return self._clients[route]
