"""Whose file it is, as a running server works it out from the stored changes."""

import pytest

from support.model import text, use
from support.sandboxes import put, require_backend


@pytest.fixture(autouse=True)
def _bubblewrap():
    require_backend("bubblewrap")


def bash(command):
    return use("bash", command=command)


@pytest.mark.both_databases
def test_a_file_stays_with_its_maker_through_file_tools_and_branches(sayso):
    put(sayso.folder / "mine.txt", "one\ntwo\n")
    chat = sayso.chat_with(mode="contained")
    calls = [
        use("write_file", path="made.txt", content="scratch\n"),
        use("read_file", path="mine.txt"),
        use("write_file", path="mine.txt", content="rewritten\n"),
        bash("mv mine.txt moved.txt"),
    ]
    assert sayso.statuses(sayso.send(chat, calls)) == ["succeeded"] * 4

    branch = sayso.api("POST", f"/conversations/{chat}/branches", {})["id"]
    run = sayso.send(branch, bash("rm made.txt moved.txt"))
    assert sayso.card(run)["reason"].startswith("`rm made.txt moved.txt` deleted moved.txt")
    sayso.answer(run, False)
    sayso.wait_for_run(run)

    run = sayso.send(sayso.chat_with(mode="contained"), bash("rm made.txt"))
    assert sayso.card(run)["kind"] == "review"


def test_a_jobs_files_are_the_conversations(sayso):
    sayso.configure({"jobs": {"dispatch": True, "lanes": [{"name": "helper"}]}})
    chat = sayso.chat_with(mode="contained", tool_policies={"spawn_job": "auto"})
    job = use("spawn_job", prompt="Write it.", lane="helper")
    run = sayso.send(chat, job, bash("echo x > made.txt"), text("Done."), bash("rm made.txt"))
    assert sayso.statuses(run) == ["succeeded", "succeeded"]
    assert not (sayso.folder / "made.txt").exists()


def test_a_remembered_proposal_stops_the_card_and_the_limit_is_a_setting(sayso):
    sayso.configure({"limits": {"review_files": 2}})
    run = sayso.send(sayso.chat_with(mode="contained"), bash("mkdir out; touch out/a out/b out/c"))
    proposals = sayso.card(run)["proposals"]
    assert proposals == ["Edit(/out/**)"]
    sayso.answer(run, remember={"rule": proposals, "scope": "project"})
    sayso.wait_for_run(run)

    run = sayso.send(sayso.chat_with(mode="contained"), bash("rm out/*; touch out/d out/e out/f"))
    assert sayso.statuses(run) == ["succeeded"]
