"""Reads that several parts share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from sqlalchemy import ColumnElement
from sqlmodel import Session, SQLModel, col, select
from sqlmodel.sql.expression import SelectOfScalar

from sayso.domain.errors import Invalid, NotFound
from sayso.domain.shapes import quoted
from sayso.domain.statuses import OPEN_CALL_STATUSES, OPEN_RUN_STATUSES
from sayso.store.tables import Approval, Artifact, Call, Conversation, Prompt, Question, Run

R = TypeVar("R", bound=SQLModel)
C = TypeVar("C", Approval, Question)
T = TypeVar("T")


@dataclass(frozen=True)
class PageRequest:
    """Which part of a list to read."""

    cursor: str | None = None
    limit: int = 100

    @property
    def number(self) -> int:
        """The cursor, for lists that are ordered by a number."""
        cursor = self.cursor or "0"
        if not (cursor.isascii() and cursor.isdigit() and len(cursor) < 18):
            raise Invalid(f"{quoted(cursor)} is not a cursor", "pass `next` from the last reply")
        return int(cursor)


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    next: str | None


def read_page(
    session: Session,
    query: SelectOfScalar[R],
    window: PageRequest,
    cursor_of: Callable[[R], object],
) -> Page[R]:
    rows = list(session.exec(query.limit(window.limit + 1)))
    items = rows[: window.limit]
    return Page(items, str(cursor_of(items[-1])) if len(rows) > len(items) else None)


def read_cards_page(
    session: Session,
    table: type[C],
    window: PageRequest,
    status: str | None,
    conversation_id: str | None,
    seen: ColumnElement[bool] | None = None,
) -> Page[C]:
    """`seen` is a condition on the card's conversation."""
    query = select(table).where(col(table.id) > (window.cursor or ""))
    if seen is not None:
        # As a subquery, so that the cards are read in their own order and the reading stops early.
        its = select(Conversation.id).where(Conversation.id == table.conversation_id, seen)
        query = query.where(its.exists())
    if status:
        query = query.where(table.status == status)
    if conversation_id:
        query = query.where(table.conversation_id == conversation_id)
    return read_page(session, query.order_by(col(table.id)), window, lambda card: card.id)


def require(session: Session, table: type[R], id: str, *, lock: bool = False) -> R:
    """Return the row with this id, or raise NotFound."""
    row = None if "\0" in id else session.get(table, id, with_for_update=lock or None)
    if row is None:
        raise NotFound(f"There is no {table.__name__.lower()} {quoted(id)}.")
    return row


def open_runs(session: Session, conversation_id: str) -> list[Run]:
    """Return the active run first, then those queued behind it."""
    query = select(Run).where(
        Run.conversation_id == conversation_id, col(Run.status).in_(OPEN_RUN_STATUSES)
    )
    return list(session.exec(query.order_by(col(Run.position))))


def last_run(session: Session, conversation_id: str) -> Run | None:
    query = select(Run).where(Run.conversation_id == conversation_id)
    return session.exec(query.order_by(col(Run.position).desc()).limit(1)).first()


def last_prompt(session: Session, conversation_id: str) -> Prompt | None:
    query = select(Prompt).where(Prompt.conversation_id == conversation_id)
    return session.exec(query.order_by(col(Prompt.position).desc()).limit(1)).first()


def open_calls(session: Session, run_id: str) -> list[Call]:
    query = select(Call).where(Call.run_id == run_id, col(Call.status).in_(OPEN_CALL_STATUSES))
    return list(session.exec(query.order_by(col(Call.position))))


def open_job_runs(session: Session, run_id: str) -> list[Run]:
    """Those that this run waits for."""
    jobs = (call.job_id for call in open_calls(session, run_id) if call.job_id)
    return [each for id in jobs for each in open_runs(session, id)]


def approvals_of(session: Session, call_id: str) -> list[Approval]:
    """Oldest first. A call has several when earlier ones went stale."""
    query = select(Approval).where(Approval.call_id == call_id)
    return list(session.exec(query.order_by(col(Approval.position))))


def questions_of(session: Session, call_id: str) -> list[Question]:
    query = select(Question).where(Question.call_id == call_id)
    return list(session.exec(query.order_by(col(Question.position))))


def find_artifact(session: Session, id: str, version: int | None = None) -> Artifact | None:
    """That version, or else the latest."""
    query = select(Artifact).where(Artifact.id == id).order_by(col(Artifact.version).desc())
    if version is not None:
        query = query.where(Artifact.version == version)
    return session.exec(query.limit(1)).first()


def root_id_of(session: Session, conversation_id: str) -> str:
    """The conversation in which a person speaks. For a job, that is not its own."""
    row = session.get(Conversation, conversation_id)
    return row.root_id if row and row.root_id else conversation_id


def root_and_job_ids(session: Session, conversation_id: str) -> list[str]:
    """Its root, and all the jobs under that."""
    root = root_id_of(session, conversation_id)
    return [root, *session.exec(select(Conversation.id).where(Conversation.root_id == root))]
