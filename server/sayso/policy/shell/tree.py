"""The shell syntax that Sayso understands."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias


@dataclass(frozen=True)
class Piece:
    """A stretch of a word."""

    text: str
    quoted: bool
    kind: Literal["literal", "variable", "output"] = "literal"
    name: str | None = None
    """Set for a plain `$name`."""
    script: "Script" = field(default_factory=list)


RawWord: TypeAlias = list[Piece]


@dataclass(frozen=True)
class Redirect:
    operator: str
    target: RawWord
    """For a here-document, its text."""


@dataclass
class Simple:
    text: str
    assignments: list[tuple[str, RawWord]] = field(default_factory=list)
    words: list[RawWord] = field(default_factory=list)
    redirects: list[Redirect] = field(default_factory=list)


@dataclass
class Block:
    kind: Literal["group", "subshell", "maybe", "loop"]
    body: "Script"
    variable: str | None = None
    values: list[RawWord] = field(default_factory=list)
    redirects: list[Redirect] = field(default_factory=list)


@dataclass
class Step:
    operator: str
    """What joins it to the step before."""
    node: Simple | Block
    in_background: bool = False


Script: TypeAlias = list[Step]


class Unclear(Exception):
    """The line holds something that may hide a command. The text says what."""
