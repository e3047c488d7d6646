"""The web_fetch tool."""

import asyncio
import contextlib
import re
import ssl
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import httpx2
from pydantic import AfterValidator, Field
from w3lib.encoding import html_body_declared_encoding, html_to_unicode, http_content_type_encoding

from sayso.domain import limits
from sayso.domain.modes import Effect
from sayso.domain.shapes import Shape, quoted, validation_error
from sayso.domain.values import shorten, storable
from sayso.domain.verdicts import Policy
from sayso.policy.decide import decide
from sayso.policy.footprint import Footprint, Part
from sayso.policy.hosts import normalize_host
from sayso.tools.base import Alias, BuiltIn, Context, InspectContext, Result, ToolFailed
from sayso.tools.process.env import without_server_secrets
from sayso.tools.process.run import run_process
from sayso.tools.web.addresses import checked_addresses

_MOST_BYTES = 5 * 1024 * 1024
_MOST_REDIRECTS = 5
_TIMEOUT_SECONDS = 30
_HTML = ("text/html", "application/xhtml+xml")
_ERROR_CHARS = 1_000
# Servers give text all manner of types, so any other type is downloaded and judged by its bytes.
_NOT_TEXT = re.compile(
    r"(image|audio|video|font)/(?!.*(\+xml|mpegurl|mp2t)$).*|application/(pdf|zip)"
)
_DOWNLOAD = "download it with bash, if you have that tool"
_HEADERS = {
    "user-agent": "Mozilla/5.0 (compatible; Sayso)",
    "accept": "text/markdown, text/html;q=0.9, text/*;q=0.8, */*;q=0.5",
}


def _flaw_in(address: str) -> str | None:
    try:
        url = httpx2.URL(address)
        if url.scheme not in ("http", "https") or not url.host or not 0 <= (url.port or 0) <= 65535:
            return "is not an http or https address"
    except (httpx2.InvalidURL, UnicodeError):
        return "is not a valid address"
    return "holds a user name or password" if url.userinfo else None


def _fetchable(address: str) -> str:
    if flaw := _flaw_in(address):
        raise validation_error(
            f"{quoted(address)} {flaw}", "write it like https://example.com/page"
        )
    return address


class FetchArguments(Shape):
    url: Annotated[str, Field(max_length=8_000), AfterValidator(_fetchable)]
    max_chars: int = Field(default=limits.RESULT_CHARS, ge=1, description="How much to return.")
    content: Literal["main", "page", "html"] = Field(
        default="main", description="Of HTML: its main content, all its text, or its source."
    )


@dataclass(frozen=True)
class _Page:
    url: httpx2.URL
    status: int
    content_type: str
    body: bytes
    whole: bool


class WebFetch(BuiltIn[FetchArguments]):
    name = "web_fetch"
    description = "Fetch a web page as Markdown, or a text file as it is. It runs no JavaScript."
    shape = FetchArguments
    policy = Policy.AUTO
    effect = Effect.FETCH
    main_argument = "url"
    claude_alias = Alias(["WebFetch"])

    async def footprint(self, arguments: FetchArguments, context: InspectContext) -> Footprint:
        return _touching(httpx2.URL(arguments.url))

    def _check_redirect(self, url: httpx2.URL, context: InspectContext) -> None:
        policy_input = replace(self.policy_input, footprint=_touching(url))
        verdict = decide(context.with_untrusted_content_guard(policy_input), context.rules)
        if verdict.policy is not Policy.AUTO:
            help = (
                "fetch that address itself, which asks the user"
                if verdict.policy is Policy.ASK
                else None
            )
            raise ToolFailed(
                f"The page redirects to {url}, which was not followed. {verdict.reason}", help
            )

    async def run(self, arguments: FetchArguments, context: Context) -> Result:
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                page = await _fetch(
                    httpx2.URL(arguments.url),
                    context.config.web_fetch.allow_private,
                    partial(self._check_redirect, context=context),
                )
            text = await _readable(page, arguments.content, context)
        except TimeoutError:
            raise ToolFailed(f"The page was not read within {_TIMEOUT_SECONDS} s.") from None
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise ToolFailed(f"The fetch failed: {str(error) or type(error).__name__}") from None

        if page.status >= 300:
            problem = f"{page.url} answered with status {page.status}.\n"
            return Result(problem + text, is_error=True, max_chars=len(problem) + _ERROR_CHARS)
        source = f"From {page.url}" if page.whole else f"From the first 5 MB of {page.url}"
        text = text or "[The page is empty.]"
        if not page.whole:
            text += f"\n\n[The rest was not fetched. To get it, {_DOWNLOAD}.]"
        return Result(f"{source}\n{text}", max_chars=arguments.max_chars + len(source) + 1)


def _touching(url: httpx2.URL) -> Footprint:
    part = Part(str(url), hosts=[normalize_host(url.raw_host.decode())])
    return Footprint((part,), sends_data=True, outside_source=str(url))


async def _fetch(url: httpx2.URL, listed: list[str], check: Callable[[httpx2.URL], None]) -> _Page:
    first = url.host
    for _ in range(_MOST_REDIRECTS + 1):
        async with _get(url, listed) as response:
            if not response.has_redirect_location:
                return await _download(url, response)
            url = url.join(response.headers["location"])
        if flaw := _flaw_in(str(url)):
            raise ToolFailed(f"The page redirects to {quoted(str(url))}, which {flaw}.")
        if url.host != first:
            check(url)
    raise ToolFailed(f"The page redirects more than {_MOST_REDIRECTS} times.")


@contextlib.asynccontextmanager
async def _get(url: httpx2.URL, listed: list[str]) -> AsyncIterator[httpx2.Response]:
    host = url.raw_host.decode()
    addresses = await checked_addresses(host, listed)
    tls = await asyncio.to_thread(ssl.create_default_context) if url.scheme == "https" else False
    headers = {**_HEADERS, "host": url.netloc.decode()}
    timeout = httpx2.Timeout(None, connect=8)

    # No proxy, since it would look the name up again. A new client, so no cookies carry over.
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


def _kind(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


async def _download(url: httpx2.URL, response: httpx2.Response) -> _Page:
    content_type = response.headers.get("content-type", "")
    if response.is_success and _NOT_TEXT.fullmatch(kind := _kind(content_type)):
        raise ToolFailed(f"{url} is {shorten(kind, 100)}, which is not text.", _DOWNLOAD)

    body = bytearray()
    async for chunk in response.aiter_bytes():  # counted after decompression
        body += chunk
        if len(body) > _MOST_BYTES:
            break
    if not (whole := len(body) <= _MOST_BYTES):
        # At a space, since half a character would make UTF-8 look like another encoding.
        del body[max(body.rfind(b" ", 0, _MOST_BYTES), _MOST_BYTES - 1_000) :]
    return _Page(url, response.status_code, content_type, bytes(body), whole)


async def _readable(page: _Page, content: str, context: Context) -> str:
    encoding, text = await asyncio.to_thread(
        html_to_unicode, page.content_type, page.body, url=str(page.url)
    )
    kind = _kind(page.content_type)
    if "\0" in (text[:1_000] if kind.startswith("text/") else text):
        if page.status >= 300:
            return "[Its body is binary.]"
        raise ToolFailed(f"{page.url} is binary, not text.", _DOWNLOAD)

    is_html = kind in _HTML or (not kind and "<html" in text[:1_000].lower())
    if is_html and content != "html":
        text = await _as_markdown(text, page.url, content, context)
    declared = http_content_type_encoding(page.content_type) or html_body_declared_encoding(
        page.body
    )
    if not (declared or encoding.startswith("utf") or page.body.isascii()):
        text += f"\n\n[The page names no encoding. It was read as {encoding}, which is a guess.]"
    return text


async def _as_markdown(html: str, url: httpx2.URL, content: str, context: Context) -> str:
    markdown = bytearray()
    help = 'fetch it again with content "html"'
    with tempfile.TemporaryDirectory(prefix="sayso-") as folder:
        Path(folder, "page.html").write_text(storable(html), encoding="utf-8")
        program = str(Path(__file__).parent / "web" / "html_to_markdown.py")
        try:
            code = await run_process(
                [sys.executable, "-P", program, "page.html", str(url), content],
                cwd=Path(folder),
                env=without_server_secrets(context.environment.variables),
                seconds=_TIMEOUT_SECONDS,
                output=markdown.extend,
                errors=lambda _: None,
            )
        except TimeoutError:
            raise ToolFailed(
                f"The page's HTML was not converted in {_TIMEOUT_SECONDS} s.", help
            ) from None
    if code:
        raise ToolFailed("The page's HTML could not be converted.", help)
    return markdown.decode(errors="replace")
