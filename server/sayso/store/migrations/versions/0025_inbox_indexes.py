"""Adds indexes with which the inbox's count and the sidebar stay quick when many cards wait."""

import sqlalchemy as sa
from alembic import op

revision = "0025"
down_revision = "0024"

_PARTIAL_INDEXES = {
    "ix_conversation_external": (["owner_id", "status"], "agent IS NOT NULL"),
    "ix_conversation_not_waiting": (
        ["owner_id", "project_id", "updated_at"],
        "status != 'waiting'",
    ),
}


def upgrade() -> None:
    op.drop_index("ix_conversation_owner_status", "conversation")
    op.create_index(
        "ix_conversation_owner_status",
        "conversation",
        ["owner_id", "status", "updated_at", "agent"],
    )
    for name, (columns, condition) in _PARTIAL_INDEXES.items():
        where = sa.text(condition)
        op.create_index(name, "conversation", columns, sqlite_where=where, postgresql_where=where)
