"""On SQLite a transaction goes without the ORM while it can, and must do what the ORM would."""

import asyncio
import json
import os
import resource
import shutil
import sqlite3
import tempfile
import threading
from contextlib import closing, suppress
from copy import deepcopy
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm.attributes import flag_modified
from sqlmodel import Session, select

from sayso.domain.errors import StorageFailed
from sayso.domain.statuses import RunStatus
from sayso.store.database import Database, after_commit, sqlite_engine
from sayso.store.opening import open_database
from sayso.store.queries import last_run, open_runs, require
from sayso.store.tables import Conversation, Run

THEN = datetime(2026, 1, 2, 3, 4, 5, 6, UTC)
TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=5)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)
VALUES = {
    "status": st.sampled_from(RunStatus),
    "input": st.none() | TEXT,
    "headless": st.none() | st.dictionaries(TEXT, st.lists(JSON, max_size=1), min_size=1),
    "is_ending": st.booleans(),
    "ended_at": st.none() | st.datetimes(timezones=st.just(UTC)),
}
STEPS = st.tuples(
    st.sampled_from(
        [
            *("add", "set", "set", "get", "open", "last", "select", "delete", "fail"),
            *("commit", "rollback", "flush", "refresh", "flag"),
        ]
    ),
    st.integers(0, 2),
    st.one_of(st.tuples(st.just(name), values) for name, values in VALUES.items()),
)


class Abandoned(Exception):
    pass


@pytest.fixture(scope="module")
def blank(tmp_path_factory):
    open_database(file := tmp_path_factory.mktemp("blank") / "sayso.db").close()
    with Session(engine := sqlite_engine(file, writes=True)) as session, session.begin():
        session.add(Conversation(id="chat", owner_id="operator", created_at=THEN, updated_at=THEN))
        session.flush()
        session.add(new_run(0))
    engine.dispose()
    return file


@pytest.fixture
def database(blank, tmp_path):
    with closing(Database(shutil.copy(blank, tmp_path / "sayso.db"))) as database:
        yield database


def new_run(number, conversation="chat"):
    values = {"position": number, "status": RunStatus.QUEUED, "created_at": THEN}
    return Run(id=f"run{number}", conversation_id=conversation, **values)


def play(session, steps, seen):
    held = {}
    for step, number, change in steps:
        run = held[number] = held.get(number) or session.get(Run, f"run{number}")
        found = [run] if run else []
        if step == "add" and not run:
            session.add(new_run(number))
        elif step == "set" and run:
            setattr(run, *deepcopy(change))
        elif step == "open":
            found = open_runs(session, "chat")
        elif step == "last":
            found = [each for each in [last_run(session, "chat")] if each]
        elif step == "select":
            found = session.exec(select(Run).order_by(Run.position)).all()
        elif step == "delete" and run:
            session.delete(found.pop())
            del held[number]
            session.flush()
        elif step in ("commit", "rollback", "flush"):
            getattr(session, step)()
            held, found = {}, []
        elif step == "refresh" and run:
            session.flush()
            run.input = "Dropped."
            session.refresh(run)
        elif step == "flag" and run and run.headless:
            run.headless["in place"] = number
            flag_modified(run, "headless")
        elif step == "fail":
            raise Abandoned
        assert all(each is require(session, Run, each.id) for each in found)
        seen.append(
            deepcopy([[getattr(each, name) for name in Run.model_fields] for each in found])
        )


def rows_in(file):
    with closing(sqlite3.connect(file)) as connection:
        return connection.execute("SELECT * FROM run ORDER BY id").fetchall()


@settings(max_examples=100 * int(os.environ.get("EFFORT", "1")), deadline=None, database=None)
@given(st.lists(st.lists(STEPS, max_size=8), min_size=1, max_size=3))
@example([[("select", 0, None), ("set", 0, ("input", "After the ORM took over."))]])
def test_it_reads_and_stores_what_the_orm_would(blank, transactions):
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = (shutil.copy(blank, Path(folder, name)) for name in ("ours", "theirs"))
        database, engine = Database(ours), sqlite_engine(theirs, writes=True)
        seen, expected = [], []
        for steps in transactions:
            with suppress(Abandoned):
                asyncio.run(database.write(lambda session, s=steps: play(session, s, seen)))
            with suppress(Abandoned), Session(engine, expire_on_commit=False) as session:
                play(session, steps, expected)
                session.commit()
        database.close()
        engine.dispose()
        assert seen == expected
        assert rows_in(ours) == rows_in(theirs)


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


@pytest.mark.parametrize("with_the_orm", [False, True])
async def test_a_write_whose_commit_failed_can_be_tried_again(database, tmp_path, with_the_orm):
    run = new_run(1)

    def add(session):
        session.add(run)
        session.flush()
        if with_the_orm:
            session.exec(select(Run)).all()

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
    directly = (await database.read(lambda s: require(s, Run, "run1"))).headless
    by_the_orm = await database.read(lambda s: s.exec(select(Run).offset(1)).one().headless)
    assert repr(directly) == repr(by_the_orm) == repr(json.loads(text))


async def test_what_json_cannot_hold_is_refused(database):
    (run := new_run(1)).headless = {"at": THEN}
    with pytest.raises(TypeError, match="datetime"):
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
