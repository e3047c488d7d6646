"""Adds what it takes to record, review and undo the changes of commands."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column(
        "approval", sa.Column("kind", sa.String(24), nullable=False, server_default="call")
    )
    for name in ("before_kind", "after_kind"):
        op.add_column("edit", sa.Column(name, sa.String(24)))
    for name in ("before_mode", "after_mode", "lines_added", "lines_removed"):
        op.add_column("edit", sa.Column(name, sa.Integer()))
    op.add_column(
        "edit", sa.Column("is_uncertain", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.execute("""UPDATE edit SET after_kind = 'file'""")
    op.execute(
        """UPDATE edit SET before_kind = 'file' WHERE "before" IS NOT NULL OR "old" IS NOT NULL"""
    )
