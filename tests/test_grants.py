"""A user reaches git hosts and MCP servers only where an administrator has granted them."""

import json

import pytest

from support.git_host import GitHost
from support.model import text, use
from support.teams import chat_in, project_for, refusal
from support.waiting import eventually

NOT_GRANTED = (403, "not_granted")


@pytest.fixture
def host(tmp_path):
    host = GitHost(tmp_path / "host")
    yield host
    host.close()


@pytest.fixture
def other_host(tmp_path):
    host = GitHost(tmp_path / "other-host")
    yield host
    host.close()


def grant(sayso, kind, target):
    return sayso.api("POST", "/users/dev/grants", {"kind": kind, "target": str(target)})


def revoke(sayso, kind, target):
    sayso.api("DELETE", "/users/dev/grants", params={"kind": kind, "target": target})


def clone(user, address):
    return refusal(user, "POST", "/projects", {"repo_url": str(address)})


def offered(request):
    return {tool["name"] for tool in request["tools"] if tool["name"].startswith("mcp__")}


@pytest.mark.both_databases
def test_grants_are_added_listed_audited_and_revoked(sayso, notes):
    dev = sayso.use_mcp(notes.entry()).user("dev")
    grant(sayso, "git", "https://bot:made-up-password@Example.com/acme/app.git")
    grant(sayso, "git", "git@example.com:acme/app")
    expected = {"is_admin": False, "git": ["example.com/acme/app"], "mcp": ["notes"]}
    assert grant(sayso, "mcp", "notes") == sayso.api("GET", "/users/dev/grants") == expected

    everything = {"kind": "git", "target": "*"}
    assert refusal(dev, "POST", "/users/dev/grants", everything) == (403, "not_admin")
    revoke(sayso, "git", "https://example.com/acme/app")
    assert sayso.api("GET", "/users/dev/grants") == expected | {"git": []}
    log = sayso.items("/audit")
    assert [entry["reason"] for entry in log if "access to" in entry["reason"]] == [
        "dev was granted git access to `example.com/acme/app`.",
        "dev was granted mcp access to `notes`.",
        "dev lost git access to `example.com/acme/app`.",
    ]
    assert "made-up-password" not in str(log)

    sayso.api("DELETE", "/users/dev")
    sayso.user("dev")
    assert sayso.api("GET", "/users/dev/grants")["mcp"] == []


def test_a_mistaken_grant_names_its_cause(sayso, notes):
    sayso.use_mcp(notes.entry()).user("dev")
    sayso.user("lead", admin=True)
    for name, kind, target, cause in (
        ("dev", "mcp", "ntoes", "did you mean `notes`"),
        ("dev", "git", "*.example.com", "is not a host"),
        ("dev", "git", "example.com/acme/../other", "is not a host"),
        ("dev", "git", "~/git", "is not a host"),
        ("dev", "svn", "example.com", "kind"),
        ("dve", "git", "example.com", "There is no user"),
        ("lead", "git", "example.com", "needs no grants"),
    ):
        body = {"kind": kind, "target": target}
        response = sayso.request("POST", f"/api/users/{name}/grants", body)
        assert response.is_client_error
        assert cause in response.json()["detail"]
    assert sayso.sql("SELECT * FROM user_grant") == []
    missing = "/users/dev/grants?kind=git&target=example.com"
    assert refusal(sayso, "DELETE", missing) == (404, "not_found")


def test_the_command_line_changes_all_of_the_grants_or_none(sayso, notes):
    sayso.use_mcp(notes.entry()).user("dev")
    assert "Give --git or --mcp" in sayso.cli("users", "grant", "dev", code=2)
    sayso.cli("users", "grant", "dev", "--git", "example.com", "--mcp", "missing", code=1)
    assert sayso.cli("users", "grants", "dev") == "dev has no grants.\n"

    said = sayso.cli("users", "grant", "dev", "--git", "example.com/acme/*", "--mcp", "notes")
    assert said == "git  example.com/acme\nmcp  notes\n"
    sayso.cli("users", "revoke", "dev", "--git", "example.com/acme", "--mcp", "missing", code=1)
    assert sayso.cli("users", "revoke", "dev", "--mcp", "notes") == "git  example.com/acme\n"


def test_a_user_clones_only_what_is_granted(sayso, host):
    dev, app, secret = sayso.user("dev"), host.add("acme/app"), host.add("acme-private/app")
    detail = dev.request("POST", "/api/projects", {"repo_url": app}).json()["detail"]
    assert f"sayso users grant dev --git {host.name}/acme/app" in detail

    grant(sayso, "git", f"{host.name}/acme")
    for address in (
        secret,
        f"{host.url}/acme/../acme-private/app.git",
        f"{host.url}/acme/%2e%2e/acme-private/app.git",
        f"{host.url}/acme/app.git?/../../acme-private/app.git",
        host.folder("acme/app"),
        f"file://{host.folder('acme/app')}",
        "ext::true",
    ):
        assert clone(dev, address) == NOT_GRANTED, address
    assert host.requested == []

    project = dev.api("POST", "/projects", {"repo_url": app})
    assert (sayso.data / "clones" / project["id"] / "README.md").read_text() == "# acme/app\n"
    assert clone(sayso, secret) == (201, None)
    revoke(sayso, "git", f"{host.name}/acme")
    assert clone(dev, app) == NOT_GRANTED


def test_a_granted_repository_cannot_lead_a_clone_to_another_host(sayso, host, other_host):
    dev, secret = sayso.user("dev"), other_host.add("secret")
    grant(sayso, "git", host.name)
    host.redirects["/moved.git"] = secret
    assert clone(dev, f"{host.url}/moved.git") == (400, "clone_failed")
    with_lfs = host.add("lfs", {".lfsconfig": f"[lfs]\nurl = {secret}/info/lfs\n"})
    assert clone(dev, with_lfs) == NOT_GRANTED
    assert (other_host.requested, [*(sayso.data / "clones").iterdir()]) == ([], [])

    grant(sayso, "git", secret + "/info/lfs")
    assert clone(dev, with_lfs) == (201, None)
    assert clone(sayso, f"{host.url}/moved.git") == (201, None)


def test_a_folders_grant_covers_neither_its_links_nor_projects(sayso, host):
    dev, _, _ = sayso.user("dev"), host.add("team/app"), host.add("secret")
    team = host.folder("team/app").parent
    (team / "link.git").symlink_to(host.folder("secret"))
    grant(sayso, "git", "*")
    assert clone(dev, team / "app.git") == NOT_GRANTED

    grant(sayso, "git", team)
    assert "hx-redirect" in dev.request("POST", "/projects", data={"path": f"{team}/app"}).headers
    assert clone(dev, team / "link.git") == clone(dev, team / "link") == NOT_GRANTED

    grant(sayso, "git", "/")
    assert clone(dev, team / "link.git") == (201, None)
    assert (
        clone(dev, sayso.api("POST", "/projects", {"repo_url": f"{team}/app"})["path"])
        == NOT_GRANTED
    )


def test_an_mcp_server_is_offered_and_called_only_once_granted(sayso, notes, model):
    dev = sayso.use_mcp(notes.entry(policy="auto")).user("dev")
    sayso.mcp("notes")
    chat = chat_in(dev, None, tool_policies={"mcp__notes__add": "auto"})
    [call] = dev.wait_for_run(dev.send(chat, use("mcp__notes__add")))["tool_calls"]
    assert "sayso users grant dev --mcp notes" in call["result"]
    assert (call["status"], offered(model.requests[-1]), notes.logged("call")) == (
        "failed",
        set(),
        [],
    )
    assert dev.items("/mcp/servers") == []
    assert "mcp__" not in str([tool["name"] for tool in dev.items(f"/conversations/{chat}/tools")])
    check = {"tool": "mcp__notes__add", "arguments": {}}
    assert refusal(dev, "POST", f"/conversations/{chat}/check", check) == (400, "not_granted")

    grant(sayso, "mcp", "notes")
    assert dev.statuses(dev.send(chat, use("mcp__notes__add"))) == ["succeeded"]
    assert "mcp__notes__add" in offered(model.requests[-1])
    assert (notes.logged("call"), len(dev.items("/mcp/servers"))) == (["add"], 1)


def test_a_grant_does_not_cover_a_server_whose_name_starts_the_same(sayso, notes):
    entries = notes.entry(policy="auto"), notes.entry(policy="auto", name="notes-private")
    dev = sayso.use_mcp(*entries).user("dev")
    grant(sayso, "mcp", "notes")
    run = dev.send(chat_in(dev, None), use("mcp__notes-private__drop"), use("mcp__notes__add"))
    assert (dev.statuses(run), notes.logged("call")) == (["failed", "succeeded"], ["add"])


def test_revoking_a_server_beats_a_waiting_card(sayso, notes):
    dev = sayso.use_mcp(notes.entry()).user("dev")
    grant(sayso, "mcp", "*")
    dev.card(run := dev.send(chat_in(dev, None), use("mcp__notes__add")))
    revoke(sayso, "mcp", "*")
    dev.answer(run)
    assert (dev.statuses(run), notes.logged("call")) == (["failed"], [])


def test_revoking_a_server_stops_a_call_that_waits_for_it_to_start(sayso, notes, model):
    dev = sayso.use_mcp(notes.entry(policy="auto")).user("dev")
    grant(sayso, "mcp", "notes")
    sayso.mcp("notes")
    run = dev.send(chat_in(dev, None), reply := model.held(use("mcp__notes__add")))
    eventually(lambda: model.requests)

    (notes.folder / "wait").touch()
    sayso.use_mcp(notes.entry("restarted", policy="auto"))
    eventually(lambda: len(notes.logged("pid")) == 2)
    reply.hold.set()
    eventually(lambda: dev.api("GET", f"/runs/{run}")["tool_calls"])
    revoke(sayso, "mcp", "notes")
    (notes.folder / "wait").unlink()
    assert (dev.statuses(run), notes.logged("call")) == (["failed"], [])


def test_a_job_has_only_its_owners_grants(sayso, notes, model):
    sayso.configure({"jobs": {"dispatch": True}})
    dev = sayso.use_mcp(notes.entry(policy="auto")).user("dev")
    chat = chat_in(dev, None, tool_policies={"spawn_job": "auto"})
    turns = use("spawn_job", prompt="Add a note."), use("mcp__notes__add"), text("Tried.")
    assert dev.wait_for_run(dev.send(chat, *turns))["tool_calls"][0]["job_id"]
    assert (notes.logged("call"), [*filter(offered, model.requests)]) == ([], [])

    grant(sayso, "mcp", "notes")
    dev.wait_for_run(dev.send(chat, *turns))
    assert notes.logged("call") == ["add"]


def test_a_projects_own_server_needs_a_grant_that_names_the_project(sayso, notes):
    program, *arguments = notes.entry()["command"]
    servers = {"notes": {"command": program, "args": arguments}}
    (sayso.folder / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
    dev, project = sayso.user("dev"), project_for(sayso, members=["dev"])
    digest = sayso.api("GET", f"/projects/{project}/trust")["digest"]
    sayso.api("POST", f"/projects/{project}/trust", {"trusted": True, "digest": digest})
    chat = chat_in(dev, project, tool_policies={"mcp__notes__add": "auto"})
    [call] = dev.wait_for_run(dev.send(chat, use("mcp__notes__add")))["tool_calls"]
    assert (f"--mcp {project}/notes" in call["result"], notes.logged("call")) == (True, [])

    grant(sayso, "mcp", f"{project}/notes")
    assert dev.statuses(dev.send(chat, use("mcp__notes__add"))) == ["succeeded"]


def test_cluster_a_worker_applies_the_grants(cluster, notes, host):
    web, worker = cluster.ready(cluster.web(), cluster.worker())
    for member in (web, worker):
        member.use_mcp(notes.entry(policy="auto"))
    dev, app = web.user("dev"), host.add("app")
    chat = chat_in(dev, None)
    assert dev.statuses(dev.send(chat, use("mcp__notes__add"))) == ["failed"]
    assert (clone(dev, app), host.requested, notes.logged("call")) == (NOT_GRANTED, [], [])

    grant(web, "mcp", "notes")
    grant(web, "git", app)
    assert dev.statuses(dev.send(chat, use("mcp__notes__add"))) == ["succeeded"]
    assert clone(dev, app) == (201, None)
