"""One model on one server: fits each request to it, and checks that the whole prompt arrived."""

import time
from dataclasses import replace
from typing import TYPE_CHECKING

from sayso.config.operator import ModelTraits
from sayso.model.capabilities import Capabilities
from sayso.model.protocol import (
    ModelBusy,
    PromptTooLong,
    PromptTruncated,
    Reply,
    Request,
    StreamListener,
    Usage,
)
from sayso.model.servers import ANSWER_SECONDS, LocalServer, ServerReport, ask_server
from sayso.model.truncation import TruncationCheck

if TYPE_CHECKING:
    from sayso.model.messages_api import MessagesApi

# A local server is often restarted with another window.
_LOCAL_REPORT_SECONDS = 10
_REPORT_SECONDS = 600
_SILENCE_SECONDS = 120
_FEWEST_REPLY_TOKENS = 16
"""Some gateways refuse a lower limit."""


class Endpoint:
    """A model, with what its server last reported about it."""

    def __init__(self, api: "MessagesApi", id: str, *, is_anthropics: bool) -> None:
        self._api = api
        self._id = id
        self._is_anthropics = is_anthropics
        """Anthropic's own server refuses a prompt that is too long, so it needs no checks."""
        self._report = ServerReport()
        self._report_expires = 0.0
        self._was_too_long = False
        """Until a conversation's request fits again, the user may be enlarging the window."""
        self._truncation = TruncationCheck()

    async def capabilities(self, traits: ModelTraits, *, load: bool = True) -> Capabilities:
        report = self._report
        is_stale = self._was_too_long or time.monotonic() >= self._report_expires
        if is_stale and not self._is_anthropics:
            report = await self._ask(load)
        return Capabilities.of(self._id, traits, report)

    async def reply(self, request: Request, traits: ModelTraits, listener: StreamListener) -> Reply:
        """Raises `PromptTooLong` in place of a reply to less than the whole prompt."""
        model = await self.capabilities(traits)
        request = self._fitted(request, model)
        try:
            self._truncation.before(request, model)
            reply = await self._api.reply(request, listener)
            if not self._is_anthropics:
                await self._truncation.after(request, reply.usage, model, self._count)
        except PromptTooLong as error:
            self._was_too_long = True
            if model.server and not isinstance(error, PromptTruncated):
                raise PromptTooLong(error.problem, f"{model.how_to_enlarge}, then retry") from None
            raise
        if not request.is_one_shot:
            self._was_too_long = False

        # Some gateways report every ending as the model's own.
        if reply.is_complete and reply.usage.output_tokens == request.max_tokens:
            return replace(reply, stop_reason="max_tokens")
        return reply

    async def _ask(self, load: bool) -> ServerReport:
        began = time.monotonic()
        try:
            report = await ask_server(self._api.fetch, self._id, load=load)
        except ModelBusy:
            # The request that follows will say what is wrong. A server that lets these questions
            # time out is left alone for a while, so that it does not slow every step.
            if time.monotonic() - began >= ANSWER_SECONDS:
                self._report_expires = time.monotonic() + _SILENCE_SECONDS
            return self._report
        if load or report.server is not LocalServer.OLLAMA:
            seconds = _LOCAL_REPORT_SECONDS if report.server else _REPORT_SECONDS
            self._report, self._report_expires = report, time.monotonic() + seconds
        return report

    def _fitted(self, request: Request, model: Capabilities) -> Request:
        messages = request.messages
        if not (model.images and model.tool_images and model.pdfs):
            messages = [{**m, "content": [*map(model.adapt, m["content"])]} for m in messages]
        limit = min(request.max_tokens, model.reply_limit)
        return replace(request, model=self._id, messages=messages, max_tokens=limit)

    async def _count(self, request: Request) -> Usage:
        """The usage of a real request. A server's counting route would not show what it cuts."""
        brief = replace(request, max_tokens=_FEWEST_REPLY_TOKENS)
        return (await self._api.reply(brief, lambda *_: None)).usage
