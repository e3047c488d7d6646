"""Blocking work, kept off the event loop."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")


async def to_the_end(work: Awaitable[T]) -> T:
    """Finish even if cancelled, so that the record says what really happened."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        return await task


async def until_cancelled(work: Callable[[threading.Event], T]) -> T:
    """Hand `work` an event that is set once nobody wants its result."""
    unwanted = threading.Event()
    try:
        return await asyncio.to_thread(work, unwanted)
    finally:
        unwanted.set()
