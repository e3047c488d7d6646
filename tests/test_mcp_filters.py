"""The keys by which Claude Code's and Qwen Code's settings switch MCP servers off."""

import json

import pytest

from support.mcp import NotesServer
from support.sandboxes import put


@pytest.fixture
def servers(tmp_path):
    for name in ("kept", "dropped"):
        (tmp_path / name).mkdir()
    return {name: NotesServer(tmp_path / name) for name in ("kept", "dropped")}


def block(servers):
    commands = {name: notes.entry()["command"] for name, notes in servers.items()}
    return {"mcpServers": {name: {"command": command} for name, command in commands.items()}}


def offered_servers(sayso, model, files):
    for name, content in files.items():
        put(sayso.folder / name, json.dumps(content))
    chat = sayso.chat_with()
    path = f"/projects/{sayso.project}/trust"
    sayso.api("POST", path, {"trusted": True, "digest": sayso.api("GET", path)["digest"]})
    sayso.wait_for_run(sayso.send(chat))
    names = (tool["name"] for tool in model.requests[-1]["tools"])
    return {name.split("__")[1] for name in names if name.startswith("mcp__")}


@pytest.mark.parametrize(
    ("name", "keys", "servers_file"),
    [
        (".claude/settings.json", {"disabledMcpjsonServers": ["dropped"]}, ".mcp.json"),
        (".claude/settings.local.json", {"disabledMcpjsonServers": ["dropped"]}, ".mcp.json"),
        (".qwen/settings.json", {"mcp": {"excluded": ["dropped"]}}, ".qwen/settings.json"),
        (".qwen/settings.json", {"mcp": {"excluded": ["*opp??"]}}, ".qwen/settings.local.json"),
        (".qwen/settings.json", {"mcp": {"allowed": ["kept"]}}, ".mcp.json"),
    ],
)
def test_a_server_that_is_switched_off_never_starts(
    sayso, model, servers, name, keys, servers_file
):
    files = {servers_file: block(servers)}
    files[name] = files.get(name, {}) | keys
    assert offered_servers(sayso, model, files) == {"kept"}
    assert servers["dropped"].logged("pid") == []
    assert list(sayso.api("GET", f"/projects/{sayso.project}/trust")["mcp_servers"]) == ["kept"]


def test_a_list_that_cannot_be_understood_switches_every_server_off(sayso, model, servers):
    files = {".mcp.json": block(servers), ".claude/settings.json": {"disabledMcpjsonServers": "x"}}
    assert offered_servers(sayso, model, files) == set()
    warnings = sayso.api("GET", f"/projects/{sayso.project}/trust")["files"][0]["warnings"]
    assert "`disabledMcpjsonServers` is not a list of names, so every MCP server" in warnings[0]
    assert len(warnings) == 1


def test_a_settings_file_that_cannot_be_read_switches_every_server_off(sayso, model, servers):
    put(sayso.folder / ".claude/settings.json", '{"disabledMcpjsonServers": ["dropped"]')
    assert offered_servers(sayso, model, {".mcp.json": block(servers)}) == set()


def test_an_import_keeps_an_excluded_server_switched_off(sayso, servers):
    settings = block(servers) | {"mcp": {"excluded": ["dropped"]}}
    put(sayso.home / ".qwen/settings.json", json.dumps(settings))
    assert "dropped, switched off" in sayso.cli("import")
    assert sayso.mcp("kept")["tools"]
    assert sayso.mcp("dropped", "disabled")["tools"] == []
    assert servers["dropped"].logged("pid") == []
