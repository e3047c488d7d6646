"""Records an outline of a project's trusted files, so that later changes can be marked."""

import sqlalchemy as sa
from alembic import op

revision = "0023"
down_revision = "0022"


def upgrade() -> None:
    op.add_column("project", sa.Column("trusted_outline", sa.String()))
