"""A database that a released Sayso wrote opens whole, and its waiting cards can be answered."""

import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

from support.repositories import branches, git, with_remote

pytestmark = pytest.mark.sqlite_only

DUMPS = sorted(Path(__file__).with_name("releases").glob("*.sql"))


def rows(file):
    with closing(sqlite3.connect(file)) as database:
        database.row_factory = sqlite3.Row
        names = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return {
            name: [*map(dict, database.execute(f'SELECT * FROM "{name}"'))] for (name,) in names
        }


@pytest.fixture(params=DUMPS, ids=lambda dump: dump.stem)
def stored(request, unstarted, monkeypatch):
    """Each dump waits on a write, a command and a push of this very commit."""
    for name in ("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"):
        monkeypatch.setenv(name, "2026-01-01T00:00:00Z")
    # A server clears out delivered notifications after a day, and the dumps only get older.
    monkeypatch.setattr("sayso.events.notifications._KEPT", timedelta(days=36_500))
    with_remote(unstarted.folder)
    unstarted.data.mkdir()
    with closing(sqlite3.connect(unstarted.data / "sayso.db")) as database:
        database.executescript(request.param.read_text().replace("{root}", str(unstarted.root)))
    return rows(unstarted.data / "sayso.db")


def test_every_row_is_kept(stored, sayso):
    now = rows(sayso.data / "sayso.db")
    old_index = {table for table in stored if table.startswith("message_search")}
    for table in stored.keys() - {"alembic_version", *old_index}:
        kept = [
            {key: row[key] for key in old}
            for old, row in zip(stored[table], now[table], strict=True)
        ]
        assert kept == stored[table]


def test_what_was_said_can_be_searched_and_branched(stored, sayso):
    [hit, *_] = sayso.items("/search?q=done")
    second = sayso.items(f"/conversations/{hit['conversation_id']}/runs")[1]["id"]
    copy = sayso.api(
        "POST", f"/conversations/{hit['conversation_id']}/branches", {"before": second}
    )
    sayso.wait_for_run(sayso.send(copy["id"]))


def test_each_waiting_card_is_shown_and_runs_once_allowed(stored, sayso):
    cards = sayso.items("/approvals?status=pending")
    assert [card["tool"] for card in cards] == ["write_file", "bash", "git_push"]
    for card in cards:
        assert card["id"] in sayso.request("GET", f"/conversations/{card['conversation_id']}").text
        sayso.answer(card["run_id"])
        assert sayso.statuses(card["run_id"]) == ["succeeded"]
    assert sayso.words_in("a.txt") + sayso.words_in("tally.txt") == ["written", "a"]
    assert branches(sayso.root / "remote.git") == {"main": git(sayso.folder, "rev-parse", "HEAD")}


@pytest.mark.parametrize("stored", DUMPS[1:], ids=lambda dump: dump.stem, indirect=True)
def test_a_stored_user_can_sign_in(stored, sayso):
    assert sayso.with_token(None).signed_in("reviewer").api("GET", "/me")["user"] == "reviewer"


@pytest.mark.parametrize("stored", DUMPS[1:], ids=lambda dump: dump.stem, indirect=True)
def test_a_stored_user_clones_only_once_granted(stored, sayso):
    user, remote = sayso.with_token(None).signed_in("reviewer"), str(sayso.root / "remote.git")
    assert user.request("POST", "/api/projects", {"repo_url": remote}).status_code == 403
    sayso.cli("users", "grant", "reviewer", "--git", remote)
    assert user.request("POST", "/api/projects", {"repo_url": remote}).status_code == 201
