"""A command's card can offer to turn the contained mode on. This makes the offer, and takes it."""

import asyncio
from dataclasses import replace
from typing import Any

from sayso.config.scopes import Scopes
from sayso.domain.actors import Actor
from sayso.domain.errors import Conflict, Invalid
from sayso.domain.modes import Effect, Mode, find_mode
from sayso.domain.statuses import Scope
from sayso.domain.values import JsonObject
from sayso.domain.verdicts import Policy, Verdict
from sayso.permissions.context import PermissionContext
from sayso.policy.decide import decide
from sayso.projects.contained import set_contained
from sayso.runs.authorization import check_may_contain
from sayso.runs.conversation_updates import update_conversation
from sayso.runs.ledger import Transaction
from sayso.store.queries import require
from sayso.store.tables import Approval, Project, Run
from sayso.tools.base import Tool

# From any other mode, the change would also loosen or tighten tools other than the shell.
_OFFERED_IN = (Mode.STANDARD, Mode.ACCEPT_EDITS)


async def offered_scopes(
    tool: Tool[Any],
    arguments: JsonObject,
    advice: tuple[Verdict, ...],
    permissions: PermissionContext,
    scopes: Scopes,
) -> list[Scope]:
    """List where the mode can be turned on, or nothing if this call would ask in it too."""
    rules = permissions.rules
    if tool.effect is not Effect.SHELL or rules.mode not in _OFFERED_IN or rules.mode_is_fixed:
        return []
    if scopes.why_unavailable(Mode.CONTAINED):
        return []

    contained = replace(permissions, rules=replace(rules, mode=Mode.CONTAINED))
    call = await contained.inspect(tool, arguments, tool.parse(arguments))
    verdict = await asyncio.to_thread(decide, replace(call, advice=advice), contained.rules)
    if verdict.policy is not Policy.AUTO or not call.footprint.reviewed:
        return []
    if permissions.lane:  # A job's own settings cannot be loosened, and a mode there would win.
        return [] if permissions.settings.mode else [Scope.PROJECT]
    return [Scope.PROJECT] if rules.may_only_tighten else [Scope.CONVERSATION, Scope.PROJECT]


def accept_offer(tx: Transaction, card: Approval, scope: Scope, who: Actor, scopes: Scopes) -> None:
    """Turn the mode on as part of a card's answer. It takes effect in the card's own run."""
    conversation = tx.conversation
    if scope not in card.contained_scopes:
        problem = f"This card does not offer the contained mode for the {scope}."
        raise Invalid(problem, "see its `contained_scopes`", code="not_offered")
    if why := scopes.why_unavailable(Mode.CONTAINED):
        raise Invalid("The contained mode is not available.", why, code="mode_unavailable")
    check_may_contain(tx.session, conversation, scope, who)
    chosen = find_mode(conversation.settings.get("mode"))
    if chosen not in (None, Mode.CONTAINED, *_OFFERED_IN):
        problem = f"The conversation was put in the {chosen} mode after this card was shown."
        raise Conflict(problem, "answer the card alone", code="not_offered")

    def changed(settings: JsonObject) -> JsonObject:
        if scope is Scope.CONVERSATION:
            return settings | {"mode": Mode.CONTAINED.value}
        return {key: value for key, value in settings.items() if key != "mode"}

    if scope is Scope.PROJECT and conversation.project_id:
        project = require(tx.session, Project, conversation.project_id, lock=True)
        set_contained(tx.session, project, True, who, conversation.id)
    run = require(tx.session, Run, card.run_id)
    run.settings = changed(run.settings)
    update_conversation(tx, {"settings": changed(conversation.settings)}, who.name)
