"""A real server process, killed at the worst moments."""

from contextlib import suppress
from functools import partial

import httpx2
import pytest

from support.calls import tally
from support.forking import die_at_file_rename
from support.model import text, thought, use
from support.repositories import branches, script, with_remote
from support.waiting import eventually, long_running_command

pytestmark = pytest.mark.both_databases

LINGER = "echo a >> tally.txt; echo halfway; ({0} &); {0}"


def test_each_card_survives_a_kill_and_binds_to_its_own_call(process, model):
    chat = process.start().chat()
    process.folder.joinpath("count.txt").write_text("x")
    grow = use("edit_file", path="count.txt", old_string="x", new_string="x y")
    run = process.send(chat, use("list_files"), [grow, tally("a"), tally("b")], tally("c"))

    answered = []
    for word, approved in (("a", True), ("b", False), ("c", True)):
        card = process.card(run)
        process.crash()
        assert process.items("/approvals?status=pending") == [card]
        assert card["arguments"] == tally(word)["input"]
        answered.append(process.answer(run, approved)["id"])

    assert process.statuses(run) == ["succeeded"] * 3 + ["declined", "succeeded"]
    assert len(set(answered)) == 3
    assert process.words_in("tally.txt") == ["a", "c"]
    assert process.words_in("count.txt") == ["x", "y"]  # the auto sibling ran once
    assert "Changed 1 place" in model.results()[1]["content"]
    assert len(model.requests) == 4


def test_a_kill_ends_the_command_and_it_is_not_run_again(process, model):
    chat = process.start().chat()
    sleep, alive = long_running_command()
    calls = [use("bash", command=LINGER.format(sleep)), use("read_file", path="tally.txt")]
    process.answer(run := process.send(chat, calls))
    eventually(lambda: alive() == 2)
    eventually(lambda: process.sql("SELECT 1 FROM call WHERE printed > ''"))

    process.kill()
    eventually(lambda: not alive())
    process.start()

    assert process.statuses(run) == ["interrupted", "succeeded"]
    told = model.results()[0]
    assert told["is_error"]
    assert "outcome is unknown" in told["content"]
    assert "halfway" in told["content"]
    assert process.words_in("tally.txt") == ["a"]
    assert "interrupted" in process.decisions(chat)
    process.wait_for_run(process.send(chat))


def test_a_kill_in_mid_reply_loses_no_message(process, model):
    chat = process.start().chat()
    first = process.send(chat, model.held(text("Half of a reply")), text="one")
    second = process.send(chat, text("Whole"), text="two")
    eventually(lambda: model.requests)
    process.crash()

    process.wait_for_run(second)
    assert process.wait_for_run(first)["text"] == "Whole"
    said = [message["text"] for message in process.items(f"/conversations/{chat}/messages")]
    assert said == ["one", "Whole", "two", "Done."]


def test_thinking_returns_unchanged_after_a_kill(process, model):
    blocks = [thought("Plan."), {"type": "redacted_thinking", "data": "c2VhbGVk"}, thought("")]
    blocks += [text("Counting."), tally("a")]
    run = process.send(process.start().chat(), blocks)
    process.card(run)
    process.folder.joinpath("AGENTS.md").write_text("This changes the prompt of later runs only.")
    process.crash().answer(run)
    process.wait_for_run(run)
    assert model.requests[-1]["messages"][1]["content"] == blocks


def test_a_shutdown_ends_commands_and_open_streams(process):
    chat = process.start().chat(bash="auto")
    sleep, alive = long_running_command()
    run = process.send(chat, use("bash", command=LINGER.format(sleep)))
    eventually(lambda: alive() == 2)
    with process.events(chat) as events:
        next(events)
        process.stop()
        list(events)  # ends cleanly, where a cut connection would raise

    eventually(lambda: not alive())
    assert "Traceback" not in process.log
    assert process.start().statuses(run) == ["interrupted"]


def test_only_a_read_runs_again_after_a_crash(sayso):
    chat = sayso.chat(read_file="ask", edit_file="ask")
    sayso.folder.joinpath("a.txt").write_text("old")
    for call, expected in (
        (use("edit_file", path="a.txt", old_string="old", new_string="new"), "interrupted"),
        (use("read_file", path="a.txt"), "succeeded"),
    ):
        run = sayso.send(chat, call)
        sayso.card(run)
        sayso.stop()
        # These two are too quick to kill in the act, so the rows are put as a kill leaves them.
        sayso.sql("UPDATE approval SET status = 'allowed'")
        for table in ("call", "run", "conversation"):
            sayso.sql(f"UPDATE {table} SET status = 'running' WHERE status = 'waiting'")
        assert sayso.start().statuses(run) == [expected]
    assert sayso.words_in("a.txt") == ["old"]


@pytest.mark.parametrize(
    ("hook", "status"), [("pre-receive", "failed"), ("post-receive", "succeeded")]
)
def test_after_a_kill_in_a_push_the_remote_is_asked_what_happened(process, hook, status):
    remote, (sleep, alive) = with_remote(process.folder), long_running_command()
    script(remote / "hooks" / hook, f"echo push >> {process.folder}/tally.txt; {sleep}")
    run = process.send(chat := process.start().chat(git_push="auto"), use("git_push"))
    eventually(alive)
    [call] = process.crash().wait_for_run(run)["tool_calls"]

    assert (call["status"], bool(branches(remote))) == (status, status == "succeeded")
    assert ("Pushed main" if branches(remote) else "did not arrive") in call["result"]
    assert ("origin/main" in branches(process.folder)) == (status == "succeeded")
    assert process.words_in("tally.txt") == ["push"]
    assert process.decisions(chat) == ["auto", "interrupted"]


def test_a_remote_that_cannot_be_asked_leaves_the_outcome_unknown(process):
    remote, (sleep, alive) = with_remote(process.folder), long_running_command()
    script(remote / "hooks/post-receive", sleep)
    run = process.send(process.start().chat(git_push="auto"), use("git_push"))
    eventually(alive)
    process.kill()
    remote.rename(process.root / "gone")
    assert process.start().statuses(run) == ["interrupted"]


@pytest.mark.parametrize(
    ("moment", "since", "status", "content"),
    [
        ("before", None, "failed", "old"),
        ("after", None, "succeeded", "new"),
        ("after", "other", "interrupted", "other"),
    ],
)
def test_after_a_kill_in_a_write_the_file_is_looked_at(process, moment, since, status, content):
    (file := process.folder / "a.txt").write_text("old")
    process.first = partial(die_at_file_rename, after=moment == "after")
    calls = use("read_file", path="a.txt"), use("write_file", path="a.txt", content="new")
    run = process.send(process.start().chat(write_file="ask"), *calls)
    with suppress(httpx2.TransportError):
        process.answer(run)
    assert process.process.wait(30) == -9
    if since:
        file.write_text(since)

    process.first = None
    assert process.start().statuses(run) == ["succeeded", status]
    assert [(each.name, each.read_text()) for each in process.folder.iterdir()] == [
        ("a.txt", content)
    ]
