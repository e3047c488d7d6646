"""Adds the table of users' git and MCP grants."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    account = sa.ForeignKey("account.id", ondelete="CASCADE")
    op.create_table(
        "user_grant",
        sa.Column("user_id", sa.String(), account, primary_key=True),
        sa.Column("kind", sa.String(), primary_key=True),
        sa.Column("target", sa.String(), primary_key=True),
    )
