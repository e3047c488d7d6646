"""What a background process writes is recorded, can be undone, and is reviewed if it does harm."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from support.background import WAIT, background, ended, let_go, log_of, processes, start
from support.merging import Task, repository
from support.model import use
from support.repositories import commit, git, init
from support.sandboxes import put, require_backend
from support.teams import project_for
from support.waiting import eventually

AUTO = {"tool_policies": {"bash": "auto"}}


@pytest.fixture(autouse=True)
def _bubblewrap():
    require_backend("bubblewrap")


def bash(command):
    return use("bash", command=command)


def calls(sayso, chat):
    return [c for run in sayso.items(f"/conversations/{chat}/runs") for c in run["tool_calls"]]


def changed(sayso, chat):
    """List each call that changed something, with its paths."""
    with_changes = (call for call in calls(sayso, chat) if call["changes"])
    return [(call["tool"], [each["path"] for each in call["changes"]]) for call in with_changes]


def files(sayso):
    return [path.name for path in sayso.folder.glob("*.txt")]


def sent(sayso):
    return json.dumps(sayso.model.requests[-1]["messages"])


def in_mid_run(sayso, chat, command, *later):
    """Have a process run `command` while the model writes its next reply. Return the run."""
    held = sayso.model.held(*later)
    asked = len(sayso.model.requests)
    run = sayso.send(chat, background(f"{WAIT}; {command}; echo did; sleep 300"), held)
    eventually(lambda: len(sayso.model.requests) == asked + 2)
    let_go(sayso, chat)
    eventually(lambda: log_of(sayso, processes(sayso, chat)[-1]["id"]))
    held.hold.set()
    return run


@pytest.mark.both_databases
def test_its_writes_are_a_call_of_their_own_which_only_the_user_can_undo(sayso):
    chat = sayso.chat_with(**AUTO)
    run = in_mid_run(sayso, chat, "echo 1 > built.txt", bash("echo 2 > typed.txt"))
    sayso.wait_for_run(run)
    assert sorted(changed(sayso, chat)) == [
        ("bash", ["typed.txt"]),
        ("process_changes", ["built.txt"]),
    ]
    assert sent(sayso).count("[Created: built.txt]") == 1
    assert "A background process was running too" in sent(sayso)

    sayso.api("POST", f"/runs/{run}/rewind")
    assert files(sayso) == ["built.txt"]
    [found] = (call for call in calls(sayso, chat) if call["tool"] == "process_changes")
    sayso.api("POST", f"/calls/{found['id']}/revert")
    assert files(sayso) == []
    assert processes(sayso, chat)[0]["status"] == "running"


def test_a_rewind_leaves_what_the_user_typed_between_two_steps(sayso):
    chat = sayso.chat_with(**AUTO)
    held = sayso.model.held(use("write_file", path="a.txt", content="a"))
    run = sayso.send(chat, background("sleep 300"), held)
    eventually(lambda: len(sayso.model.requests) == 2)
    put(sayso.folder / "mine.txt", "typed in an editor")
    held.hold.set()
    sayso.wait_for_run(run)
    assert [each["path"] for each in sayso.items(f"/conversations/{chat}/changes")] == ["a.txt"]
    sayso.api("POST", f"/runs/{run}/rewind")
    assert files(sayso) == ["mine.txt"]


def test_calls_commits_and_undos_are_not_blamed_on_a_process(sayso):
    init(sayso.folder)
    commit(sayso.folder)
    git(sayso.folder, "config", "user.name", "Test")
    git(sayso.folder, "config", "user.email", "test@example.com")
    chat, other = sayso.chat_with(mode="contained"), sayso.chat_with(mode="contained")
    id = start(sayso, chat, "sleep 300")
    steps = (
        use("write_file", path="a.txt", content="a\n"),
        bash("echo b >> a.txt; git add -A; git commit -qm A"),
        use("write_file", path="b.txt", content="b\n"),
    )
    last = sayso.wait_for_run(sayso.send(chat, *steps))["tool_calls"][-1]
    sayso.sh("echo c > c.txt", other)
    git(sayso.folder, "tag", "the-users-own")
    sayso.api("POST", f"/calls/{last['id']}/revert")
    sayso.wait_for_run(sayso.send(chat, use("stop_process", process_id=id)))
    assert [tool for tool, _ in changed(sayso, chat)] == ["write_file", "bash", "write_file"]


def test_work_in_the_users_checkout_is_not_blamed_on_a_process_in_a_worktree(sayso):
    init(sayso.folder)
    commit(sayso.folder)
    body = {"project_id": project_for(sayso), "worktree": True, "settings": {"mode": "contained"}}
    chat = sayso.api("POST", "/conversations", body)["id"]
    start(sayso, chat, "sleep 300")
    commit(sayso.folder, "mine.txt")
    identity = "-c user.name=Test -c user.email=test@example.com"
    sayso.sh(f"echo a > a.txt; git add -A; git {identity} commit -qm A", chat)
    assert [tool for tool, _ in changed(sayso, chat)] == ["bash"]


def test_a_rewind_leaves_what_changed_while_the_conversation_was_idle(sayso):
    chat = sayso.chat_with(**AUTO)
    start(sayso, chat, "sleep 300")
    put(sayso.folder / "mine.txt", "typed in an editor")
    run = sayso.send(chat, use("write_file", path="a.txt", content="a"))
    found = sayso.wait_for_run(run)["tool_calls"][0]
    assert [(each["path"], each["is_uncertain"]) for each in found["changes"]] == [
        ("mine.txt", True)
    ]
    refused = sayso.send(chat, use("undo", call=found["id"]))
    assert "may be the user's own" in sayso.wait_for_run(refused)["tool_calls"][0]["result"]

    plan = sayso.api("POST", f"/runs/{run}/rewind", {"dry_run": True})
    assert "This leaves 1 change from while a background process ran" in json.dumps(plan)
    sayso.api("POST", f"/runs/{run}/rewind")
    assert files(sayso) == ["mine.txt"]
    sayso.api("POST", f"/calls/{found['id']}/revert")
    assert files(sayso) == []


@pytest.mark.both_databases
def test_harm_stops_the_process_and_is_undone_before_the_next_call(sayso):
    put(sayso.folder / "a.txt", "mine\n")
    chat = sayso.chat_with(mode="contained")
    run = in_mid_run(sayso, chat, "rm a.txt", bash("cat a.txt"))
    card = sayso.card(run)
    assert (card["kind"], card["review"]["harmed"][0]["path"]) == ("review", "a.txt")
    assert card["reason"] == "A background process deleted a.txt"
    assert processes(sayso, chat)[0]["status"] == "stopped"
    assert card["id"] in sayso.request("GET", f"/conversations/{chat}").text

    sayso.restart().answer(run, False, note="I need it.")
    assert sayso.wait_for_run(run)["tool_calls"][1]["result"] == "mine\n"
    assert "undid them all" in sent(sayso)
    assert "I need it." in sent(sayso)
    assert "was stopped. Files changed in a way that needs the user's review." in sent(sayso)


def test_harm_after_the_run_gets_a_review_without_waking_the_model(sayso):
    put(sayso.folder / "a.txt", "mine\n")
    chat = sayso.chat_with(mode="contained")
    start(sayso, chat, f"{WAIT}; rm a.txt")
    asked = len(sayso.model.requests)
    let_go(sayso, chat)
    [card] = eventually(lambda: sayso.items("/approvals?status=pending"))
    sayso.answer(card["run_id"], False)
    sayso.wait_for_run(card["run_id"])
    assert (sayso.words_in("a.txt"), len(sayso.model.requests)) == (["mine"], asked)

    sayso.wait_for_run(sayso.send(chat))
    assert "undid them all" in sent(sayso)
    branch = sayso.api("POST", f"/conversations/{chat}/branches", {})["id"]
    assert processes(sayso, branch) == []
    assert "a.txt" in sayso.request("GET", f"/api/conversations/{chat}/export?format=markdown").text


def test_harm_while_a_card_waits_is_reviewed_before_the_allowed_call_runs(sayso):
    put(sayso.folder / "a.txt", "mine\n")
    chat = sayso.chat_with(mode="contained", permissions={"ask": ["Bash(cat *)"]})
    start(sayso, chat, f"{WAIT}; rm a.txt")
    run = sayso.send(chat, bash("cat a.txt"))
    sayso.card(run)
    let_go(sayso, chat)
    ended(sayso, chat)
    sayso.answer(run)
    assert sayso.answer(run, False)["kind"] == "review"
    assert sayso.wait_for_run(run)["tool_calls"][0]["result"] == "mine\n"


def test_harm_at_its_start_stops_the_process(sayso):
    put(sayso.folder / "a.txt", "mine\n")
    chat = sayso.chat_with(mode="contained")
    run = sayso.send(chat, background("rm a.txt; sleep 300", timeout_s=2))
    assert sayso.card(run)["kind"] == "review"
    assert processes(sayso, chat)[0]["status"] == "stopped"
    sayso.answer(run, False)
    sayso.wait_for_run(run)
    assert (sayso.words_in("a.txt"), changed(sayso, chat)) == (["mine"], [("bash", ["a.txt"])])


def test_harm_before_a_crash_is_reviewed_after_it(process):
    sayso = process.start()
    put(sayso.folder / "a.txt", "mine\n")
    chat = sayso.chat_with(mode="contained")
    start(sayso, chat, f"{WAIT}; rm a.txt; sleep 300")
    let_go(sayso, chat)
    eventually(lambda: not sayso.words_in("a.txt"))
    sayso.crash()
    [card] = eventually(lambda: sayso.items("/approvals?status=pending"))
    sayso.answer(card["run_id"], False)
    sayso.wait_for_run(card["run_id"])
    assert sayso.words_in("a.txt") == ["mine"]


def harm_unseen(web):
    """Have a process delete a file while no run is there to notice. Return the conversation."""
    put(web.folder / "a.txt", "mine\n")
    chat = web.chat_with(mode="contained")
    start(web, chat, "until [ -e go ]; do sleep 0.02; done; rm go a.txt; sleep 300")
    put(web.folder / "go", "")
    eventually(lambda: not web.words_in("a.txt"))
    return chat


def expire_heartbeats(web):
    with psycopg.connect(web.database_url) as connection:
        connection.execute("DELETE FROM presence")


def assert_reviewed_once(web, chat):
    [card] = eventually(lambda: web.items("/approvals?status=pending"))
    eventually(lambda: web.sql("SELECT checkpoint_key FROM process") == [(None,)])
    web.answer(card["run_id"], False)
    web.wait_for_run(card["run_id"])
    assert changed(web, chat) == [("process_changes", ["a.txt"])]
    assert web.words_in("a.txt") == ["mine"]


def test_a_restarted_worker_takes_a_process_over_under_its_own_name(cluster):
    web, worker = cluster.ready(cluster.web(), cluster.worker())
    chat = harm_unseen(web)
    worker.kill()
    expire_heartbeats(web)
    worker.start()
    assert web.sql("SELECT host FROM process") == web.sql("SELECT id FROM presence")
    assert_reviewed_once(web, chat)


def test_a_worker_that_only_seems_dead_keeps_its_checkpoint(cluster):
    web, first = cluster.ready(cluster.web(), cluster.worker())
    chat = harm_unseen(web)
    host = web.sql("SELECT host FROM process")
    first.freeze()
    expire_heartbeats(web)
    eventually(lambda: processes(web, chat)[0]["status"] == "stopped")
    cluster.ready(cluster.worker("--data-dir", first.data))  # It recovers before it is ready.
    assert web.sql("SELECT host FROM process") == host
    first.thaw()
    assert_reviewed_once(web, chat)
    eventually(lambda: not list(first.data.glob("**/watch_*.lock")))


def test_an_unattended_run_undoes_harm_and_leaves_nothing_running(unstarted, model):
    put(unstarted.folder / "a.txt", "mine\n")
    harm = background(f"{WAIT}; rm a.txt; echo did; sleep 300")
    model.queue_replies(harm, bash("touch $TMPDIR/go; while [ -e a.txt ]; do sleep 0.02; done"))
    unstarted.copy_migrated_database()
    unstarted.cli("run", "--project", unstarted.folder, "--mode", "contained", "-p", "Go on.")
    assert unstarted.words_in("a.txt") == ["mine"]
    assert unstarted.sql("SELECT status, checkpoint_key FROM process") == [("stopped", None)]


def test_an_unattended_run_undoes_only_the_files_that_were_harmed(unstarted, model):
    put(unstarted.folder / "a.txt", "mine\n")
    put(unstarted.folder / "b.txt", "mine\n")
    held = model.held(bash("true"))
    model.queue_replies(background("sleep 300"), held)
    unstarted.copy_migrated_database()
    arguments = ("run", "--project", unstarted.folder, "--mode", "contained", "-p", "Go on.")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(unstarted.cli, *arguments)
        eventually(lambda: len(model.requests) == 2)
        (unstarted.folder / "a.txt").unlink()
        put(unstarted.folder / "b.txt", "mine\ntyped\n")
        held.hold.set()
        running.result(timeout=60)
    assert unstarted.words_in("a.txt") == ["mine"]
    assert unstarted.words_in("b.txt") == ["mine", "typed"]
    assert "the harmful ones were undone" in json.dumps(model.requests[-1]["messages"])


def test_a_process_may_go_on_writing_an_ignored_file_that_it_made_during_a_run(sayso):
    init(sayso.folder)
    commit(sayso.folder, ".gitignore", "*.db\n")
    chat = sayso.chat_with(mode="contained")
    sayso.wait_for_run(in_mid_run(sayso, chat, "echo 1 > app.db"))
    put(sayso.folder / "app.db", "2\n")
    assert sayso.wait_for_run(sayso.send(chat))["status"] == "completed"
    assert processes(sayso, chat)[0]["status"] == "running"


def test_a_merge_is_not_blamed_on_a_process_on_either_side(sayso):
    project = repository(sayso, {"old/c.txt": "c\n"})
    contained = {"project_id": project, "settings": {"mode": "contained"}}
    task = Task.start(sayso, project, **contained)
    chats = task.chat, sayso.api("POST", "/conversations", contained)["id"]
    sayso.sh("mkdir new; echo d > new/d.txt; echo more >> a.txt", task.chat)
    shutil.rmtree(task.folder / "old")
    for chat in chats:
        start(sayso, chat, "sleep 300")

    merge = task.merge()
    assert not (sayso.folder / "old").exists()
    sayso.api("POST", f"/merges/{merge['id']}/revert")
    task.merge()
    put(sayso.folder / "later.txt", "still noticed")
    for chat in chats:
        assert sayso.wait_for_run(sayso.send(chat))["status"] == "completed"
        assert processes(sayso, chat)[0]["status"] == "running"
    assert [tool for tool, _ in changed(sayso, task.chat)] == ["bash"]
    assert changed(sayso, chats[1]) == [("process_changes", ["later.txt"])]


@pytest.mark.both_databases
def test_changes_lists_what_a_process_wrote_in_a_worktree_and_outlasts_its_removal(sayso):
    task = Task.start(sayso, repository(sayso))
    run = in_mid_run(sayso, task.chat, "echo 1 > built.txt", bash("echo 2 > typed.txt"))
    sayso.wait_for_run(run)
    here = f"/conversations/{task.chat}/changes"
    listed = {each["path"]: each["can_undo"] for each in sayso.items(here)}
    assert listed == {"built.txt": False, "typed.txt": True}

    task.merge()
    sayso.api("DELETE", f"/worktrees/{task.id}")
    assert processes(sayso, task.chat)[0]["status"] == "stopped"
    [file] = sayso.items(here)
    assert (file["path"], file["can_undo"], file["note"]) == ("typed.txt", False, None)
    assert "+2" in sayso.api("GET", f"{here}/diff", params={"path": "typed.txt"})["diff"]
    assert "typed.txt" in sayso.request("GET", here).text
    for query in ("?uncommitted=true", f"?run_id={run}"):
        assert sayso.request("GET", f"/api{here}{query}").status_code == 200
    refused = sayso.request("POST", f"/api/runs/{run}/rewind")
    assert (refused.status_code, "no longer exists" in refused.text) == (404, True)
    assert not task.folder.exists()
