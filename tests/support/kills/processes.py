"""The part of the kill campaign that starts, reads and stops background processes."""

import fcntl
import secrets
from collections import Counter

from support.kills.load import Load, has_no_saved_state, new_tally
from support.model import Turn, text, use
from support.repositories import script
from support.waiting import eventually

# The lock is free only when the script and all that it started have ended.
SERVE = """exec 9> "node_modules/lock-$1"; flock 9
echo "$1" >> node_modules/tally
echo ready; sleep "$2"; rm -f "$3"; sleep "$4"
"""


class ProcessLoad(Load):
    """One contained conversation, some of whose processes delete a file of the user's."""

    subject = "Serve"

    def __init__(self, server, files):
        super().__init__(server)
        self.folder = server.root / "served"
        self.tally = new_tally(self.folder)
        script(self.folder / "serve", SERVE)
        # They are all there from the start, since a later one would count as a process's change.
        self.files = [f"mine-{number}" for number in range(files)]
        for name in self.files:
            (self.folder / name).write_text(name)
        self.spared = list(self.files)
        self.deleters = {}
        """The word of the process that is to delete a file, by the file's name."""
        self.running, self.stopped = [], set()

    def start(self):
        self.open_chat(self.folder, {"mode": "contained"})

    def turn(self, chance):
        roll, running = chance.random(), self.running
        if roll < 0.15:
            return Turn([text("Done.")])
        if roll < 0.4 and running:
            tool = chance.choice(["read_process", "stop_process"])
            return Turn([use(tool, process_id=chance.choice(running))])
        word, name = secrets.token_hex(8), "nothing"
        if self.spared and chance.random() < 0.5:
            self.deleters[name := self.spared.pop()] = word
        delay, life = chance.choice([0, 0.1, 0.3, 1.2]), chance.choice([0, 1, 600, 600])
        command = f"./serve {word} {delay} {name} {life}"
        return Turn([use("bash", command=command, background=True, timeout_s=1)])

    def act(self, chance, request, run):
        if chance.random() > 0.1:
            return
        self.running = self._ids("status = 'running'")
        if self.running and chance.random() < 0.3:
            id = chance.choice(self.running)
            # On PostgreSQL, a stop waits until the others notice that a worker has died.
            if request("POST", f"/processes/{id}/stop", timeout=1):
                self.stopped.add(id)

    def _ids(self, condition):
        return [id for (id,) in self.server.sql(f"SELECT id FROM process WHERE {condition}")]

    def wind_down(self, chance, request):
        """Stop the processes. Return whether all have ended, with their last changes recorded."""
        self.running = []
        running = self._ids("status = 'running'")
        assert self.stopped.isdisjoint(running)
        for id in running:
            request("POST", f"/processes/{id}/stop")
        return not self._ids("status = 'running' OR checkpoint_key IS NOT NULL")

    def check(self, allowed):
        calls, times = self.calls(), Counter(self.tally.read_text().split())
        starts = {c["arguments"]["command"].split()[1]: c for c in calls if c["tool"] == "bash"}
        assert times.keys() <= starts.keys()
        for word, call in starts.items():
            may_have_run = call["status"] not in ("denied", "declined")
            assert times[word] <= may_have_run, call
        for lock in self.folder.glob("node_modules/lock-*"):
            eventually(lambda lock=lock: _is_free(lock))

        deleted = [name for name in self.files if not (self.folder / name).exists()]
        self._undo_deletions(calls)
        lost = [name for name in self.files if not (self.folder / name).exists()]
        for name in lost:
            call = starts[self.deleters[name]]
            assert has_no_saved_state(call), (name, call)
        assert all((self.folder / n).read_text() == n for n in self.files if n not in lost)
        return {
            "processes": len(times),
            "files that processes deleted and that were brought back": len(deleted) - len(lost),
            "files that processes deleted off the record": len(lost),
        }

    def _undo_deletions(self, calls):
        for call in reversed(calls):
            in_effect = [change for change in call["changes"] if change["reverted_by"] is None]
            if any(change["change"] == "deleted" for change in in_effect):
                self.server.api("POST", f"/calls/{call['id']}/revert")


def _is_free(lock):
    with lock.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True
