"""Strict shapes for input from outside, and plain words for what is wrong with it."""

import json
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from sayso.domain.errors import suggest
from sayso.domain.values import shorten


def validation_error(
    problem: str, help: str | None = None, *, key: str | None = None
) -> ValueError:
    """An error for a validator to raise. `key` points at one entry of the value being checked."""
    context = {"problem": problem, "help": help, "key": key}
    return PydanticCustomError("mistake", "{problem}", context)


def as_code(text: str) -> str:
    """Someone else's text inside Sayso's own words. A backtick or a line break would end the span,
    and what follows would read as Sayso's."""
    return "`" + text.replace("`", "U+0060").replace("\n", "U+000A") + "`"


def quoted(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    return as_code(shorten(text, 80))


class Shape(BaseModel):
    """Converts nothing, and refuses an unknown key with the nearest known one."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, value: Any) -> Any:
        if isinstance(value, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in value:
                if key not in known:
                    help = suggest(str(key), known)
                    raise validation_error(f"{quoted(key)} is not a known key", help, key=str(key))
        return value


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise validation_error("it holds a NUL character", "remove it")
    return text


def _not_blank(text: str) -> str:
    if not text.strip():
        raise validation_error("it is blank", "write something")
    return text


Text = Annotated[str, AfterValidator(_without_nul)]
NonBlankText = Annotated[Text, AfterValidator(_not_blank)]


@dataclass(frozen=True)
class FieldError:
    place: tuple[str | int, ...]
    problem: str
    help: str | None

    @property
    def with_path(self) -> str:
        path = ".".join(shorten(str(part), 80) for part in self.place)
        return f"{path}: {self.problem}" if path else self.problem


def field_errors(error: ValidationError) -> list[FieldError]:
    return [_flaw(details) for details in error.errors()]


def _flaw(details: ErrorDetails) -> FieldError:
    place, context = details["loc"], details.get("ctx", {})
    match details["type"]:
        case "mistake":
            key = context["key"]
            return FieldError(
                place if key is None else (*place, key), context["problem"], context["help"]
            )
        case "missing":
            return FieldError(place, "it is missing", f"add `{place[-1]}`")
        case "model_type" | "dict_type":
            return FieldError(
                place, f"{quoted(details['input'])} is not valid", "give keys with values"
            )
        case _:
            help = details["msg"].replace("Input", "it", 1).replace("String", "it", 1)
            return FieldError(place, f"{quoted(details['input'])} is not valid", help)
