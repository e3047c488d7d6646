"""The search page and the audit log's page."""

import re
from urllib.parse import urlencode

from litestar import Router
from litestar.params import FromQuery

from sayso.audit.log import AuditFilter, parse_time
from sayso.domain.statuses import Decision
from sayso.http.api.paging import status_of
from sayso.http.pages.layout import ALL_PROJECTS, framed, page
from sayso.http.request import AppRequest
from sayso.store.queries import PageRequest
from sayso.store.search import MAX_HITS, parse_terms

_ENTRIES = 50
_FILTERS = ("conversation", "project", "tool", "decision", "since")


@page("/search")
async def search(request: AppRequest, q: FromQuery[str] = "") -> str:
    hits = await request.runtime.conversations.search(q, request.user)
    shown = " ".join(hit.excerpt for hit in hits)
    found = {
        w for term in parse_terms(q) for w in re.findall(rf"(?i)\w*{re.escape(term)}\w*", shown)
    }
    values = {
        "query": q,
        "terms": list(found),
        "hits": hits,
        "is_cut": len(hits) >= MAX_HITS * 0.8,
    }
    return await framed(request, "search.html", **values)


@page("/audit")
async def audit(request: AppRequest, before: FromQuery[str] = "") -> str:
    runtime = request.runtime
    chosen = {name: request.query_params.get(name, "").strip() for name in _FILTERS}
    wanted = AuditFilter(
        chosen["conversation"],
        chosen["project"],
        tool=chosen["tool"],
        decision=status_of(Decision, chosen["decision"]),
        since=parse_time(chosen["since"]),
        reader=request.user,
    )
    found = await runtime.audit.latest(wanted, PageRequest(before, _ENTRIES))
    return await framed(
        request,
        "audit.html",
        records=found.items,
        older=found.next and urlencode(chosen | {"before": found.next}),
        chosen=chosen,
        decisions=[decision for decision in Decision if decision is not Decision.ENDED],
        projects=(await runtime.projects.page(ALL_PROJECTS, request.user)).items,
    )


router = Router("/", route_handlers=[search, audit])
