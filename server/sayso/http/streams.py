"""What the API's and the page's event streams have in common."""

import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, aclosing, contextmanager, suppress

from litestar.response import ServerSentEvent, ServerSentEventMessage

from sayso.domain.errors import StorageFailed
from sayso.events.feed import Delta
from sayso.events.stored import StoredEvent
from sayso.http.request import AppRequest
from sayso.store.queries import PageRequest

_LIVE_STREAMS = 3
_RECHECK_SECONDS = 1


class Places:
    """A browser has six connections to a host, and Allow would wait for ever behind six streams.

    So it gets three. Its other tabs are brought up to date and let go, and then come back.
    """

    def __init__(self) -> None:
        self._open = Counter[str]()

    @contextmanager
    def taken(self, browser: str) -> Iterator[bool]:
        held = Counter({browser: int(self._open[browser] < _LIVE_STREAMS)})
        self._open += held
        try:
            yield bool(held[browser])
        finally:
            self._open -= held


async def event_stream(
    request: AppRequest,
    conversation_id: str,
    after: str | None,
    render: Callable[[StoredEvent | Delta], Awaitable[str]],
    *,
    pause: float = 0,
    opening: str | None = None,
    places: Places | None = None,
) -> ServerSentEvent:
    number = PageRequest(request.headers.get("last-event-id") or after).number
    await request.runtime.conversations.get(conversation_id)

    # htmx can end a message early when a chunk splits a CRLF, so lines end in LF.
    async def messages() -> AsyncIterator[ServerSentEventMessage]:
        yield ServerSentEventMessage(data=opening, comment="open", sep="\n")
        async with AsyncExitStack() as stack:
            stack.enter_context(suppress(StorageFailed))  # the client comes back by itself
            is_live = places is None or stack.enter_context(places.taken(request.user.digest))
            feed = request.runtime.feed.follow(
                conversation_id, number, pause=pause, once=not is_live
            )
            await stack.enter_async_context(aclosing(feed))
            checked_at = 0.0
            async for item in feed:
                if item and time.monotonic() - checked_at > _RECHECK_SECONDS:
                    if not await request.runtime.tokens.is_still_valid(request.user):
                        return
                    checked_at = time.monotonic()
                if item is None:
                    yield ServerSentEventMessage(data=None, comment="ping", sep="\n")
                else:
                    id = item.event.number if isinstance(item, StoredEvent) else None
                    yield ServerSentEventMessage(data=await render(item), id=id, sep="\n")

    return ServerSentEvent(messages())
