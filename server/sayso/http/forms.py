"""Turns an MCP form's JSON Schema into HTML fields, and the submitted fields into an answer.

The schema comes from an MCP server, so a malformed one must not break the page.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sayso.domain.errors import Invalid
from sayso.domain.secret_fields import is_secret_field
from sayso.domain.shapes import quoted
from sayso.domain.values import JsonObject

_INPUT_TYPES = {"email": "email", "uri": "url", "date": "date"}


@dataclass(frozen=True)
class FormField:
    """One property of the schema, as an HTML control."""

    key: str
    name: str
    """The control's HTML name. It is not the key, which could clash with the `decline` button."""
    label: str
    description: str
    control: str
    """An `<input>` type, `select`, or `checkboxes` for a multiple choice."""
    required: bool
    default: Any
    choices: list[tuple[Any, str]]
    is_secret: bool
    """Whether it may be for a password or the like, of which the browser keeps no draft."""


def _mapping(value: object) -> JsonObject:
    return value if isinstance(value, dict) else {}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _choices(schema: JsonObject) -> list[tuple[Any, str]]:
    """Return each allowed value with its label."""
    options = [*map(_mapping, _list(schema.get("oneOf") or schema.get("anyOf")))]
    if options:
        return [(o["const"], str(o.get("title", o["const"]))) for o in options if "const" in o]
    values = _list(schema.get("enum"))
    names = _list(schema.get("enumNames"))
    labels = names if len(names) == len(values) else values
    return list(zip(values, map(str, labels), strict=True))


def _field(index: int, key: str, schema: JsonObject, required: bool) -> FormField:
    is_secret = is_secret_field(key, schema)
    # An optional field is often written as a choice between its type and null.
    variants = map(_mapping, _list(schema.get("anyOf")))
    others = [variant for variant in variants if variant.get("type") != "null"]
    if len(others) == 1 and "const" not in others[0]:
        schema = {**schema, "anyOf": None, **others[0]}
    kind = next((each for each in _list(schema.get("type")) if each != "null"), schema.get("type"))
    choices = _choices(_mapping(schema.get("items")) if kind == "array" else schema)
    default = schema.get("default")
    if kind == "array":
        control = "checkboxes"
        default = _list(default)
    elif choices:
        control = "select"
    elif kind == "boolean":
        control = "checkbox"
    elif kind in ("number", "integer"):
        control = "number"
    else:
        control = _INPUT_TYPES.get(str(schema.get("format")), "text")
    label = str(schema.get("title") or key)
    description = str(schema.get("description") or "")
    name = f"field-{index}"
    return FormField(key, name, label, description, control, required, default, choices, is_secret)


def form_fields(form: JsonObject) -> list[FormField]:
    required = _list(form.get("required"))
    properties = enumerate(_mapping(form.get("properties")).items())
    return [_field(i, key, _mapping(schema), key in required) for i, (key, schema) in properties]


def parse_form_answer(form: JsonObject, sent: Mapping[str, str]) -> JsonObject:
    """Build the answer from the fields that a browser sent, leaving out empty ones."""
    values = {field.key: _value(field, sent) for field in form_fields(form)}
    return {key: value for key, value in values.items() if value is not None}


def _value(field: FormField, sent: Mapping[str, str]) -> Any:
    text = sent.get(field.name)
    numbered = {str(index): value for index, (value, _) in enumerate(field.choices)}
    match field.control:
        case "checkbox":
            return text is not None
        case "select":
            return numbered.get(text or "")
        case "checkboxes":
            ticked = [value for i, value in numbered.items() if f"{field.name}-{i}" in sent]
            return ticked if ticked or field.required else None
        case "number" if text is not None:
            return _number(field, text)
        case _:
            return text


def _number(field: FormField, text: str) -> float:
    try:
        number = int(text) if text.lstrip("-").isdigit() else float(text)
        if math.isfinite(number):
            return number
    except (ValueError, OverflowError):
        pass
    raise Invalid(f"{field.label}: {quoted(text)} is not a number.")
