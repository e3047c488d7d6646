"""Downloads a page for web_fetch, connecting only to public addresses and listed private ones."""

import asyncio
import contextlib
import re
import ssl
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, replace

import httpx2

from sayso.config.environment import Environment
from sayso.config.web import WebFetchConfig
from sayso.domain.network_causes import describe_network_failure
from sayso.domain.shapes import quoted
from sayso.domain.values import shorten
from sayso.sandbox.addresses import is_listed, is_public, resolve
from sayso.tools.base import ToolFailed
from sayso.tools.pdfs import is_pdf
from sayso.tools.web.proxies import proxy_for

_MAX_BYTES = 5 * 1024 * 1024
_MAX_PDF_BYTES = 25 * 1024 * 1024
_MAX_REDIRECTS = 5
# Servers give text all manner of types, so any other type is downloaded and judged by its bytes.
_NOT_TEXT = re.compile(r"(image|audio|video|font)/(?!.*(\+xml|mpegurl|mp2t)$).*|application/zip")
# These names mean something only inside a network. A proxy may take a final number as an address.
_LOCAL_NAME = re.compile(
    r"[^.]*|.*\.(localhost|local|localdomain|internal|intranet|lan|corp|home|arpa|svc|\d\w*)"
)
_NOT_CONNECTED = (httpx2.ConnectError, httpx2.ConnectTimeout)
_LIST_IT = "the operator can list it in web_fetch.allow_private"
_PROXY_HELP = "if the proxy needs host names, the operator can set web_fetch.proxy_resolves_names"

PDF = "application/pdf"
USER_AGENT = "Mozilla/5.0 (compatible; Sayso)"
DOWNLOAD_HELP = "download it with bash, if you have that tool"
_HEADERS = {
    "user-agent": USER_AGENT,
    "accept": "text/markdown, text/html;q=0.9, text/*;q=0.8, */*;q=0.5",
}


def url_problem(address: str) -> str | None:
    """Say why a URL cannot be fetched, or return None if it can."""
    try:
        url = httpx2.URL(address)
        if url.scheme not in ("http", "https") or not url.host or not 0 <= (url.port or 0) <= 65535:
            return "is not an http or https address"
    except (httpx2.InvalidURL, UnicodeError):
        return "is not a valid address"
    return "holds a user name or password" if url.userinfo else None


@dataclass(frozen=True)
class Page:
    """A downloaded response. `url` is the address after any redirects."""

    url: httpx2.URL
    status: int
    content_type: str
    body: bytes
    is_complete: bool
    host_may_be_lost: bool = False
    """Whether a proxy got plain HTTP for an address, which it may have put in the Host header."""


async def fetch_page(
    url: httpx2.URL,
    config: WebFetchConfig,
    environment: Environment,
    check_redirect: Callable[[httpx2.URL], None],
) -> Page:
    """Download a URL. `check_redirect` may raise to refuse a redirect to another host."""
    first_host = url.host
    for _ in range(_MAX_REDIRECTS + 1):
        route = await _checked_route(url, config, environment)
        async with _get(url, route) as response:
            if not response.has_redirect_location:
                page = await _download(url, response)
                by_address = route.proxy is not None and url.raw_host.decode() not in route.hosts
                return replace(page, host_may_be_lost=by_address and url.scheme == "http")
            url = url.join(response.headers["location"])
        if problem := url_problem(str(url)):
            raise ToolFailed(f"The page redirects to {quoted(str(url))}, which {problem}.")
        if url.host != first_host:
            check_redirect(url)
    raise ToolFailed(f"The page redirects more than {_MAX_REDIRECTS} times.")


@dataclass(frozen=True)
class _Route:
    """How to reach a URL: the hosts to try in turn, and the proxy to ask for them."""

    hosts: list[str]
    proxy: httpx2.Proxy | None


async def _checked_route(
    url: httpx2.URL, config: WebFetchConfig, environment: Environment
) -> _Route:
    """Resolve a host once and check its addresses. A second look-up could answer differently.

    So a proxy is given a checked address too, unless the operator trusts it with names.
    """
    host = url.raw_host.decode()
    try:
        addresses = await resolve(host)
    except (OSError, UnicodeError):
        addresses = []
    for address in addresses:
        if not is_public(address) and not is_listed(host, address, config.allow_private):
            problem = f"{host} is at {address}, a private or local address, so it was not fetched."
            raise ToolFailed(problem, _LIST_IT)

    proxy = proxy_for(url, environment, addresses)
    if proxy and config.proxy_resolves_names:
        is_named = host in (entry.lower() for entry in config.allow_private)
        if not addresses and not is_named and _LOCAL_NAME.fullmatch(host.rstrip(".")):
            raise ToolFailed(f"{host} is a local name, so it was not fetched.", _LIST_IT)
        return _Route([host], proxy)
    if not addresses:
        raise ToolFailed(f"The host {host} could not be found.", _PROXY_HELP if proxy else None)
    if proxy:  # Many proxies have no IPv6, and are slow to say so.
        addresses.sort(key=lambda address: address.version)
    return _Route(list(map(str, addresses)), proxy)


@contextlib.asynccontextmanager
async def _get(url: httpx2.URL, route: _Route) -> AsyncIterator[httpx2.Response]:
    tls = await asyncio.to_thread(ssl.create_default_context) if url.scheme == "https" else False
    timeout = httpx2.Timeout(None, connect=8)
    # A new client carries no cookies over.
    client = httpx2.AsyncClient(verify=tls, proxy=route.proxy, trust_env=False, timeout=timeout)
    async with client, contextlib.aclosing(await _send(client, url, route)) as response:
        if route.proxy and response.status_code == httpx2.codes.PROXY_AUTHENTICATION_REQUIRED:
            raise _proxy_refusal("407 Proxy Authentication Required")
        yield response


async def _send(client: httpx2.AsyncClient, url: httpx2.URL, route: _Route) -> httpx2.Response:
    """Send the request to the first of the route's hosts that accepts a connection."""
    headers = {**_HEADERS, "host": url.netloc.decode()}
    extensions = {"sni_hostname": url.raw_host.decode()}

    async def send_to(host: str) -> httpx2.Response:
        pinned = url.copy_with(host=host)
        request = client.build_request("GET", pinned, headers=headers, extensions=extensions)
        return await client.send(request, stream=True)

    for host in route.hosts[:-1]:
        with contextlib.suppress(*_NOT_CONNECTED, httpx2.ProxyError):
            return await send_to(host)
    try:
        return await send_to(route.hosts[-1])
    except httpx2.ProxyError as error:
        raise _proxy_refusal(str(error)) from None
    except _NOT_CONNECTED as error:
        if route.proxy is None:
            raise
        cause = describe_network_failure(error)
        raise ToolFailed(f"The fetch through the proxy failed: {cause}.") from None


def _proxy_refusal(status: str) -> ToolFailed:
    needs_login = status.startswith("407")
    help = "the operator can put a login in the proxy's address" if needs_login else _PROXY_HELP
    return ToolFailed(f"The proxy refused the request: {shorten(status, 100)}.", help)


def media_type_of(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


async def _download(url: httpx2.URL, response: httpx2.Response) -> Page:
    content_type = response.headers.get("content-type", "")
    media_type = media_type_of(content_type)
    if response.is_success and _NOT_TEXT.fullmatch(media_type):
        raise ToolFailed(f"{url} is {shorten(media_type, 100)}, which is not text.", DOWNLOAD_HELP)

    body = bytearray()
    is_complete = True
    async for chunk in response.aiter_bytes():  # counted after decompression
        body += chunk
        if len(body) > _MAX_BYTES and not is_pdf(bytes(body[:1024])):
            # Cut at a space, since half a character would make UTF-8 look like another encoding.
            del body[max(body.rfind(b" ", 0, _MAX_BYTES), _MAX_BYTES - 1_000) :]
            is_complete = False
            break
        if len(body) > _MAX_PDF_BYTES:  # A PDF's index is at its end, so a part is of no use.
            raise ToolFailed(f"{url} is a PDF of over {_MAX_PDF_BYTES >> 20} MB.", DOWNLOAD_HELP)

    return Page(url, response.status_code, content_type, bytes(body), is_complete)
