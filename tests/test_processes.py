"""The life of a background process: its start, its log, and each way in which it ends."""

import json

import pytest

from sayso.domain import limits
from sayso.processes.log import ProcessLog
from sayso.tools.masking.mask import Secrets
from sayso.tools.masking.values import secrets_in
from support.background import (
    GET_PAGE,
    SERVER,
    WAIT,
    background,
    ended,
    let_go,
    log_of,
    processes,
    start,
    start_server,
)
from support.model import text, use
from support.repositories import commit, init
from support.sandboxes import put, require_backend
from support.teams import chat_in, project_for, set_team
from support.waiting import eventually, long_running_command

AUTO = {"tool_policies": {"bash": "auto"}}
SECRET = "k9Zq4mX7vB2nL8wR5tY1"


@pytest.fixture(autouse=True)
def _bubblewrap():
    require_backend("bubblewrap")


def call(sayso, chat, tool, **arguments):
    return sayso.wait_for_run(sayso.send(chat, use(tool, **arguments)))["tool_calls"][0]


def sent(model):
    return json.dumps(model.requests[-1]["messages"])


def start_sleeper(sayso, chat):
    """Start a process that never ends by itself. Return a function that says whether it lives."""
    command, count = long_running_command()
    start(sayso, chat, command)
    eventually(count)
    return count


@pytest.mark.both_databases
def test_a_server_answers_later_commands_until_it_is_stopped(sayso):
    put(sayso.folder / "index.html", "the shop")
    chat = sayso.chat_with(**AUTO)
    id = start_server(sayso, chat)
    assert sayso.sh(GET_PAGE, chat) == "the shop"

    first = call(sayso, chat, "read_process", process_id=id)["result"]
    assert '"GET / HTTP/1.1" 200' in first
    assert first.endswith(f"[The background process {id} is running, and listens on port 8123.]")
    assert "GET /" not in call(sayso, chat, "read_process", process_id=id)["result"]
    assert "GET /" in call(sayso, chat, "read_process", process_id=id, from_start=True)["result"]

    stopped = call(sayso, chat, "stop_process", process_id=id)["result"]
    assert stopped.endswith("was stopped. The assistant stopped it.]")
    assert "Exit code 7" in sayso.sh(GET_PAGE, chat)
    assert sent(sayso.model).count("was stopped") == 1
    [listed] = processes(sayso, chat)
    assert (listed["command"], listed["status"], listed["ports"]) == (SERVER, "stopped", [])


def test_the_model_hears_of_an_exit_once_and_is_not_woken(sayso, model):
    chat = sayso.chat_with(**AUTO)
    id = start(sayso, chat, f"{WAIT}; echo last | tr a-z A-Z; exit 3")
    asked = len(model.requests)
    let_go(sayso, chat)
    assert ended(sayso, chat)["exit_code"] == 3
    assert (log_of(sayso, id), len(model.requests)) == ("LAST\n", asked)

    for _ in range(2):
        sayso.wait_for_run(sayso.send(chat))
        assert sent(model).count(f"{id} exited with code 3. `read_process` has its last") == 1
    assert "LAST" not in sent(model)


def test_reading_waits_for_output(sayso):
    chat = sayso.chat_with(**AUTO)
    id = start(sayso, chat, f"{WAIT}; echo ready; sleep 300")
    run = sayso.send(chat, use("read_process", process_id=id, wait_s=100))
    eventually(lambda: sayso.api("GET", f"/runs/{run}")["tool_calls"])
    let_go(sayso, chat)
    assert sayso.wait_for_run(run)["tool_calls"][0]["result"].startswith("ready\n")


def test_a_busy_port_names_the_process_that_holds_it(sayso):
    chat = sayso.chat_with(**AUTO)
    first = start_server(sayso, chat)
    second = start(sayso, chat, SERVER)
    assert ended(sayso, chat)["exit_code"] == 1
    said = call(sayso, chat, "read_process", process_id=second, from_start=True)["result"]
    assert "Address already in use" in said
    assert f"stop its holder.]\n[The background process {first} is running, and listens" in said


def test_a_process_that_fails_at_once_fails_its_call(sayso):
    failed = call(sayso, sayso.chat_with(**AUTO), "bash", command="nosuch", background=True)
    assert failed["status"] == "failed"
    assert "nosuch: command not found" in failed["result"]
    assert failed["result"].endswith("exited with code 127.]")


def test_another_conversations_process_is_unknown(sayso):
    chat, other = sayso.chat_with(**AUTO), sayso.chat_with(**AUTO)
    id = start(sayso, chat, "sleep 300")
    for tool in ("read_process", "stop_process"):
        refused = call(sayso, other, tool, process_id=id)["result"]
        assert refused.startswith(f"This conversation has no process `{id}`.")
    assert f"it has {id} (running: sleep 300)" in call(sayso, chat, tool, process_id="1")["result"]
    assert sayso.request("POST", "/api/processes/proc_1/stop").status_code == 404


def test_the_limit_counts_only_running_processes(unstarted):
    unstarted.configure({"limits": {"processes": 1}})
    sayso = unstarted.start()
    chat = sayso.chat_with(**AUTO)
    id = start(sayso, chat, "sleep 300")
    refused = sayso.sh("touch ran", chat, background=True)
    assert "limit of background processes, 1" in refused
    assert id in refused
    assert not (sayso.folder / "ran").exists()

    stopped = sayso.api("POST", f"/processes/{id}/stop")
    assert (stopped["status"], stopped["stopped_by"]) == ("stopped", "SAYSO_TOKEN")
    assert "cancelled" in sayso.decisions(chat)
    assert start(sayso, chat, "sleep 300") != id


def test_a_log_is_bounded_and_masked(sayso):
    chat = sayso.chat_with(**AUTO)
    made = "echo API_KEY=$(cat key) > .env; cat .env"
    put(sayso.folder / "key", SECRET)
    id = start(sayso, chat, f"{WAIT}; seq 300000; {made}")
    let_go(sayso, chat)
    ended(sayso, chat)
    log = sayso.api("GET", f"/processes/{id}/log")
    assert log["text"].endswith("300000\nAPI_KEY=[masked secret: API_KEY]\n")
    assert len(log["text"]) <= limits.PROCESS_LOG_CHARS < log["left_out"]
    said = call(sayso, chat, "read_process", process_id=id)["result"]
    assert said.startswith(f"[{log['left_out']:,} earlier characters are no longer in the log.")
    assert SECRET not in sent(sayso.model)


def test_a_credential_that_arrives_in_two_parts_is_masked():
    log, secrets = ProcessLog(), Secrets(secrets_in(f"API_KEY={SECRET}"))
    for part in (f"é is {SECRET[:9]}", f"{SECRET[9:]} \x1b[1mand\0 {SECRET[:2]}"):
        log(part.encode())
        log.update(secrets)
    log.update(secrets, is_final=True)
    assert log.text == "é is [masked secret: API_KEY] and\ufffd k9"


def test_a_process_outlives_a_stopped_run_and_ends_with_its_conversation(sayso):
    chat = sayso.chat_with()
    is_alive = start_sleeper(sayso, chat)
    run = sayso.send(chat, use("bash", command="true"))
    sayso.card(run)
    sayso.api("POST", f"/runs/{run}/cancel")
    assert is_alive()
    sayso.api("DELETE", f"/conversations/{chat}")
    assert not is_alive()


def test_a_process_ends_with_its_job(sayso):
    command, is_alive = long_running_command()
    sayso.configure({"jobs": {"dispatch": True}})
    chat = sayso.chat_with(tool_policies={"bash": "auto", "spawn_job": "auto"})
    run = sayso.send(chat, use("spawn_job", prompt="Serve."), background(command), text("Served."))
    eventually(lambda: sayso.api("GET", f"/runs/{run}")["status"] == "completed")
    [job] = sayso.wait_for_run(run)["tool_calls"]
    assert job["result"] == "Served."
    assert processes(sayso, job["job_id"])[0]["stop_reason"] == "Its job or unattended run ended."
    assert not is_alive()


def test_a_process_ends_before_its_worktree_is_removed(sayso):
    init(sayso.folder)
    commit(sayso.folder)
    body = {"project_id": project_for(sayso), "worktree": True, "settings": AUTO}
    chat = sayso.api("POST", "/conversations", body)
    is_alive = start_sleeper(sayso, chat["id"])
    sayso.api("DELETE", f"/worktrees/{chat['workspace']['worktree_id']}")
    assert not is_alive()
    assert ended(sayso, chat["id"])["stop_reason"] == "Its worktree was removed."


@pytest.mark.parametrize("ending", ["restart", "crash"])
def test_after_a_restart_a_process_is_stopped_and_stays_so(process, ending):
    sayso = process.start()
    chat = sayso.chat_with(**AUTO)
    command, is_alive = long_running_command()
    id = start(sayso, chat, f"{WAIT}; echo once >> tally.txt; echo up; {command}")
    let_go(sayso, chat)
    eventually(lambda: log_of(sayso, id) and is_alive())
    getattr(sayso, ending)()

    [listed] = processes(sayso, chat)
    assert (listed["status"], log_of(sayso, id)) == ("stopped", "up\n")
    eventually(lambda: not is_alive())
    sayso.wait_for_run(sayso.send(chat))
    assert f"{id} was stopped. Sayso was shut down or restarted." in sent(sayso.model)
    assert "Created: tally.txt" in sent(sayso.model)
    assert sayso.words_in("tally.txt") == ["once"]


def test_a_later_deny_stops_only_the_processes_that_it_concerns(sayso):
    chats = [sayso.chat_with(**AUTO) for _ in range(3)]
    lives = [start_sleeper(sayso, chat) for chat in chats]
    for chat, rule in zip(chats, ("Bash(curl *)", "Bash(sleep *)", "Read(/notes/**)"), strict=True):
        settings = AUTO | {"permissions": {"deny": [rule]}}
        sayso.api("PATCH", f"/conversations/{chat}", {"settings": settings})
    assert ended(sayso, chats[1])["stop_reason"].startswith("It is now denied.")
    assert "deny rules have changed" in ended(sayso, chats[2])["stop_reason"]
    assert [is_alive() for is_alive in lives] == [1, 0, 0]


def test_a_process_ends_when_its_user_leaves_the_project_or_is_removed(sayso):
    users = [sayso.user(name) for name in ("leaving", "removed", "staying")]
    project = project_for(sayso, members=["leaving", "removed", "staying"])
    lives = [start_sleeper(user, chat_in(user, project)) for user in users]
    set_team(sayso, project, members=["removed", "staying"])
    sayso.api("DELETE", "/users/removed")
    eventually(lambda: [is_alive() for is_alive in lives] == [0, 0, 1])


def test_a_card_says_that_a_process_could_change_what_it_pins(sayso):
    put(sayso.folder / "check.sh", "echo fine\n")
    chat, other = sayso.chat_with(), sayso.chat_with()

    def warnings(chat, command):
        run = sayso.send(chat, use("bash", command=command))
        found = sayso.card(run)["preview"]["warnings"]
        assert "`sleep 300`" not in sayso.request("GET", "/inbox").text
        sayso.answer(run, False)
        sayso.wait_for_run(run)
        return " ".join(found)

    id = start(sayso, chat, "sleep 300")
    assert "in this folder: `sleep 300`. It could still change" in warnings(chat, "sh check.sh")
    assert "one of another conversation" in warnings(other, "sh check.sh")
    assert warnings(chat, "true") == ""
    sayso.api("POST", f"/processes/{id}/stop")
    assert warnings(chat, "sh check.sh") == ""


def test_other_products_names_work_in_rules(sayso):
    chat = sayso.chat_with(**AUTO, permissions={"deny": ["KillShell"], "ask": ["BashOutput"]})
    for tool, policy in (("stop_process", "deny"), ("read_process", "ask")):
        body = {"tool": tool, "arguments": {"process_id": "proc_1"}}
        assert sayso.api("POST", f"/conversations/{chat}/check", body)["policy"] == policy


def test_runs_follow_a_process_to_its_worker_until_that_dies(cluster):
    web, *workers = cluster.ready(cluster.web(), cluster.worker(), cluster.worker())
    put(web.folder / "index.html", "the shop")
    chat = web.chat_with(**AUTO)
    id = start_server(web, chat)
    holder, _ = cluster.busy(*workers)
    assert [web.sh(GET_PAGE, chat) for _ in range(4)] == ["the shop"] * 4
    eventually(lambda: log_of(web, id).count("GET /") == 4)

    is_alive = start_sleeper(web, chat)
    stopped = web.api("POST", f"/processes/{processes(web, chat)[1]['id']}/stop")
    assert (stopped["stop_reason"], is_alive()) == ("The user stopped it.", 0)

    holder.kill()
    assert web.sh("echo elsewhere", chat) == "elsewhere\n"
    eventually(lambda: processes(web, chat)[0]["status"] == "stopped", 60)
