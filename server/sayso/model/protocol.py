"""The `Model` protocol, with its requests, replies and errors.

Messages, content blocks, tools and stop reasons have the form of the Messages API. A provider for
another API translates to and from it.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from sayso.config.operator import ModelTraits
from sayso.domain.effort import Effort
from sayso.domain.errors import RunFailed
from sayso.domain.values import JsonObject, parse_json
from sayso.model.servers import ServerReport

StreamListener = Callable[[Literal["text", "thinking"], str], None]


@dataclass(frozen=True)
class Request:
    """The prompt for one reply."""

    model: str
    system: str
    tools: Sequence[JsonObject]
    messages: Sequence[JsonObject]
    is_one_shot: bool = False
    """Whether this is a short question of Sayso's own, which is not worth caching."""
    max_tokens: int = 1_000_000
    """The model's own limit on a reply applies if it is lower."""
    estimated_tokens: int | None = None
    """The caller's running estimate of the prompt's size, which may err on the high side."""
    effort: Effort | None = None


class MediaBlock(dict[str, Any]):
    """An image or document block, with the text that replaces it for a text-only model."""

    def __init__(self, block: JsonObject, fallback_text: str) -> None:
        super().__init__(block)
        self.fallback_text = fallback_text


@dataclass(frozen=True)
class Usage:
    """The token counts of one reply."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens + self.cache_read_input_tokens + self.cache_creation_input_tokens

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens


@dataclass(frozen=True)
class Reply:
    """A model's answer to one request."""

    content: list[JsonObject]
    stop_reason: str
    usage: Usage = field(default_factory=Usage)
    argument_errors: Mapping[int, str] = field(default_factory=dict)
    """Why a call's arguments could not be read, by the call's index in `content`."""
    refused_effort: bool = False
    """Whether the server refused the request's effort, so that the reply was made without it."""
    cost: float | None = None
    """The cost in US dollars, if it is known. The registry sets this and the next."""
    listed_window: int | None = None
    """The model's context window according to the published price list."""

    @property
    def is_complete(self) -> bool:
        """Whether the model finished its answer, and was not cut off."""
        return self.stop_reason in ("end_turn", "stop_sequence")

    @property
    def text(self) -> str:
        return "".join(b["text"] for b in self.content if b["type"] == "text").strip()


def parse_json_answer(answer: str) -> JsonObject:
    """Parse an answer that is one JSON object, in a code fence or not. Anything else gives `{}`."""
    bare = re.sub(r"\A```(?:json)?\s*|\s*```\Z", "", answer.strip())
    try:
        value = parse_json(bare)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


class ModelBusy(RunFailed):
    """A temporary failure. The request can be retried, after `wait` seconds if that is set."""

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


class ThinkingRejected(RunFailed):
    """The server does not accept a thinking block in the history, and never will."""

    code = "model_refused"


class UnusableModel(RunFailed):
    """A model cannot be used under its name, so the advice says where that name was set."""

    def __init__(
        self, problem: str, advice: str, code: str, model: str = "", place: str = ""
    ) -> None:
        help = f"{advice}. The model's name is set {place}" if place else advice
        super().__init__(problem, help, code=code)
        self.advice = advice
        self.model = model
        """The name, if a conversation can have set it. The id of a listed model is not such."""

    def set_in(self, place: str, model: str = "") -> "UnusableModel":
        """Return the same error for a name that was set in this place."""
        return UnusableModel(self.problem, self.advice, self.code, model, place)


class Model(Protocol):
    """A client for one model server. A subclass needs only `reply`."""

    async def reply(self, request: Request, listener: StreamListener) -> Reply:
        """Make one attempt, and pass text to `listener` as it arrives.

        Raises `ModelBusy` if a retry may help, `PromptTooLong`, or else `RunFailed`.
        """

    async def describe(self, model_id: str, *, load: bool) -> ServerReport:
        """Ask the server about a model's limits. Only with `load` may it wait for it to load."""
        return ServerReport()

    async def list_models(self) -> list[str]:
        """Return the ids of the models that the server offers. May raise `ModelBusy`."""
        return []

    async def close(self) -> None:
        """Close any connections."""
        return


@dataclass(frozen=True)
class Connection:
    """The settings from which a provider makes a `Model`."""

    url: str | None = None
    key: str | None = field(default=None, repr=False)
    key_name: str = "its key_env"
    """The variable that holds the key, for error messages."""
    traits: Callable[[], ModelTraits] = ModelTraits
    """Returns the model's current settings, since sayso.yaml can change at any time."""
    url_variable: str | None = None
    """The variable that chooses the server, unless the model has a `url` of its own."""
    is_hosted: bool = False
    """Whether the server is Anthropic's or OpenAI's own."""
    how_to_switch: str = "change its `api` in sayso.yaml"
    """Advice for when the server speaks the other API."""
    workspace_id: str | None = None
    """The Anthropic workspace to act in, for a key that belongs to several."""
    section: str = "model"
    """The part of sayso.yaml that holds the model's settings, for error messages."""

    @property
    def address_help(self) -> str:
        return f"its address ({self.url_variable or 'its `url` in sayso.yaml'})"


Provider = Callable[[Connection], Model]
"""Makes a `Model`. It is called in a thread, so it may import a slow library."""
