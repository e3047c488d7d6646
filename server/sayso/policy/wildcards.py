"""Matches text against patterns with `*`, in linear time so that no rule can hang the gate."""

STAR = "\0"
"""A wildcard in a parsed pattern. No argument can hold this character."""


def fits(pattern: str, text: str, star: str = STAR) -> bool:
    first, *middle = pattern.split(star)
    if not middle:
        return pattern == text
    last = middle.pop()
    if len(text) < len(first) + len(last) or not (text.startswith(first) and text.endswith(last)):
        return False
    at, end = len(first), len(text) - len(last)
    for piece in middle:
        if (at := text.find(piece, at, end)) < 0:
            return False
        at += len(piece)
    return True
