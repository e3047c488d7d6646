"""Keeps the names of the owner and the project in each audit entry."""

import sqlalchemy as sa
from alembic import op

revision = "0022"
down_revision = "0021"

_FILL = """
UPDATE audit SET
    owner = (SELECT coalesce(account.name, 'operator')
             FROM conversation LEFT JOIN account ON account.id = conversation.owner_id
             WHERE conversation.id = audit.conversation_id),
    project = (SELECT name FROM project WHERE project.id = audit.project_id)
"""


def upgrade() -> None:
    op.add_column("audit", sa.Column("owner", sa.String()))
    op.add_column("audit", sa.Column("project", sa.String()))

    # The log refuses updates, so its trigger is lifted while the new columns are filled.
    if op.get_bind().dialect.name == "postgresql":
        op.execute("ALTER TABLE audit DISABLE TRIGGER audit_no_change")
        op.execute(_FILL)
        op.execute("ALTER TABLE audit ENABLE TRIGGER audit_no_change")
    else:
        op.execute("DROP TRIGGER audit_no_update")
        op.execute(_FILL)
        op.execute(
            "CREATE TRIGGER audit_no_update BEFORE UPDATE ON audit "
            "BEGIN SELECT RAISE(ABORT, 'the audit log is append-only'); END"
        )
