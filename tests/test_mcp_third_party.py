"""Servers that other people wrote."""

import json
import sys
from pathlib import Path

import pytest

from support.model import use
from support.repositories import git, with_remote
from support.waiting import require_program, skip_as_missing

EVERYTHING = Path(__file__).parent / "support/npm/node_modules/.bin/mcp-server-everything"


def from_pypi(name):
    return {"name": name, "command": str(Path(sys.executable).with_name(f"mcp-server-{name}"))}


@pytest.fixture
def everything(sayso):
    require_program("node")
    if not EVERYTHING.exists():
        skip_as_missing("server-everything (npm install --prefix tests/support/npm)")
    pasted = {"mcpServers": {"all": {"command": str(EVERYTHING), "args": ["stdio"]}}}
    sayso.configure(json.dumps(pasted, indent="\t"), "mcp.yaml")
    return sayso.mcp("all")


def test_git_and_time(sayso):
    with_remote(sayso.folder)
    sayso.use_mcp(from_pypi("git"), {**from_pypi("time"), "policy": "auto"})
    sayso.mcp("git"), sayso.mcp("time")
    clock = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    branch = use("mcp__git__git_create_branch", repo_path=str(sayso.folder), branch_name="made")
    run = sayso.send(sayso.chat(), [use("mcp__time__convert_time", **clock), branch])

    sayso.card(run)
    assert git(sayso.folder, "branch", "--list", "made") == ""
    sayso.answer(run)
    assert "T21:00:00+09:00" in sayso.wait_for_run(run)["tool_calls"][0]["result"]
    assert git(sayso.folder, "branch", "--list", "made") == "made"


def test_everything_gives_text_images_and_structure(sayso, model, everything):
    assert sayso.call(use("mcp__all__echo", message="hi"))["result"] == "Echo: hi"
    weather = sayso.call(use("mcp__all__get-structured-content", location="Chicago"))
    assert "temperature" in json.loads(weather["result"])
    sayso.call(use("mcp__all__get-tiny-image"))
    assert model.results()[0]["content"][1]["source"]["media_type"] == "image/png"


def test_everything_asks_with_a_form(sayso, everything):
    name = "mcp__all__trigger-elicitation-request"
    chat = sayso.chat(**{name: "auto"})
    run = sayso.send(chat, use(name))
    assert sayso.question(run)["server"] == "all"
    assert "Submit" in sayso.request("GET", f"/conversations/{chat}").text
    sayso.reply(run, {"name": "Some Name", "integer": 7})
    assert "Some Name" in sayso.wait_for_run(run)["tool_calls"][0]["result"]
