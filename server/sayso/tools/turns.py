"""Has the processes that edit one project's files do so one after another."""

import asyncio
import contextlib
import fcntl
import os
from collections.abc import AsyncIterator
from pathlib import Path

_PATIENCE_SECONDS = 10
_LOOK_SECONDS = 0.01


@contextlib.asynccontextmanager
async def turn_at(file: Path) -> AsyncIterator[None]:
    """The lock is on the folder, since a write replaces the file.

    It goes ahead without one where there is none to be had, or any command could bar all edits.
    Take it before any lock of the process, so that the wait holds up no other folder.
    """
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # TimeoutError is one
            folder = os.open(file.parent, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, folder)
            async with asyncio.timeout(_PATIENCE_SECONDS):
                while not _locks(folder):
                    await asyncio.sleep(_LOOK_SECONDS)
        yield


def _locks(folder: int) -> bool:
    try:
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
