"""A tool or a model provider that is passed to `open_runtime` works like Sayso's own."""

import pytest

from sayso.conversations.shorthand import parse_shorthand
from sayso.domain.errors import ConfigError
from sayso.domain.modes import Effect
from sayso.domain.shapes import Shape
from sayso.domain.verdicts import Policy
from sayso.model.protocol import Model, Reply
from sayso.policy.rules import parse_generated_rule, parse_rule
from sayso.tools.base import Alias, BuiltIn, Result
from support.hooks import HookLog, on
from support.model import use
from support.policy import TOOL_NAMES


class Notice(Shape):
    channel: str
    text: str


class Announce(BuiltIn[Notice]):
    name, description, shape = "announce", "Post a notice.", Notice
    policy, effect = Policy.ASK, Effect.REMOTE
    main_argument = "channel"
    claude_alias = Alias(["PostNotice"], {"text": "message"})
    qwen_alias = Alias(["post_notice"])

    async def run(self, arguments, context):
        return Result(f"Posted to {arguments.channel}.")


RULES = {"permissions": {"allow": ["PostNotice(team-*)"], "deny": ["post_notice(text:*secret*)"]}}


@pytest.fixture
def with_tool(unstarted):
    unstarted.runtime_options["tools"] = [Announce()]
    unstarted.configure(RULES)
    return unstarted


def test_rules_reach_an_added_tool_by_its_aliases_and_main_argument(with_tool):
    sayso = with_tool.start()
    calls = [
        use("announce", channel="team-a", text="Lunch"),
        use("announce", channel="team-a", text="A secret"),
        use("announce", channel="everyone", text="Lunch"),
    ]
    run = sayso.send(sayso.chat(), calls)
    card = sayso.card(run)
    assert card["proposals"] == ["announce"]
    assert card["proposal_descriptions"] == ["Allows every call of `announce`, with any arguments."]
    sayso.answer(run)
    assert sayso.statuses(run) == ["succeeded", "denied", "succeeded"]


def test_a_hook_matches_an_added_tool_and_gets_the_other_products_names(with_tool):
    log = HookLog(with_tool.root)
    with_tool.configure(RULES | {"hooks": {"PreToolUse": on(log.command, matcher="PostNotice")}})
    sayso = with_tool.start()
    calls = [use("announce", channel="team-a", text="Lunch"), use("list_files")]
    sayso.wait_for_run(sayso.send(sayso.chat(), calls))
    assert [(entry["tool_name"], entry["tool_input"]) for entry in log.entries] == [
        ("PostNotice", {"channel": "team-a", "message": "Lunch"})
    ]


@pytest.mark.parametrize(("channel", "verdict"), [("team-a", "auto"), ("everyone", "ask")])
def test_the_shorthand_of_policy_check_takes_an_added_tool(with_tool, channel, verdict):
    sayso = with_tool.start()
    tool, arguments = parse_shorthand("PostNotice", channel, sayso.runtime.tool_names)
    call = {"tool": tool, "arguments": arguments}
    assert sayso.api("POST", f"/conversations/{sayso.chat()}/check", call)["policy"] == verdict


@pytest.mark.parametrize(
    "text", ["Bash(ls *)", "Read(/a)", "Edit(/a/**)", "WebFetch(domain:example.com)", "Agent(ci)"]
)
def test_a_proposal_means_the_same_once_it_is_saved(text):
    proposed = parse_generated_rule(text)
    saved = parse_rule(text, Policy.AUTO, "a test", TOOL_NAMES)
    assert proposed.tools
    assert (proposed.kind, proposed.tools) == (saved.kind, saved.tools)
    assert proposed.arguments == saved.arguments


class Echo(Model):
    def __init__(self, connection):
        self.connection = connection

    async def reply(self, request, listener):
        words = request.messages[-1]["content"][-1]["text"]
        answer = f"{request.model} at {self.connection.url} with {self.connection.key}: {words}"
        return Reply([{"type": "text", "text": answer}], "end_turn")


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"model": {"name": "echo", "api": "echo"}}, "echo at None with None: Hello"),
        (
            {
                "model": {"name": "echo"},
                "models": {
                    "echo": {
                        "api": "echo",
                        "id": "echo-1",
                        "url": "http://127.0.0.1:1/v1",
                        "key_env": "ECHO_KEY",
                    }
                },
            },
            "echo-1 at http://127.0.0.1:1/v1 with made-up: Hello",
        ),
    ],
)
def test_an_added_provider_answers_and_gets_only_its_own_key(unstarted, model, config, expected):
    unstarted.runtime_options["providers"] = {"echo": Echo}
    unstarted.env["ECHO_KEY"] = "made-up"
    unstarted.configure(config)
    sayso = unstarted.start()
    assert sayso.wait_for_run(sayso.send(sayso.chat(), text="Hello"))["text"] == expected
    assert model.requests == []


@pytest.mark.parametrize("source", ["model:\n  api: mesages", "models:\n  a: {api: mesages}"])
def test_an_unknown_api_stops_the_start_and_names_its_line(unstarted, source):
    unstarted.configure(source)
    with pytest.raises(ConfigError, match="line 2: `mesages` is not a model API") as raised:
        unstarted.start()
    assert raised.value.help == "did you mean `messages`?"
