"""The API route that reads the audit log."""

from litestar import Router, get

from sayso.audit.log import AuditFilter, Record, parse_time
from sayso.domain.statuses import CallStatus, Decision
from sayso.http.api.paging import Filter, Paging, parse_filter
from sayso.http.api.responses import Listing
from sayso.http.request import AppRequest


@get(summary="List decisions, oldest first")
async def list_audit(
    request: AppRequest,
    paging: Paging,
    conversation_id: Filter = None,
    project_id: Filter = None,
    run_id: Filter = None,
    tool: Filter = None,
    actor: Filter = None,
    decision: Filter = None,
    outcome: Filter = None,
    since: Filter = None,
    until: Filter = None,
    user: Filter = None,
) -> Listing[Record]:
    search = AuditFilter(
        *(conversation_id, project_id, run_id, tool, actor),
        decision=parse_filter(Decision, decision),
        outcome=parse_filter(CallStatus, outcome),
        since=parse_time(since),
        until=parse_time(until),
        user=user,
        reader=request.user,
    )
    page = await request.runtime.audit.page(search, paging)
    return Listing(items=page.items, next=page.next)


router = Router("/audit", route_handlers=[list_audit], tags=["Audit"])
