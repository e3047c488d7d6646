"""Reads the state of paths, and moves them to other states, without following any link.

A step is a `Change` from the state that a path has now to the one that it should have. Every
function here blocks, and holds only a few descriptors at a time.
"""

import contextlib
import errno
import hashlib
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

from sayso.domain.changes import Change, PathKind, PathState, stored_path
from sayso.domain.values import fingerprint
from sayso.tools.base import ToolFailed
from sayso.tools.fs.atomic_write import (
    ConcurrentChange,
    copy_metadata,
    create_from,
    temp_file_name,
    write_and_sync,
    write_in_place,
)
from sayso.tools.fs.text_files import open_parent_folder

ReadContent: TypeAlias = Callable[[str], bytes]

_READ = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW
_DIGEST_CHARS = len(fingerprint(b""))


def read_state(path: str) -> PathState | None:
    """Return what stands at a path. Nothing stands behind a link, or inside a file."""
    try:
        with open_parent_folder(Path(path)) as folder:
            return _state_in(folder, os.path.basename(path))
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return None
        raise


def _state_in(folder: int, name: str) -> PathState | None:
    try:
        mode = os.lstat(name, dir_fd=folder).st_mode
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(mode):
        return PathState(PathKind.FOLDER, None, stat.S_IMODE(mode))
    if stat.S_ISLNK(mode):
        return PathState(PathKind.LINK, fingerprint(_link_target(folder, name)))
    if not stat.S_ISREG(mode):
        raise ToolFailed("A pipe, a socket or a device has taken its place.", "move that first")
    with open(os.open(name, _READ, dir_fd=folder), "rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_CHARS]
    return PathState(PathKind.FILE, digest, stat.S_IMODE(mode))


def _link_target(folder: int, name: str) -> bytes:
    return os.fsencode(os.readlink(name, dir_fd=folder))


def read_content(path: str, state: PathState) -> bytes:
    """Return a file's content or a link's target, which must still be the one in `state`."""
    name = os.path.basename(path)
    with open_parent_folder(Path(path)) as folder:
        if state.kind is PathKind.LINK:
            data = _link_target(folder, name)
        else:
            with open(os.open(name, _READ, dir_fd=folder), "rb") as file:
                data = file.read()
    if fingerprint(data) != state.digest:
        raise ConcurrentChange(stored_path(path))
    return data


def names_in(path: str) -> list[str]:
    with _open_folder(path) as folder:
        return os.listdir(folder)


@contextlib.contextmanager
def _open_folder(path: str) -> Iterator[int]:
    with open_parent_folder(Path(path)) as parent:
        folder = os.open(os.path.basename(path), _READ | os.O_DIRECTORY, dir_fd=parent)
        try:
            yield folder
        finally:
            os.close(folder)


def is_folder(state: PathState | None) -> bool:
    return state is not None and state.kind is PathKind.FOLDER


def has_same_content(one: PathState | None, other: PathState | None) -> bool:
    """Whether two states differ in nothing but their modes."""
    if one is None or other is None:
        return one is other
    return (one.kind, one.digest) == (other.kind, other.digest)


def apply_steps(steps: Sequence[Change], read: ReadContent, token: str) -> None:
    """Take every step, or raise at the first path that is no longer as its step expects.

    `token` names the temporary files. After an error or a crash, call `roll_back`.
    """
    # A folder sorts before its entries. It stays writable until all of them are in place.
    steps = sorted(steps, key=lambda step: step.path)
    for step in steps:
        if is_folder(step.before):
            _make_writable(step.path)
    for step in reversed(steps):
        if _removes_first(step):
            _remove(step)
    for step in steps:
        _put(step, read, temp_file_name(token))
    _sync_folders(steps)
    for step in reversed(steps):
        _set_folder_mode(step)


def _removes_first(step: Change) -> bool:
    """A rename replaces a file or a link in one go, but not a folder, and not with a folder."""
    if step.before is None:
        return False
    return step.after is None or is_folder(step.before) != is_folder(step.after)


def _check(folder: int, path: str, expected: PathState | None) -> None:
    if not has_same_content(_state_in(folder, os.path.basename(path)), expected):
        raise ConcurrentChange(stored_path(path))


def _remove(step: Change) -> None:
    with open_parent_folder(Path(step.path)) as folder:
        _check(folder, step.path, step.before)
        remove = os.rmdir if is_folder(step.before) else os.unlink
        remove(os.path.basename(step.path), dir_fd=folder)


def _put(step: Change, read: ReadContent, temp: str) -> None:
    wanted = step.after
    present = None if _removes_first(step) else step.before
    if wanted is None or (is_folder(wanted) and present):
        return
    name = os.path.basename(step.path)
    with open_parent_folder(Path(step.path)) as folder:
        try:
            if wanted.digest is None:
                os.mkdir(name, 0o777 if wanted.mode is None else 0o700, dir_fd=folder)
            elif wanted.kind is PathKind.FILE:
                _put_file(folder, temp, Change(step.path, present, wanted), read)
            elif present is None:
                os.symlink(os.fsdecode(read(wanted.digest)), name, dir_fd=folder)
            else:
                os.symlink(os.fsdecode(read(wanted.digest)), temp, dir_fd=folder)
                _check(folder, step.path, present)
                os.replace(temp, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(temp, dir_fd=folder)


def _put_file(folder: int, temp: str, step: Change, read: ReadContent) -> None:
    """Write a new file and rename it, so that no other hard link to the old one changes."""
    assert step.after
    assert step.after.digest
    name, data, mode = os.path.basename(step.path), read(step.after.digest), step.after.mode
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    new = os.open(temp, flags, 0o666 if mode is None else 0o600, dir_fd=folder)
    try:
        write_and_sync(new, data)
        if step.before and step.before.kind is PathKind.FILE:
            with open(os.open(name, _READ, dir_fd=folder), "rb") as old:
                keeps_owner = copy_metadata(old.fileno(), new)
            if not keeps_owner:
                write_in_place(folder, name, data, read_content(step.path, step.before))
                return
        if mode is not None:
            os.fchmod(new, mode)
    finally:
        os.close(new)

    if step.before is None:
        create_from(folder, temp, name)
    else:
        _check(folder, step.path, step.before)
        os.replace(temp, name, src_dir_fd=folder, dst_dir_fd=folder)


def _make_writable(path: str) -> None:
    state = read_state(path)
    if state is None or state.kind is not PathKind.FOLDER or state.mode is None:
        raise ConcurrentChange(stored_path(path))
    _set_mode(path, state.mode | stat.S_IRWXU)


def _set_folder_mode(step: Change) -> None:
    if step.after and is_folder(step.after) and step.after.mode is not None:
        _set_mode(step.path, step.after.mode)


def _set_mode(path: str, mode: int) -> None:
    name = os.path.basename(path)
    with open_parent_folder(Path(path)) as parent:
        if stat.S_IMODE(os.lstat(name, dir_fd=parent).st_mode) == mode:
            return
        try:
            os.chmod(name, mode, dir_fd=parent, follow_symlinks=False)
        except (NotImplementedError, ValueError):  # Linux refuses to change a link's mode.
            raise ConcurrentChange(stored_path(path)) from None


def _sync_folders(steps: Sequence[Change]) -> None:
    for path in {os.path.dirname(step.path) for step in steps}:
        # The folder may be gone by now, and some file systems cannot sync one.
        with contextlib.suppress(OSError), _open_folder(path) as folder:
            os.fsync(folder)


def roll_back(steps: Sequence[Change], read: ReadContent, token: str) -> list[Exception]:
    """Reverse those of the steps that were taken. A path that has changed since is left alone.

    Unlike `apply_steps`, this goes on after an error, and returns the errors.
    """
    errors: list[Exception] = []

    @contextlib.contextmanager
    def noting_errors() -> Iterator[None]:
        try:
            yield
        except (OSError, ToolFailed) as error:
            errors.append(error)

    backwards = []
    for step in sorted(steps, key=lambda step: step.path):
        with contextlib.suppress(OSError), open_parent_folder(Path(step.path)) as folder:
            os.unlink(temp_file_name(token), dir_fd=folder)
        with noting_errors():
            if back := _step_back(step):
                backwards.append(back)
                if is_folder(back.before):
                    _make_writable(step.path)

    for step in filter(_removes_first, reversed(backwards)):
        with noting_errors():
            _remove(step)
    for step in backwards:
        with noting_errors():
            _put(step, read, temp_file_name(token))
    _sync_folders(backwards)
    for step in reversed(backwards):
        with noting_errors():
            _set_folder_mode(step)
    return errors


def _step_back(step: Change) -> Change | None:
    current = read_state(step.path)
    if current == step.before and not is_folder(current):
        return None
    is_half_taken = current is None and _removes_first(step)
    needs_its_mode = is_folder(current) and is_folder(step.before)
    if is_half_taken or needs_its_mode or has_same_content(current, step.after):
        return Change(step.path, current, step.before)
    return None
