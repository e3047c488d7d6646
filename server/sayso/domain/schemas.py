"""Checks values against third-party JSON Schemas, such as those of MCP tools."""

from collections.abc import Iterator
from typing import Any

import regex
from jsonschema import Draft202012Validator, FormatChecker, SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry

from sayso.domain.values import JsonObject, shorten


def _pattern(_validator: Any, pattern: str, value: Any, _schema: Any) -> Iterator[ValidationError]:
    # The standard check has no time limit, and one careless pattern would hang the server.
    try:
        if isinstance(value, str) and not regex.search(pattern, value, timeout=0.2):
            yield ValidationError(f"{value!r} does not match {pattern!r}")
    except TimeoutError:
        yield ValidationError(f"it took too long to match against {pattern!r}")


def is_valid_schema(schema: JsonObject) -> bool:
    try:
        Draft202012Validator.check_schema(schema, format_checker=FormatChecker(()))
    except (SchemaError, RecursionError):
        return False
    return True


def schema_violation(value: object, schema: JsonObject, *, formats: bool = False) -> str | None:
    """Return what is wrong with the value. If the schema is unusable, its author must check."""
    if not is_valid_schema(schema):
        return None
    checker = validators.extend(Draft202012Validator, {"pattern": _pattern})  # type: ignore[no-untyped-call]
    # The registry is empty so that a $ref never fetches anything.
    validator = checker(
        {key: part for key, part in schema.items() if key != "$schema"},
        registry=Registry(),
        format_checker=FormatChecker(("email", "date")) if formats else None,
    )
    try:
        error = best_match(validator.iter_errors(value))
    except Exception:  # A $ref is broken, or a pattern is in another regex dialect.
        return None
    if error is None:
        return None
    place = ".".join(map(str, error.absolute_path))
    return shorten(f"{place}: {error.message}" if place else error.message, 500)
