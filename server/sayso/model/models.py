"""The models that this server can reach, by name."""

import asyncio
from typing import TYPE_CHECKING

from sayso.config.environment import Environment
from sayso.config.operator import OperatorConfig
from sayso.config.watched import Watched
from sayso.domain.errors import RunFailed
from sayso.model import demo
from sayso.model.protocol import Listener, Reply, Request

if TYPE_CHECKING:
    from sayso.model.messages_api import MessagesApi


class Models:
    def __init__(self, environment: Environment, config: Watched[OperatorConfig]) -> None:
        self._config = config
        self._url = environment.model_url
        self._key = environment.secret("ANTHROPIC_API_KEY")
        self._chosen = environment.get("SAYSO_MODEL")
        self._api: MessagesApi | None = None
        self._connecting = asyncio.Lock()

    @property
    def connected(self) -> bool:
        """Anthropic's own address needs a key. Any other is taken at its word."""
        own_server = self._url is not None and "//api.anthropic.com" not in self._url
        return own_server or self._key is not None

    @property
    def default(self) -> str:
        return self._chosen or self._config.current.model.name

    async def reply(self, request: Request, listener: Listener) -> Reply:
        if request.model == demo.NAME:
            return await demo.DemoModel().reply(request, listener)
        if not self.connected:
            help = (
                "set ANTHROPIC_API_KEY, or ANTHROPIC_BASE_URL for a local server, restart Sayso "
                f"and retry; or choose the model `{demo.NAME}`"
            )
            raise RunFailed("No model is connected.", help, code="no_model")
        return await (await self._connect()).reply(request, listener)

    async def close(self) -> None:
        if self._api:
            await self._api.close()

    async def _connect(self) -> "MessagesApi":
        async with self._connecting:
            if self._api is None:
                self._api = await asyncio.to_thread(self._load)
            return self._api

    def _load(self) -> "MessagesApi":
        # The SDK takes about as long to import as all the rest, so the start does not wait for it.
        from sayso.model.messages_api import MessagesApi

        return MessagesApi(self._url, self._key, lambda: self._config.current.model)
