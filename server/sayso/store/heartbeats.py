"""Tracks which workers and commands are alive on PostgreSQL, by the database's own clock."""

from sqlalchemy import text
from sqlmodel import Session

WORKER_TIMEOUT_SECONDS = 8
"""A worker counts as dead after this long without a heartbeat."""

CHAT_QUEUE = "chats"
"""The queue of conversations without a project. A project's queue is named by its id."""

UPSERT_HEARTBEAT = (
    "INSERT INTO presence (id, queues) VALUES (%(id)s, %(queues)s) "
    "ON CONFLICT (id) DO UPDATE SET queues = excluded.queues, seen_at = now()"
)


def live_workers(session: Session, queue: str) -> list[str]:
    """Return the queue's workers, oldest first, so that each request goes to the same one."""
    query = text(
        "SELECT id FROM presence WHERE :queue = ANY(queues) "
        f"AND seen_at > now() - interval '{WORKER_TIMEOUT_SECONDS} s' ORDER BY length(id), id"
    )
    return list(session.connection().scalars(query, {"queue": queue}))


def record_heartbeat(session: Session, id: str) -> None:
    session.connection().exec_driver_sql(UPSERT_HEARTBEAT, {"id": id, "queues": []})


def has_recent_heartbeat(session: Session, id: str, seconds: int) -> bool:
    """A restart of PostgreSQL counts as a heartbeat, since none could be sent while it was down."""
    query = text(
        "SELECT greatest(seen_at, pg_postmaster_start_time()) > now() - :seconds * interval '1 s' "
        "FROM presence WHERE id = :id"
    )
    return bool(session.connection().scalar(query, {"id": id, "seconds": seconds}))
