"""Blocking work, kept off the event loop."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


async def run_to_completion(work: Awaitable[T]) -> T:
    """Finish even if cancelled, so that the record says what really happened."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        return await task


async def run_in_cancellable_thread(work: Callable[[threading.Event], T]) -> T:
    """Hand `work` an event that is set once nobody wants its result.

    It gets a thread of its own, so long work never fills the pool that other calls wait for.
    """
    unwanted = threading.Event()
    thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="cancellable")
    try:
        return await asyncio.wrap_future(thread.submit(work, unwanted))
    finally:
        unwanted.set()
        thread.shutdown(wait=False)
