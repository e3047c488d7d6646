"""Adding and naming projects, and what the pages and the API say of their state."""

import json
import re

import pytest

from sayso.projects.labels import project_labels
from sayso.store.tables import Project
from support.teams import project_for, refusal
from support.waiting import eventually


def text_of(response):
    assert response.is_success, response.text
    return " ".join(re.sub(r"<[^>]+>", " ", response.text).split())


def trust(sayso, project):
    digest = sayso.api("GET", f"/projects/{project}/trust")["digest"]
    sayso.api("POST", f"/projects/{project}/trust", {"trusted": True, "digest": digest})


@pytest.mark.parametrize(
    ("projects", "labels"),
    [
        ([("app", "/a/app"), ("api", "/a/api")], ["app", "api"]),
        ([("app", "/a/app"), ("App", "/b/app")], ["app (a/app)", "App (b/app)"]),
        (
            [("app", "/h/a/src/app"), ("app", "/h/b/src/app"), ("app", "/app")],
            ["app (a/src/app)", "app (b/src/app)", "app (/app)"],
        ),
        ([("app", "/a/app"), ("app", "/a/app")], ["app (a/app)", "app (a/app #2)"]),
        (
            [("app", "/d/clones/0"), ("app", "/d/clones/1"), ("app (clone)", "/x")],
            ["app (clone #2)", "app (clone #3)", "app (clone)"],
        ),
    ],
)
def test_namesakes_get_distinct_labels(projects, labels):
    rows = [Project(id=str(n), name=name, path=path) for n, (name, path) in enumerate(projects)]
    assert list(project_labels(rows).values()) == labels


def test_a_label_reveals_no_project_that_the_user_cannot_see(sayso):
    dev = sayso.user("dev")
    for parent, members in (("work", ["dev"]), ("private", [])):
        (folder := sayso.root / parent / "app").mkdir(parents=True)
        project_for(sayso, folder, members=members)
    for path in ("/projects", "/rules"):
        assert "app (work/app)" in text_of(sayso.request("GET", path))
        assert "app (" not in text_of(dev.request("GET", path))


@pytest.mark.both_databases
def test_a_folder_is_added_only_once_however_it_is_written(sayso):
    first = sayso.request("POST", "/api/projects", {"path": str(sayso.folder), "name": "App"})
    assert first.status_code == 201
    (link := sayso.root / "link").symlink_to(sayso.folder)
    for path in (f"{sayso.folder}/", f"{sayso.folder}/../{sayso.folder.name}", str(link)):
        again = sayso.request("POST", "/api/projects", {"path": path})
        assert (again.status_code, again.json()) == (200, first.json())
        page = sayso.request("POST", "/projects", data={"path": path})
        assert (page.status_code, "already the project" in page.text) == (409, True)
    other_mode = {"path": str(link), "contained": True}
    assert refusal(sayso, "POST", "/projects", other_mode) == (409, "already_added")

    sayso.folder.rename(moved := sayso.root / "moved")
    state = text_of(sayso.request("GET", f"/projects/{first.json()['id']}/state"))
    assert ("no worker has its folder" if sayso.database_url else "no longer exists") in state
    sayso.folder.symlink_to(moved)
    sayso.api("POST", "/projects", {"path": str(moved)})
    assert sayso.items("/projects") == [first.json()]


def test_the_trust_report_says_what_changed_and_stores_no_credential(sayso):
    def write(allow, deny, token, script):
        hook = {"hooks": [{"type": "command", "command": "sh check.sh"}]}
        settings = {
            "permissions": {"allow": allow, "deny": deny},
            "hooks": {"Stop": [hook]},
            "mcpServers": {"db": {"command": "true", "env": {"TOKEN": token}}},
        }
        (sayso.folder / ".claude/settings.json").write_text(json.dumps(settings))
        (sayso.folder / "check.sh").write_text(script)

    def report():
        return sayso.api("GET", f"/projects/{project}/trust")

    (sayso.folder / ".claude").mkdir()
    write(["Bash(make *)"], ["Bash(rm *)"], "first-secret", "true")
    project = project_for(sayso)
    assert (report()["changed"], report()["differences"]) == (False, [])
    trust(sayso, project)
    assert "first-secret" not in str(sayso.sql("select * from project"))

    write(["Bash(make *)", "Bash(curl *)"], [], "second-secret", "false")
    assert [(d["change"], d["kind"], d["name"], d["fields"]) for d in report()["differences"]] == [
        ("changed", "file", ".claude/settings.json", []),
        ("added", "allow", "Bash(curl *)", []),
        ("changed", "mcp_server", "db", ["env"]),
        ("changed", "named_file", "check.sh", []),
        ("removed", "deny", "Bash(rm *)", []),
    ]
    page = text_of(sayso.request("GET", f"/projects/{project}/trust"))
    assert "allow Bash(make *) allow Bash(curl *) new" in page
    assert "check.sh changed" in page
    printed = sayso.cli("trust", str(sayso.folder), input="n\n")
    assert "The deny rule `Bash(rm *)` in .claude/settings.json was removed." in printed

    sayso.sql("update project set trusted_outline = null")
    assert "has no record" in text_of(sayso.request("GET", f"/projects/{project}/trust"))
    trust(sayso, project)
    assert (report()["changed"], report()["differences"]) == (False, [])


def test_a_projects_servers_have_a_state_and_looking_starts_none(sayso, notes):
    def servers(user=sayso):
        return {each["name"]: each for each in user.items(f"/mcp/servers?project_id={project}")}

    def states():
        return [each["state"] for each in servers().values()]

    python, *args = notes.entry()["command"]
    entries = {
        "notes": {"command": python, "args": args},
        "gone": {"command": "/no/such/program"},
        "taken": {"command": "true"},
    }
    sayso.use_mcp({"name": "taken", "command": ["true"], "enabled": False})
    (sayso.folder / ".mcp.json").write_text(json.dumps({"mcpServers": entries}))
    dev, stranger = sayso.user("dev"), sayso.user("stranger")
    project = project_for(sayso, members=["dev"])
    start = {"data": {"server": "notes"}}
    assert states() == ["not_trusted", "not_trusted", "disabled"]
    assert "same name" in servers()["taken"]["warnings"][0]
    assert sayso.request("POST", f"/projects/{project}/mcp/reconnect", **start).status_code == 404

    trust(sayso, project)
    assert "notes not started" in text_of(sayso.request("GET", f"/projects/{project}/state"))
    assert dev.request("POST", f"/projects/{project}/mcp/reconnect", **start).status_code == 403
    assert (states(), notes.logged("pid")) == (["not_started", "not_started", "disabled"], [])

    assert sayso.request("POST", f"/projects/{project}/mcp/reconnect", **start).is_success
    eventually(lambda: states() == ["connected", "failed", "disabled"])
    assert len(servers()["notes"]["tools"]) == 3
    assert "/no/such/program" in servers()["gone"]["last_error"]
    assert (servers(dev)["notes"]["tools"], servers(dev)["gone"]["last_error"]) == ([], None)
    assert refusal(stranger, "GET", f"/mcp/servers?project_id={project}")[0] == 404
