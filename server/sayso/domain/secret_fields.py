"""Tells whether a question, or a field of a form, may ask for a secret such as a password."""

import re

_SECRET_WORDS = re.compile(
    r"pass ?(word|wd|phrase|code)"
    r"| (secret|token|credential|(api|private|access|ssh) ?key|(pin|otp|cvv|cvc)\b)"
)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[\W_]+")


def names_secret(text: str) -> bool:
    """Whether a sentence, or a name such as `apiKey` or `db_password`, mentions a secret."""
    return _SECRET_WORDS.search(f" {_WORD_BREAK.sub(' ', text).lower()}") is not None


def is_secret_field(name: str, schema: object) -> bool:
    """Whether a property of a JSON Schema, which may be malformed, is for a secret."""
    field = schema if isinstance(schema, dict) else {}
    labels = (str(field.get(key, "")) for key in ("title", "description", "format"))
    if field.get("writeOnly") or names_secret(" ".join((name, *labels))):
        return True
    # An optional field is often written as a choice between its type and null.
    variants = field.get("anyOf")
    return isinstance(variants, list) and any(is_secret_field("", each) for each in variants)
