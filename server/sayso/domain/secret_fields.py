"""Tells whether a question, or a field of a form, may ask for a secret such as a password."""

import re

_SECRET_WORDS = re.compile(
    r" (pass ?(word|wd|phrase|code)|secret|token|credential|(api|private|access) ?key"
    r"|(pin|otp|cvv|cvc)\b)"
)


def names_secret(text: str) -> bool:
    """Whether a sentence, or a name such as `apiKey` or `db_password`, mentions a secret."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", text)
    return _SECRET_WORDS.search(f" {words.lower()}") is not None


def is_secret_field(name: str, schema: object) -> bool:
    """Whether a property of a JSON Schema, which may be malformed, is for a secret."""
    field = schema if isinstance(schema, dict) else {}
    labels = f"{name} {field.get('title', '')} {field.get('format', '')}"
    return bool(field.get("writeOnly")) or names_secret(labels)
