"""A project folder and its checkpoints, with no server around them."""

import json
import os
import subprocess
import sys
import textwrap
from functools import partial
from itertools import count
from pathlib import Path

from sayso.checkpoints.checkpoints import Checkpoints
from sayso.config.environment import Environment
from sayso.config.operator import load_operator_config
from sayso.config.watched import WatchedFile
from sayso.tools.registry import tool_names_of

AUTHOR = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Test"), ("EMAIL", "test@example.com"))
}

_PROGRAM = """
import asyncio, json, os, pathlib, sys
from support.checkpoints import Project, listed

async def main(project):
{}

print(json.dumps(asyncio.run(main(Project(pathlib.Path(sys.argv[1]))))))
"""


class Project:
    def __init__(self, base, data="data"):
        self.base = base.resolve()
        self.root = self.base / "project"
        for name in ("project", "home", "config"):
            (self.base / name).mkdir(exist_ok=True)
        self.variables = {"PATH": os.environ["PATH"], "HOME": str(self.base / "home"), **AUTHOR}
        self.environment = Environment(self.base / data, self.base / "config", self.variables)
        self._keys = count()
        self._processes = []
        self.checkpoints = self.another_process()

    def another_process(self):
        """Checkpoints that share nothing with the others but the data folder."""
        load = partial(load_operator_config, tool_names=tool_names_of({}))
        config = WatchedFile(self.base / "config/sayso.yaml", load)
        self._processes.append(Checkpoints(self.environment, config))
        return self._processes[-1]

    def start_process(self, body, prefix=()):
        """Run the body of an async function of `project` in a real process of its own."""
        program = _PROGRAM.format(textwrap.indent(textwrap.dedent(body), "    "))
        variables = self.variables | {"PYTHONPATH": str(Path(__file__).parents[1])}
        argv = [*prefix, sys.executable, "-c", program, self.base]
        return subprocess.Popen(argv, env=variables, stdout=subprocess.PIPE)

    def in_unprivileged_process(self, body):
        """Return the body's result, from a process that file modes apply to even under root."""
        prefix = ["setpriv", "--bounding-set=-all"] if os.geteuid() == 0 else []
        return json.loads(self.start_process(body, prefix).communicate()[0])

    async def close(self):
        for checkpoints in self._processes:
            await checkpoints.close()

    def configure(self, text):
        (self.base / "config/sayso.yaml").write_text(text)

    def path(self, name):
        return str(self.root / name)

    def write(self, files):
        for name, content in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(
                content.encode() if isinstance(content, str) else content
            )

    def sh(self, command):
        done = subprocess.run(
            ["sh", "-ec", command], cwd=self.root, env=self.variables, capture_output=True
        )
        assert done.returncode == 0, done.stderr
        return os.fsdecode(done.stdout)

    def commit(self, files):
        self.write(files)
        self.sh("git init -q -b main; git add -A; git commit -qm Start")

    async def save(self, key=None, **options):
        return await self.checkpoints.save(self.root, key or f"call_{next(self._keys)}", **options)

    async def changes_of(self, command, **options):
        checkpoint = await self.save(**options)
        self.sh(command)
        comparison = await checkpoint.compare()
        await checkpoint.release()
        return listed(self, comparison.changes)

    async def saved_files(self):
        """The files outside git's folder that a save keeps."""
        checkpoint = await self.save()
        states = checkpoint.files_under(str(self.root))
        await checkpoint.release()
        names = (os.path.relpath(path, self.root) for path, state in states.items() if state.digest)
        return {name for name in names if ".git/" not in name}

    def stored_bytes(self):
        files = (self.environment.data_dir / "checkpoints").glob("*/baseline.db*")
        return sum(file.stat().st_size for file in files)


def listed(project, changes):
    return {os.path.relpath(change.path, project.root): change.kind for change in changes}
