"""Puts the Messages API's errors into plain words."""

import math
import re

import anthropic

from sayso.domain.errors import RunFailed
from sayso.domain.values import shorten, storable
from sayso.model.protocol import ModelBusy, PromptTooLong

# An error in mid-stream arrives under status 200, so its type is all that there is to go by.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}
_TOO_LONG = re.compile(
    r"(prompt|input|request|conversation) (is )?too long|context[ _](length|window|size|limit)",
    re.I,
)
ADDRESS = "its address (ANTHROPIC_BASE_URL, or its `url` in sayso.yaml)"


def explain(
    error: anthropic.APIStatusError,
    model: str,
    key: str | None,
    key_name: str = "ANTHROPIC_API_KEY",
) -> RunFailed:
    status = error.status_code
    if status == 200:
        status = _STATUS_OF_TYPE.get(str(error.type), 500)

    said = without_key(str(error.api_message or error.message), key)
    said = f'It said: "{shorten(storable(said), 500)}"'

    match status:
        case 401:
            help = f"set {key_name} to a valid key, restart Sayso, and retry"
            problem = f"The model's server did not accept the API key. {said}"
            return RunFailed(problem, help, code="model_key_refused")
        case 402 | 403:
            help = "check the account's credit and its access to this model, then retry"
            problem = f"The model's server refused this account. {said}"
        case 404:
            help = f"check the model's name (SAYSO_MODEL) and {ADDRESS}, then retry"
            problem = f"The model's server does not know `{model}`, or this address. {said}"
        # An error in mid-stream that has no type counts as 500, though it may be an overflow.
        case 400 | 413 | 500 if status == 413 or _TOO_LONG.search(said):
            help = "start a new conversation, or choose a model with a larger context window"
            return PromptTooLong(f"The conversation is too long for the model. {said}", help)
        case 429:
            return ModelBusy("The model's rate limit was reached.", said, _wait(error))
        case 503 | 529:
            return ModelBusy("The model is overloaded.", said, _wait(error))
        case _ if status in (408, 409) or status >= 500:
            return ModelBusy(f"The model's server failed with status {status}.", said, _wait(error))
        case _:
            help = "check the `model` settings in sayso.yaml against what this server accepts"
            problem = f"The model's server refused the request. {said}"
    return RunFailed(problem, help, code="model_refused")


def without_key(said: str, key: str | None) -> str:
    """Gateways like to quote it back."""
    return said.replace(key, "[the key]") if key else said


def _wait(error: anthropic.APIStatusError) -> float | None:
    try:
        seconds = float(error.response.headers.get("retry-after", ""))
    except ValueError:
        return None
    return max(seconds, 0) if math.isfinite(seconds) else None
