"""The syntax tree for the subset of bash that Sayso understands."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias


@dataclass(frozen=True)
class Piece:
    """A piece of a word: literal text, a variable or a command's output."""

    text: str
    quoted: bool
    kind: Literal["literal", "variable", "output"] = "literal"
    name: str | None = None  # It is set for a plain `$name`.
    script: "Script" = field(default_factory=list)


RawWord: TypeAlias = list[Piece]


@dataclass(frozen=True)
class Redirect:
    """A redirect. The target of a here-document is its text."""

    operator: str
    target: RawWord


@dataclass
class Simple:
    """A simple command, before its words are expanded."""

    text: str
    assignments: list[tuple[str, RawWord]] = field(default_factory=list)
    words: list[RawWord] = field(default_factory=list)
    redirects: list[Redirect] = field(default_factory=list)


@dataclass
class Block:
    """A compound command. The kind `maybe` has a body that may not run, as in an `if`."""

    kind: Literal["group", "subshell", "maybe", "loop"]
    body: "Script"
    variable: str | None = None
    values: list[RawWord] = field(default_factory=list)
    redirects: list[Redirect] = field(default_factory=list)


@dataclass
class Step:
    """One command of a script, with the operator that joins it to the step before."""

    operator: str
    node: Simple | Block
    in_background: bool = False


Script: TypeAlias = list[Step]


class Unclear(Exception):
    """The line has syntax that may hide a command. The message says what."""


class TooComplex(Unclear):
    """The line is over a limit on size, depth or work."""
