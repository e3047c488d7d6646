"""What is sent to the model, and what is made of its replies and failures."""

import pytest

from support.calls import tally
from support.model import ErrorResponse, Turn, text, thought, use
from support.ports import free_port
from support.servers import KEY
from support.waiting import eventually


def test_usage_is_summed_over_a_run(sayso):
    usage = sayso.wait_for_run(sayso.send(sayso.chat(), use("list_files")))["usage"]
    assert usage == {
        "input_tokens": 22,
        "output_tokens": 14,
        "cache_read_input_tokens": 10,
        "cache_creation_input_tokens": 6,
    }


def test_claude_gets_thinking_and_a_moving_cache_mark(sayso, model):
    sayso.wait_for_run(sayso.send(sayso.chat(), use("list_files")))
    request = model.requests[-1]
    assert request["thinking"]["type"] == "adaptive"
    assert "cache_control" in request["system"][-1]
    assert ["cache_control" in m["content"][-1] for m in request["messages"]] == [
        False,
        False,
        True,
    ]
    assert model.headers[-1]["authorization"] == f"Bearer {KEY}"


def test_a_local_model_needs_no_key_and_gets_no_hosted_options(unstarted, model):
    del unstarted.env["ANTHROPIC_API_KEY"]
    unstarted.env |= {"SAYSO_MODEL": "qwen3", "ANTHROPIC_BASE_URL": f"{model.url}/v1/"}
    model.refuses = ("thinking", "cache_control")
    unstarted.wait_for_run(unstarted.send(unstarted.start().chat()))
    assert [request["model"] for request in model.requests] == ["qwen3"]


def test_an_option_that_a_gateway_refuses_is_not_sent_again(sayso, model):
    model.refuses, chat = ("thinking",), sayso.chat()
    sayso.wait_for_run(sayso.send(chat))
    sayso.wait_for_run(sayso.send(chat))
    assert ["thinking" in request for request in model.requests] == [True, False, False]
    assert "cache_control" in model.requests[-1]["system"][-1]


def test_the_operator_decides_the_options(sayso, model):
    sayso.configure("model: {name: other, thinking: true, prompt_caching: false, max_tokens: 99}")
    sayso.wait_for_run(sayso.send(sayso.chat()))
    [request] = model.requests
    assert (request["model"], request["max_tokens"], "thinking" in request) == ("other", 99, True)


def test_thinking_is_kept_until_the_prompt_changes_and_then_left_out(sayso, model):
    def thoughts_sent():
        blocks = [
            block for message in model.requests[-1]["messages"] for block in message["content"]
        ]
        return [block["thinking"] for block in blocks if block["type"] == "thinking"]

    chat = sayso.chat()
    sayso.wait_for_run(sayso.send(chat, [thought("one"), text("A")]))
    sayso.wait_for_run(sayso.send(chat, [thought("two"), text("B")]))
    assert thoughts_sent() == ["one"]

    sayso.api("PATCH", f"/conversations/{chat}", {"settings": {"instructions": "Be brief."}})
    sayso.wait_for_run(sayso.send(chat, [thought("three"), text("C")]))
    assert "Be brief." in model.requests[-1]["system"][0]["text"]
    sayso.wait_for_run(sayso.send(chat))
    assert thoughts_sent() == ["three"]


def test_the_projects_instructions_join_the_prompt(sayso, model):
    def prompt():
        sayso.wait_for_run(sayso.send(sayso.chat()))
        return model.requests[-1]["system"][0]["text"]

    (sayso.root / "private.md").write_text("Outside words")
    (sayso.folder / "AGENTS.md").symlink_to(sayso.root / "private.md")
    (sayso.folder / "CLAUDE.md").write_text("Use tabs.", encoding="utf-16")
    assert "Use tabs." in prompt()
    assert "Outside words" not in prompt()

    (sayso.folder / "AGENTS.md").unlink()
    (sayso.folder / "AGENTS.md").write_text("Use spaces.")
    assert "Use spaces." in prompt()


@pytest.mark.parametrize(
    ("fault", "notice"),
    [
        (ErrorResponse(529, "overloaded_error"), "The model is overloaded."),
        (ErrorResponse(429, "rate_limit_error"), "rate limit"),
        (ErrorResponse(502), "failed with status 502"),
        (Turn([text("Par"), tally("a")], "overloaded"), "The model is overloaded."),
        (Turn([text("Par"), tally("a")], "drop"), "broke off"),
        (Turn([text("Par"), tally("a")], "reset"), "connection to the model"),
        (Turn([tally("a")], "schema_enforcement_failed"), "well-formed"),
    ],
)
def test_a_passing_fault_is_retried_with_a_notice(sayso, model, fault, notice):
    run = sayso.wait_for_run(sayso.send(sayso.chat(bash="auto"), fault, text("Fine.")))
    assert (run["text"], run["tool_calls"]) == ("Fine.", [])
    assert notice in run["notices"][0]
    assert "Attempt 2 of 6" in run["notices"][0]
    assert model.requests[0] == model.requests[1]


@pytest.mark.parametrize(
    ("faults", "words"),
    [
        ([ErrorResponse(401, message=f"bad key {KEY}")], "did not accept the API key"),
        ([ErrorResponse(403)], "refused this account"),
        (
            [ErrorResponse(404, message="model: claude-sonnet-5-6")],
            "does not know `claude-sonnet-5-6`",
        ),
        ([ErrorResponse(400, message="prompt is too long")], "too long for the model"),
        (
            [ErrorResponse(400, message="exceeds the available context size")],
            "too long for the model",
        ),
        ([ErrorResponse(400, message="tools.0.name is too long")], "refused the request"),
        ([ErrorResponse(400, message="Odd")], 'refused the request. It said: "Odd"'),
        ([ErrorResponse(529)] * 6, "gave up after 6 attempts"),
        ([ErrorResponse(429, headers={"retry-after": 3600})], "a pause of 60 minutes"),
        ([Turn([text("I"), tally("a")], "refusal")], "declined to answer"),
        ([Turn([tally("a")], "model_context_window_exceeded")], "context window"),
    ],
)
def test_a_refusal_fails_the_run_plainly_and_it_can_be_retried(sayso, model, faults, words):
    failed = sayso.wait_for_run(
        sayso.send(sayso.chat(bash="auto"), *faults, text="Hello"), "failed"
    )
    assert words in failed["error"]
    assert KEY not in failed["error"]

    again = sayso.api("POST", f"/runs/{failed['id']}/retry")
    assert sayso.wait_for_run(again["id"])["text"] == "Done."
    assert model.requests[-1]["messages"] == model.requests[0]["messages"]
    assert sayso.words_in("tally.txt") == []
    assert sayso.request("POST", f"/api/runs/{failed['id']}/retry").status_code == 409


def test_a_retry_runs_no_call_again(sayso, model):
    failed = sayso.send(sayso.chat(bash="auto"), tally("a"), ErrorResponse(401))
    sayso.wait_for_run(failed, "failed")
    sayso.wait_for_run(sayso.api("POST", f"/runs/{failed}/retry")["id"])
    assert sayso.words_in("tally.txt") == ["a"]
    assert len(model.results()) == 1


def test_an_unreachable_model_is_named(unstarted):
    port = free_port()
    unstarted.env["ANTHROPIC_BASE_URL"] = f"http://127.0.0.1:{port}"
    unstarted.configure("model: {retries: 0}")
    run = unstarted.wait_for_run(unstarted.send(unstarted.start().chat()), "failed")
    assert f"the model at 127.0.0.1:{port} failed: the connection was refused." in run["error"]


def test_whole_calls_under_end_turn_run(sayso):
    run = sayso.send(sayso.chat(bash="auto"), Turn([tally("a")], "end_turn"))
    assert sayso.statuses(run) == ["succeeded"]


@pytest.mark.parametrize(
    ("arguments", "ending"),
    [
        ('{"command": "echo a > tally.txt"}', "max_tokens"),
        ('{"command": "echo a > tally.txt", "cwd": "/a', "max_tokens"),
        ('{"command": "echo a > tally.txt", "cwd": "/a', "tool_use"),
        ('{"command": "echo a > tally.txt", "timeout_s": 1e999}', "tool_use"),
        ('{"command": "echo a > tally.txt # \\ud800"}', "tool_use"),
        ('["echo a > tally.txt"]', "tool_use"),
        ('{"a":' * 5_000 + "1" + "}" * 5_000, "tool_use"),
    ],
    ids=lambda value: value[:50],
)
def test_a_cut_off_or_broken_call_never_runs(sayso, model, arguments, ending):
    run = sayso.send(sayso.chat(bash="auto"), Turn([{**tally("a"), "input": arguments}], ending))
    assert sayso.statuses(run) == ["failed"]
    assert model.results()[0]["is_error"]
    assert sayso.words_in("tally.txt") == []


def test_a_model_that_is_always_cut_off_is_given_up_on(sayso):
    run = sayso.send(sayso.chat(), *(Turn([tally("a")], "max_tokens") for _ in range(3)))
    assert "cut off 3 times" in sayso.wait_for_run(run, "failed")["error"]


@pytest.mark.parametrize("blocks", [[], [text(" \n")], [thought("Hm")], [text("a\ud83d \0")]])
def test_an_odd_reply_leaves_a_history_that_the_api_accepts(sayso, blocks):
    chat = sayso.chat()
    sayso.wait_for_run(sayso.send(chat, blocks))
    assert sayso.wait_for_run(sayso.send(chat))["text"] == "Done."


def test_a_run_ends_at_its_step_limit_with_every_call_answered(sayso):
    sayso.configure("limits: {steps: 3}")
    run = sayso.send(sayso.chat(), *(use("list_files") for _ in range(3)))
    assert sayso.statuses(run, "failed") == ["succeeded"] * 3
    assert "limit of 3 steps" in sayso.wait_for_run(run, "failed")["error"]
    sayso.wait_for_run(sayso.api("POST", f"/runs/{run}/retry")["id"])


def test_stop_keeps_the_partial_reply(sayso):
    chat = sayso.chat()
    with sayso.events(chat) as events:
        run = sayso.send(chat, sayso.model.held(text("12345678")))
        next(event for event in events if event["type"] == "delta")
    stopped = sayso.api("POST", f"/runs/{run}/cancel")

    assert (stopped["status"], stopped["text"]) == ("cancelled", "1234")
    assert sayso.items(f"/conversations/{chat}/messages")[-1]["ending"] == "stopped"
    sayso.wait_for_run(sayso.send(chat))


def test_stop_does_not_wait_out_a_retry(sayso):
    run = sayso.send(sayso.chat(), ErrorResponse(429, headers={"retry-after": 100}))
    eventually(lambda: sayso.api("GET", f"/runs/{run}")["notices"])
    assert sayso.api("POST", f"/runs/{run}/cancel")["status"] == "cancelled"


def test_with_no_model_a_run_says_how_to_connect_and_the_demo_works(unstarted):
    del unstarted.env["ANTHROPIC_API_KEY"], unstarted.env["ANTHROPIC_BASE_URL"]
    sayso = unstarted.start()
    chat = sayso.chat()
    assert "set ANTHROPIC_API_KEY" in sayso.wait_for_run(sayso.send(chat), "failed")["error"]

    sayso.api("PATCH", f"/conversations/{chat}", {"model": "demo"})
    assert "not a language model" in sayso.wait_for_run(sayso.send(chat, text="hi"))["text"]
    run = sayso.send(chat, text="run echo hi > a.txt")
    assert sayso.answer(run)["arguments"] == {"command": "echo hi > a.txt"}
    sayso.wait_for_run(run)
    assert (
        sayso.wait_for_run(sayso.send(chat, text="Read a.txt"))["tool_calls"][0]["result"]
        == "1\thi"
    )
