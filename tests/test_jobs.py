"""spawn_job: lanes, child conversations and outside agents."""

import json

import pytest

from support.calls import tally
from support.hooks import HookLog, on, prints_json
from support.model import ErrorResponse, text, use
from support.repositories import script
from support.sandboxes import RecordingSite, require_backend
from support.waiting import eventually, long_running_command

LANES = [{"name": "review", "match": r"\breview\b", "model": "careful"}, {"name": "other"}]


def job(prompt="Count.", **more):
    return use("spawn_job", prompt=prompt, **more)


def dispatching(sayso, *, hooks=None, **jobs):
    sayso.configure({"jobs": {"dispatch": True, "lanes": LANES, **jobs}, "hooks": hooks or {}})


def next_card(sayso):
    return eventually(lambda: sayso.items("/approvals?status=pending"))[0]


def ended(sayso, run):
    eventually(lambda: sayso.api("GET", f"/runs/{run}")["status"] == "completed")
    return sayso.wait_for_run(run)["tool_calls"]


def test_with_dispatch_off_it_only_reports_the_lane(sayso, model):
    sayso.configure({"jobs": {"lanes": LANES}})
    calls = [job("Review this."), job("Review.", lane="other"), job(), job(lane="reviw")]
    made = sayso.wait_for_run(sayso.send(sayso.chat(), calls))["tool_calls"]
    assert [call["result"].split("`")[1] for call in made[:3]] == ["review", "other", "other"]
    assert made[3]["status"] == "failed"
    assert "`review`" in made[3]["result"]
    assert (len(sayso.items("/conversations")), len(model.requests)) == (1, 2)


@pytest.mark.both_databases
def test_a_job_asks_and_its_card_and_result_outlast_crashes(process, model, tmp_path):
    log, events = HookLog(tmp_path), ("SubagentStart", "SubagentStop", "PreToolUse")
    dispatching(process, hooks={event: on(log.command) for event in events})
    chat = process.start().chat()
    run = process.send(chat, job("Please review."), tally("a"), text("It is sound."), text="Mine.")
    assert "review" in process.card(run)["preview"]["facts"]["Lane"]
    process.answer(run)

    card = next_card(process)
    child = process.api("GET", f"/conversations/{card['conversation_id']}")
    assert (card["tool"], child["parent_id"]) == ("bash", chat)
    process.crash().api("POST", f"/approvals/{card['id']}", {"approved": True})
    [call] = ended(process, run)
    assert call["result"] == "It is sound."
    assert call["job_id"] == child["id"]
    assert process.words_in("tally.txt") == ["a"]
    assert model.requests[1]["model"] == "careful"
    assert "Mine." not in json.dumps(model.requests[1])
    assert log.events == ["PreToolUse", "SubagentStart", "PreToolUse", "SubagentStop"]
    assert {(e["session_id"], e["agent_id"], e["agent_type"]) for e in log.entries[1:]} == {
        (chat, child["id"], "review")
    }


def test_a_child_has_no_more_rights_than_its_parent(sayso):
    dispatching(sayso)
    chat = sayso.chat_with(permissions={"allow": ["Agent"], "deny": ["Bash(touch *)"]})
    run = sayso.send(chat, job(), [use("bash", command="touch a"), tally("b"), tally("c")])
    card = next_card(sayso)
    child = f"/api/conversations/{card['conversation_id']}"
    assert sayso.request("PATCH", child, {"settings": {"mode": "acceptEdits"}}).status_code == 409
    assert sayso.request("POST", f"{child}/messages", {"text": "More."}).status_code == 409

    rule = {"rule": "Bash(echo *)", "policy": "deny", "scope": "conversation"}
    sayso.api("POST", "/rules", {**rule, "conversation_id": chat})
    sayso.api("POST", f"/approvals/{card['id']}", {"approved": True})
    ended(sayso, run)
    assert sayso.statuses(card["run_id"]) == ["denied"] * 3


def test_a_child_is_as_wary_as_its_parent(sayso):
    site = RecordingSite()
    sayso.configure({"jobs": {"dispatch": True}, "web_fetch": {"allow_private": ["127.0.0.1"]}})
    chat = sayso.chat_with(untrusted_content="ask", tool_policies={"spawn_job": "auto"})
    elsewhere = use("web_fetch", url=f"http://localhost:{site.port}")
    sayso.send(chat, use("web_fetch", url=site.url), job(), elsewhere)
    card = next_card(sayso)
    site.server.close()
    assert (card["tool"], len(site.asked)) == ("web_fetch", 1)


def test_agent_rules_apply_to_the_lane_that_is_picked(sayso):
    dispatching(sayso)
    chat = sayso.chat_with(permissions={"allow": ["Agent(other)"], "deny": ["Agent(review)"]})
    run = sayso.send(chat, [job("A review."), job(lane="review"), job()])
    assert [call["status"] for call in ended(sayso, run)] == ["denied", "denied", "succeeded"]


def test_stop_reaches_a_job_of_a_job(sayso):
    dispatching(sayso)
    command, running = long_running_command()
    chat = sayso.chat(bash="auto", spawn_job="auto")
    run = sayso.send(chat, job(), job(), use("bash", command=command))
    eventually(running)
    sayso.api("POST", f"/runs/{run}/cancel")
    assert sayso.statuses(run, "cancelled") == ["cancelled"]
    eventually(lambda: not running())


def test_deleting_a_job_deletes_its_jobs_and_frees_its_parent(sayso):
    dispatching(sayso)
    run = sayso.send(chat := sayso.chat(spawn_job="auto"), job(), job(), tally("a"))
    innermost = sayso.api("GET", f"/conversations/{next_card(sayso)['conversation_id']}")
    sayso.api("DELETE", f"/conversations/{innermost['parent_id']}")
    assert ended(sayso, run)[0]["status"] == "failed"
    assert [each["id"] for each in sayso.items("/conversations")] == [chat]


def test_depth_and_count_are_limited(sayso, model):
    dispatching(sayso, max_depth=1, max_jobs=1)
    first, second = ended(sayso, sayso.send(sayso.chat(spawn_job="auto"), [job(), job()], job()))
    assert "only 1 level deep" in json.dumps(model.requests[2])
    assert first["status"] == "succeeded"
    assert "only 1 job" in second["result"]


def test_a_job_that_fails_gives_its_parent_the_error(sayso):
    dispatching(sayso)
    [call] = ended(sayso, sayso.send(sayso.chat(spawn_job="auto"), job(), ErrorResponse(401)))
    assert call["status"] == "failed"
    assert "The job failed" in call["result"]


def test_a_headless_runs_job_has_nobody_to_ask_either(unstarted, model):
    dispatching(unstarted)
    model.queue_replies(job(), tally("a"))
    said = unstarted.cli("run", "-p", "Go.", "--project", ".", "--allowed-tools", "Agent")
    assert "denied: bash" in said
    assert unstarted.words_in("tally.txt") == []


@pytest.mark.parametrize("words", [["{prompt}"], []])
def test_an_outside_agent_runs_in_the_sandbox(sayso, words):
    require_backend("bubblewrap")
    outside = sayso.home / "outside"
    body = f'printf %s "${{1:-$(cat)}}" > asked; touch {outside} 2>/dev/null; '
    body += 'echo "key:$ANTHROPIC_API_KEY."'
    agent = script(sayso.folder / "agent", body)
    dispatching(sayso, lanes=[{"name": "outside", "command": [str(agent), *words]}])
    run = sayso.send(sayso.chat(), job("$(touch b); 'x'"))
    assert sayso.card(run)["preview"]["warnings"]
    sayso.answer(run)
    assert "key:." in ended(sayso, run)[0]["result"]
    assert (sayso.folder / "asked").read_text() == "$(touch b); 'x'"
    assert not outside.exists()
    assert not (sayso.folder / "b").exists()

    chat = sayso.chat_with(tool_policies={"bash": "deny", "spawn_job": "auto"})
    assert sayso.statuses(sayso.send(chat, job())) == ["denied"]


@pytest.mark.parametrize("hook", ["exit 2", prints_json(**{"continue": False})])
def test_a_hook_can_keep_an_outside_agent_from_starting(sayso, hook):
    require_backend("bubblewrap")
    lanes = [{"name": "outside", "command": ["touch", "a"]}]
    dispatching(sayso, lanes=lanes, hooks={"SubagentStart": on(hook)})
    run = sayso.send(sayso.chat(spawn_job="auto", bash="auto"), job())
    [call] = sayso.api("GET", f"/runs/{run}?wait=50")["tool_calls"]
    assert "SubagentStart" in call["result"]
    assert not (sayso.folder / "a").exists()


def test_an_outside_agent_never_runs_without_a_sandbox(sayso):
    lanes = [{"name": "outside", "command": ["touch", "a"]}]
    sayso.configure({"jobs": {"dispatch": True, "lanes": lanes}, "sandbox": {"enabled": False}})
    assert "needs a sandbox" in sayso.call(job())["result"]
    assert not (sayso.folder / "a").exists()


def test_long_instructions_of_the_user_leave_room_for_the_lanes(sayso, model):
    dispatching(sayso, lanes=[{"name": "other", "instructions": "Be brief."}])
    chat = sayso.chat_with(instructions="x" * 40_000, tool_policies={"spawn_job": "auto"})
    ended(sayso, sayso.send(chat, job()))
    assert "Be brief." in model.requests[1]["system"][0]["text"]
