"""How a browser holds its session: half of the secret in a cookie, and half in a header.

Browsers send a host's cookies to all of its ports, where a project's dev server may be listening.
So the cookie alone opens nothing. The other half, the key, is kept in `localStorage`, which no
other port can read, and the pages' scripts send it as a header. The key alone opens nothing either,
which matters because a proxy may log a header that it does not know to be secret.

A browser cannot add a header when it follows a link. Such a request is answered with the loader, a
page whose script asks for the same address again with the key.
"""

import hashlib

from litestar import Response

from sayso.accounts.tokens import SessionSecret
from sayso.config.environment import Environment
from sayso.http.request import AppRequest

_HEADER = "sayso-session"
_COOKIE_SECONDS = 400 * 24 * 3600  # the longest that browsers allow


def cookie_name(environment: Environment) -> str:
    # Cookies ignore ports, so two servers on one machine need two names.
    own = bytes(environment.data_dir)
    if url := environment.postgres_url:  # the same for each web process
        own = url.partition("?")[0].rpartition("/")[2].encode()
    return f"sayso-{hashlib.sha256(own).hexdigest()[:8]}"


def session_of(request: AppRequest) -> SessionSecret | None:
    """The secret that the request carries, if it has both halves."""
    cookie = request.cookies.get(cookie_name(request.runtime.environment))
    key = request.headers.get(_HEADER)
    return SessionSecret(cookie, key) if cookie and key else None


def needs_loader(request: AppRequest) -> bool:
    """Whether a browser that may be signed in has opened this address without its key."""
    return (
        request.method == "GET"
        and "text/html" in request.headers.get("accept", "")
        and cookie_name(request.runtime.environment) in request.cookies
        and _HEADER not in request.headers
        and not request.headers.get("authorization", "").lower().startswith("bearer")
    )


def loader(request: AppRequest) -> Response[str]:
    """The loader. It is the same for every address and every cookie, so it reveals nothing."""
    return Response(request.templates.page("loader.html", key=None), media_type="text/html")


def start_session(request: AppRequest, secret: SessionSecret) -> Response[str]:
    """A reply that gives the browser both halves, and sends it to the home page."""
    reply = Response(request.templates.page("loader.html", key=secret.key), media_type="text/html")
    reply.set_cookie(
        cookie_name(request.runtime.environment),
        secret.cookie,
        max_age=_COOKIE_SECONDS,
        httponly=True,
        samesite="lax",
        secure=_is_behind_tls(request),
    )
    return reply


def _is_behind_tls(request: AppRequest) -> bool:
    """Beside a TLS proxy the plain loopback address still works, and there Secure would not."""
    public_url = request.runtime.config.current.public_url or ""
    is_proxied = request.headers["host"] in public_url or "x-forwarded-proto" in request.headers
    return public_url.startswith("https:") and is_proxied
