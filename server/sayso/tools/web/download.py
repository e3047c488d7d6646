"""Downloads a page for web_fetch, connecting only to public addresses and listed private ones."""

import asyncio
import contextlib
import re
import ssl
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

import httpx2

from sayso.domain.shapes import quoted
from sayso.domain.values import shorten
from sayso.sandbox.addresses import Address, is_listed, is_public, resolve
from sayso.tools.base import ToolFailed

_MAX_BYTES = 5 * 1024 * 1024
_MAX_REDIRECTS = 5
# Servers give text all manner of types, so any other type is downloaded and judged by its bytes.
_NOT_TEXT = re.compile(
    r"(image|audio|video|font)/(?!.*(\+xml|mpegurl|mp2t)$).*|application/(pdf|zip)"
)
DOWNLOAD_HELP = "download it with bash, if you have that tool"
_HEADERS = {
    "user-agent": "Mozilla/5.0 (compatible; Sayso)",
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


async def fetch_page(
    url: httpx2.URL, allow_private: list[str], check_redirect: Callable[[httpx2.URL], None]
) -> Page:
    """Download a URL. `check_redirect` may raise to refuse a redirect to another host."""
    first_host = url.host
    for _ in range(_MAX_REDIRECTS + 1):
        async with _get(url, allow_private) as response:
            if not response.has_redirect_location:
                return await _download(url, response)
            url = url.join(response.headers["location"])
        if problem := url_problem(str(url)):
            raise ToolFailed(f"The page redirects to {quoted(str(url))}, which {problem}.")
        if url.host != first_host:
            check_redirect(url)
    raise ToolFailed(f"The page redirects more than {_MAX_REDIRECTS} times.")


@contextlib.asynccontextmanager
async def _get(url: httpx2.URL, allow_private: list[str]) -> AsyncIterator[httpx2.Response]:
    host = url.raw_host.decode()
    addresses = await _checked_addresses(host, allow_private)
    tls = await asyncio.to_thread(ssl.create_default_context) if url.scheme == "https" else False
    headers = {**_HEADERS, "host": url.netloc.decode()}
    timeout = httpx2.Timeout(None, connect=8)

    # A proxy would look the name up again, so none is used. A new client carries no cookies over.
    async with httpx2.AsyncClient(verify=tls, trust_env=False, timeout=timeout) as http:
        for address in addresses:
            pinned = url.copy_with(host=str(address))
            request = http.build_request(
                "GET", pinned, headers=headers, extensions={"sni_hostname": host}
            )
            try:
                response = await http.send(request, stream=True)
                break
            except (httpx2.ConnectError, httpx2.ConnectTimeout):
                if address == addresses[-1]:
                    raise
        async with contextlib.aclosing(response):
            yield response


def media_type_of(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


async def _download(url: httpx2.URL, response: httpx2.Response) -> Page:
    content_type = response.headers.get("content-type", "")
    media_type = media_type_of(content_type)
    if response.is_success and _NOT_TEXT.fullmatch(media_type):
        raise ToolFailed(f"{url} is {shorten(media_type, 100)}, which is not text.", DOWNLOAD_HELP)

    body = bytearray()
    async for chunk in response.aiter_bytes():  # counted after decompression
        body += chunk
        if len(body) > _MAX_BYTES:
            break
    is_complete = len(body) <= _MAX_BYTES
    if not is_complete:
        # Cut at a space, since half a character would make UTF-8 look like another encoding.
        del body[max(body.rfind(b" ", 0, _MAX_BYTES), _MAX_BYTES - 1_000) :]
    return Page(url, response.status_code, content_type, bytes(body), is_complete)


async def _checked_addresses(host: str, allow_private: list[str]) -> list[Address]:
    """Resolve a host once and check its addresses. A second look-up could answer differently."""
    try:
        addresses = await resolve(host)
    except (OSError, UnicodeError):
        raise ToolFailed(f"The host {host} could not be found.") from None
    for address in addresses:
        if not is_public(address) and not is_listed(host, address, allow_private):
            problem = f"{host} is at {address}, a private or local address, so it was not fetched."
            raise ToolFailed(problem, "the operator can list it in web_fetch.allow_private")
    return addresses
