"""Keeps a worker that has lost a conversation to another from writing to it."""

from collections.abc import Callable
from contextvars import ContextVar

from sqlmodel import Session

FENCE: ContextVar[Callable[[Session], None] | None] = ContextVar("fence", default=None)
"""A check that runs at the start of each write by this task, and by the tasks that it starts."""


class Superseded(BaseException):
    """Another worker has taken over the conversation.

    Like a cancellation, this is not an `Exception`, so it is never recorded as a call's failure.
    """
