"""The audit log page."""

from urllib.parse import urlencode

from litestar import Router
from litestar.params import FromQuery

from sayso.audit.log import AuditFilter, parse_time
from sayso.domain.statuses import Decision
from sayso.http.api.paging import parse_filter
from sayso.http.pages.layout import ALL_PROJECTS, page, render_page
from sayso.http.request import AppRequest
from sayso.store.queries import PageRequest

_PAGE_SIZE = 50
_FILTERS = ("conversation", "project", "tool", "decision", "since")


@page("/audit")
async def show_audit(request: AppRequest, before: FromQuery[str] = "") -> str:
    runtime = request.runtime
    chosen = {name: request.query_params.get(name, "").strip() for name in _FILTERS}
    wanted = AuditFilter(
        chosen["conversation"],
        chosen["project"],
        tool=chosen["tool"],
        decision=parse_filter(Decision, chosen["decision"]),
        since=parse_time(chosen["since"]),
        reader=request.user,
    )
    found = await runtime.audit.latest(wanted, PageRequest(before, _PAGE_SIZE))
    return await render_page(
        request,
        "audit.html",
        records=found.items,
        older=found.next and urlencode(chosen | {"before": found.next}),
        chosen=chosen,
        decisions=[decision for decision in Decision if decision is not Decision.ENDED],
        projects=(await runtime.projects.page(ALL_PROJECTS, request.user)).items,
    )


router = Router("/", route_handlers=[show_audit])
