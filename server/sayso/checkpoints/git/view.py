"""Gives the commands in a worktree a private view of the git folder that it shares.

Mounts cannot guard one branch: git replaces a ref by renaming a file over it, and keeps many refs
in the one file `packed-refs`. So these commands never get the shared folder. The sandbox mounts a
view in its place, with a copy of the refs and an object folder that borrows the real objects.

A sync runs before and after each command. It publishes the view's new objects and the ref changes
that are the worktree's to make, and then updates the view from the repository. Outside the sandbox,
the worktree is therefore an ordinary one.
"""

import fcntl
import json
import logging
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from sayso.checkpoints.git.files import DiskFiles, read_text
from sayso.checkpoints.git.folder import OBJECT_ID, GitFolder, move_refs, revert_stash, stash_branch
from sayso.checkpoints.git.publishing import Publisher
from sayso.config.environment import Environment
from sayso.domain.causes import describe_cause
from sayso.domain.errors import SandboxFailed, SaysoError
from sayso.domain.values import shorten, storable
from sayso.sandbox.command_folder import force_remove_tree
from sayso.sandbox.git_config import DRAFT_FOLDER
from sayso.sandbox.git_view import BORROWED_FOLDER
from sayso.sandbox.glob_paths import list_folder
from sayso.sandbox.repositories import Repository

log = logging.getLogger(__name__)

_FOLDER = stat.S_IFDIR | 0o755
_MAX_LISTED = 10


@dataclass
class _State:
    """What a view held after its latest sync. Whatever differs from this is a command's work."""

    git_dir: str
    refs: dict[str, str]
    stash: list[str] = field(default_factory=list)
    published: dict[str, float] = field(default_factory=dict)
    """When each ref, stash entry and `config` was last changed in the repository by this view."""


class WorktreeView:
    """The view of one worktree that Sayso has made. Every method blocks."""

    def __init__(self, environment: Environment, root: str) -> None:
        self._environment = environment
        self._home = _views_dir(environment) / os.path.basename(root)
        self._state_file = str(self._home / "state.json")
        self._disk = DiskFiles()
        self.folder = str(self._home / "git")

    @classmethod
    def of(cls, environment: Environment, root: str | None) -> "WorktreeView | None":
        """The view of the work tree at `root`, if that is one of Sayso's worktrees."""
        is_saysos = root and os.path.dirname(root) == str(environment.worktrees_dir)
        return cls(environment, root) if root and is_saysos else None

    def published_since(self, moment: float) -> set[str]:
        """The refs and stash entries, and `config`, that its commands have changed since then."""
        state = self._load()
        return {name for name, at in state.published.items() if at >= moment} if state else set()

    def sync(self, git_dir: str, *, has_changed_config: bool = False) -> str | None:
        """Publish the commands' work and update the view. Returns a note on what was not kept."""
        try:
            with self._locked():
                notes = self._sync(git_dir, has_changed_config)
        except (OSError, SaysoError) as error:
            why = f"{describe_cause(error)}."
            raise SandboxFailed(
                storable(f"The worktree and its repository could not be brought in step. {why}"),
                "mend that; the worktree's commits are kept, and the next command tries again",
            ) from None
        if len(notes) > _MAX_LISTED:
            notes[_MAX_LISTED:] = [f"{len(notes) - _MAX_LISTED:,} more changes were not kept."]
        return storable("\n".join(notes)) or None

    def _sync(self, git_dir: str, has_changed_config: bool) -> list[str]:
        real = GitFolder(self._disk, git_dir)
        if self._disk.mode(f"{real.common_dir}/reftable"):
            raise SaysoError("Its refs are in the reftable format, which Sayso cannot read.")
        publisher = Publisher(self._environment, real, self.folder)
        notes = self._remove_links(git_dir)

        state = self._load()
        if state and not self._is_whole():
            # Taken at its word, a wrecked view would say that every branch has been deleted.
            notes.append("Git's shared folder was damaged. The repository itself is unchanged.")
            with suppress(OSError):
                publisher.publish_objects()
            state = None
        state = state or self._create(real)

        # The refs are read first, so that the objects which they need are among those published.
        view = GitFolder(self._disk, self.folder)
        refs, stash = view.refs, view.stash
        publisher.publish_objects()
        publisher.publish_refs(state.refs, refs)
        publisher.publish_stash(state.stash, stash)
        publisher.leave_taken_branch(refs)

        changed = [*publisher.published, *(["config"] if has_changed_config else [])]
        state.published |= dict.fromkeys(changed, time.time())
        state.refs, state.stash = dict(refs), stash
        self._save(state)
        self._update(state)
        return [*notes, *(shorten(note, 500) for note in publisher.refusals)]

    def _is_whole(self) -> bool:
        try:
            view = GitFolder(self._disk, self.folder)
            return "HEAD" in view.refs and self._disk.mode(f"{self.folder}/refs") is not None
        except PermissionError:
            return False

    def _remove_links(self, git_dir: str) -> list[str]:
        """Remove links from the worktree's own git folder, since git on the host follows them."""
        links = [
            path
            for path, mode in self._disk.under(git_dir).items()
            if stat.S_ISLNK(mode) and not path.startswith(f"{git_dir}/modules/")
        ]
        links = [path for path in links if not path.endswith(".lock")]  # An undo's lock is a link.
        for path in links:
            self._disk.remove(path)
        return [f"The link {path} was removed, as git's folder may hold none." for path in links]

    def _create(self, real: GitFolder) -> _State:
        self._disk.remove(self._state_file)
        force_remove_tree(Path(self.folder))
        refs = real.common.refs
        packed = {n: id for n, id in refs.items() if n != "HEAD" and OBJECT_ID.fullmatch(id)}
        lines = "".join(f"{id} {name}\n" for name, id in sorted(packed.items()))
        self._write("packed-refs", lines)
        self._write("HEAD", f"{refs['HEAD']}\n")
        for name in ("refs/heads", "refs/tags", "worktrees"):
            self._disk.write(f"{self.folder}/{name}", b"", _FOLDER)
        return _State(real.path, packed | {"HEAD": refs["HEAD"]})

    def _update(self, state: _State) -> None:
        """Make the view match the repository, except where a running command has moved on."""
        real = GitFolder(self._disk, state.git_dir)
        wanted = real.common.refs
        names = {name for name, _ in state.refs.items() ^ wanted.items()}
        moves = {name: (state.refs.get(name), wanted.get(name)) for name in names}
        # The stash is one stack for the whole repository. The view has only this worktree's part.
        stash = [e for e in real.common.stash if e in state.stash or _is_on(e, real.branch)]
        with suppress(SaysoError, OSError):  # The next sync makes the moves that a lock held up.
            move_refs(self._disk, self.folder, moves)
        if stash != state.stash:
            with suppress(SaysoError, OSError):
                revert_stash(self._disk, self.folder, stash, state.stash)
                state.stash = stash

        view = GitFolder(self._disk, self.folder)
        for name in names:
            if view.target(name) == wanted.get(name):
                state.refs.pop(name, None)
                state.refs |= {name: wanted[name]} if name in wanted else {}
        self._save(state)
        self._update_files(real)

    def _update_files(self, real: GitFolder) -> None:
        self._write("objects/info/alternates", f"../{BORROWED_FOLDER}/objects\n")
        self._write("shallow", real.common.text("shallow"))
        self._write("config", f"{DRAFT_FOLDER}/config", stat.S_IFLNK)

        # These tell git which branches are taken, so that it refuses to check them out itself.
        linked = {os.path.basename(each.path): each for each in real.work_trees[1:]}
        for entry in list_folder(f"{self.folder}/worktrees"):
            if entry.name not in linked:
                self._disk.remove(entry.path)
        for name, tree in linked.items():
            head = f"ref: {tree.branch}\n" if tree.branch else tree.text("HEAD")
            files = {"HEAD": head, "gitdir": tree.text("gitdir"), "commondir": "../..\n"}
            for file, text in (files | {"locked": "It is another worktree.\n"}).items():
                self._write(f"worktrees/{name}/{file}", text)

        for name in ("hooks", "info", BORROWED_FOLDER, DRAFT_FOLDER):
            path = f"{self.folder}/{name}"
            if not stat.S_ISDIR(self._disk.mode(path) or 0):  # Bubblewrap would follow a link.
                self._disk.remove(path)
                self._disk.write(path, b"", _FOLDER)

    def _write(self, name: str, text: str, kind: int = stat.S_IFREG) -> None:
        """Give a file or link in the view this content. With none, it is removed."""
        path, data = f"{self.folder}/{name}", os.fsencode(text)
        found = stat.S_IFMT(self._disk.mode(path) or 0)
        if found == kind and self._disk.read(path) == data:
            return
        if found != kind or not data:
            self._disk.remove(path)
        if data:
            self._disk.write(path, data, kind | 0o644)

    def _load(self) -> _State | None:
        text = read_text(self._disk, self._state_file)
        return _State(**json.loads(text)) if text else None

    def _save(self, state: _State) -> None:
        if state != self._load():
            self._disk.write(self._state_file, json.dumps(vars(state)).encode())

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self._home.mkdir(0o700, parents=True, exist_ok=True)
        with open(self._home / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def _is_on(entry: str, branch: str | None) -> bool:
    return branch is not None and stash_branch(entry) == branch


def _views_dir(environment: Environment) -> Path:
    return environment.sandbox_dir / "git-views"


def recover_views(environment: Environment) -> None:
    """Publish the work that a crash left in views, and delete those of removed worktrees."""
    for entry in list_folder(str(_views_dir(environment))):
        root = str(environment.worktrees_dir / entry.name)
        if not os.path.isdir(root):
            force_remove_tree(Path(entry.path))
        elif (repository := Repository.at(root)) and repository.writable():
            try:
                WorktreeView(environment, root).sync(repository.git_dir)
            except SandboxFailed as error:
                log.warning("%s: %s", root, error.problem)
