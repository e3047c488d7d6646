"""Notices when a server has cut a prompt to fit its context window.

Ollama drops the oldest messages, or the start of a single long one, and answers as if nothing had
happened. The only trace is a low token count in the reply's usage. But a count is also low when a
tokenizer is efficient, or when a gateway leaves out cached tokens. So a low count is only a
suspicion, which one more request settles: the same prompt with padding in its first message. If the
count does not grow by the padding, the start of the conversation is not reaching the model.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from sayso.domain.values import JsonObject
from sayso.model.capabilities import Capabilities
from sayso.model.protocol import PromptTooLong, PromptTruncated, Request, Usage
from sayso.model.servers import LocalServer
from sayso.model.token_limits import (
    estimate_block_tokens,
    estimate_tokens,
    max_tokens_in,
    min_tokens_in,
)

_PADDING_TOKENS = 64
_PADDING = {"type": "text", "text": " ".join(["note"] * _PADDING_TOKENS)}
# No context window is smaller than this, so a lower count is a gateway's placeholder.
_MIN_REAL_COUNT = 500
_MESSAGE_OVERHEAD = 12
_MAX_IMAGE_TOKENS = 5_000
_MAX_CACHED_COUNTS = 1_000

CountTokens = Callable[[Request], Awaitable[Usage]]


class TruncationCheck:
    """Checks that each prompt to one model fits, and that the model got all of it."""

    def __init__(self) -> None:
        self._omits_cached_tokens = False
        self._counts: dict[int, int] = {}
        """The token counts of recent prompts that were not cut, by `_key`."""

    def check_request(self, request: Request, model: Capabilities) -> None:
        """Refuse a request that cannot fit, which a slow machine would take minutes to read."""
        window = model.window
        if window and _exceeds(request, window) and _min_prompt_tokens(request) > window:
            raise _too_large_error(request, model)

    async def check_reply(
        self, request: Request, usage: Usage, model: Capabilities, count: CountTokens
    ) -> None:
        """Raise `PromptTruncated` unless the model had the whole prompt."""
        counted = usage.prompt_tokens
        if counted < (1 if model.server is LocalServer.OLLAMA else _MIN_REAL_COUNT):
            if model.window and _exceeds(request, model.window):
                raise _too_large_error(request, model)
            return

        if model.server and model.window and counted + usage.output_tokens > model.window:
            # To go on writing, the server has made room by forgetting part of the prompt.
            problem = f"The model's context window of {model.window:,} tokens filled up"
            raise PromptTruncated(f"{problem}, so its reply was discarded.", _help(model))

        if await asyncio.to_thread(self._is_suspect, request, counted, model):
            try:
                recounted = (await count(_padded(request))).prompt_tokens
            except PromptTooLong:
                return  # This server refuses a prompt that is too long, so it cut nothing.
            growth = recounted - counted
            # A server that cuts the middle keeps the padding, but still counts far too little.
            is_plausible = recounted >= _min_message_tokens(request.messages)
            if recounted and not (growth >= 0.75 * _PADDING_TOKENS and is_plausible):
                raise _truncated_error(counted, model)
            self._omits_cached_tokens |= growth > 3 * _PADDING_TOKENS

        self._counts[_key(request.messages)] = counted
        if len(self._counts) > _MAX_CACHED_COUNTS:
            del self._counts[next(iter(self._counts))]

    def _is_suspect(self, request: Request, counted: int, model: Capabilities) -> bool:
        if model.assumed_window and _has_signed_thinking(request):
            return False  # This is really Claude, and padding would void its signatures.
        if model.window and _may_have_overflowed(request, counted, model.window):
            return True
        if _is_usual_window(counted) and not (model.window or model.assumed_window):
            return True
        if self._omits_cached_tokens or counted < _MIN_REAL_COUNT:
            return False
        return self._grew_too_little(request, counted) or (
            _exceeds(request, counted) and counted < _min_prompt_tokens(request)
        )

    def _grew_too_little(self, request: Request, counted: int) -> bool:
        """Whether the count has grown by less than the step that was added since the last one."""
        earlier, added = request.messages[:-2], request.messages[-2:]
        before = self._counts.get(_key(earlier)) if earlier else None
        if before is None:
            return False
        # Chat templates drop earlier thinking when the user speaks again.
        if added[-1]["content"][-1]["type"] != "tool_result":
            blocks = (block for message in earlier for block in message["content"])
            before -= sum(max_tokens_in(block.get("thinking", "")) for block in blocks)
        return counted < before + _min_message_tokens(added)


def _may_have_overflowed(request: Request, counted: int, window: int) -> bool:
    """Whether the counted tokens and one more message would overflow, as is so after a cut."""
    if not _exceeds(request, window // 4):  # No text has more tokens than bytes.
        return False
    sizes = [_max_message_tokens(message) for message in request.messages]
    fixed = max_tokens_in(request.system) + estimate_tokens(request.tools) * 3 // 2
    return fixed + sum(sizes) > window and max(counted, fixed) + max(sizes) > window


def _is_usual_window(counted: int) -> bool:
    """Whether the count is within a few tokens of a power of two, as most windows are."""
    return any(abs(counted - 2**power) <= 4 for power in range(10, 21))


def _has_signed_thinking(request: Request) -> bool:
    return any(block.get("signature") for m in request.messages for block in m["content"])


def _padded(request: Request) -> Request:
    first, *rest = request.messages
    return replace(request, messages=[{**first, "content": [_PADDING, *first["content"]]}, *rest])


def _key(messages: Sequence[JsonObject]) -> int:
    return hash((len(messages), *_texts([messages[0], messages[-1]])))


def _texts(messages: Iterable[JsonObject]) -> Iterator[str]:
    """Yield the text that every chat template passes on. That excludes thinking."""
    for message in messages:
        for block in message["content"]:
            match block:
                case {"type": "text", "text": text} | {"content": str(text) | [{"text": text}, *_]}:
                    yield text
                case {"type": "tool_use", "input": arguments}:
                    yield from (value for value in arguments.values() if isinstance(value, str))


def _min_message_tokens(messages: Iterable[JsonObject]) -> int:
    return sum(map(min_tokens_in, _texts(messages)))


def _min_prompt_tokens(request: Request) -> int:
    """Return a lower bound. Only tools' descriptions count, as templates vary in the rest."""
    descriptions = (tool.get("description", "") for tool in request.tools)
    return sum(map(min_tokens_in, (request.system, *descriptions))) + _min_message_tokens(
        request.messages
    )


def _max_message_tokens(message: JsonObject) -> int:
    return sum(_MESSAGE_OVERHEAD + _max_block_tokens(block) for block in message["content"])


def _max_block_tokens(block: JsonObject) -> int:
    if "source" in block:
        return _MAX_IMAGE_TOKENS
    if isinstance(inner := block.get("content"), list):
        return sum(map(_max_block_tokens, inner))
    return max_tokens_in(str(inner or block.get("text") or block.get("thinking") or block))


def _exceeds(request: Request, tokens: int) -> bool:
    """Whether the prompt seems larger than this. A running estimate can spare the walk over it."""
    if request.estimated_tokens is not None and request.estimated_tokens <= tokens:
        return False
    return _estimate(request) > tokens


def _estimate(request: Request) -> int:
    blocks = (block for message in request.messages for block in message["content"])
    return (
        estimate_tokens(request.system)
        + estimate_tokens(request.tools)
        + sum(map(estimate_block_tokens, blocks))
    )


def _help(model: Capabilities) -> str:
    return f"{model.how_to_enlarge}, then retry; or send less in a new conversation"


def _too_large_error(request: Request, model: Capabilities) -> PromptTruncated:
    problem = (
        f"The prompt is about {_estimate(request):,} tokens, and does not fit in the model's "
        f"context window of {model.window:,}."
    )
    return PromptTruncated(problem, _help(model))


def _truncated_error(counted: int, model: Capabilities) -> PromptTruncated:
    window = f" of {model.window:,} tokens" if model.window and model.server else ""
    problem = (
        f"The model's server cut the prompt to {counted:,} tokens to fit its context "
        f"window{window}, so the reply was discarded."
    )
    return PromptTruncated(problem, _help(model))
