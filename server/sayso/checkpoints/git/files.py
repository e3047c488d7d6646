"""The files of git folders: as a checkpoint saved them, on disk, or as an undo would leave them.

A command controls everything in a git folder, so nothing here follows a link or opens a device.
Paths are absolute, and every method blocks.
"""

import os
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Protocol

from sayso.checkpoints.checkpoint import Checkpoint
from sayso.domain import limits
from sayso.domain.changes import PathKind, PathState
from sayso.domain.errors import Conflict, SaysoError
from sayso.domain.paths import is_under
from sayso.domain.values import storable

PLAIN_FILE = stat.S_IFREG | 0o666
"""The mode of a file whose permissions are left to the umask."""

_TYPES = {PathKind.FILE: stat.S_IFREG, PathKind.LINK: stat.S_IFLNK, PathKind.FOLDER: stat.S_IFDIR}
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_PASS_THROUGH = _FOLDER | getattr(os, "O_PATH", 0)
_MISSING = (FileNotFoundError, NotADirectoryError)
_OWN_LOCK = "held-by-sayso"
_LOCK_SECONDS = 2
_SMALL_BYTES = 1024


class GitUnreadable(SaysoError):
    """A part of a repository is damaged, or is past a limit."""

    code = "git_unreadable"


class Files(Protocol):
    """Files that can be read. A mode includes the file's type, as `st_mode` does."""

    def mode(self, path: str) -> int | None: ...

    def under(self, folder: str) -> dict[str, int]:
        """The mode of every file, link and folder inside a folder, at any depth."""

    def read(self, path: str) -> bytes:
        """The content of a file, or the target of a link."""

    def copy(self, path: str, destination: Path) -> None: ...


class WritableFiles(Files, Protocol):
    """Files that can also be changed."""

    def write(self, path: str, data: bytes, mode: int = PLAIN_FILE) -> None:
        """Replace a file or link, or make a folder, along with the folders above it."""

    def remove(self, path: str) -> None:
        """Remove whatever is at the path, with everything inside it."""

    def locked(self, path: str) -> AbstractContextManager[None]:
        """Hold the lock that git itself takes before it changes this file."""


def is_file(files: Files, path: str) -> bool:
    return stat.S_ISREG(files.mode(path) or 0)


def is_folder(files: Files, path: str) -> bool:
    return stat.S_ISDIR(files.mode(path) or 0)


def read_text(files: Files, path: str) -> str:
    """The text of a regular file. Anything else is empty."""
    return os.fsdecode(files.read(path)) if is_file(files, path) else ""


class SavedFiles:
    """The files in a checkpoint, from before the call or after it."""

    def __init__(self, checkpoint: Checkpoint, *, after: bool) -> None:
        self._checkpoint = checkpoint
        self._after = after
        self._small: dict[str, bytes] = {}

    @classmethod
    def both(cls, checkpoint: Checkpoint) -> tuple["SavedFiles", "SavedFiles"]:
        """The files from before and after the call. A ref that they share is read only once."""
        before, after = cls(checkpoint, after=False), cls(checkpoint, after=True)
        after._small = before._small
        return before, after

    def mode(self, path: str) -> int | None:
        state = self._checkpoint.state_of(path, after=self._after)
        return _mode_of(state) if state else None

    def under(self, folder: str) -> dict[str, int]:
        if not is_folder(self, folder):
            return {}
        states = self._checkpoint.files_under(folder, after=self._after)
        return {path: _mode_of(state) for path, state in states.items() if path != folder}

    def read(self, path: str) -> bytes:
        digest = self._digest(path)
        data = self._small.get(digest) or self._checkpoint.read(digest).unpack()
        if len(data) <= _SMALL_BYTES:
            self._small[digest] = data
        return data

    def copy(self, path: str, destination: Path) -> None:
        self._checkpoint.copy_to(self._digest(path), destination)

    def _digest(self, path: str) -> str:
        state = self._checkpoint.state_of(path, after=self._after)
        if state is None or state.digest is None:
            raise GitUnreadable(f"{storable(path)} is too large to save, or cannot be read.")
        return state.digest


def _mode_of(state: PathState) -> int:
    return _TYPES[state.kind] | (state.mode or 0)


class DiskFiles:
    """The files on disk now. A path with a link above it counts as missing."""

    def mode(self, path: str) -> int | None:
        try:
            with parent_of(path) as (parent, name):
                return _known_mode(os.lstat(name, dir_fd=parent))
        except _MISSING:
            return None

    def under(self, folder: str) -> dict[str, int]:
        found: dict[str, int] = {}
        pending = [folder]
        while pending:
            for path, mode in _list_folder(pending.pop()):
                found[path] = mode
                if stat.S_ISDIR(mode):
                    pending.append(path)
            if len(found) > limits.CHECKPOINT_PATHS:
                problem = f"holds over {limits.CHECKPOINT_PATHS:,} files"
                raise GitUnreadable(f"{storable(folder)} {problem}.")
        return found

    def read(self, path: str) -> bytes:
        with parent_of(path) as (parent, name):
            if stat.S_ISLNK(os.lstat(name, dir_fd=parent).st_mode):
                return os.fsencode(os.readlink(name, dir_fd=parent))
        with open(_open_file(path), "rb") as file:
            return file.read(limits.GIT_SAVED_BYTES)

    def copy(self, path: str, destination: Path) -> None:
        with open(_open_file(path), "rb") as source, destination.open("wb") as copy:
            shutil.copyfileobj(source, copy)

    def write(self, path: str, data: bytes, mode: int = PLAIN_FILE) -> None:
        with parent_of(path, create=True) as (parent, name):
            if stat.S_ISDIR(mode):
                with suppress(FileExistsError):
                    os.mkdir(name, stat.S_IMODE(mode) | 0o700, dir_fd=parent)
                return

            draft = "sayso-draft.lock"  # Git takes no name that ends in .lock for a ref.
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=parent)
            if stat.S_ISLNK(mode):
                os.symlink(os.fsdecode(data), draft, dir_fd=parent)
            else:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with open(os.open(draft, flags, 0o666, dir_fd=parent), "wb") as file:
                    if mode != PLAIN_FILE:
                        os.fchmod(file.fileno(), mode & 0o777)
                    file.write(data)
                    file.flush()
                    if name == "index" and is_file(self, path):
                        # Git trusts an entry only if its file is older than the index. A new time
                        # would hide an edit that was made in the second in which it was staged.
                        written_at = os.lstat(name, dir_fd=parent).st_mtime_ns
                        os.utime(file.fileno(), ns=(written_at, written_at))
                    os.fsync(file.fileno())
            os.replace(draft, name, src_dir_fd=parent, dst_dir_fd=parent)

    def remove(self, path: str) -> None:
        with suppress(*_MISSING), parent_of(path) as (parent, name):
            if stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
                shutil.rmtree(name, dir_fd=parent)
            else:
                os.unlink(name, dir_fd=parent)

    def rename(self, path: str, new_path: str) -> None:
        with parent_of(path) as (parent, name), parent_of(new_path) as (new_parent, new_name):
            os.rename(name, new_name, src_dir_fd=parent, dst_dir_fd=new_parent)

    def is_locked(self, path: str) -> bool:
        """Whether git holds this file's lock. One that a crash of Sayso left does not count."""
        mode = self.mode(f"{path}.lock")
        if mode is None:
            return False
        return not (stat.S_ISLNK(mode) and self.read(f"{path}.lock") == _OWN_LOCK.encode())

    @contextmanager
    def locked(self, path: str) -> Iterator[None]:
        # The lock is a link, so that it is made and marked as Sayso's in one step.
        deadline = time.monotonic() + _LOCK_SECONDS
        with parent_of(f"{path}.lock", create=True) as (parent, name):
            while True:
                with suppress(FileExistsError):
                    os.symlink(_OWN_LOCK, name, dir_fd=parent)
                if not self.is_locked(path) and self.mode(f"{path}.lock"):
                    break
                if time.monotonic() > deadline:
                    raise Conflict(lock_problem(path))
                time.sleep(0.02)
            try:
                yield
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(name, dir_fd=parent)


def lock_problem(path: str) -> str:
    return f"Git is changing it. If no git command is running, delete {storable(path)}.lock."


def _known_mode(status: os.stat_result) -> int | None:
    mode = status.st_mode
    if stat.S_ISLNK(mode):
        return stat.S_IFLNK
    return mode if stat.S_ISREG(mode) or stat.S_ISDIR(mode) else None


@contextmanager
def parent_of(path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
    """Open the folder above a path, one name at a time, and yield it with the last name."""
    *folders, name = path.split("/")[1:]
    if {"", ".", ".."} & {*folders, name}:
        raise FileNotFoundError(path)
    descriptor = os.open("/", _PASS_THROUGH)
    try:
        for folder in folders:
            try:
                inner = os.open(folder, _PASS_THROUGH, dir_fd=descriptor)
            except FileNotFoundError:
                if not create:
                    raise
                os.mkdir(folder, dir_fd=descriptor)
                inner = os.open(folder, _PASS_THROUGH, dir_fd=descriptor)
            os.close(descriptor)
            descriptor = inner
        yield descriptor, name
    finally:
        os.close(descriptor)


def _list_folder(folder: str) -> list[tuple[str, int]]:
    found = []
    with suppress(*_MISSING), parent_of(folder) as (parent, name):
        descriptor = os.open(name, _FOLDER, dir_fd=parent)
        try:
            for inner in os.listdir(descriptor):
                with suppress(FileNotFoundError):
                    if mode := _known_mode(os.lstat(inner, dir_fd=descriptor)):
                        found.append((f"{folder}/{inner}", mode))
        finally:
            os.close(descriptor)
    return found


def _open_file(path: str) -> int:
    with parent_of(path) as (parent, name):
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode) or status.st_size > limits.GIT_SAVED_BYTES:
        os.close(descriptor)
        megabytes = limits.GIT_SAVED_BYTES // 2**20
        raise GitUnreadable(f"{storable(path)} is not a regular file of up to {megabytes} MB.")
    return descriptor


class PlannedFiles:
    """The files on disk, with changes that are made only in memory."""

    def __init__(self) -> None:
        self._disk = DiskFiles()
        self._written: dict[str, tuple[bytes, int]] = {}
        self._removed: set[str] = set()
        self.locks: set[str] = set()
        """The files that were locked, and so will be when the changes are really made."""

    def mode(self, path: str) -> int | None:
        if path in self._written:
            return self._written[path][1]
        return None if self._is_removed(path) else self._disk.mode(path)

    def under(self, folder: str) -> dict[str, int]:
        on_disk = self._disk.under(folder)
        found = {path: mode for path, mode in on_disk.items() if not self._is_removed(path)}
        prefix = f"{folder}/"
        return found | {p: mode for p, (_, mode) in self._written.items() if p.startswith(prefix)}

    def read(self, path: str) -> bytes:
        return self._written[path][0] if path in self._written else self._disk.read(path)

    def copy(self, path: str, destination: Path) -> None:
        destination.write_bytes(self.read(path))

    def write(self, path: str, data: bytes, mode: int = PLAIN_FILE) -> None:
        parent = os.path.dirname(path)
        if parent != "/" and self.mode(parent) is None:
            self.write(parent, b"", stat.S_IFDIR | 0o755)
        self._written[path] = data, mode

    def remove(self, path: str) -> None:
        if is_folder(self, path):
            self._written = {p: v for p, v in self._written.items() if not is_under(p, path)}
        self._written.pop(path, None)
        self._removed.add(path)

    def locked(self, path: str) -> AbstractContextManager[None]:
        self.locks.add(path)
        return nullcontext()

    def _is_removed(self, path: str) -> bool:
        while path and path not in self._removed:
            path = path.rpartition("/")[0]
        return bool(path)
