"""Keeps the garbage collector away from what is loaded once and for good."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_frozen_after() -> Iterator[None]:
    """Collections slow a large import by a third, and then each full one stalls every stream."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
