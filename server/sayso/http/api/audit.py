"""/api/audit"""

from datetime import UTC, datetime

from litestar import Router, get
from litestar.params import FromQuery

from sayso.domain.errors import Invalid
from sayso.domain.shapes import quoted
from sayso.http.api.paging import Paging
from sayso.http.api.replies import AuditEntry, Listing, listing
from sayso.http.request import Visit


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        help = "write it like 2026-12-01 or 2026-12-01T09:30:00Z, and a + as %2B"
        raise Invalid(f"since: {quoted(text)} is not a time", help) from None


@get(summary="List decisions, oldest first")
async def list_audit(
    request: Visit,
    window: Paging,
    conversation_id: FromQuery[str | None] = None,
    tool: FromQuery[str | None] = None,
    since: FromQuery[str | None] = None,
) -> Listing[AuditEntry]:
    start = _moment(since) if since else None
    page = await request.runtime.audit.search(window, conversation_id, tool, start)
    return listing(AuditEntry, page)


router = Router("/audit", route_handlers=[list_audit], tags=["Audit"])
