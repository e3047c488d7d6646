"""Guards the two kinds of path that a mount cannot: one that is missing, and one that is a link."""

import contextlib
import fcntl
import glob
import os
import secrets
import stat
import time
from collections.abc import Iterator
from itertools import filterfalse
from pathlib import Path

from sayso.domain.errors import SandboxFailed
from sayso.sandbox.glob_paths import list_folder

# This modification time marks a placeholder, so that any process can tell it from a user's file.
_MARK_SECONDS = 315_532_802
# Setting the time is a second step, which a crash can prevent. Until then a folder is marked by
# this mode, whose sticky bit has no use in a private folder, and a file by this part of its name.
_NEW_FOLDER_MODE = 0o1700
_DRAFT = ".sayso-draft-"
# These hold a line of text. Every other placeholder is empty.
_FILLED = ("commondir", ".bash_profile", ".bash_login")


def has_placeholder_mark(path: str, status: os.stat_result) -> bool:
    """Whether a path has the mark, and no content that a placeholder would not have."""
    if not _is_marked(path, status):
        return False
    is_filled = os.path.basename(path).partition(_DRAFT)[0] in _FILLED and status.st_size < 20
    return stat.S_ISDIR(status.st_mode) or status.st_size == 0 or is_filled


def is_placeholder(path: str) -> bool:
    try:
        return _is_marked(path, os.lstat(path))
    except OSError:
        return False


def _is_marked(path: str, status: os.stat_result) -> bool:
    if status.st_mtime == _MARK_SECONDS:
        return True
    if not stat.S_ISDIR(status.st_mode):
        return _DRAFT in os.path.basename(path)
    mode = stat.S_IMODE(status.st_mode) & ~stat.S_ISGID  # A new folder can inherit this bit.
    return mode == _NEW_FOLDER_MODE and not list_folder(path)


@contextlib.contextmanager
def placeholder_at(
    path: str, content: bytes | None, folders: list[str] | None = None
) -> Iterator[bool]:
    """Keep a file, or for None a folder, at `path` so that it can be mounted over.

    Yields False if it cannot be made, and no command could make it either. Removing a mount point
    undoes the mount in every other sandbox, so only the last command to use it removes it,
    along with the `folders` that are made to hold it.
    """
    folders = folders or missing_folders(path)
    try:
        descriptor = _open_locked(path, content)
    except OSError as error:
        if _is_unwritable(next(filter(os.path.lexists, _parents(path)))):
            yield False
            return
        raise SandboxFailed(f"The sandbox cannot guard {path}: {error.strerror}.") from None
    try:
        yield True
    finally:
        os.close(descriptor)
        clear_placeholder(path, folders)


def missing_folders(path: str) -> list[str]:
    """The folders that must be made to hold a path, innermost first."""
    return [folder for folder in _parents(path) if not os.path.lexists(folder)]


def clear_placeholder(path: str, folders: list[str]) -> None:
    """Remove a placeholder and the folders made for it, unless a running command still needs it."""
    if not is_placeholder(path):
        return
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        stack.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        status = os.fstat(descriptor)
        if os.path.samestat(status, os.lstat(path)):
            remove = os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink
            remove(path)
            for folder in folders:
                os.rmdir(folder)


def clear_abandoned_placeholder(path: str, folders: list[str]) -> None:
    """Remove what a dead process left of a placeholder, which it may have half made or removed."""
    for draft in glob.glob(f"{glob.escape(path)}{_DRAFT}*"):
        clear_placeholder(draft, [])
    clear_placeholder(path, [])
    for folder in filterfalse(is_placeholder, folders):
        with contextlib.suppress(OSError):  # It is missing, or it holds something else by now.
            os.rmdir(folder)


def _parents(path: str) -> list[str]:
    return [str(parent) for parent in Path(path).parents]


def _is_unwritable(folder: str) -> bool:
    """Whether no command could write in a folder. Its owner can always make it writable."""
    if os.statvfs(folder).f_flag & os.ST_RDONLY:
        return True
    return os.stat(folder).st_uid != os.getuid() and not os.access(folder, os.W_OK)


def _open_locked(path: str, content: bytes | None) -> int:
    """Open the path with a shared lock, and make it if need be. Retries if it is being removed."""
    for _ in range(200):
        with contextlib.suppress(FileExistsError):
            if not os.path.lexists(path):
                _make(path, content)
        with contextlib.suppress(FileNotFoundError):
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
            with contextlib.suppress(BlockingIOError, FileNotFoundError):
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                if os.path.samestat(os.fstat(descriptor), os.lstat(path)):
                    return descriptor
            os.close(descriptor)
        time.sleep(0.005)
    raise SandboxFailed(f"The sandbox cannot guard {path}, since another program has locked it.")


def _make(path: str, content: bytes | None) -> None:
    """Make a placeholder. Another process may remove it at any step, so the caller checks."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if content is None:
        os.mkdir(path, _NEW_FOLDER_MODE)
        with contextlib.suppress(FileNotFoundError):
            _finish_folder(path)
        return
    draft = f"{path}{_DRAFT}{secrets.token_hex(4)}"  # Git must never find it half written.
    with open(draft, "xb") as file:
        file.write(content)
    with contextlib.suppress(FileNotFoundError):
        try:
            os.utime(draft, (_MARK_SECONDS, _MARK_SECONDS), follow_symlinks=False)
            os.link(draft, path)
        finally:
            os.unlink(draft)


def _finish_folder(path: str) -> None:
    # A running command may have swapped it for a link, which must not be followed.
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        os.utime(descriptor, (_MARK_SECONDS, _MARK_SECONDS))
        with contextlib.suppress(PermissionError):  # Some file systems have no modes.
            os.chmod(descriptor, 0o755)
    finally:
        os.close(descriptor)


def restore_link(link: str, target: str) -> str | None:
    """Put back a link that a command has replaced, and return a note that says so."""
    if os.path.islink(link) and os.readlink(link) == target:
        return None
    note = f"The link {link} is protected, and was put back."
    if os.path.lexists(link):
        moved = f"{link}.refused-{secrets.token_hex(3)}"
        os.rename(link, moved)
        note += f" What had replaced it is now {moved}."
    os.symlink(target, link)
    return note
