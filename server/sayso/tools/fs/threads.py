"""Runs work that must either survive a cancellation or stop early at one."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


async def run_to_completion(work: Awaitable[T]) -> T:
    """Await `work` even if cancelled, so that the record says what really happened."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        return await task


async def run_in_cancellable_thread(work: Callable[[threading.Event], T]) -> T:
    """Run `work` in a thread, and pass it an event that is set when the caller stops waiting.

    It gets a thread of its own, so that long work never fills the pool that other calls use.
    """
    cancelled = threading.Event()
    thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="cancellable")
    try:
        return await asyncio.wrap_future(thread.submit(work, cancelled))
    finally:
        cancelled.set()
        thread.shutdown(wait=False)
