"""Making worktrees, working in them, and removing them without losing work."""

import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sayso.cli.approvals import card_text
from support.hooks import on
from support.mcp import tool
from support.model import text, use
from support.repositories import commit, git, init, script, with_remote
from support.teams import project_for, refusal, set_team
from support.waiting import eventually, require_program

AUTO = {"tool_policies": {"bash": "auto"}}


def repository(sayso, **team):
    with_remote(sayso.folder)
    commit(sayso.folder, ".gitignore", ".env\nlocal/\nnode_modules/\n*.local.yaml\n")
    return project_for(sayso, **team)


def start(user, project, worktree=True, settings=AUTO):
    """Return a new conversation's id, its worktree's folder and its `workspace`."""
    body = {"project_id": project, "worktree": worktree, "settings": settings}
    chat = user.api("POST", "/conversations", body)
    return chat["id"], Path(chat["workspace"]["path"]), chat["workspace"]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def branches(sayso):
    return git(sayso.folder, "branch", "--format=%(refname:short)").split()


def calls_of(user, chat, *turns):
    return user.wait_for_run(user.send(chat, *turns))["tool_calls"]


def check_nothing_is_left(sayso):
    assert branches(sayso) == ["main"]
    assert len(git(sayso.folder, "worktree", "list").splitlines()) == 1
    assert not list(sayso.data.glob("worktrees/*"))
    assert not sayso.items("/worktrees")


@pytest.mark.both_databases
def test_a_member_works_on_a_new_branch_from_the_chosen_base(sayso, model):
    member = sayso.user("member")
    project = repository(sayso, members=["member"])
    git(sayso.folder, "branch", "old", "HEAD~1")
    write(sayso.folder, {"README.md": "Not committed.\n"})
    chat, folder, workspace = start(member, project, {"base": "old", "branch": "fix/cart"})

    assert (workspace["branch"], workspace["base"]) == ("fix/cart", "old")
    assert (folder / "README.md").read_text() == "# Demo\n"
    assert git(folder, "status", "--porcelain") == ""
    [made] = calls_of(member, chat, use("write_file", path="a.txt", content="a\n"))
    assert [change["path"] for change in made["changes"]] == ["a.txt"]
    assert (folder / "a.txt").exists()
    assert not (sayso.folder / "a.txt").exists()
    assert "fix/cart" in str(model.requests[-1]["system"])
    assert member.items("/conversations")[0]["workspace"] == workspace
    assert not sayso.items("/worktrees")

    member.api("POST", f"/calls/{made['id']}/revert")
    assert not (folder / "a.txt").exists()


def test_file_tools_reach_no_other_worktree(sayso):
    project = repository(sayso)
    (chat, _, _), (_, other, _) = start(sayso, project), start(sayso, project)
    for each in (chat, sayso.chat()):
        assert calls_of(sayso, each, use("read_file", path="README.md"))[0]["status"] == "succeeded"
        [call] = calls_of(sayso, each, use("read_file", path=f"{other}/README.md"))
        assert call["status"] == "denied"


def test_bad_input_is_named_and_leaves_nothing(sayso):
    project = project_for(sayso)

    def refused(worktree=True, **more):
        body = {"project_id": project, "worktree": worktree, **more}
        return refusal(sayso, "POST", "/conversations", body)

    assert refused() == refused(project_id=None) == (400, "not_a_repository")
    init(sayso.folder)
    assert refused() == (400, "no_commit")
    commit(sayso.folder)
    (inner := sayso.folder / "inner").mkdir()
    assert refused(project_id=project_for(sayso, inner)) == (400, "not_a_repository")
    assert refused({"branch": "main"}) == refused({"branch": "main/x"}) == (409, "branch_exists")
    for name in ("a b", "-f", "a..b", "HEAD", "@{-1}"):
        assert refused({"branch": name}) == (400, "bad_branch"), name
    for base in ("nowhere", "--all", "^main", "main:notes.txt"):
        assert refused({"base": base}) == (400, "unknown_base"), base
    write(sayso.folder, {".worktreeinclude": b"\xff\xfa.env"})
    assert refused() == (400, "bad_include")
    check_nothing_is_left(sayso)
    assert not sayso.items("/conversations")


def test_making_and_removing_run_nothing_that_the_repository_names(sayso, tmp_path):
    project = repository(sayso)
    commit(sayso.folder, ".gitattributes", "* filter=planted\n")
    ran = tmp_path / "ran"
    for hook in ("post-checkout", "reference-transaction", "post-index-change"):
        script(sayso.folder / ".git/hooks" / hook, f"touch {ran}")
    for key in ("filter.planted.smudge", "filter.planted.clean", "core.fsmonitor"):
        git(sayso.folder, "config", key, f"touch {ran}; cat")
    config = (sayso.folder / ".git/config").stat()

    chat, folder, _ = start(sayso, project)
    assert (folder / "README.md").read_text() == "# Demo\n"
    sayso.api("DELETE", f"/conversations/{chat}")
    assert not folder.exists()
    assert not ran.exists()
    assert (sayso.folder / ".git/config").stat().st_ino == config.st_ino


def test_large_files_come_from_what_git_lfs_has_downloaded(sayso):
    require_program("git-lfs")
    project = repository(sayso)
    git(sayso.folder, "lfs", "install", "--local")
    (sayso.home / ".gitconfig").write_text(
        '[filter "lfs"]\nprocess = git-lfs filter-process\nrequired = true\n'
        "clean = git-lfs clean -- %f\nsmudge = git-lfs smudge -- %f\n"
    )
    git(sayso.folder, "lfs", "track", "*.bin")
    commit(sayso.folder, "large.bin", "The real content.")
    chat, folder, _ = start(sayso, project)
    assert (folder / "large.bin").read_text() == "The real content."
    assert git(folder, "status", "--porcelain") == ""
    sayso.api("DELETE", f"/conversations/{chat}")
    check_nothing_is_left(sayso)


def test_worktrees_that_are_asked_for_at_once_do_not_clash(sayso):
    body = {"project_id": repository(sayso)}

    def status(worktree):
        return sayso.request(
            "POST", "/api/conversations", body | {"worktree": worktree}
        ).status_code

    with ThreadPoolExecutor(6) as threads:
        statuses = threads.map(status, [True, {"branch": "same"}] * 3)
    assert sorted(statuses) == [201] * 4 + [409] * 2
    assert len(branches(sayso)) == 5
    assert all(git(each["path"], "status", "-s") == "" for each in sayso.items("/worktrees"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_listed_ignored_files_are_copied_and_keep_their_guards(sayso, tmp_path, encoding):
    project = repository(sayso)
    listed = ".env\r\n# Settings\r\nlocal/*\r\n!local/big\r\nloose.txt\r\n".encode(encoding)
    files = {".env": "TOKEN=s3cr3t-value-91\n", "local/é": "a", "local/big": "b", "loose.txt": "c"}
    write(sayso.folder, files | {".worktreeinclude": listed})
    write(tmp_path, {"outside": "private"})
    (sayso.folder / ".env").chmod(0o600)
    (sayso.folder / "local/link").symlink_to(tmp_path / "outside")

    chat, folder, _ = start(sayso, project)
    assert [path.name for path in (folder / "local").iterdir()] == ["é"]
    assert not (folder / "loose.txt").exists()
    assert (folder / ".env").stat().st_mode & 0o777 == 0o600
    run = sayso.send(chat, use("bash", command="cat .env"), use("read_file", path=".env"))
    assert sayso.card(run)["tool"] == "read_file"
    assert "s3cr3t" not in str(sayso.api("GET", f"/runs/{run}"))
    assert "local/link" in str(sayso.sql("SELECT detail FROM event WHERE type = 'notice'"))


def test_a_file_that_the_base_does_not_ignore_is_not_copied(sayso):
    project = repository(sayso)
    write(sayso.folder, {".env": "A=1\n", ".worktreeinclude": ".env\n"})
    assert not (start(sayso, project, {"base": "HEAD~1"})[1] / ".env").exists()


def test_rules_come_from_the_project_and_apply_to_the_worktrees_paths(sayso):
    project = repository(sayso)
    names = ("relative.txt", "full.txt", "wild.txt", "denied.txt", "open.txt")
    write(sayso.folder, dict.fromkeys(names, "marmots\n"))
    commit(sayso.folder)
    top = sayso.folder
    deny = ["Read(/relative.txt)", f"Read(/{top}/full.txt)", f"Read(/{top.parent}/*/w*.txt)"]
    write(top, {".sayso/settings.local.yaml": f"permissions: {{deny: {deny}}}"})

    sayso.configure({"sandbox": {"filesystem": {"denyRead": [f"{top}/denied.txt"]}}})

    chat, _, _ = start(sayso, project)
    calls = calls_of(sayso, chat, [use("read_file", path=name) for name in names[:3]])
    assert [call["status"] for call in calls] == ["denied"] * 3
    sayso.answer(run := sayso.send(chat, use("bash", command="ls | xargs grep -ls marmots")))
    found = sayso.wait_for_run(run)["tool_calls"]
    assert [name for name in names if name in found[0]["result"]] == ["open.txt"]


def test_a_projects_hook_runs_only_the_script_that_was_trusted(sayso):
    project = repository(sayso)
    script(sayso.folder / "check.sh", "touch older")
    commit(sayso.folder)
    script(sayso.folder / "check.sh", "touch trusted")
    hooks = {"hooks": {"PreToolUse": on("./check.sh")}}
    write(sayso.folder, {".sayso/settings.yaml": str(hooks)})
    commit(sayso.folder)
    digest = sayso.api("GET", f"/projects/{project}/trust")["digest"]
    sayso.api("POST", f"/projects/{project}/trust", {"trusted": True, "digest": digest})

    chat, folder, _ = start(sayso, project)
    assert calls_of(sayso, chat, use("list_files"))[0]["status"] == "succeeded"
    assert (folder / "trusted").exists()
    chat, folder, _ = start(sayso, project, {"base": "HEAD~1"})
    sayso.card(run := sayso.send(chat, use("list_files")))
    assert "`check.sh` is not the one" in sayso.api("GET", f"/runs/{run}")["notices"][0]
    assert not (folder / "older").exists()


@pytest.mark.parametrize("is_allowed", [True, False])
def test_the_set_up_command_goes_through_the_gate_once(sayso, model, is_allowed):
    project = repository(sayso)
    write(sayso.folder, {".sayso/settings.yaml": "worktree: {setup: echo ready >> set-up.txt}"})
    chat, folder, _ = start(sayso, project, settings={})
    run = sayso.send(chat, text="Fix the cart.")
    assert sayso.card(run)["arguments"]["command"] == "echo ready >> set-up.txt"
    assert not model.requests
    page = sayso.request("GET", f"/conversations/{chat}").text
    assert "set-up command needs your answer" in page
    assert not any(untrue in page for untrue in ("assistant wants", "own words"))
    assert "set-up command needs your answer" in card_text(sayso.card(run))

    sayso.restart()
    sayso.answer(run, is_allowed)
    sayso.wait_for_run(run)
    result, message = model.requests[0]["messages"][-1]["content"]
    assert (result["type"], message["text"]) == ("tool_result", "Fix the cart.")
    assert not calls_of(sayso, chat)
    assert [file.read_text() for file in folder.glob("set-up.txt")] == ["ready\n"] * is_allowed


def test_a_worktree_without_work_goes_with_its_last_conversation(sayso):
    project = repository(sayso)
    write(sayso.folder, {".env": "A=1\n", ".worktreeinclude": ".env\n"})
    chat, folder, workspace = start(sayso, project)
    write(folder, {"node_modules/a/index.js": "", "local/__pycache__/a.pyc": "x"})
    write(folder, {".pytest_cache/.gitignore": "*\n", ".pytest_cache/v/lastfailed": "{}"})
    commit(folder)
    git(sayso.folder, "merge", "--quiet", workspace["branch"])
    copy = sayso.api("POST", f"/conversations/{chat}/branches")
    assert copy["workspace"] == workspace

    sayso.api("DELETE", f"/conversations/{chat}")
    assert folder.exists()
    sayso.api("DELETE", f"/conversations/{copy['id']}")
    check_nothing_is_left(sayso)


def _stage_only(folder):
    write(folder, {"README.md": "only copy"})
    git(folder, "add", "README.md")
    write(folder, {"README.md": "# Demo\n"})


def _hide_change(folder):
    git(folder, "update-index", "--assume-unchanged", "README.md")
    write(folder, {"README.md": "only copy"})


def test_unsaved_files_keep_a_worktree_until_they_are_archived(sayso):
    project = repository(sayso)
    write(sayso.folder, {".env": "A=1\n", ".worktreeinclude": ".env\n"})
    cases = [(name, None) for name in ("README.md", "new/draft.txt", ".env", "local/data.db")]
    for name, change in [*cases, ("README.md", _hide_change), ("README.md", _stage_only)]:
        chat, folder, workspace = start(sayso, project)
        change(folder) if change else write(folder, {name: "only copy"})
        sayso.api("DELETE", f"/conversations/{chat}")
        path = f"/worktrees/{workspace['worktree_id']}"
        unsaved = sayso.api("GET", path)["unsaved"]
        assert unsaved["uncommitted"] + unsaved["ignored"] == [name]
        assert refusal(sayso, "DELETE", path) == (409, "unsaved_work")
        assert refusal(sayso, "DELETE", f"/projects/{project}") == (409, "project_in_use")

        with tarfile.open(sayso.api("DELETE", f"{path}?archive=true")["archive"]) as archive:
            assert "git/index" in archive.getnames()
            if change is not _stage_only:
                assert archive.extractfile(f"files/{name}").read() == b"only copy"
        assert not folder.exists()
    sayso.api("DELETE", f"/projects/{project}")


def test_unmerged_commits_stay_on_a_branch_even_from_a_detached_head(sayso):
    chat, folder, workspace = start(sayso, repository(sayso))
    first = commit(folder, "a.txt")
    git(folder, "switch", "--quiet", "--detach")
    second = commit(folder, "b.txt")
    path = f"/worktrees/{workspace['worktree_id']}"
    assert sayso.api("GET", path)["unsaved"]["unmerged_commits"] == 2

    run = sayso.send(chat, use("ask_user", question="Go on?"))
    sayso.question(run)
    assert refusal(sayso, "DELETE", path) == (409, "busy")
    sayso.reply(run, "Yes")
    sayso.wait_for_run(run)

    kept = sayso.api("DELETE", path)["kept_branches"]
    assert git(sayso.folder, "rev-parse", *kept).split() == [first, second]
    assert sayso.wait_for_run(sayso.send(chat), "failed")["error_code"] == "worktree_removed"
    assert refusal(sayso, "DELETE", path) == (404, "worktree_removed")


def test_odd_file_names_and_checked_out_submodules_count_as_work(sayso):
    project = repository(sayso)
    head = git(sayso.folder, "rev-parse", "HEAD")
    git(sayso.folder, "update-index", "--add", "--cacheinfo", f"160000,{head},library")
    git(sayso.folder, "commit", "--quiet", "--message", "Add a submodule")
    _, folder, workspace = start(sayso, project)
    path = f"/worktrees/{workspace['worktree_id']}"
    assert sayso.api("GET", path)["unsaved"]["files"] == 0

    names = ("library/patch.c", "two\nlines", ":(top)", "caf\udce9", "local/\udcff")
    write(folder, dict.fromkeys(names, "only copy"))
    assert sayso.api("GET", path)["unsaved"]["files"] == len(names)
    assert refusal(sayso, "DELETE", path) == (409, "unsaved_work")
    with tarfile.open(sayso.api("DELETE", f"{path}?archive=true")["archive"]) as archive:
        assert {f"files/{name}" for name in names} <= set(archive.getnames())


def test_a_worktree_whose_folder_or_repository_is_gone_can_be_removed(sayso):
    project = repository(sayso)
    chat, folder, _ = start(sayso, project)
    shutil.rmtree(folder)
    sayso.api("DELETE", f"/conversations/{chat}")
    check_nothing_is_left(sayso)

    path = f"/worktrees/{start(sayso, project)[2]['worktree_id']}"
    shutil.rmtree(sayso.folder)
    assert refusal(sayso, "DELETE", path) == (409, "unsaved_work")
    with tarfile.open(sayso.api("DELETE", f"{path}?archive=true")["archive"]) as archive:
        assert "files/README.md" in archive.getnames()


def test_the_work_of_a_user_who_is_removed_passes_to_the_administrator(sayso):
    member = sayso.user("member")
    project = repository(sayso, members=["member"])
    _, folder, workspace = start(member, project)
    write(folder, {"draft.txt": "only copy"})
    set_team(sayso, project, members=[])
    assert not member.items("/worktrees")
    sayso.api("DELETE", "/users/member")
    unsaved = sayso.api("GET", f"/worktrees/{workspace['worktree_id']}")["unsaved"]
    assert unsaved["uncommitted"] == ["draft.txt"]


def test_a_start_takes_back_or_finishes_what_a_crash_cut_off(sayso):
    project = repository(sayso)
    half_made, unchecked, half_deleted = (start(sayso, project)[1] for _ in range(3))
    write(unchecked, {"draft.txt": "only copy"})
    half_deleted.rename(f"{half_deleted}.removed")
    sayso.sql(f"UPDATE worktree SET is_ready = false WHERE id = '{half_made.name}'")
    sayso.sql(f"UPDATE worktree SET removed_at = created_at WHERE id <> '{half_made.name}'")

    sayso.restart()
    assert list(unchecked.parent.iterdir()) == [unchecked]
    assert [each["path"] for each in sayso.items("/worktrees")] == [str(unchecked)]
    assert len(git(sayso.folder, "worktree", "list").splitlines()) == 2


def test_a_job_shares_its_parents_worktree_or_gets_its_own(sayso):
    sayso.configure({"jobs": {"dispatch": True, "lanes": [{"name": "any"}]}})
    settings = {"tool_policies": {"spawn_job": "auto"}}
    chat, folder, workspace = start(sayso, repository(sayso), settings=settings)
    commit(folder, "parent.txt")

    def job(name, **more):
        work = use("write_file", path=name, content="x"), text("Done.")
        run = sayso.send(chat, use("spawn_job", prompt="Write it.", **more), *work)
        eventually(lambda: sayso.api("GET", f"/runs/{run}")["status"] == "completed")
        [call] = sayso.wait_for_run(run)["tool_calls"]
        return call["result"], sayso.api("GET", f"/conversations/{call['job_id']}")["workspace"]

    assert job("shared.txt") == ("Done.", workspace)
    result, own = job("own.txt", worktree=True)
    assert own["branch"] in result
    assert own["base"] == workspace["branch"]
    assert {path.name for path in Path(own["path"]).glob("*.txt")} == {"parent.txt", "own.txt"}
    assert {path.name for path in folder.glob("*.txt")} == {"parent.txt", "shared.txt"}


def test_a_rewind_leaves_a_jobs_own_worktree_alone(sayso):
    sayso.configure({"jobs": {"dispatch": True, "lanes": [{"name": "any"}]}})
    settings = {"tool_policies": {"spawn_job": "auto"}}
    chat, folder, _ = start(sayso, repository(sayso), settings=settings)
    own = use("write_file", path="parent.txt", content="x")
    work = use("write_file", path="job.txt", content="x"), text("Done.")
    run = sayso.send(chat, own, use("spawn_job", prompt="Write it.", worktree=True), *work)
    eventually(lambda: sayso.api("GET", f"/runs/{run}")["status"] == "completed")
    sayso.api("POST", f"/runs/{run}/rewind")
    assert not (folder / "parent.txt").exists()
    assert len(list(sayso.data.glob("worktrees/*/job.txt"))) == 1


def test_a_members_conversation_merges_what_its_job_committed(sayso):
    sayso.configure({"jobs": {"dispatch": True, "lanes": [{"name": "any"}]}})
    member = sayso.user("member")
    settings = {"tool_policies": {"spawn_job": "auto", "bash": "auto"}}
    chat, folder, _ = start(member, repository(sayso, members=["member"]), settings=settings)
    work = use("bash", command="echo a > a.txt && git add -A && git commit -qm a"), text("Done.")
    run = member.send(chat, use("spawn_job", prompt="Write it.", worktree=True), *work)
    eventually(lambda: member.api("GET", f"/runs/{run}")["status"] == "completed")

    branch = member.items("/worktrees")[0]["branch"]
    calls_of(member, chat, use("bash", command=f"git merge -q {branch}"))
    assert (folder / "a.txt").read_text() == "a\n"
    member.api("DELETE", f"/conversations/{chat}")
    assert [each["path"] for each in member.items("/worktrees")] == [str(folder)]


def test_a_branched_conversation_can_have_a_worktree_of_its_own(sayso):
    chat, folder, workspace = start(sayso, repository(sayso))
    calls_of(sayso, chat, use("write_file", path="a.txt", content="a\n"))
    commit(folder)
    copy = sayso.api("POST", f"/conversations/{chat}/branches", {"worktree": True})
    assert copy["workspace"]["base"] == workspace["branch"]
    calls_of(sayso, copy["id"], use("edit_file", path="a.txt", old_string="a", new_string="b"))
    assert Path(copy["workspace"]["path"], "a.txt").read_text() == "b\n"
    assert (folder / "a.txt").read_text() == "a\n"


def test_run_works_in_a_worktree_and_says_where(sayso, model):
    repository(sayso)
    model.queue_replies(use("write_file", path="a.txt", content="a\n"), text("Done."))
    options = ("--project", sayso.folder, "--worktree", "--branch", "nightly", "-p", "Write.")
    assert "on the branch nightly" in sayso.cli("run", *options)
    [worktree] = sayso.items("/worktrees")
    assert worktree["branch"] == "nightly"
    assert Path(worktree["path"], "a.txt").exists()


def test_cluster_a_worktree_is_served_by_the_worker_that_made_it(cluster):
    web, *_ = cluster.ready(cluster.web(), cluster.worker(), cluster.worker())
    chat, folder, workspace = start(web, repository(web))
    for name in "abcd":
        [call] = calls_of(web, chat, use("write_file", path=name, content="x"))
        assert (folder / name).exists()
    web.api("POST", f"/calls/{call['id']}/revert")
    path = f"/worktrees/{workspace['worktree_id']}"
    assert web.api("GET", path)["unsaved"]["uncommitted"] == ["a", "b", "c"]
    web.api("DELETE", f"{path}?archive=true")
    assert not folder.exists()


def test_a_card_says_that_a_server_runs_outside_the_worktree(sayso, notes):
    notes.offer(tool("add"))
    sayso.use_mcp(notes.entry())
    project = repository(sayso)

    def warnings(chat):
        return sayso.card(sayso.send(chat, use("mcp__notes__add")))["preview"]["warnings"]

    assert "not in this conversation's worktree" in warnings(start(sayso, project)[0])[0]
    assert warnings(sayso.api("POST", "/conversations", {"project_id": project})["id"]) == []
    assert warnings(sayso.api("POST", "/conversations", {})["id"]) == []
