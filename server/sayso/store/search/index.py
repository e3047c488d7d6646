"""Keeps a search entry for each title, message and answer, in the transaction that stores it.

The database's own full-text index covers the entries' words. On SQLite that is the table
`search_index`, which triggers maintain, and on PostgreSQL it is a GIN index.
"""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any

from sqlalchemy import Connection, delete, event, insert, inspect
from sqlmodel import Field, SQLModel, col

from sayso.domain.secret_fields import is_secret_field, names_secret
from sayso.domain.statuses import QuestionStatus, Role, SteeringStatus
from sayso.domain.values import JsonObject
from sayso.store.columns import enum_column, parent_key
from sayso.store.search.words import fold
from sayso.store.steering_tables import SteeringMessage
from sayso.store.tables import Conversation, Message, Question, Run


class HitKind(StrEnum):
    """The kinds of text that search finds."""

    TITLE = "title"
    MESSAGE = "message"
    STEERING = "steering"
    REPLY = "reply"
    ANSWER = "answer"


class SearchEntry(SQLModel, table=True):
    """The folded words of one text. A later entry has a higher id."""

    __tablename__ = "search_entry"

    id: int | None = Field(default=None, primary_key=True)
    conversation_id: str = parent_key("conversation", index=True)
    run_id: str | None
    """None for a title."""
    kind: HitKind = enum_column(HitKind)
    source_id: str
    """The row that holds the text: a conversation, run, steering message, message or question."""
    words: str


_INSERT = insert(SearchEntry)


def reply_text(content: list[JsonObject]) -> str:
    return "\n\n".join(block["text"] for block in content if block["type"] == "text")


def answer_text(question: str, answer: object, form: JsonObject | None) -> str:
    """Return a question and its answer, without any part of that which may be a secret."""
    if not answer or names_secret(question):
        return question
    if not isinstance(answer, dict):
        return f"{question}\n{answer}"
    fields = (form or {}).get("properties")
    lines = [question]
    for name, value in answer.items():
        if not is_secret_field(name, fields.get(name) if isinstance(fields, dict) else None):
            shown = ", ".join(map(str, value)) if isinstance(value, list) else value
            lines.append(f"{name}: {shown}")
    return "\n".join(lines)


def _add(
    connection: Connection,
    kind: HitKind,
    text: str | None,
    source_id: str,
    conversation_id: str,
    run_id: str | None,
) -> None:
    if words := fold(text or ""):
        ids = {"source_id": source_id, "conversation_id": conversation_id, "run_id": run_id}
        connection.execute(_INSERT, {"kind": kind, "words": words, **ids})


def index_replies(connection: Connection, messages: Iterable[Mapping[str, Any]]) -> None:
    """Index the model's messages. The others hold Sayso's notes as well as the user's words."""
    for row in messages:
        if row["role"] == Role.ASSISTANT:
            text = reply_text(row["content"])
            _add(connection, HitKind.REPLY, text, row["id"], row["conversation_id"], row["run_id"])


# The ORM calls these as it writes rows, so no code that makes, renames or copies one can forget to.


def _has_changed(row: SQLModel, column: str) -> bool:
    return bool(inspect(row, raiseerr=True).attrs[column].history.added)


@event.listens_for(Conversation, "after_insert")
def _index_title(_: object, connection: Connection, row: Conversation) -> None:
    _add(connection, HitKind.TITLE, row.title, row.id, row.id, None)


@event.listens_for(Conversation, "after_update")
def _index_new_title(mapper: object, connection: Connection, row: Conversation) -> None:
    if _has_changed(row, "title"):
        titles = delete(SearchEntry).where(col(SearchEntry.kind) == HitKind.TITLE)
        connection.execute(titles.where(col(SearchEntry.conversation_id) == row.id))
        _index_title(mapper, connection, row)


@event.listens_for(Run, "after_insert")
def _index_message(_: object, connection: Connection, row: Run) -> None:
    _add(connection, HitKind.MESSAGE, row.input, row.id, row.conversation_id, row.id)


@event.listens_for(Message, "after_insert")
def _index_copied_reply(_: object, connection: Connection, row: Message) -> None:
    index_replies(connection, [dict(row)])


@event.listens_for(SteeringMessage, "after_insert")
@event.listens_for(SteeringMessage, "after_update")
def _index_steering(_: object, connection: Connection, row: SteeringMessage) -> None:
    if row.status == SteeringStatus.DELIVERED and _has_changed(row, "status"):
        _add(connection, HitKind.STEERING, row.input, row.id, row.conversation_id, row.run_id)


@event.listens_for(Question, "after_insert")
@event.listens_for(Question, "after_update")
def _index_answer(_: object, connection: Connection, row: Question) -> None:
    if row.status == QuestionStatus.ANSWERED and _has_changed(row, "status"):
        text = answer_text(row.text, row.answer, row.form)
        _add(connection, HitKind.ANSWER, text, row.id, row.conversation_id, row.run_id)
