"""The web_search tool, which asks the search service that the operator has named."""

import asyncio

import httpx2
from pydantic import Field

from sayso.config.operator import OperatorConfig
from sayso.domain.modes import Effect
from sayso.domain.network_causes import describe_network_failure
from sayso.domain.shapes import NonBlankText, Shape
from sayso.domain.values import shorten, storable
from sayso.domain.verdicts import Policy, Preview
from sayso.policy.footprint import Footprint, Part
from sayso.tools.base import Alias, BuiltIn, Context, InspectContext, Result, ToolFailed
from sayso.tools.web.download import url_problem
from sayso.tools.web.search_providers import Hit, Hits, search_provider

_TIMEOUT_SECONDS = 30
_RESULT_CHARS = 12_000


class SearchArguments(Shape):
    query: NonBlankText = Field(max_length=400)
    page: int = Field(default=1, ge=1, le=10)


class WebSearch(BuiltIn[SearchArguments]):
    """Searches the web. The query leaves the machine, and the results are outside content."""

    name = "web_search"
    description = (
        "Search the web for titles, addresses and snippets; read a result with web_fetch. "
        "Others see the query, so put nothing private in it."
    )
    shape = SearchArguments
    policy = Policy.AUTO
    effect = Effect.FETCH
    is_read_only = True
    main_argument = "query"
    claude_alias = Alias(["WebSearch"])

    def is_configured(self, config: OperatorConfig) -> bool:
        return config.web_search.provider is not None

    async def footprint(self, arguments: SearchArguments, context: InspectContext) -> Footprint:
        search_provider(context.config.web_search, context.environment)  # It raises without one.
        return Footprint(
            (Part(arguments.query),),
            sends_data=True,
            outside_source="web search results",
            search_query=arguments.query,
        )

    async def preview(self, arguments: SearchArguments, context: Context) -> Preview:
        provider = search_provider(context.config.web_search, context.environment)
        service = {"Search service": f"{provider.name} at {provider.url.netloc.decode()}"}
        return Preview(service, pins=service)

    async def run(self, arguments: SearchArguments, context: Context) -> Result:
        if context.secrets.mask(arguments.query) != arguments.query:
            problem = "The query holds one of the project's credentials, so it was not sent."
            raise ToolFailed(problem, "search without it")
        provider = search_provider(context.config.web_search, context.environment)
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                found = await provider.search(arguments.query, arguments.page)
        except TimeoutError:
            problem = f"{provider.name} did not answer within {_TIMEOUT_SECONDS} s."
            raise ToolFailed(problem) from None
        except httpx2.HTTPError as error:
            cause = describe_network_failure(error)
            raise ToolFailed(f"{provider.name} could not be reached: {cause}.") from None
        return _result(found)


def _result(found: Hits) -> Result:
    """List the results. The query is not repeated, since the fetch guard trusts addresses here."""
    hits = [hit for hit in found.hits if not url_problem(hit.url)]
    parts = [_describe(number, hit) for number, hit in enumerate(hits, 1)] or ["No results."]
    if left_out := len(found.hits) - len(hits):
        parts.append(f"[Results that are not web pages are left out: {left_out}.]")
    if found.failed_engines:
        parts.append(f"[These engines did not answer: {', '.join(found.failed_engines)}.]")
    has_failed = bool(found.failed_engines) and not hits
    return Result(storable("\n\n".join(parts)), is_error=has_failed, max_chars=_RESULT_CHARS)


def _describe(number: int, hit: Hit) -> str:
    date = f" ({hit.date[:10]})" if hit.date else ""
    lines = (f"{number}. {shorten(hit.title, 200)}{date}", hit.url, shorten(hit.snippet, 400))
    return "\n".join(filter(None, lines))
