"""The page that searches conversations, and lists them all when there is nothing to find."""

from functools import partial
from urllib.parse import urlencode

from litestar import Router
from litestar.params import FromQuery

from sayso.conversations.recent import by_period, read_recent
from sayso.domain import limits
from sayso.http.markdown.renderer import Markdown
from sayso.http.pages.layout import page, render_page
from sayso.http.request import AppRequest
from sayso.store.queries import PageRequest
from sayso.store.search.hits import Search, find_groups, find_hits
from sayso.store.search.words import mark_matches, parse_terms
from sayso.store.tables import Conversation

_GROUPS = 20
_HITS_EACH = 3
_ROWS = 50
_NO_PROJECT = "none"
_MARKDOWN = Markdown()


@page("/search")
async def show_search(
    request: AppRequest,
    q: FromQuery[str] = "",
    project: FromQuery[str] = "",
    conversation: FromQuery[str] = "",
    cursor: FromQuery[str] = "",
) -> str:
    """Render the hits by conversation, or all those of one, or without a query the whole list."""
    read = request.runtime.database.read
    query = q.strip()
    project_id = "" if project == _NO_PROJECT else project or None
    search = Search(
        parse_terms(query), request.user, project_id, conversation, _MARKDOWN.plain_text
    )
    paging = PageRequest(cursor, _ROWS)

    async def render(view: str, next_cursor: str | None, **values: object) -> str:
        chosen = {"q": query, "project": project, "conversation": conversation}
        here = "/search?" + urlencode({name: value for name, value in chosen.items() if value})
        return await render_page(
            request,
            "search.html",
            view=view,
            query=query,
            max_chars=limits.QUERY_CHARS,
            project=project,
            mark_matches=partial(mark_matches, terms=search.terms),
            first_page=cursor and here,
            next_page=next_cursor and f"{here}&cursor={next_cursor}",
            **values,
        )

    if not query:
        rows = await read(lambda session: read_recent(session, request.user, project_id, paging))
        return await render("list", rows.next, periods=by_period(rows.items))
    if conversation:
        await request.require(Conversation, conversation)
        within = await request.runtime.conversations.get(conversation)
        hits = await read(lambda session: find_hits(session, search, paging))
        return await render("hits", hits.next, within=within, hits=hits.items)
    paging = PageRequest(cursor, _GROUPS)
    groups = await read(lambda session: find_groups(session, search, paging, _HITS_EACH))
    return await render("groups", groups.next, groups=groups.items)


router = Router("/", route_handlers=[show_search])
