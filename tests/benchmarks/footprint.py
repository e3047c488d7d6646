"""Measures start-up time and memory, with no cards and with 100,000, and oversized requests."""

import os
import re
import sqlite3
import statistics
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

from support.calls import tally
from support.model import ScriptedModel
from support.oversized import cap_memory, requests_past_limits
from support.ports import is_listening
from support.servers import COMMAND, SubprocessServer

CARDS, ROUNDS = 100_000, int(os.environ.get("ROUNDS", 7))
TABLES = ("conversation", "prompt", "run", "message", "call", "approval", "event", "audit")


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def with_cards(root, count):
    """Copies of one real conversation that waits on a card. Its ids end in a number instead."""
    root.mkdir()
    sayso = SubprocessServer(root, ScriptedModel()).start()
    if count:
        sayso.card(sayso.send(sayso.chat(), tally("a")))
    sayso.stop()
    with closing(sqlite3.connect(sayso.data / "sayso.db")) as database, database:
        for table in TABLES if count else ():
            columns = database.execute(f"PRAGMA table_info({table})").fetchall()
            names = [f'"{name}"' for _, name, *_ in columns if (table, name) != ("audit", "id")]
            is_id = re.compile(r'"((conversation|run|call|prompt|subject)_)?id"').fullmatch
            values = [f"{name} || printf('%06d', n)" if is_id(name) else name for name in names]
            database.execute(
                "WITH RECURSIVE copies(n) AS "
                f"(SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < {count - 1}) "
                f"INSERT INTO {table} ({', '.join(names)}) "
                f"SELECT {', '.join(values)} FROM copies, {table}"
            )
    assert sayso.sql("SELECT count(*) FROM approval WHERE status = 'pending'") == [(count,)]
    sayso.command = COMMAND
    return sayso


def until_healthy(sayso):
    sayso.launch()
    while sayso.process.poll() is None:
        if is_listening(sayso.port):
            return sayso.request("GET", "/healthz").raise_for_status()
        time.sleep(0.005)
    raise AssertionError(sayso.log)


def megabytes(sayso):
    status = Path(f"/proc/{sayso.process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s+(\d+)", status)[1]) * 1024 / 1e6


def one_start(sayso):
    found = {"start, s": seconds(lambda: until_healthy(sayso))}
    time.sleep(4)
    found["idle, MB"] = megabytes(sayso)
    sayso.request("GET", "/")
    time.sleep(4)  # the first page has the model's SDK loaded in the background
    found["in use, MB"] = megabytes(sayso)
    inbox = [seconds(lambda: sayso.request("GET", "/inbox").raise_for_status()) for _ in range(9)]
    found["inbox, ms"] = statistics.median(inbox) * 1000
    sayso.stop()
    return found


def show(label, figures):
    print(f"{label}:", "; ".join(f"{name} {value:.2f}" for name, value in figures.items()))


def main(root):
    helps = (
        seconds(lambda: subprocess.check_output([COMMAND, "--help"], env={})) for _ in range(11)
    )
    print(f"sayso --help: {statistics.median(helps):.2f} s")

    print(f"Storing {CARDS:,} waiting cards ...")
    servers = {count: with_cards(root / str(count), count) for count in (0, CARDS)}
    starts = {count: [] for count in servers}
    for number in range(1, ROUNDS + 1):
        for count, sayso in servers.items():
            starts[count].append(found := one_start(sayso))
            show(f"Round {number} of {ROUNDS}, {count:,} cards", found)
    for count, results in starts.items():
        medians = {name: statistics.median(each[name] for each in results) for name in results[0]}
        show(f"Medians, {count:,} cards", medians)

    sayso = servers[0].start()
    requests = requests_past_limits(sayso)
    cap_memory(sayso)
    times = {
        name: seconds(lambda r=request, o=options: sayso.request(*r, **o))
        for name, *request, options in requests
    }
    sayso.stop()
    print("refusals, ms:", {name: round(each * 1000) for name, each in times.items()})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
