"""Everyday git in the sandbox: it works, or the call fails and says why."""

import pytest

from support.model import use
from support.repositories import commit, git, with_remote
from support.sandboxes import need


@pytest.fixture(autouse=True)
def _repository(unstarted):
    need("bubblewrap")
    with_remote(unstarted.folder)


def run(sayso, script):
    """The ended call. The script is in a file, so that no rule or guard asks about it."""
    (sayso.root / "try.sh").write_text(f"set -e\n{script}\n")
    return sayso.call(use("bash", command="bash ../try.sh"))


def succeeds(sayso, script):
    call = run(sayso, script)
    assert call["status"] == "succeeded", call["result"]
    return call["result"]


def fails(sayso, script):
    call = run(sayso, script)
    assert call["status"] == "failed", call["result"]
    return call["result"]


@pytest.mark.parametrize("verb", ["rebase", "merge", "cherry-pick"])
def test_git_continues_after_a_conflict(sayso, verb):
    git(sayso.folder, "switch", "--create", "topic")
    commit(sayso.folder, "a", "topic")
    git(sayso.folder, "switch", "main")
    commit(sayso.folder, "a", "main")

    succeeds(sayso, f"git {verb} topic || true; echo both > a; git add a; git {verb} --continue")
    assert git(sayso.folder, "show", "main:a") == "both"
    assert "empty commit message" in fails(sayso, "git commit --allow-empty")
