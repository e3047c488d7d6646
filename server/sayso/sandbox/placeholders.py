"""Guards what a mount cannot: a path that is missing, and a path that is a link."""

import contextlib
import fcntl
import os
import secrets
import stat
import time
from collections.abc import Iterator

from sayso.domain.errors import SandboxFailed

# A placeholder is known by its time, so that any process can tell it from the user's own file.
_MARK_SECONDS = 315_532_802


def is_placeholder(path: str) -> bool:
    try:
        return os.lstat(path).st_mtime == _MARK_SECONDS
    except OSError:
        return False


@contextlib.contextmanager
def reserved(path: str, content: bytes | None) -> Iterator[bool]:
    """Keep something at `path` to mount over. False means that no command could make it either.

    Removing a mount point undoes the mount in every other sandbox, so the last one out removes it.
    """
    made = missing_folders(path)
    try:
        descriptor = _held(path, content)
    except OSError as error:
        if (folder := next(filter(os.path.lexists, _above(path)))) and _is_out_of_reach(folder):
            yield False
            return
        raise SandboxFailed(f"The sandbox cannot guard {path}: {error.strerror}.") from None
    try:
        yield True
    finally:
        os.close(descriptor)
        clear_placeholder(path, made)


def missing_folders(path: str) -> list[str]:
    """The folders that must be made to hold a path, innermost first."""
    return [folder for folder in _above(path) if not os.path.lexists(folder)]


def clear_placeholder(path: str, folders: list[str]) -> None:
    """Remove a placeholder and the folders made for it, unless a running command still needs it."""
    if not is_placeholder(path):
        return
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        stack.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(status := os.fstat(descriptor), os.lstat(path)):
            (os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink)(path)
            for folder in folders:
                os.rmdir(folder)


def _above(path: str) -> Iterator[str]:
    while path != "/":
        yield (path := os.path.dirname(path))


def _is_out_of_reach(folder: str) -> bool:
    """An owner can always give itself the right to write."""
    if os.statvfs(folder).f_flag & os.ST_RDONLY:
        return True
    return os.stat(folder).st_uid != os.getuid() and not os.access(folder, os.W_OK)


def _held(path: str, content: bytes | None) -> int:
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
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if content is None:
        os.mkdir(path)
        os.utime(path, (_MARK_SECONDS, _MARK_SECONDS), follow_symlinks=False)
        return
    draft = f"{path}.{secrets.token_hex(4)}"  # git must never find it half written
    with open(draft, "xb") as file:
        file.write(content)
    try:
        os.utime(draft, (_MARK_SECONDS, _MARK_SECONDS), follow_symlinks=False)
        os.link(draft, path)
    finally:
        os.unlink(draft)


def restore_link(link: str, target: str) -> str | None:
    """If a command has replaced the link, put it back, and say so."""
    if os.path.islink(link) and os.readlink(link) == target:
        return None
    said = f"The link {link} is protected, and was put back."
    if os.path.lexists(link):
        os.rename(link, one_shot := f"{link}.refused-{secrets.token_hex(3)}")
        said += f" What had replaced it is now {one_shot}."
    os.symlink(target, link)
    return said
