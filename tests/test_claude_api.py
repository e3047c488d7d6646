"""Sayso follows Anthropic's documentation on keys, limits, effort, thinking and errors."""

import asyncio

import pytest

from sayso.config.operator import ModelTraits
from sayso.model.capabilities import Capabilities
from sayso.model.endpoint import Endpoint
from sayso.model.messages_api import MessagesApi
from sayso.model.protocol import Connection
from sayso.model.servers import ServerReport
from support.api_rules import EFFORTS
from support.model import ErrorResponse, text, thought, use
from support.servers import KEY

DEFAULT = "claude-sonnet-5-6"
BOUND_ELSEWHERE = ErrorResponse(
    400,
    "invalid_request_error",
    "messages.1.content.0: Invalid `signature` in `thinking` block. The block is bound to a "
    "different conversation. Remove the block, or set "
    '`thinking.block_binding.prefix_mismatch_behavior` to "drop_block".',
)


def model_info(window=1_000_000, max_tokens=128_000, efforts=EFFORTS):
    """Return an entry of the Models API."""
    levels = {level: {"supported": level in efforts} for level in EFFORTS}
    capabilities = {"effort": {"supported": bool(efforts), **levels}}
    return {"max_input_tokens": window, "max_tokens": max_tokens, "capabilities": capabilities}


def efforts_sent(requests):
    return [request.get("output_config", {}).get("effort") for request in requests]


def thoughts_sent(request):
    blocks = (block for message in request["messages"] for block in message["content"])
    return [block["thinking"] for block in blocks if block["type"] == "thinking"]


def test_an_identity_linked_key_says_what_it_needs_and_works_with_it(unstarted, model):
    model.workspace = "wrkspc_1"
    sayso = unstarted.start()
    failed = sayso.wait_for_run(sayso.send(sayso.chat()), "failed")
    assert failed["error_code"] == "model_key_refused"
    assert "set ANTHROPIC_WORKSPACE_ID" in failed["error"]

    sayso.stop()
    sayso.env["ANTHROPIC_WORKSPACE_ID"] = "wrkspc_1"
    model.catalog[DEFAULT] = model_info()
    sayso.wait_for_run(sayso.start().api("POST", f"/runs/{failed['id']}/retry")["id"])
    assert model.requests[-1]["max_tokens"] == 128_000  # The Models API got the header too.


@pytest.mark.parametrize(("key", "sent"), [("", "made-up-token"), (KEY, KEY)])
def test_the_auth_token_is_used_unless_there_is_a_key(unstarted, model, key, sent):
    unstarted.env |= {"ANTHROPIC_API_KEY": key, "ANTHROPIC_AUTH_TOKEN": "made-up-token"}
    sayso = unstarted.start()
    run = sayso.send(sayso.chat(), ErrorResponse(401, message=f"{sent} has expired"))
    error = sayso.wait_for_run(run, "failed")["error"]
    assert model.headers[0]["authorization"] == f"Bearer {sent}"
    assert ("ANTHROPIC_API_KEY" if key else "ANTHROPIC_AUTH_TOKEN") in error
    assert sent not in error


def test_the_variables_go_to_no_model_with_its_own_address(unstarted, model, monkeypatch):
    variables = {
        "ANTHROPIC_AUTH_TOKEN": "private-token",
        "ANTHROPIC_WORKSPACE_ID": "private-workspace",
        "ANTHROPIC_CUSTOM_HEADERS": "X-Gateway: private-header\nauthorization: private-too",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    unstarted.env |= variables | {"ANTHROPIC_API_KEY": ""}
    models = {"other": {"url": model.url}, "team": {"url": model.url, "workspace_id": "wrkspc_2"}}
    unstarted.configure({"models": models})
    sayso = unstarted.start()
    for name in (None, "other", "team"):
        sayso.wait_for_run(sayso.send(sayso.api("POST", "/conversations", {"model": name})["id"]))

    usual, other, team = model.headers
    assert usual["x-gateway"] == "private-header"
    assert usual["anthropic-workspace-id"] == "private-workspace"
    assert "private" not in f"{dict(other)} {dict(team)}"
    assert team["anthropic-workspace-id"] == "wrkspc_2"


@pytest.mark.parametrize(
    ("name", "window"),
    [
        (DEFAULT, 1_000_000),
        ("anthropic/claude-opus-4.8", 1_000_000),
        ("claude-haiku-4-5-20251001", 200_000),
        ("anthropic/claude-sonnet-4.5", 200_000),
        ("claude-sonnet-4@20250514", 200_000),
    ],
)
def test_without_the_models_api_claudes_window_goes_by_its_name(name, window):
    assert Capabilities.of(name, ModelTraits(), ServerReport()).room == window - 32_000


def test_anthropics_own_server_is_asked_for_the_limits_once(model):
    async def ask_twice():
        client = MessagesApi(Connection(model.url, KEY, is_hosted=True))
        endpoint = Endpoint(client, DEFAULT, is_hosted=True)
        first = await endpoint.capabilities(ModelTraits())
        model.catalog.clear()
        second = await endpoint.capabilities(ModelTraits(max_tokens=500_000))
        await client.close()
        return first, second

    model.catalog[DEFAULT] = model_info(2_000_000, 100_000)
    for found in asyncio.run(ask_twice()):
        assert (found.window, found.reply_limit) == (2_000_000, 100_000)


@pytest.mark.both_apis
def test_a_conversations_effort_overrides_the_operators(sayso, model):
    chat = sayso.chat()
    sayso.wait_for_run(sayso.send(chat))
    sayso.configure({"model": {"effort": "medium"}})
    sayso.wait_for_run(sayso.send(chat))
    sayso.api("PATCH", f"/conversations/{chat}", {"settings": {"effort": "max"}})
    sayso.wait_for_run(sayso.send(chat))

    if hasattr(model, "bodies"):
        assert [body.get("reasoning_effort") for body in model.bodies] == [None, "medium", "max"]
    else:
        assert efforts_sent(model.requests) == [None, "medium", "max"]
    refused = sayso.request("PATCH", f"/api/conversations/{chat}", {"settings": {"effort": "huge"}})
    assert "xhigh" in refused.json()["detail"]


@pytest.mark.parametrize(
    ("efforts", "sent", "notice"),
    [
        (("low", "medium", "high", "max"), "high", "no effort `xhigh`, so it works at `high`"),
        ((), None, "no effort `xhigh`, so it works at its default"),
    ],
)
def test_an_effort_that_the_model_lacks_is_lowered_with_a_notice(
    sayso, model, efforts, sent, notice
):
    model.catalog[DEFAULT] = model_info(efforts=efforts)
    run = sayso.wait_for_run(sayso.send(sayso.chat_with(effort="xhigh"), use("list_files")))
    assert efforts_sent(model.requests) == [sent, sent]
    [given] = run["notices"]
    assert notice in given


def test_a_refused_effort_costs_neither_thinking_nor_the_other_levels(sayso, model):
    refusal = ErrorResponse(400, message="Effort `xhigh` is not an effort of adaptive thinking.")
    chat = sayso.chat_with(effort="xhigh")
    [notice] = sayso.wait_for_run(sayso.send(chat, refusal, use("list_files")))["notices"]
    assert "refused the effort" in notice
    assert sayso.wait_for_run(sayso.send(sayso.chat_with(effort="low")))["notices"] == []
    assert efforts_sent(model.requests) == ["xhigh", None, None, "low"]
    assert all("thinking" in request for request in model.requests)


@pytest.mark.chat_completions
def test_an_effort_that_chat_completions_refuses_has_a_notice(sayso, model):
    model.objection = lambda body: "reasoning_effort" in body and "Unknown: reasoning_effort"
    [notice] = sayso.wait_for_run(sayso.send(sayso.chat_with(effort="high")))["notices"]
    assert "refused the effort" in notice


@pytest.mark.parametrize(("name", "effort"), [(DEFAULT, "low"), ("qwen3", None)])
def test_a_side_request_has_room_to_think_and_ignores_the_conversations_effort(
    sayso, model, name, effort
):
    sayso.configure({"model": {"name": name, "effort": "max"}})
    model.one_shot_script.extend(['{"decision": "allow", "reason": "Fine."}', "Notes."])
    chat = sayso.chat_with(mode="auto")
    sayso.wait_for_run(sayso.send(chat, use("bash", command="awk BEGIN{}")))
    sayso.wait_for_run(sayso.api("POST", f"/conversations/{chat}/compact")["id"])
    assert efforts_sent(model.one_shots) == [effort, None]
    assert {request["max_tokens"] for request in model.one_shots} == {16_000 if effort else 8_192}


@pytest.mark.both_databases
def test_rejected_thinking_is_left_out_of_that_conversation_for_good(sayso, model):
    chat, other = sayso.chat(), sayso.chat()
    sayso.wait_for_run(sayso.send(chat, [thought("old"), text("A")]))
    sayso.wait_for_run(sayso.send(other, [thought("theirs"), text("A")]))

    run = sayso.send(chat, BOUND_ELSEWHERE, [thought("new"), use("list_files")])
    [notice] = sayso.wait_for_run(run)["notices"]
    assert "earlier thinking" in notice
    sayso.wait_for_run(sayso.send(chat))
    sayso.wait_for_run(sayso.send(other))
    sent = [thoughts_sent(request) for request in model.requests[2:]]
    assert sent == [["old"], [], ["new"], ["new"], ["theirs"]]
    assert all("thinking" in request for request in model.requests)


def test_thinking_that_is_rejected_again_fails_the_run(sayso, model):
    run = sayso.send(sayso.chat(), BOUND_ELSEWHERE, BOUND_ELSEWHERE)
    assert "refused the model's earlier thinking" in sayso.wait_for_run(run, "failed")["error"]
    assert len(model.requests) == 2


def test_an_option_stays_on_if_leaving_it_out_did_not_help(sayso, model):
    odd = ErrorResponse(400, message="This conversation's thinking is odd.")
    sayso.wait_for_run(sayso.send(sayso.chat(), odd, odd), "failed")
    sayso.wait_for_run(sayso.send(sayso.chat()))
    assert ["thinking" in request for request in model.requests] == [True, False, True]


@pytest.mark.both_apis
def test_a_spend_limit_is_named_and_not_retried(sayso, model):
    errors = [
        ErrorResponse(400, message="You have reached your specified API usage limits."),
        ErrorResponse(400, message="You have reached your specified workspace API usage limits."),
        ErrorResponse(400, message="Your credit balance is too low to access the Anthropic API."),
        ErrorResponse(429, "insufficient_quota", "You exceeded your current quota."),
    ]
    if not hasattr(model, "bodies"):
        errors.append(ErrorResponse(429, "rate_limit_error", code="enforced_spend_limit_reached"))
    for error in errors:
        run = sayso.wait_for_run(sayso.send(sayso.chat(), error), "failed")
        assert (run["error_code"], run["notices"]) == ("spend_limit", [])
        assert error.message in run["error"]
        assert "sayso.yaml" not in run["error"]
    assert len(model.requests) == len(errors)


@pytest.mark.both_apis
def test_the_server_decides_what_is_retried(sayso, model):
    run = sayso.send(sayso.chat(), ErrorResponse(500, headers={"x-should-retry": "false"}))
    assert "a retry will not help" in sayso.wait_for_run(run, "failed")["error"]
    assert len(model.requests) == 1

    headers = {"x-should-retry": "true", "retry-after-ms": 1, "retry-after": 3600}
    run = sayso.wait_for_run(sayso.send(sayso.chat(), ErrorResponse(400, headers=headers)))
    assert "follows a wait of 0 s" in run["notices"][0]
