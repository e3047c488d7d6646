"""The one function that turns a call into auto, ask or deny."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from sayso.domain.verdicts import Policy, Touches, Verdict
from sayso.policy.protected import protected_part

CONVERSATION = "this conversation's settings"
OPERATOR = "sayso.yaml"
BUILT_IN = "built-in"

_PHRASES = {Policy.AUTO: "runs without asking", Policy.ASK: "asks", Policy.DENY: "is denied"}


@dataclass(frozen=True)
class Rules:
    conversation: Mapping[str, Policy]
    operator: Mapping[str, Policy]
    unreadable: bool = False
    """The operator's file has a mistake in it, which may be a mistyped deny."""


@dataclass(frozen=True)
class Subject:
    """A call, as far as policy is concerned."""

    names: tuple[str, ...]
    """The tool's name, then any other that it goes by."""

    default: Verdict
    touches: Touches = field(default_factory=Touches)
    harmless: bool = False


def built_in_default(tool: str, policy: Policy) -> Verdict:
    return Verdict(policy, f"`{tool}` {_PHRASES[policy]} by default.", BUILT_IN)


def set_by(source: str, name: str, policy: Policy) -> Verdict:
    return Verdict(policy, f"`{name}` is set to {policy} in {source}.", source)


def decide(subject: Subject, rules: Rules) -> Verdict:
    """Any deny beats any ask, which beats any auto. A default counts only where no rule does."""
    own = list(_entries(subject.names, rules.conversation, CONVERSATION))
    defaults = [*_entries(subject.names, rules.operator, OPERATOR), subject.default]

    binding = [*own, *_guards(subject.touches, rules)]
    if rules.unreadable and not subject.harmless:
        reason = f"{OPERATOR} has a mistake in it, so every change asks until that is mended."
        binding.append(Verdict(Policy.ASK, reason, OPERATOR))
    if not any(name in rules.conversation for name in subject.names):
        # Only an entry for this very tool lifts a default of deny; a wildcard does not.
        binding += [verdict for verdict in defaults if verdict.policy is Policy.DENY]

    for policy in (Policy.DENY, Policy.ASK, Policy.AUTO):
        for verdict in binding:
            if verdict.policy is policy:
                return verdict
    return defaults[0]


def _entries(names: tuple[str, ...], table: Mapping[str, Policy], source: str) -> Iterator[Verdict]:
    """The entries that name this tool, exact ones first."""
    for name in names:
        if name in table:
            yield set_by(source, name, table[name])
    for pattern, policy in table.items():
        if pattern.endswith("*") and any(name.startswith(pattern[:-1]) for name in names):
            yield set_by(source, pattern, policy)


def _guards(touches: Touches, rules: Rules) -> Iterator[Verdict]:
    """Reasons to ask or deny that hold however the tool itself is set."""
    for path in touches.writes:
        if part := protected_part(path):
            reason = f"`{part}` is protected, because other programs run or trust what it holds."
            yield Verdict(Policy.ASK, reason, BUILT_IN)

    for doubt in touches.doubts:
        yield Verdict(Policy.ASK, doubt, BUILT_IN)

    for other, default in touches.acts_as:
        verdict = decide(Subject((other,), built_in_default(other, default)), rules)
        if verdict.policy is not Policy.AUTO:
            reason = f"This call does the work of `{other}`, and {verdict.reason}"
            yield Verdict(verdict.policy, reason, verdict.source)
