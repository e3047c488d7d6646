"""Two web processes and two workers, and the ways in which they fail."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.calls import tally
from support.clusters import Cluster
from support.loopback import LoopbackServer
from support.model import text, use
from support.postgres import OwnPostgres
from support.repositories import with_remote
from support.servers import KEY, TOKEN
from support.waiting import eventually, long_running_command


@pytest.fixture
def new_cluster(tmp_path, model, postgres):
    """Its database is its own, and has no tables, so all that start try to migrate it."""
    cluster = Cluster(tmp_path, model, url := postgres.create())
    yield cluster
    cluster.close()
    postgres.drop(url)


def start_four(cluster):
    return cluster.ready(cluster.web(), cluster.web(), cluster.worker(), cluster.worker())


def gated(word):
    """A call that goes on until the file `go` appears."""
    return use("bash", command=f"echo {word} >> tally.txt; until [ -e go ]; do sleep 0.1; done")


def test_cluster_a_card_made_on_one_is_answered_on_the_other(new_cluster, model):
    one, other, *_ = start_four(new_cluster)
    chat = one.chat()
    card = other.card(run := one.send(chat, tally("a"), ending := model.held(text("é" * 20_000))))
    assert card["id"] in other.request("GET", "/inbox").text

    def answer(web):
        return web.request("POST", f"/api/approvals/{card['id']}", {"approved": True}).status_code

    with one.events(chat) as events:
        with ThreadPoolExecutor(4) as threads:
            assert sorted(threads.map(answer, [one, other] * 2)) == [200, 409, 409, 409]
        live = ""
        while len(live) < 10_000:  # far more than one NOTIFY can hold
            live += event["text"] if (event := next(events)).get("kind") == "text" else ""
        assert live == "é" * 10_000

    [late] = new_cluster.ready(new_cluster.web())
    with late.events(chat) as events:
        assert next(e for e in events if e.get("kind") == "text")["replace"]
    ending.hold.set()
    assert other.statuses(run) == ["succeeded"]
    assert one.words_in("tally.txt") == ["a"]

    (browser := one.with_token(None)).request("GET", f"/sign-in?token={TOKEN}")
    assert browser.http.get(f"{other.url}/api/me").is_success
    eventually(lambda: not one.sql("SELECT id FROM procrastinate_jobs"))


def test_cluster_a_client_call_is_claimed_on_one_and_settled_on_the_other(cluster):
    one, other, _ = cluster.ready(cluster.web(), cluster.web(), cluster.worker())
    chat = one.chat_with(client_tools=[{"name": "ping", "input_schema": {"type": "object"}}])
    other.answer(run := one.send(chat, use("client__ping")))
    path = f"/api/calls/{one.wait_for_run(run, 'waiting')['client_call']['id']}"

    assert one.request("POST", f"{path}/claim", {"client": "a"}).status_code == 200
    assert other.request("POST", f"{path}/claim", {"client": "b"}).status_code == 409
    assert other.request("POST", f"{path}/result", {"content": "Pong."}).status_code == 200
    assert one.wait_for_run(run)["tool_calls"][0]["result"] == "Pong."


def test_cluster_stop_reaches_the_right_worker(cluster):
    one, other, *_ = start_four(cluster)
    (sleep, alive), chat = long_running_command(), one.chat(bash="auto")
    beside = one.send(one.chat(bash="auto"), gated("a"))
    eventually(lambda: one.words_in("tally.txt"))
    run = one.send(chat, use("bash", command=sleep))
    eventually(alive)
    following = one.send(chat)

    assert other.api("POST", f"/runs/{run}/cancel")["status"] == "cancelled"
    assert not alive()
    other.wait_for_run(following)
    (cluster.folder / "go").touch()
    assert other.statuses(beside) == ["succeeded"]


def test_cluster_a_killed_workers_run_goes_on_and_nothing_runs_twice(cluster):
    one, other, *workers = start_four(cluster)
    run = one.send(one.chat(bash="auto"), [gated("a"), tally("b")])
    eventually(lambda: one.words_in("tally.txt"))
    cluster.busy(*workers)[0].kill()

    assert other.statuses(run) == ["interrupted", "succeeded"]
    assert one.words_in("tally.txt") == ["a", "b"]


@pytest.mark.parametrize("ends_meanwhile", [False, True])
def test_cluster_a_frozen_worker_commits_nothing_and_stops_its_command(cluster, ends_meanwhile):
    one, other, *workers = start_four(cluster)
    (sleep, alive), chat = long_running_command(), one.chat(bash="auto")
    waiting = gated("a") if ends_meanwhile else use("bash", command=f"echo a >> tally.txt; {sleep}")
    run = one.send(chat, [waiting, tally("b")])
    eventually(lambda: one.words_in("tally.txt"))
    frozen, spare = cluster.busy(*workers)
    frozen.freeze()
    (cluster.folder / "go").touch()

    assert other.statuses(run) == ["interrupted", "succeeded"]
    before = (
        one.sql("SELECT * FROM event ORDER BY number"),
        one.sql("SELECT * FROM audit ORDER BY id"),
    )
    assert alive() == (not ends_meanwhile)
    frozen.thaw()
    eventually(lambda: "has gone to another worker" in frozen.log and not alive())

    spare.stop()  # the woken one works on
    assert (
        one.sql("SELECT * FROM event ORDER BY number"),
        one.sql("SELECT * FROM audit ORDER BY id"),
    ) == before
    assert one.statuses(one.send(chat, tally("c"))) == ["succeeded"]
    assert one.words_in("tally.txt") == ["a", "b", "c"]


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_cluster_outlasts_a_restart_of_postgres(tmp_path, model, request, mode):
    request.addfinalizer((postgres := OwnPostgres()).close)
    request.addfinalizer((cluster := Cluster(tmp_path, model, postgres.create())).close)
    one, other, *workers = start_four(cluster)
    one.card(waiting := one.send(one.chat(), tally("card")))
    chat = one.chat(bash="auto")
    run = one.send(chat, [gated("a"), tally("b")])
    eventually(lambda: one.words_in("tally.txt"))

    with other.events(chat) as events:
        postgres.stop(mode)
        (cluster.folder / "go").touch()  # its result now exists only in a worker
        assert one.request("GET", "/healthz").is_success
        assert one.request("GET", "/readyz").status_code == 503
        assert one.request("GET", "/api/approvals").json()["code"] == "storage_failed"
        postgres.start()
        assert any(e["type"] == "run" and e["run"]["status"] == "completed" for e in events)

    assert one.statuses(run) == ["succeeded", "succeeded"]
    other.answer(waiting)
    assert one.statuses(waiting) == ["succeeded"]
    assert one.words_in("tally.txt") == ["a", "b", "card"]
    assert all(each.request("GET", "/readyz").is_success for each in (one, other, *workers))
    assert not any(postgres.password in each.log for each in cluster.members)


def test_cluster_files_are_touched_only_by_a_worker_that_has_them(cluster, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    with_remote(cluster.folder)
    [web] = cluster.ready(cluster.web())
    assert "No worker is running." in web.request("GET", "/").text
    assert (
        web.request("POST", "/api/projects", {"path": str(elsewhere)}).json()["code"] == "no_worker"
    )

    [without] = cluster.ready(cluster.worker("--folder", elsewhere))
    [having] = cluster.ready(cluster.worker("--folder", cluster.folder))
    chat = web.chat()
    run = web.send(chat, [use("write_file", path="a.txt", content="marmots"), tally("a")])
    edit = web.wait_for_run(run, "waiting")["tool_calls"][0]["id"]
    assert "marmots" in web.request("GET", f"/conversations/{chat}/changes/diff?path=a.txt").text
    assert web.check(chat, "rm a")["policy"] == "ask"
    assert web.items(f"/completions?q=@a.t&conversation_id={chat}")[0]["text"] == "@a.txt"
    web.api("POST", f"/calls/{edit}/revert")
    assert not (cluster.folder / "a.txt").exists()

    having.stop()
    assert "No running worker has" in web.request("GET", f"/conversations/{chat}/project").text
    assert web.request("GET", f"/conversations/{chat}/changes").status_code == 503
    web.answer(run)
    web.wait_for_run(web.send(web.api("POST", "/conversations")["id"]))  # any worker can chat
    assert web.words_in("tally.txt") == []

    having.start("--folder", cluster.folder)
    assert web.statuses(run) == ["succeeded", "succeeded"]
    assert without.calls_started == 0
    assert without.request("GET", "/api/projects").status_code == 404

    web.answer(stranded := web.send(chat, tally("b"), tally("c")))
    eventually(lambda: web.words_in("tally.txt") == ["a", "b"] and web.card(stranded))
    having.stop()
    web.answer(stranded)
    assert web.api("POST", f"/runs/{stranded}/cancel")["status"] == "cancelled"
    web.api("DELETE", f"/conversations/{chat}")
    assert web.words_in("tally.txt") == ["a", "b"]


def test_cluster_a_worker_that_is_told_to_end_finishes_its_call_and_hands_over(cluster):
    web, *workers = cluster.ready(cluster.web(), cluster.worker(), cluster.worker())
    run = web.send(chat := web.chat(bash="auto"), [gated("a"), tally("b")])
    eventually(lambda: web.words_in("tally.txt"))
    leaving, staying = cluster.busy(*workers)
    leaving.process.terminate()
    eventually(lambda: "sayso_workers 1.0" in web.request("GET", "/metrics").text)
    (cluster.folder / "go").touch()

    assert web.statuses(run) == ["succeeded", "succeeded"]
    assert (leaving.process.wait(30), staying.calls_started) == (0, 1)
    with web.events(chat):
        web.stop()


def test_cluster_logs_are_json_without_secrets_and_metrics_add_up(cluster, model):
    web, worker = cluster.ready(
        cluster.web("--log-format", "json"), cluster.worker("--log-format", "json")
    )
    web.with_token(None).request("GET", f"/sign-in?token={TOKEN}")
    web.card(run := web.send(web.chat(), tally("confidential")))
    assert 'sayso_waiting_cards{kind="approval"} 1.0' in (
        shown := web.request("GET", "/metrics").text
    )
    assert 'sayso_oldest_card_age_seconds{kind="approval"} 0.0\n' not in shown
    web.answer(run)
    web.wait_for_run(run)

    for line in (
        'decisions_total{decision="allowed"} 1.0',
        "answer_seconds_count 1.0",
        'route="/api/runs/{id}"',
    ):
        assert line in web.request("GET", "/metrics").text
    for line in (
        'tokens_total{kind="output"} 14.0',
        "model_seconds_count 2.0",
        "call_seconds_count 1.0",
    ):
        assert line in worker.request("GET", "/metrics").text

    entries = [json.loads(line) for line in (web.log + worker.log).splitlines()]
    assert {"request", "decision", "run"} <= {entry["message"] for entry in entries}
    assert not any(secret in web.log + worker.log for secret in (TOKEN, KEY, "confidential"))


def test_cluster_a_stop_outlasts_the_only_worker_and_the_webhook_has_a_whole_link(cluster):
    posts = []
    listener = LoopbackServer(
        lambda exchange: (posts.append(exchange.body), exchange.reply(200, {}))
    )
    web, worker = cluster.ready(cluster.web(), cluster.worker())
    for each in (web, worker):
        each.configure({"webhook": {"url": f"{listener.url}/topic", "format": "ntfy"}})
    web.card(run := web.send(chat := web.chat(), gated("a")))
    assert json.loads(eventually(lambda: posts)[0])["click"] == f"{web.url}/conversations/{chat}"
    listener.close()

    web.answer(run)
    eventually(lambda: web.words_in("tally.txt"))
    worker.kill()
    web.api("POST", f"/runs/{run}/cancel")
    assert web.statuses(run, "cancelled") == ["interrupted"]


def test_cluster_an_errands_reply_is_saved_though_the_first_try_fails(new_cluster):
    web, _ = new_cluster.ready(new_cluster.web(), new_cluster.worker())
    web.sql(
        "CREATE SEQUENCE tries; CREATE FUNCTION fail_once() RETURNS trigger AS $$ BEGIN "
        "IF nextval('tries') = 1 THEN RAISE disk_full; END IF; RETURN NEW; END $$ LANGUAGE plpgsql;"
        "CREATE TRIGGER failing BEFORE UPDATE OF reply ON errand "
        "FOR EACH ROW EXECUTE FUNCTION fail_once()"
    )
    project = web.api("POST", "/projects", {"path": str(new_cluster.folder)})
    assert web.items("/projects") == [project]
    assert web.sql("SELECT last_value FROM tries") == [(2,)]


@pytest.mark.on_postgres
@pytest.mark.parametrize("is_added_elsewhere", [False, True])
def test_cluster_a_worker_is_told_of_a_new_project(unstarted, monkeypatch, is_added_elsewhere):
    monkeypatch.setattr("sayso.cluster.worker._POLL_SECONDS", 3_600)
    sayso = unstarted.start()
    if is_added_elsewhere:
        sayso.cli("run", "--project", sayso.folder, "-p", "Go.")
    assert sayso.wait_for_run(sayso.send(sayso.chat_with()))["text"] == "Done."
