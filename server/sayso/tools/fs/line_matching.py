"""Finds the lines that two versions of a file share, in time proportional to their length.

difflib takes quadratic time or worse when lines repeat, as they do in data files and lock files.
The matching here is always valid, but for heavily reordered text it may not be the longest.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence

Pair = tuple[int, int]
"""The index of a line in the old version, and of the same line in the new one."""


def matching_lines(old: Sequence[str], new: Sequence[str]) -> list[Pair]:
    """The lines to leave unchanged, in ascending order of both indexes."""
    end = (len(old), len(new))
    nearest = list(_nearest_matches(old, new, (0, 0), end))
    if len(nearest) == min(end):
        return nearest

    # Unique lines keep a blank line or a brace from pairing with one in another function.
    anchored: list[Pair] = []
    start = (0, 0)
    for anchor in _unique_matches(old, new):
        anchored += _nearest_matches(old, new, start, anchor)
        anchored.append(anchor)
        start = (anchor[0] + 1, anchor[1] + 1)
    anchored += _nearest_matches(old, new, start, end)
    return max(anchored, nearest, key=len)


def _nearest_matches(
    old: Sequence[str], new: Sequence[str], start: Pair, end: Pair
) -> Iterator[Pair]:
    """Walk both versions, and after each difference resume at the nearest shared line."""
    i, j = start
    while i < end[0] and j < end[1]:
        if old[i] != new[j]:
            found = _next_match(old, new, (i, j), end)
            if found is None:
                return
            i, j = found
        yield i, j
        i += 1
        j += 1


def _next_match(old: Sequence[str], new: Sequence[str], start: Pair, end: Pair) -> Pair | None:
    seen_old: dict[str, int] = {}
    seen_new: dict[str, int] = {}
    for step in range(max(end[0] - start[0], end[1] - start[1])):
        i, j = start[0] + step, start[1] + step
        if i < end[0]:
            seen_old.setdefault(old[i], i)
            if old[i] in seen_new:
                return i, seen_new[old[i]]
        if j < end[1]:
            seen_new.setdefault(new[j], j)
            if new[j] in seen_old:
                return seen_old[new[j]], j
    return None


def _unique_matches(old: Sequence[str], new: Sequence[str]) -> list[Pair]:
    """The longest ascending run of lines that occur once in each version, as in patience diff."""
    in_old, in_new = Counter(old), Counter(new)
    new_index = {line: j for j, line in enumerate(new) if in_new[line] == 1}
    pairs = [
        (i, new_index[line])
        for i, line in enumerate(old)
        if line in new_index and in_old[line] == 1
    ]

    lowest_ends: list[int] = []  # Item n is the lowest index that ends a run of n + 1 lines.
    lengths = []
    for _, j in pairs:
        length = bisect_left(lowest_ends, j)
        lowest_ends[length : length + 1] = [j]
        lengths.append(length + 1)

    run: list[Pair] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(lowest_ends) - len(run):
            run.append(pair)
    return run[::-1]
