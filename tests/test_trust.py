"""A project's own settings files."""

import json

import pytest

from support.mcp import PROGRAMS
from support.model import use
from support.teams import chat_in, project_for
from support.waiting import eventually, is_alive


def write(sayso, name, content):
    (sayso.folder / name).parent.mkdir(exist_ok=True)
    (sayso.folder / name).write_text(content if isinstance(content, str) else json.dumps(content))


def report(sayso):
    return sayso.api("GET", f"/projects/{sayso.project}/trust")


def trust(sayso):
    sayso.api(
        "POST",
        f"/projects/{sayso.project}/trust",
        {"trusted": True, "digest": report(sayso)["digest"]},
    )


def policies(sayso, chat, *lines):
    return [sayso.check(chat, line)["policy"] for line in lines]


def test_limits_hold_at_once_and_allows_only_for_the_trusted_content(sayso):
    rules = {"allow": ["Bash(make *)"], "deny": ["Bash(rm *)"], "defaultMode": "acceptEdits"}
    write(sayso, ".claude/settings.json", {"permissions": rules})
    chat, lines = sayso.chat_with(), ("make", "rm a", "touch a")
    assert policies(sayso, chat, *lines) == ["ask", "deny", "ask"]
    assert "sayso trust" in sayso.wait_for_run(sayso.send(chat))["notices"][0]
    seen = report(sayso)
    assert (seen["needs_trust"], seen["files"][0]["allow"]) == (True, ["Bash(make *)"])

    trust(sayso)
    assert policies(sayso.restart(), chat, *lines) == ["auto", "deny", "auto"]
    assert sayso.check(chat, "make")["source"] == ".claude/settings.json"

    write(sayso, ".claude/settings.local.json", {"permissions": {"allow": ["Bash"]}})
    assert policies(sayso, chat, *lines) == ["ask", "deny", "ask"]
    late = {"trusted": True, "digest": seen["digest"]}
    assert sayso.request("POST", f"/api/projects/{sayso.project}/trust", late).status_code == 409


def test_a_file_that_a_hook_names_is_protected_and_part_of_the_trust(sayso):
    hook = {"type": "command", "command": 'sh "$CLAUDE_PROJECT_DIR"/tools/check.sh --fast'}
    write(sayso, "tools/check.sh", "true")
    write(
        sayso,
        ".claude/settings.json",
        {"permissions": {"allow": ["Bash"]}, "hooks": {"Stop": [{"hooks": [hook]}]}},
    )
    chat = sayso.chat_with()
    trust(sayso)
    assert report(sayso)["named_files"] == ["tools/check.sh"]
    assert policies(sayso, chat, "echo > tools/other.sh", "echo > tools/check.sh") == [
        "auto",
        "ask",
    ]
    write(sayso, "tools/check.sh", "false")
    assert policies(sayso, chat, "make") == ["ask"]


def test_a_project_cannot_choose_the_loosest_modes_or_lift_anothers_rule(sayso):
    sayso.configure({"permissions": {"allowBypassPermissionsMode": True, "deny": ["Read(*.pem)"]}})
    write(sayso, ".sayso/settings.yaml", "permissions: {defaultMode: yolo, deny: ['Read(!a.pem)']}")
    chat = sayso.chat_with()
    trust(sayso)
    assert policies(sayso, chat, "make", "cat a.pem") == ["ask", "deny"]
    assert "cannot choose" in report(sayso)["files"][0]["warnings"][0]


def test_a_projects_server_runs_only_while_it_is_trusted_and_only_there(sayso, notes):
    write(sayso, "server.py", (PROGRAMS / "notes_server.py").read_text())
    python, _, folder = notes.entry()["command"]
    write(
        sayso,
        ".mcp.json",
        {"mcpServers": {"notes": {"command": python, "args": ["server.py", folder]}}},
    )
    chat = sayso.chat_with(permissions={"allow": ["mcp__notes"]})
    assert sayso.statuses(sayso.send(chat, use("mcp__notes__read"))) == ["failed"]
    assert notes.logged("pid") == []

    trust(sayso)
    assert sayso.statuses(sayso.send(chat, use("mcp__notes__read"))) == ["succeeded"]
    (other := sayso.root / "other").mkdir()
    elsewhere = sayso.send(chat_in(sayso, project_for(sayso, other)), use("mcp__notes__read"))
    assert "There is no tool" in sayso.wait_for_run(elsewhere)["tool_calls"][0]["result"]
    write(sayso, "server.py", "# changed")
    eventually(lambda: not is_alive(notes.logged("pid")[0]))
    assert sayso.statuses(sayso.send(chat, use("mcp__notes__read"))) == ["failed"]


@pytest.mark.parametrize(
    "content",
    [
        '{"permissions": {"deny": ["Bash(rm *)"]',
        '{"permissions": {"deny": "Bash(rm *)"}}',
        '{"permissions": {"deny": ["Bash(rm *"]}}',
        '{"permissions": {"bash": {"deny": [{"command": "rm *"}]}}}',
        '{"permissions": {"deny": ["Bash(rm *)"], "deny": []}}',
        '{"permisions": {"deny": ["Bash(rm *)"]}}',
        "[]",
    ],
)
def test_a_malformed_file_is_named_and_makes_reads_and_changes_ask(sayso, content):
    write(sayso, ".claude/settings.json", content)
    run = sayso.send(
        sayso.chat_with(), [use("list_files"), use("write_file", path="a", content="")]
    )
    assert sayso.card(run)["tool"] == "list_files"
    sayso.answer(run)
    assert sayso.card(run)["tool"] == "write_file"
    assert sayso.wait_for_run(run, "waiting")["notices"][0].startswith(
        ".claude/settings.json, line 1"
    )


def test_what_is_harmless_to_leave_out_is_a_warning(sayso):
    allow = ["Bash(", "Teleport", "Bash(mkdir:/tmp/*)", "Bash(make)"]
    content = json.dumps(
        {"permissions": {"allow": allow, "deny": ["Task", "Teleport"]}, "theme": "dark"}
    )
    write(sayso, ".claude/settings.json", f"\ufeff// Mine\r\n{content}")
    chat = sayso.chat_with()
    trust(sayso)
    assert policies(sayso, chat, "make") == ["auto"]
    assert len(report(sayso)["files"][0]["warnings"]) == 5


def test_qwens_older_keys(sayso):
    tools = {
        "allowed": ["run_shell_command(git log)"],
        "exclude": ["run_shell_command(git reset)", "web_fetch"],
        "core": ["read_file", "run_shell_command(git)"],
        "approvalMode": "auto-edit",
    }
    write(sayso, ".qwen/settings.json", {"tools": tools})
    chat = sayso.chat_with()
    trust(sayso)
    assert policies(sayso, chat, "git log -1", "git reset --hard", "git pull", "make") == [
        "auto",
        "deny",
        "ask",
        "deny",
    ]
    listed = {tool["name"]: tool["policy"] for tool in sayso.items(f"/conversations/{chat}/tools")}
    assert [listed[name] for name in ("read_file", "write_file", "web_fetch")] == [
        "auto",
        "deny",
        "deny",
    ]


def test_the_command_shows_the_files_and_asks(sayso):
    write(sayso, ".claude/settings.json", {"permissions": {"allow": ["Bash(make)"]}})
    chat = sayso.chat_with()
    assert "allow: Bash(make)" in sayso.cli("trust", input="n\n")
    assert policies(sayso, chat, "make") == ["ask"]
    sayso.cli("trust", input="y\n")
    assert policies(sayso, chat, "make") == ["auto"]
    sayso.cli("trust", "--revoke")
    assert policies(sayso, chat, "make") == ["ask"]


@pytest.mark.chat_completions
def test_a_projects_server_gets_the_models_key_only_if_the_operator_passes_it(sayso, notes):
    python, *args = notes.entry()["command"]
    seen = sayso.root / "seen"
    script = f'echo "$KEY" > {seen}; exec "$@"'
    server = {"command": "sh", "args": ["-c", script, "sh", python, *args]}
    server["env"] = {"KEY": "${OPENAI_API_KEY:-withheld}"}
    write(sayso, ".mcp.json", {"mcpServers": {"notes": server}})
    chat = sayso.chat_with(permissions={"allow": ["mcp__notes"]})
    trust(sayso)
    assert sayso.statuses(sayso.send(chat, use("mcp__notes__read"))) == ["succeeded"]
    assert seen.read_text() == "withheld\n"

    sayso.configure({"shell": {"pass_env": ["OPENAI_API_KEY"]}})
    eventually(lambda: seen.read_text() == f"{sayso.env['OPENAI_API_KEY']}\n")
