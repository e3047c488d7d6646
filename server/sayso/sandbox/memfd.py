"""Files without a name, which hand a program more than a pipe or its arguments can hold."""

import os
import sys
import tempfile
from typing import BinaryIO

from sayso.sandbox import libc

_CLOSE_ON_EXEC = 1


def create_memfd(content: bytes) -> int:
    """Return a descriptor from which `content` can be read. The caller closes it."""
    with _empty_file() as file:
        file.write(content)
        file.seek(0)
        return os.dup(file.fileno())


def _empty_file() -> BinaryIO:
    """On Linux it is in memory, so a sandboxed command can open it again as /dev/stdin."""
    if sys.platform != "linux":
        return tempfile.TemporaryFile()
    # conda's Python has no os.memfd_create.
    return open(libc.call("memfd_create", b"sayso", _CLOSE_ON_EXEC), "w+b")
