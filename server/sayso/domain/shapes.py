"""Strict validation of outside input, with errors in plain words."""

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
    """Build an error for a validator to raise. `key` names one entry of the checked value."""
    context = {"problem": problem, "help": help, "key": key}
    return PydanticCustomError("mistake", "{problem}", context)


def as_code(text: str) -> str:
    """Put untrusted text in backticks, for use in one of Sayso's messages.

    A backtick or line break is escaped, or the text after it would read as Sayso's own.
    """
    return "`" + text.replace("`", "U+0060").replace("\n", "U+000A") + "`"


def quoted(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    return as_code(shorten(text, 80))


class Shape(BaseModel):
    """A strict, frozen model. It coerces nothing, and refuses unknown keys with a suggestion."""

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
    """One validation error, with the path of keys to the value at fault."""

    place: tuple[str | int, ...]
    problem: str
    help: str | None

    @property
    def with_path(self) -> str:
        path = ".".join(shorten(str(part), 80) for part in self.place)
        return f"{path}: {self.problem}" if path else self.problem


def field_errors(error: ValidationError) -> list[FieldError]:
    return [_field_error(details) for details in error.errors()]


def _field_error(details: ErrorDetails) -> FieldError:
    place = details["loc"]
    match details["type"]:
        case "mistake":
            context = details["ctx"]
            if context["key"] is not None:
                place = (*place, context["key"])
            return FieldError(place, context["problem"], context["help"])
        case "missing":
            return FieldError(place, "it is missing", f"add `{place[-1]}`")
        case "model_type" | "dict_type":
            help = "give keys with values"
        case _:
            help = details["msg"].replace("Input", "it", 1).replace("String", "it", 1)
    return FieldError(place, f"{quoted(details['input'])} is not valid", help)
