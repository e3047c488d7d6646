"""Implements `sayso policy rules`."""

from sayso.cli.common import say
from sayso.domain.actors import COMMAND_LINE_ADMIN
from sayso.runtime import Runtime
from sayso.store.queries import PageRequest


async def list_or_revoke(runtime: Runtime, revoke: str | None) -> None:
    if revoke:
        await runtime.saved_rules.revoke(revoke, COMMAND_LINE_ADMIN)
        return
    rules = await runtime.saved_rules.page(PageRequest(limit=100_000), who=COMMAND_LINE_ADMIN)
    for rule in rules.items:
        where = rule.conversation_id or rule.project_id or rule.scope
        note = f"  (Does not count: {rule.ignored_because})" if rule.ignored_because else ""
        say(f"{rule.id}  {rule.policy:<4}  {where}  {rule.rule}  by {rule.author}{note}")
