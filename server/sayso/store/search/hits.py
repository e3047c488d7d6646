"""Searches a user's conversations, and lists the hits singly or by conversation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from sqlalchemy import ColumnElement, and_, case, or_, text
from sqlalchemy.orm import aliased
from sqlmodel import Session, col, func, select

from sayso.domain.actors import Actor
from sayso.store.queries import Page, PageRequest, read_page, require
from sayso.store.search.index import HitKind, SearchEntry, answer_text
from sayso.store.search.words import excerpt, fold
from sayso.store.steering_tables import SteeringMessage
from sayso.store.tables import Conversation, Message, Question, Run
from sayso.store.visibility import owned_by

_INDEXED_WORDS = 8
_MAX_PARSED_CHARS = 20_000  # A page has dozens of hits, and parsing Markdown is slow.
_TITLE_RANK = 2**40  # This is above any entry's id.
# This must be the very expression that the index was made on. An entry that is too long for a
# tsvector is indexed as `-`, which every search looks at.
_POSTGRES_MATCH = (
    "CAST(CASE WHEN octet_length(search_entry.words) > 500000 THEN '-' ELSE search_entry.words END "
    "AS tsvector) @@ CAST(:words AS tsquery)"
)
_SQLITE_MATCH = (
    "search_entry.id IN (SELECT rowid FROM search_index WHERE search_index MATCH :words)"
)


@dataclass(frozen=True)
class Search:
    """What to find, and where. `terms` come from `parse_terms`, and a text must hold them all."""

    terms: Sequence[str]
    who: Actor
    project_id: str | None = None
    """An empty id stands for the conversations without a project."""
    conversation_id: str | None = None
    without_markup: Callable[[str], str] | None = None
    """Turns a reply's Markdown into plain text, for its excerpt."""


@dataclass(frozen=True)
class SearchHit:
    """A title, message or answer that matches a search."""

    conversation_id: str
    title: str | None
    run_id: str | None
    """None if it is the title that matches."""
    kind: HitKind
    source_id: str
    excerpt: str


@dataclass(frozen=True)
class HitGroup:
    """A conversation that matches a search, with its newest hits."""

    conversation: Conversation
    hits: list[SearchHit]
    total: int


def in_project(project_id: str) -> ColumnElement[bool]:
    """Match a project's conversations, or those without a project if the id is empty."""
    return col(Conversation.project_id) == (project_id or None)


def find_hits(session: Session, search: Search, paging: PageRequest) -> Page[SearchHit]:
    """List the hits, the newest first. A title counts only if nothing else in it matches."""
    if not search.terms:
        return Page([], None)
    query = select(SearchEntry).where(_matches(session, search), _is_listed(search.terms))
    if paging.cursor:
        query = query.where(col(SearchEntry.id) < paging.number)
    page = read_page(session, query.order_by(col(SearchEntry.id).desc()), paging, lambda e: e.id)
    return Page([_hit(session, entry, search) for entry in page.items], page.next)


def find_groups(
    session: Session, search: Search, paging: PageRequest, hits_each: int
) -> Page[HitGroup]:
    """List the conversations whose titles match, and then the others, by their newest hit."""
    if not search.terms:
        return Page([], None)
    title_rank = case((col(SearchEntry.kind) == HitKind.TITLE, _TITLE_RANK), else_=0)
    rank = func.max(SearchEntry.id) + func.max(title_rank)
    query = select(SearchEntry.conversation_id, rank, func.count(col(SearchEntry.run_id)))
    query = query.where(_matches(session, search))
    query = query.group_by(SearchEntry.conversation_id).order_by(rank.desc())
    if paging.cursor:
        query = query.having(rank < paging.number)
    rows = session.exec(query.limit(paging.limit + 1)).all()

    groups = []
    for id, _, total in rows[: paging.limit]:
        conversation = require(session, Conversation, id)
        within = replace(search, project_id=None, conversation_id=id)
        hits = find_hits(session, within, PageRequest(limit=hits_each)).items
        groups.append(HitGroup(conversation, hits, total or 1))
    return Page(groups, str(rows[-2][1]) if len(rows) > len(groups) else None)


def _holds(entry: type[SearchEntry], terms: Sequence[str]) -> ColumnElement[bool]:
    return and_(*(col(entry.words).contains(term) for term in terms))


def _matches(session: Session, search: Search) -> ColumnElement[bool]:
    """Match the entries that hold the terms. The full-text index only says where to look."""
    # With a join, SQLite would read all the matches again for each conversation.
    parent = select(Conversation.id).where(Conversation.id == SearchEntry.conversation_id)
    parent = parent.where(owned_by(search.who))
    if search.project_id is not None:
        parent = parent.where(in_project(search.project_id))
    condition = and_(_holds(SearchEntry, search.terms), parent.scalar_subquery().is_not(None))
    if search.conversation_id:
        return condition & (col(SearchEntry.conversation_id) == search.conversation_id)

    # Folded words hold no punctuation, so they cannot be taken for a query's syntax.
    words = sorted(set("".join(search.terms).split()), key=len)[-_INDEXED_WORDS:]
    if session.get_bind().dialect.name == "postgresql":
        starts = " & ".join(f"'{word}':*" for word in words)
        return and_(condition, text(_POSTGRES_MATCH).bindparams(words=f"{starts} | '-'"))
    starts = " ".join(f'"{word}"*' for word in words)
    return and_(condition, text(_SQLITE_MATCH).bindparams(words=starts))


def _is_listed(terms: Sequence[str]) -> ColumnElement[bool]:
    """Leave out a title if there are other hits, since it often just repeats the first message."""
    other = aliased(SearchEntry)
    others = select(other.id).where(other.conversation_id == SearchEntry.conversation_id)
    others = others.where(other.kind != HitKind.TITLE, _holds(other, terms))
    return or_(col(SearchEntry.kind) != HitKind.TITLE, ~others.exists())


def _hit(session: Session, entry: SearchEntry, search: Search) -> SearchHit:
    title = require(session, Conversation, entry.conversation_id).title
    source = _source_text(session, entry)
    if search.without_markup and entry.kind == HitKind.REPLY and len(source) <= _MAX_PARSED_CHARS:
        plain = search.without_markup(source)
        words = fold(plain)
        if any(term in words for term in search.terms):  # It may be only in a link's address.
            source = plain
    found = excerpt(source, search.terms)
    return SearchHit(entry.conversation_id, title, entry.run_id, entry.kind, entry.source_id, found)


def _source_text(session: Session, entry: SearchEntry) -> str:
    match entry.kind:
        case HitKind.TITLE:
            return ""
        case HitKind.MESSAGE:
            return require(session, Run, entry.source_id).input or ""
        case HitKind.STEERING:
            return require(session, SteeringMessage, entry.source_id).input
        case HitKind.REPLY:
            return require(session, Message, entry.source_id).text
        case HitKind.ANSWER:
            question = require(session, Question, entry.source_id)
            return answer_text(question.text, question.answer, question.form)
