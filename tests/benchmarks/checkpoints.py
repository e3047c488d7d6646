"""Times what saving and comparing add to a command, beside `git status` of the same tree.

Each tree is a repository with 10 files a folder, and an ignored node_modules of 30,000 more.
Git's objects are loose at 5,000 files and packed at 50,000, as git leaves them by itself.
Arguments choose other numbers of files.
"""

import asyncio
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from support.checkpoints import Project

ROUNDS = 15
COMMANDS = {
    "changes nothing": "true",
    "edits 3 files, adds 1": "for f in $EDITED; do echo $N >> $f; done; echo $N > new_$N.py",
    "edits and commits": "for f in $EDITED; do echo $N >> $f; done; git commit -qam $N",
}


def module(number):
    return f"src/package_{number // 500}/part_{number // 10}/module_{number}.py"


def fill(project, count):
    words = random.Random(1)
    for number in range(count):
        lines = (f"    value = compute({words.getrandbits(32)})\n" for _ in range(60))
        project.write({module(number): f"def handle_{number}():\n{''.join(lines)}"})
    for number in range(30_000):
        project.write({f"node_modules/package_{number // 20}/{number}.js": "exports.a = 1;\n"})
    project.write({".gitignore": "node_modules/\n"})
    project.sh("git init -q; git config gc.auto 0; git add -A; git commit -qm Start")
    if count > 6_700:  # This is git's own threshold, at which it would pack in the background.
        project.sh("git gc -q")


def clocks():
    """The time of day, and the processor time of this process and its children."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime


class Stopwatch:
    def __init__(self):
        self.milliseconds = [0, 0]

    @contextmanager
    def running(self):
        start = clocks()
        yield
        for index, now in enumerate(clocks()):
            self.milliseconds[index] += (now - start[index]) * 1000


def git_status(project):
    watch = Stopwatch()
    with watch.running():
        options = {"cwd": project.root, "env": project.variables, "stdout": subprocess.DEVNULL}
        subprocess.run(["git", "status"], check=True, **options)
    return watch


async def around(project, command):
    """Time all that a command's checkpoint takes, from the gate's question to the release."""
    watch = Stopwatch()
    with watch.running():
        await project.checkpoints.coverage(project.root)
        checkpoint = await project.save()
    project.sh(command)
    with watch.running():
        comparison = await checkpoint.compare()
        await checkpoint.release()
    assert len(comparison.changes) == command.count("module_") + command.count("new_")
    return watch


def medians(watches):
    return [statistics.median(watch.milliseconds[index] for watch in watches) for index in (0, 1)]


async def measure(project, count):
    print(f"\n{count:,} files. Times are elapsed / processor.")
    fill(project, count)
    os.sync()
    time.sleep(1.1)  # Git reads a file again if it is as new as the index.
    git_status(project)
    wall, processor = (await around(project, "true")).milliseconds
    stored = project.stored_bytes()
    print(f"The first save takes {wall / 1000:.1f} / {processor / 1000:.1f} s.")
    print(f"The baseline is {stored / 2**20:.1f} MB. The other times are in ms.")

    statuses = [git_status(project) for _ in range(ROUNDS)]
    wall, processor = medians(statuses)
    print(f"git status: {wall:.0f} / {processor:.0f}")
    print(f"The target: {3 * wall + 30:.0f} / {3 * processor + 30:.0f}")
    for index, (name, template) in enumerate(COMMANDS.items()):
        watches = []
        for number in range(index * ROUNDS, (index + 1) * ROUNDS):
            edited = " ".join(map(module, random.Random(number).sample(range(count), 3)))
            command = template.replace("$EDITED", edited).replace("$N", str(number))
            watches.append(await around(project, command))
            time.sleep(0.1)  # A model takes longer than this to reply.
        wall, processor = medians(watches)
        print(f"A command that {name}: {wall:.0f} / {processor:.0f}")


async def measure_growth(project, count):
    """Print how the baseline grows while a checkpoint is open, and what is left afterwards."""

    async def stored():
        await project.close()  # This empties SQLite's log into the file.
        return project.stored_bytes() / 1024

    start = await stored()
    checkpoint = await project.save()
    for number in range(100):
        with open(project.path(module(number * (count // 100))), "a") as file:
            file.write("# edited\n")
    await checkpoint.compare()
    held = await stored()
    await checkpoint.release()
    print(f"Editing 100 files of 2 KB adds {held - start:.0f} KB to the baseline,", end=" ")
    print(f"and {await stored() - start:.0f} KB stay after the release.")


async def main():
    for count in [int(argument) for argument in sys.argv[1:]] or [5_000, 50_000]:
        with tempfile.TemporaryDirectory() as base:
            project = Project(Path(base))
            await measure(project, count)
            await measure_growth(project, count)
            await project.close()


if __name__ == "__main__":
    asyncio.run(main())
