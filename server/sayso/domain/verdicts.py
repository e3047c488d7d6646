"""The policy's verdict on a call, and the preview that a card shows."""

from dataclasses import dataclass, field
from enum import StrEnum

from sayso.domain.values import JsonObject, storable

SETUP_FACT = "Set-up command"
"""The fact that marks a card for a worktree's set-up command, which the model did not ask for."""
AGENT_FACT = "Asked by"
"""The fact that marks a card for an external agent's call, and names that agent."""


class Policy(StrEnum):
    """What happens to a call. The members are in order of strictness."""

    AUTO = "auto"
    ASK = "ask"
    DENY = "deny"

    @property
    def strictness(self) -> int:
        return _STRICTNESS[self]


_STRICTNESS = {policy: rank for rank, policy in enumerate(Policy)}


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
    """The policy for one call, with the reason for it."""

    policy: Policy
    reason: str
    source: str  # The file or setting that the deciding rule came from.
    rule: str | None = None
    parts: tuple[PartVerdict, ...] = ()


@dataclass(frozen=True)
class Preview:
    """What a call would do, in Sayso's own words. An approval covers exactly this."""

    facts: dict[str, str]
    diff: str | None = None
    pins: dict[str, str] = field(default_factory=dict)
    """Named values that must not change before the call runs. The default is the facts and diff."""
    lists: dict[str, list[str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def stored(self) -> JsonObject:
        return {
            "facts": {label: storable(fact) for label, fact in self.facts.items()},
            "diff": self.diff and storable(self.diff),
            "pins": {storable(name): storable(pin) for name, pin in self.pins.items()},
            "lists": {
                label: [*map(storable, items)] for label, items in self.lists.items() if items
            },
            "warnings": [*map(storable, self.warnings)],
        }
