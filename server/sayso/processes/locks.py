"""Keeps two watches from using one checkpoint, which would record each change twice."""

import fcntl
from contextlib import ExitStack
from pathlib import Path


class CheckpointLocks:
    """The checkpoints that this runtime's watches use. Each lock is a file in the data folder.

    A crash releases a lock. A worker that has only missed its heartbeats keeps it, so another
    worker with the same data folder leaves the checkpoint to it.
    """

    def __init__(self, work_dir: Path) -> None:
        self._work_dir = work_dir
        self._held: dict[str, ExitStack] = {}

    def take(self, key: str) -> None:
        """Lock a checkpoint. Raises BlockingIOError if any watch has it, here or elsewhere."""
        self._work_dir.mkdir(mode=0o700, exist_ok=True)
        path = self._work_dir / f"{key}.lock"
        with ExitStack() as stack:
            fcntl.flock(stack.enter_context(path.open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            stack.callback(path.unlink, missing_ok=True)
            self._held[key] = stack.pop_all()

    def release(self, key: str) -> None:
        if stack := self._held.pop(key, None):
            stack.close()

    def release_all(self) -> None:
        for key in list(self._held):
            self.release(key)
