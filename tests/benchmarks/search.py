"""Times list_files and grep on a repository of 50,000 files, from message to end of run."""

import statistics
import tempfile
import time
from pathlib import Path

from support.model import ScriptedModel, use
from support.repositories import commit, init
from support.servers import SubprocessServer

CALLS = {
    "list_files": lambda: use("list_files"),
    "list_files with a glob": lambda: use("list_files", glob="**/module_49*.py"),
    "grep, reading every file": lambda: use("grep", pattern=r"def handle_49999\b"),
}


def fill(folder):
    for number in range(50_000):
        file = folder / f"package_{number // 1000}/part_{number // 50}/module_{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"def handle_{number}(request):\n" + "    value = compute(request)\n" * 70)
    init(folder)
    commit(folder, ".gitignore", "*.log\nbuild/\n")


def seconds(sayso, call):
    start = time.perf_counter()
    assert "49" in sayso.call(call)["result"]
    return time.perf_counter() - start


def main():
    with tempfile.TemporaryDirectory() as root:
        sayso = SubprocessServer(Path(root), ScriptedModel())
        print("Writing the repository's files ...")
        fill(sayso.folder)
        try:
            sayso.start()
            for name, make in CALLS.items():
                print(
                    f"{name}: {statistics.median(seconds(sayso, make()) for _ in range(5)):.2f} s"
                )
        finally:
            sayso.stop()


if __name__ == "__main__":
    main()
