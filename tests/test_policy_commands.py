"""sayso policy check and test, doctor and import. None needs a server."""

import json

import pytest
import yaml

from support.model import ErrorResponse


def put(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(content))


def test_check_explains_each_part(unstarted):
    put(unstarted.folder / ".claude/settings.json", {"permissions": {"allow": ["Bash(make *)"]}})
    assert unstarted.cli(
        "policy", "check", "bash", "make a && npm test", "--trust"
    ).splitlines() == [
        "ask",
        "  auto  make a",
        "        The rule `Bash(make *)` in .claude/settings.json allows it.",
        "  ask   npm test",
        "        `bash` asks by default.",
        "To allow it: Bash(npm test *)",
        "  Allows `npm test` followed by any arguments and options, or by none.",
        f"No saved rules apply, because Sayso has no database for {unstarted.data} yet.",
    ]
    printed = unstarted.cli("policy", "check", "Edit", "a.py", "--mode", "plan", "--json")
    assert json.loads(printed)["policy"] == "deny"


def test_a_file_of_expected_verdicts_fails_on_a_mismatch(unstarted):
    put(unstarted.folder / ".claude/settings.json", {"permissions": {"allow": ["Bash(make *)"]}})
    cases = "- {command: make, expect: auto}\n- {tool: read_file, arguments: .env, expect: deny}\n"
    (unstarted.folder / "cases.yaml").write_text(cases)
    printed = unstarted.cli("policy", "test", "--cases", "cases.yaml", code=1)
    assert printed.startswith("cases.yaml, line 2: expected deny, got ask.")
    passed = unstarted.cli("policy", "test", "--cases", "cases.yaml", "--deny", "Read(.env)")
    assert passed == "2 passed, 0 failed\n"


@pytest.mark.sqlite_only
def test_doctor_reports_rules_and_services(unstarted, model, notes):
    rules = {
        "allow": ["Bash(git push origin *)", "Bash(mkdir:/tmp/*)"],
        "deny": ["Bash(git push *)"],
    }
    unstarted.use_mcp(notes.entry()).configure({"permissions": rules})
    unstarted.copy_migrated_database()
    healthy = unstarted.cli("doctor")
    for words in (
        "sayso.yaml: 3 rules",
        "can never match",
        "is shadowed by",
        "sayso.db: ok",
        "answers",
        "3 tools",
    ):
        assert words in healthy

    put(unstarted.folder / ".qwen/settings.json", {"permissions": {"deny": ["Bash(rm"]}})
    model.queue_replies(ErrorResponse(401))
    sick = unstarted.use_mcp({"name": "gone", "command": "no-such"}).cli(
        "doctor", "--project", ".", code=1
    )
    for words in (
        "`Bash(rm` is not a rule",
        "did not accept the API key",
        "`no-such` was not found",
    ):
        assert words in sick


def test_import_merges_keeps_comments_and_lists_what_it_left_out(unstarted):
    rules = {
        "allow": ["Bash(make *)", "Teleport"],
        "deny": ["Read(*.pem)", "Read(!a.pem)"],
        "defaultMode": "yolo",
    }
    servers = {
        "time": {"command": "run", "env": {"A": "${HOME}"}},
        "odd": {"command": "${input:x}"},
    }
    put(unstarted.home / ".claude/settings.json", {"permissions": rules, "hooks": {"Stop": []}})
    put(unstarted.home / ".claude.json", {"mcpServers": servers})
    put(unstarted.home / ".qwen/settings.json", {"tools": {"exclude": ["run_shell_command(rm)"]}})
    before = "# Mine\npermissions:\n  deny: [Read(a.*)]  # keep\n"
    unstarted.configure(before)
    unstarted.configure("# None yet\n", "mcp.yaml")
    settings, mcp = unstarted.config / "sayso.yaml", unstarted.config / "mcp.yaml"

    unstarted.cli("import", "--dry-run")
    assert settings.read_text() == before
    left_out = unstarted.cli("import").partition("Left out:")[2]
    assert all(word in left_out for word in ("Teleport", "hooks", "bypassPermissions", "`odd`"))
    assert yaml.safe_load(settings.read_text())["permissions"] == {
        "allow": ["Bash(make *)"],
        "deny": ["run_shell_command(rm *)", "Read(*.pem)", "Read(!a.pem)", "Read(a.*)"],
    }
    assert "# keep" in settings.read_text()
    assert mcp.read_text().startswith("# None yet")
    assert yaml.safe_load(mcp.read_text()) == {"servers": [{"name": "time", **servers["time"]}]}
    assert unstarted.cli("import").startswith("Copied:\n  nothing")


def test_import_allows_nothing_until_the_sandboxs_limits_are_in_place(unstarted):
    sandbox = {"filesystem": {"denyRead": ["~/private"]}}
    theirs = {"permissions": {"allow": ["Bash(make *)"]}, "sandbox": sandbox}
    put(unstarted.home / ".claude/settings.json", theirs)
    copied, _, left_out = unstarted.cli("import").partition("Left out:")
    assert ("make" in copied, "~/private" in left_out) == (False, True)

    unstarted.configure({"sandbox": sandbox})
    assert "allow: Bash(make *)" in unstarted.cli("import")
