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
    diff: str | None = None
    basis: str | None = None
    """What the approval rests on, where that is not all that the card shows."""

    def stored(self) -> JsonObject:
        facts = {label: storable(fact) for label, fact in self.facts.items()}
        return {"facts": facts, "diff": self.diff and storable(self.diff), "basis": self.basis}


def same_basis(one: JsonObject | None, other: JsonObject | None) -> bool:
    """Whether an approval of one stored preview covers the other."""
    if one and other and one["basis"]:
        return bool(one["basis"] == other["basis"])
    return one == other
