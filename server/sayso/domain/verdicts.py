"""What the gate knows of a call, and what it decides."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import PurePosixPath

from sayso.domain.values import JsonObject, storable


class Policy(StrEnum):
    AUTO = "auto"
    ASK = "ask"
    DENY = "deny"


@dataclass(frozen=True)
class Verdict:
    policy: Policy
    reason: str
    source: str
    """The file or setting that the deciding rule came from."""


@dataclass(frozen=True)
class Touches:
    """What one call would act on."""

    writes: tuple[PurePosixPath, ...] = ()
    """Relative to the project: each path as it was written, and as its links resolve."""

    acts_as: tuple[tuple[str, Policy], ...] = ()
    """Other tools whose work this call does, with their defaults. Their limits hold for it."""

    doubts: tuple[str, ...] = ()
    """Reasons to ask even where the tool is auto."""


@dataclass(frozen=True)
class Preview:
    """What a call would do, in Sayso's own words. An approval covers exactly this."""

    facts: dict[str, str]

    def stored(self) -> JsonObject:
        return {"facts": {label: storable(fact) for label, fact in self.facts.items()}}
