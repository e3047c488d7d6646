"""A run commits on the event loop only when that is unlikely to keep anyone waiting."""

import asyncio
import resource
import sqlite3
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest
from sqlmodel import select

from sayso.domain.errors import StorageFailed
from sayso.runs.ledger import Change
from sayso.store.database import after_commit
from sayso.store.opening import open_database
from sayso.store.tables import Conversation
from support.model import use


@pytest.fixture
def clock(monkeypatch):
    """It moves only when a test moves it."""
    clock = SimpleNamespace(now=100.0)
    monkeypatch.setattr("sayso.store.pace.monotonic", lambda: clock.now)
    return clock


@pytest.fixture
async def database(tmp_path, clock):
    """Its last write was quick."""
    with closing(open_database(tmp_path / "sayso.db")) as database:
        await database.write(adding("first"))
        yield database


def adding(id):
    def work(session):
        session.add(Conversation(id=id, owner_id="operator"))
        return "on the loop" if threading.current_thread() is threading.main_thread() else "aside"

    return work


async def stored(database):
    return await database.read(lambda session: set(session.exec(select(Conversation.id))))


async def test_after_a_quick_write_it_commits_on_the_loop_and_lets_others_go_on(database):
    heard = []

    def work(session):
        after_commit(session, lambda: heard.append("committed"))
        setting = session.connection().exec_driver_sql("PRAGMA synchronous").scalar()
        return adding("second")(session), setting

    assert await database.write_briefly(work) == ("on the loop", 2)  # FULL
    assert heard == ["committed"]
    assert await stored(database) == {"first", "second"}


async def test_it_goes_aside_after_a_pause_or_a_slow_write_until_one_is_quick(database, clock):
    def slow(session):
        clock.now += 0.006
        adding("slow")(session)

    clock.now += 0.03
    assert await database.write_briefly(adding("after a pause")) == "aside"
    assert await database.write_briefly(adding("a")) == "on the loop"
    await database.write_briefly(slow)
    assert await database.write_briefly(adding("after a slow one")) == "aside"
    assert await database.write_briefly(adding("b")) == "on the loop"


async def test_a_write_that_stored_nothing_says_nothing_of_the_disk(database):
    await database.write(lambda session: None)
    assert await database.write_briefly(adding("second")) == "aside"


async def test_of_several_at_once_only_one_commits_on_the_loop(database):
    places = await asyncio.gather(*(database.write_briefly(adding(id)) for id in "abc"))
    assert places == ["on the loop", "aside", "aside"]


async def test_it_does_not_overtake_a_write_that_is_queued(database):
    may_go_on = threading.Event()
    database._write_threads.submit(may_go_on.wait)  # so that the lock is still free
    earlier = asyncio.create_task(database.write(adding("earlier")))
    later = asyncio.create_task(
        database.write_briefly(lambda session: session.get(Conversation, "earlier"))
    )
    await asyncio.sleep(0)
    may_go_on.set()
    assert await later is not None
    await earlier


async def test_a_write_that_was_dropped_or_failed_is_not_waited_for(database):
    may_go_on = threading.Event()
    database._write_threads.submit(may_go_on.wait)
    dropped = asyncio.create_task(database.write(adding("dropped")))
    await asyncio.sleep(0)
    dropped.cancel()
    await asyncio.wait([dropped])
    may_go_on.set()
    with pytest.raises(ZeroDivisionError):
        await database.write(lambda session: 1 / 0)

    assert await database.write_briefly(adding("a")) == "aside"
    assert await database.write_briefly(adding("b")) == "on the loop"


async def test_the_loop_does_not_wait_for_another_programs_lock(database, tmp_path):
    def patience(session):
        return session.connection().exec_driver_sql("PRAGMA busy_timeout").scalar()

    assert await database.write_briefly(patience) == 0
    with closing(sqlite3.connect(tmp_path / "sayso.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        writing = asyncio.create_task(database.write_briefly(adding("second")))
        await asyncio.sleep(0)
        other.execute("COMMIT")
    assert await writing == "aside"
    assert await stored(database) == {"first", "second"}


async def test_a_commit_that_fails_on_the_loop_says_so_and_keeps_nothing(database, tmp_path):
    heard = []

    def work(session):
        after_commit(session, lambda: heard.append("committed"))
        heard.append(adding("second")(session))

    usual, size = resource.getrlimit(resource.RLIMIT_FSIZE), (tmp_path / "sayso.db-wal").stat()
    resource.setrlimit(resource.RLIMIT_FSIZE, (size.st_size, usual[1]))
    try:
        with pytest.raises(StorageFailed, match="check that its disk has room"):
            await database.write_briefly(work)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert await stored(database) == {"first"}

    await database.write_briefly(work)
    assert heard == ["on the loop", "aside", "committed"]


@pytest.mark.both_databases
def test_a_run_stores_only_small_results_on_the_loop_and_only_on_sqlite(
    clock, sayso, database_url, monkeypatch
):
    threads, end_call = [], Change.end_call

    def watched(*arguments):
        threads.append(threading.current_thread().name)
        end_call(*arguments)

    monkeypatch.setattr(Change, "end_call", watched)
    calls = (
        *[use("bash", command="seq 3") for _ in range(3)],
        use("bash", command="seq 20000"),
    )
    sayso.settled(sayso.send(sayso.chat(bash="auto"), *calls))
    *small, long = [not name.startswith("database-write") for name in threads]
    # Any one of the small ones may have met another write.
    assert (any(small), long) == (database_url is None, False)
