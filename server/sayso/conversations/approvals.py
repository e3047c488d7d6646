"""Lists approval cards and takes answers to them. An Allow starts at `Approvals.answer`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sqlmodel import Session, col, func, select, update

from sayso.conversations.edited_call import EditedCall
from sayso.domain import limits
from sayso.domain.actors import Actor, Right
from sayso.domain.changes import PathKind
from sayso.domain.errors import Conflict, Forbidden, Invalid, NoWorker
from sayso.domain.modes import Effect
from sayso.domain.shapes import quoted
from sayso.domain.statuses import (
    ApprovalKind,
    ApprovalStatus,
    CallStatus,
    Decision,
    RunStatus,
    Scope,
)
from sayso.domain.values import JsonObject, shorten
from sayso.domain.verdicts import Policy
from sayso.permissions.contained_offer import accept_offer
from sayso.permissions.loader import PermissionLoader
from sayso.permissions.saved_rules import NewRule, save_rule
from sayso.policy.tool_names import ToolNames
from sayso.runs.authorization import why_cannot_answer
from sayso.runs.dispatch import Dispatcher
from sayso.runs.ledger import Ledger, Transaction
from sayso.runs.views import Viewer
from sayso.store.call_changes import path_in_store, project_root
from sayso.store.edit_tables import Edit
from sayso.store.queries import Page, PageRequest, read_cards_page, require
from sayso.store.tables import Approval, Call, Conversation, Run
from sayso.store.visibility import cards_visible_to
from sayso.tools.base import Tool, ToolFailed


@dataclass(frozen=True)
class ApprovalAnswer:
    """A person's answer to a card."""

    approved: bool
    note: str | None = None
    arguments: JsonObject | None = None
    remember: tuple[str, ...] = ()
    """Rules to save: as allow rules, or as deny rules if the call is declined."""
    scope: Scope = Scope.CONVERSATION
    paths: tuple[str, ...] | None = None
    """With a declined review: the only paths to undo. The rest are kept."""
    contained: Scope | None = None
    """Where to turn the contained mode on, if the card offers that."""


class Approvals:
    """Reads and answers approval cards on behalf of a user."""

    def __init__(
        self, ledger: Ledger, dispatcher: Dispatcher, permission_loader: PermissionLoader
    ) -> None:
        self._permission_loader = permission_loader
        self._ledger = ledger
        self._database = ledger.database
        self._dispatcher = dispatcher

    async def get(self, id: str) -> Approval:
        return await self._database.read(lambda session: require(session, Approval, id))

    async def view(self, id: str, who: Actor) -> tuple[Approval, Call, Viewer]:
        """Return a card with its call, and what this user may do with it."""

        def load(session: Session) -> tuple[Approval, Call, Viewer]:
            card = require(session, Approval, id)
            viewer = Viewer.of(session, card.conversation_id, [card], who)
            return card, require(session, Call, card.call_id), viewer

        return await self._database.read(load)

    async def page(
        self,
        paging: PageRequest,
        status: ApprovalStatus | None,
        conversation_id: str | None,
        who: Actor,
    ) -> Page[Approval]:
        return await self._database.read(
            lambda s: read_cards_page(
                s, Approval, paging, status, conversation_id, cards_visible_to(s, who)
            )
        )

    async def answer(self, id: str, answer: ApprovalAnswer, who: Actor) -> Approval:
        """Store the answer to a card, and wake its run. Of several answers, the first wins.

        No call runs here. Once the answer is committed, `Dispatcher.wake` has `Loop.advance`
        resume the run, and an allowed call goes through the gate again.
        """
        card = _pending(await self.get(id))
        tool = self._permission_loader.find_cached(card.tool)
        who.needs(Right.APPROVE, to="answer a card")
        if answer.approved and tool and tool.effect is Effect.PLAN:
            who.needs(Right.SETTINGS, to="end the plan mode")
        edited = answer.arguments
        if edited is not None and tool:
            kept = (key for key in tool.kept_arguments if key not in edited)
            edited = edited | {key: card.arguments[key] for key in kept if key in card.arguments}
        edited = None if edited == card.arguments else edited
        _check_fits(card, answer, is_edited=edited is not None)
        if edited is not None:
            await self._database.read(lambda session: _check_editable(session, card))
            await self._validate_edit(card, tool, edited)

        def save(tx: Transaction) -> Approval:
            approval = _pending(require(tx.session, Approval, id))
            _check_may_answer(tx, who, is_edited=edited is not None)
            scopes = self._permission_loader.scopes
            if answer.contained:
                accept_offer(tx, approval, answer.contained, who, scopes)
            _close_card(tx, approval, answer, who)
            if approval.kind is ApprovalKind.REVIEW:
                _record_review(tx, approval, answer, who)
            else:
                _record_answer(tx, approval, answer, edited, who)
            _save_rules(tx, answer, who, scopes.tool_names)
            run = require(tx.session, Run, approval.run_id)
            if not tx.conversation.agent:
                tx.set_run(run, RunStatus.RUNNING)
                self._dispatcher.wake(tx.session, approval.conversation_id)
            elif not answer.approved:  # An allowed call waits until its agent fetches the answer.
                tx.set_run(run, RunStatus.COMPLETED)
            return approval

        return await self._ledger.commit(card.conversation_id, save)

    async def inspect_edit(self, card: Approval, arguments: JsonObject, who: Actor) -> EditedCall:
        """Inspect a card's call with other arguments. Nothing is stored."""
        conversation = await self._database.read(
            lambda session: require(session, Conversation, card.conversation_id)
        )
        _check_is_owner(conversation, who)
        permissions = await self._permission_loader.for_conversation(conversation.id)
        return await EditedCall.inspect(card.tool, arguments, permissions)

    async def _validate_edit(
        self, card: Approval, tool: Tool[Any] | None, arguments: JsonObject
    ) -> None:
        """Raise for malformed arguments, so that the card stays open. Rules are for the gate."""
        if tool is None:  # It may belong to one of the project's own MCP servers.
            with suppress(NoWorker):
                permissions = await self._permission_loader.for_conversation(card.conversation_id)
                tool = permissions.toolbox.find_cached(card.tool)
        try:
            if tool:
                tool.parse(arguments)
        except ToolFailed as error:
            raise Invalid(error.problem, error.help, code=error.code) from None


def _check_fits(card: Approval, answer: ApprovalAnswer, *, is_edited: bool) -> None:
    """Raise if the answer has a field that does not go with it, or with this kind of card."""
    is_review = card.kind is ApprovalKind.REVIEW
    if is_edited and is_review:
        raise Invalid("This command has already run, so its `arguments` cannot be changed.")
    if is_edited and not answer.approved:
        raise Invalid("`arguments` goes only with `approved: true`.")
    if answer.contained and not answer.approved:
        raise Invalid("`contained` goes only with `approved: true`.")
    if answer.paths is not None and (answer.approved or not is_review):
        raise Invalid("`paths` goes only with `approved: false` on a review card.")
    if answer.paths == ():
        raise Invalid("No file is chosen.", "choose the files to undo, or keep them all")


def _check_editable(session: Session, card: Approval) -> None:
    if require(session, Conversation, card.conversation_id).agent:
        problem = "The agent runs this call itself, so its `arguments` cannot be changed."
        raise Invalid(problem, "decline, with a note that says what to change")


def _check_may_answer(tx: Transaction, who: Actor, *, is_edited: bool) -> None:
    if why := why_cannot_answer(tx.session, tx.conversation, who):
        raise Forbidden(why, code="needs_approver")
    if is_edited:
        _check_is_owner(tx.conversation, who)


def _check_is_owner(conversation: Conversation, who: Actor) -> None:
    if who.user_id != conversation.owner_id:
        problem = "An edit would run with the owner's rights, and nobody would have checked it."
        raise Forbidden(problem, "decline, with a note that says what to change")


def _close_card(tx: Transaction, card: Approval, answer: ApprovalAnswer, who: Actor) -> None:
    card.note = (answer.note or "").strip() or None
    status = ApprovalStatus.ALLOWED if answer.approved else ApprovalStatus.DECLINED
    tx.set_approval(card, status, who.name)


def _their_note(card: Approval) -> str:
    return f" Their note: {card.note}" if card.note else ""


def _record_review(tx: Transaction, card: Approval, answer: ApprovalAnswer, who: Actor) -> None:
    """Audit the answer, and mark what it keeps. The loop makes the undo, where the files are."""
    call, note = tx.call(card.call_id), _their_note(card)
    of_call = col(Edit.call_id) == call.id
    keep = update(Edit).where(of_call).values(kept_by=who.name)
    if answer.approved:
        tx.session.exec(keep)
        tx.audit(call, Decision.KEPT, f"The user kept its changes.{note}", actor=who.name)
        return

    what = "its changes"
    if answer.paths:
        chosen = _chosen_paths(tx, call.id, answer.paths)
        # Git's objects are not listed, and go with whichever ref needs them.
        kind = func.coalesce(col(Edit.after_kind), col(Edit.before_kind))
        tx.session.exec(keep.where(col(Edit.path).not_in(chosen), kind != PathKind.OBJECTS))
        card.review = {**(card.review or {}), "undo_paths": list(answer.paths)}
        what = f"its changes to {shorten(', '.join(answer.paths), limits.NOTE_CHARS)}"
    tx.audit(call, Decision.REJECTED, f"The user chose to undo {what}.{note}", actor=who.name)


def _chosen_paths(tx: Transaction, call_id: str, paths: Sequence[str]) -> set[str]:
    """Return the paths as the call's edits have them. Raises Invalid for any other path."""
    root = project_root(tx.session, tx.conversation.id)
    changed = set(tx.session.exec(select(Edit.path).where(Edit.call_id == call_id)))
    for path in paths:
        if path_in_store(path, root) not in changed:
            problem = f"The command did not change {quoted(path)}."
            raise Invalid(problem, "give paths from the call's `changes`")
    return {path_in_store(path, root) for path in paths}


def _record_answer(
    tx: Transaction, card: Approval, answer: ApprovalAnswer, edited: JsonObject | None, who: Actor
) -> None:
    """Audit the answer to a call's card. A declined call ends here."""
    call, note = tx.call(card.call_id), _their_note(card)
    if not answer.approved:
        result = f"The user declined this call, so it did not run.{note}"
        result += f"\nWhy it asked: {card.reason}"
        tx.audit(call, Decision.DECLINED, result, actor=who.name)
        tx.end_call(call, CallStatus.DECLINED, result)
    elif edited is None:
        tx.audit(call, Decision.ALLOWED, f"The user allowed it.{note}", actor=who.name)
    else:
        call.arguments = card.edited_arguments = edited
        call.edited = True
        tx.audit(call, Decision.EDITED, f"The user edited and allowed it.{note}", actor=who.name)


def _save_rules(tx: Transaction, answer: ApprovalAnswer, who: Actor, tool_names: ToolNames) -> None:
    policy = Policy.AUTO if answer.approved else Policy.DENY
    for text in answer.remember:
        rule = NewRule(text, policy, answer.scope, tx.conversation.id, tx.conversation.project_id)
        save_rule(tx.session, rule, who, tool_names, on_a_card=True)


def _pending(approval: Approval) -> Approval:
    if approval.status is not ApprovalStatus.PENDING:
        raise Conflict(f"This card is already {approval.status}.", code="already_settled")
    return approval
