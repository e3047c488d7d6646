"""Lists cards and takes answers to them."""

import contextlib
from dataclasses import dataclass
from typing import Any

from sayso.domain.actors import Actor, Right
from sayso.domain.errors import Conflict, Forbidden, Invalid, NoWorker
from sayso.domain.modes import Effect
from sayso.domain.statuses import ApprovalStatus, CallStatus, Decision, RunStatus, Scope
from sayso.domain.values import JsonObject
from sayso.domain.verdicts import Policy
from sayso.permissions.loader import PermissionLoader
from sayso.permissions.saved_rules import NewRule, save_rule
from sayso.runs.authorization import why_cannot_answer
from sayso.runs.dispatch import Dispatcher
from sayso.runs.ledger import Ledger, Transaction
from sayso.store.queries import Page, PageRequest, read_cards_page, require
from sayso.store.tables import Approval, Call, Run
from sayso.store.visibility import cards_visible_to
from sayso.tools.base import Tool, ToolFailed


@dataclass(frozen=True)
class ApprovalAnswer:
    """A person's answer to a card."""

    approved: bool
    note: str | None = None
    arguments: JsonObject | None = None
    remember: tuple[str, ...] = ()
    """Saved as allow rules, or as deny rules if the call is declined."""
    scope: Scope = Scope.CONVERSATION


class Approvals:
    def __init__(
        self, ledger: Ledger, dispatcher: Dispatcher, permission_loader: PermissionLoader
    ) -> None:
        self._permission_loader = permission_loader
        self._ledger = ledger
        self._database = ledger.database
        self._dispatcher = dispatcher

    async def get(self, id: str) -> Approval:
        return await self._database.read(lambda session: require(session, Approval, id))

    async def page(
        self,
        window: PageRequest,
        status: ApprovalStatus | None,
        conversation_id: str | None,
        who: Actor,
    ) -> Page[Approval]:
        return await self._database.read(
            lambda s: read_cards_page(
                s, Approval, window, status, conversation_id, cards_visible_to(s, who)
            )
        )

    async def answer(self, id: str, given: ApprovalAnswer, who: Actor) -> Approval:
        """Of several answers the first wins. An allowed call goes back through the gate to run."""
        card = _pending(await self.get(id))
        tool = self._permission_loader.find_cached(card.tool)
        who.needs(Right.APPROVE, to="answer a card")
        if given.approved and tool and tool.effect is Effect.PLAN:
            who.needs(Right.SETTINGS, to="end the plan mode")
        edited = None if given.arguments == card.arguments else given.arguments
        if edited is not None:
            if tool is None:  # it may be of one of the project's own MCP servers
                with contextlib.suppress(NoWorker):
                    permissions = await self._permission_loader.for_conversation(
                        card.conversation_id
                    )
                    tool = permissions.toolbox.find_cached(card.tool)
            _check_edit(tool, edited, given.approved)

        def settle(tx: Transaction) -> Approval:
            approval = _pending(require(tx.session, Approval, id))
            if why := why_cannot_answer(tx.session, tx.conversation, who):
                raise Forbidden(why, code="needs_approver")
            if edited is not None and who.user_id != tx.conversation.owner_id:
                problem = (
                    "An edit would run with the owner's rights, and nobody would have checked it."
                )
                raise Forbidden(problem, "decline, with a note that says what to change")
            call = require(tx.session, Call, approval.call_id)
            approval.note = (given.note or "").strip() or None
            said = f" Their note: {approval.note}" if approval.note else ""

            if not given.approved:
                result = f"The user declined this call, so it did not run.{said}"
                result += f"\nWhy it asked: {approval.reason}"
                tx.set_approval(approval, ApprovalStatus.DECLINED, who.name)
                tx.audit(call, Decision.DECLINED, result, actor=who.name)
                tx.end_call(call, CallStatus.DECLINED, result)
            elif edited is None:
                tx.set_approval(approval, ApprovalStatus.ALLOWED, who.name)
                tx.audit(call, Decision.ALLOWED, f"The user allowed it.{said}", actor=who.name)
            else:
                call.arguments, call.edited, approval.edited_arguments = edited, True, edited
                tx.set_approval(approval, ApprovalStatus.ALLOWED, who.name)
                tx.audit(
                    call, Decision.EDITED, f"The user edited and allowed it.{said}", actor=who.name
                )

            conversation, policy = (
                tx.conversation,
                Policy.AUTO if given.approved else Policy.DENY,
            )
            for rule in given.remember:
                new = NewRule(rule, policy, given.scope, conversation.id, conversation.project_id)
                save_rule(tx.session, new, who, on_a_card=True)
            tx.set_run(require(tx.session, Run, approval.run_id), RunStatus.RUNNING)
            self._dispatcher.advance(tx.session, approval.conversation_id)
            return approval

        return await self._ledger.commit(card.conversation_id, settle)


def _check_edit(tool: Tool[Any] | None, arguments: JsonObject, approved: bool) -> None:
    """A slip in the edit leaves the card open. The gate says whether the call may run."""
    if not approved:
        raise Invalid("`arguments` goes only with `approved: true`.")
    try:
        if tool:
            tool.parse(arguments)
    except ToolFailed as error:
        raise Invalid(error.problem, error.help, code=error.code) from None


def _pending(approval: Approval) -> Approval:
    if approval.status is not ApprovalStatus.PENDING:
        raise Conflict(f"This card is already {approval.status}.", code="already_settled")
    return approval
