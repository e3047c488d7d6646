"""Estimates token counts, since not every server can count them."""

import json
import re

from sayso.domain.values import JsonObject
from sayso.model.protocol import MediaBlock

_BYTES_PER_TOKEN = 3.5
_IMAGE_TOKENS = 1_600
# Tokenizers split text into words, short numbers and runs of punctuation before they merge bytes.
_LONGEST_TOKEN = re.compile(r"[^\s\w]?_?[A-Za-z]{1,20}|\d{1,3}|[^\W\d]{1,8}|[^\w\s]+")
_SHORTEST_TOKEN = re.compile(
    r" [A-Za-z][a-z]{0,3}|[a-z]{1,2}(?:[aeiou][a-z]?)?| ?[^\d\s]|\s{1,4}|\d"
)


def estimate_tokens(value: object) -> int:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return int(len(text.encode(errors="replace")) / _BYTES_PER_TOKEN) + 1


def min_tokens_in(text: str) -> int:
    """Return a lower bound that holds for nearly every tokenizer."""
    return _LONGEST_TOKEN.subn("", text)[1] * 9 // 10


def max_tokens_in(text: str) -> int:
    """Return an upper bound for nearly every tokenizer. A rare character takes several tokens."""
    extra_bytes = len(text.encode(errors="replace")) - len(text)
    return _SHORTEST_TOKEN.subn("", text)[1] + extra_bytes // 2


def estimate_block_tokens(block: JsonObject) -> int:
    if "source" in block:
        fallback_text = block.fallback_text if isinstance(block, MediaBlock) else ""
        return _IMAGE_TOKENS + estimate_tokens(fallback_text)
    inner = block.get("content")
    if isinstance(inner, list):
        return sum(map(estimate_block_tokens, inner))
    return 4 + estimate_tokens(
        inner or block.get("text") or block.get("thinking") or block.get("input", "")
    )


def split_by_tokens(text: str, tokens: int) -> list[str]:
    """Split the text into pieces of at most about that many tokens."""
    length = max(len(text) * tokens // estimate_tokens(text), 200)
    return [text[start : start + length] for start in range(0, len(text), length)]
