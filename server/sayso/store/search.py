"""Full-text search of titles and messages. Triggers keep the index, `message_search`."""

import re
from dataclasses import dataclass

import regex
from sqlalchemy import text
from sqlmodel import Session, col, select

from sayso.store.tables import Conversation

MAX_HITS = 50
_MOST_WORDS = 12
_AROUND = 70
# These scripts put no spaces between words, so the index has no words of theirs to find.
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}]")


@dataclass(frozen=True)
class SearchHit:
    conversation_id: str
    title: str | None
    run_id: str | None
    """None if it is the title that matches."""
    excerpt: str


def parse_terms(query: str) -> list[str]:
    """Words, and phrases in quotes. Nothing else in a query has a meaning."""
    found = re.findall(r'"([^"]+)"|([^\s"]+)', query.replace("\0", " "))
    return [term for pair in found if re.search(r"[^\W_]", term := "".join(pair))][:_MOST_WORDS]


def search(session: Session, query: str, owner_id: str) -> list[SearchHit]:
    """Titles that hold every term, then the newest messages that do."""
    if not (terms := parse_terms(query)):
        return []
    titled = select(Conversation).order_by(col(Conversation.updated_at).desc()).limit(MAX_HITS // 5)
    titled = titled.where(*(col(Conversation.title).icontains(t, autoescape=True) for t in terms))
    titled = titled.where(Conversation.owner_id == owner_id)
    hits = [SearchHit(row.id, row.title, None, "") for row in session.exec(titled)]

    fits, values = _condition(terms, session.get_bind().dialect.name == "postgresql")
    rows = session.connection().execute(
        text(
            "SELECT c.id, c.title, s.run_id, s.text FROM message_search s "
            f"JOIN conversation c ON c.id = s.conversation_id WHERE c.owner_id = :owner AND {fits} "
            f"ORDER BY s.rowid DESC LIMIT {MAX_HITS - len(hits)}"
        ),
        values | {"owner": owner_id},
    )
    said = [SearchHit(id, title, run, _excerpt(words, terms)) for id, title, run, words in rows]
    return [h for h in hits if all(h.conversation_id != s.conversation_id for s in said)] + said


def _condition(terms: list[str], is_postgres: bool) -> tuple[str, dict[str, str]]:
    values = {f"term{index}": term for index, term in enumerate(terms)}
    if _UNSPACED.search("".join(terms)):
        find = "strpos" if is_postgres else "instr"
        return " AND ".join(f"{find}(lower(s.text), lower(:{name})) > 0" for name in values), values
    if is_postgres:
        phrase = "nullif(CAST(phraseto_tsquery('simple', plain_words(:{})) AS text), '')"
        starts = (f"s.words @@ CAST({phrase.format(name)} || ':*' AS tsquery)" for name in values)
        return " AND ".join(starts), values
    return "s.text MATCH :terms", {"terms": " ".join(f'"{term}"*' for term in terms)}


def _excerpt(said: str, terms: list[str]) -> str:
    found = re.search("|".join(map(re.escape, terms)), said, re.I)
    start = max(found.start() - _AROUND, 0) if found else 0
    end = start + 3 * _AROUND
    return "…" * bool(start) + " ".join(said[start:end].split()) + "…" * (end < len(said))
