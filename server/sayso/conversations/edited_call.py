"""Works out which rules would allow a call that is being edited on its card."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from sayso.domain.values import JsonObject
from sayso.domain.verdicts import Policy
from sayso.permissions.context import PermissionContext
from sayso.policy.decide import PolicyInput, decide
from sayso.policy.proposals import propose_rules
from sayso.policy.rules import Rule
from sayso.policy.ruleset import Rules


@dataclass(frozen=True)
class EditedCall:
    """A call with a person's arguments, under its conversation's rules. Deciding it blocks."""

    call: PolicyInput
    rules: Rules

    @classmethod
    async def inspect(
        cls, tool: str, arguments: JsonObject, permissions: PermissionContext
    ) -> Self:
        """Raises Invalid if the arguments make no valid call."""
        return cls(await permissions.inspect_unstored(tool, arguments), permissions.rules)

    def proposals(self) -> list[str]:
        return propose_rules(self.call, self.rules)

    def would_run_with(self, more: Iterable[Rule]) -> bool:
        wider = replace(self.rules, rules=(*self.rules.rules, *more))
        return decide(self.call, wider).policy is Policy.AUTO
