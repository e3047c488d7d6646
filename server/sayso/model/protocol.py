"""What the run loop asks of a model, and what it gets back."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from sayso.domain.errors import RunFailed
from sayso.domain.values import JsonObject, parse_json

StreamListener = Callable[[Literal["text", "thinking"], str], None]


@dataclass(frozen=True)
class Request:
    model: str
    system: str
    tools: Sequence[JsonObject]
    messages: Sequence[JsonObject]
    is_one_shot: bool = False
    """A short, single question of Sayso's own, which needs neither thinking nor a cache."""
    max_tokens: int = 1_000_000
    """The model's own limit on a reply applies if it is lower."""


class MediaBlock(dict[str, Any]):
    """An image or document block, with the text that stands in for it where a model cannot see."""

    def __init__(self, block: JsonObject, fallback_text: str) -> None:
        super().__init__(block)
        self.fallback_text = fallback_text


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens + self.cache_read_input_tokens + self.cache_creation_input_tokens


@dataclass(frozen=True)
class Reply:
    content: list[JsonObject]
    stop_reason: str
    usage: Usage = field(default_factory=Usage)
    argument_errors: Mapping[int, str] = field(default_factory=dict)
    """Why a call's arguments could not be read, by the call's index in `content`."""

    @property
    def is_complete(self) -> bool:
        """Whether the model ended its answer itself."""
        return self.stop_reason in ("end_turn", "stop_sequence")

    @property
    def text(self) -> str:
        return "".join(b["text"] for b in self.content if b["type"] == "text").strip()


def parse_json_answer(answer: str) -> JsonObject:
    """The JSON object that is all of a short answer, in a code fence or not. Else it is empty."""
    bare = re.sub(r"\A```(?:json)?\s*|\s*```\Z", "", answer.strip())
    try:
        value = parse_json(bare)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


class ModelBusy(RunFailed):
    """A failure that may pass, so the same request is worth sending again."""

    code = "model_unavailable"

    def __init__(self, problem: str, help: str | None = None, wait: float | None = None) -> None:
        super().__init__(problem, help)
        self.wait = wait


class PromptTooLong(RunFailed):
    """The request does not fit in the model's context window."""

    code = "model_refused"


class PromptTruncated(PromptTooLong):
    """The server cut the prompt, or would have, without refusing it."""

    code = "context_window"


class Model(Protocol):
    async def reply(self, request: Request, listener: StreamListener) -> Reply:
        """Make one attempt, passing text to `listener` as it arrives."""
