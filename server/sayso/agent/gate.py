"""The gate, through which every call passes.

A call is prepared, decided, and then denied, put on a card, or committed as `running` and handed
to the executor. A call whose card has been allowed comes through again from the top, so a new deny
still wins, and a preview that has changed gets a new card.

Neighbouring read-only calls are decided one by one in the same way, and then run together.
"""

import asyncio
from dataclasses import asdict, dataclass, field, replace
from functools import partial

from sqlalchemy import bindparam
from sqlmodel import col, update

from sayso.agent import auto_mode
from sayso.agent.active_run import NOBODY_TO_ASK, ActiveRun, yields_to_steering
from sayso.agent.advice import Advisers
from sayso.agent.call_context import CallContext
from sayso.agent.cancellation import Stopped, unless_stopped
from sayso.agent.executor import Executor, describe_error
from sayso.agent.hook_runner import HookRunner
from sayso.agent.parallel_calls import ParallelCalls
from sayso.agent.prepared_call import PreparedCall
from sayso.agent.recording import intent_of
from sayso.agent.worktree_setup import with_setup_fact
from sayso.checkpoints.checkpoints import CannotSave
from sayso.config.hook_events import HookEvent
from sayso.domain import limits
from sayso.domain.errors import StorageFailed, suggest
from sayso.domain.modes import Effect
from sayso.domain.shapes import quoted
from sayso.domain.stale_cards import preview_changes, replacement_preview
from sayso.domain.statuses import (
    ApprovalStatus,
    CallStatus,
    Decision,
    DeferredTo,
    EventType,
    RunStatus,
    Scope,
)
from sayso.domain.values import JsonObject
from sayso.domain.verdicts import Policy, Verdict
from sayso.permissions.contained_offer import offered_scopes
from sayso.permissions.loader import PermissionLoader
from sayso.permissions.provenance import trace
from sayso.policy.proposals import propose_rules
from sayso.policy.ruleset import BUILT_IN
from sayso.processes.card_warning import with_process_warning
from sayso.runs.ledger import Transaction
from sayso.runs.questions import last_answer
from sayso.store.queries import approvals_of
from sayso.store.tables import Approval, Call, Run
from sayso.tools.base import StaleApproval, ToolFailed
from sayso.tools.output import truncate_middle

_CANNOT_UNDO = "This command could therefore not be undone."
_CLAIM = (
    update(Call)
    .where(col(Call.id) == bindparam("call_id"), col(Call.status) == bindparam("old_status"))
    .values(status=CallStatus.RUNNING)
)


@dataclass(frozen=True)
class Evaluation:
    """The verdict on a call, with what its card would show."""

    verdict: Verdict
    preview: JsonObject | None = None
    proposals: list[str] = field(default_factory=list)
    provenance: JsonObject | None = None
    contained_scopes: list[Scope] = field(default_factory=list)


class _Postponed(Exception):
    """The call cannot be acted on yet. The loop brings it back, to be decided again."""


class Gate:
    """Validates and decides every call, and starts those that may run."""

    def __init__(
        self,
        permission_loader: PermissionLoader,
        advisers: Advisers,
        hook_runner: HookRunner,
        executor: Executor,
    ) -> None:
        self._permission_loader = permission_loader
        self._advisers = advisers
        self._hook_runner = hook_runner
        self._executor = executor

    async def process_next_calls(self, run: ActiveRun) -> None:
        """Process the first open call. If it only reads, its read-only neighbours run with it."""
        context = await self._take_next_call(run)
        if _is_new_read(context.call, context) and _next_call_can_join(context):
            await self._process_together(context)
        else:
            await self._process_alone(context)

    async def _take_next_call(self, run: ActiveRun) -> CallContext:
        await run.check_call_limit(run.open_calls[0])
        return await CallContext.load(run, run.open_calls.popleft(), self._permission_loader)

    async def _process_together(self, context: CallContext) -> None:
        run = context.run
        async with ParallelCalls() as group:
            while True:
                context.group = group
                is_handled = await self._decide_and_act(context)
                if not (is_handled and group.has_room and _next_call_can_join(context)):
                    break
                context = await self._take_next_call(run)
        if run.row.status is RunStatus.WAITING:
            self._announce_wait(context)

    async def _process_alone(self, context: CallContext) -> None:
        """Give the call a result, or leave the run waiting for a card or a deferred call."""
        run = context.run
        # A call has already started only if it comes back after a crash, a deferral or a review.
        if not await self._executor.finish_started_call(context):
            await self._decide_and_act(context)
        if run.row.status is RunStatus.WAITING:
            self._announce_wait(context)

    async def _decide_and_act(self, context: CallContext, cannot_save: str | None = None) -> bool:
        """Return False if the call has been put back among the run's open calls."""
        run = context.run
        try:
            allowed_card = await _load_answers(context)
            prepared = await unless_stopped(_prepare(context), run.stop)
            verdict = await self._decide(prepared, context, cannot_save)
            evaluation = await unless_stopped(
                _add_card_details(prepared, verdict, allowed_card, context), run.stop
            )
        except (Stopped, StorageFailed):
            raise
        except Exception as error:  # A call that cannot be evaluated does not run.
            await run.commit(partial(_reject, context.call_id, error))
            return True

        try:
            is_running = await run.commit(partial(_apply_verdict, prepared, evaluation, context))
        except _Postponed:
            run.open_calls.appendleft(await run.commit(lambda tx, _: tx.call(context.call_id)))
            return False

        if is_running and context.group:
            context.group.start(self._executor.execute(prepared, context))
        elif is_running:
            context.approved_preview = evaluation.preview
            try:
                await self._executor.execute(prepared, context)
            except CannotSave as error:  # Nothing has run, and the call now needs a card.
                context.call = await run.commit(partial(_mark_pending, context.call_id))
                return await self._decide_and_act(context, error.problem)
        elif verdict.policy is Policy.DENY:
            fields = {"reason": verdict.reason}
            event = HookEvent.PERMISSION_DENIED
            await self._hook_runner.run_hooks(run, context.permissions, event, prepared, fields)
        return True

    async def _decide(
        self, prepared: PreparedCall, context: CallContext, cannot_save: str | None
    ) -> Verdict:
        """Combine the rules with what the hooks and the auto mode's model say."""
        ask_hooks = partial(self._advisers.ask_hooks, prepared=prepared, context=context)
        if context.is_first_pass or context.call.edited:
            await ask_hooks(HookEvent.PRE_TOOL_USE, fields={})
        verdict = await prepared.verdict(context.rules)

        if context.is_first_pass and await self._advisers.ask_model(verdict, prepared, context):
            verdict = await prepared.verdict(context.rules)

        if context.is_first_pass and verdict.policy is Policy.ASK:
            fields = {"reason": verdict.reason, "permission_suggestions": []}
            if await ask_hooks(HookEvent.PERMISSION_REQUEST, fields=fields):
                await ask_hooks(HookEvent.PRE_TOOL_USE, fields={})  # It runs again after a rewrite.
                verdict = await prepared.verdict(context.rules)

        if cannot_save and verdict.policy is Policy.AUTO:
            verdict = Verdict(Policy.ASK, f"{cannot_save} {_CANNOT_UNDO}", BUILT_IN)
        if verdict.policy is Policy.ASK and context.has_nobody_to_ask:
            return replace(verdict, policy=Policy.DENY, reason=f"{verdict.reason} {NOBODY_TO_ASK}")
        return verdict

    def _announce_wait(self, context: CallContext) -> None:
        if context.deferred_to is DeferredTo.CLIENT:
            return
        kind = "elicitation_dialog" if context.deferred_to else "permission_prompt"
        fields = {
            "title": "Sayso",
            "message": f"Sayso is waiting for you, about {context.call.tool}.",
            "notification_type": kind,
        }
        event = HookEvent.NOTIFICATION
        self._hook_runner.start_hooks(context.run.row, context.permissions, event, kind, fields)


def _is_new_read(call: Call, context: CallContext) -> bool:
    """Whether the call only reads, and reaches the gate for the first time."""
    tool = context.permissions.toolbox.built_in.get(call.tool)
    if tool is None or tool.runs_alone(call.arguments) or call.status is not CallStatus.PENDING:
        return False
    # This guard decides each fetch by the ones before it, so they go one at a time.
    return not (tool.effect is Effect.FETCH and context.permissions.guards_untrusted_content)


def _next_call_can_join(context: CallContext) -> bool:
    """Whether the run's next open call may start before this one has ended."""
    run = context.run
    if run.row.status is not RunStatus.RUNNING or run.halt_reason or not run.open_calls:
        return False
    return _is_new_read(run.open_calls[0], context)


async def _load_answers(context: CallContext) -> Approval | None:
    """Give the context what people have said to this call. Return its card, if that is allowed."""
    if context.is_first_pass:
        return None
    cards, context.answer = await context.database.read(
        lambda session: (
            approvals_of(session, context.call_id),
            last_answer(context.call_id, session),
        )
    )
    if not cards or cards[-1].status is not ApprovalStatus.ALLOWED:
        return None
    context.approved_preview = cards[-1].preview
    return cards[-1]


async def _prepare(context: CallContext) -> PreparedCall:
    """Find the call's tool, and parse and inspect its arguments. This raises for a bad call."""
    call = context.call
    tool = await context.permissions.toolbox.find(call.tool)
    if tool is None:
        offered = [definition["name"] for definition in context.run.prompt.tools]
        raise ToolFailed(f"There is no tool {quoted(call.tool)}.", suggest(call.tool, offered))
    if tool.effect is Effect.MCP:  # The rules may have changed while its server was starting.
        await context.reload_permissions()
        context.permissions.toolbox.check_granted(call.tool)

    repaired = call.arguments
    if context.is_first_pass:
        repaired = await tool.complete(
            tool.repair(repaired), context.database, call.conversation_id
        )
    if repaired != call.arguments:  # The model's own arguments stay in its message.

        def save(tx: Transaction, _: Run) -> None:
            tx.call(call.id).arguments = repaired

        await context.run.commit(save)
        call.arguments = repaired
    return await PreparedCall.prepare(tool, call, context.permissions)


async def _add_card_details(
    prepared: PreparedCall, verdict: Verdict, allowed_card: Approval | None, context: CallContext
) -> Evaluation:
    """Add what a card shows, if the call needs a card or must be compared with its earlier one."""
    if verdict.policy is Policy.DENY or (verdict.policy is Policy.AUTO and context.is_first_pass):
        return Evaluation(verdict)

    stored_preview = None
    context.secrets = await context.permissions.find_secrets()  # An error may quote a file too.
    if preview := await prepared.tool.preview(prepared.parsed, context):
        preview = await with_process_warning(preview, prepared.tool, context)
        preview = with_setup_fact(preview, context.run.row)
        masked = await asyncio.to_thread(context.secrets.mask_preview, preview)
        stored_preview = masked.stored()
    if allowed_card and not _changes_since(allowed_card, prepared, stored_preview):
        return Evaluation(verdict, stored_preview)

    # A saved rule would spare the next such call the auto mode's model, but not a hook.
    from_hooks = tuple(each for each in prepared.advice.verdicts if each.rule != auto_mode.RULE)
    policy_input = replace(prepared.policy_input, advice=from_hooks)
    proposals = await asyncio.to_thread(propose_rules, policy_input, context.rules)
    provenance = await context.database.read(
        lambda session: trace(session, context.conversation_id, policy_input, context.run.prompt)
    )
    scopes = await offered_scopes(
        prepared.tool,
        prepared.arguments,
        from_hooks,
        context.permissions,
        context.permission_loader.scopes,
    )
    return Evaluation(verdict, stored_preview, proposals, provenance, scopes)


def _changes_since(card: Approval, prepared: PreparedCall, preview: JsonObject | None) -> list[str]:
    """List the ways in which the call now differs from the card that was allowed."""
    is_edited = card.edited_arguments is not None
    changes = preview_changes(card.preview, preview, partly=is_edited)
    if prepared.arguments != (card.edited_arguments if is_edited else card.arguments):
        changes.insert(0, "A hook rewrote the arguments that you allowed.")
    return changes


def _apply_verdict(
    prepared: PreparedCall, evaluation: Evaluation, context: CallContext, tx: Transaction, run: Run
) -> bool:
    """Deny the call, put it on a card, or mark it `running`. Return whether it must now run."""
    if run.stopped_by:
        raise Stopped
    if tx.conversation.settings != context.permissions.stored_settings:
        raise _Postponed
    if tx.conversation.has_steering and yields_to_steering(context.call, run):
        raise _Postponed  # The message comes first, and then this call is skipped.
    verdict = evaluation.verdict
    if verdict.policy is Policy.ASK and context.group and context.group.has_started:
        raise _Postponed  # A waiting run is only rows, so the running calls must end first.
    call = tx.call(context.call_id)
    cards = [] if context.is_first_pass else approvals_of(tx.session, call.id)

    if verdict.policy is Policy.DENY:
        tx.audit_verdict(call, verdict, context.permissions.settings)
        if call.status is CallStatus.RUNNING:  # It may have run before a crash.
            tx.interrupt(call)
        else:
            tx.end_call(call, CallStatus.DENIED, f"Denied, and not run: {verdict.reason}")
        return False

    if not cards and verdict.policy is Policy.AUTO:
        tx.audit_verdict(call, verdict, context.permissions.settings)
    elif not cards or cards[-1].status is not ApprovalStatus.ALLOWED:
        _add_card(evaluation, call, context, tx, run)
        return False
    elif changes := _changes_since(cards[-1], prepared, evaluation.preview):
        reason = "What this call would do changed after its card was shown."
        _mark_card_stale(tx, call, " ".join([reason, *changes]))
        preview = replacement_preview(cards[-1].preview, evaluation.preview, changes)
        again = replace(evaluation, verdict=Verdict(Policy.ASK, reason, BUILT_IN), preview=preview)
        _add_card(again, call, context, tx, run)
        return False

    # The call is auto, or it is allowed and has not changed since its card.
    _mark_running(prepared, context, tx)
    return True


def _mark_running(prepared: PreparedCall, context: CallContext, tx: Transaction) -> None:
    """Claim the call before it starts, so that it runs at most once.

    The claim succeeds only from the status in which the call was evaluated.
    """
    call = context.call
    context.first_intent = intent_of(prepared)
    values = {
        "call_id": call.id,
        "old_status": call.status,
        "intent": context.first_intent,
        "outside": prepared.footprint.outside_source,
    }
    if tx.session.connection().execute(_CLAIM, values).rowcount != 1:
        raise RuntimeError(f"{call.id} was started by someone else")
    tx.emit(EventType.CALL, call.id, CallStatus.RUNNING)


def _mark_pending(call_id: str, tx: Transaction, _: Run) -> Call:
    """Take back the claim on a call that has not started."""
    call = tx.call(call_id)
    call.intent = call.outside = None
    tx.set_call(call, CallStatus.PENDING)
    return call


def _add_card(
    evaluation: Evaluation, call: Call, context: CallContext, tx: Transaction, run: Run
) -> None:
    """Store an approval and leave the run waiting. `Approvals.answer` wakes it again."""
    if call.status is CallStatus.RUNNING:
        # The call may have run before a crash, so mark it interrupted instead of asking.
        tx.interrupt(call)
        return
    verdict = evaluation.verdict
    tx.audit_verdict(call, verdict, context.permissions.settings)
    tx.add_card(
        call,
        verdict.reason,
        preview=evaluation.preview,
        parts=[asdict(part) for part in verdict.parts],
        proposals=evaluation.proposals,
        provenance=evaluation.provenance,
        contained_scopes=[scope.value for scope in evaluation.contained_scopes],
    )
    tx.set_run(run, RunStatus.WAITING)


def _mark_card_stale(tx: Transaction, call: Call, reason: str) -> None:
    tx.set_approval(approvals_of(tx.session, call.id)[-1], ApprovalStatus.STALE, None)
    tx.audit(call, Decision.STALE, reason)


def _reject(call_id: str, error: Exception, tx: Transaction, _: Run) -> None:
    """End a call that could not be evaluated."""
    call = tx.call(call_id)
    reason = truncate_middle(describe_error(error), limits.RESULT_CHARS)
    if isinstance(error, StaleApproval):
        _mark_card_stale(tx, call, reason)
        tx.end_call(call, CallStatus.FAILED, reason)
    elif call.status is CallStatus.RUNNING:  # It may have run before a crash.
        tx.interrupt(call)
    else:
        tx.audit(call, Decision.INVALID, reason)
        tx.end_call(call, CallStatus.FAILED, reason)
