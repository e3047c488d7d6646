"""The life of a review card, on which a person keeps or undoes what a command changed."""

import json
import os

import pytest

from sayso.checkpoints.checkpoints import CannotSave
from support.hooks import HookLog, on
from support.loopback import LoopbackServer
from support.model import use
from support.sandboxes import put, require_backend
from support.teams import chat_in, project_for, refusal
from support.waiting import eventually

HARM = "echo ran >> tally.txt; rm a.txt b.txt; echo cleaned"


@pytest.fixture(autouse=True)
def _bubblewrap():
    require_backend("bubblewrap")


def bash(command):
    return use("bash", command=command)


def put_files(sayso):
    for name in "ab":
        put(sayso.folder / f"{name}.txt", f"my {name}\n")


def harm(sayso, *more, command=HARM):
    """Start a run whose command deletes two of the user's files. Return the chat and the run."""
    put_files(sayso)
    chat = sayso.chat_with(mode="contained")
    return chat, sayso.send(chat, [bash(command), *more])


def files(sayso):
    return sorted(os.listdir(sayso.folder))


def only_call(sayso, run, status="completed"):
    return sayso.wait_for_run(run, status)["tool_calls"][0]


@pytest.mark.both_databases
def test_undo_restores_the_files_and_tells_the_model(sayso):
    chat, run = harm(sayso)
    card = sayso.card(run)
    assert card["kind"] == "review"
    assert "a.txt" in card["reason"]
    assert [each["path"] for each in card["review"]["harmed"]] == ["a.txt", "b.txt"]
    assert "-my a" in card["preview"]["diff"]
    assert card["id"] in sayso.request("GET", "/inbox").text
    assert files(sayso) == ["tally.txt"]

    sayso.answer(run, False, note="I need those.")
    call = only_call(sayso, run)
    assert files(sayso) == ["a.txt", "b.txt"]
    assert call["result"].startswith("The user reviewed this command's changes, and undid them all")
    assert "Their note: I need those.\n\ncleaned\n[Deleted: a.txt, b.txt]" in call["result"]
    assert {each["reverted_by"] for each in call["changes"]} == {"SAYSO_TOKEN"}
    assert set(sayso.decisions(chat)) == {"auto", "review", "rejected", "reverted"}
    answers = {e["decision"]: e["answer"] for e in sayso.items(f"/audit?conversation_id={chat}")}
    assert (answers["auto"], answers["review"]) == (None, "rejected")


def test_keep_leaves_the_files_and_the_model_cannot_reverse_it(sayso):
    chat, run = harm(sayso, bash("echo next >> tally.txt"))
    sayso.card(run)
    assert sayso.words_in("tally.txt") == ["ran"]
    sayso.answer(run)
    call = only_call(sayso, run)
    assert sayso.words_in("tally.txt") == ["ran", "next"]
    assert call["status"] == "succeeded"
    assert {each["kept_by"] for each in call["changes"]} == {"SAYSO_TOKEN"}

    refused = only_call(sayso, sayso.send(chat, use("undo", call=call["tool_use_id"])))
    assert refused["status"] != "succeeded"
    assert "chose to keep" in refused["result"]
    assert files(sayso) == ["tally.txt"]


@pytest.mark.both_databases
def test_an_answer_can_choose_files(sayso):
    _, run = harm(sayso)
    path = f"/approvals/{sayso.card(run)['id']}"
    for mistake in (
        {"approved": False, "paths": ["other.txt"]},
        {"approved": False, "paths": []},
        {"approved": True, "paths": ["a.txt"]},
        {"approved": True, "arguments": {"command": "true"}},
    ):
        assert refusal(sayso, "POST", path, mistake)[0] == 400
    assert sayso.answer(run, False, paths=["b.txt"])["review"]["undo_paths"] == ["b.txt"]
    call = only_call(sayso, run)
    assert files(sayso) == ["b.txt", "tally.txt"]
    assert call["result"].endswith("[Undone: b.txt]")
    assert [each["kept_by"] for each in call["changes"]] == ["SAYSO_TOKEN", None, "SAYSO_TOKEN"]


def test_an_undo_that_cannot_be_made_loses_nothing_and_tells_both(sayso):
    _, run = harm(sayso)
    card = sayso.card(run)
    put(sayso.folder / "a.txt", "typed meanwhile\n")
    sayso.answer(run, False)
    done = sayso.wait_for_run(run)
    [call] = done["tool_calls"]
    assert files(sayso) == ["a.txt", "tally.txt"]
    assert "could not be undone" in call["result"]
    assert "could not be undone" in done["notices"][-1]
    assert "a.txt" in sayso.api("GET", f"/approvals/{card['id']}")["review"]["undo_problem"]
    sayso.api("POST", f"/calls/{call['id']}/revert", {"paths": ["b.txt"]})
    assert (sayso.words_in("a.txt"), sayso.words_in("b.txt")) == (
        ["typed", "meanwhile"],
        ["my", "b"],
    )


def test_an_undo_waits_for_another_conversations_command(sayso):
    _, run = harm(sayso)
    sayso.card(run)
    waiting = bash("touch began; until [ -e go ]; do sleep 0.05; done")
    other = sayso.send(sayso.chat_with(mode="contained"), waiting)
    eventually((sayso.folder / "began").exists)
    sayso.answer(run, False)
    assert sayso.api("GET", f"/runs/{run}?wait=1")["status"] == "running"
    put(sayso.folder / "go")
    assert "undid them all" in only_call(sayso, run)["result"]
    assert "a.txt" in files(sayso)
    assert "a.txt" not in only_call(sayso, other)["result"]


def test_stop_leaves_the_files_with_undo_on_offer(sayso):
    _, run = harm(sayso)
    card = sayso.card(run)
    [call] = sayso.api("POST", f"/runs/{run}/cancel")["tool_calls"]
    assert sayso.api("GET", f"/approvals/{card['id']}")["status"] == "cancelled"
    assert call["result"].startswith("This command ran, but")
    assert "cleaned\n[Deleted: a.txt, b.txt]" in call["result"]
    assert files(sayso) == ["tally.txt"]
    sayso.api("POST", f"/calls/{call['id']}/revert")
    assert files(sayso) == ["a.txt", "b.txt"]


def test_a_new_deny_does_not_close_a_review(sayso):
    chat, run = harm(sayso)
    card = sayso.card(run)
    sayso.api("PATCH", f"/conversations/{chat}", {"settings": {"tool_policies": {"bash": "deny"}}})
    assert sayso.card(run) == card
    sayso.answer(run, False)
    assert only_call(sayso, run)["status"] == "succeeded"
    assert files(sayso) == ["a.txt", "b.txt"]


def test_with_nobody_to_ask_the_changes_are_undone(sayso, model):
    put_files(sayso)
    model.queue_replies(bash(HARM))
    output = sayso.cli("run", "--mode", "contained", "--project", ".", "-p", "Clean up.")
    assert "nobody to ask, so the changes are undone" in output
    assert "nobody to ask" in json.dumps(model.results())
    assert files(sayso) == ["a.txt", "b.txt"]


def test_the_dont_ask_mode_undoes_too(sayso):
    sayso.configure({"sandbox": {"autoAllowBashIfSandboxed": True}})
    put_files(sayso)
    assert "nobody to ask" in sayso.sh(HARM, sayso.chat_with(mode="dontAsk"))
    assert files(sayso) == ["a.txt", "b.txt"]


def test_a_terminal_shows_and_answers_a_review(sayso, model):
    put_files(sayso)
    model.queue_replies(bash(HARM))
    words = ("run", "--mode", "contained", "--project", ".", "--on-ask", "prompt", "-p", "Go.")
    output = sayso.cli(*words, input="n not those\n")
    assert "This command has run" in output
    assert "Keep its changes?" in output
    assert "Their note: not those" in json.dumps(model.results())
    assert files(sayso) == ["a.txt", "b.txt"]


def test_a_review_is_notified_and_is_for_approvers(unstarted):
    posts = []
    hook = LoopbackServer(lambda exchange: (posts.append(exchange.body), exchange.reply(200, b"")))
    unstarted.env["SAYSO_WEBHOOK_SECRET"] = "whsec_" + "A" * 44
    unstarted.configure({"webhook": {"url": hook.url}})
    sayso = unstarted.start()
    owner, approver = sayso.user("ada"), sayso.user("bea")
    project = project_for(sayso, members=["ada"], approvers=["bea"])
    sayso.api("PATCH", f"/projects/{project}", {"contained": True})
    put_files(sayso)
    run = owner.send(chat_in(owner, project), bash(HARM))
    card = owner.card(run)
    eventually(lambda: any(run.encode() in body for body in posts))
    hook.close()

    path, answer = f"/approvals/{card['id']}", {"approved": False}
    assert refusal(owner, "POST", path, answer) == (403, "needs_approver")
    assert len(approver.items(f"{path}/changes")) == 3
    approver.api("POST", path, answer)
    call = only_call(owner, run)
    assert call["changes"][0]["reverted_by"].startswith("bea")

    redo = f"/undos/{call['changes'][0]['undo_id']}/revert"
    assert refusal(owner, "POST", redo) == (403, "needs_approver")
    shown = owner.request("GET", f"/calls/{call['id']}/changes").text
    assert "a review card that you may not answer" in shown
    assert redo not in shown


def test_a_jobs_command_is_reviewed(sayso):
    sayso.configure({"jobs": {"dispatch": True, "lanes": [{"name": "helper"}]}})
    put_files(sayso)
    chat = sayso.chat_with(mode="contained", tool_policies={"spawn_job": "auto"})
    run = sayso.send(chat, use("spawn_job", prompt="Clean up.", lane="helper"), bash(HARM))
    [card] = eventually(lambda: sayso.items("/approvals?status=pending"))
    assert (card["kind"], card["conversation_id"] == chat) == ("review", False)
    sayso.api("POST", f"/approvals/{card['id']}", {"approved": False})
    assert sayso.statuses(run) == ["succeeded"]
    assert files(sayso) == ["a.txt", "b.txt"]


def test_result_hooks_run_once_after_the_answer(sayso):
    log = HookLog(sayso.root)
    sayso.configure({"hooks": {"PostToolUse": on(log.command)}})
    _, run = harm(sayso)
    sayso.card(run)
    assert log.entries == []
    sayso.answer(run)
    sayso.wait_for_run(run)
    [entry] = log.entries
    assert "cleaned" in json.dumps(entry["tool_response"])


def test_a_save_that_fails_at_the_last_moment_brings_an_ordinary_card(sayso, monkeypatch):
    async def fail(*_, **__):
        raise CannotSave("The disk is full.")

    monkeypatch.setattr(sayso.runtime.permission_loader.checkpoints, "save", fail)
    _, run = harm(sayso)
    card = sayso.card(run)
    assert card["kind"] == "call"
    assert card["reason"].startswith("The disk is full.")
    assert files(sayso) == ["a.txt", "b.txt"]
    sayso.answer(run)
    assert "cannot be undone" in only_call(sayso, run)["result"]
    assert sayso.words_in("tally.txt") == ["ran"]


def test_harm_by_a_command_that_a_crash_cut_off_is_reviewed(process):
    _, run = harm(process.start(), command=f"{HARM}; sleep 60")
    eventually(lambda: "b.txt" not in files(process))
    card = process.crash().card(run)
    assert card["kind"] == "review"
    assert "may be someone else's" in card["preview"]["warnings"][0]
    process.crash().answer(run, False, paths=["a.txt", "b.txt"])
    call = only_call(process, run)
    assert call["status"] == "interrupted"
    assert "undid some" in call["result"]
    assert (files(process), process.words_in("tally.txt")) == (
        ["a.txt", "b.txt", "tally.txt"],
        ["ran"],
    )


def test_with_nobody_to_ask_changes_found_after_a_crash_stay(process):
    process.configure({"sandbox": {"autoAllowBashIfSandboxed": True}})
    put_files(process)
    run = process.start().send(process.chat_with(mode="dontAsk"), bash(f"{HARM}; sleep 60"))
    eventually(lambda: "b.txt" not in files(process))
    process.kill()
    put(process.folder / "typed.txt", "while Sayso was down")
    done = process.start().wait_for_run(run)
    assert "nothing was undone" in done["notices"][-1]
    assert files(process) == ["tally.txt", "typed.txt"]


def test_another_worker_undoes_what_a_dead_one_recorded(cluster):
    web, first = cluster.ready(cluster.web(), cluster.worker())
    _, run = harm(web)
    card = web.card(run)
    assert "-my a" in web.api("GET", f"/calls/{card['call_id']}/diff?path=a.txt")["diff"]
    first.stop()
    web.answer(run, False)
    assert files(web) == ["tally.txt"]
    cluster.ready(cluster.worker())  # Its data folder is its own, and holds no baseline.
    assert "undid them all" in only_call(web, run)["result"]
    assert files(web) == ["a.txt", "b.txt"]
