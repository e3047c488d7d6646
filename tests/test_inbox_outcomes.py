"""What the inbox says of a card that has been answered, and to whom."""

import pytest

from support.calls import tally
from support.model import use
from support.teams import chat_in, project_for


def poll(user, *ids):
    query = {"shown": [f"{id}:" for id in ids]}
    response = user.request("GET", "/inbox", params=query, headers={"hx-request": "true"})
    assert response.status_code == 200
    return response.text


@pytest.mark.both_databases
def test_an_approver_learns_the_status_and_only_the_owner_the_output(sayso):
    dev, reviewer, other = map(sayso.user, ("dev", "reviewer", "other"))
    chat = chat_in(dev, project_for(sayso, members=["dev", "other"], approvers=["reviewer"]))
    card = dev.card(run := dev.send(chat, use("bash", command="expr 4000 + 321; exit 3")))["id"]
    reviewer.api("POST", f"/approvals/{card}", {"approved": True})
    dev.wait_for_run(run)

    assert "\n4321" in poll(dev, card)
    for_approver = poll(reviewer, card, "nothing", "a\0b")
    assert "it did not succeed" in for_approver
    assert "\n4321" not in for_approver
    assert chat not in for_approver
    assert card not in poll(other, card) + poll(sayso, card) + poll(reviewer)


def test_a_stopped_run_a_new_deny_and_a_question_each_leave_their_outcome(sayso):
    stopped = sayso.card(run := sayso.send(sayso.chat(), tally("a")))["id"]
    sayso.api("POST", f"/runs/{run}/cancel")
    assert "closed with no answer. It did not run." in poll(sayso, stopped)

    denied = sayso.card(run := sayso.send(sayso.chat(), tally("a")))["id"]
    sayso.configure({"permissions": {"deny": ["Bash(echo *)"]}})
    sayso.answer(run)
    sayso.wait_for_run(run)
    assert "A rule denied it after your answer." in poll(sayso, denied)

    question = sayso.question(run := sayso.send(sayso.chat(), use("ask_user", question="Which?")))
    sayso.reply(run, "The left one")
    assert "The left one" in poll(sayso, question["id"])
