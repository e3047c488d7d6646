"""Adds what it takes to record, review and undo the changes of commands."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column(
        "approval", sa.Column("kind", sa.String(24), nullable=False, server_default="call")
    )
    op.add_column(
        "approval", sa.Column("contained_scopes", sa.JSON(), nullable=False, server_default="[]")
    )
    op.add_column(
        "project", sa.Column("contained", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    for name in ("before_kind", "after_kind"):
        op.add_column("edit", sa.Column(name, sa.String(24)))
    for name in ("before_mode", "after_mode", "lines_added", "lines_removed"):
        op.add_column("edit", sa.Column(name, sa.Integer()))
    op.add_column(
        "edit", sa.Column("is_uncertain", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    for name in ("kept_by", "undo_id"):
        op.add_column("edit", sa.Column(name, sa.String()))
    op.add_column("edit", sa.Column("told_at", sa.Integer()))
    op.add_column("edit", sa.Column("started_at", sa.DateTime(timezone=True)))
    op.create_index("ix_edit_started_at", "edit", ["started_at"])
    op.add_column("call", sa.Column("change_notes", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("approval", sa.Column("review", sa.JSON()))
    _describe_released_edits()
    _create_undo()
    op.create_table(
        "content_total",
        sa.Column("name", sa.String(), primary_key=True),
        sa.Column("size", sa.BigInteger(), nullable=False),
    )


def _describe_released_edits() -> None:
    # U+FFFD now starts an escaped byte in a path, so a real one has to be escaped too.
    op.execute("UPDATE edit SET path = replace(path, '\ufffd', '\ufffdef\ufffdbf\ufffdbd')")
    op.execute("""UPDATE edit SET after_kind = 'file'""")
    op.execute(
        """UPDATE edit SET before_kind = 'file' WHERE "before" IS NOT NULL OR "old" IS NOT NULL"""
    )


def _create_undo() -> None:
    conversation = sa.ForeignKey("conversation.id", ondelete="CASCADE")
    op.create_table(
        "undo",
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("conversation_id", sa.String(), conversation, nullable=False),
        sa.Column("folder", sa.String(), nullable=False),
        sa.Column("actor", sa.String(), nullable=False),
        sa.Column("edits", sa.JSON(), nullable=False),
        sa.Column("opposite_edits", sa.JSON(), nullable=False),
        sa.Column("call_id", sa.String()),
        sa.Column("steps", sa.JSON(), nullable=False),
        sa.Column("is_redo", sa.Boolean(), nullable=False),
        sa.Column("tells_model", sa.Boolean(), nullable=False),
        sa.Column("is_done", sa.Boolean(), nullable=False),
        sa.Column("reverts_id", sa.String()),
        sa.Column("reverted_by", sa.String()),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_index("ix_undo_conversation_id", "undo", ["conversation_id"])
    op.create_index("ix_undo_call_id", "undo", ["call_id"])
    op.create_index("ix_undo_is_done", "undo", ["is_done"])
