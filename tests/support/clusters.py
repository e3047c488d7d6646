"""Web processes and workers on one PostgreSQL database, each a real process."""

import os
import signal

from support.ports import free_port
from support.servers import SubprocessServer
from support.waiting import eventually


class Worker(SubprocessServer):
    """A real `sayso worker`."""

    def arguments(self):
        self.port = self.port or free_port()
        return [
            "worker",
            "--port",
            str(self.port),
            "--data-dir",
            self.data,
            "--config-dir",
            self.config,
        ]

    @property
    def calls_started(self):
        lines = self.request("GET", "/metrics").text.splitlines()
        starts = ('sayso_decisions_total{decision="auto"}',)
        return sum(float(line.split()[-1]) for line in lines if line.startswith(starts))

    def freeze(self):
        os.kill(self.process.pid, signal.SIGSTOP)

    def thaw(self):
        os.kill(self.process.pid, signal.SIGCONT)


class Cluster:
    """Starts web processes and workers that share a database and a project folder."""

    def __init__(self, root, model, database_url):
        self._root, self._model, self._url = root, model, database_url
        self.members = []
        self.folder = root / "project"
        self.folder.mkdir()

    def _launch(self, kind, *flags):
        (root := self._root / f"process-{len(self.members)}").mkdir()
        self.members.append(member := kind(root, self._model, self._url))
        member.folder = self.folder
        return member.launch(*flags)

    def web(self, *flags):
        return self._launch(SubprocessServer, "--no-worker", *flags)

    def worker(self, *flags):
        return self._launch(Worker, *flags)

    def ready(self, *members):
        return [member.wait_until_running() for member in members]

    def busy(self, *workers):
        """Wait until one worker has begun a call. Return that one first, and then the others."""
        [one] = eventually(lambda: [worker for worker in workers if worker.calls_started])
        return one, *(worker for worker in workers if worker is not one)

    def close(self):
        for member in self.members:
            member.kill()
            member.http.close()
        assert [member.log for member in self.members if "Traceback" in member.log] == []
