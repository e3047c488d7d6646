"""Checks every request before it is routed, so that a new route cannot be left open by mistake."""

import logging
import re
import time
from collections.abc import Mapping
from urllib.parse import urlsplit

from litestar import Litestar, Response
from litestar.datastructures import Headers, MutableScopeHeaders
from litestar.enums import ScopeType
from litestar.types import Message, Receive, Scope, Send

from sayso.config.fields import LOOPBACK
from sayso.domain.actors import Actor
from sayso.domain.errors import Forbidden, NotFound, NotSignedIn, SaysoError
from sayso.domain.shapes import quoted
from sayso.http import health
from sayso.http.app_preview.addresses import PreviewAddress, PreviewDomain
from sayso.http.errors import error_response
from sayso.http.request import AppRequest
from sayso.http.sessions import loader_page, needs_loader, session_secret

request_log = logging.getLogger("sayso.trail")

_PUBLIC = ("/healthz", "/readyz", "/sign-in", "/sealed")
# Probes use a container's or a machine's name, so these skip the Host and Origin checks. That is
# safe because /readyz says only up or down, and /metrics needs a token.
_ANY_HOST = ("/readyz", "/metrics")
_STATIC_FILE = re.compile(r"/static(/\w[\w.-]{0,60}){1,5}", re.ASCII)
_CONTENT_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' blob:; font-src 'self'; frame-src {frames}; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'"
)
_SECURITY_HEADERS = {
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


class SecurityMiddleware:
    """ASGI middleware that checks Host and Origin, authenticates, and adds security headers."""

    def __init__(self, app: Litestar, *, has_pages: bool = True) -> None:
        self._has_pages = has_pages
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        config = self.app.state.runtime.config.current
        host = Headers.from_scope(scope).get("host", "")
        if self._has_pages and (address := PreviewAddress.parse(host, config)):
            await self.app.state.preview_proxy.serve(address, scope, receive, send)
        elif scope["type"] == ScopeType.WEBSOCKET:  # Only previews have WebSockets.
            await send({"type": "websocket.close", "code": 1008, "reason": None})
        else:
            await self._serve(scope, receive, send, PreviewDomain.for_visitor(host, config))

    async def _serve(
        self, scope: Scope, receive: Receive, send: Send, previews: PreviewDomain | None
    ) -> None:
        started = time.perf_counter()
        # This also limits where a preview can navigate its own frame.
        frames = f"'self' {previews.wildcard}" if previews else "'self'"

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                _record(request, message["status"], time.perf_counter() - started)
                headers = MutableScopeHeaders.from_message(message)
                headers.setdefault("content-security-policy", _CONTENT_POLICY.format(frames=frames))
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        scope["app"] = scope["litestar_app"] = self.app
        request = AppRequest(scope, receive)
        try:
            response = await self._intercept(request)
        except SaysoError as error:
            response = error_response(request, error)
        respond = self.app if response is None else response.to_asgi_response(None, request)
        await respond(scope, receive, send_with_headers)

    async def _intercept(self, request: AppRequest) -> Response[str] | None:
        """Authenticate the caller, or raise. A returned response replaces the route's."""
        path = request.scope["path"]
        if not (self._has_pages or path in health.PATHS):
            raise NotFound("This is a worker, which has no pages.")
        if path not in _ANY_HOST:
            public_url = request.runtime.config.current.public_url
            _check_host(request.headers.get("host", ""), public_url)
            _check_origin(request.method, request.headers, public_url)
        if _is_public(path):
            return None
        if needs_loader(request):
            return loader_page(request)
        request.scope["user"] = await _authenticate(request)
        return None


def _record(request: AppRequest, status: int, seconds: float) -> None:
    """Measure and log a request. It is named by its route, because the URL can hold a token."""
    route = request.scope.get("path_template")
    method = request.method if route else "-"
    request.runtime.metrics.requests.labels(method, route or "-", status).observe(seconds)
    if route not in health.PATHS:
        actor = request.actor if "user" in request.scope else None
        facts = {"method": method, "route": route, "status": status, "actor": actor}
        request_log.info("request", extra={"facts": facts | {"ms": round(seconds * 1000, 1)}})


def _is_public(path: str) -> bool:
    if path.startswith("/static/") and not _STATIC_FILE.fullmatch(path):
        raise NotFound("There is no such file.")
    return path in _PUBLIC or path.startswith("/static/")


def _host_name(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None


def _check_host(host: str, public_url: str | None) -> None:
    """Stop DNS rebinding: another site can point its name at 127.0.0.1 and so be same-origin."""
    public_name = urlsplit(public_url or "").hostname or "localhost"
    if "@" in host or _host_name(host) not in (*LOOPBACK, public_name):
        problem = f"This server does not answer to {quoted(host)}."
        raise Forbidden(problem, "set public_url in sayso.yaml to that address", code="bad_host")


def _check_origin(method: str, headers: Mapping[str, str], public_url: str | None) -> None:
    """Refuse other origins. SameSite ignores ports, and a dev server is often on the same host."""
    host = headers.get("host", "").lower()
    allowed = {f"http://{host}", f"https://{host}"}
    if public_url:
        public = urlsplit(public_url)
        default_port = ":443" if public.scheme == "https" else ":80"
        allowed.add(f"{public.scheme}://{public.netloc}".lower().removesuffix(default_port))

    origin = headers.get("origin")
    is_other_origin = origin is not None and origin.lower() not in allowed
    is_other_site = headers.get("sec-fetch-site", "").endswith("-site")
    # Another site may link to a page. It may not load one into a frame, or as an image or a script.
    is_link = method in ("GET", "HEAD") and headers.get("sec-fetch-dest", "document") == "document"
    if is_other_origin or (is_other_site and not is_link):
        problem = f"Requests from the page at {quoted(origin or 'another site')} are refused."
        help = "use Sayso's own page, or a client with a token"
        raise Forbidden(problem, help, code="bad_origin")


async def _authenticate(request: AppRequest) -> Actor:
    runtime = request.runtime
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    actor = None
    if scheme.lower() == "bearer":
        actor = await runtime.tokens.bearer(secret.strip())
    elif session := session_secret(request):
        actor = await runtime.tokens.browser(session)
    if actor is None:
        request.state["has_accounts"] = await runtime.users.exist()
        help = "send `Authorization: Bearer` with SAYSO_TOKEN, or a token from `sayso token`"
        raise NotSignedIn("This request has no valid token.", help)
    return actor
