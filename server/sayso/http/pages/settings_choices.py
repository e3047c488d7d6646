"""Decides which choices the settings panel offers, so that none of them is refused on saving."""

from dataclasses import dataclass

from sayso.domain.actors import Actor, Right
from sayso.domain.verdicts import Policy
from sayso.permissions.context import PermissionContext
from sayso.policy.strictness import find_loosening


@dataclass(frozen=True)
class SettingsChoices:
    """The changes that a conversation's owner may make to its settings."""

    permissions: PermissionContext
    user: Actor

    @property
    def may_loosen(self) -> bool:
        return self.user.has(Right.SETTINGS) and not self.permissions.rules.may_only_tighten

    @property
    def may_raise_budget(self) -> bool:
        return self.user.has(Right.SETTINGS)

    def allows(self, **changes: object) -> bool:
        if self.may_loosen:
            return True
        before = self.permissions.settings
        after = before.model_copy(update=changes)
        return not find_loosening(before, after, self.permissions.config.tool_policies)

    def allows_policy(self, tool: str, word: str) -> bool:
        """`word` is a policy, or `default` to drop the conversation's own policy for the tool."""
        policies = dict(self.permissions.settings.tool_policies)
        policies.pop(tool, None)
        if word != "default":
            policies[tool] = Policy(word)
        return self.allows(tool_policies=policies)
