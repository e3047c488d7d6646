"""The same transactions on PostgreSQL, where several processes write at once."""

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
_PATIENCE_SECONDS = 4
# A frozen process must not keep its locks for longer than it keeps its jobs.
_IDLE_WRITE_SECONDS, _IDLE_READ_SECONDS = 8, 120
_TURNS = 0x5A_50_01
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
    """Nothing was committed, so the transaction can be run again."""


def parameters_of(url: str) -> dict[str, Any]:
    try:
        return _DEFAULTS | conninfo_to_dict(url)
    except (psycopg.Error, ValueError):  # its own words may quote the password
        help = "write it like postgresql://user:password@host/name, with % escapes in the password"
        raise ConfigError("The PostgreSQL address cannot be read", help) from None


def describe(url: str) -> str:
    """Without the password."""
    named = parameters_of(url)
    place = ":".join(str(named[key]) for key in ("host", "port") if key in named)
    return f"PostgreSQL at {place or 'the local socket'}, database {named.get('dbname', 'unnamed')}"


def first_line(error: BaseException | None) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")


def postgres_engine(url: str, *, writes: bool, idle_seconds: int = 0) -> Engine:
    named = parameters_of(url)

    def connect() -> psycopg.Connection[Any]:
        connection = psycopg.connect(**named)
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


def take_turn(connection: Connection) -> None:
    connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_TURNS})")


class SharedDatabase(Database):
    is_shared = True

    def __init__(self, url: str) -> None:
        reader = postgres_engine(url, writes=False, idle_seconds=_IDLE_READ_SECONDS)
        writer = postgres_engine(url, writes=True, idle_seconds=_IDLE_WRITE_SECONDS)
        super().__init__(reader, writer, _WRITERS)

    async def write(self, work: Callable[[Session], T], *, alone: bool = True) -> T:
        fence = FENCE.get()

        def guarded(session: Session) -> T:
            if alone:
                take_turn(session.connection())
            if fence:
                fence(session)
            return work(session)

        return await super().write(guarded)

    async def _submit(self, work: Callable[[Session], T], *, writes: bool) -> T:
        """A request gives up soon. A run waits for as long as it takes."""
        deadline, pause = time.monotonic() + _PATIENCE_SECONDS, 0.01
        while True:
            try:
                return await super()._submit(work, writes=writes)
            except Unreachable:
                if FENCE.get() is None and time.monotonic() > deadline:
                    raise
            await asyncio.sleep(pause := min(pause * 4, 1))

    def _explain(self, error: DBAPIError, may_have_committed: bool) -> SaysoError | None:
        said, state = first_line(error.orig), getattr(error.orig, "sqlstate", None)
        if isinstance(error, DataError):
            return Invalid(f"The database cannot take a value in this request: {said}.")
        if not (error.connection_invalidated or isinstance(error, OperationalError)):
            return None
        problem = f"The database failed: {said}."
        if may_have_committed:
            return StorageFailed(problem, "the change may have been made; look before repeating it")
        is_passing = error.connection_invalidated or state in (None, _DEADLOCK)
        kind = Unreachable if is_passing else StorageFailed
        return kind(problem, "check that PostgreSQL is up, and that its disk has room")
