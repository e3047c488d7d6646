"""The one gate. Every call is validated, decided and started here."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from sqlmodel import col, update

from sayso.config.environment import Environment
from sayso.config.operator import OperatorConfig
from sayso.config.watched import Watched
from sayso.domain import limits
from sayso.domain.errors import Forbidden, suggest
from sayso.domain.settings import Settings
from sayso.domain.shapes import quoted
from sayso.domain.statuses import ApprovalStatus, CallStatus, Decision, EventType, RunStatus
from sayso.domain.values import JsonObject, new_id
from sayso.domain.verdicts import Policy, Verdict, same_basis
from sayso.policy.decide import BUILT_IN, Rules, decide
from sayso.runs.active import ActiveRun
from sayso.runs.context import CallContext
from sayso.runs.execution import describe, execute
from sayso.runs.ledger import Change
from sayso.runs.stopping import Stopped, unless_stopped
from sayso.store.queries import approvals_of, require
from sayso.store.tables import Approval, Call, Run
from sayso.tools.base import Tool, ToolFailed
from sayso.tools.output import clip
from sayso.tools.toolbox import Toolbox

T = TypeVar("T", bound=Tool[Any])


@dataclass(frozen=True)
class _Judged:
    tool: Tool[Any]
    arguments: object
    verdict: Verdict
    preview: JsonObject | None = None


class Gate:
    def __init__(
        self, toolbox: Toolbox, config: Watched[OperatorConfig], environment: Environment
    ) -> None:
        self.toolbox = toolbox
        self._config = config
        self._environment = environment

    def survey(self, settings: Settings, tools: Iterable[T]) -> list[tuple[T, Verdict]]:
        """Each tool, with the verdict on it as a whole."""
        rules = self._rules(settings)
        return [(tool, decide(tool.subject, rules)) for tool in tools]

    async def settle(self, run: ActiveRun, call: Call) -> None:
        """Give the call a result, or leave the run waiting on a card."""
        if call.status is CallStatus.RUNNING and not self.toolbox.may_repeat(call.tool):
            await run.change(lambda change, _: change.interrupt(_fresh(change, call)))
            return

        context = CallContext(run, call, self._config.current, self._environment)
        try:
            judged = await unless_stopped(self._judge(call, context), run.stop)
        except Stopped:
            raise
        except Exception as error:  # what cannot be judged does not run
            await run.change(partial(_reject, call, describe(error)))
            return

        if await run.change(partial(_admit, call, judged)):
            await execute(judged.tool, judged.arguments, replace(context, shown=judged.preview))

    def _rules(self, settings: Settings) -> Rules:
        # The operator's file is read as it is now, so that a new deny beats a waiting card.
        operator = self._config.current.tool_policies
        return Rules(settings.tool_policies, operator, unreadable=self._config.error is not None)

    async def _judge(self, call: Call, context: CallContext) -> _Judged:
        run = context.run
        tool = await self.toolbox.find(call.tool, in_project=run.workspace is not None)
        if tool is None:
            offered = [definition["name"] for definition in run.prompt.tools]
            raise ToolFailed(f"There is no tool {quoted(call.tool)}.", suggest(call.tool, offered))

        arguments, rules = tool.parse(call.arguments), self._rules(run.settings)
        verdict = decide(tool.subject, rules)
        if verdict.policy is not Policy.DENY:
            try:
                touches = await tool.touches(arguments, context)
                touches = replace(touches, doubts=(*tool.subject.touches.doubts, *touches.doubts))
                verdict = decide(replace(tool.subject, touches=touches), rules)
            except Forbidden as refusal:
                verdict = Verdict(Policy.DENY, str(refusal), BUILT_IN)

        was_asked = call.status is not CallStatus.PENDING
        if verdict.policy is Policy.DENY or (verdict.policy is Policy.AUTO and not was_asked):
            return _Judged(tool, arguments, verdict)
        preview = await tool.preview(arguments, context)
        return _Judged(tool, arguments, verdict, preview.stored() if preview else None)


def _fresh(change: Change, call: Call) -> Call:
    return require(change.session, Call, call.id)


def _reject(call: Call, reason: str, change: Change, _: Run) -> None:
    call, reason = _fresh(change, call), clip(reason, limits.RESULT_CHARS)
    if call.status is CallStatus.RUNNING:  # it ran before a crash, and cannot run again
        change.interrupt(call)
    else:
        change.audit(call, Decision.INVALID, reason)
        change.end_call(call, CallStatus.FAILED, reason)


def _admit(seen: Call, judged: _Judged, change: Change, run: Run) -> bool:
    """Act on the verdict. True means that the call is now `running`, and must be executed."""
    if run.stopped_by:
        raise Stopped
    call, verdict = _fresh(change, seen), judged.verdict
    if verdict.policy is Policy.DENY:
        change.audit(call, Decision.DENY, verdict.reason, source=verdict.source)
        if call.status is CallStatus.RUNNING:
            change.interrupt(call)
        else:
            change.end_call(call, CallStatus.DENIED, f"Denied, and not run: {verdict.reason}")
        return False

    cards = [] if seen.status is CallStatus.PENDING else approvals_of(change.session, call.id)
    if not cards and verdict.policy is Policy.AUTO:
        change.audit(call, Decision.AUTO, verdict.reason, source=verdict.source)
    elif not cards or cards[-1].status is not ApprovalStatus.ALLOWED:
        _ask(change, run, call, judged)
        return False
    elif not same_basis(cards[-1].preview, judged.preview):
        reason = "What this call would do changed after its card was shown."
        change.set_approval(cards[-1], ApprovalStatus.STALE, None)
        change.audit(call, Decision.STALE, reason)
        _ask(change, run, call, replace(judged, verdict=Verdict(Policy.ASK, reason, BUILT_IN)))
        return False

    # Committed before the call starts, and only from the status that was judged: at most once.
    unchanged = col(Call.id) == call.id, col(Call.status) == seen.status
    claim = update(Call).where(*unchanged).values(status=CallStatus.RUNNING)
    if change.session.exec(claim).rowcount != 1:
        raise RuntimeError(f"{call.id} was started by someone else")
    change.emit(EventType.CALL, call.id, CallStatus.RUNNING)
    return True


def _ask(change: Change, run: Run, call: Call, judged: _Judged) -> None:
    if call.status is CallStatus.RUNNING:  # it ran before a crash, which a Decline would belie
        change.interrupt(call)
        return
    id, verdict = new_id("appr"), judged.verdict
    change.audit(call, Decision.ASK, verdict.reason, source=verdict.source)
    change.set_call(call, CallStatus.WAITING)
    change.session.add(
        Approval(
            id=id,
            conversation_id=call.conversation_id,
            run_id=run.id,
            call_id=call.id,
            position=change.emit(EventType.APPROVAL, id, ApprovalStatus.PENDING),
            tool=call.tool,
            arguments=call.arguments,
            status=ApprovalStatus.PENDING,
            reason=verdict.reason,
            preview=judged.preview,
        )
    )
    change.set_run(run, RunStatus.WAITING)
