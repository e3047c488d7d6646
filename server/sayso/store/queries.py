"""The queries that several packages share, and cursor paging."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Generic, TypeVar

from sqlalchemy import ColumnElement, bindparam, inspect
from sqlalchemy.orm.util import identity_key
from sqlmodel import Session, SQLModel, col, select
from sqlmodel.sql.expression import SelectOfScalar

from sayso.domain.errors import Invalid, NotFound
from sayso.domain.shapes import quoted
from sayso.domain.statuses import OPEN_CALL_STATUSES, OPEN_RUN_STATUSES
from sayso.store.tables import Approval, Artifact, Call, Conversation, Prompt, Question, Run

R = TypeVar("R", bound=SQLModel)
C = TypeVar("C", Approval, Question)
T = TypeVar("T")

BUDGET_CALL_PREFIX = "budget:"
"""Starts the `tool_use_id` of a budget's question. The id of a model's call never has a colon."""
IS_NO_BUDGET_CALL = ~col(Call.tool_use_id).startswith(BUDGET_CALL_PREFIX)


@dataclass(frozen=True)
class PageRequest:
    """A request for one page of a list: at most `limit` items after `cursor`."""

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
    """One page of a list. `next` is the cursor of the following page, if there is one."""

    items: list[T]
    next: str | None


def read_page(
    session: Session,
    query: SelectOfScalar[R],
    request: PageRequest,
    cursor_of: Callable[[R], object],
) -> Page[R]:
    rows = list(session.exec(query.limit(request.limit + 1)))
    items = rows[: request.limit]
    return Page(items, str(cursor_of(items[-1])) if len(rows) > len(items) else None)


def read_cards_page(
    session: Session,
    table: type[C],
    request: PageRequest,
    status: str | None,
    conversation_id: str | None,
    visible: ColumnElement[bool] | None = None,
) -> Page[C]:
    """Read a page of approvals or questions whose conversation meets the condition `visible`."""
    query = select(table).where(col(table.id) > (request.cursor or ""))
    if visible is not None:
        # With a subquery the cards are scanned in their own order, so the scan can stop early.
        parent = select(Conversation.id).where(Conversation.id == table.conversation_id, visible)
        query = query.where(parent.exists())
    if status:
        query = query.where(table.status == status)
    if conversation_id:
        query = query.where(table.conversation_id == conversation_id)
    return read_page(session, query.order_by(col(table.id)), request, lambda card: card.id)


# The statements that run at every step are built once, which halves their cost.
@cache
def _by_id(table: type[R], lock: bool) -> SelectOfScalar[R]:
    [key] = inspect(table).primary_key
    query = select(table).where(key == bindparam("id"))
    return query.with_for_update() if lock else query


def require(session: Session, table: type[R], id: str, *, lock: bool = False) -> R:
    """Return the row with this id, or raise NotFound."""
    row: R | None = None if lock else session.identity_map.get(identity_key(table, id))
    if row is None and "\0" not in id:
        row = session.exec(_by_id(table, lock), params={"id": id}).first()
    if row is None:
        raise no_such_row(table, id)
    return row


def no_such_row(table: type, id: str) -> NotFound:
    noun = re.sub(r"\B(?=[A-Z])", " ", table.__name__).lower().removeprefix("saved ")
    return NotFound(f"There is no {noun} {quoted(id)}.")


_OPEN_RUNS = (
    select(Run)
    .where(Run.conversation_id == bindparam("id"), col(Run.status).in_(OPEN_RUN_STATUSES))
    .order_by(col(Run.position))
)


def open_runs(session: Session, conversation_id: str) -> list[Run]:
    """Return the active run first, then those queued behind it."""
    return list(session.exec(_OPEN_RUNS, params={"id": conversation_id}))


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
    """Return the open runs of the jobs that this run is waiting for."""
    jobs = (call.job_id for call in open_calls(session, run_id) if call.job_id)
    return [each for id in jobs for each in open_runs(session, id)]


def approvals_of(session: Session, call_id: str) -> list[Approval]:
    """Return a call's approvals, oldest first. It has several if earlier ones went stale."""
    query = select(Approval).where(Approval.call_id == call_id)
    return list(session.exec(query.order_by(col(Approval.position))))


def questions_of(session: Session, call_id: str) -> list[Question]:
    query = select(Question).where(Question.call_id == call_id)
    return list(session.exec(query.order_by(col(Question.position))))


def find_artifact(session: Session, id: str, version: int | None = None) -> Artifact | None:
    """Return one version of an artifact, by default the latest."""
    query = select(Artifact).where(Artifact.id == id).order_by(col(Artifact.version).desc())
    if version is not None:
        query = query.where(Artifact.version == version)
    return session.exec(query.limit(1)).first()


def root_id_of(session: Session, conversation_id: str) -> str:
    """Return the id of a job's top-level conversation. Any other conversation is its own root."""
    row = session.get(Conversation, conversation_id)
    return row.root_id if row and row.root_id else conversation_id


def root_and_job_ids(session: Session, conversation_id: str) -> list[str]:
    """Return the ids of the conversation's root, and of every job under that root."""
    root = root_id_of(session, conversation_id)
    return [root, *session.exec(select(Conversation.id).where(Conversation.root_id == root))]
