"""Compares two versions of a file by their lines, to tell an edit from a loss.

The comparison ignores order, spacing and quotes, so that a formatter's work is an edit.
"""

import codecs
import re
from collections.abc import Iterable
from typing import TypeAlias

from sayso.domain.values import fingerprint

Lines: TypeAlias = dict[bytes, bytes]
"""A file's distinct lines. The key is the line without formatting, and the value is as written."""

_FORMATTING = b" \t\r\f\v'\",;"
_WORD = re.compile(rb"[\w\x80-\xff]+")
_SNIFFED_BYTES = 8000
# A header is all that a truncated table keeps, so one line of very many does not count as left.
_LEAST_SHARE_LEFT = 1 / 20


def lines_of(content: bytes) -> Lines:
    """Split a content into lines. A binary content is one line, which any change replaces."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16", "replace").encode()
    content = content.removeprefix(codecs.BOM_UTF8)
    if b"\0" in content[:_SNIFFED_BYTES]:
        digest = fingerprint(content).encode()
        return {digest: digest}

    content = content.replace(b"\r", b"\n")
    keys = content.translate(None, _FORMATTING).split(b"\n")
    lines = dict(zip(keys, content.split(b"\n"), strict=True))
    # A lone bracket is in every file, so it shows nothing about whose work is left.
    return {key: line for key, line in lines.items() if _WORD.search(key)}


def without(lines: Lines, *others: Lines) -> Lines:
    keys = set(lines).difference(*others)
    return {key: lines[key] for key in keys}


def within(lines: Lines, other: Lines) -> Lines:
    return {key: lines[key] for key in lines.keys() & other.keys()}


def words_of(lines: Iterable[bytes]) -> set[bytes]:
    return set(_WORD.findall(b"\n".join(lines)))


def is_mostly_in(words: set[bytes], others: set[bytes]) -> bool:
    return 2 * len(words & others) >= len(words)


def is_any_left(work: Lines, later: Lines) -> bool:
    """Whether `later` still has some of these lines, as they were or reworded."""
    if len(work.keys() & later.keys()) >= len(work) * _LEAST_SHARE_LEFT:
        return True
    return is_mostly_in(words_of(work.values()), words_of(later.values()))


def is_mostly_left(work: Lines, later: Lines) -> bool:
    """Whether `later` has at least half of these lines as they were."""
    return bool(work) and is_mostly_in(set(work), set(later))
