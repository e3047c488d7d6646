"""Decides which commands run without a card, to be judged afterwards by what they changed."""

from sayso.domain.modes import Mode
from sayso.domain.verdicts import Policy, Verdict
from sayso.policy.footprint import Footprint
from sayso.policy.ruleset import OPERATOR_CONFIG, Rules


def reviews_commands(rules: Rules) -> bool:
    """Whether a sandboxed command's changes are reviewed after it has run."""
    if rules.mode is Mode.CONTAINED:
        return True
    return rules.auto_allows_sandboxed and rules.mode is not Mode.BYPASS


def _why_mode_asks(footprint: Footprint) -> str | None:
    if footprint.has_open_network and not footprint.why_not_contained:
        return "the sandbox's network is open, and what a command sends cannot be undone"
    return footprint.why_not_contained


def is_contained(footprint: Footprint, rules: Rules) -> bool:
    """Whether the contained mode lets the review stand in for this command's card."""
    return rules.mode is Mode.CONTAINED and footprint.reviewed and not _why_mode_asks(footprint)


def contained_verdict(footprint: Footprint, rules: Rules) -> Verdict | None:
    """Return the contained mode's verdict on a command, or None for any other mode or call."""
    if is_contained(footprint, rules):
        reason = "In the contained mode, it runs in the sandbox and its changes are reviewed."
        return Verdict(Policy.AUTO, reason, rules.mode_source)
    if rules.mode is Mode.CONTAINED and (why := _why_mode_asks(footprint)):
        return Verdict(Policy.ASK, f"The contained mode asks first: {why}.", rules.mode_source)
    return None


def auto_allow_verdict(footprint: Footprint, rules: Rules) -> Verdict | None:
    """Return the allow that `autoAllowBashIfSandboxed` gives a command, if it gives one."""
    if rules.auto_allows_sandboxed and footprint.reviewed and not footprint.why_not_contained:
        reason = f"It is sandboxed, and {OPERATOR_CONFIG} lets sandboxed commands through."
        return Verdict(Policy.AUTO, reason, OPERATOR_CONFIG, "autoAllowBashIfSandboxed")
    return None


def why_not_auto_allowed(footprint: Footprint, rules: Rules) -> str:
    """Return a sentence on why `autoAllowBashIfSandboxed` does not apply, or an empty string."""
    why = footprint.why_not_contained
    if why and rules.auto_allows_sandboxed and rules.mode is not Mode.CONTAINED:
        return f" `autoAllowBashIfSandboxed` does not apply: {why}."
    return ""
