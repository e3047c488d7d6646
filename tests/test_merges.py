"""Merging a worktree's work into a branch of its project, and undoing that."""

import os
import subprocess

import pytest

from sayso.changes.merge import steps, switch
from support.merging import LINES, Task, commit_files, repository
from support.model import use
from support.repositories import git, script
from support.teams import chat_in, refusal, set_team
from support.undoing import tree, write
from support.waiting import eventually


@pytest.fixture
def task(sayso):
    sayso.project = repository(sayso)
    return Task.start(sayso, sayso.project, title="Fix the lines")


def state(folder):
    """The files, HEAD, and what is staged."""
    return tree(folder), git(folder, "rev-parse", "HEAD"), git(folder, "ls-files", "--stage")


def edited(number, text):
    return LINES.replace(f"line {number}\n", f"{text}\n")


@pytest.mark.both_databases
def test_two_tasks_are_merged_around_the_users_own_work_and_undone(sayso, task):
    other = Task.start(sayso, sayso.project)
    first = commit_files(task.folder, {"a.txt": edited(1, "first"), "new/deep/c.txt": "c\n"})
    commit_files(other.folder, {"a.txt": edited(10, "second")})
    write(sayso.folder, {"b.txt": "staged\n", "mine.txt": "untracked\n", "local.db": "ignored"})
    git(sayso.folder, "add", "b.txt")
    write(sayso.folder, {"b.txt": "edited since\n"})
    before, status = state(sayso.folder), git(sayso.folder, "status", "--short")

    plan = task.plan()
    assert (plan["into"], plan["is_fast_forward"], plan["commits"][0]["id"]) == (
        "main",
        True,
        first,
    )
    assert [(f["path"], f["change"]) for f in plan["files"]] == [
        ("a.txt", "modified"),
        ("new/deep/c.txt", "created"),
    ]
    assert "+first" in plan["diff"]["diff"]
    assert state(sayso.folder) == before

    merges = [task.merge(plan=plan["digest"]), other.merge()]
    assert (sayso.folder / "a.txt").read_text() == edited(1, "first").replace("line 10", "second")
    assert git(sayso.folder, "status", "--short") == status
    assert git(sayso.folder, "show", ":b.txt") == "staged"
    assert git(sayso.folder, "log", "-1", "--format=%an: %s") == (
        f"Tests: Merge branch '{other.branch}' into main"
    )
    git(sayso.folder, "fsck", "--strict")
    assert task.refused()["code"] == "nothing_to_merge"

    assert refusal(sayso, "POST", f"/merges/{merges[0]['id']}/revert") == (409, "merge_blocked")
    for merge in reversed(merges):
        assert sayso.api("POST", f"/merges/{merge['id']}/revert")["status"] == "undone"
    assert state(sayso.folder) == before
    decisions = [entry["decision"] for entry in sayso.items("/audit")]
    assert decisions[-4:] == ["merged", "merged", "reverted", "reverted"]


def test_uncommitted_work_is_committed_first_or_left_out(sayso, task):
    commit_files(task.folder, {"done.txt": "done\n"})
    write(task.folder, {"a.txt": edited(2, "line B"), "draft.txt": "draft\n", "x.db": "ignored"})
    (task.folder / "b.txt").unlink()
    assert task.plan()["uncommitted"] == ["a.txt", "b.txt", "draft.txt"]

    task.merge(with_uncommitted=False)
    assert (sayso.folder / "done.txt").exists()
    assert not (sayso.folder / "draft.txt").exists()

    task.merge()
    assert git(sayso.folder, "ls-files").split() == [".gitignore", "a.txt", "done.txt", "draft.txt"]
    assert (sayso.folder / "a.txt").read_text() == edited(2, "line B")
    assert git(task.folder, "log", "-1", "--format=%s") == "Fix the lines"
    assert git(task.folder, "status", "--short") == git(sayso.folder, "status", "--short") == ""


@pytest.mark.both_databases
def test_the_model_and_the_audit_log_hear_of_a_worktrees_life(sayso, task):
    sayso.sh("echo more >> a.txt", task.chat)
    commit = task.merge()["work_commit"]
    for _ in range(2):
        sayso.wait_for_run(sayso.send(task.chat))
    told = f"The uncommitted work was committed for it, as {commit[:12]}."
    assert str(sayso.model.requests[-1]["messages"]).count(told) == 1

    sayso.api("DELETE", f"/worktrees/{task.id}")
    entries = [each for each in sayso.items("/audit") if each["source"] == task.id]
    assert sorted(each["decision"] for each in entries) == ["worktree_created", "worktree_removed"]
    assert all(each["actor"] and task.branch in each["reason"] for each in entries)


def test_conflicts_are_explained_by_file_and_change_nothing(sayso, task):
    mine = {"a.txt": edited(3, "mine"), "b.txt": None, "c.txt": "mine\n", "logo.png": "\0mine"}
    commit_files(sayso.folder, mine | {"d": "a file\n"})
    theirs = {"a.txt": edited(3, "theirs"), "b.txt": edited(1, "x"), "c.txt": "theirs\n"}
    write(task.folder, theirs | {"logo.png": "\0theirs", "d/e": "in a folder\n"})
    before = state(sayso.folder), state(task.folder)

    conflicts = {each["path"]: each["explanation"] for each in task.plan()["conflicts"]}
    assert "directory in the way of d from main" in conflicts.pop("d")
    assert conflicts == {
        "a.txt": "Both this work and main changed the same lines.",
        "b.txt": "This work changed it, and main deleted it.",
        "c.txt": "Both this work and main created it, with different contents.",
        "logo.png": "Both this work and main changed this binary file.",
    }
    error = task.refused()
    assert error["code"] == "merge_conflict"
    assert "a.txt: Both this work and main changed the same lines." in error["detail"]
    assert (state(sayso.folder), state(task.folder)) == before


@pytest.mark.parametrize(
    ("work", "command", "problem"),
    [
        ({"a.txt": "new\n"}, "echo mine >> a.txt", "a.txt: It has uncommitted changes"),
        ({"a.txt": None}, "echo mine >> a.txt", "a.txt: It has uncommitted changes"),
        ({"a.txt": "new\n"}, "rm a.txt", "a.txt: It has uncommitted changes"),
        ({"a.txt": "new\n"}, "echo x > a.txt; git add a.txt; git restore -Ws@ a.txt", "staged"),
        ({"c.txt": "new\n"}, "echo mine > c.txt", "c.txt: The checkout has an untracked or"),
        ({".gitignore": "", "x.db": "new"}, "echo mine > x.db", "x.db: The checkout has an"),
        ({"c": "new\n"}, "mkdir c; echo mine > c/x.db", "c: The checkout has a folder"),
        ({"c/d.txt": "new\n"}, "mkdir ../out; ln -s ../out c", "c: The checkout has a file or"),
        ({"a.txt": "new\n"}, "git update-index --skip-worktree a.txt", "skip-worktree"),
        ({"a.txt": "new\n"}, "git bisect start", "is unfinished in the checkout"),
        ({"a.txt": "new\n"}, "touch .git/index.lock", "Git is changing it"),
        ({"a.txt": "new\n"}, "git switch -qd; git worktree add -q ../w main", "another worktree"),
    ],
)
def test_nothing_of_the_users_is_overwritten(sayso, task, work, command, problem):
    commit_files(task.folder, work | {"other.txt": "harmless\n"})
    subprocess.run(command, shell=True, check=True, cwd=sayso.folder, capture_output=True)
    before = state(sayso.folder)
    error = task.refused()
    assert error["code"] == "merge_blocked"
    assert problem in error["detail"]
    assert state(sayso.folder) == before


def test_kinds_modes_odd_names_and_line_ends_come_out_as_git_has_them(sayso):
    files = {"file": "1\n", "folder/x": "1\n", "gone/x": "1\n", "run": "1\n", "private": "1\n"}
    attributes = {".gitattributes": "*.bat eol=crlf\nlog merge=union\n", "log": "0\n"}
    task = Task.start(sayso, repository(sayso, files | attributes | {"x.bat": "1\r\n"}))
    commit_files(sayso.folder, {"log": "0\nmine\n"})
    (sayso.folder / "private").chmod(0o600)
    commit_files(task.folder, {"file": None, "folder": None, "gone": None})
    odd = {'-a b\n"c".txt': "1\n", os.fsdecode(b"\xff.txt"): "1\n"}
    write(task.folder, odd | {"file/x": "2\n", "folder": "2\n", "private": "2\n"})
    write(task.folder, {"x.bat": "2\r\n", "log": "0\ntheirs\n"})
    (task.folder / "run").chmod(0o755)
    (task.folder / "link").symlink_to("/etc/hostname")
    before = state(sayso.folder)

    merge = task.merge()
    assert git(sayso.folder, "status", "--short") == ""
    assert (sayso.folder / "x.bat").read_bytes() == b"2\r\n"
    assert (sayso.folder / "log").read_text() == "0\nmine\ntheirs\n"
    assert (sayso.folder / "private").stat().st_mode & 0o777 == 0o600
    assert sorted(os.listdir(sayso.folder)) == sorted(os.listdir(task.folder))

    sayso.api("POST", f"/merges/{merge['id']}/revert")
    assert state(sayso.folder) == before


def test_a_branch_that_is_not_checked_out_just_moves(sayso, task):
    git(sayso.folder, "switch", "--quiet", "--create", "mine")
    git(sayso.folder, "branch", "release")
    git(sayso.folder, "pack-refs", "--all")
    work, before = commit_files(task.folder, {"a.txt": "new\n"}), state(sayso.folder)
    assert task.plan()["folder"] is None
    task.merge()
    task.merge(into="release")
    assert git(sayso.folder, "rev-parse", "main", "release").split() == [work, work]
    assert state(sayso.folder) == before
    assert "did you mean `release`?" in task.refused(into="relaese")["detail"]


def test_work_is_merged_into_another_worktree_of_the_same_user(sayso, task):
    other = Task.start(sayso, sayso.project)
    write(other.folder, {"c.txt": "c\n"})
    other.merge(into=task.branch)
    assert (task.folder / "c.txt").exists()
    assert git(task.folder, "status", "--short") == ""
    assert not (sayso.folder / "c.txt").exists()


def test_no_hook_driver_or_filter_runs(sayso, task, tmp_path):
    program = script(tmp_path / "program", f"touch {tmp_path}/ran; cat")
    commit_files(sayso.folder, {".gitattributes": "* merge=own\n", "a.txt": edited(1, "mine")})
    write(task.folder, {"a.txt": edited(10, "theirs"), "big/.gitattributes": "*.bin filter=own\n"})
    git(task.folder, "init", "--quiet", "nested")
    for hook in ("pre-commit", "post-merge", "reference-transaction", "post-index-change"):
        script(sayso.folder / ".git/hooks" / hook, f"touch {tmp_path}/ran")
    for key in ("merge.own.driver", "filter.own.clean", "filter.own.smudge", "core.fsmonitor"):
        git(sayso.folder, "config", key, program)

    assert task.plan()["notes"] == ["`nested/` is a repository of its own, and is left out."]
    assert task.merge()["status"] == "merged"
    write(task.folder, {"big/x.bin": "x"})
    assert "big/x.bin: Git passes it through the filter `own`" in task.refused()["detail"]
    assert not (tmp_path / "ran").exists()


def test_a_plan_flags_protected_paths_hides_secrets_and_goes_stale(sayso, task):
    write(task.folder, {".env": "PASSWORD=marmots-in-hats\n", ".claude/settings.json": "{}\n"})
    plan = task.plan()
    assert all("is protected" in file["caution"] for file in plan["files"])
    assert "marmots" not in str(plan)
    assert plan["diff"]["warnings"] == ["`.env` may hold secrets, so its lines are not shown."]

    write(task.folder, {"late.txt": "unseen\n"})
    assert task.refused(plan=plan["digest"])["code"] == "plan_changed"
    token = sayso.with_scopes("chat", "approve")
    assert refusal(token, "POST", f"/worktrees/{task.id}/merge") == (403, "missing_scope")
    assert not (sayso.folder / ".env").exists()


def test_a_merge_waits_for_its_run_and_for_commands_in_the_checkout(sayso, task):
    commit_files(task.folder, {"a.txt": "new\n"})
    run = sayso.send(task.chat, use("ask_user", question="Which?"))
    sayso.question(run)
    assert "A run is active in the worktree." in task.refused()["detail"]
    sayso.api("POST", f"/runs/{run}/cancel")
    sayso.wait_for_run(run, "cancelled")

    chat = chat_in(sayso, sayso.project, tool_policies={"bash": "auto"})
    run = sayso.send(chat, use("bash", command="touch began; sleep 60"))
    eventually((sayso.folder / "began").exists)
    assert "A command is running in the checkout." in task.refused()["detail"]
    sayso.api("POST", f"/runs/{run}/cancel")
    sayso.wait_for_run(run, "cancelled")
    assert task.merge()["status"] == "merged"


def test_an_undo_keeps_later_edits_and_the_work_of_a_removed_worktree(sayso, task):
    work = commit_files(task.folder, {"a.txt": "new\n"})
    revert = f"/merges/{task.merge()['id']}/revert"
    sayso.api("DELETE", f"/worktrees/{task.id}")
    assert git(sayso.folder, "branch", "--format=%(refname:short)") == "main"

    write(sayso.folder, {"a.txt": "edited since\n"})
    assert refusal(sayso, "POST", revert) == (409, "merge_blocked")
    git(sayso.folder, "restore", "a.txt")
    sayso.api("POST", revert)
    assert (sayso.folder / "a.txt").read_text() == LINES
    assert git(sayso.folder, "rev-parse", task.branch) == work
    assert refusal(sayso, "POST", revert) == (409, "already_settled")


@pytest.mark.both_databases
def test_a_second_person_merges_the_commit_that_was_requested(sayso):
    project = repository(sayso)
    dev, lead, stranger = (sayso.user(name) for name in ("dev", "lead", "stranger"))
    set_team(sayso, project, members=["dev", "lead"], second_person=True)
    task = Task.start(dev, project, settings={})
    write(task.folder, {"a.txt": "first try\n"})
    before = state(sayso.folder)

    declined = lead.api("POST", f"/merges/{task.merge()['id']}", {"approved": False, "note": "No."})
    assert (declined["status"], declined["note"]) == ("declined", "No.")
    write(task.folder, {"a.txt": "requested\n"})
    request = task.merge()
    here = f"/merges/{request['id']}"
    commit_files(task.folder, {"late.txt": "not requested\n"})
    assert request["status"] == "requested"
    assert refusal(dev, "POST", here, {"approved": True}) == (403, "needs_approver")
    assert refusal(stranger, "POST", here, {"approved": True}) == (404, "not_found")
    assert refusal(lead, "POST", f"/worktrees/{task.id}/merge") == (404, "not_found")
    assert state(sayso.folder) == before

    assert [each["id"] for each in lead.items("/merges?status=requested")] == [request["id"]]
    assert "+requested" in lead.api("GET", f"{here}/plan")["diff"]["diff"]
    assert lead.api("POST", here, {"approved": True})["actor"].startswith("lead")
    assert (sayso.folder / "a.txt").read_text() == "requested\n"
    assert not (sayso.folder / "late.txt").exists()
    assert refusal(lead, "POST", here, {"approved": True}) == (409, "already_settled")
    assert refusal(dev, "POST", f"{here}/revert") == (403, "needs_approver")


def test_a_token_that_cannot_answer_cards_only_requests_a_merge(sayso, task):
    write(task.folder, {"a.txt": "new\n"})
    request = sayso.with_scopes("chat").api("POST", f"/worktrees/{task.id}/merge")
    assert (request["status"], (sayso.folder / "a.txt").read_text()) == ("requested", LINES)
    sayso.api("POST", f"/merges/{request['id']}", {"approved": True})
    assert (sayso.folder / "a.txt").read_text() == "new\n"


@pytest.mark.parametrize("is_undo", [False, True], ids=["merge", "undo"])
@pytest.mark.parametrize("done", ["a file", "the files and the index", "everything"])
def test_a_merge_that_a_crash_cut_off_is_all_or_nothing(sayso, task, monkeypatch, done, is_undo):
    commit_files(task.folder, {"a.txt": "new\n", "b.txt": None, "new/c.txt": "c\n"})
    path = f"/merges/{task.merge()['id']}/revert" if is_undo else f"/worktrees/{task.id}/merge"
    before = state(sayso.folder)
    apply_steps, move_refs = switch.apply_steps, steps.move_refs

    def crash(*_):
        raise RuntimeError("The power failed.")

    with monkeypatch.context() as patch:
        patch.setattr(steps, "settle_on_disk", crash)
        if done == "a file":

            def take_one(all_steps, *rest):
                crash(apply_steps([s for s in all_steps if s.path.endswith("a.txt")], *rest))

            patch.setattr(switch, "apply_steps", take_one)
        else:
            patch.setattr(
                steps, "move_refs", lambda *a: crash(done == "everything" and move_refs(*a))
            )
        assert sayso.request("POST", f"/api{path}").status_code == 500
    assert state(sayso.folder) != before
    if done == "a file":
        (sayso.folder / ".git/index.lock").symlink_to("held-by-sayso")

    sayso.restart()
    assert git(sayso.folder, "status", "--short") == ""
    assert not os.path.lexists(sayso.folder / ".git/index.lock")
    assert (state(sayso.folder) == before) == (done != "everything")
    expected = ["merged"] if is_undo != (done == "everything") else ["undone"] if is_undo else []
    assert [each["status"] for each in sayso.items("/merges")] == expected


def test_a_file_saved_during_a_merge_is_kept_and_the_rest_is_rolled_back(sayso, task, monkeypatch):
    commit_files(task.folder, {"a.txt": "new\n", "b.txt": "new\n"})
    monkeypatch.setattr(steps, "commit_work", lambda *_: write(sayso.folder, {"b.txt": "mine\n"}))
    assert "The branch was not moved." in task.refused()["detail"]
    assert git(sayso.folder, "status", "--short") == "M b.txt"
    assert (sayso.folder / "b.txt").read_text() == "mine\n"
    assert sayso.items("/merges") == []


def test_cluster_a_merge_is_made_by_the_worker_that_has_the_worktree(cluster):
    web, *_ = cluster.ready(cluster.web(), cluster.worker(), cluster.worker())
    task = Task.start(web, repository(web))
    write(task.folder, {"a.txt": "new\n"})
    merge = task.merge(plan=task.plan()["digest"])
    assert (web.folder / "a.txt").read_text() == "new\n"
    web.api("POST", f"/merges/{merge['id']}/revert")
    assert (web.folder / "a.txt").read_text() == LINES
