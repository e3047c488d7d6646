"""What the API's and the page's event streams have in common."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing

from litestar.response import ServerSentEvent, ServerSentEventMessage

from sayso.events.feed import Delta
from sayso.events.stored import Stored
from sayso.http.request import Visit
from sayso.store.queries import Window


async def event_stream(
    request: Visit,
    conversation_id: str,
    after: str | None,
    render: Callable[[Stored | Delta], Awaitable[str]],
    *,
    pause: float = 0,
    opening: str | None = None,
) -> ServerSentEvent:
    number = Window(request.headers.get("last-event-id") or after).number
    await request.runtime.conversations.get(conversation_id)

    # htmx can end a message early when a chunk splits a CRLF, so lines end in LF.
    async def messages() -> AsyncIterator[ServerSentEventMessage]:
        yield ServerSentEventMessage(data=opening, comment="open", sep="\n")
        feed = request.runtime.feed.follow(conversation_id, number, pause=pause)
        async with aclosing(feed):
            async for item in feed:
                if item is None:
                    yield ServerSentEventMessage(data=None, comment="ping", sep="\n")
                else:
                    id = item.event.number if isinstance(item, Stored) else None
                    yield ServerSentEventMessage(data=await render(item), id=id, sep="\n")

    return ServerSentEvent(messages())
