"""Saved file contents, several edits for one call, seen files, and attachments' encodings."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

_DROP_UNUSED = """
    DELETE FROM saved_content WHERE digest = old.digest
        AND NOT EXISTS (SELECT 1 FROM content_use WHERE digest = old.digest);
"""
_SQLITE_TRIGGER = f"""
CREATE TRIGGER drop_unused_content AFTER DELETE ON content_use BEGIN {_DROP_UNUSED} END
"""
_POSTGRES_TRIGGER = f"""
CREATE FUNCTION drop_unused_content() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- Wait for a transaction that is saving the same content, so that its use is seen.
    PERFORM 1 FROM saved_content WHERE digest = old.digest FOR UPDATE;
    {_DROP_UNUSED}
    RETURN NULL;
END $$;
CREATE TRIGGER drop_unused_content AFTER DELETE ON content_use
    FOR EACH ROW EXECUTE FUNCTION drop_unused_content();
"""
_EDIT_COLUMNS = (
    'call_id, conversation_id, path, start, "old", "new", "after", diff, reverted_by, is_untold'
)


def _part_of(table: str, *, primary_key: bool = False) -> sa.Column[str]:
    parent = sa.ForeignKey(f"{table}.id", ondelete="CASCADE")
    return sa.Column(f"{table}_id", sa.String(), parent, nullable=False, primary_key=primary_key)


def upgrade() -> None:
    _rebuild_edits()
    _create_content_store()
    op.create_table(
        "seen_file",
        _part_of("call", primary_key=True),
        _part_of("conversation"),
        sa.Column("path", sa.String(), nullable=False),
        sa.Column("digest", sa.String()),
        sa.Column("encoding", sa.String()),
    )
    op.create_index("ix_seen_file_path", "seen_file", ["conversation_id", "path"])
    op.add_column("blob", sa.Column("encoding", sa.String()))


def _rebuild_edits() -> None:
    """SQLite cannot change a primary key, so the rows move to a new table."""
    op.execute("CREATE TABLE released_edit AS SELECT * FROM edit")
    op.drop_table("edit")
    op.create_table(
        "edit",
        _part_of("call", primary_key=True),
        sa.Column("path", sa.String(), primary_key=True),
        _part_of("conversation"),
        sa.Column("before", sa.String()),
        sa.Column("after", sa.String()),
        sa.Column("diff", sa.String(), nullable=False),
        sa.Column("reverted_by", sa.String()),
        sa.Column("is_untold", sa.Boolean(), nullable=False),
        sa.Column("start", sa.Integer()),
        sa.Column("old", sa.LargeBinary()),
        sa.Column("new", sa.LargeBinary()),
    )
    op.execute(f"INSERT INTO edit ({_EDIT_COLUMNS}) SELECT {_EDIT_COLUMNS} FROM released_edit")
    op.drop_table("released_edit")
    op.create_index("ix_edit_conversation_id", "edit", ["conversation_id"])


def _create_content_store() -> None:
    op.create_table(
        "saved_content",
        sa.Column("digest", sa.String(), primary_key=True),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("saved_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
    )
    op.create_index("ix_saved_content_age", "saved_content", ["saved_at", "size"])
    content = sa.ForeignKey("saved_content.digest", ondelete="CASCADE")
    op.create_table(
        "content_use",
        _part_of("conversation", primary_key=True),
        sa.Column("digest", sa.String(), content, primary_key=True),
    )
    op.create_index("ix_content_use_digest", "content_use", ["digest"])

    connection = op.get_bind()
    trigger = _POSTGRES_TRIGGER if connection.dialect.name == "postgresql" else _SQLITE_TRIGGER
    connection.exec_driver_sql(trigger, execution_options={"no_parameters": True})
