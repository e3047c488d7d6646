"""The audit log page."""

from litestar import Router
from litestar.params import FromQuery
from sqlmodel import Session, col, or_, select

from sayso.audit.log import AuditFilter, Record, parse_time
from sayso.domain.actors import OPERATOR, Actor
from sayso.domain.statuses import Decision
from sayso.http.api.paging import parse_filter
from sayso.http.pages.layout import page, render_page
from sayso.http.request import AppRequest
from sayso.store.account_tables import Account, Member
from sayso.store.queries import PageRequest
from sayso.store.tables import Conversation
from sayso.store.visibility import owned_by

_PAGE_SIZE = 50
# Each of the page's filters, with its name in the API.
_FILTERS = {
    "conversation": "conversation_id",
    "project": "project_id",
    **{name: name for name in ("q", "person", "tool", "decision", "since", "until")},
}


@page("/audit")
async def show_audit(request: AppRequest, before: FromQuery[str] = "") -> str:
    runtime, user = request.runtime, request.user
    chosen = {name: request.query_params.get(name, "").strip() for name in _FILTERS}
    wanted = AuditFilter(
        chosen["conversation"],
        chosen["project"],
        tool=chosen["tool"],
        decision=parse_filter(Decision, chosen["decision"]),
        since=parse_time(chosen["since"]),
        until=parse_time(chosen["until"]),
        person=chosen["person"],
        search=chosen["q"],
        reader=user,
    )
    found = await runtime.audit.latest(wanted, PageRequest(before, _PAGE_SIZE))
    given = {name: value for name, value in chosen.items() if value}
    return await render_page(
        request,
        "audit.html",
        records=found.items,
        older=found.next,
        is_first_page=not before,
        wanted=wanted,
        given=given,
        api_filters={_FILTERS[name]: value for name, value in given.items()},
        decisions=[decision for decision in Decision if decision is not Decision.ENDED],
        people=await runtime.database.read(lambda session: _people_known_to(session, user)),
        openable=await runtime.database.read(lambda s: _openable(s, found.items, user)),
    )


def _people_known_to(session: Session, who: Actor) -> list[str]:
    """Return the names to suggest: everyone's for an administrator, or else fellow members'."""
    query = select(Account.name).order_by(col(Account.name))
    if not who.is_admin:
        joined = select(Member.project_id).where(Member.user_id == who.user_id)
        fellows = select(Member.user_id).where(col(Member.project_id).in_(joined))
        query = query.where(or_(col(Account.id).in_(fellows), Account.id == who.user_id))
    return [OPERATOR, *session.exec(query)]


def _openable(session: Session, records: list[Record], who: Actor) -> set[str]:
    """Return those of the entries' conversations that still exist and are this user's."""
    ids = {record.conversation_id for record in records}
    query = select(Conversation.id).where(col(Conversation.id).in_(ids), owned_by(who))
    return set(session.exec(query))


router = Router("/", route_handlers=[show_audit])
