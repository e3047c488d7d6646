"""Says when a write is likely to be over at once, so that the event loop can wait for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

# A thread that runs Python may keep the loop waiting for this long as well.
QUICK_SECONDS = 0.005
# A disk that was quick a second ago may since have been given a whole build to write.
FRESH_SECONDS = 0.02


class Pace:
    def __init__(self) -> None:
        self.queued: set[object] = set()
        """The writes that the thread has yet to answer. None may be overtaken."""
        self._quick_until = 0.0

    @property
    def is_quick(self) -> bool:
        return not self.queued and monotonic() < self._quick_until

    @contextmanager
    def timing(self) -> Iterator[None]:
        """For a write. One that fails counts as slow."""
        began, self._quick_until = monotonic(), 0.0
        yield
        if (ended := monotonic()) - began < QUICK_SECONDS:
            self._quick_until = ended + FRESH_SECONDS
