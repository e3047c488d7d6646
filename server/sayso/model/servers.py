"""Asks a model's server for the context window that it runs the model with, and whether it can see.

The Messages API has no such request, so each server is asked in its own way. The window that counts
is the one that the model was loaded with, which is often far below the one it was trained for.
"""

from dataclasses import dataclass
from enum import Enum
from typing import Protocol
from urllib.parse import urlencode

from sayso.domain.values import JsonObject

ANSWER_SECONDS = 5
_LOAD_SECONDS = 300
# As vLLM and SGLang, OpenRouter, and Anthropic's own Models API name it.
_WINDOW_FIELDS = ("max_model_len", "context_length", "max_input_tokens")


class LocalServer(Enum):
    """A server that reports the window in use. The value says how to make that larger."""

    OLLAMA = (
        "restart Ollama with OLLAMA_CONTEXT_LENGTH={tokens} or more, or raise the context length "
        "in its app's settings (`num_ctx` in a Modelfile overrides both)"
    )
    LLAMA_CPP = "restart llama-server with `--ctx-size {tokens}` or more for each slot"
    LM_STUDIO = "load the model in LM Studio with a context length of {tokens} or more"


@dataclass(frozen=True)
class ServerReport:
    """What a server says about one model. None means that it does not say."""

    server: LocalServer | None = None
    window: int | None = None
    sees_images: bool | None = None
    trained_window: int | None = None
    """The largest window that the server will give this model."""


class Fetch(Protocol):
    async def __call__(
        self, path: str, seconds: float, body: JsonObject | None = None
    ) -> JsonObject:
        """GET the path, or POST the body to it. The result is empty if there is no such route."""


async def ask_server(fetch: Fetch, model: str, *, load: bool) -> ServerReport:
    """Ollama chooses a window only as it loads a model, so without `load` it reports none."""
    return (
        await _ask_ollama(fetch, model, load)
        or await _ask_llama_cpp(fetch, model)
        or await _ask_lm_studio(fetch, model)
        or await _ask_for_listing(fetch, model)
    )


async def _ask_ollama(fetch: Fetch, model: str, load: bool) -> ServerReport | None:
    if "models" not in await fetch("/api/ps", ANSWER_SECONDS):
        return None
    details = await fetch("/api/show", ANSWER_SECONDS, {"model": model})
    capabilities = details.get("capabilities")
    sees = "vision" in capabilities if isinstance(capabilities, list) else None
    if details.get("remote_host") or model.endswith((":cloud", "-cloud")):
        return ServerReport(sees_images=sees)  # it runs elsewhere, with its full window
    if not load:
        return ServerReport(LocalServer.OLLAMA, None, sees)

    # A request without a prompt only loads the model. It is sent for a loaded model too, since
    # another program may have loaded that with a window which Sayso's requests will not get.
    await fetch("/api/generate", _LOAD_SECONDS, {"model": model, "stream": False})
    names = (model.lower(), f"{model.lower()}:latest")
    running = _objects(await fetch("/api/ps", ANSWER_SECONDS), "models")
    found = next((each for each in running if str(each.get("name")).lower() in names), {})
    architecture = _within(details, "model_info", "general.architecture")
    trained = _tokens(_within(details, "model_info", f"{architecture}.context_length"))
    return ServerReport(LocalServer.OLLAMA, _tokens(found.get("context_length")), sees, trained)


async def _ask_llama_cpp(fetch: Fetch, model: str) -> ServerReport | None:
    properties = await fetch(f"/props?{urlencode({'model': model})}", ANSWER_SECONDS)
    if "default_generation_settings" not in properties:
        return None
    window = _tokens(_within(properties, "default_generation_settings", "n_ctx"))
    sees = _flag(_within(properties, "modalities", "vision"))
    return ServerReport(LocalServer.LLAMA_CPP, window, sees)


async def _ask_lm_studio(fetch: Fetch, model: str) -> ServerReport | None:
    for entry in _objects(await fetch("/api/v1/models", ANSWER_SECONDS), "models"):
        instances = _objects(entry, "loaded_instances")
        named = [instance for instance in instances if instance.get("id") == model]
        if named or entry.get("key") == model:
            windows = [_within(each, "config", "context_length") for each in named or instances]
            window = min(filter(None, map(_tokens, windows)), default=None)
            sees = _flag(_within(entry, "capabilities", "vision"))
            trained = _tokens(entry.get("max_context_length"))
            return ServerReport(LocalServer.LM_STUDIO, window, sees, trained)
    return None


async def _ask_for_listing(fetch: Fetch, model: str) -> ServerReport:
    listed = _objects(await fetch("/v1/models", ANSWER_SECONDS), "data")
    entry = next((each for each in listed if each.get("id") == model), {})
    window = next(filter(None, (_tokens(entry.get(name)) for name in _WINDOW_FIELDS)), None)
    inputs = _within(entry, "architecture", "input_modalities")
    return ServerReport(None, window, "image" in inputs if isinstance(inputs, list) else None)


def _objects(parent: JsonObject, key: str) -> list[JsonObject]:
    items = parent.get(key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _within(parent: JsonObject, outer: str, inner: str) -> object:
    child = parent.get(outer)
    return child.get(inner) if isinstance(child, dict) else None


def _tokens(value: object) -> int | None:
    return value if type(value) is int and value > 0 else None


def _flag(value: object) -> bool | None:
    return value if isinstance(value, bool) else None
