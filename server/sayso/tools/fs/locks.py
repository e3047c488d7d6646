"""Locks that keep two conversations from changing one file at once, and losing an edit."""

import asyncio
import contextlib
import fcntl
import os
import time
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from weakref import WeakValueDictionary

from sayso.domain.errors import Conflict
from sayso.tools.fs.text_files import open_parent_folder

_TIMEOUT_SECONDS = 10
_FOLDER_TIMEOUT_SECONDS = 30
_POLL_SECONDS = 0.01


class FileLocks:
    """One lock for each file, which holds within this process and against other Sayso processes."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[Path, asyncio.Lock] = WeakValueDictionary()
        self._folder_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @contextlib.asynccontextmanager
    async def hold(self, *paths: Path) -> AsyncIterator[None]:
        """Lock these files. The paths must be resolved, but the files need not exist."""
        async with contextlib.AsyncExitStack() as stack:
            for path in sorted(set(paths)):  # a fixed order avoids deadlocks
                await stack.enter_async_context(self._locks.setdefault(path, asyncio.Lock()))
                await stack.enter_async_context(_flock(path))
            yield

    @contextlib.asynccontextmanager
    async def hold_here(self, paths: Iterable[Path]) -> AsyncIterator[None]:
        """Lock any number of files within this process only, which needs no descriptors."""
        async with contextlib.AsyncExitStack() as stack:
            for path in sorted(set(paths)):
                await stack.enter_async_context(self._locks.setdefault(path, asyncio.Lock()))
            yield

    @contextlib.asynccontextmanager
    async def hold_folder(self, folder: str) -> AsyncIterator[None]:
        """Lock a project's folder for an undo, waiting for any other undo in it to end.

        A crash releases the lock, which is how an undo that was cut off is told from a live one.
        """
        async with self._folder_locks.setdefault(folder, asyncio.Lock()):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                deadline = time.monotonic() + _FOLDER_TIMEOUT_SECONDS
                while _is_locked_elsewhere(descriptor):
                    if time.monotonic() > deadline:
                        problem = f"Another undo, or another program, has locked {folder}."
                        raise Conflict(problem, "try again", code="busy")
                    await asyncio.sleep(_POLL_SECONDS)
                yield
            finally:
                os.close(descriptor)


def _is_locked_elsewhere(descriptor: int) -> bool:
    """Take the lock if it is free. Some network file systems cannot lock a folder at all."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextlib.asynccontextmanager
async def _flock(path: Path) -> AsyncIterator[None]:
    """Lock the file against other processes, or go on without the lock after a timeout or error.

    Otherwise any command could block all edits by holding it. A write still checks the file's
    content just before replacing it.
    """
    descriptor = None
    with contextlib.suppress(OSError):  # TimeoutError is one
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            while (descriptor := _try_lock(path)) is None:
                await asyncio.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        if descriptor is not None:
            os.close(descriptor)


def _try_lock(path: Path) -> int | None:
    """A descriptor that holds the file's lock, or None if another process has it."""
    with open_parent_folder(path) as folder, contextlib.ExitStack() as on_failure:
        descriptor = os.open(path.name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=folder)
        on_failure.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return None
        # The last holder may have replaced the file, which leaves this lock on the old one.
        if not os.path.samestat(os.fstat(descriptor), os.lstat(path.name, dir_fd=folder)):
            return None
        on_failure.pop_all()
        return descriptor
