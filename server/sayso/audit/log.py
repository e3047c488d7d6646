"""Reads the audit log. Entries are written by the transaction that makes each decision."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, true
from sqlalchemy.orm import aliased
from sqlmodel import Session, col, select
from sqlmodel.sql.expression import SelectOfScalar

from sayso.accounts.users import stored_name
from sayso.audit.matching import decided_by, involves, mentions
from sayso.domain import limits
from sayso.domain.actors import Actor
from sayso.domain.errors import Invalid
from sayso.domain.shapes import quoted
from sayso.domain.statuses import CallStatus, Decision
from sayso.domain.values import JsonObject
from sayso.store.audit_tables import AuditEntry
from sayso.store.database import Database
from sayso.store.queries import Page, PageRequest, read_page
from sayso.store.visibility import Condition, audit_entries_visible_to

_VERDICTS = (Decision.AUTO, Decision.ASK, Decision.DENY, Decision.PASS)
_ANSWERS = (Decision.ALLOWED, Decision.EDITED, Decision.DECLINED)
_REVIEW_ANSWERS = (Decision.KEPT, Decision.REJECTED)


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
    owner: str | None = Field(description="Whose conversation it was at the time.")
    project: str | None = Field(description="The project's name at the time.")


@dataclass(frozen=True)
class AuditFilter:
    """The conditions on a read of the audit log. `reader` limits it to what that user may see."""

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
    """Only this user's own decisions."""
    person: str | None = None
    """This user's decisions, and everything in their conversations."""
    search: str | None = None
    reader: Actor = field(kw_only=True)

    def __post_init__(self) -> None:
        if len(self.search or "") > limits.NAME_CHARS:
            problem = f"The search is over {limits.NAME_CHARS} characters."
            raise Invalid(problem, "search for a part of the command")
        if any("\0" in value for value in vars(self).values() if isinstance(value, str)):
            raise Invalid("A filter has a NUL character.", "remove it")

    def query(self, session: Session) -> SelectOfScalar[AuditEntry]:
        query = select(AuditEntry).where(AuditEntry.decision != Decision.ENDED)
        query = query.where(audit_entries_visible_to(session, self.reader))
        for name in ("conversation_id", "project_id", "run_id", "tool", "actor", "decision"):
            if value := getattr(self, name):
                query = query.where(getattr(AuditEntry, name) == value)
        if self.user:
            query = query.where(decided_by(stored_name(session, self.user)))
        if self.person:
            query = query.where(involves(stored_name(session, self.person)))
        if self.search and not self.search.isspace():
            query = query.where(mentions(self.search))
        if self.outcome:
            ending = aliased(AuditEntry)
            ended = select(ending.id).where(ending.call_id == AuditEntry.call_id)
            query = query.where(ended.where(ending.outcome == self.outcome).exists())
        if self.since:
            query = query.where(AuditEntry.at >= self.since)
        return query.where(AuditEntry.at < self.until) if self.until else query


def parse_time(text: str | None) -> datetime | None:
    """Parse an ISO 8601 date or time. Without a zone it is taken as UTC."""
    if not text:
        return None
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        help = "write it like 2026-12-01 or 2026-12-01T09:30:00Z, and in a URL a + as %2B"
        raise Invalid(f"{quoted(text)} is not a time", help) from None


class AuditLog:
    """Reads pages of the audit log."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def page(self, wanted: AuditFilter, request: PageRequest) -> Page[Record]:
        """Return a page of entries, oldest first."""
        id = col(AuditEntry.id)
        return await self._page(wanted, request, id > request.number, order=id.asc())

    async def latest(self, wanted: AuditFilter, request: PageRequest) -> Page[Record]:
        """Return a page of entries, newest first."""
        id = col(AuditEntry.id)
        older = id < request.number if request.cursor else true()
        return await self._page(wanted, request, older, order=id.desc())

    async def _page(
        self, wanted: AuditFilter, request: PageRequest, rest: Condition, order: ColumnElement[Any]
    ) -> Page[Record]:
        def read(session: Session) -> Page[Record]:
            query = wanted.query(session).where(rest).order_by(order)
            page = read_page(session, query, request, lambda row: row.id)
            return Page(_records(session, page.items), page.next)

        return await self._database.read(read)

    async def verdicts(self, wanted: AuditFilter) -> list[tuple[Record, JsonObject]]:
        """Return the first verdict on each of the latest calls, with the run's settings."""

        def read(session: Session) -> list[tuple[Record, JsonObject]]:
            query = wanted.query(session).where(col(AuditEntry.decision).in_(_VERDICTS))
            query = query.order_by(col(AuditEntry.id).desc()).limit(limits.REPLAYED_CALLS)
            # The rows come newest first, so each call's earliest verdict is the one that stays.
            first_by_call = {row.call_id: row for row in session.exec(query)}
            entries = list(reversed(first_by_call.values()))
            settings = [entry.settings or {} for entry in entries]
            return list(zip(_records(session, entries), settings, strict=True))

        return await self._database.read(read)


def _records(session: Session, entries: list[AuditEntry]) -> list[Record]:
    """Join each entry with its call's answer and outcome, which are in later entries."""
    later = select(AuditEntry).where(
        col(AuditEntry.call_id).in_({entry.call_id for entry in entries if entry.call_id}),
        col(AuditEntry.decision).in_((*_ANSWERS, *_REVIEW_ANSWERS, Decision.ENDED)),
    )
    outcomes: dict[str | None, JsonObject] = {}
    answers: dict[tuple[str | None, bool], JsonObject] = {}
    for row in session.exec(later.order_by(col(AuditEntry.id))):
        if row.decision is Decision.ENDED:
            outcomes[row.call_id] = {"outcome": row.outcome}
        else:
            answer = {"answer": row.decision, "answered_by": row.actor, "answered_at": row.at}
            answers[_card_of(row)] = answer
    unanswered = dict.fromkeys(("answer", "answered_by", "answered_at"))
    return [
        Record.model_validate(
            e.model_dump() | answers.get(_card_of(e), unanswered) | outcomes.get(e.call_id, {})
        )
        for e in entries
    ]


def _card_of(entry: AuditEntry) -> tuple[str | None, bool]:
    """Tell a call's review from the card that it may have had before it ran."""
    return entry.call_id, entry.decision in (Decision.REVIEW, *_REVIEW_ANSWERS)
