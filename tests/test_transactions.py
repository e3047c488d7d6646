"""Transactions on SQLite: what they store, and what a failure or a cancelled caller leaves."""

import asyncio
import json
import resource
import shutil
import threading
from contextlib import closing
from datetime import UTC, datetime

import pytest
from sqlalchemy.exc import IntegrityError, StatementError
from sqlmodel import Session, select

from sayso.domain.errors import StorageFailed
from sayso.domain.statuses import RunStatus
from sayso.store.connect import open_sqlite
from sayso.store.database import after_commit, sqlite_database, sqlite_engine
from sayso.store.queries import require
from sayso.store.tables import Conversation, Run

THEN = datetime(2026, 1, 2, 3, 4, 5, 6, UTC)


@pytest.fixture(scope="module")
def blank(tmp_path_factory):
    open_sqlite(file := tmp_path_factory.mktemp("blank") / "sayso.db").close()
    with Session(engine := sqlite_engine(file, writes=True)) as session, session.begin():
        session.add(Conversation(id="chat", owner_id="operator", created_at=THEN, updated_at=THEN))
        session.flush()
        session.add(new_run(0))
    engine.dispose()
    return file


@pytest.fixture
def database(blank, tmp_path):
    with closing(sqlite_database(shutil.copy(blank, tmp_path / "sayso.db"))) as database:
        yield database


def new_run(number, conversation="chat"):
    values = {"position": number, "status": RunStatus.QUEUED, "created_at": THEN}
    return Run(id=f"run{number}", conversation_id=conversation, **values)


async def test_a_row_goes_in_after_the_one_that_it_refers_to_and_not_without_it(database):
    def add_both(session):
        session.add(new_run(1, "other"))
        session.add(Conversation(id="other", owner_id="operator"))

    await database.write(add_both)
    with pytest.raises(IntegrityError):
        await database.write(lambda session: session.add(new_run(2, "missing")))
    assert await database.read(lambda s: set(s.exec(select(Run.id)))) == {"run0", "run1"}


async def test_a_row_from_an_earlier_transaction_can_be_changed_and_added_again(database):
    run = await database.read(lambda session: require(session, Run, "run0"))
    run.input = "Changed."
    await database.write(lambda session: session.add(run))
    assert await database.read(lambda s: s.exec(select(Run.input)).all()) == ["Changed."]


async def test_a_row_that_is_added_again_writes_only_what_has_changed_since(database):
    def setting(text):
        def work(session):
            (run := require(session, Run, "run0")).input = text
            return run

        return work

    run = await database.write(setting("First."))
    await database.write(setting("Second."))
    run.steps = 3
    await database.write(lambda session: session.add(run))
    assert await database.read(lambda s: s.exec(select(Run.input, Run.steps)).all()) == [
        ("Second.", 3)
    ]


async def test_a_write_whose_commit_failed_can_be_tried_again(database, tmp_path):
    run = new_run(1)

    def add(session):
        session.add(run)
        session.flush()

    await database.write(lambda session: session.add(new_run(2)))
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(
        resource.RLIMIT_FSIZE, ((tmp_path / "sayso.db-wal").stat().st_size, usual[1])
    )
    try:
        with pytest.raises(StorageFailed):
            await database.write(add)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    await database.write(add)
    assert await database.read(lambda s: set(s.exec(select(Run.id)))) == {"run0", "run1", "run2"}


@pytest.mark.parametrize(
    "text",
    [
        "null",
        "5",
        "0.5",
        '"5"',
        f'[{10**30}, 1e-07, 1.0, "é\\u0000"]',
        '{"a":' * 300 + "1" + "}" * 300,
    ],
    ids=lambda text: text[:8],
)
async def test_json_is_read_as_it_was_stored(database, text):
    (run := new_run(1)).headless = json.loads(text)
    await database.write(lambda session: session.add(run))
    stored = await database.read(lambda session: require(session, Run, "run1"))
    assert repr(stored.headless) == repr(json.loads(text))


async def test_what_json_cannot_hold_is_refused(database):
    (run := new_run(1)).headless = {"at": THEN}
    with pytest.raises(StatementError, match="datetime"):
        await database.write(lambda session: session.add(run))


async def test_a_commit_is_told_of_though_its_caller_left_and_one_not_begun_is_dropped(database):
    begun, may_end, told = threading.Event(), threading.Event(), asyncio.Event()

    def slow(session):
        begun.set()
        may_end.wait()
        session.add(new_run(1))
        after_commit(session, told.set)

    works = (slow, lambda session: session.add(new_run(2)))
    callers = [asyncio.create_task(database.write(work)) for work in works]
    await asyncio.to_thread(begun.wait)
    for caller in callers:
        caller.cancel()
    await asyncio.wait(callers)
    may_end.set()
    await asyncio.wait_for(told.wait(), 30)
    assert await database.write(lambda s: set(s.exec(select(Run.id)))) == {"run0", "run1"}


async def test_a_commit_waits_for_the_disk(database):
    def setting(session):
        return session.connection().exec_driver_sql("PRAGMA synchronous").scalar()

    assert await database.write(setting) == 2  # FULL
