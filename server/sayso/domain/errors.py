"""Errors that a person can act on. Each says what went wrong and how to fix it."""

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
    """The input is malformed or out of range."""

    code = "invalid_request"


class NotSignedIn(SaysoError):
    """The request has no valid token or session."""

    code = "not_signed_in"


class Forbidden(SaysoError):
    """The user or their token may not do this."""

    code = "forbidden"


class NotFound(SaysoError):
    """The thing does not exist, or the user may not see it."""

    code = "not_found"


class Conflict(SaysoError):
    """The request clashes with the current state."""

    code = "conflict"


class Outdated(SaysoError):
    """The thing has changed since the client read it."""

    code = "outdated"


class TooLarge(SaysoError):
    """The input is over a size limit."""

    code = "too_large"


class TooManyTries(SaysoError):
    """There were too many failed attempts to sign in."""

    code = "too_many_tries"


class NoWorker(SaysoError):
    """No worker is available to handle the request."""

    code = "no_worker"


class StorageFailed(SaysoError):
    """The database or the disk could not be read or written."""

    code = "storage_failed"


class ConfigError(SaysoError):
    """A config file or environment variable has a mistake in it."""

    code = "bad_config"


class CannotStart(SaysoError):
    """The process cannot start, for example because its port is taken."""

    code = "cannot_start"


class SandboxFailed(SaysoError):
    """The sandbox could not start a command. The command is never retried outside it."""

    code = "sandbox_failed"


class RunFailed(SaysoError):
    """The run ends as `failed`. Nothing is lost, and the run can be retried."""

    code = "run_failed"


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a help line with the nearest valid choice, or else with all of them."""
    names = list(choices)
    if nearest := difflib.get_close_matches(word[:100].lower(), names, n=1):
        return f"did you mean `{nearest[0]}`?"
    return f"use {join_with_or(names)}" if names else "leave it out"


def join_with_or(names: list[str]) -> str:
    return f"{', '.join(names[:-1])} or {names[-1]}" if len(names) > 1 else names[0]
