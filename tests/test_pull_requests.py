"""open_pr, against a stand-in for GitHub's REST API and a real remote."""

import json

import pytest

from support.loopback import Loopback
from support.model import use
from support.repositories import branches, commit, git, script, with_remote


def opened(sayso, **arguments):
    chat = sayso.chat(open_pr="auto", git_push="auto")
    return sayso.settled(sayso.send(chat, use("open_pr", **arguments)))["tool_calls"][0]


class GitHub:
    def __init__(self, remote):
        self.remote, self.pulls = remote, []
        self.server = Loopback(self.answer)

    def answer(self, exchange):
        if exchange.headers["authorization"] != "Bearer forge-token":
            return exchange.reply(401, {"message": "Bad credentials"})
        if (exchange.command, exchange.path) == ("GET", "/api/v3/repos/acme/app.js"):
            return exchange.reply(200, {"default_branch": "main"})
        if (exchange.command, exchange.path) != ("POST", "/api/v3/repos/acme/app.js/pulls"):
            return exchange.reply(404, {"message": "Not Found"})

        pull = json.loads(exchange.body)
        if pull in self.pulls or pull["head"] not in branches(self.remote):
            errors = [{"message": "A pull request already exists for acme:fix."}]
            return exchange.reply(422, {"message": "Validation Failed", "errors": errors})
        self.pulls.append(pull)
        return exchange.reply(201, {"number": 7, "html_url": "https://example.com/pull/7"})


@pytest.fixture
def github(unstarted):
    folder = unstarted.folder
    github = GitHub(with_remote(folder))
    git(folder, "remote", "set-url", "origin", "git@example.com:acme/app.js.git")
    git(folder, "remote", "set-url", "--push", "origin", github.remote)
    git(folder, "switch", "--create", "fix")
    commit(folder)
    unstarted.configure({"github": {"api_url": f"{github.server.url}/api/v3"}})
    unstarted.env["GITHUB_TOKEN"] = "forge-token"
    yield github
    github.server.close()


def test_one_card_pushes_the_branch_and_opens_the_pull_request(github, sayso):
    (sayso.folder / "unsaved.txt").touch()
    run = sayso.send(sayso.chat(), use("open_pr", title="Fix", body="Why", draft=True))
    assert sayso.card(run)["preview"]["facts"]["Push"] == "The branch is pushed first."
    assert (github.pulls, branches(github.remote)) == ([], {})

    sayso.answer(run)
    assert sayso.settled(run)["tool_calls"][0]["result"].endswith("7: https://example.com/pull/7")
    assert github.pulls == [
        {"title": "Fix", "body": "Why", "draft": True, "head": "fix", "base": "main"}
    ]
    assert git(sayso.folder, "status", "--short") == "?? unsaved.txt"


def test_githubs_refusal_is_passed_on(github, sayso):
    opened(sayso, title="Fix")
    assert "already exists" in opened(sayso, title="Fix")["result"]


def test_the_token_can_come_from_gh(github, unstarted):
    del unstarted.env["GITHUB_TOKEN"]
    gh = script(unstarted.home / "bin/gh", "exit 1")
    unstarted.env["PATH"] = f"{gh.parent}:{unstarted.env['PATH']}"
    assert "There is no token" in opened(unstarted.start(), title="Fix")["result"]

    script(
        gh, f'[ "$*" = "auth token --hostname 127.0.0.1:{github.server.port}" ] && echo forge-token'
    )
    assert opened(unstarted, title="Fix")["status"] == "succeeded"


def test_a_bad_token_pushes_nothing(github, unstarted):
    unstarted.env["GH_TOKEN"] = "expired"
    assert "Bad credentials" in opened(unstarted.start(), title="Fix")["result"]
    assert branches(github.remote) == {}


def test_it_does_not_push_to_the_base_branch(github, sayso):
    assert "nothing was pushed" in opened(sayso, title="Fix", branch="main")["result"]
    assert branches(github.remote) == {}


def test_it_is_no_way_around_the_policy_for_pushing(github, sayso):
    run = sayso.send(sayso.chat(open_pr="auto"), use("open_pr", title="Fix"))
    assert "does the work of `git_push`" in sayso.card(run)["reason"]
    chat = sayso.chat(git_push="deny", open_pr="auto")
    assert sayso.statuses(sayso.send(chat, use("open_pr", title="Fix"))) == ["denied"]
    git(sayso.folder, "push", "origin", "fix")
    assert sayso.statuses(sayso.send(chat, use("open_pr", title="Fix"))) == ["succeeded"]


def test_a_remote_that_is_not_on_github_is_explained(github, sayso):
    sayso.configure("")
    run = sayso.settled(sayso.send(sayso.chat(), use("open_pr", title="Fix")))
    assert "is not a repository on GitHub" in run["tool_calls"][0]["result"]
