"""Errors that a person can act on: what went wrong, and how to mend it."""

import difflib
from collections.abc import Iterable


class SaysoError(Exception):
    """An expected failure. `code` is stable, so programs can branch on it."""

    code = "error"

    def __init__(self, problem: str, help: str | None = None, *, code: str | None = None) -> None:
        super().__init__(problem)
        self.problem = problem
        self.help = help
        self.code = code or self.code

    def __str__(self) -> str:
        return f"{self.problem}\nhelp: {self.help}" if self.help else self.problem


class Invalid(SaysoError):
    code = "invalid_request"


class NotSignedIn(SaysoError):
    code = "not_signed_in"


class Forbidden(SaysoError):
    code = "forbidden"


class NotFound(SaysoError):
    code = "not_found"


class Conflict(SaysoError):
    code = "conflict"


class Outdated(SaysoError):
    code = "outdated"


class TooLarge(SaysoError):
    code = "too_large"


class TooManyTries(SaysoError):
    code = "too_many_tries"


class NoWorker(SaysoError):
    code = "no_worker"


class StorageFailed(SaysoError):
    code = "storage_failed"


class ConfigError(SaysoError):
    code = "bad_config"


class CannotStart(SaysoError):
    code = "cannot_start"


class SandboxFailed(SaysoError):
    """The command did not run. It is never tried again outside."""

    code = "sandbox_failed"


class RunFailed(SaysoError):
    """Ends a run as `failed`. Nothing is lost, and the run can be retried."""

    code = "run_failed"


def suggest(word: str, choices: Iterable[str]) -> str:
    """A help line with the nearest valid choice, or else all of them."""
    names = list(choices)
    if nearest := difflib.get_close_matches(word[:100].lower(), names, n=1):
        return f"did you mean `{nearest[0]}`?"
    return f"use {join_with_or(names)}" if names else "leave it out"


def join_with_or(names: list[str]) -> str:
    return f"{', '.join(names[:-1])} or {names[-1]}" if len(names) > 1 else names[0]
