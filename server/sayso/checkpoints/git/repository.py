"""One repository before and after a call: the facts from which its harm is judged."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from sayso.checkpoints.checkpoint import Checkpoint
from sayso.checkpoints.git.files import SavedFiles
from sayso.checkpoints.git.folder import GitFolder, GitState, common_dir_of
from sayso.checkpoints.git.scratch import OBJECT_FILE, ScratchRepo
from sayso.config.environment import Environment


class SavedObjects:
    """A repository's objects from before and after a call, until the checkpoint is released."""

    def __init__(self, checkpoint: Checkpoint, git_dir: str, environment: Environment) -> None:
        self.before, self.after = SavedFiles.both(checkpoint)
        self._checkpoint = checkpoint
        self._common_dir = common_dir_of(git_dir)
        self._folder = f"{self._common_dir}/objects"
        self._environment = environment

    @cached_property
    def _on_disk(self) -> dict[str, int]:
        return self.after.under(self._folder)

    @cached_property
    def gone(self) -> set[str]:
        """The files of objects that the call deleted or overwrote."""
        old = self._checkpoint.files_under(self._folder)
        new = self._checkpoint.files_under(self._folder, after=True)
        gone: set[str] = set()
        for path, state in old.items():
            is_same = path in new and new[path].digest == state.digest
            if not is_same and OBJECT_FILE.fullmatch(path.removeprefix(f"{self._folder}/")):
                stem, _, suffix = path.rpartition(".")
                is_pack = suffix in ("pack", "idx")
                gone.update((f"{stem}.pack", f"{stem}.idx") if is_pack else (path,))
        return {path for path in gone if stat.S_ISREG(self.before.mode(path) or 0)}

    @contextmanager
    def repo(self, *, old: bool = True, new: bool = True) -> Iterator[ScratchRepo]:
        """A scratch repository with the objects that are gone, the ones on disk, or both."""
        existed = self.before.mode(f"{self._common_dir}/config") is not None
        files = self.before if existed else self.after
        with ScratchRepo(self._environment, files, self._common_dir) as repo:
            repo.mark_shallow(self.before, self.after)
            if old:
                repo.copy_objects(self.before, self.gone)
            if new:
                repo.borrow_objects(self._on_disk, without=self.gone & self._on_disk.keys())
            yield repo


@dataclass(frozen=True)
class RepositoryChange:
    """What a call did to the repository of one work tree."""

    git_dir: str
    worktree: str | None
    before: GitState
    after: GitState
    objects: SavedObjects
    unstaged: dict[str, str] = field(default_factory=dict)
    """The blob that the index had for each absolute path, where it no longer has it."""
    other_branches: list[str] = field(default_factory=list)
    """The branches that were moved or deleted, although they are not this worktree's own."""

    @classmethod
    def of(cls, git_dir: str, objects: SavedObjects) -> "RepositoryChange":
        old, new = GitFolder(objects.before, git_dir), GitFolder(objects.after, git_dir)
        return cls(git_dir, old.top or new.top, old.state, new.state, objects)
