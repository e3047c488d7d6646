"""Keeps the garbage collector from scanning modules, which live as long as the process."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_frozen_after() -> Iterator[None]:
    """Pause collection during a large import, then exempt all live objects from it.

    Collections slow such an import by a third, and later each full one would stall every stream.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
