"""Named models, their windows, and summaries. The scripted server checks every history."""

import json
import re

import pytest

from sayso.model.token_limits import estimate_tokens
from support.calls import tally
from support.hooks import on
from support.model import ErrorResponse, ScriptedModel, Turn, text, thought, use
from support.servers import KEY
from support.waiting import eventually

TOO_LONG = ErrorResponse(400, "invalid_request_error", "prompt is too long: 210000 tokens > 200000")


def sent(model):
    return json.dumps(model.requests[-1]["messages"])


def compact(sayso, chat, status="completed"):
    return sayso.wait_for_run(sayso.api("POST", f"/conversations/{chat}/compact")["id"], status)


@pytest.mark.parametrize("key", ["other-key", None])
def test_a_named_model_has_its_own_address_key_and_limit(unstarted, model, key):
    other, unstarted.env["OTHER_KEY"] = ScriptedModel(), "other-key"
    local = {"id": "small-7b", "url": other.url, "max_tokens": 3000, "key_env": key and "OTHER_KEY"}
    unstarted.configure({"models": {"local": local}})
    chat = unstarted.start().api("POST", "/conversations", {"model": "local"})["id"]
    unstarted.wait_for_run(unstarted.send(chat))
    other.close()
    assert (other.requests[0]["model"], other.requests[0]["max_tokens"]) == ("small-7b", 3000)
    assert ("other-key" in (shown := str(other.headers[0]))) == bool(key)
    assert KEY not in shown
    assert model.requests == []


def test_a_named_models_missing_key_is_named(sayso):
    sayso.configure({"models": {"a": {"key_env": "A_KEY"}}, "model": {"name": "a"}})
    assert "A_KEY" in sayso.wait_for_run(sayso.send(sayso.chat()), "failed")["error"]


def test_it_warns_when_the_tools_alone_fill_the_window(sayso):
    chat = sayso.chat()
    assert sayso.wait_for_run(sayso.send(chat))["notices"] == []
    sayso.configure({"model": {"context_window": 4096, "max_tokens": 2048}})
    assert "tools and instructions alone" in sayso.wait_for_run(sayso.send(chat))["notices"][0]


def test_a_long_run_stays_inside_the_window(sayso, model):
    sayso.configure({"model": {"context_window": 16_000}})
    (sayso.folder / "page").write_text("some words on a line\n" * 250)
    model.one_shot_script.extend(f"Notes {number}." for number in range(50))
    turns = [[thought("Hm."), use("read_file", path="page"), use("list_files")] for _ in range(15)]
    run = sayso.wait_for_run(sayso.send(sayso.chat(), *turns, text="Read it all."))

    assert len(run["tool_calls"]) == 30
    assert len(run["notices"]) > 1
    assert max(estimate_tokens(each) + each["max_tokens"] for each in model.requests) < 16_000
    assert "Read it all." in json.dumps(model.one_shots[0])
    assert "Notes 0." in json.dumps(model.one_shots[1])
    assert f"Notes {len(model.one_shots) - 1}." in sent(model)


@pytest.mark.parametrize("window", [16_000, 32_768])
def test_no_result_is_cut_before_a_model_has_read_it(sayso, model, window):
    sayso.configure({"model": {"context_window": window}})
    filler = "some words on a line\n" * 400
    for name in "abcde":
        (sayso.folder / name).write_text(f"{filler}needle-{name}\n{filler}")
    model.one_shot_script.extend(["Notes."] * 30)
    sayso.wait_for_run(sayso.send(sayso.chat(), *(use("read_file", path=name) for name in "abcde")))
    read = json.dumps(model.requests + model.one_shots)
    assert model.one_shots
    assert [name for name in "abcde" if f"needle-{name}" not in read] == []


def test_a_summary_on_request_changes_nothing_stored_and_outlasts_a_restart(sayso, model):
    chat = sayso.chat(bash="auto")
    assert compact(sayso, chat)["notices"] == ["There is nothing to summarise yet."]
    sayso.wait_for_run(sayso.send(chat, tally("a"), text="The first thing."))
    before = sayso.items(f"/conversations/{chat}/messages")
    model.one_shot_script.append("A tally was begun.")
    compact(sayso, chat)
    assert sayso.items(f"/conversations/{chat}/messages") == before

    sayso.wait_for_run(sayso.restart().send(chat, text="The second thing."))
    assert "A tally was begun." in sent(model)
    assert "The second thing." in sent(model)
    assert "The first thing." not in sent(model)


def test_too_long_compacts_and_tries_again(sayso, model):
    sayso.wait_for_run(sayso.send(chat := sayso.chat(bash="auto"), text="The first thing."))
    model.one_shot_script.append("Notes.")
    sayso.wait_for_run(sayso.send(chat, tally("a"), TOO_LONG))
    assert "Notes." in sent(model)
    assert "The first thing." not in sent(model)
    assert sayso.words_in("tally.txt") == ["a"]


@pytest.mark.parametrize("is_blocked", [False, True])
def test_a_summary_that_fails_loses_nothing(sayso, model, is_blocked):
    sayso.configure({"hooks": {"PreCompact": on("exit 2" if is_blocked else "true")}})
    sayso.wait_for_run(sayso.send(chat := sayso.chat(), text="The first thing."))
    assert (compact(sayso, chat, "failed")["error_code"] == "blocked_by_hook") == is_blocked
    sayso.wait_for_run(sayso.send(chat))
    assert "The first thing." in sent(model)


@pytest.mark.parametrize("cut", [text("The user asked to"), thought("Where do I start?")])
def test_a_summary_that_was_cut_off_is_asked_for_again_shorter_and_with_more_room(
    sayso, model, cut
):
    sayso.wait_for_run(sayso.send(chat := sayso.chat(), text="The first thing."))
    model.one_shot_script.extend([Turn([cut], "max_tokens"), "Whole notes."])
    compact(sayso, chat)
    first, second = model.one_shots
    assert second["max_tokens"] > first["max_tokens"]
    words = [
        int(re.findall(r"(\d+) words", each["system"][0]["text"])[0]) for each in model.one_shots
    ]
    assert words[1] == words[0] // 2
    sayso.wait_for_run(sayso.send(chat))
    assert "Whole notes." in sent(model)
    assert "The user asked to" not in sent(model)


@pytest.mark.parametrize(("ending", "max_tokens"), [("max_tokens", None), ("end_turn", 7)])
def test_a_summary_that_is_always_cut_off_is_never_saved(sayso, model, ending, max_tokens):
    sayso.wait_for_run(sayso.send(chat := sayso.chat(), text="The first thing."))
    sayso.configure({"model": {"max_tokens": max_tokens}})  # the scripted model counts 7 tokens
    model.one_shot_script.extend([Turn([text("The user asked to")], ending)] * 3)
    run = compact(sayso, chat, "failed")
    assert run["error_code"] == "cut_off"
    assert "none was saved" in run["error"]
    sayso.configure({})
    sayso.wait_for_run(sayso.send(chat))
    assert "The first thing." in sent(model)
    assert "The user asked to" not in sent(model)


@pytest.mark.parametrize("ending", ["max_tokens", "end_turn"])
def test_a_jobs_reply_says_if_it_was_cut_off(sayso, model, ending):
    sayso.configure({"jobs": {"dispatch": True, "lanes": [{"name": "any"}]}})
    job, answer = use("spawn_job", prompt="List them."), Turn([text("One, two")], ending)
    run = sayso.send(sayso.chat(spawn_job="auto"), job, answer)
    eventually(lambda: sayso.api("GET", f"/runs/{run}")["status"] == "completed")
    result = model.results()[0]["content"]
    assert result.startswith("One, two")
    assert ("cut off" in result) == (ending == "max_tokens")
