"""Stands before every route, so that a new one cannot be left open by mistake."""

import logging
import re
import time
from collections.abc import Mapping
from urllib.parse import urlsplit

from litestar import Litestar, Response
from litestar.datastructures import MutableScopeHeaders
from litestar.types import Message, Receive, Scope, Send

from sayso.config.fields import LOOPBACK
from sayso.domain.actors import Actor
from sayso.domain.errors import Forbidden, NotFound, NotSignedIn, SaysoError
from sayso.domain.shapes import quoted
from sayso.http import health
from sayso.http.errors import respond_to
from sayso.http.request import AppRequest
from sayso.http.sessions import loader, needs_loader, session_of

trail = logging.getLogger("sayso.trail")

_PUBLIC = ("/healthz", "/readyz", "/sign-in", "/sealed")
# Probes come by the name of a container or a machine. The first says only up or down, and the
# second needs a token.
_BY_ANY_NAME = ("/readyz", "/metrics")
_STATIC_FILE = re.compile(r"/static(/\w[\w.-]{0,60}){1,3}", re.ASCII)
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src 'self' blob:; frame-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


class Guard:
    def __init__(self, app: Litestar, *, has_pages: bool = True) -> None:
        self._has_pages = has_pages
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                _measure(request, message["status"], time.perf_counter() - began)
                headers = MutableScopeHeaders.from_message(message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        scope["app"] = scope["litestar_app"] = self.app
        request = AppRequest(scope, receive)
        try:
            reply = await self._intercept(request)
        except SaysoError as error:
            reply = respond_to(request, error)
        respond = self.app if reply is None else reply.to_asgi_response(None, request)
        await respond(scope, receive, send_with_headers)

    async def _intercept(self, request: AppRequest) -> Response[str] | None:
        """Identifies the caller, or raises. A reply is sent in place of the route's."""
        path = request.scope["path"]
        if not (self._has_pages or path in health.PATHS):
            raise NotFound("This is a worker, which has no pages.")
        if path not in _BY_ANY_NAME:
            public_url = request.runtime.config.current.public_url
            _check_address(request.method, request.headers, public_url)
        if _is_public(path):
            return None
        if needs_loader(request):
            return loader(request)
        request.scope["user"] = await _identify(request)
        return None


def _measure(request: AppRequest, status: int, seconds: float) -> None:
    """By the route and not the address, which can hold a token."""
    route = request.scope.get("path_template")
    method = request.method if route else "-"
    request.runtime.metrics.requests.labels(method, route or "-", status).observe(seconds)
    if route not in health.PATHS:
        actor = request.actor if "user" in request.scope else None
        facts = {"method": method, "route": route, "status": status, "actor": actor}
        trail.info("request", extra={"facts": facts | {"ms": round(seconds * 1000, 1)}})


def _is_public(path: str) -> bool:
    if path.startswith("/static/") and not _STATIC_FILE.fullmatch(path):
        raise NotFound("There is no such file.")
    return path in _PUBLIC or path.startswith("/static/")


def _host_name(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None


def _check_address(method: str, headers: Mapping[str, str], public_url: str | None) -> None:
    # A stranger's site can point its own name at 127.0.0.1, and so pass the same-origin rule.
    host, public = headers.get("host", ""), urlsplit(public_url or "")
    if "@" in host or _host_name(host) not in (*LOOPBACK, public.hostname or "localhost"):
        problem = f"This server does not answer to {quoted(host)}."
        raise Forbidden(problem, "set public_url in sayso.yaml to that address", code="bad_host")

    # SameSite does not tell ports apart, and a project's dev server is often one port away.
    own = {f"http://{host}".lower(), f"https://{host}".lower()}
    if public_url:
        usual_port = ":443" if public.scheme == "https" else ":80"
        own.add(f"{public.scheme}://{public.netloc}".lower().removesuffix(usual_port))
    origin = headers.get("origin")
    elsewhere = method not in ("GET", "HEAD") and headers.get("sec-fetch-site", "").endswith(
        "-site"
    )
    if elsewhere or (origin is not None and origin.lower() not in own):
        problem = f"Requests from the page at {quoted(origin or 'another site')} are refused."
        raise Forbidden(
            problem, "use Sayso's own page, or a client with a token", code="bad_origin"
        )


async def _identify(request: AppRequest) -> Actor:
    runtime = request.runtime
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    actor = None
    if scheme.lower() == "bearer":
        actor = await runtime.tokens.bearer(secret.strip())
    elif session := session_of(request):
        actor = await runtime.tokens.browser(session)
    if actor is None:
        request.state["has_accounts"] = await runtime.users.exist()
        help = "send `Authorization: Bearer` with SAYSO_TOKEN, or a token from `sayso token`"
        raise NotSignedIn("This request has no valid token.", help)
    return actor
