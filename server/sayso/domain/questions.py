"""What a tool can ask of a person, and what comes back."""

from dataclasses import dataclass, field

from sayso.domain.values import JsonObject


@dataclass(frozen=True)
class Ask:
    text: str
    options: list[str] = field(default_factory=list)
    form: JsonObject | None = None
    """A JSON Schema of flat fields. With one, the answer is an object; without, it is text."""
    server: str | None = None
    """The MCP server that asks, if it is not the model."""
    state: JsonObject = field(default_factory=dict)
    """Whatever the tool needs to carry on. It comes back with the answer, restarts or not."""


@dataclass(frozen=True)
class Answer:
    value: str | JsonObject | None
    """None if the person declined to answer."""
    state: JsonObject
