"""Transactions. Each runs whole in one thread, which is quicker than an async driver."""

import asyncio
import sqlite3
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar, cast

from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.exc import DBAPIError, OperationalError
from sqlmodel import Session

from sayso.domain.errors import SaysoError, StorageFailed
from sayso.store.appending import write_appended
from sayso.store.direct import DirectSession
from sayso.store.driver import to_json as to_json  # programs import it from here too
from sayso.store.pace import Pace

T = TypeVar("T")

READERS = 4
_LOCK_WAIT_SECONDS = 10


def _driver_of(connection: Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, connection.connection.dbapi_connection)


def _opening(writes: bool) -> str:
    # A writer locks first, so that what it reads cannot change before it commits.
    return "BEGIN IMMEDIATE" if writes else "BEGIN"


def _begin(connection: Connection, writes: bool) -> None:
    if not _driver_of(connection).in_transaction:
        connection.exec_driver_sql(_opening(writes))


def sqlite_engine(file: Path, *, writes: bool) -> Engine:
    event.listen(engine := _plain_engine(file), "begin", partial(_begin, writes=writes))
    return engine


def _plain_engine(file: Path) -> Engine:
    """Whoever uses it begins the transactions."""
    engine = create_engine(
        URL.create("sqlite", database=str(file)),
        connect_args={"timeout": _LOCK_WAIT_SECONDS, "isolation_level": None},
        json_serializer=to_json,
        hide_parameters=True,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        # FULL, because "this call has started" must survive a power cut.
        # A commit touches a dozen pages for a few small rows, so a new file gets small pages.
        for pragma in ("page_size=1024", "journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def after_commit(session: Session, callback: Callable[[], None]) -> None:
    """Call back on the event loop once this transaction has committed, and never if it fails."""
    session.info.setdefault("after_commit", []).append(callback)


class Database:
    is_shared = False
    """Whether other servers use it too."""

    def __init__(self, file: Path) -> None:
        self._connect(engine := _plain_engine(file), engine, 1)

    def _connect(self, reader: Engine, writer: Engine, writers: int) -> None:
        self._reader, self._writer = reader, writer
        self._connections: dict[int, Connection] = {}
        """On SQLite, each thread keeps one."""
        self._pace = Pace()
        self._write_threads = ThreadPoolExecutor(writers, "database-write")
        self._read_threads = ThreadPoolExecutor(READERS, "database-read")

    async def read(self, work: Callable[[Session], T]) -> T:
        """Run `work` on one consistent snapshot."""
        return await self._submit(work, writes=False)

    async def write(self, work: Callable[[Session], T], *, alone: bool = True) -> T:
        """Commit all of `work`, or none of it.

        Writes take turns, but for those that are not `alone`, which must lock what they rely on.
        """
        return await self._submit(work, writes=True)

    async def write_briefly(self, work: Callable[[Session], T]) -> T:
        """Like a write that is not `alone`, for `work` that stores little and never waits.

        Going to a thread and back costs as much as a small commit. So if SQLite has just been
        quick, and is free, this commits on the event loop.
        """
        session = self._open_if_free() if self._pace.is_quick else None
        if session is None:
            return await self.write(work, alone=False)
        result, callbacks = self._transact(work, writes=True, opened=session)
        for callback in callbacks:
            asyncio.get_running_loop().call_soon(callback)
        self._pace.unanswered.add(session)  # so that other runs do not add to this turn of the loop
        try:
            await asyncio.sleep(0)
        finally:
            self._pace.unanswered.discard(session)
        return result

    def close(self) -> None:
        self._read_threads.shutdown()
        self._write_threads.shutdown()
        for connection in self._connections.values():
            connection.close()
        self._reader.dispose()
        self._writer.dispose()

    async def _submit(self, work: Callable[[Session], T], *, writes: bool) -> T:
        loop = asyncio.get_running_loop()
        done: asyncio.Future[T] = loop.create_future()

        def succeed(result: T, callbacks: Sequence[Callable[[], None]]) -> None:
            self._pace.unanswered.discard(done)
            for callback in callbacks:
                loop.call_soon(callback)
            if not done.cancelled():
                done.set_result(result)

        def fail(error: BaseException) -> None:
            self._pace.unanswered.discard(done)
            if not done.cancelled():
                done.set_exception(error)

        def run() -> None:
            """It wakes the loop once. Each waking costs as much as a small transaction."""
            with suppress(RuntimeError):  # the loop has closed
                try:
                    outcome = self._transact(work, writes)
                except BaseException as error:
                    loop.call_soon_threadsafe(fail, error)
                else:
                    loop.call_soon_threadsafe(succeed, *outcome)

        queued = (self._write_threads if writes else self._read_threads).submit(run)
        if writes:
            self._pace.unanswered.add(done)
        try:
            return await done
        except asyncio.CancelledError:
            if queued.cancel():
                self._pace.unanswered.discard(done)
            raise

    def _transact(
        self, work: Callable[[Session], T], writes: bool, opened: Session | None = None
    ) -> tuple[T, Sequence[Callable[[], None]]]:
        committing, began = False, self._pace.begin() if writes else 0
        try:
            try:
                with closing(opened or self._open(writes)) as session:
                    result = work(session)
                    session.flush()
                    write_appended(session)
                    committing = True
                    session.commit()
            except sqlite3.Error as error:
                raise DBAPIError.instance(None, None, error, sqlite3.Error) from error
        except DBAPIError as error:
            if explained := self._explain(error, committing and writes):
                raise explained from error
            raise
        if writes and isinstance(session, DirectSession) and session.has_changed_rows:
            self._pace.reached_disk(began)
        return result, session.info.get("after_commit", ())

    def _open_if_free(self) -> Session | None:
        """Whatever is wrong, the thread can wait for it, or report it."""
        try:
            if threading.get_ident() not in self._connections:
                _driver_of(self._connection(writes=True)).execute("PRAGMA busy_timeout=0")
            return self._open(writes=True)
        except (sqlite3.Error, DBAPIError):
            return None

    def _connection(self, writes: bool) -> Connection:
        if (connection := self._connections.get(thread := threading.get_ident())) is None:
            connection = self._connections[thread] = self._writer.connect()
            event.listen(connection, "begin", partial(_begin, writes=writes))
        return connection

    def _open(self, writes: bool) -> Session:
        connection = self._connection(writes)
        (driver := _driver_of(connection)).execute(_opening(writes))
        return cast(Session, DirectSession(connection, driver))

    def _explain(self, error: DBAPIError, may_have_committed: bool) -> SaysoError | None:
        if not isinstance(error, OperationalError):
            return None
        help = "check that its disk has room and that no other program holds it open"
        return StorageFailed(f"The database failed: {error.orig}.", help)
