"""Settings that tighten apply to the active run at once. Those that loosen wait for the next."""

import pytest

from support.calls import tally
from support.model import ErrorResponse, use
from support.waiting import eventually

pytestmark = pytest.mark.both_databases

WAIT = "echo first >> tally.txt; until [ -e go ]; do sleep 0.05; done"


def patch(sayso, chat, **settings):
    sayso.api("PATCH", f"/conversations/{chat}", {"settings": settings})


@pytest.mark.parametrize(
    "settings",
    [
        {"tool_policies": {"bash": "deny"}},
        {"permissions": {"deny": ["Bash(echo *)"]}},
        {"mode": "plan"},
    ],
    ids=["policy", "rule", "plan"],
)
def test_a_deny_closes_a_waiting_card(sayso, settings):
    chat = sayso.chat()
    card = sayso.card(run := sayso.send(chat, tally("a")))
    patch(sayso, chat, **settings)
    assert (sayso.statuses(run), sayso.words_in("tally.txt")) == (["denied"], [])
    assert sayso.api("GET", f"/approvals/{card['id']}")["status"] == "cancelled"
    assert sayso.decisions(chat) == ["ask", "cancelled", "deny"]


def test_an_ask_holds_for_the_next_call_of_the_active_run(sayso):
    chat = sayso.chat(bash="auto")
    run = sayso.send(chat, [use("bash", command=WAIT), tally("second")])
    eventually(lambda: sayso.words_in("tally.txt"))
    patch(sayso, chat, tool_policies={"bash": "ask"})
    (sayso.folder / "go").touch()
    assert sayso.statuses(run, "waiting") == ["succeeded", "waiting"]
    assert sayso.words_in("tally.txt") == ["first"]


def test_of_a_mixed_change_only_what_tightens_applies_before_the_next_run(sayso):
    chat = sayso.chat()
    write = use("write_file", path="a.txt", content="a")
    sayso.card(run := sayso.send(chat, [tally("a"), write, tally("b")]))
    patch(sayso, chat, tool_policies={"bash": "auto", "write_file": "deny"})
    sayso.answer(run)
    assert sayso.statuses(run, "waiting") == ["succeeded", "denied", "waiting"]

    sayso.answer(run, approved=False)
    sayso.wait_for_run(run)
    assert sayso.statuses(sayso.send(chat, tally("c"))) == ["succeeded"]


def test_accepting_a_plan_returns_to_the_configured_mode(sayso):
    sayso.configure({"permissions": {"defaultMode": "manual"}})
    write = use("write_file", path="a.txt", content="a")
    run = sayso.send(sayso.chat_with(mode="plan"), use("exit_plan", plan="Write a file."), write)
    sayso.answer(run)
    assert sayso.statuses(run, "waiting") == ["succeeded", "waiting"]
    assert not (sayso.folder / "a.txt").exists()


def test_a_retry_keeps_the_limits_of_a_headless_run(sayso):
    chat = sayso.chat()
    sayso.model.queue_replies(ErrorResponse(400), tally("a"))
    message = {"text": "Go on.", "headless": {"on_ask": "deny"}}
    run = sayso.api("POST", f"/conversations/{chat}/messages", message)["id"]
    sayso.wait_for_run(run, "failed")
    again = sayso.api("POST", f"/runs/{run}/retry")["id"]
    assert (sayso.statuses(again), sayso.words_in("tally.txt")) == (["denied"], [])
