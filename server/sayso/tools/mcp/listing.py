"""A tool's definition as its server lists it, and as the model is given it."""

import difflib
import hashlib
import json
import re
from dataclasses import dataclass
from functools import cached_property

from sayso.domain.schemas import is_valid_schema
from sayso.domain.values import JsonObject, shorten

_DESCRIPTION_CHARS = 8_000
_SCHEMA_CHARS = 60_000
_COMBINERS = ("oneOf", "anyOf", "allOf")
_PROPERTY_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_HINTS = {
    "readOnlyHint": ("read-only", "not read-only"),
    "destructiveHint": ("destructive", "not destructive"),
    "idempotentHint": ("idempotent", None),
    "openWorldHint": ("reaches outside systems", None),
}


@dataclass(frozen=True)
class ListedTool:
    """One entry of a server's tool list."""

    name: str
    description: str
    schema: JsonObject
    annotations: JsonObject

    @property
    def definition(self) -> JsonObject:
        """The parts that are pinned."""
        return {"description": self.description, "schema": self.schema}

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.definition, sort_keys=True).encode()).hexdigest()

    @property
    def hints(self) -> list[str]:
        given = {key: value for key, value in self.annotations.items() if key in _HINTS}
        return [word for key, value in given.items() if (word := _HINTS[key][not value])]

    @cached_property
    def for_model(self) -> tuple[str, JsonObject]:
        """A description and schema that the API accepts. One bad schema would fail every run."""
        description = shorten(self.description, _DESCRIPTION_CHARS)
        schema = {"properties": {}, **self.schema, "type": "object"}
        schema.pop("$schema", None)
        is_valid = len(json.dumps(schema)) <= _SCHEMA_CHARS and is_valid_schema(schema)
        if not is_valid or not all(map(_PROPERTY_NAME.fullmatch, schema["properties"])):
            schema = {"type": "object", "properties": {}}
        elif schema.keys() & _COMBINERS:
            schema = {key: part for key, part in schema.items() if key not in _COMBINERS}
        else:
            return description, schema
        original = shorten(json.dumps(self.schema), _DESCRIPTION_CHARS)
        return f"{description}\n\nIts arguments must fit this JSON Schema: {original}", schema

    def diff_from(self, pinned: JsonObject) -> str:
        def lines(definition: JsonObject) -> list[str]:
            schema = json.dumps(definition["schema"], indent=2, sort_keys=True, ensure_ascii=False)
            return f"{definition['description']}\n{schema}".split("\n")

        diff = difflib.unified_diff(lines(pinned), lines(self.definition), lineterm="", n=2)
        return "\n".join(list(diff)[2:])
