"""Tries a rule that has not been saved."""

from dataclasses import replace

from sayso.domain.verdicts import Policy
from sayso.permissions.context import PermissionContext
from sayso.permissions.known_servers import KnownServers
from sayso.policy.rules import Rule
from sayso.policy.ruleset import Rules
from sayso.policy.shadowed_rules import shadowing_rule

DRAFT_SOURCE = "the draft"


def _is_ignored(draft: Rule, rules: Rules) -> bool:
    return draft.policy is Policy.AUTO and rules.managed_allows_only


def with_draft(permissions: PermissionContext, draft: Rule) -> PermissionContext:
    """Return the permissions as they would be once the rule is saved."""
    rules = permissions.rules
    if _is_ignored(draft, rules):
        return permissions
    return replace(permissions, rules=replace(rules, rules=(*rules.rules, draft)))


def draft_warnings(draft: Rule, rules: Rules, servers: KnownServers) -> list[str]:
    """List the reasons why the rule would decide nothing."""
    warnings = []
    if unknown := servers.warning_for(draft):
        warnings.append(unknown)
    if _is_ignored(draft, rules):
        warnings.append("Only the allow rules in the managed settings count.")
    if stricter := shadowing_rule(draft, rules):
        warnings.append(
            f"The {stricter.policy} rule `{stricter.text}`, from {stricter.source}, covers the "
            "same calls and wins."
        )
    return warnings
