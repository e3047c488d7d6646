"""Runs database transactions. Each runs whole in one thread, off the event loop."""

import asyncio
import json
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.exc import DBAPIError, OperationalError
from sqlmodel import Session

from sayso.domain.errors import SaysoError, StorageFailed
from sayso.store.append_only import write_appended

T = TypeVar("T")

READERS = 4
_LOCK_WAIT_SECONDS = 10


def to_json(value: object) -> str:
    """Serialise a JSON column's value compactly."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def sqlite_engine(file: Path, *, writes: bool) -> Engine:
    engine = create_engine(
        URL.create("sqlite", database=str(file)),
        connect_args={"timeout": _LOCK_WAIT_SECONDS, "isolation_level": None},
        json_serializer=to_json,
        hide_parameters=True,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        # Commits are fully synchronous, because "this call has started" must survive a power cut.
        # A commit touches a dozen pages for a few small rows, so a new file gets small pages.
        for pragma in ("page_size=1024", "journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # A writer locks first, so that what it reads cannot change before it commits.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

    return engine


def after_commit(session: Session, callback: Callable[[], None]) -> None:
    """Call back on the event loop once this transaction has committed, and never if it fails."""
    session.info.setdefault("after_commit", []).append(callback)


class Database:
    """The database, used through transactions. A transaction is a function that takes a session."""

    is_shared = False
    """Whether other servers use it too."""

    def __init__(self, reader: Engine, writer: Engine, writers: int = 1) -> None:
        self._reader = reader
        self._writer = writer
        self._read_threads = ThreadPoolExecutor(READERS, "database-read")
        self._write_threads = ThreadPoolExecutor(writers, "database-write")

    async def read(self, work: Callable[[Session], T]) -> T:
        """Run `work` on one consistent snapshot."""
        return await self._submit(work, writes=False)

    async def write(self, work: Callable[[Session], T], *, exclusive: bool = True) -> T:
        """Commit all of `work`, or none of it.

        Writes run one at a time. One that is not `exclusive` may overlap with others on PostgreSQL,
        and must lock the rows that it relies on.
        """
        return await self._submit(work, writes=True)

    def close(self) -> None:
        self._read_threads.shutdown()
        self._write_threads.shutdown()
        self._reader.dispose()
        self._writer.dispose()

    async def _submit(self, work: Callable[[Session], T], *, writes: bool) -> T:
        loop = asyncio.get_running_loop()

        def run() -> T:
            result, callbacks = self._transact(work, writes=writes)
            # The thread schedules these, so that they run even if the caller has been cancelled.
            with suppress(RuntimeError):  # The event loop has closed.
                for callback in callbacks:
                    loop.call_soon_threadsafe(callback)
            return result

        threads = self._write_threads if writes else self._read_threads
        return await loop.run_in_executor(threads, run)

    def _transact(
        self, work: Callable[[Session], T], *, writes: bool
    ) -> tuple[T, list[Callable[[], None]]]:
        """Return the result of `work`, and the callbacks that wait for its commit."""
        engine = self._writer if writes else self._reader
        may_have_committed = False
        try:
            with Session(engine, expire_on_commit=False) as session, session.begin():
                result = work(session)
                session.flush()
                write_appended(session)
                may_have_committed = writes
        except DBAPIError as error:
            if explained := self._explain(error, may_have_committed):
                raise explained from error
            raise
        return result, session.info.get("after_commit", [])

    def _explain(self, error: DBAPIError, may_have_committed: bool) -> SaysoError | None:
        """Return the error to show for a failure of the database, or None for a bug."""
        if not isinstance(error, OperationalError):
            return None
        help = "check that its disk has room and that no other program holds it open"
        return StorageFailed(f"The database failed: {error.orig}.", help)


def sqlite_database(file: Path) -> Database:
    return Database(sqlite_engine(file, writes=False), sqlite_engine(file, writes=True))
