"""sayso db backup, and sayso db copy."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from sayso.store.connect import open_sqlite
from support.calls import tally
from support.model import use
from support.postgres import binary

READ = ("/conversations", "/approvals", "/audit", "/projects", "/users", "/search?q=marm")


def fill(sayso):
    sayso.user("dev")
    chat = sayso.chat()
    (sayso.folder / "a.txt").write_text("old")
    read, edit = use("read_file", path="a.txt"), use("write_file", path="a.txt", content="\0é")
    sayso.card(run := sayso.send(chat, [read, edit, tally("a")], text="Count the marmots"))
    return run, [sayso.items(path) for path in READ]


def check(sayso, run, before):
    assert [sayso.items(path) for path in READ] == before
    assert all(before)
    sayso.with_token(None).signed_in("dev")
    sayso.answer(run)
    assert sayso.statuses(run)[-1] == "succeeded"
    assert sayso.words_in("tally.txt") == ["a"]
    sayso.api("POST", f"/calls/{sayso.wait_for_run(run)['tool_calls'][1]['id']}/revert")
    assert sayso.words_in("a.txt") == ["old"]


def use_database(sayso, url):
    sayso.env["SAYSO_DATABASE_URL"] = sayso.database_url = url


@pytest.mark.both_databases
def test_a_backup_of_a_running_server_can_be_restored(sayso, postgres, request):
    run, before = fill(sayso)
    sayso.cli("db", "backup", file := sayso.root / "backup")
    assert file.stat().st_mode & 0o777 == 0o600
    assert "already exists" in sayso.cli("db", "backup", file, code=1)
    assert "No backup was made" in sayso.cli("db", "backup", sayso.root / "no/folder", code=1)
    sayso.answer(run, approved=False)
    sayso.wait_for_run(run)
    sayso.stop()

    if sayso.database_url:
        use_database(sayso, url := postgres.create())
        request.addfinalizer(lambda: (sayso.stop(), postgres.drop(url)))
        subprocess.run([binary("pg_restore"), "--no-owner", "--dbname", url, file], check=True)
    else:
        file.replace(sayso.data / "sayso.db")
    check(sayso.start(), run, before)


@pytest.mark.sqlite_only
def test_a_copy_to_postgres_keeps_everything_and_its_card_can_be_answered(sayso, postgres, request):
    run, before = fill(sayso)
    assert "nowhere to copy to" in sayso.cli("db", "copy", code=52)
    use_database(sayso, url := postgres.create())
    request.addfinalizer(lambda: (sayso.stop(), postgres.drop(url)))
    assert "Another Sayso server" in sayso.cli("db", "copy", code=1)
    sayso.stop()

    assert "Conversations: 1." in sayso.cli("db", "copy")
    assert "already in use" in sayso.cli("db", "copy", code=1)
    check(sayso.start(), run, before)


def test_a_bad_address_is_explained_without_its_password(process):
    for url, code, words in (
        ("postgresql://sayso:confidential@127.0.0.1:{port}/sayso", 1, "Connection refused"),
        ("postgresql://sayso:confidential%zz@127.0.0.1:{port}/sayso", 52, "cannot be read"),
        ("mysql://sayso:confidential@127.0.0.1/sayso", 52, "a SQLite file or a PostgreSQL"),
    ):
        process.arguments()
        process.env["SAYSO_DATABASE_URL"] = url.format(port=process.port)
        ended, said = process.refuses_to_start()
        assert (ended, words in said, "confidential" in said) == (code, True, False), said
    del process.env["SAYSO_DATABASE_URL"]
    assert "needs PostgreSQL" in process.cli("worker", code=52)
    assert "needs PostgreSQL" in process.refuses_to_start("--no-worker")[1]


def test_a_backup_that_cannot_be_written_says_why(sayso):
    (sayso.folder / "file").touch()
    said = sayso.cli("db", "backup", "file/copy.db", code=1)
    assert ("No backup was made" in said, "Traceback" in said) == (True, False)


def test_a_copy_knows_every_table_without_the_servers_imports(tmp_path):
    """Other tests fork a process that has imported everything, which would hide a missing table."""
    code = "from sayso.store.backup import SQLModel; print(*SQLModel.metadata.tables)"
    tables = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    open_sqlite(tmp_path / "a.db").close()
    with closing(sqlite3.connect(tmp_path / "a.db")) as stored:
        rows = stored.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
    derived = ("search_index", "alembic_version", "sqlite_")
    assert set(tables) == {name for (name,) in rows if not name.startswith(derived)}
