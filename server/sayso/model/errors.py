"""Translates a model server's errors into Sayso's, with advice for the user."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import httpx2

from sayso.domain.causes import describe_cause
from sayso.domain.errors import RunFailed
from sayso.domain.network_causes import describe_network_failure
from sayso.domain.values import shorten, storable
from sayso.model.protocol import (
    Connection,
    ModelBusy,
    PromptTooLong,
    ThinkingRejected,
    UnusableModel,
)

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
    r"(prompt|input|request|conversation) (is )?too long|context[ _](length|window|size|limit)"
    r"|input token count.{0,30}exceeds|maximum prompt length|exceeded model token limit"
    r"|reduce the length of the messages",
    re.I,
)
_BAD_THINKING = re.compile(
    r"invalid .?(signature|data).? in .?(redacted_)?thinking|thinking\.signature"
    r"|bound to a different conversation|thinking.{0,80}cannot be modified",
    re.I,
)
# Anthropic gives no code for a limit that the account set itself, or for a lack of credit.
_SPEND_LIMIT = re.compile(
    r"spend[ _]limit|insufficient_quota|billing_hard_limit|budget_exceeded"
    r"|specified (workspace )?API usage limits|credit balance is too low",
    re.I,
)
_NO_SUCH_ROUTE = "Unexpected endpoint or method"
"""LM Studio says this with status 200."""


@dataclass(frozen=True)
class ErrorResponse:
    """An error from a model's server, in either API. One in mid-stream has status 200."""

    status: int
    message: str
    type: str = ""
    code: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)


def translate_error(
    error: ErrorResponse, model: str, connection: Connection, api: str
) -> RunFailed:
    """Return the error to raise. `api` is the name by which users know the protocol."""
    quote = redact_key(error.message, connection.key)
    quote = f'It said: "{shorten(storable(quote), 500)}"'
    if lasting := _lasting_error(error, quote, connection):
        return lasting

    failure = _error_for_status(error, quote, model, connection, api)
    match error.headers.get("x-should-retry"), failure:
        case "false", ModelBusy():
            problem = f"{failure.problem} Its server says that a retry will not help."
            return RunFailed(problem, failure.help, code=failure.code)
        case "true", RunFailed() if not isinstance(failure, ModelBusy | PromptTooLong):
            return ModelBusy(failure.problem, failure.help, _retry_after(error))
    return failure


def _lasting_error(error: ErrorResponse, quote: str, connection: Connection) -> RunFailed | None:
    """Recognise the errors that come under several statuses, and that waiting does not cure."""
    if _BAD_THINKING.search(error.message):
        problem = f"The model's server refused the model's earlier thinking. {quote}"
        return ThinkingRejected(problem, "retry, or start a new conversation")
    if _SPEND_LIMIT.search(f"{error.type} {error.code} {error.message}"):
        problem = f"The account has reached a spend limit, or has no credit left. {quote}"
        help = "raise the limit or add credit with the provider, or change the model, then retry"
        return RunFailed(problem, help, code="spend_limit")
    if "anthropic-workspace-id" in error.message:
        setting = "the model's `workspace_id` in sayso.yaml"
        if connection.key_name.startswith("ANTHROPIC_") and connection.url_variable:
            setting = "ANTHROPIC_WORKSPACE_ID, and restart Sayso,"
        help = f"set {setting} or use a key that belongs to one workspace, then retry"
        problem = f"The API key needs the id of a workspace that it may use. {quote}"
        return RunFailed(problem, help, code="model_key_refused")
    return None


def _error_for_status(
    error: ErrorResponse, quote: str, model: str, connection: Connection, api: str
) -> RunFailed:
    status = error.status
    if status == 200:
        status = 404 if _NO_SUCH_ROUTE in error.message else _STATUS_OF_TYPE.get(error.type, 500)

    match status:
        case 401:
            help = f"set {connection.key_name} to a valid key, restart Sayso, and retry"
            problem = f"The model's server did not accept the API key. {quote}"
            return RunFailed(problem, help, code="model_key_refused")
        case 402 | 403:
            help = "check the account's credit and its access to this model, then retry"
            problem = f"The model's server refused this account. {quote}"
        case 404 | 405 if not (connection.is_hosted or _is_about_model(error, model)):
            help = (
                f"if it speaks the other API, {connection.how_to_switch}; otherwise check "
                f"{connection.address_help}, which usually ends in /v1"
            )
            problem = f"The model's server does not serve {api} at this address. {quote}"
        case 404:
            help = f"check the model's name and {connection.address_help}, then retry"
            problem = f"The model's server does not know `{model}`, or this address. {quote}"
            return UnusableModel(problem, help, "model_refused")
        # An error in mid-stream that has no type counts as 500, though it may be an overflow.
        case 400 | 413 | 500 if status == 413 or _TOO_LONG.search(f"{error.code} {quote}"):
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
            help = f"check `{connection.section}` in sayso.yaml against what this server accepts"
            problem = f"The model's server refused the request. {quote}"
    return RunFailed(problem, help, code="model_refused")


def _is_about_model(error: ErrorResponse, model: str) -> bool:
    """Whether a 404 means that the model is unknown, and not the route."""
    return "model" in f"{error.code} {error.message}".lower() or model in error.message


def connection_error(error: Exception, url: httpx2.URL, connection: Connection) -> ModelBusy:
    cause = describe_network_failure(error)
    problem = f"The connection to the model at {url.netloc.decode()} failed: {cause}."
    return ModelBusy(problem, f"check that it is up, and {connection.address_help}")


def web_page_error(connection: Connection, api: str) -> RunFailed:
    problem = f"The model's address answered with a web page, not {api}."
    return RunFailed(problem, f"check {connection.address_help}", code="model_refused")


def unreadable_error(error: Exception, api: str) -> ModelBusy:
    match error:
        case json.JSONDecodeError():
            cause = "a part of it is not JSON"
        case KeyError():
            cause = describe_cause(error)
        case _:
            cause = "a part of it has the wrong form"
    problem = f"The model's server sent a reply that could not be read: {cause}."
    return ModelBusy(problem, f"check that it speaks {api}")


def redact_key(text: str, key: str | None) -> str:
    """Hide the API key, which some gateways repeat in their errors."""
    return text.replace(key, "[the key]") if key else text


def _retry_after(error: ErrorResponse) -> float | None:
    for header, per_second in (("retry-after-ms", 1_000), ("retry-after", 1)):
        with suppress(ValueError):
            seconds = float(error.headers.get(header, "")) / per_second
            return max(seconds, 0) if math.isfinite(seconds) else None
    return None
