"""ask_user, and the forms of MCP servers."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from sayso.http.forms import form_fields, parse_form_answer
from sayso.http.rendering import Templates
from sayso.store.tables import Call, Question
from support.calls import tally
from support.mcp import NAME_FORM
from support.model import use
from support.waiting import eventually


def which():
    return use("ask_user", question="Which?", options=["Tea", "Coffee"])


def held_form():
    return use("mcp__notes__add", do="ask", form=NAME_FORM)


def result(sayso, run):
    return sayso.wait_for_run(run)["tool_calls"][-1]["result"]


def test_a_question_survives_a_kill_and_its_sibling_runs_once(process):
    chat = process.start().chat(bash="auto")
    run = process.send(chat, [tally("a"), which()])
    question = process.question(run)
    assert (question["text"], question["options"]) == ("Which?", ["Tea", "Coffee"])
    queued = process.send(chat, text="Tea")

    assert process.crash().items("/questions?status=pending") == [question]
    process.reply(run, "Water, please")
    assert result(process, run) == "The user answered: Water, please"
    assert process.words_in("tally.txt") == ["a"]
    assert "answered" in process.decisions(chat)
    process.wait_for_run(queued)


def test_only_a_real_answer_counts_and_only_the_first(sayso):
    run = sayso.send(sayso.chat(), which())
    path = f"/api/questions/{sayso.question(run)['id']}"
    unclear = [{"answer": value} for value in (None, "", " ", 1, {}, ["Tea"], "x" * 20_001)]
    for body in [*unclear, {}, {"answer": "Tea", "declined": True}, {"declined": "yes"}]:
        assert sayso.request("POST", path, body).status_code == 400, body

    with ThreadPoolExecutor(6) as pool:
        replies = list(
            pool.map(lambda n: sayso.request("POST", path, {"answer": str(n)}), range(6))
        )
    assert sorted(reply.status_code for reply in replies) == [200] + [409] * 5
    assert result(sayso, run).endswith(next(r for r in replies if r.is_success).json()["answer"])


def test_a_question_can_be_skipped_or_stopped(sayso):
    chat = sayso.chat()
    run = sayso.send(chat, which(), which())
    sayso.api("POST", f"/questions/{sayso.question(run)['id']}", {"declined": True})
    sayso.question(run)
    sayso.api("POST", f"/runs/{run}/cancel")

    assert sayso.statuses(run, "cancelled") == ["succeeded", "cancelled"]
    assert [question["status"] for question in sayso.items("/questions")] == [
        "declined",
        "cancelled",
    ]
    sayso.wait_for_run(sayso.send(chat))


def test_a_newer_servers_forms_outlive_a_kill(process, http_server):
    process.use_mcp(http_server.start()).start().mcp("shop")
    run = process.send(process.chat(), use("mcp__shop__book"))
    process.answer(run)
    first = process.question(run)
    assert (first["text"], first["server"], first["expires_at"]) == (
        "How many guests?",
        "shop",
        None,
    )
    for answer in ({"guests": "two"}, {}, {"guests": 2, "gests": 2}, {"guests": {}}, "2"):
        assert (
            process.request("POST", f"/api/questions/{first['id']}", {"answer": answer}).status_code
            == 400
        )

    process.reply(run, {"guests": 2})
    assert process.question(run)["text"] == "In whose name?"
    process.crash().reply(run, {"name": "Guest"})
    assert result(process, run) == "Booked for 2, as Guest"
    assert http_server.calls == ["book"]
    assert len(process.items("/approvals")) == 1


def test_an_older_server_holds_its_call_open_past_the_calls_own_limit(sayso, notes):
    chat = sayso.use_mcp(notes.entry(policy="auto", timeout_s=1)).chat()
    run = sayso.send(chat, held_form())
    assert sayso.question(run)["expires_at"]
    # This one takes the whole limit, so the first has by then been open for longer.
    assert "within 1 s" in sayso.call(use("mcp__notes__read", do="hang"))["result"]

    sayso.reply(run, {"name": "Guest"})
    assert json.loads(result(sayso, run)) == {"action": "accept", "content": {"name": "Guest"}}
    assert notes.logged("call") == ["add", "read"]


def test_a_field_that_an_answer_leaves_out_gets_its_default(sayso, notes):
    fields = {name: {"type": "integer", "default": 2} for name in ("guests", "tables")}
    form = {"type": "object", "properties": fields | {"note": {"type": "string"}}}
    chat = sayso.use_mcp(notes.entry(policy="auto")).chat()
    run = sayso.send(chat, use("mcp__notes__add", do="ask", form=form))
    sayso.reply(run, {"guests": 0})
    assert json.loads(result(sayso, run))["content"] == {"guests": 0, "tables": 2}


def test_a_held_form_expires(sayso, notes):
    chat = sayso.use_mcp(notes.entry(policy="auto", form_timeout_s=0.2)).chat()
    run = sayso.send(chat, held_form())
    [question] = eventually(lambda: sayso.items("/questions?status=expired"))
    assert json.loads(result(sayso, run)) == {"action": "cancel"}
    late = sayso.request("POST", f"/api/questions/{question['id']}", {"answer": {"name": "x"}})
    assert late.status_code == 409


def test_a_held_form_can_be_declined_or_stopped(sayso, notes):
    chat = sayso.use_mcp(notes.entry(policy="auto")).chat()
    run = sayso.send(chat, held_form(), held_form())
    sayso.api("POST", f"/questions/{sayso.question(run)['id']}", {"declined": True})
    sayso.question(run)
    declined, stopped = sayso.api("POST", f"/runs/{run}/cancel")["tool_calls"]

    assert (json.loads(declined["result"]), stopped["status"]) == (
        {"action": "decline"},
        "cancelled",
    )
    assert sayso.items("/questions?status=pending") == []
    sayso.wait_for_run(sayso.send(chat))


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_a_held_form_ends_as_interrupted_on_a_restart(process, model, notes, ending):
    run = process.send(process.use_mcp(notes.entry(policy="auto")).start().chat(), held_form())
    process.question(run)
    getattr(process, ending)()
    process.start()

    eventually(lambda: process.items("/questions?status=interrupted"))
    assert process.statuses(run) == ["interrupted"]
    assert "outcome is unknown" in model.results()[0]["content"]
    assert notes.logged("call") == ["add"]


def test_a_form_that_could_belong_to_either_of_two_calls_is_shown_in_neither(sayso, notes):
    sayso.send(sayso.use_mcp(notes.entry(policy="auto")).chat(), use("mcp__notes__read", do="hang"))
    eventually(lambda: notes.logged("call"))
    assert "cannot be matched to one tool call" in sayso.call(held_form())["result"]
    assert sayso.items("/questions") == []


def test_a_form_that_may_belong_to_a_stopped_call_is_not_shown(sayso, notes):
    run = sayso.send(
        sayso.use_mcp(notes.entry(policy="auto")).chat(), use("mcp__notes__read", do="hang")
    )
    eventually(lambda: notes.logged("call"))
    sayso.api("POST", f"/runs/{run}/cancel")
    assert "cannot be matched to one tool call" in sayso.call(held_form())["result"]


def test_a_form_that_its_server_withdraws_closes(sayso, notes):
    call = use("mcp__notes__add", do="withdraw", form=NAME_FORM)
    sayso.question(sayso.send(sayso.use_mcp(notes.entry(policy="auto")).chat(), call))
    (notes.folder / "withdraw").touch()
    eventually(lambda: sayso.items("/questions?status=expired"))


def test_another_calls_failed_listing_leaves_a_held_form_alone(sayso, notes):
    run = sayso.send(sayso.use_mcp(notes.entry(policy="auto")).chat(), held_form())
    sayso.question(run)
    (notes.folder / "busy").touch()
    assert "Rate limited" in sayso.call(use("mcp__notes__read"))["result"]
    sayso.reply(run, {"name": "Guest"})
    assert sayso.statuses(run) == ["succeeded"]


def test_an_optional_field_keeps_its_type():
    fields = {
        "n": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
        "b": {"type": ["boolean", "null"]},
    }
    assert parse_form_answer({"properties": fields}, {"field-0": "3", "field-1": "on"}) == {
        "n": 3,
        "b": True,
    }


def test_a_form_of_any_shape_can_be_drawn_and_read():
    odd = [
        None,
        5,
        {"type": ["string"]},
        {"enum": 3},
        {"type": "array", "default": 1},
        {"oneOf": [1]},
    ]
    form = {"properties": dict(zip("abcdef", odd, strict=True)), "required": "a"}
    assert [field.label for field in form_fields(form)] == list("abcdef")
    assert parse_form_answer(form, {"field-0": "x"}) == {"a": "x"}


def test_no_field_keeps_a_draft_if_the_form_as_a_whole_asks_for_a_secret():
    def card(text):
        form = {"properties": {"value": {"type": "string"}}}
        question = Question(id="q", text=text, form=form, server="notes", state={})
        return Templates().macro("open_card", question, Call(tool="add"), file="question.html")

    assert "data-secret" in card("Enter your API key.")
    assert "data-secret" not in card("Enter your city.")
