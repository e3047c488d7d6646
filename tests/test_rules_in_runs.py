"""Rules, modes and richer answers, through real runs."""

import pytest

from sayso.domain.errors import ConfigError
from support.calls import tally
from support.model import use
from support.repositories import branches, with_remote
from support.teams import chat_in, project_for


def bash(command):
    return use("bash", command=command)


def test_check_the_card_the_result_and_the_audit_give_one_reason(sayso, model):
    sayso.configure({"permissions": {"allow": ["Bash(echo *)"], "deny": ["Bash(rm *)"]}})
    chat, asks, denied = sayso.chat_with(), "echo a > made && make b", "echo a > made; rm b"
    verdict = sayso.check(chat, asks)
    assert [(p["text"], p["policy"], p["rule"], p["source"]) for p in verdict["parts"]] == [
        ("echo a > made", "auto", "Bash(echo *)", "sayso.yaml"),
        ("make b", "ask", None, "built-in"),
    ]
    assert (model.requests, sayso.items("/audit")) == ([], [])

    run = sayso.send(chat, bash(asks), bash(denied))
    card = sayso.answer(run, False)
    assert (card["reason"], card["proposals"]) == (verdict["reason"], ["Bash(make b)"])
    sayso.wait_for_run(run)
    assert verdict["reason"] in model.results()[0]["content"]
    assert sayso.check(chat, denied)["reason"] in model.results()[1]["content"]
    assert sayso.items("/audit?decision=deny")[0]["rule"] == "Bash(rm *)"
    assert not (sayso.folder / "made").exists()


def test_bad_settings_and_bad_checks_are_refused(sayso):
    path = f"/api/conversations/{sayso.chat_with()}"
    for settings, words in (
        ({"mode": "plna"}, "did you mean `plan`?"),
        ({"mode": "yolo"}, "allowBypassPermissionsMode"),
        ({"permissions": {"deny": ["Bash(rm *"]}}, "is not a rule"),
        ({"permissions": {"deny": ["Bsah(rm *)"]}}, "no tool `Bsah`"),
        ({"permissions": {"denny": []}}, "did you mean `deny`?"),
    ):
        assert words in sayso.request("PATCH", path, {"settings": settings}).json()["detail"]
    for call in ({"tool": "bsah"}, {"tool": "bash", "arguments": {"cmd": "ls"}}):
        assert sayso.request("POST", f"{path}/check", call).status_code == 400


@pytest.mark.parametrize(
    ("scope", "elsewhere"),
    [
        ("conversation", ["ask", "ask"]),
        ("project", ["auto", "ask"]),
        ("everywhere", ["auto", "auto"]),
    ],
)
def test_a_remembered_rule_applies_at_once_in_its_scope_until_revoked(sayso, scope, elsewhere):
    chat = sayso.chat_with()
    run = sayso.send(chat, tally("a"), tally("b"))
    sayso.answer(run, remember={"rule": "Bash(echo *)", "scope": scope})
    sayso.wait_for_run(run)
    assert sayso.words_in("tally.txt") == ["a", "b"]

    sayso.restart().api("PATCH", f"/conversations/{chat}", {"settings": {}})
    (other_folder := sayso.root / "other").mkdir()
    others = [sayso.chat_with(), chat_in(sayso, project_for(sayso, other_folder))]
    assert [sayso.check(each, "echo")["policy"] for each in (chat, *others)] == ["auto", *elsewhere]
    [rule] = sayso.items(f"/rules?conversation_id={chat}")
    sayso.api("DELETE", f"/rules/{rule['id']}")
    assert sayso.check(chat, "echo")["policy"] == "ask"
    assert sayso.items("/audit?decision=rule_revoked")[0]["rule"] == "Bash(echo *)"


def test_the_read_only_proposal_lets_only_reading_through(sayso):
    run = sayso.send(sayso.chat_with(), bash("ls"), bash("pwd && cat /dev/null"), bash("touch a"))
    sayso.answer(run, remember={"rule": sayso.card(run)["proposals"], "scope": "project"})
    assert sayso.card(run)["arguments"] == {"command": "touch a"}


def test_a_slip_in_an_answer_leaves_the_card_open_and_a_decline_can_be_remembered(sayso):
    run = sayso.send(sayso.chat_with(), tally("a"), tally("b"))
    card = sayso.card(run)
    slips = [
        {"remember": {"rule": rule, "scope": "project"}}
        for rule in ("Bash(", "Bsah", ["Bash", "x("])
    ]
    for more in (*slips, {"arguments": {"cmd": "ls"}}, {"approved": False, "arguments": {}}):
        assert (
            sayso.request(
                "POST", f"/api/approvals/{card['id']}", {"approved": True} | more
            ).status_code
            == 400
        )
    assert (sayso.card(run), sayso.items("/rules")) == (card, [])

    sayso.answer(run, False, remember={"rule": "Bash(echo *)", "scope": "conversation"})
    assert sayso.statuses(run) == ["declined", "denied"]


def test_an_edit_answers_an_ask_but_not_a_deny(sayso, model):
    (sayso.folder / "sub").mkdir()
    chat, first = (
        sayso.chat_with(permissions={"ask": ["Bash(touch *)"], "deny": ["Bash(rm *)"]}),
        tally("a"),
    )
    run = sayso.send(chat, first, tally("b"))
    sayso.answer(run, arguments={"command": "touch kept", "cwd": "sub"})
    sayso.answer(run, arguments={"command": "rm sub/kept"})

    assert sayso.statuses(run) == ["succeeded", "denied"]
    assert (sayso.folder / "sub/kept").exists()
    assert sayso.words_in("tally.txt") == []
    assert model.requests[-1]["messages"][1]["content"] == [first]
    assert 'Its arguments became: {"command": "touch kept"' in model.results()[0]["content"]
    assert sayso.decisions(chat) == ["ask", "edited", "ask", "edited", "deny"]


def test_accepting_a_plan_ends_the_plan_mode_in_the_same_run(sayso):
    chat = sayso.chat_with(mode="plan", permissions={"allow": ["exit_plan"]})

    def steps(name):
        return use("write_file", path=name, content="x"), use("exit_plan", plan="Write it.")

    run = sayso.send(chat, *steps("a"), *steps("b"), *steps("c"))
    sayso.answer(run, False)
    sayso.answer(run, True)
    assert sayso.statuses(run) == [
        "denied",
        "declined",
        "denied",
        "succeeded",
        "succeeded",
        "denied",
    ]
    assert [file.name for file in sayso.folder.iterdir()] == ["c"]
    assert "mode" not in sayso.api("GET", f"/conversations/{chat}")["settings"]


def test_a_read_rule_keeps_a_file_out_of_searches_and_the_prompt(sayso, model):
    for name in ("open.txt", "denied.txt", "asked.txt", "AGENTS.md"):
        (sayso.folder / name).write_text("needle")
    chat = sayso.chat_with(
        permissions={"deny": ["Read(denied.*)", "Read(*.md)"], "ask": ["Read(asked.*)"]}
    )
    made = sayso.wait_for_run(sayso.send(chat, [use("list_files"), use("grep", pattern="needle")]))
    assert [call["result"].partition("\n[")[0] for call in made["tool_calls"]] == [
        "asked.txt\nopen.txt",
        "open.txt:1:needle",
    ]
    assert "needle" not in model.requests[0]["system"][0]["text"]


def test_git_push_is_held_to_bash_patterns(sayso):
    remote = with_remote(sayso.folder)
    chat = sayso.chat_with(permissions={"allow": ["git_push"], "deny": ["Bash(git push --force*)"]})
    assert sayso.statuses(sayso.send(chat, use("git_push", force=True))) == ["denied"]
    assert branches(remote) == {}
    assert sayso.statuses(sayso.send(chat, use("git_push"))) == ["succeeded"]


def test_an_additional_folder_is_open_to_the_file_tools(sayso):
    (sayso.root / "library").mkdir()
    calls = [
        use("write_file", path="../library/a.txt", content="x"),
        use("grep", pattern="x", path="../library"),
    ]
    assert sayso.statuses(sayso.send(sayso.chat_with(), calls[0])) == ["denied"]
    sayso.configure({"permissions": {"additionalDirectories": ["../library"]}})
    made = sayso.wait_for_run(sayso.send(sayso.chat_with(), calls))["tool_calls"]
    assert made[1]["result"] == f"{sayso.root}/library/a.txt:1:x"


def test_managed_settings_have_the_last_word(unstarted):
    unstarted.managed.parent.mkdir()
    unstarted.managed.write_text(
        "allowManagedPermissionRulesOnly: true\n"
        "permissions: {allow: [Bash(make)], "
        "disableBypassPermissionsMode: disable, disableAutoMode: true}"
    )
    unstarted.configure(
        {"permissions": {"allow": ["Bash(ls)"], "allowBypassPermissionsMode": True}}
    )
    chat = unstarted.start().chat_with(
        tool_policies={"bash": "auto"}, permissions={"allow": ["Bash"]}
    )
    assert [unstarted.check(chat, line)["policy"] for line in ("make", "ls")] == ["auto", "ask"]
    for mode in ("bypassPermissions", "auto"):
        refused = unstarted.request(
            "PATCH", f"/api/conversations/{chat}", {"settings": {"mode": mode}}
        )
        assert "switched off in the managed settings" in refused.json()["detail"]


def test_the_highest_scope_chooses_the_mode(sayso):
    sayso.configure({"permissions": {"defaultMode": "default", "allowBypassPermissionsMode": True}})
    plain, own = sayso.chat_with(), sayso.chat_with(mode="yolo")
    assert [sayso.check(chat, "ls")["mode"] for chat in (plain, own)] == [
        "manual",
        "bypassPermissions",
    ]
    sayso.configure("")
    assert sayso.check(own, "make")["policy"] == "ask"

    sayso.env["SAYSO_MODE"] = "plan"
    assert sayso.restart().check(own, "ls")["mode"] == "plan"
    sayso.managed.parent.mkdir()
    sayso.managed.write_text("permissions: {defaultMode: dontAsk}")
    assert sayso.check(own, "ls")["mode"] == "dontAsk"


@pytest.mark.parametrize(
    "block", ["{deny: ['Bash(rm']}", "{alow: []}", "{defaultMode: yolo}", "{deny: [Raed]}"]
)
def test_a_mistake_in_the_operators_rules_stops_the_start(unstarted, block):
    unstarted.configure(f"permissions: {block}")
    with pytest.raises(ConfigError, match=r"sayso\.yaml"):
        unstarted.start()
