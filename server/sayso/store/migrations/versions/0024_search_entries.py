"""Rebuilds the search index from words that Sayso folds itself, with titles and answers in it."""

import heapq
from collections.abc import Iterator
from itertools import islice
from typing import Any

import sqlalchemy as sa
from alembic import op

from sayso.store.search.index import answer_text, reply_text
from sayso.store.search.words import fold

revision = "0024"
down_revision = "0023"

_BATCH_ROWS = 200
_DROP_OLD = {
    "postgresql": (
        "DROP FUNCTION index_message, index_steering, plain_words CASCADE",
        "DROP TABLE message_search",
    ),
    "sqlite": (
        "DROP TRIGGER index_message",
        "DROP TRIGGER index_steering",
        "DROP TRIGGER index_copied_steering",
        "DROP TRIGGER forget_messages",
        "DROP TABLE message_search",
    ),
}
_CREATE_INDEX = {
    "postgresql": (
        "CREATE INDEX ix_search_entry_words ON search_entry USING gin "
        "((CAST(CASE WHEN octet_length(words) > 500000 THEN '-' ELSE words END AS tsvector)))",
    ),
    "sqlite": (
        "CREATE VIRTUAL TABLE search_index USING fts5(words, content = search_entry, "
        "content_rowid = id, tokenize = ascii, detail = none, columnsize = 0)",
        "INSERT INTO search_index (search_index) VALUES ('rebuild')",
        "CREATE TRIGGER index_entry AFTER INSERT ON search_entry BEGIN "
        "INSERT INTO search_index (rowid, words) VALUES (new.id, new.words); END",
        "CREATE TRIGGER forget_entry AFTER DELETE ON search_entry BEGIN INSERT INTO search_index "
        "(search_index, rowid, words) VALUES ('delete', old.id, old.words); END",
    ),
}
# For each kind of entry: the query for its ids and sources, and what makes a text of the sources.
_IDS = "created_at, id, conversation_id, run_id"
_SOURCES: dict[str, tuple[str, Any]] = {
    "title": ("created_at, id, id, NULL, title FROM conversation WHERE title IS NOT NULL", str),
    "message": ("created_at, id, conversation_id, id, input FROM run WHERE input IS NOT NULL", str),
    "steering": (f"{_IDS}, input FROM steering_message WHERE status = 'delivered'", str),
    "reply": (f"{_IDS}, content FROM message WHERE role = 'assistant'", reply_text),
    "answer": (f"{_IDS}, text, answer, form FROM question WHERE status = 'answered'", answer_text),
}


def upgrade() -> None:
    connection = op.get_bind()
    for statement in _DROP_OLD[connection.dialect.name]:
        op.execute(statement)
    conversation = sa.ForeignKey("conversation.id", ondelete="CASCADE")
    table = op.create_table(
        "search_entry",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("conversation_id", sa.String(), conversation, nullable=False, index=True),
        sa.Column("run_id", sa.String()),
        sa.Column("kind", sa.String(24), nullable=False),
        sa.Column("source_id", sa.String(), nullable=False),
        sa.Column("words", sa.String(), nullable=False),
    )
    oldest_first = heapq.merge(*map(_entries, _SOURCES), key=lambda each: each[0])
    while batch := [entry for _, entry in islice(oldest_first, _BATCH_ROWS)]:
        connection.execute(table.insert(), batch)
    for statement in _CREATE_INDEX[connection.dialect.name]:
        op.execute(statement)
    op.drop_index("ix_conversation_updated_at", "conversation")
    op.create_index(
        "ix_conversation_owner_project", "conversation", ["owner_id", "project_id", "updated_at"]
    )


def _entries(kind: str) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield the entries of one kind, each after its time, the oldest first."""
    sql, text_of = _SOURCES[kind]
    query = sa.text(f"SELECT {sql} ORDER BY 1, 2").columns(
        content=sa.JSON, answer=sa.JSON, form=sa.JSON
    )
    rows = op.get_bind().execute(query, execution_options={"yield_per": _BATCH_ROWS})
    for at, source_id, conversation_id, run_id, *sources in rows:
        if words := fold(text_of(*sources)):
            ids = {"source_id": source_id, "conversation_id": conversation_id, "run_id": run_id}
            yield at, {"kind": kind, "words": words, **ids}
