"""Says when a write is likely to be over at once, so that the event loop can wait for it."""

from time import monotonic

# A thread that runs Python may keep the loop waiting for this long as well.
_QUICK_SECONDS = 0.005
# A disk that was quick a second ago may since have been given a whole build to write.
_FRESH_SECONDS = 0.02


class Pace:
    def __init__(self) -> None:
        self.unanswered: set[object] = set()
        """The writes whose callers have yet to hear of them. None may be overtaken."""
        self._quick_until = 0.0

    @property
    def is_quick(self) -> bool:
        return not self.unanswered and monotonic() < self._quick_until

    def begin(self) -> float:
        """A write counts as slow until it has reached the disk."""
        self._quick_until = 0.0
        return monotonic()

    def reached_disk(self, began: float) -> None:
        if (ended := monotonic()) - began < _QUICK_SECONDS:
            self._quick_until = ended + _FRESH_SECONDS
