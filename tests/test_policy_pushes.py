"""`git_push` rules, which name a remote, a branch and force."""

from contextlib import closing

import pytest

from support.forges import GitHub
from support.model import use
from support.repositories import branches, commit, git, with_remote


@pytest.fixture
def remote(unstarted):
    remote = with_remote(unstarted.folder)
    git(unstarted.folder, "remote", "add", "mirror", remote)
    git(unstarted.folder, "branch", "other")
    unstarted.env["FORGE_TOKEN"] = "forge-token"
    return remote


def check(sayso, chat, tool="git_push", **arguments):
    return sayso.api("POST", f"/conversations/{chat}/check", {"tool": tool, "arguments": arguments})


def test_always_allowing_a_push_covers_only_that_remote_and_branch_unforced(remote, sayso):
    chat = sayso.chat_with()
    run = sayso.send(chat, use("git_push"))
    card = sayso.card(run)
    assert card["proposals"] == ["git_push(remote:origin, branch:main)"]
    assert card["proposal_descriptions"] == [
        "Allows pushing the branch `main` to the remote `origin`. A forced push still asks."
    ]
    sayso.answer(run, remember={"rule": card["proposals"], "scope": "project"})
    sayso.wait_for_run(run)

    head = commit(sayso.folder)
    assert sayso.statuses(sayso.send(chat, use("git_push"))) == ["succeeded"]
    assert branches(remote) == {"main": head}
    for arguments in ({"force": True}, {"branch": "other"}, {"remote": "mirror"}):
        assert check(sayso, chat, **arguments)["policy"] == "ask", arguments
    assert check(sayso, chat, force=True)["proposals"] == []

    git(sayso.folder, "switch", "other")
    assert check(sayso, chat)["policy"] == "ask"


@pytest.mark.parametrize(
    ("rules", "plain", "forced"),
    [
        ({"allow": ["git_push"]}, "auto", "ask"),
        ({"allow": ["git_push(*)"]}, "auto", "ask"),
        ({"allow": ["git_push(branch:ma*, force:true)"]}, "ask", "auto"),
        ({"allow": ["git_push(force:*)"]}, "auto", "auto"),
        ({"allow": ["git_push(force:*)"], "deny": ["git_push(force:true)"]}, "auto", "deny"),
        ({"deny": ["git_push(remote: origin , branch: refs/heads/main)"]}, "deny", "deny"),
        ({"deny": ["git_push(branch:other)"]}, "ask", "ask"),
    ],
)
def test_only_a_rule_that_names_force_allows_it(remote, sayso, rules, plain, forced):
    chat = sayso.chat_with(permissions=rules)
    assert check(sayso, chat)["policy"] == plain
    assert check(sayso, chat, force=True)["policy"] == forced


@pytest.mark.parametrize(
    "rule",
    [
        "git_push(brnach:main)",
        "git_push(force:yes)",
        "git_push(remote:origin branch:main)",
        "git_push(branch:main, branch:stable)",
        'git_push(branch:"main")',
        "git_push(main)",
    ],
)
def test_a_deny_that_could_never_match_is_refused(sayso, rule):
    body = {"settings": {"permissions": {"deny": [rule]}}}
    reply = sayso.request("POST", "/api/conversations", body)
    assert reply.status_code == 400
    assert "git_push(remote:origin, branch:main)" in reply.text


def test_the_push_that_opens_a_pull_request_is_held_to_them(remote, sayso):
    with closing(GitHub(remote)) as forge:
        git(sayso.folder, "remote", "set-url", "origin", forge.address)
        git(sayso.folder, "remote", "set-url", "--push", "origin", forge.remote)
        git(sayso.folder, "switch", "other")
        listed = {"url": forge.server.url, "kind": "github", "ssh_host": "example.com"}
        sayso.configure({"forges": [listed | {"token_env": "FORGE_TOKEN"}]})

        def verdict(**rules):
            return check(sayso, sayso.chat_with(permissions=rules), "open_pr", title="Fix")

        proposals = verdict()["proposals"]
        assert proposals == ["open_pr(remote:origin)", "git_push(remote:origin, branch:other)"]
        assert verdict(allow=proposals)["policy"] == "auto"
        assert verdict(allow=["open_pr", "git_push(branch:main)"])["policy"] == "ask"
        assert verdict(allow=proposals, deny=["git_push(branch:oth*)"])["policy"] == "deny"
