"""The page that searches conversations."""

import re

from litestar import Router
from litestar.params import FromQuery

from sayso.http.pages.layout import page, render_page
from sayso.http.request import AppRequest
from sayso.store.search import MAX_HITS, parse_terms


@page("/search")
async def show_search(request: AppRequest, q: FromQuery[str] = "") -> str:
    hits = await request.runtime.conversations.search(q, request.user)
    excerpts = " ".join(hit.excerpt for hit in hits)
    patterns = [rf"(?i)\w*{re.escape(term)}\w*" for term in parse_terms(q)]
    words = {word for pattern in patterns for word in re.findall(pattern, excerpts)}
    # Title hits that repeat a message hit are dropped, so a full list can be up to a fifth shorter.
    is_cut = len(hits) >= MAX_HITS * 0.8
    return await render_page(
        request, "search.html", query=q, terms=list(words), hits=hits, is_cut=is_cut
    )


router = Router("/", route_handlers=[show_search])
