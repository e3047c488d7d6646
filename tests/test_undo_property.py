"""Random commands change random trees. Undo restores each state exactly, and so does redo."""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from support import random_changes
from support.repositories import commit, init
from support.undoing import bash, git_state, run_calls, tree

SEEDS = range(int(os.environ.get("UNDO_SEEDS", "4")))
SOURCE = Path(random_changes.__file__).read_text()


@pytest.mark.parametrize("seed", SEEDS)
def test_random_changes_are_undone_and_redone_exactly(sayso, seed):
    rng, folder, with_git = random.Random(seed), sayso.folder, seed % 2
    if with_git:
        init(folder)
        commit(folder, ".gitignore", "*.ignored\n")
    plant = [sys.executable, "-c", SOURCE, f"tree {seed}", "60"]
    subprocess.run(plant, cwd=folder, env=sayso.env, capture_output=True, check=True)

    def state():
        return tree(folder), git_state(folder) if with_git else None

    chat, states, runs = sayso.chat(bash="auto"), [state()], []
    for number in range(4):
        command = f"python3 - {seed}.{number} {rng.choice([3, 10, 30])} <<'EOF'\n{SOURCE}EOF"
        runs.append(run_calls(sayso, chat, bash(command)))
        assert runs[-1]["tool_calls"][0]["status"] == "succeeded"
        states.append(state())
    assert states[0] != states[-1]

    start = rng.randrange(len(runs))
    undo = sayso.api("POST", f"/runs/{runs[start]['id']}/rewind")
    for expected in (states[start], states[-1], states[start]):
        assert state() == expected
        undo = sayso.api("POST", f"/undos/{undo['id']}/revert")
    assert state() == states[-1]

    undos = []
    for run, expected in zip(runs[::-1], states[-2::-1], strict=True):
        [call] = run["tool_calls"]
        if call["changes"]:
            undos.append((sayso.api("POST", f"/calls/{call['id']}/revert")["undo_id"], run))
        assert state() == expected
    for undo_id, run in undos[::-1]:
        sayso.api("POST", f"/undos/{undo_id}/revert")
        assert state() == states[runs.index(run) + 1]
