"""Kills a server at random moments under mixed load, and then checks the promises.

The seed fixes the clients' choices, the model's and the pauses, but not how they interleave.
"""

import json
import random
import secrets
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2

from support.clusters import Worker
from support.kills.client_tools import ClientToolLoad
from support.kills.processes import ProcessLoad
from support.kills.reviews import ReviewLoad
from support.model import Turn, text, thought, use
from support.repositories import script
from support.waiting import eventually

CLIENTS = 3
RUNS_A_CONVERSATION = 6
MOST_OPEN_RUNS = 8
SETTINGS = {"permissions": {"allow": ["Bash(./effect auto-*)"]}}


class Campaign:
    """One run of random clients and kills against a server."""

    def __init__(self, server, seed, kills):
        self.server, self.seed, self.kills = server, seed, kills
        self.chance = random.Random(seed)
        self.sent, self.answered, self.titles, self.stopped = {}, {}, {}, set()
        """What the server has acknowledged."""
        self.allowed = set()
        """Every call for which a client sent an Allow, whether or not it was acknowledged."""
        self.faults, self.cut_off, self.turns = [], 0, 0
        self._done = threading.Event()
        self.processes = ProcessLoad(server, files=kills // 2 + 10)
        self.loads = [ReviewLoad(server), ClientToolLoad(server), self.processes]
        server.model.default_turn = self._random_turn
        self.effects = server.folder / "effects.txt"
        self.effects.touch()
        script(server.folder / "effect", 'echo "$1" >> effects.txt; sleep "$2"')

    def _random_turn(self, request):
        self.server.model.requests.clear()
        self.server.model.headers.clear()
        self.turns += 1
        for load in self.loads:
            if load.is_asking(request):
                return load.turn(self.chance)
        chance, word = self.chance, secrets.token_hex(8)
        if chance.random() < 0.3:
            return Turn([text("Done.")])
        calls = [
            use("bash", command=f"./effect auto-{word} 0.0{chance.randrange(9)}"),
            use("bash", command=f"./effect ask-{word} 0.0{chance.randrange(9)}"),
            use("write_file", path=f"files/{word}", content=word),
            use("read_file", path="effect"),
            use("ask_user", question="Which?"),
        ]
        return Turn([thought("Hm."), text("Next."), *chance.sample(calls, chance.randint(1, 3))])

    def run(self):
        server, spare = self.server, None
        self.project = server.start().api("POST", "/projects", {"path": str(server.folder)})["id"]
        for load in self.loads:
            load.start()
        if server.database_url:  # A worker must stay up to take over the killed server's runs.
            (root := server.root / "spare").mkdir()
            spare = Worker(root, server.model, server.database_url).start()
        threads = ThreadPoolExecutor(CLIENTS + len(self.loads))
        clients = [threads.submit(self._act, number) for number in range(CLIENTS)]
        clients += [threads.submit(self._keep_busy, load) for load in self.loads]
        pauses = random.Random(self.seed)
        try:
            for done in range(self.kills):
                assert not self.faults, self.faults
                assert [client.result() for client in clients if client.done()] == []
                if done and done % 50 == 0:
                    print(f"{done} kills so far", flush=True)
                self._wait_to_kill(pauses)
                server.kill()
                if "Traceback" in server.log:
                    self.faults.append(server.log)
                server.launch()
            server.wait_until_running()
            self._done.set()
            for client in clients:
                client.result()
            eventually(self._wind_down, 180)
            self.faults += [
                each.log for each in (server, spare) if each and "Traceback" in each.log
            ]
            return self._check()
        finally:
            self._done.set()
            threads.shutdown(wait=False)
            if spare:
                spare.stop()

    def _wait_to_kill(self, pauses):
        """Wait for a moment to kill. It goes by progress, so that a slow machine does work too."""
        roll, turns = pauses.random(), self.turns + pauses.randint(1, 4)
        # Most kills that aim at a call aim at a plain command, and the rest at a process.
        tally = self.processes.tally if roll > 0.88 else self.effects
        size = tally.stat().st_size
        if roll > 0.1:  # Otherwise it is killed while it starts.
            self.server.wait_until_running()
        if roll > 0.2:  # Otherwise it is killed while it recovers from the last kill.
            eventually(lambda: self.turns >= turns, 90)
        if roll > 0.6:  # Wait for a call, or a backlog of runs would only ever ask the model.
            eventually(lambda: tally.stat().st_size > size, 180)
        time.sleep(pauses.uniform(0, 0.3))

    def _try(self, method, path, body=None, **options):
        """Make a request. Return None if it got no response, or a conflict."""
        try:
            response = self.server.request(method, f"/api{path}", body, **options)
        except httpx2.TransportError as error:
            self.cut_off += not isinstance(error, httpx2.ConnectError)
            time.sleep(0.03)
            return None
        if not response.is_success and response.status_code != 409:
            self.faults.append(f"{method} {path}: {response.text}")
        return response.json() if response.is_success else None

    def _act(self, number):
        chance, chat, runs = random.Random(f"{self.seed}-{number}"), None, []
        while not self._done.is_set():
            time.sleep(chance.uniform(0, 0.15))
            roll = chance.random()
            if chat is None or len(runs) >= RUNS_A_CONVERSATION:
                made = self._try(
                    "POST", "/conversations", {"project_id": self.project, "settings": SETTINGS}
                )
                chat, runs = made and made["id"], []
            elif roll < 0.12:
                # A backlog that grew without limit would crowd out every other kind of work.
                if self._count("run WHERE ended_at IS NULL") < MOST_OPEN_RUNS:
                    runs.append(self._send(chat))
            elif roll < 0.15 and runs:
                self._stop(chance.choice(runs))
            elif roll < 0.2:
                self._patch(chat, chance)
            else:
                self._answer_one(chance)

    def _keep_busy(self, load):
        """Keep a run going in the load's conversation, answer its cards, and sometimes stop it."""
        chance = random.Random(f"{self.seed}-{load.subject}")
        run = self._send(load.chat, load.subject)
        while not self._done.is_set():
            time.sleep(chance.uniform(0, 0.15))
            if not (state := self._try("GET", f"/runs/{run}")):
                continue
            load.act(chance, self._try, state)
            if state["ended_at"]:
                run = self._send(load.chat, load.subject)
            elif chance.random() < 0.02:
                self._stop(run)
            elif state["status"] != "running":  # The card may be an earlier run's.
                path = f"/approvals?status=pending&conversation_id={load.chat}"
                for card in (self._try("GET", path) or {"items": []})["items"]:
                    self._answer("approvals", card, chance.random() < 0.6)

    def _send(self, chat, subject="Task"):
        """Send a message, and retry with the same idempotency key until it is acknowledged."""
        words = f"{subject} {secrets.token_hex(8)}"
        for _ in range(10_000):
            path, headers = f"/conversations/{chat}/messages", {"idempotency-key": words}
            if run := self._try("POST", path, {"text": words}, headers=headers):
                self.sent[run["id"]] = words
                return run["id"]
        raise AssertionError("a message was never taken")

    def _stop(self, run):
        # The timeout is short, since on PostgreSQL a cancel waits for a dead worker's lease.
        if (state := self._try("POST", f"/runs/{run}/cancel", timeout=1)) and state[
            "status"
        ] == "cancelled":
            self.stopped.add(run)

    def _patch(self, chat, chance):
        title = secrets.token_hex(8)
        policies = {"tool_policies": {"write_file": chance.choice(["ask", "auto", "deny"])}}
        self.titles.pop(chat, None)
        if self._try(
            "PATCH", f"/conversations/{chat}", {"title": title, "settings": SETTINGS | policies}
        ):
            self.titles[chat] = title

    def _answer_one(self, chance):
        """Answer any client's card or question, so that two answers sometimes race."""
        kind = chance.choice(["approvals", "approvals", "questions"])
        if waiting := (self._try("GET", f"/{kind}?status=pending&limit=3") or {}).get("items"):
            self._answer(kind, chance.choice(waiting), chance.random() < 0.7)

    def _answer(self, kind, card, agrees):
        if kind == "questions":
            body = {"answer": "That one."} if agrees else {"declined": True}
        else:
            body = {"approved": agrees}
            self.allowed |= {card["call_id"]} if agrees else set()
        if answered := self._try("POST", f"/{kind}/{card['id']}", body):
            if card["id"] in self.answered:
                self.faults.append(f"{card['id']} was answered twice")
            self.answered[card["id"]] = answered["status"]

    def _wind_down(self):
        """Decline whatever waits. No run is cancelled, so a stuck run stays open and shows."""
        self.server.model.default_turn = lambda request: Turn([text("Done.")])
        for kind in ("approvals", "questions"):
            for card in self.server.items(f"/{kind}?status=pending"):
                self._answer(kind, card, False)
        have_ended = [load.wind_down(self.chance, self._try) for load in self.loads]
        return all(have_ended) and not self._count("conversation WHERE status != 'idle'")

    def _check(self):
        sql = self.server.sql
        assert not self.faults, self.faults
        for (chat,) in sql("SELECT id FROM conversation"):  # so that each whole history is sent
            self.server.wait_for_run(self._send(chat))
            self.server.model.requests.clear()
        assert self.server.model.violations == []

        runs = {id: rest for id, *rest in sql("SELECT id, input, status FROM run")}
        # The review of a process's changes can have a run of its own, without a message.
        assert {id: words for id, (words, _) in runs.items() if words} == self.sent
        assert {status for _, status in runs.values()} <= {"completed", "cancelled"}
        assert all(runs[id][1] == "cancelled" for id in self.stopped)
        cards = dict(
            sql("SELECT id, status FROM approval UNION ALL SELECT id, status FROM question")
        )
        assert {id: cards[id] for id in self.answered} == self.answered
        assert self.titles.items() <= dict(sql("SELECT id, title FROM conversation")).items()

        counts = {
            "messages": len(self.sent),
            "answers": len(self.answered),
            "calls": self._count("call"),
            "interrupted calls": self._count("call WHERE status = 'interrupted'"),
            "requests cut off": self.cut_off,
            "reviews": self._count("approval WHERE kind = 'review'"),
            "undos": self._count("undo"),
        }
        assert self._count("call WHERE result IS NULL") == 0
        self._check_effects()
        for load in self.loads:
            counts |= load.check(self.allowed)
        # The work makes no hidden files, so any would be Sayso's placeholders or temporary files.
        for (folder,) in sql("SELECT path FROM project"):
            assert not (left := list(Path(folder).rglob(".*"))), (left, counts)
        return counts

    def _count(self, rows):
        return self.server.sql(f"SELECT count(*) FROM {rows}")[0][0]

    def _check_effects(self):
        """Check that each call's status agrees with what it did to the project."""
        sql, effects = self.server.sql, Counter(self.effects.read_text().split())
        asked = {call for (call,) in sql("SELECT call_id FROM approval")}
        query = "SELECT id, tool, status, CAST(arguments AS text), result FROM call"
        query += f" WHERE conversation_id NOT IN {tuple(load.chat for load in self.loads)}"
        for id, tool, status, arguments, result in sql(query):
            if tool == "bash":
                times = effects.pop(word := json.loads(arguments)["command"].split()[1], 0)
                assert id in self.allowed or not (times and word.startswith("ask")), id
            elif tool == "write_file":
                times = int((self.server.folder / json.loads(arguments)["path"]).exists())
                assert id in self.allowed or not (times and id in asked), id
            else:
                continue
            may_have_run = status in ("interrupted", "cancelled")
            assert times in ((0, 1) if may_have_run else (int(status == "succeeded"),)), (
                id,
                status,
                result,
            )
        assert not effects
