"""Matches a model's regular expressions and globs, within limits of time and memory."""

import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import bracex
import regex
from pathspec import GitIgnoreSpec

from sayso.tools.base import ToolFailed

SEARCH_SECONDS = 30
# A match cannot be interrupted, so this is also how long a stopped search can keep its thread.
MATCH_SECONDS = 1

_MAX_GLOBS = 200
_MAX_UNROLLED = 100_000
_TOKEN = re.compile(
    r"\\[NpP]\{[^{}()]*\}|\\.|\[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^\]\\])*+\]|\{(\d+)(,\d*)?\}|.",
    re.DOTALL,
)
# Comments, verbose mode and nested sets can hold brackets that _TOKEN would misread.
_UNUSUAL_SYNTAX = re.compile(r"\(\?(?:#|[\w-]*(?:x|V1))|\[:(?!\^?[a-z]+:\])")


class OutOfTime(Exception):
    """The whole search has used up its time, or was stopped."""


class SlowMatch(Exception):
    """One match took too long. The search can go on with other text."""


class Timer:
    """The time limit that the matches of one search share."""

    def __init__(self, cancelled: threading.Event) -> None:
        self._cancelled = cancelled
        self._deadline = time.monotonic() + SEARCH_SECONDS

    def check(self) -> None:
        if self._cancelled.is_set() or time.monotonic() > self._deadline:
            raise OutOfTime

    def search(self, pattern: "regex.Pattern[str]", text: str) -> "regex.Match[str] | None":
        """Search `text`. Raises SlowMatch if that takes too long, and OutOfTime at the deadline."""
        self.check()
        try:
            return pattern.search(text, timeout=MATCH_SECONDS, concurrent=True)
        except (TimeoutError, MemoryError):
            raise SlowMatch from None


def compile_pattern(source: str) -> "regex.Pattern[str]":
    # The engine unrolls counted repeats, so nested ones can use up all memory before any timeout.
    if _unrolled_size(source) > _MAX_UNROLLED:
        raise ToolFailed("The pattern's repeat counts are too large.", "use + or * instead")
    try:
        return regex.compile(source, regex.MULTILINE, cache_pattern=False)
    except (regex.error, RecursionError, ValueError, OverflowError) as error:
        problem = f"The pattern is not a valid regular expression: {error}"
        help = "put a backslash before each of ()[]{}*+?|.^$ to find it"
        raise ToolFailed(problem, help) from None


def _unrolled_size(source: str) -> int:
    """Estimate how many items the pattern has once its repeats are unrolled.

    Repeats in sequence add up, and nested ones multiply. The engine unrolls a repeat to its
    minimum count, and once more if it has an upper range.
    """
    if _UNUSUAL_SYNTAX.search(source):
        size: int = 2 ** min(source.count("+"), source.count("("))
        for count in re.findall(r"\{(\d+)", re.sub(r"\s", "", source)):
            size *= int(count) + 1
        return size

    groups: list[list[int]] = [[]]  # the sizes of the items in each group that is open
    for token in _TOKEN.finditer(source):
        minimum, upper_range = token.groups()
        if minimum and groups[-1]:
            groups[-1][-1] *= max(int(minimum) + (1 if upper_range else 0), 1)
        elif token[0] == "+" and groups[-1]:
            groups[-1][-1] *= 2
        elif token[0] == "(":
            groups.append([])
        elif token[0] == ")" and len(groups) > 1:
            inner = groups.pop()
            groups[-1].append(sum(inner))
        else:
            groups[-1].append(1)
    return sum(map(sum, groups))


@dataclass(frozen=True)
class Glob:
    """A .gitignore pattern that may hold braces. A leading `!` selects what it does not match."""

    patterns: list["regex.Pattern[str]"]
    is_negated: bool
    text: str

    @classmethod
    def parse(cls, glob: str) -> "Glob":
        text = glob.removeprefix("!").removeprefix("./")
        try:
            # The shell leaves `${a,b}` alone, but in a file's name a `$` is only a character.
            globs = bracex.expand(text.replace("${", "\\${"), keep_escapes=True, limit=_MAX_GLOBS)
        except bracex.ExpansionLimitException:
            help = f"its braces may give at most {_MAX_GLOBS} alternatives"
            raise ToolFailed("The glob is too intricate.", help) from None
        lines = (re.sub(r"^[#!]", r"\\\g<0>", line) for line in globs)
        try:
            spec = GitIgnoreSpec.from_lines(lines)
        except (ValueError, re.error) as error:
            raise ToolFailed(f"The glob is not valid: {error}") from None

        # Recompile with `regex`, since `re` has no timeout and does not release the GIL.
        sources = (getattr(pattern, "regex", None) for pattern in spec.patterns)
        patterns = [regex.compile(source.pattern) for source in sources if source]
        return cls(patterns, glob.startswith("!"), text)

    def selector(self, prefix: str, timer: Timer) -> Callable[[str], bool]:
        """Return a test for names in the folder whose path from the project's root is `prefix`."""
        # Models write a glob relative to the project's root as often as relative to `path`.
        start = prefix if self.text.startswith(prefix) else ""

        def selects(name: str) -> bool:
            return any(timer.search(p, start + name) for p in self.patterns) != self.is_negated

        return selects
