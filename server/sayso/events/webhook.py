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
from sayso.domain.statuses import RunStatus
from sayso.domain.values import JsonObject

SECRET, TOKEN = "SAYSO_WEBHOOK_SECRET", "SAYSO_WEBHOOK_TOKEN"

_SECONDS = 10
_MAKE_ONE = "make one with: echo whsec_$(openssl rand -base64 32)"


@dataclass(frozen=True)
class WebhookPayload:
    id: str
    status: RunStatus
    at: datetime
    conversation_id: str
    run_id: str
    title: str
    message: str
    url: str


def _key(environment: Environment) -> bytes | None:
    if not (secret := environment.secret(SECRET)) or not secret.startswith("whsec_"):
        return secret.encode() if secret else None
    try:
        return base64.b64decode(secret.removeprefix("whsec_") + "==")
    except binascii.Error:
        raise ConfigError(f"{SECRET} starts with whsec_, but is not Base64.", _MAKE_ONE) from None


def check_webhook(config: WebhookConfig, environment: Environment) -> None:
    if config.url and not _key(environment) and config.format == "json":
        raise ConfigError(f"The webhook is signed, so it needs {SECRET}.", _MAKE_ONE)
    if config.url and config.format == "ntfy" and not urlsplit(config.url).path.strip("/"):
        raise ConfigError(
            "The ntfy webhook names no topic.", "write https://ntfy.example.com/topic"
        )


def _addressed(news: WebhookPayload, config: WebhookConfig) -> tuple[str, JsonObject]:
    if config.format == "json":
        names = ("conversation_id", "run_id", "title", "message", "url")
        data = {name: getattr(news, name) for name in names}
        body = {"type": f"run.{news.status}", "timestamp": news.at.isoformat(), "data": data}
        return config.url or "", body

    # ntfy takes JSON at its root, and then no title has to fit in a header.
    url = urlsplit(config.url or "")
    root, _, topic = url.path.rstrip("/").rpartition("/")
    priority = 3 if news.status is RunStatus.COMPLETED else 4
    message = {"title": news.title, "message": news.message, "click": news.url}
    return url._replace(path=f"{root}/").geturl(), {"topic": topic, "priority": priority, **message}


async def post(news: WebhookPayload, config: WebhookConfig, environment: Environment) -> None:
    """Raises SaysoError unless it was taken. The address may be a secret, so no error holds it."""
    if not config.url:
        return
    check_webhook(config, environment)
    url, content = _addressed(news, config)
    body, stamp = json.dumps(content).encode(), str(int(time.time()))
    headers = {
        "content-type": "application/json",
        "webhook-id": news.id,
        "webhook-timestamp": stamp,
    }
    if key := _key(environment):
        signature = hmac.digest(key, f"{news.id}.{stamp}.".encode() + body, "sha256")
        headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
    if token := environment.secret(TOKEN):
        headers["authorization"] = f"Bearer {token}"

    try:
        async with (
            asyncio.timeout(_SECONDS),
            httpx2.AsyncClient(timeout=None) as http,
            http.stream("POST", url, content=body, headers=headers) as response,
        ):
            status = response.status_code
    # The last two come from a proxy variable that cannot be used.
    except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError, ValueError, ImportError) as error:
        raise SaysoError(f"The webhook could not be reached ({type(error).__name__}).") from None
    if not 200 <= status < 300:
        raise SaysoError(f"The webhook answered with status {status}.")
