"""Which workers and commands are alive, on PostgreSQL. All times are the database's own."""

from collections.abc import Collection

from sqlalchemy import text
from sqlmodel import Session

SILENT_SECONDS = 8
"""A worker that has not been heard of for this long is taken for dead."""

CHAT_QUEUE = "chats"
"""The queue of conversations without a project. Each project's queue has its id for a name."""

MARK = (
    "INSERT INTO presence (id, queues) VALUES (%(id)s, %(queues)s) "
    "ON CONFLICT (id) DO UPDATE SET queues = excluded.queues, seen_at = now()"
)


def live_workers(session: Session, queue: str) -> list[str]:
    """The oldest first, so that the same one gets each errand."""
    query = text(
        "SELECT id FROM presence WHERE :queue = ANY(queues) "
        f"AND seen_at > now() - interval '{SILENT_SECONDS} s' ORDER BY length(id), id"
    )
    return list(session.connection().scalars(query, {"queue": queue}))


def mark(session: Session, id: str, queues: Collection[str] = ()) -> None:
    session.connection().exec_driver_sql(MARK, {"id": id, "queues": list(queues)})


def was_heard(session: Session, id: str, seconds: int) -> bool:
    """Nobody could be heard while PostgreSQL was down."""
    query = text(
        "SELECT greatest(seen_at, pg_postmaster_start_time()) > now() - :seconds * interval '1 s' "
        "FROM presence WHERE id = :id"
    )
    return bool(session.connection().scalar(query, {"id": id, "seconds": seconds}))
