"""An MCP form's schema as HTML fields, and back. No shape of schema may break the page."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sayso.domain.errors import Invalid
from sayso.domain.shapes import quoted
from sayso.domain.values import JsonObject

_INPUT_TYPES = {"email": "email", "uri": "url", "date": "date"}


@dataclass(frozen=True)
class FormField:
    key: str
    name: str
    """In the HTML. Never the key, which could be `decline`."""
    label: str
    description: str
    control: str
    """An input's type, or `select` or `several`."""
    required: bool
    default: Any
    choices: list[tuple[Any, str]]


def _mapping(value: object) -> JsonObject:
    return value if isinstance(value, dict) else {}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _choices(schema: JsonObject) -> list[tuple[Any, str]]:
    if titled := [*map(_mapping, _list(schema.get("oneOf") or schema.get("anyOf")))]:
        return [(c["const"], str(c.get("title", c["const"]))) for c in titled if "const" in c]
    values, names = _list(schema.get("enum")), _list(schema.get("enumNames"))
    return list(zip(values, map(str, names if len(names) == len(values) else values), strict=True))


def _field(index: int, key: str, schema: JsonObject, required: bool) -> FormField:
    # An optional field is often written as a choice between its type and null.
    others = [
        each for each in map(_mapping, _list(schema.get("anyOf"))) if each.get("type") != "null"
    ]
    if len(others) == 1 and "const" not in others[0]:
        schema = {**schema, "anyOf": None, **others[0]}
    kind = next((each for each in _list(schema.get("type")) if each != "null"), schema.get("type"))
    choices = _choices(_mapping(schema.get("items")) if kind == "array" else schema)
    default = schema.get("default")
    if kind == "array":
        control, default = "several", _list(default)
    elif choices:
        control = "select"
    elif kind == "boolean":
        control = "checkbox"
    elif kind in ("number", "integer"):
        control = "number"
    else:
        control = _INPUT_TYPES.get(str(schema.get("format")), "text")
    label, description = str(schema.get("title") or key), str(schema.get("description") or "")
    return FormField(key, f"field-{index}", label, description, control, required, default, choices)


def form_fields(form: JsonObject) -> list[FormField]:
    required = _list(form.get("required"))
    properties = enumerate(_mapping(form.get("properties")).items())
    return [_field(i, key, _mapping(schema), key in required) for i, (key, schema) in properties]


def parse_form_answer(form: JsonObject, sent: Mapping[str, str]) -> JsonObject:
    """The answer that a browser's fields stand for. Empty ones are left out."""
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
        case "several":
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
