"""Translates the Messages API's errors into Sayso's, with advice for the user."""

import math
import re

import anthropic

from sayso.domain.errors import RunFailed
from sayso.domain.values import shorten, storable
from sayso.model.protocol import Connection, ModelBusy, PromptTooLong

# An error in mid-stream arrives under status 200, so its type has to give the status.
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
ADDRESS_HELP = "its address (ANTHROPIC_BASE_URL, or its `url` in sayso.yaml)"


def translate_error(
    error: anthropic.APIStatusError, model: str, connection: Connection
) -> RunFailed:
    status = error.status_code
    if status == 200:
        status = _STATUS_OF_TYPE.get(str(error.type), 500)

    quote = redact_key(str(error.api_message or error.message), connection.key)
    quote = f'It said: "{shorten(storable(quote), 500)}"'

    match status:
        case 401:
            help = f"set {connection.key_name} to a valid key, restart Sayso, and retry"
            problem = f"The model's server did not accept the API key. {quote}"
            return RunFailed(problem, help, code="model_key_refused")
        case 402 | 403:
            help = "check the account's credit and its access to this model, then retry"
            problem = f"The model's server refused this account. {quote}"
        case 404:
            help = f"check the model's name (SAYSO_MODEL) and {ADDRESS_HELP}, then retry"
            problem = f"The model's server does not know `{model}`, or this address. {quote}"
        # An error in mid-stream that has no type counts as 500, though it may be an overflow.
        case 400 | 413 | 500 if status == 413 or _TOO_LONG.search(quote):
            help = "start a new conversation, or choose a model with a larger context window"
            return PromptTooLong(f"The conversation is too long for the model. {quote}", help)
        case 429:
            return ModelBusy("The model's rate limit was reached.", quote, _retry_after(error))
        case 503 | 529:
            return ModelBusy("The model is overloaded.", quote, _retry_after(error))
        case _ if status in (408, 409) or status >= 500:
            return ModelBusy(
                f"The model's server failed with status {status}.", quote, _retry_after(error)
            )
        case _:
            help = "check the `model` settings in sayso.yaml against what this server accepts"
            problem = f"The model's server refused the request. {quote}"
    return RunFailed(problem, help, code="model_refused")


def redact_key(text: str, key: str | None) -> str:
    """Hide the API key, which some gateways repeat in their errors."""
    return text.replace(key, "[the key]") if key else text


def _retry_after(error: anthropic.APIStatusError) -> float | None:
    try:
        seconds = float(error.response.headers.get("retry-after", ""))
    except ValueError:
        return None
    return max(seconds, 0) if math.isfinite(seconds) else None
