"""The `cursor` and `limit` that every list takes."""

from typing import Annotated

from litestar.di import NamedDependency
from litestar.params import FromQuery, QueryParameter

from sayso.domain import limits
from sayso.store.queries import Window

Paging = NamedDependency[Window]


async def window(
    cursor: FromQuery[str | None] = None,
    limit: Annotated[int, QueryParameter(ge=1, le=limits.PAGE_ITEMS)] = 100,
) -> Window:
    return Window(cursor, limit)
