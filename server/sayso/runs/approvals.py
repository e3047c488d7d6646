"""Lists cards and takes answers to them."""

from dataclasses import dataclass

from sayso.domain.errors import Conflict, Invalid
from sayso.domain.statuses import ApprovalStatus, CallStatus, Decision, RunStatus, Scope
from sayso.domain.values import JsonObject
from sayso.domain.verdicts import Policy
from sayso.runs.dispatch import Dispatcher
from sayso.runs.ledger import Change, Ledger
from sayso.runs.rulebook import Rulebook
from sayso.runs.saved_rules import NewRule, save_rule
from sayso.store.queries import Page, Window, cards_page, require
from sayso.store.tables import Approval, Call, Run
from sayso.tools.base import ToolFailed


@dataclass(frozen=True)
class Given:
    """A person's answer to a card."""

    approved: bool
    note: str | None = None
    arguments: JsonObject | None = None
    remember: tuple[str, ...] = ()
    """Saved as allow rules, or as deny rules if the call is declined."""
    scope: Scope = Scope.CONVERSATION


class Approvals:
    def __init__(self, ledger: Ledger, dispatcher: Dispatcher, rulebook: Rulebook) -> None:
        self._rulebook = rulebook
        self._ledger = ledger
        self._database = ledger.database
        self._dispatcher = dispatcher

    async def get(self, id: str) -> Approval:
        return await self._database.read(lambda session: require(session, Approval, id))

    async def page(
        self, window: Window, status: ApprovalStatus | None, conversation_id: str | None
    ) -> Page[Approval]:
        return await self._database.read(
            lambda session: cards_page(session, Approval, window, status, conversation_id)
        )

    async def answer(self, id: str, given: Given, actor: str) -> Approval:
        """Of several answers the first wins. An allowed call goes back through the gate to run."""
        card = _pending(await self.get(id))
        edited = None if given.arguments == card.arguments else given.arguments
        if edited is not None:
            await self._check_edit(card, edited, given.approved)

        def settle(change: Change) -> Approval:
            approval = _pending(require(change.session, Approval, id))
            call = require(change.session, Call, approval.call_id)
            approval.note = (given.note or "").strip() or None
            said = f" Their note: {approval.note}" if approval.note else ""

            if not given.approved:
                result = f"The user declined this call, so it did not run.{said}"
                result += f"\nWhy it asked: {approval.reason}"
                change.set_approval(approval, ApprovalStatus.DECLINED, actor)
                change.audit(call, Decision.DECLINED, result, actor=actor)
                change.end_call(call, CallStatus.DECLINED, result)
            elif edited is None:
                change.set_approval(approval, ApprovalStatus.ALLOWED, actor)
                change.audit(call, Decision.ALLOWED, f"The user allowed it.{said}", actor=actor)
            else:
                call.arguments, call.edited, approval.edited_arguments = edited, True, edited
                change.set_approval(approval, ApprovalStatus.ALLOWED, actor)
                change.audit(
                    call, Decision.EDITED, f"The user edited and allowed it.{said}", actor=actor
                )

            conversation, policy = (
                change.conversation,
                Policy.AUTO if given.approved else Policy.DENY,
            )
            for rule in given.remember:
                new = NewRule(rule, policy, given.scope, conversation.id, conversation.project_id)
                save_rule(change.session, new, actor)
            change.set_run(require(change.session, Run, approval.run_id), RunStatus.RUNNING)
            self._dispatcher.advance(change.session, approval.conversation_id)
            return approval

        return await self._ledger.change(card.conversation_id, settle)

    async def _check_edit(self, card: Approval, arguments: JsonObject, approved: bool) -> None:
        """A slip in the edit leaves the card open. The gate says whether the call may run."""
        if not approved:
            raise Invalid("`arguments` goes only with `approved: true`.")
        scene = await self._rulebook.of_conversation(card.conversation_id)
        try:
            if tool := scene.toolbox.known(card.tool):
                tool.parse(arguments)
        except ToolFailed as error:
            raise Invalid(error.problem, error.help, code=error.code) from None


def _pending(approval: Approval) -> Approval:
    if approval.status is not ApprovalStatus.PENDING:
        raise Conflict(f"This card is already {approval.status}.", code="already_settled")
    return approval
