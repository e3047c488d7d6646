"""The audit log, and what is learnt from it."""

import sqlite3

import psycopg
import pytest

from support.model import use

pytestmark = pytest.mark.both_databases

ANSWERS = {
    "echo a": True,
    "echo b": True,
    "echo c": True,
    "touch a": True,
    "touch b": False,
    "mkdir d": True,
}


@pytest.fixture
def history(sayso):
    chat = sayso.chat_with()
    run = sayso.send(
        chat, [*(use("bash", command=line) for line in ANSWERS), use("list_files"), use("=1+1")]
    )
    for approved in ANSWERS.values():
        sayso.answer(run, approved)
    sayso.wait_for_run(run)
    sayso.api("DELETE", f"/conversations/{chat}")


def test_each_entry_says_who_answered_and_how_the_call_ended(sayso, history):
    [entry] = sayso.items("/audit?decision=ask&outcome=declined")
    assert (entry["arguments"], entry["answer"]) == ({"command": "touch b"}, "declined")
    assert (entry["answered_by"], entry["project_id"]) == ("SAYSO_TOKEN", sayso.project)
    assert len(sayso.items("/audit?actor=SAYSO_TOKEN&tool=bash")) == len(ANSWERS)
    assert sayso.items("/audit?until=2000-01-01") == []

    sayso.stop()
    for statement in ("DELETE FROM audit", "UPDATE audit SET reason = ''"):
        with pytest.raises((sqlite3.IntegrityError, psycopg.IntegrityError), match="append-only"):
            sayso.sql(statement)


def test_a_backtest_counts_and_lists_what_would_change(sayso, history):
    result = sayso.api("POST", "/policy/test", {"permissions": {"allow": ["Bash(touch *)"]}})
    assert result["summary"] == "It would have run 2 calls that asked, 1 of which you declined."
    assert [each["call"]["arguments"]["command"] for each in result["differences"]] == [
        "touch a",
        "touch b",
    ]

    file = '{"permissions": {"deny": ["LS"], "defaultMode": "acceptEdits"}}'
    summary = sayso.api("POST", "/policy/test", {"settings_file": file})["summary"]
    assert summary.startswith("It would have run 6 calls")
    assert summary.endswith("It would have denied 1 call that ran.")
    assert "declined -> auto  bash" in sayso.cli("policy", "test", "--allow", "Bash(touch *)")
    assert sayso.items("/rules") == []


def test_suggestions_are_ranked_and_cover_nothing_declined(sayso, history):
    reading, making = sayso.items("/policy/suggestions")
    covers = "Allows `mkdir` followed by any arguments and options, or by none."
    assert (reading["rule"], reading["prompts_saved"]) == ("ReadOnlyCommands", 3)
    assert making == {"rule": "Bash(mkdir *)", "description": covers, "prompts_saved": 1}
    saved = sayso.api("POST", "/rules", {"rule": "ReadOnlyCommands", "scope": "everywhere"})
    assert sayso.cli("policy", "suggest").split() == f"1 prompt Bash(mkdir *) {covers}".split()
    assert saved["id"] in sayso.cli("policy", "rules")
    sayso.cli("policy", "rules", "--revoke", saved["id"])
    assert sayso.items("/rules") == []
