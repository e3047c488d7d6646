"""Regular expressions and globs from a model, matched within limits of time and memory."""

import re
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import regex
from pathspec import GitIgnoreSpec

from sayso.tools.base import ToolFailed

SEARCH_SECONDS = 30
# A match cannot be interrupted, so this is also how long a stopped search can keep its thread.
MATCH_SECONDS = 1

_MOST_UNROLLED = 100_000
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

    def __init__(self, unwanted: threading.Event) -> None:
        self._unwanted = unwanted
        self._deadline = time.monotonic() + SEARCH_SECONDS

    def check(self) -> None:
        if self._unwanted.is_set() or time.monotonic() > self._deadline:
            raise OutOfTime

    def search(self, pattern: "regex.Pattern[str]", text: str) -> "regex.Match[str] | None":
        self.check()
        try:
            return pattern.search(text, timeout=MATCH_SECONDS, concurrent=True)
        except (TimeoutError, MemoryError):
            raise SlowMatch from None


def compile_pattern(source: str) -> "regex.Pattern[str]":
    # The engine unrolls counted repeats, so nested ones can use up all memory before any timeout.
    if _unrolled_size(source) > _MOST_UNROLLED:
        raise ToolFailed("The pattern's repeat counts are too large.", "use + or * instead")
    try:
        return regex.compile(source, regex.MULTILINE, cache_pattern=False)
    except (regex.error, RecursionError, ValueError, OverflowError) as error:
        problem = f"The pattern is not a valid regular expression: {error}"
        raise ToolFailed(
            problem, "put a backslash before each of ()[]{}*+?|.^$ to find it"
        ) from None


def _unrolled_size(source: str) -> int:
    """About how many items the pattern has with its repeats written out.

    Repeats that follow one another add up, and only those inside one another multiply. A repeat
    is written out its least number of times, and once more if it may go on.
    """
    if _UNUSUAL_SYNTAX.search(source):
        size: int = 2 ** min(source.count("+"), source.count("("))
        for count in re.findall(r"\{(\d+)", re.sub(r"\s", "", source)):
            size *= int(count) + 1
        return size

    groups: list[list[int]] = [[]]  # the sizes of the items in each group that is open
    for token in _TOKEN.finditer(source):
        if token[1] and groups[-1]:
            groups[-1][-1] *= max(int(token[1]) + bool(token[2]), 1)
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
        if glob.count(",") > 20 or glob.count("{") > 2:
            raise ToolFailed("The glob is too intricate.", "use at most 2 pairs of braces")
        text = glob.removeprefix("!").removeprefix("./")
        lines = (re.sub(r"^[#!]", r"\\\g<0>", line) for line in _expand_braces(text))
        try:
            spec = GitIgnoreSpec.from_lines(lines)
        except (ValueError, re.error) as error:
            raise ToolFailed(f"The glob is not valid: {error}") from None

        # Matched by `regex`, since `re` can neither be timed out nor let the server's thread run.
        sources = (getattr(pattern, "regex", None) for pattern in spec.patterns)
        patterns = [regex.compile(source.pattern) for source in sources if source]
        return cls(patterns, glob.startswith("!"), text)

    def selector(self, prefix: str, timer: Timer) -> Callable[[str], bool]:
        """A test for names in the folder that has this prefix from the project's root."""
        # A glob with folders in it is written as often from the project's root as from `path`.
        start = prefix if self.text.startswith(prefix) else ""

        def selects(name: str) -> bool:
            return any(timer.search(p, start + name) for p in self.patterns) != self.is_negated

        return selects


def _expand_braces(glob: str) -> Iterator[str]:
    if not (group := re.search(r"\{([^{}]*,[^{}]*)\}", glob)):
        yield glob
        return
    for choice in group[1].split(","):
        yield from _expand_braces(glob[: group.start()] + choice + glob[group.end() :])
