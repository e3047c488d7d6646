"""A full disk, and more input than a server with little memory could hold."""

import shlex
from contextlib import suppress
from pathlib import Path

import pytest

from sayso.domain.errors import StorageFailed
from sayso.runs import judging
from support.calls import tally
from support.excess import cap_memory, past_each_limit
from support.model import use
from support.repositories import script
from support.servers import COMMAND
from support.waiting import eventually, program


def test_input_past_each_limit_is_refused_under_a_memory_cap(process):
    requests = past_each_limit(process.start())
    before = process.sql("SELECT * FROM event"), process.sql("SELECT id FROM blob")
    cap_memory(process)
    statuses = {
        name: process.request(*request, **options).status_code
        for name, *request, options in requests
    }
    assert {name: status for name, status in statuses.items() if status not in (400, 413)} == {}
    assert (process.sql("SELECT * FROM event"), process.sql("SELECT id FROM blob")) == before
    process.settled(process.send(process.chat()))


@pytest.mark.sqlite_only
def test_a_full_disk_is_a_clear_error_and_loses_nothing_acknowledged(process):
    process.data.mkdir()
    small_disk = [
        program("bwrap"),
        "--dev-bind",
        "/",
        "/",
        "--size",
        "8000000",
        "--tmpfs",
        str(process.data),
    ]
    process.command = script(
        process.root / "sayso",
        f'exec {shlex.join([*small_disk, "--die-with-parent", COMMAND])} "$@"',
    )
    process.configure({"sandbox": {"enabled": False}})
    chat = process.start().chat(bash="auto")
    try:
        command = "echo a >> tally.txt; until [ -e go ]; do sleep 0.05; done; echo finished"
        run = process.send(chat, use("bash", command=command))
        eventually(lambda: process.words_in("tally.txt"))
        queued = process.send(chat, text="Taken before the disk was full.")

        pid = process.process.pid
        [server] = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        filler = Path(f"/proc/{server}/root{process.data}/filler")
        with suppress(OSError):
            filler.write_bytes(bytes(8_000_000))
        refused = process.request("POST", f"/api/conversations/{chat}/messages", {"text": "Hi"})
        assert (refused.status_code, "disk is full" in refused.json()["detail"]) == (503, True)
        (process.folder / "go").touch()
        eventually(lambda: "Trying again" in process.log)
        assert process.api("GET", f"/runs/{queued}")["status"] == "queued"

        filler.unlink()
        assert [call["result"] for call in process.settled(run)["tool_calls"]] == ["finished\n"]
        process.settled(queued)
        assert len(process.items(f"/conversations/{chat}/runs")) == 2
        assert process.words_in("tally.txt") == ["a"]
    finally:
        process.kill()


def test_a_call_is_judged_again_if_the_database_fails_in_that(sayso, monkeypatch):
    def fail_once(*_, **__):
        monkeypatch.undo()
        raise StorageFailed("The database failed: disk I/O error.")

    monkeypatch.setattr(judging, "trace", fail_once)
    sayso.answer(run := sayso.send(sayso.chat(), tally("a")))
    assert judging.trace is not fail_once
    assert (sayso.statuses(run), sayso.words_in("tally.txt")) == (["succeeded"], ["a"])
