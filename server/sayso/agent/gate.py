"""The one gate. Every call is validated, decided and started here."""

from dataclasses import asdict, replace
from functools import partial

from sqlmodel import col, update

from sayso.agent.active_run import ActiveRun
from sayso.agent.advice import Judge, Judged
from sayso.agent.call_context import CallContext
from sayso.agent.cancellation import Stopped
from sayso.agent.executor import Executor, describe_error
from sayso.agent.hook_runner import HookRunner
from sayso.agent.recovering import recover
from sayso.config.hooks import HookEvent
from sayso.domain import limits
from sayso.domain.errors import StorageFailed
from sayso.domain.statuses import ApprovalStatus, CallStatus, Decision, EventType, RunStatus
from sayso.domain.values import new_id
from sayso.domain.verdicts import Policy, Preview, Verdict
from sayso.permissions.context import PermissionContext
from sayso.policy.ruleset import BUILT_IN
from sayso.runs.ledger import Transaction
from sayso.runs.questions import last_answer
from sayso.store.queries import approvals_of, require
from sayso.store.tables import Approval, Call, Run
from sayso.tools.base import StaleApproval
from sayso.tools.output import clip


class _SettingsChanged(Exception):
    """The conversation's settings changed while a call was judged, so it is judged again."""


class Gate:
    def __init__(self, judge: Judge, hook_runner: HookRunner, executor: Executor) -> None:
        self._judge = judge
        self._hook_runner = hook_runner
        self._executor = executor

    async def settle(self, run: ActiveRun, call: Call) -> None:
        """Give the call a result, or leave the run waiting on a card or a job."""
        # Files and saved rules are read as they are now, so that a new deny beats a waiting card.
        context = CallContext(run, call, await self._hook_runner.scene_of(run))
        if call.status is CallStatus.RUNNING and await self._executor.resume(context):
            return
        if call.job_id:
            await self._executor.collect(context)
        elif call.status is CallStatus.RUNNING and not context.permissions.toolbox.may_repeat(
            call.tool
        ):
            await recover(context)
        elif judged := await self._judged(context):
            admit = partial(_admit, call, judged, context.permissions)
            try:
                is_admitted = await run.commit(admit)
            except _SettingsChanged:
                run.open_calls.appendleft(await run.commit(lambda tx, _: _fresh(tx, call)))
                return
            if is_admitted:
                context.shown = judged.preview
                await self._executor.execute(judged.matter, context)
            elif judged.verdict.policy is Policy.DENY:
                facts = {"reason": judged.verdict.reason}
                await self._hook_runner.run_hooks(
                    run, context.permissions, HookEvent.PERMISSION_DENIED, judged.matter, facts
                )

        if run.row.status is RunStatus.WAITING:
            facts = {"title": "Sayso", "message": f"Sayso is waiting for you, about {call.tool}."}
            facts["notification_type"] = kind = (
                "elicitation_dialog" if context.asks else "permission_prompt"
            )
            self._hook_runner.announce(
                run.row, context.permissions, HookEvent.NOTIFICATION, kind, facts
            )

    async def _judged(self, context: CallContext) -> Judged | None:
        """None if the call could not be judged, and so has been given its result."""
        run, call, allowed = context.run, context.call, None
        if call.status is not CallStatus.PENDING:
            cards, context.answer = await context.database.read(
                lambda session: (approvals_of(session, call.id), last_answer(call.id, session))
            )
            if cards and cards[-1].status is ApprovalStatus.ALLOWED:
                allowed, context.shown = cards[-1], cards[-1].preview
        try:
            return await self._judge.judge(context, allowed)
        except (Stopped, StorageFailed):
            raise
        except StaleApproval as error:
            await run.commit(partial(_overtake, call, describe_error(error)))
        except Exception as error:  # what cannot be judged does not run
            await run.commit(partial(_reject, call, describe_error(error)))
        return None


def _fresh(tx: Transaction, call: Call) -> Call:
    return require(tx.session, Call, call.id)


def _reject(call: Call, reason: str, tx: Transaction, _: Run) -> None:
    call, reason = _fresh(tx, call), clip(reason, limits.RESULT_CHARS)
    if call.status is CallStatus.RUNNING:  # it ran before a crash, and cannot run again
        tx.interrupt(call)
    else:
        tx.audit(call, Decision.INVALID, reason)
        tx.end_call(call, CallStatus.FAILED, reason)


def _overtake(call: Call, reason: str, tx: Transaction, _: Run) -> None:
    _make_stale(tx, call := _fresh(tx, call), reason)
    tx.end_call(call, CallStatus.FAILED, reason)


def _make_stale(tx: Transaction, call: Call, reason: str) -> None:
    tx.set_approval(approvals_of(tx.session, call.id)[-1], ApprovalStatus.STALE, None)
    tx.audit(call, Decision.STALE, reason)


def _admit(
    seen: Call, judged: Judged, permissions: PermissionContext, tx: Transaction, run: Run
) -> bool:
    """Act on the verdict. True means that the call is now `running`, and must be executed."""
    if run.stopped_by:
        raise Stopped
    if tx.conversation.settings != permissions.stored_settings:
        raise _SettingsChanged
    call, verdict = _fresh(tx, seen), judged.verdict
    if verdict.policy is Policy.DENY:
        tx.audit_verdict(call, verdict, permissions.settings)
        if call.status is CallStatus.RUNNING:
            tx.interrupt(call)
        else:
            tx.end_call(call, CallStatus.DENIED, f"Denied, and not run: {verdict.reason}")
        return False

    cards = [] if seen.status is CallStatus.PENDING else approvals_of(tx.session, call.id)
    if not cards and verdict.policy is Policy.AUTO:
        tx.audit_verdict(call, verdict, permissions.settings)
    elif not cards or cards[-1].status is not ApprovalStatus.ALLOWED:
        _ask(tx, run, call, judged, permissions)
        return False
    elif changes := judged.changes_since(cards[-1]):
        reason = "What this call would do changed after its card was shown."
        _make_stale(tx, call, " ".join([reason, *changes]))
        preview = (judged.preview or Preview({}).stored()) | {"changes": changes}
        verdict = Verdict(Policy.ASK, reason, BUILT_IN)
        _ask(tx, run, call, replace(judged, verdict=verdict, preview=preview), permissions)
        return False

    # Committed before the call starts, and only from the status that was judged: at most once.
    outside = judged.matter.case.policy_input.footprint.outside_source
    claim = update(Call).where(col(Call.id) == call.id, col(Call.status) == seen.status)
    claim = claim.values(status=CallStatus.RUNNING, intent={}, outside=outside)
    if tx.session.exec(claim).rowcount != 1:
        raise RuntimeError(f"{call.id} was started by someone else")
    tx.emit(EventType.CALL, call.id, CallStatus.RUNNING)
    return True


def _ask(
    tx: Transaction, run: Run, call: Call, judged: Judged, permissions: PermissionContext
) -> None:
    if call.status is CallStatus.RUNNING:  # it ran before a crash, which a Decline would belie
        tx.interrupt(call)
        return
    id, verdict = new_id("appr"), judged.verdict
    tx.audit_verdict(call, verdict, permissions.settings)
    tx.set_call(call, CallStatus.WAITING)
    tx.session.add(
        Approval(
            id=id,
            conversation_id=call.conversation_id,
            run_id=run.id,
            call_id=call.id,
            position=tx.emit(EventType.APPROVAL, id, ApprovalStatus.PENDING),
            tool=call.tool,
            arguments=call.arguments,
            status=ApprovalStatus.PENDING,
            reason=verdict.reason,
            preview=judged.preview,
            parts=[asdict(part) for part in verdict.parts],
            proposals=judged.proposals,
            provenance=judged.provenance,
        )
    )
    tx.set_run(run, RunStatus.WAITING)
