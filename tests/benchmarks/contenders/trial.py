"""The one task that every system is given, and the clock that times it."""

import asyncio
import hashlib
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

MODEL, KEY = "claude-sonnet-5-6", "key-made-up-for-benchmarks"
QUESTION = "Look everything up, and then publish."


def next_call(results, steps):
    """Return the model's next call: `steps` lookups, then one that needs approval, then None."""
    name = "lookup" if results < steps else "publish" if results == steps else None
    return name and (f"toolu_{results:024}", name, {"number": results})


@dataclass
class Trial:
    """One system's run of the task, with the times of its calls."""

    steps: int
    folder: Path
    url: str | None
    """The Messages server. Without it, Sayso has its model in the process."""
    lookups: list[float] = field(default_factory=list)
    has_published: bool = False

    @contextmanager
    def rehearsal(self):
        steps, self.steps = self.steps, 1
        yield
        self.steps, self.lookups, self.has_published = steps, [], False

    def next_call(self):
        return next_call(len(self.lookups) + self.has_published, self.steps)

    def lookup(self, number):
        self.lookups.append(time.perf_counter())
        return hashlib.shake_128(str(number).encode()).hexdigest(512)

    async def allow(self):
        await asyncio.sleep(0.2)  # This gives a call that did not wait the time to run.
        assert not self.has_published, "it ran before it was allowed"

    def publish(self):
        assert not self.has_published, "it ran twice"
        self.has_published = True
        return "Published."
