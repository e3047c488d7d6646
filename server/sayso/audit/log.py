"""Reads the audit log. Entries are written by the transaction that makes each decision."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from pydantic import BaseModel, Field
from sqlalchemy.orm import aliased
from sqlmodel import Session, col, select
from sqlmodel.sql.expression import SelectOfScalar

from sayso.domain import limits
from sayso.domain.actors import Actor
from sayso.domain.errors import Invalid
from sayso.domain.shapes import quoted
from sayso.domain.statuses import CallStatus, Decision
from sayso.domain.values import JsonObject
from sayso.store.database import Database
from sayso.store.queries import Page, PageRequest, read_page
from sayso.store.tables import AuditEntry
from sayso.store.visibility import audit_entries_visible_to

VERDICTS = (Decision.AUTO, Decision.ASK, Decision.DENY)
_ANSWERS = (Decision.ALLOWED, Decision.EDITED, Decision.DECLINED)


class Record(BaseModel):
    """An entry, with what became of its call."""

    id: int
    at: datetime
    project_id: str | None
    conversation_id: str | None
    run_id: str | None
    call_id: str | None
    tool: str | None
    arguments: JsonObject
    decision: Decision
    reason: str
    rule: str | None
    source: str | None = Field(description="The file or setting that decided.")
    actor: str | None = Field(description="Who made this decision, if a person did.")
    answer: Decision | None = Field(description="How the call's card was answered.")
    answered_by: str | None
    answered_at: datetime | None
    outcome: CallStatus | None = Field(description="How the call ended.")


@dataclass(frozen=True)
class AuditFilter:
    conversation_id: str | None = None
    project_id: str | None = None
    run_id: str | None = None
    tool: str | None = None
    actor: str | None = None
    decision: Decision | None = None
    outcome: CallStatus | None = None
    since: datetime | None = None
    until: datetime | None = None
    user: str | None = None
    reader: Actor = field(kw_only=True)

    def query(self) -> SelectOfScalar[AuditEntry]:
        query = select(AuditEntry).where(AuditEntry.decision != Decision.ENDED)
        for name in ("conversation_id", "project_id", "run_id", "tool", "actor", "decision"):
            if value := getattr(self, name):
                query = query.where(getattr(AuditEntry, name) == value)
        if self.user:
            query = query.where(col(AuditEntry.actor).startswith(f"{self.user} (", autoescape=True))
        if self.outcome:
            ending = aliased(AuditEntry)
            ended = select(ending.call_id).where(ending.outcome == self.outcome)
            query = query.where(col(AuditEntry.call_id).in_(ended))
        if self.since:
            query = query.where(AuditEntry.at >= self.since)
        return query.where(AuditEntry.at < self.until) if self.until else query


def parse_time(text: str | None) -> datetime | None:
    if not text:
        return None
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        help = "write it like 2026-12-01 or 2026-12-01T09:30:00Z, and in a URL a + as %2B"
        raise Invalid(f"{quoted(text)} is not a time", help) from None


class AuditLog:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def page(self, search: AuditFilter, window: PageRequest) -> Page[Record]:
        query = (
            search.query().where(col(AuditEntry.id) > window.number).order_by(col(AuditEntry.id))
        )
        return await self._read(query, window, search.reader)

    async def latest(self, search: AuditFilter, window: PageRequest) -> Page[Record]:
        """Newest first."""
        query = search.query().order_by(col(AuditEntry.id).desc())
        query = query.where(col(AuditEntry.id) < window.number) if window.cursor else query
        return await self._read(query, window, search.reader)

    async def _read(
        self, query: SelectOfScalar[AuditEntry], window: PageRequest, who: Actor
    ) -> Page[Record]:
        def read(session: Session) -> Page[Record]:
            page = read_page(
                session,
                query.where(audit_entries_visible_to(session, who)),
                window,
                lambda row: row.id,
            )
            return Page(_records(session, page.items), page.next)

        return await self._database.read(read)

    async def verdicts(self, search: AuditFilter) -> list[tuple[Record, JsonObject]]:
        """The first verdict on each of the latest calls, with the settings behind it."""
        query = search.query().where(col(AuditEntry.decision).in_(VERDICTS))
        query = query.order_by(col(AuditEntry.id).desc()).limit(limits.REPLAYED_CALLS)

        def read(session: Session) -> list[tuple[Record, JsonObject]]:
            rows = session.exec(query.where(audit_entries_visible_to(session, search.reader)))
            first = list({row.call_id: row for row in rows}.values())[::-1]
            return list(
                zip(_records(session, first), (row.settings or {} for row in first), strict=True)
            )

        return await self._database.read(read)


def _records(session: Session, entries: list[AuditEntry]) -> list[Record]:
    later = select(AuditEntry).where(
        col(AuditEntry.call_id).in_({entry.call_id for entry in entries if entry.call_id}),
        col(AuditEntry.decision).in_((*_ANSWERS, Decision.ENDED)),
    )
    fates: dict[str | None, JsonObject] = {}
    for row in session.exec(later.order_by(col(AuditEntry.id))):
        answer = {"answer": row.decision, "answered_by": row.actor, "answered_at": row.at}
        fate = {"outcome": row.outcome} if row.decision is Decision.ENDED else answer
        fates.setdefault(row.call_id, {}).update(fate)
    unanswered = dict.fromkeys(("answer", "answered_by", "answered_at"))
    return [
        Record.model_validate(e.model_dump() | unanswered | fates.get(e.call_id, {}))
        for e in entries
    ]
