"""The web_fetch tool, which downloads a page and turns it into text for the model."""

import asyncio
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal

import httpx2
from pydantic import AfterValidator, Field

from sayso.domain import limits
from sayso.domain.modes import Effect
from sayso.domain.network_causes import describe_network_failure
from sayso.domain.shapes import Shape, quoted, validation_error
from sayso.domain.verdicts import Policy
from sayso.policy.decide import decide
from sayso.policy.footprint import Footprint, Part
from sayso.policy.hosts import normalize_host
from sayso.tools.base import Alias, BuiltIn, Context, InspectContext, Result, ToolFailed
from sayso.tools.web.download import DOWNLOAD_HELP, fetch_page, url_problem
from sayso.tools.web.page_text import page_text

_TIMEOUT_SECONDS = 30
_ERROR_CHARS = 1_000
_HOST_MAY_BE_LOST = (
    "[A proxy fetched this by the host's address, and some proxies then leave out the host's name. "
    "If this is not the right page, fetch it over https.]\n"
)


def _validate_url(address: str) -> str:
    if problem := url_problem(address):
        help = "write it like https://example.com/page"
        raise validation_error(f"{quoted(address)} {problem}", help)
    return address


class FetchArguments(Shape):
    url: Annotated[str, Field(max_length=8_000), AfterValidator(_validate_url)]
    max_chars: int = Field(default=limits.RESULT_CHARS, ge=1, description="How much to return.")
    content: Literal["main", "page", "html"] = Field(
        default="main", description="Of HTML: its main content, all its text, or its source."
    )


class WebFetch(BuiltIn[FetchArguments]):
    """Fetches a URL. A redirect to another host is followed only if the policy gives it auto."""

    name = "web_fetch"
    description = (
        "Fetch a web page as Markdown, or the text of a PDF or file. It runs no JavaScript."
    )
    shape = FetchArguments
    policy = Policy.AUTO
    effect = Effect.FETCH
    is_read_only = True
    main_argument = "url"
    claude_alias = Alias(["WebFetch"])

    async def footprint(self, arguments: FetchArguments, context: InspectContext) -> Footprint:
        return _footprint_of(httpx2.URL(arguments.url))

    def _check_redirect(self, url: httpx2.URL, context: InspectContext) -> None:
        policy_input = replace(self.policy_input, footprint=_footprint_of(url))
        verdict = decide(context.with_untrusted_content_guard(policy_input), context.rules)
        if verdict.policy is Policy.AUTO:
            return
        problem = f"The page redirects to {url}, which was not followed. {verdict.reason}"
        if verdict.policy is Policy.ASK:
            raise ToolFailed(problem, "fetch that address itself, which asks the user")
        raise ToolFailed(problem)

    async def run(self, arguments: FetchArguments, context: Context) -> Result:
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                page = await fetch_page(
                    httpx2.URL(arguments.url),
                    context.config.web_fetch,
                    context.environment,
                    partial(self._check_redirect, context=context),
                )
            text = await page_text(page, arguments.content, context.environment)
        except TimeoutError:
            raise ToolFailed(f"The page was not read within {_TIMEOUT_SECONDS} s.") from None
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise ToolFailed(f"The fetch failed: {describe_network_failure(error)}.") from None

        warning = _HOST_MAY_BE_LOST if page.host_may_be_lost else ""
        if page.status >= 300:
            problem = f"{page.url} answered with status {page.status}.\n{warning}"
            return Result(problem + text, is_error=True, max_chars=len(problem) + _ERROR_CHARS)
        source = f"From {page.url}" if page.is_complete else f"From the first 5 MB of {page.url}"
        text = text or "[The page is empty.]"
        if not page.is_complete:
            text += f"\n\n[The rest was not fetched. To get it, {DOWNLOAD_HELP}.]"
        heading = f"{source}\n{warning}"
        return Result(heading + text, max_chars=arguments.max_chars + len(heading))


def _footprint_of(url: httpx2.URL) -> Footprint:
    part = Part(str(url), hosts=[normalize_host(url.raw_host.decode())])
    return Footprint((part,), sends_data=True, outside_source=str(url))
