"""Retries a request to a model that is busy, with exponential backoff."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from sayso.agent.active_run import ActiveRun
from sayso.agent.cancellation import unless_stopped
from sayso.domain.errors import RunFailed
from sayso.domain.values import pluralize
from sayso.model.protocol import ModelBusy

T = TypeVar("T")

_MAX_WAIT_SECONDS = 120


async def with_retries(run: ActiveRun, retries: int, attempt: Callable[[], Awaitable[T]]) -> T:
    """Call `attempt` until the model is not busy, and tell the user of each retry."""
    failures = 0
    while True:
        try:
            return await attempt()
        except ModelBusy as busy:
            failures += 1
            wait = _backoff(failures) if busy.wait is None else busy.wait
            if failures > retries or wait > _MAX_WAIT_SECONDS:
                raise _final_error(busy, failures, wait) from None
            # The notice stays in the transcript, so it must still be true afterwards.
            notice = f"Attempt {failures + 1} of {retries + 1} follows a wait of {wait:.0f} s."
            await run.notify(f"{busy.problem} {notice}")
            await unless_stopped(asyncio.sleep(wait), run.stop)


def _backoff(attempt: int) -> float:
    return min(2.0 ** (attempt - 1), 30) * random.uniform(0.75, 1.25)


def _final_error(busy: ModelBusy, attempts: int, wait: float) -> RunFailed:
    if wait > _MAX_WAIT_SECONDS:
        problem = f"{busy.problem} Its server asks for a pause of {wait / 60:.0f} minutes."
    else:
        problem = f"{busy.problem} Sayso gave up after {pluralize(attempts, 'attempt')}."
    return RunFailed(problem, busy.help or "retry in a while", code=busy.code)
