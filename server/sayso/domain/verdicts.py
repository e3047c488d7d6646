"""What the gate knows of a call, and what it decides."""

from dataclasses import dataclass
from enum import StrEnum

from sayso.domain.values import JsonObject, storable


class Policy(StrEnum):
    AUTO = "auto"
    ASK = "ask"
    DENY = "deny"


@dataclass(frozen=True)
class PartVerdict:
    """The verdict on one command of a line, or on the whole of any other call."""

    text: str
    policy: Policy
    reason: str
    source: str
    rule: str | None


@dataclass(frozen=True)
class Verdict:
    policy: Policy
    reason: str
    source: str
    """The file or setting that the deciding rule came from."""
    rule: str | None = None
    parts: tuple[PartVerdict, ...] = ()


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
