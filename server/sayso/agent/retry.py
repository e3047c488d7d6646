"""Tries a request to the model again while that may help."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from itertools import count
from typing import TypeVar

from sayso.agent.active_run import ActiveRun
from sayso.agent.cancellation import unless_stopped
from sayso.domain.errors import RunFailed
from sayso.domain.values import pluralize
from sayso.model.protocol import ModelBusy

T = TypeVar("T")

_LONGEST_WAIT = 120


async def with_retries(run: ActiveRun, retries: int, attempt: Callable[[], Awaitable[T]]) -> T:
    numbers = count(1)
    while True:
        try:
            return await attempt()
        except ModelBusy as busy:
            number = next(numbers)
            wait = _backoff(number) if busy.wait is None else busy.wait
            if number > retries or wait > _LONGEST_WAIT:
                raise _give_up(busy, number, wait) from None
            notice = f"Trying again in {wait:.0f} s (attempt {number + 1} of {retries + 1})."
            await run.notify(f"{busy.problem} {notice}")
            await unless_stopped(asyncio.sleep(wait), run.stop)


def _backoff(attempt: int) -> float:
    return min(2.0 ** (attempt - 1), 30) * random.uniform(0.75, 1.25)


def _give_up(busy: ModelBusy, attempts: int, wait: float) -> RunFailed:
    if wait > _LONGEST_WAIT:
        problem = f"{busy.problem} Its server asks for a pause of {wait / 60:.0f} minutes."
    else:
        problem = f"{busy.problem} Sayso gave up after {pluralize(attempts, 'attempt')}."
    return RunFailed(problem, busy.help or "retry in a while", code=busy.code)
