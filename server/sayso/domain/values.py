"""Small functions for ids, times, JSON and text."""

import hashlib
import json
import secrets
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, TypeAlias

import pydantic_core
import regex

from sayso.domain import limits

JsonObject: TypeAlias = dict[str, Any]
"""JSON whose shape Sayso does not define, such as a model's content block or a call's arguments."""

# Controls, direction marks, characters of no width, and every space but the ordinary one.
INVISIBLE_CHARACTER = regex.compile(
    r"(?V1)[[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]--[ \n\t]]"
)


def new_id(prefix: str) -> str:
    """Return a new id. Ids sort by age, so one can serve as a cursor."""
    return f"{prefix}_{time.time_ns() // 1000:014x}{secrets.token_hex(5)}"


def now() -> datetime:
    return datetime.now(UTC)


def parse_json(source: str | bytes) -> Any:
    """Parse whole, finite JSON of bounded depth, or raise ValueError. Nothing is repaired."""
    too_deep = f"it is nested more than {limits.JSON_DEPTH} levels deep"
    try:
        raw = source.encode() if isinstance(source, str) else source
        value = pydantic_core.from_json(raw, allow_inf_nan=False)
    except ValueError as error:
        raise ValueError(too_deep if "recursion" in str(error) else str(error)) from None

    level = [value]
    for _ in range(limits.JSON_DEPTH):
        level = [
            child
            for item in level
            if isinstance(item, dict | list)
            for child in (item.values() if isinstance(item, dict) else item)
        ]
    if any(isinstance(item, dict | list) for item in level):
        raise ValueError(too_deep)
    json.dumps(value, allow_nan=False)  # 1e999 parses as infinity, which cannot be sent back
    return value


def storable(text: str) -> str:
    """Replace what a database or an API would refuse: NUL, and half of a surrogate pair."""
    if not text.isascii():
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text.replace("\0", "\ufffd")


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def pluralize(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def fingerprint(content: bytes | str) -> str:
    """Return a hash that is short enough for a card, and too long to forge."""
    data = content.encode(errors="surrogatepass") if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()[:32]


def strings_in(value: Any) -> Iterator[str]:
    """Yield every string value in some JSON, at any depth."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)
