"""Runs transactions on PostgreSQL, where several processes write at once."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Connection, Engine, create_engine
from sqlalchemy.exc import DataError, DBAPIError, OperationalError
from sqlmodel import Session

from sayso.domain.errors import ConfigError, Invalid, SaysoError, StorageFailed
from sayso.store.database import READERS, Database, to_json
from sayso.store.fencing import FENCE

T = TypeVar("T")

_WRITERS = 4
_RETRY_SECONDS = 4
# A frozen process must not keep its locks for longer than it keeps its jobs.
_IDLE_WRITE_SECONDS = 8
_IDLE_READ_SECONDS = 120
_WRITE_LOCK_KEY = 0x5A_50_01
_DEFAULTS = {
    "application_name": "sayso",
    "client_encoding": "UTF8",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "3",
    "tcp_user_timeout": "20000",
}
_DEADLOCK = "40P01"


class Unreachable(StorageFailed):
    """The database failed before the commit, so the transaction can safely be retried."""


def connection_parameters(url: str) -> dict[str, Any]:
    try:
        return _DEFAULTS | conninfo_to_dict(url)
    except (psycopg.Error, ValueError):  # The driver's message may quote the password.
        help = "write it like postgresql://user:password@host/name, with % escapes in the password"
        raise ConfigError("The PostgreSQL address cannot be read", help) from None


def describe_url(url: str) -> str:
    """Name the database for a message, without its password."""
    parameters = connection_parameters(url)
    place = ":".join(str(parameters[key]) for key in ("host", "port") if key in parameters)
    name = parameters.get("dbname", "unnamed")
    return f"PostgreSQL at {place or 'the local socket'}, database {name}"


def first_line(error: BaseException | None) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")


def postgres_engine(url: str, *, writes: bool, idle_seconds: int = 0) -> Engine:
    parameters = connection_parameters(url)

    def connect() -> psycopg.Connection[Any]:
        connection = psycopg.connect(**parameters)
        connection.execute(f"SET idle_in_transaction_session_timeout = '{idle_seconds}s'")
        connection.execute("SET TIME ZONE 'UTC'")
        connection.commit()
        return connection

    return create_engine(
        "postgresql+psycopg://",
        creator=connect,
        isolation_level="READ COMMITTED" if writes else "REPEATABLE READ",
        pool_size=_WRITERS if writes else READERS,
        json_serializer=to_json,
        hide_parameters=True,
    )


def take_write_lock(connection: Connection) -> None:
    """Wait for the lock that serialises writes. It is released when the transaction ends."""
    connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITE_LOCK_KEY})")


class PostgresDatabase(Database):
    """A database on PostgreSQL. It fences writes, and retries while the server is unreachable."""

    is_shared = True

    def __init__(self, url: str) -> None:
        reader = postgres_engine(url, writes=False, idle_seconds=_IDLE_READ_SECONDS)
        writer = postgres_engine(url, writes=True, idle_seconds=_IDLE_WRITE_SECONDS)
        super().__init__(reader, writer, _WRITERS)

    async def write(self, work: Callable[[Session], T], *, exclusive: bool = True) -> T:
        fence = FENCE.get()

        def guarded(session: Session) -> T:
            if exclusive:
                take_write_lock(session.connection())
            if fence:
                fence(session)
            return work(session)

        return await super().write(guarded)

    async def _submit(self, work: Callable[[Session], T], *, writes: bool) -> T:
        """Retry briefly for a request, and without limit for a run, which has a fence."""
        deadline = time.monotonic() + _RETRY_SECONDS
        delay = 0.04
        while True:
            try:
                return await super()._submit(work, writes=writes)
            except Unreachable:
                if FENCE.get() is None and time.monotonic() > deadline:
                    raise
            await asyncio.sleep(delay)
            delay = min(delay * 4, 1)

    def _explain(self, error: DBAPIError, may_have_committed: bool) -> SaysoError | None:
        cause = first_line(error.orig)
        if isinstance(error, DataError):
            return Invalid(f"The database cannot take a value in this request: {cause}.")
        if not (error.connection_invalidated or isinstance(error, OperationalError)):
            return None
        problem = f"The database failed: {cause}."
        if may_have_committed:
            return StorageFailed(problem, "the change may have been made; look before repeating it")
        state = getattr(error.orig, "sqlstate", None)
        is_transient = error.connection_invalidated or state in (None, _DEADLOCK)
        kind = Unreachable if is_transient else StorageFailed
        return kind(problem, "check that PostgreSQL is up, and that its disk has room")
