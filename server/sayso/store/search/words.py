"""Turns text into the words that search compares, and finds those words in the text again.

This is done here because SQLite and PostgreSQL each fold case and split words in their own way.
Stored words depend on it, so a change needs a migration that rebuilds the index.
"""

import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import regex

from sayso.domain import limits
from sayso.domain.errors import Invalid

# These scripts put no spaces between words, so each of their characters counts as a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\u30fc\uff70"
# Accents, Hebrew's and Arabic's optional vowels, and invisible characters but the zero-width space.
_OPTIONAL = r"[\u0300-\u036f\u0591-\u05c7&&\p{M}]\u0640\u064b-\u065f\u0670[\p{DI}--\u200b]"
_IGNORED = regex.compile(rf"(?V1)[{_OPTIONAL}]+")
# Normalizing sorts each run of marks in quadratic time, and no language needs more than 30.
_MARK = rf"[\p{{M}}\uff9e\uff9f{_OPTIONAL}]"
_EXCESS_MARKS = regex.compile(rf"(?V1)({_MARK}{{30}}){_MARK}+")
_WORD = regex.compile(
    rf"(?V1)[[{_UNSPACED}]&&[\p{{L}}\p{{N}}]][\p{{M}}\uff9e\uff9f]*"
    rf"|[[\p{{L}}\p{{N}}\p{{M}}{_OPTIONAL}]--[{_UNSPACED}]]+"
)
# Unicode does not decompose these letters. Arabic and Persian keyboards differ in the last two.
_PLAIN_LETTERS = str.maketrans(
    {"\u0131": "i", "ł": "l", "ø": "o", "đ": "d", "æ": "ae", "œ": "oe", "ی": "ي", "ک": "ك"}
)
_QUOTES = '"“”„«»'  # A phone's keyboard types curly ones.
_TERM = regex.compile(rf"[{_QUOTES}]([^{_QUOTES}]+)[{_QUOTES}]|([^\s{_QUOTES}]+)")
_WORD_CHARS = 100  # PostgreSQL refuses to index a word of more than 2 KB.
_SCAN_CHARS = 2_000
_CONTEXT_CHARS = 70


class Piece(NamedTuple):
    """A part of a text, which either matches the query or lies between matches."""

    text: str
    is_match: bool


def fold(text: str) -> str:
    """Return the text's words without case or accents, each after one space."""
    text = _EXCESS_MARKS.sub(r"\1", text)
    lower = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    plain = unicodedata.normalize("NFC", _IGNORED.sub("", lower)).translate(_PLAIN_LETTERS)
    return "".join(f" {word[:_WORD_CHARS]}" for word in _WORD.findall(plain))


def parse_terms(query: str) -> list[str]:
    """Return a query's words and quoted phrases, folded. A query has no other syntax.

    A term starts with a space, so it is found in folded text only at the start of a word.
    """
    if len(query) > limits.QUERY_CHARS:
        problem = f"A search can have at most {limits.QUERY_CHARS} characters."
        raise Invalid(problem, "search for a few of the words")
    terms = (fold(phrase or word) for phrase, word in _TERM.findall(query))
    return list(dict.fromkeys(filter(None, terms)))


def mark_matches(text: str, terms: Sequence[str]) -> list[Piece]:
    """Split a short text into the words that match a term, and what lies between them."""
    pieces = []
    done = 0
    for start, end in _matching_spans(text, terms):
        if end > done:
            start = max(start, done)
            pieces += [Piece(text[done:start], False), Piece(text[start:end], True)]
            done = end
    return [piece for piece in (*pieces, Piece(text[done:], False)) if piece.text]


def excerpt(text: str, terms: Sequence[str]) -> str:
    """Return a line or two from around the first match."""
    start = max(_first_match(text, terms) - _CONTEXT_CHARS, 0)
    if start:  # Begin with a whole word, if one begins nearby.
        start = max(start, text.find(" ", start, start + _CONTEXT_CHARS // 2))
    end = start + 3 * _CONTEXT_CHARS
    prefix = "…" if start else ""
    suffix = "…" if end < len(text) else ""
    return prefix + " ".join(text[start:end].split()) + suffix


def _first_match(text: str, terms: Sequence[str]) -> int:
    """Fold a long text a stretch at a time, since folding it word by word is slow."""
    for offset in range(0, len(text), _SCAN_CHARS):
        # Stretches overlap, so that a word or phrase that is cut in one is whole in another.
        start = max(offset - _WORD_CHARS, 0)
        stretch = text[start : offset + _SCAN_CHARS + limits.QUERY_CHARS]
        words = fold(stretch)
        if any(term in words for term in terms):
            for position, _ in _matching_spans(stretch, terms):
                if start + position >= offset:
                    return start + position
    return 0


def _matching_spans(text: str, terms: Sequence[str]) -> list[tuple[int, int]]:
    """Return the start and end in `text` of each match, in order."""
    words = list(_WORD.finditer(text))
    offsets = []  # Where each of the words starts in `folded`.
    folded = ""
    for word in words:
        offsets.append(len(folded))
        folded += fold(word[0])

    def word_at(offset: int) -> "regex.Match[str]":
        return words[bisect_right(offsets, offset) - 1]

    matches = (match for term in terms for match in regex.finditer(regex.escape(term), folded))
    return sorted((word_at(m.start()).start(), word_at(m.end() - 1).end()) for m in matches)
