"""Posts a notification: as JSON signed the Standard Webhooks way, or in ntfy's format."""

import asyncio
import base64
import binascii
import hmac
import json
import time
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import urlsplit

import httpx2

from sayso.config.environment import Environment
from sayso.config.operator import WebhookConfig
from sayso.domain.errors import ConfigError, SaysoError
from sayso.domain.network_causes import describe_network_failure
from sayso.domain.statuses import RunStatus
from sayso.domain.values import JsonObject

_SECRET_VARIABLE = "SAYSO_WEBHOOK_SECRET"
_TOKEN_VARIABLE = "SAYSO_WEBHOOK_TOKEN"
_TIMEOUT_SECONDS = 10
_SECRET_HELP = "make one with: echo whsec_$(openssl rand -base64 32)"


@dataclass(frozen=True)
class WebhookPayload:
    """A notification as it is sent to the webhook or to a browser."""

    id: str
    status: RunStatus
    at: datetime
    conversation_id: str
    run_id: str
    title: str
    message: str
    url: str
    merge_id: str | None = None


def _signing_key(environment: Environment) -> bytes | None:
    if not (secret := environment.secret(_SECRET_VARIABLE)) or not secret.startswith("whsec_"):
        return secret.encode() if secret else None
    try:
        return base64.b64decode(secret.removeprefix("whsec_") + "==")
    except binascii.Error:
        problem = f"{_SECRET_VARIABLE} starts with whsec_, but is not Base64."
        raise ConfigError(problem, _SECRET_HELP) from None


def check_webhook(config: WebhookConfig, environment: Environment) -> None:
    """Raise ConfigError if the webhook cannot work as configured."""
    if config.url and not _signing_key(environment) and config.format == "json":
        raise ConfigError(f"The webhook is signed, so it needs {_SECRET_VARIABLE}.", _SECRET_HELP)
    if config.url and config.format == "ntfy" and not urlsplit(config.url).path.strip("/"):
        raise ConfigError(
            "The ntfy webhook names no topic.", "write https://ntfy.example.com/topic"
        )


def _url_and_body(payload: WebhookPayload, config: WebhookConfig) -> tuple[str, JsonObject]:
    if config.format == "json":
        names = ("conversation_id", "run_id", "title", "message", "url")
        data = {name: getattr(payload, name) for name in names}
        kind = f"run.{payload.status}"
        if payload.merge_id:
            kind, data["merge_id"] = "merge.requested", payload.merge_id
            del data["run_id"]
        body = {"type": kind, "timestamp": payload.at.isoformat(), "data": data}
        return config.url or "", body

    # ntfy accepts JSON at its root URL, which avoids having to put the title in a header.
    url = urlsplit(config.url or "")
    root, _, topic = url.path.rstrip("/").rpartition("/")
    priority = 3 if payload.status is RunStatus.COMPLETED else 4
    message = {"title": payload.title, "message": payload.message, "click": payload.url}
    return url._replace(path=f"{root}/").geturl(), {"topic": topic, "priority": priority, **message}


async def post(payload: WebhookPayload, config: WebhookConfig, environment: Environment) -> None:
    """Send the payload, or raise SaysoError. The URL may be a secret, so no error includes it."""
    if not config.url:
        return
    check_webhook(config, environment)
    url, content = _url_and_body(payload, config)
    body = json.dumps(content).encode()
    timestamp = str(int(time.time()))
    headers = {
        "content-type": "application/json",
        "webhook-id": payload.id,
        "webhook-timestamp": timestamp,
    }
    if key := _signing_key(environment):
        signature = hmac.digest(key, f"{payload.id}.{timestamp}.".encode() + body, "sha256")
        headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
    if token := environment.secret(_TOKEN_VARIABLE):
        headers["authorization"] = f"Bearer {token}"

    try:
        async with (
            asyncio.timeout(_TIMEOUT_SECONDS),
            httpx2.AsyncClient(timeout=None) as http,
            http.stream("POST", url, content=body, headers=headers) as response,
        ):
            status = response.status_code
    # The last two come from a proxy variable that cannot be used.
    except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError, ValueError, ImportError) as error:
        cause = describe_network_failure(error)
        raise SaysoError(f"The webhook could not be reached: {cause}.") from None
    if not 200 <= status < 300:
        raise SaysoError(f"The webhook answered with status {status}.")
