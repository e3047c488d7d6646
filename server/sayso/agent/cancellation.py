"""Cancels the model's reply or a tool when the user presses Stop. It never cancels a commit."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


class Stopped(Exception):
    """A person has stopped the run."""


async def unless_stopped(work: Awaitable[T], stop: asyncio.Event) -> T:
    """Await `work`. On Stop, cancel it, let it clean up, and raise Stopped unless it finished."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.sleep(0)  # Work that never waits is done after this.
        if not task.done():
            await _wait_for_either(task, stop)
    finally:
        if task.cancel():
            await asyncio.wait((task,))
    if task.cancelled():
        raise Stopped
    return task.result()


async def _wait_for_either(task: asyncio.Future[T], stop: asyncio.Event) -> None:
    signal = asyncio.ensure_future(stop.wait())
    try:
        await asyncio.wait((task, signal), return_when=asyncio.FIRST_COMPLETED)
    finally:
        signal.cancel()
