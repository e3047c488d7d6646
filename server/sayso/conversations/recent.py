"""Lists a user's conversations by when they were last used, for the sidebar and the full list."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Any

from sqlalchemy import ColumnElement, literal, tuple_
from sqlmodel import Session, col, select
from sqlmodel.sql.expression import SelectOfScalar

from sayso.domain.actors import Actor
from sayso.domain.statuses import ConversationStatus
from sayso.domain.values import now
from sayso.store.queries import Page, PageRequest, read_page
from sayso.store.search.hits import in_project
from sayso.store.tables import IS_NOT_WAITING, Conversation, Project
from sayso.store.visibility import owned_by

_WAITING_ROWS = 50
_PROJECTS = 10
_ROWS = 40
"""The projects share these, but each gets at least `_ROWS_EACH`."""
_ROWS_EACH = 6
# These are counted back from now, so they are true in every time zone.
_PERIODS = {
    "Last 24 hours": timedelta(days=1),
    "Last 7 days": timedelta(days=7),
    "Last 30 days": timedelta(days=30),
    "Older": timedelta.max,
}
_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)


@dataclass(frozen=True)
class ProjectGroup:
    """The latest conversations of one project, or of no project if the id is empty."""

    project_id: str
    periods: list[tuple[str, list[Conversation]]]
    has_more: bool


@dataclass(frozen=True)
class Sidebar:
    """The conversations that wait for a person, and the others by project."""

    waiting: list[Conversation]
    has_more_waiting: bool
    groups: list[ProjectGroup]


def read_sidebar(session: Session, who: Actor, current_id: str) -> Sidebar:
    """Read the sidebar. It includes the open conversation, however old that is.

    Every query follows an index and stops early, since each open page repeats them.
    """
    is_waiting = col(Conversation.status) == ConversationStatus.WAITING
    waiting = session.exec(_latest(who).where(is_waiting).limit(_WAITING_ROWS + 1)).all()
    # PostgreSQL follows the index for `project_id IS NULL` only if the order names that column too.
    others = _latest(who, col(Conversation.project_id).desc()).where(IS_NOT_WAITING)
    current = session.exec(others.where(Conversation.id == current_id)).first()

    project_ids = _projects_by_last_use(session, others)[:_PROJECTS]
    if current and (current.project_id or "") not in project_ids:
        project_ids.append(current.project_id or "")
    groups = []
    for id in project_ids:
        limit = max(_ROWS // len(project_ids), _ROWS_EACH)
        rows = session.exec(others.where(in_project(id)).limit(limit + 1)).all()
        shown = list(rows[:limit])
        if current and (current.project_id or "") == id and current not in shown:
            shown.append(current)
        groups.append(ProjectGroup(id, by_period(shown), has_more=len(rows) > limit))
    return Sidebar(list(waiting[:_WAITING_ROWS]), len(waiting) > _WAITING_ROWS, groups)


def read_recent(
    session: Session, who: Actor, project_id: str | None, paging: PageRequest
) -> Page[Conversation]:
    """List the user's conversations, or those of one project, the most recently used first."""
    query = _latest(who).order_by(col(Conversation.id).desc())
    if project_id is not None:
        query = query.where(in_project(project_id))
    if paging.cursor:
        microseconds, _, id = paging.cursor.partition("-")
        at = _EPOCH + PageRequest(microseconds).number * _MICROSECOND
        used = col(Conversation.updated_at)
        query = query.where(tuple_(used, col(Conversation.id)) < (at, id))
    return read_page(
        session, query, paging, lambda row: f"{(row.updated_at - _EPOCH) // _MICROSECOND}-{row.id}"
    )


def by_period(latest_first: Sequence[Conversation]) -> list[tuple[str, list[Conversation]]]:
    """Group conversations under headings such as "Last 7 days"."""
    moment = now()

    def period(row: Conversation) -> str:
        return next(name for name, age in _PERIODS.items() if moment - row.updated_at < age)

    return [(name, list(rows)) for name, rows in groupby(latest_first, period)]


def _latest(who: Actor, *first_by: ColumnElement[Any]) -> SelectOfScalar[Conversation]:
    query = select(Conversation).where(owned_by(who))
    return query.order_by(*first_by, col(Conversation.updated_at).desc())


def _projects_by_last_use(session: Session, latest: SelectOfScalar[Conversation]) -> list[str]:
    """Return the ids of the projects that these conversations are in, the last used first."""
    last_use = latest.with_only_columns(col(Conversation.updated_at)).limit(1)
    of_project = last_use.where(col(Conversation.project_id) == Project.id).scalar_subquery()
    of_none = last_use.where(in_project("")).scalar_subquery()
    query = select(of_project, Project.id).union_all(select(of_none, literal("")))
    rows = [(at, id) for at, id in session.connection().execute(query) if at]
    return [id for _, id in sorted(rows, reverse=True)]
