"""Searches titles and messages. Triggers maintain the full-text index, `message_search`."""

import re
from dataclasses import dataclass

import regex
from sqlalchemy import text
from sqlmodel import Session, col, select

from sayso.store.tables import Conversation

MAX_HITS = 50
_MAX_TERMS = 12
_CONTEXT_CHARS = 70
# These scripts put no spaces between words, so they are searched by substring, not by index.
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}]")


@dataclass(frozen=True)
class SearchHit:
    """A title or a message that matches a search."""

    conversation_id: str
    title: str | None
    run_id: str | None
    """None if it is the title that matches."""
    excerpt: str


def parse_terms(query: str) -> list[str]:
    """Split a query into words and quoted phrases. A query has no other syntax."""
    found = re.findall(r'"([^"]+)"|([^\s"]+)', query.replace("\0", " "))
    terms = (phrase or word for phrase, word in found)
    return [term for term in terms if re.search(r"[^\W_]", term)][:_MAX_TERMS]


def search(session: Session, query: str, owner_id: str) -> list[SearchHit]:
    """Return the titles that contain every term, then the newest messages that do."""
    if not (terms := parse_terms(query)):
        return []
    titled = (
        select(Conversation)
        .where(Conversation.owner_id == owner_id)
        .where(*(col(Conversation.title).icontains(term, autoescape=True) for term in terms))
        .order_by(col(Conversation.updated_at).desc())
        .limit(MAX_HITS // 5)
    )
    titles = [SearchHit(row.id, row.title, None, "") for row in session.exec(titled)]

    where, values = _match_condition(terms, session.get_bind().dialect.name == "postgresql")
    rows = session.connection().execute(
        text(
            "SELECT c.id, c.title, s.run_id, s.text FROM message_search s "
            "JOIN conversation c ON c.id = s.conversation_id "
            f"WHERE c.owner_id = :owner AND {where} "
            f"ORDER BY s.rowid DESC LIMIT {MAX_HITS - len(titles)}"
        ),
        values | {"owner": owner_id},
    )
    messages = [SearchHit(id, title, run, _excerpt(body, terms)) for id, title, run, body in rows]
    already_found = {hit.conversation_id for hit in messages}
    return [hit for hit in titles if hit.conversation_id not in already_found] + messages


def _match_condition(terms: list[str], is_postgres: bool) -> tuple[str, dict[str, str]]:
    values = {f"term{index}": term for index, term in enumerate(terms)}
    if _UNSPACED.search("".join(terms)):
        find = "strpos" if is_postgres else "instr"
        return " AND ".join(f"{find}(lower(s.text), lower(:{name})) > 0" for name in values), values
    if is_postgres:
        phrase = "nullif(CAST(phraseto_tsquery('simple', plain_words(:{})) AS text), '')"
        starts = (f"s.words @@ CAST({phrase.format(name)} || ':*' AS tsquery)" for name in values)
        return " AND ".join(starts), values
    return "s.text MATCH :terms", {"terms": " ".join(f'"{term}"*' for term in terms)}


def _excerpt(message: str, terms: list[str]) -> str:
    found = re.search("|".join(map(re.escape, terms)), message, re.I)
    start = max(found.start() - _CONTEXT_CHARS, 0) if found else 0
    end = start + 3 * _CONTEXT_CHARS
    prefix = "…" if start else ""
    suffix = "…" if end < len(message) else ""
    return prefix + " ".join(message[start:end].split()) + suffix
