"""Unquotes arguments that a model has sent as JSON inside a string."""

from contextlib import suppress

from sayso.domain.schemas import schema_violation
from sayso.domain.values import JsonObject, parse_json


def unquote_arguments(arguments: JsonObject, schema: JsonObject) -> JsonObject:
    """Parse each string that the schema refuses as a string and accepts as the JSON it holds.

    A string that fits as it is stays a string, whatever it looks like.
    """
    described = schema.get("properties")
    if not isinstance(described, dict):
        return arguments

    parsed: JsonObject = {}
    for name, value in arguments.items():
        if isinstance(value, str) and name in described:
            with suppress(ValueError):
                parsed[name] = parse_json(value)
    parsed = {name: value for name, value in parsed.items() if not isinstance(value, str)}
    if not parsed or not schema_violation(arguments, schema):
        return arguments

    optional = {key: part for key, part in schema.items() if key != "required"}

    def fits(name: str, value: object) -> bool:
        return not schema_violation({name: value}, optional)

    repairs = {k: v for k, v in parsed.items() if not fits(k, arguments[k]) and fits(k, v)}
    return arguments | repairs
