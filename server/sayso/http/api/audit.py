"""The API routes that read and export the audit log."""

from litestar import Router, get
from litestar.di import NamedDependency, Provide
from litestar.params import FromQuery
from litestar.response import Stream

from sayso.audit.export import Format, export_entries
from sayso.audit.log import AuditFilter, Record, parse_time
from sayso.domain.statuses import CallStatus, Decision
from sayso.http.api.paging import Filter, Paging, parse_filter
from sayso.http.api.responses import Listing
from sayso.http.downloads import download_headers
from sayso.http.request import AppRequest

Wanted = NamedDependency[AuditFilter]

_MEDIA_TYPES = {"csv": "text/csv", "jsonl": "application/jsonl"}


async def audit_filter(
    request: AppRequest,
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
    person: Filter = None,
    q: Filter = None,
) -> AuditFilter:
    return AuditFilter(
        *(conversation_id, project_id, run_id, tool, actor),
        decision=parse_filter(Decision, decision),
        outcome=parse_filter(CallStatus, outcome),
        since=parse_time(since),
        until=parse_time(until),
        user=user,
        person=person,
        search=q,
        reader=request.user,
    )


@get(summary="List decisions, oldest first")
async def list_audit(request: AppRequest, paging: Paging, wanted: Wanted) -> Listing[Record]:
    page = await request.runtime.audit.page(wanted, paging)
    return Listing(items=page.items, next=page.next)


@get("/export", summary="Download decisions as JSON Lines or CSV, oldest first")
async def export_audit(
    request: AppRequest, wanted: Wanted, format: FromQuery[Format] = "jsonl"
) -> Stream:
    return Stream(
        export_entries(request.runtime.audit, wanted, format),
        media_type=_MEDIA_TYPES[format],
        headers=download_headers(f"sayso-audit.{format}"),
    )


router = Router(
    "/audit",
    route_handlers=[list_audit, export_audit],
    dependencies={"wanted": Provide(audit_filter)},
    tags=["Audit"],
)
