"""Sayso beside its peers, on one task. Each trial has a process and a folder of its own.

Without arguments it prints the table. With a system, a number of steps and perhaps a server's
address, it is one trial.
"""

import asyncio
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from contenders.trial import Trial
from quick_model import quick_model

ROUNDS = int(os.environ.get("ROUNDS", 5))
SYSTEMS = {
    "Sayso": ("sayso_runtime", {}),
    "Sayso, in a project": ("sayso_runtime", {"in_project": True}),
    "LangGraph": ("langgraph_graph", {}),
    "LangGraph, DeltaChannel": ("langgraph_graph", {"delta": True}),
    "OpenAI Agents": ("openai_agents", {}),
    "Pydantic AI": ("pydantic_agent", {}),
    "A bare SDK loop": ("bare_sdk", {}),
}
QUIET = {
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "OTEL_SDK_DISABLED": "true",
}


def one_trial(system, steps, url=None):
    module, options = SYSTEMS[system]
    run = importlib.import_module(f"contenders.{module}").run
    with asyncio.Runner() as runner:  # one loop, since a peer closes its client late
        for count in (int(steps) if url else 5, int(steps)):  # the first warms it up
            with tempfile.TemporaryDirectory() as folder:
                runner.run(run(trial := Trial(count, Path(folder), url), **options))
                files = filter(Path.is_file, Path(folder).rglob("*"))
                stored = sum(file.stat().st_size for file in files)
            assert len(trial.lookups) == count
    return {
        "step": (trial.lookups[-1] - trial.lookups[0]) * 1000 / (count - 1),
        "stored": stored / 1e6,
    }


def in_a_process(*arguments):
    command = [sys.executable, __file__, *map(str, arguments)]
    return json.loads(subprocess.check_output(command, env={"PATH": os.defpath, **QUIET}))


def main():
    trials = defaultdict(list)
    with quick_model(200) as url:
        # The systems take turns, so that a slow minute affects them all.
        for number in range(1, ROUNDS + 1):
            for system in SYSTEMS:
                trials[system].append(result := in_a_process(system, 200, url))
                print(f"Round {number} of {ROUNDS}. {system}: {result['step']:.1f} ms a step")

    print("\n| | A step, ms | Stored, MB |\n|---|---|---|")
    for system, results in trials.items():
        step, stored = (statistics.median(r[name] for r in results) for name in ("step", "stored"))
        print(f"| {system} | {step:.1f} | {stored:.2f} |")

    # Without a server, since a request's size grows with the history in every system.
    for steps in (200, 2_000):
        print(f"Sayso alone, at {steps:,} steps: {in_a_process('Sayso', steps)['step']:.1f} ms")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(one_trial(*sys.argv[1:])))
    else:
        main()
