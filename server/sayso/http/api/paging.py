"""The query parameters that list routes share: `cursor`, `limit` and filters."""

from enum import StrEnum
from typing import Annotated, TypeVar

from litestar.di import NamedDependency
from litestar.params import FromQuery, QueryParameter

from sayso.domain import limits
from sayso.domain.errors import Invalid, suggest
from sayso.domain.shapes import quoted
from sayso.store.queries import PageRequest

S = TypeVar("S", bound=StrEnum)
Paging = NamedDependency[PageRequest]
Filter = FromQuery[str | None]


async def page_request(
    cursor: Filter = None, limit: Annotated[int, QueryParameter(ge=1, le=limits.PAGE_ITEMS)] = 100
) -> PageRequest:
    return PageRequest(cursor, limit)


def parse_filter(statuses: type[S], word: str | None) -> S | None:
    if word and word not in list(statuses):
        raise Invalid(f"{quoted(word)} is not a value of this filter", suggest(word, statuses))
    return statuses(word) if word else None
