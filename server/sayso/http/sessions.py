"""Browser sessions, whose secret is split between a cookie and a header.

Browsers send a host's cookies to all of its ports, where a project's dev server may be listening.
So the cookie alone is not enough. The other half, the key, is kept in `localStorage`, which no
other port can read, and the pages' scripts send it as a header. The key alone is not enough either,
because a proxy may log a header that it does not know to be secret.

A browser cannot add a header when it follows a link. Such a request is answered with the loader, a
page whose script asks for the same address again with the key.
"""

import hashlib

from litestar import Response

from sayso.accounts.tokens import SessionSecret
from sayso.http.request import AppRequest

_HEADER = "sayso-session"
_COOKIE_SECONDS = 400 * 24 * 3600  # Browsers allow no longer.


def cookie_name(request: AppRequest) -> str:
    environment = request.runtime.environment
    # Cookies ignore ports, so two servers on one machine need two names.
    identity = bytes(environment.data_dir)
    if url := environment.postgres_url:  # Web processes that share a database share the name.
        identity = url.partition("?")[0].rpartition("/")[2].encode()
    # A preview's script can set cookies for a parent domain, but none whose name has this prefix.
    has_previews = request.runtime.config.current.preview_url and _is_behind_tls(request)
    return f"{'__Host-' if has_previews else ''}sayso-{hashlib.sha256(identity).hexdigest()[:8]}"


def session_secret(request: AppRequest) -> SessionSecret | None:
    """Return the request's session secret, if it has both halves."""
    cookie = request.cookies.get(cookie_name(request))
    key = request.headers.get(_HEADER)
    return SessionSecret(cookie, key) if cookie and key else None


def needs_loader(request: AppRequest) -> bool:
    """Whether a browser that may be signed in has opened this address without its key."""
    return (
        request.method == "GET"
        and "text/html" in request.headers.get("accept", "")
        and cookie_name(request) in request.cookies
        and _HEADER not in request.headers
        and not request.headers.get("authorization", "").lower().startswith("bearer")
    )


def loader_page(request: AppRequest) -> Response[str]:
    """Return the loader. It is the same for every URL and cookie, so it reveals nothing."""
    return Response(request.templates.render("loader.html", key=None), media_type="text/html")


def start_session(request: AppRequest, secret: SessionSecret) -> Response[str]:
    """Give the browser both halves of the secret, and send it to the home page."""
    html = request.templates.render("loader.html", key=secret.key)
    response = Response(html, media_type="text/html")
    response.set_cookie(
        cookie_name(request),
        secret.cookie,
        max_age=_COOKIE_SECONDS,
        httponly=True,
        samesite="lax",
        secure=_is_behind_tls(request),
    )
    return response


def end_session(request: AppRequest, response: Response[str]) -> None:
    """Make the browser forget its cookie, and the drafts that it keeps."""
    response.set_header("hx-trigger", "signed-out")
    response.set_cookie(cookie_name(request), "", max_age=0, secure=_is_behind_tls(request))


def _is_behind_tls(request: AppRequest) -> bool:
    """Whether the request came through the TLS proxy. A Secure cookie would fail on loopback."""
    public_url = request.runtime.config.current.public_url or ""
    is_proxied = (
        request.headers.get("host", "") in public_url or "x-forwarded-proto" in request.headers
    )
    return public_url.startswith("https:") and is_proxied
