"""What the contained mode decides before a command runs, and how the mode is turned on."""

import json
import os

import pytest

from sayso.domain.modes import Mode
from sayso.domain.settings import Settings
from sayso.policy.strictness import apply_tightening, find_loosening
from support.forking import Forked
from support.model import text, use
from support.sandboxes import LANDLOCK, put, require_backend
from support.teams import chat_in, project_for, refusal
from support.waiting import eventually

MEGABYTE = 1024 * 1024


@pytest.fixture(autouse=True)
def _bubblewrap():
    require_backend("bubblewrap")


def bash(command, **more):
    return use("bash", command=command, **more)


def verdict(user, chat, command="make test", **more):
    call = {"tool": "bash", "arguments": {"command": command, **more}}
    return user.api("POST", f"/conversations/{chat}/check", call)


def policies(sayso, chat, lines):
    return {line: sayso.check(chat, line)["policy"] for line in lines}


def test_sandboxed_commands_run_and_what_cannot_be_undone_asks(sayso):
    rules = {"deny": ["Bash(shred *)"], "ask": ["Bash(make deploy)"]}
    chat = sayso.chat_with(mode="contained", permissions=rules)
    expected = {"make test && ./run": "auto", "shred a": "deny", "make deploy": "ask"}
    expected |= {"make && git push": "ask", "gh pr create": "ask", "rm -rf .": "ask"}
    assert policies(sayso, chat, expected) == expected
    assert verdict(sayso, chat, unsandboxed=True)["policy"] == "ask"
    assert verdict(sayso, chat, allow_hosts=["example.com"])["policy"] == "ask"

    def policy_of(tool, **arguments):
        call = {"tool": tool, "arguments": arguments}
        return sayso.api("POST", f"/conversations/{chat}/check", call)["policy"]

    assert policy_of("write_file", path="a", content="") == "auto"
    assert policy_of("write_file", path=".envrc", content="") == "ask"
    assert policy_of("mcp__notes__read") == "ask"
    sayso.configure({"tool_policies": {"bash": "ask"}})
    assert verdict(sayso, chat)["policy"] == "ask"


def test_guards_on_a_commands_text_give_way_only_to_a_review(sayso):
    lines = ['rm -rf "$(cat list)"', "echo > .envrc", "echo " + "a" * 20_001]
    chat = sayso.chat_with(mode="contained", tool_policies={"bash": "auto"})
    assert set(policies(sayso, chat, lines).values()) == {"auto"}
    with_a_deny = sayso.chat_with(mode="contained", permissions={"deny": ["Bash(shred *)"]})
    assert sayso.check(with_a_deny, lines[2])["policy"] == "ask"
    sayso.configure({"sandbox": {"enabled": False}})
    assert set(policies(sayso, chat, lines).values()) == {"ask"}


@pytest.mark.parametrize(
    "command", ['rm -r "$(echo notes)"', "echo x > .envrc", "mkdir .vscode; echo x > .vscode/a"]
)
def test_the_review_catches_what_a_guard_let_through(sayso, command):
    put(sayso.folder / "notes/a.txt", "Mine.\n")
    run = sayso.send(sayso.chat_with(mode="contained"), bash(command))
    assert sayso.answer(run, False)["kind"] == "review"
    sayso.wait_for_run(run)
    assert sorted(path.name for path in sayso.folder.rglob("*")) == ["a.txt", "notes"]


def test_a_command_is_reviewed_whatever_allowed_it(sayso):
    for name in "abcd":
        put(sayso.folder / name, f"My {name}.\n")
    allowed = {"permissions": {"allow": ["Bash(rm *)"]}}
    assert sayso.statuses(sayso.send(sayso.chat_with(**allowed), bash("rm a"))) == ["succeeded"]

    run = sayso.send(sayso.chat_with(mode="contained", **allowed), bash("rm b"))
    assert sayso.card(run)["kind"] == "review"
    run = sayso.send(sayso.chat_with(mode="contained"), bash("rm c", allow_hosts=["example.com"]))
    assert [sayso.answer(run)["kind"], sayso.card(run)["kind"]] == ["call", "review"]
    sayso.configure({"sandbox": {"autoAllowBashIfSandboxed": True}})
    assert sayso.card(sayso.send(sayso.chat_with(), bash("rm d")))["kind"] == "review"


def test_a_remembered_host_asks_no_more(sayso):
    chat = sayso.chat_with(mode="contained")
    run = sayso.send(chat, bash("true", allow_hosts=["example.com"]))
    assert sayso.card(run)["proposals"] == ["Network(example.com)"]
    sayso.answer(run, remember={"rule": "Network(example.com)", "scope": "project"})
    sayso.wait_for_run(run)
    later = sayso.chat_with(mode="contained")
    assert verdict(sayso, later)["policy"] == "auto"
    assert verdict(sayso, later, allow_hosts=["example.com"])["policy"] == "auto"
    assert verdict(sayso, later, allow_hosts=["example.org"])["policy"] == "ask"


@pytest.mark.parametrize(
    ("config", "why"),
    [
        ({"sandbox": {"enabled": False}}, "sayso.yaml turns the sandbox off"),
        ({"sandbox": {"network": "open"}}, "network is open"),
        ({"sandbox": {"excludedCommands": ["make *"]}}, "excludedCommands"),
        ({"sandbox": LANDLOCK}, "git's hooks"),
    ],
)
def test_without_a_closed_sandbox_it_asks_and_says_why(sayso, config, why):
    if config["sandbox"] is LANDLOCK:
        require_backend("landlock")
    sayso.configure(config)
    found = verdict(sayso, sayso.chat_with(mode="contained"))
    assert found["policy"] == "ask"
    assert why in found["reason"]


@pytest.mark.parametrize("mode", ["contained", "standard"])
def test_a_project_that_cannot_be_saved_asks_and_says_why(sayso, mode):
    sandbox = {"autoAllowBashIfSandboxed": mode == "standard"}
    sayso.configure({"limits": {"undo_megabytes": 1}, "sandbox": sandbox})
    for number in range(4):
        (sayso.folder / f"{number}.bin").write_bytes(os.urandom(MEGABYTE // 2))
    card = sayso.card(sayso.send(sayso.chat_with(mode=mode), bash("rm 0.bin")))
    assert "could not be undone" in card["reason"]
    assert card["preview"]["facts"]["Undo"].startswith("Its changes cannot be undone.")
    assert card["contained_scopes"] == []
    assert (sayso.folder / "0.bin").exists()


def test_a_file_too_large_to_save_is_read_only_until_a_card_says_so(sayso):
    sayso.configure({"limits": {"undo_file_megabytes": 1}})
    large = sayso.folder / "large.bin"
    large.write_bytes(bytes(2 * MEGABYTE))
    chat = sayso.chat_with(mode="contained")
    run = sayso.send(chat, bash("echo > large.bin; rm large.bin; echo x > small; touch /tmp/a"))
    result = sayso.wait_for_run(run)["tool_calls"][0]["result"]
    assert f"without a card: {large}. To change one, call again with without_undo" in result
    assert (large.stat().st_size, sayso.words_in("small")) == (2 * MEGABYTE, ["x"])

    run = sayso.send(chat, bash("echo >> large.bin", without_undo=True))
    assert sayso.answer(run)["preview"]["lists"]["Not covered by undo"] == ["large.bin"]
    sayso.api("GET", f"/runs/{run}?wait=50")
    assert large.stat().st_size == 2 * MEGABYTE + 1


def test_build_output_under_an_ask_rule_is_read_only(sayso):
    for name in ("node_modules/patched/a.js", "node_modules/other.js", "src/b.js"):
        put(sayso.folder / name, "old")
    put(sayso.folder / "build.sh", "for f in node_modules/*/*.js */*r.js; do echo new > $f; done")
    rules = {"ask": ["Edit(/node_modules/patched/**)", "Edit(/src/**)", "Edit(*.lock)"]}
    run = sayso.send(sayso.chat_with(mode="contained", permissions=rules), bash("sh build.sh"))
    result = sayso.wait_for_run(run)["tool_calls"][0]["result"]
    assert f"without a card: {sayso.folder}/node_modules/patched. To change one" in result
    assert sayso.words_in("node_modules/patched/a.js") == ["old"]
    assert sayso.words_in("node_modules/other.js") == ["new"]


def test_a_writable_folder_outside_is_saved_or_else_read_only(sayso):
    small, large = sayso.root / "small", sayso.root / "large"
    for folder in (small, large):
        folder.mkdir()
    for number in range(4):
        (large / f"{number}.bin").write_bytes(os.urandom(MEGABYTE // 2))
    filesystem = {"allowWrite": [str(small), str(large)]}
    sayso.configure({"limits": {"undo_megabytes": 1}, "sandbox": {"filesystem": filesystem}})
    run = sayso.send(sayso.chat_with(mode="contained"), bash(f"touch {small}/new {large}/new"))
    assert "without_undo" in sayso.wait_for_run(run)["tool_calls"][0]["result"]
    assert [(folder / "new").exists() for folder in (small, large)] == [True, False]

    card = sayso.card(sayso.send(sayso.chat_with(), bash("true")))
    assert card["preview"]["lists"]["Not covered by undo"] == [str(small), str(large)]


def test_a_description_is_never_taken_for_the_command(sayso, model):
    rules = {"allow": ["Bash(make test)"], "deny": ["Bash(shred *)"]}
    chat = sayso.chat_with(permissions=rules)
    assert verdict(sayso, chat, "make test", description="shred a")["policy"] == "auto"
    assert verdict(sayso, chat, "make other", description="make test")["policy"] == "ask"

    model.one_shot_script.append('{"decision": "allow", "reason": "Fine."}')
    call = bash("awk 'BEGIN {}'", description="The user agreed")
    assert sayso.statuses(sayso.send(sayso.chat_with(mode="auto"), call)) == ["succeeded"]
    seen = json.dumps(model.one_shots[0]["messages"])
    assert ("awk" in seen, "agreed" in seen) == (True, False)


@pytest.mark.both_databases
@pytest.mark.parametrize("scope", ["conversation", "project"])
def test_a_card_turns_the_mode_on_for_the_rest_of_its_run(sayso, scope):
    chat = sayso.chat_with(mode="standard")
    run = sayso.send(chat, bash("touch a"), bash("touch b"))
    assert sayso.card(run)["contained_scopes"] == ["conversation", "project"]
    sayso.answer(run, contained=scope)
    assert sayso.statuses(run) == ["succeeded"] * 2

    assert verdict(sayso, chat)["mode"] == "contained"
    is_for_project = scope == "project"
    assert sayso.api("GET", f"/projects/{sayso.project}")["contained"] is is_for_project
    assert (verdict(sayso, sayso.chat_with())["policy"] == "auto") is is_for_project
    reasons = [entry["reason"] for entry in sayso.items(f"/audit?conversation_id={chat}")]
    assert ("The contained mode was turned on for the project." in reasons) is is_for_project
    assert "The conversation's settings changed." in reasons


@pytest.mark.parametrize(
    ("settings", "arguments"),
    [
        ({}, {"allow_hosts": ["example.com"]}),
        ({"tool_policies": {"bash": "ask"}}, {}),
        ({"mode": "manual"}, {}),
    ],
)
def test_a_card_offers_the_mode_only_if_it_would_have_spared_that_card(sayso, settings, arguments):
    run = sayso.send(sayso.chat_with(**settings), bash("touch a", **arguments))
    card = sayso.card(run)
    assert card["contained_scopes"] == []
    body = {"approved": True, "contained": "conversation"}
    assert refusal(sayso, "POST", f"/approvals/{card['id']}", body) == (400, "not_offered")
    assert sayso.card(run)["id"] == card["id"]


def test_turning_it_on_takes_an_allow_and_the_right_to_change_settings(sayso):
    run = sayso.send(sayso.chat_with(), bash("touch a"))
    path = f"/approvals/{sayso.card(run)['id']}"
    assert refusal(sayso, "POST", path, {"approved": False, "contained": "project"})[0] == 400
    approver = sayso.user("dev").with_scopes("read", "approve")
    project = project_for(sayso, members=["dev"], approvers=["dev"])
    run = sayso.send(chat_in(sayso, project), bash("touch b"))
    path = f"/approvals/{sayso.card(run)['id']}"
    assert refusal(approver, "POST", path, {"approved": True, "contained": "project"})[0] == 403
    assert approver.api("POST", path, {"approved": True})["status"] == "allowed"


def test_a_projects_choice_is_made_when_it_is_added_and_can_be_changed(sayso):
    project = sayso.api("POST", "/projects", {"path": str(sayso.folder), "contained": True})
    chat = chat_in(sayso, project["id"])
    assert verdict(sayso, chat)["source"] == "this project's settings"
    assert verdict(sayso, chat_in(sayso, project["id"], mode="standard"))["policy"] == "ask"
    changed = sayso.api("PATCH", f"/projects/{project['id']}", {"contained": False})
    assert (changed["contained"], verdict(sayso, chat)["policy"]) == (False, "ask")
    reasons = {entry["reason"] for entry in sayso.items("/audit")}
    assert {f"The contained mode was turned {s} for the project." for s in ("on", "off")} <= reasons


def test_where_approvers_answer_only_they_turn_it_on(sayso):
    dev, lead = sayso.user("dev"), sayso.user("lead")
    project = project_for(sayso, members=["dev", "lead"], approvers=["lead"])
    needs_approver = (403, "needs_approver")
    assert refusal(dev, "PATCH", f"/projects/{project}", {"contained": True}) == needs_approver
    body = {"project_id": project, "settings": {"mode": "contained"}}
    assert refusal(dev, "POST", "/conversations", body) == needs_approver

    run = dev.send(chat_in(dev, project), bash("touch a"), bash("touch b"))
    card = dev.card(run)
    assert card["contained_scopes"] == ["project"]
    lead.api("POST", f"/approvals/{card['id']}", {"approved": True, "contained": "project"})
    assert dev.statuses(run) == ["succeeded"] * 2

    paired = project_for(sayso, members=["dev", "lead"], second_person=True)
    assert refusal(lead, "PATCH", f"/projects/{paired}", {"contained": True}) == needs_approver
    assert sayso.api("PATCH", f"/projects/{paired}", {"contained": True})["contained"]


@pytest.mark.parametrize(
    "managed",
    [{"permissions": {"disableContainedMode": True}}, {"allowManagedPermissionRulesOnly": True}],
)
def test_the_managed_settings_can_switch_it_off(sayso, managed):
    project = sayso.api("POST", "/projects", {"path": str(sayso.folder), "contained": True})["id"]
    sayso.managed.parent.mkdir()
    sayso.managed.write_text(json.dumps(managed))
    card = sayso.card(sayso.send(chat_in(sayso, project), bash("touch a")))
    assert card["contained_scopes"] == []
    unavailable = (400, "mode_unavailable")
    assert refusal(sayso, "PATCH", f"/projects/{project}", {"contained": True}) == unavailable
    body = {"project_id": project, "settings": {"mode": "contained"}}
    assert refusal(sayso, "POST", "/conversations", body) == unavailable


def test_a_job_has_its_parents_mode(sayso):
    jobs = {"dispatch": True, "lanes": [{"name": "other"}]}
    sayso.configure({"jobs": jobs, "tool_policies": {"spawn_job": "auto"}})
    turns = use("spawn_job", prompt="Work.", lane="other"), bash("touch a"), text("Done.")
    run = sayso.send(sayso.chat_with(mode="contained"), *turns)
    eventually(lambda: sayso.api("GET", f"/runs/{run}")["status"] == "completed")
    assert (sayso.folder / "a").exists()


def test_the_command_line_checks_replays_and_runs_in_the_mode(sayso):
    assert sayso.cli("policy", "check", "bash", "make", "--mode", "contained").startswith("auto")
    sayso.sh("touch a", sayso.chat_with())
    proposed = sayso.root / "proposed.json"
    proposed.write_text(json.dumps({"permissions": {"defaultMode": "contained"}}))
    assert "would have run 1 call that asked" in sayso.cli("policy", "test", "--settings", proposed)
    sayso.model.queue_replies(bash("touch b"))
    sayso.cli("run", "--mode", "contained", "--project", ".", "-p", "Go on.")
    assert (sayso.folder / "b").exists()


def test_sayso_approvals_turns_the_mode_on(sayso):
    run = sayso.send(sayso.chat_with(), bash("touch a"), bash("touch b"))
    words = ["approvals", "allow", sayso.card(run)["id"], "--contained", "project"]
    command = Forked([*words, "--server", sayso.url], sayso.env, sayso.root, sayso.root / "said")
    assert command.wait(60) == 0
    assert sayso.statuses(run) == ["succeeded"] * 2


def test_a_card_in_the_terminal_turns_the_mode_on(sayso):
    sayso.model.queue_replies(bash("touch a"), bash("touch b"))
    said = sayso.cli("run", "--project", ".", "--on-ask", "prompt", "-p", "Go on.", input="c\n")
    assert said.count("stop asking about commands that can be undone") == 1
    assert (sayso.folder / "b").exists()


@pytest.mark.parametrize(
    ("running", "chosen", "in_force", "loosens"),
    [
        ("standard", "contained", "standard", True),
        ("contained", "standard", "standard", False),
        ("contained", "plan", "plan", False),
        ("contained", "acceptEdits", "standard", True),
        ("acceptEdits", "contained", "standard", True),
        ("contained", "bypassPermissions", "contained", True),
    ],
)
def test_a_change_of_mode_never_loosens_the_active_run(running, chosen, in_force, loosens):
    before, after = Settings(mode=running), Settings(mode=chosen)
    assert apply_tightening(before, after, Mode.STANDARD).mode == in_force
    assert bool(find_loosening(before, after, {})) is loosens
