"""A user's pushes and pull requests reach only the repositories that they have been granted."""

from contextlib import closing

import pytest

from support.forges import GitHub
from support.git_host import GitHost
from support.model import use
from support.repositories import branches, commit, git
from support.sandboxes import put
from support.teams import chat_in, project_for


@pytest.fixture
def host(unstarted):
    with closing(GitHost(unstarted.root / "host")) as host:
        host.add("other/app")
        git(unstarted.root, "clone", "--quiet", host.add("acme/app"), unstarted.folder)
        git(unstarted.folder, "config", "user.name", "Tests")
        git(unstarted.folder, "config", "user.email", "tests@example.com")
        git(unstarted.folder, "switch", "--create", "fix")
        commit(unstarted.folder)
        host.requested.clear()
        yield host


class Member:
    """A user who is no administrator, with a conversation in the project."""

    def __init__(self, sayso):
        self.sayso, self.user = sayso, sayso.user("dev")
        self.chat = chat_in(self.user, project_for(sayso, members=["dev"]))

    def grant(self, target):
        self.sayso.api("POST", "/users/dev/grants", {"kind": "git", "target": str(target)})

    def refusal(self, call=None):
        run = self.user.wait_for_run(self.user.send(self.chat, call or use("git_push")))
        assert run["tool_calls"][0]["status"] == "failed"
        return run["tool_calls"][0]["result"]

    def allow(self, call=None):
        self.user.answer(run := self.user.send(self.chat, call or use("git_push")))
        return self.user.wait_for_run(run)["tool_calls"][0]


@pytest.fixture
def dev(host, sayso):
    return Member(sayso)


def test_a_push_needs_a_grant(dev, host):
    assert f"sayso users grant dev --git {host.name}/acme/app" in dev.refusal()
    assert host.requested == []
    dev.grant(f"{host.name}/acme")
    assert dev.allow()["status"] == "succeeded"
    assert "fix" in branches(host.folder("acme/app"))


def test_every_address_of_the_remote_needs_one(dev, host, sayso):
    dev.grant(f"{host.name}/acme")
    git(sayso.folder, "remote", "set-url", "--add", "origin", f"{host.url}/other/app.git")
    assert f"has not been granted the git repository `{host.name}/other/app`" in dev.refusal()
    assert host.requested == []


def test_the_address_for_large_files_needs_one(dev, host, sayso):
    dev.grant(f"{host.name}/acme")
    put(sayso.folder / ".git/lfs/objects/aa/bb/aabb", "payload")
    git(sayso.folder, "config", "lfs.url", f"{host.url}/other/app.git/info/lfs")
    assert "has not been granted" in dev.refusal()
    assert host.requested == []


def test_the_repository_may_not_rewrite_addresses(dev, host, sayso):
    dev.grant(f"{host.name}/acme")
    git(sayso.folder, "config", f"url.{host.url}/other/.insteadOf", "short:")
    assert "rewrites addresses" in dev.refusal()


def test_a_redirect_is_followed_only_for_an_administrator(dev, host, sayso):
    dev.grant(f"{host.name}/acme")
    host.redirects["/acme/"] = f"{host.url}/other/"
    assert dev.allow()["status"] == "failed"
    assert [path for path in host.requested if path.startswith("/other/")] == []
    assert sayso.call(use("git_push"))["status"] == "succeeded"
    assert "fix" in branches(host.folder("other/app"))


def test_a_grant_revoked_while_the_card_waits_stops_the_push(dev, host, sayso):
    dev.grant(f"{host.name}/acme")
    dev.user.card(run := dev.user.send(dev.chat, use("git_push")))
    sayso.api("DELETE", f"/users/dev/grants?kind=git&target={host.name}/acme")
    dev.user.answer(run)
    assert "has not been granted" in dev.user.wait_for_run(run)["tool_calls"][0]["result"]
    assert host.requested == []


def test_a_folder_needs_one(dev, host, sayso):
    git(sayso.folder, "remote", "set-url", "origin", folder := host.folder("acme/app"))
    assert "has not been granted" in dev.refusal()
    dev.grant(folder)
    assert dev.allow()["status"] == "succeeded"


def test_a_pull_request_needs_one_for_the_forges_repository_too(host, unstarted):
    with closing(GitHub(host.folder("acme/app"))) as github:
        git(unstarted.folder, "remote", "set-url", "origin", github.address)
        git(unstarted.folder, "remote", "set-url", "--push", "origin", github.remote)
        unstarted.configure({"github": {"api_url": f"{github.server.url}/api/v3"}})
        unstarted.env["GITHUB_TOKEN"] = "forge-token"
        dev, call = Member(unstarted.start()), use("open_pr", title="Fix")

        dev.grant(github.remote)
        assert "`127.0.0.1/acme/app.js`" in dev.refusal(call)
        assert (github.pulls, list(branches(github.remote))) == ([], ["main"])
        dev.grant("127.0.0.1/acme")
        assert dev.allow(call)["status"] == "succeeded"
        assert len(github.pulls) == 1
