"""Widens two indexes, so that the inbox's count and the sidebar skip rows without reading them."""

from alembic import op

revision = "0025"
down_revision = "0024"

_INDEXES = {
    "ix_conversation_owner_status": ["owner_id", "status", "updated_at", "agent"],
    "ix_conversation_owner_project": ["owner_id", "project_id", "updated_at", "status"],
}


def upgrade() -> None:
    for name, columns in _INDEXES.items():
        op.drop_index(name, "conversation")
        op.create_index(name, "conversation", columns)
