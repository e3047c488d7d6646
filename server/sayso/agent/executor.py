"""Runs a call that the gate has let through, and gives it its result."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from sqlmodel import Session, col, update

from sayso.agent.active_run import ActiveRun
from sayso.agent.advice import NOBODY_TO_ASK
from sayso.agent.call_context import CallContext
from sayso.agent.cancellation import Stopped, unless_stopped
from sayso.agent.hook_runner import HookRunner, PreparedCall
from sayso.agent.result_hooks import UNCHECKED_OUTPUT, ResultHooks
from sayso.config.hooks import HookEvent
from sayso.domain import limits
from sayso.domain.errors import SaysoError, StorageFailed
from sayso.domain.modes import Effect, Mode, find_mode
from sayso.domain.questions import Ask
from sayso.domain.statuses import CallStatus, Decision, QuestionStatus
from sayso.domain.values import JsonObject, new_id, storable
from sayso.events.feed import LiveOutput
from sayso.permissions.context import Case
from sayso.policy.footprint import Footprint
from sayso.policy.secret_files import is_guarded_secret, is_shared_by_rule
from sayso.runs.dispatch import Dispatcher
from sayso.runs.jobs import result_of_job, start_job
from sayso.runs.ledger import LAST_OUTPUT, Transaction
from sayso.runs.questions import add_question
from sayso.runs.revising import revise
from sayso.store.queries import approvals_of, require
from sayso.store.tables import Blob, Call, Run
from sayso.tools.base import Job, Result, ToolFailed
from sayso.tools.blobs import TEXT, abridged
from sayso.tools.fs.threads import to_the_end
from sayso.tools.masking.mask import MaskedStream
from sayso.tools.output import clip

log = logging.getLogger(__name__)

_SAVE_OUTPUT_SECONDS = 1
_STOPPED = "The user stopped this call while it was running. It may have done part of its work."


def describe_error(error: Exception) -> str:
    """Words for the model about a call that raised."""
    if isinstance(error, SaysoError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    log.error("A tool failed unexpectedly.", exc_info=error)
    return f"The tool failed unexpectedly ({type(error).__name__}). The server's log has details."


class Executor:
    def __init__(self, hook_runner: HookRunner, dispatcher: Dispatcher) -> None:
        self._hook_runner = hook_runner
        self._dispatcher = dispatcher
        self._result_hooks = ResultHooks(hook_runner)

    async def execute(self, matter: PreparedCall, context: CallContext) -> None:
        run, call, agent = context.run, context.call, matter.case.policy_input.footprint.agent
        # Partial output reaches the model after a Stop or a crash, and no hook has seen that.
        may_redact = await self._result_hooks.may_redact(matter, context.permissions)

        with run.ledger.feed.draft(call.conversation_id, call.run_id, call.id) as draft:

            def printed() -> str | None:
                output = draft.parts.get("output")
                return UNCHECKED_OUTPUT if output and may_redact else output

            saving = asyncio.create_task(_keep_saving(run, call.id, printed))
            try:
                await self._hear_of_agent(HookEvent.SUBAGENT_START, agent, context)
                running = _run_masked(matter, context, draft)
                with run.ledger.metrics.calls.time():
                    outcome = await unless_stopped(running, run.stop)
            except Stopped:
                await run.commit(partial(_record_stopped, call.id, printed()))
                return
            except Exception as error:
                outcome = Result(context.secrets.mask(describe_error(error)), is_error=True)
            finally:
                saving.cancel()

            record = partial(self._record, context)
            if isinstance(outcome, Result):
                await self._result_hooks.deliver(matter, outcome, context, record)
            else:
                await run.commit(partial(record, outcome))

        if isinstance(outcome, Result):
            with contextlib.suppress(ToolFailed):  # it has ended, so there is nothing to block
                await self._hear_of_agent(HookEvent.SUBAGENT_STOP, agent, context)

    async def resume(self, context: CallContext) -> bool:
        """Deliver a result that a crash left waiting for its hooks. False if there is none."""
        return await self._result_hooks.resume(context, partial(self._record, context))

    async def collect(self, context: CallContext) -> None:
        """Give a call the result of its job, which has ended."""
        call, tool = context.call, context.permissions.toolbox.built_in[context.call.tool]
        result = await context.database.read(lambda session: result_of_job(session, call))
        case = Case(replace(tool.policy_input, arguments=call.arguments))
        matter = PreparedCall(tool, call.tool_use_id, call.arguments, case)
        await self._result_hooks.deliver(matter, result, context, partial(self._record, context))

    async def _hear_of_agent(
        self, event: HookEvent, lane: str | None, context: CallContext
    ) -> None:
        if lane:
            facts = {"agent_id": context.call_id, "agent_type": lane}
            heard = await self._hook_runner.run_hooks(
                context.run, context.permissions, event, lane, facts
            )
            if why := heard.block or heard.halt:
                raise ToolFailed(why)

    def _record(
        self, context: CallContext, outcome: Result | Ask | Job, tx: Transaction, run: Run
    ) -> None:
        call = require(tx.session, Call, context.call_id)
        if context.has_held:
            tx.close_questions(call, QuestionStatus.CANCELLED)

        if isinstance(outcome, Result):
            _record_result(context, outcome, call, tx, run)
        elif run.stopped_by:
            _record_stopped(call.id, None, tx, run)
        elif isinstance(outcome, Job):
            start_job(outcome, call, self._dispatcher, tx, run)
            context.run.is_parked = True
        elif context.run.has_nobody_to_ask:
            tx.audit(call, Decision.DENY, NOBODY_TO_ASK)
            tx.end_call(call, CallStatus.DENIED, NOBODY_TO_ASK)
        else:
            tx.set_call(call, CallStatus.WAITING)
            add_question(tx, call, outcome)
            context.asks = True


async def _run_masked(
    matter: PreparedCall, context: CallContext, draft: LiveOutput
) -> Result | Ask | Job:
    """Run the tool, with the project's credentials masked in its output and its result."""
    tool = matter.tool
    if tool.effect is not Effect.NONE:
        context.secrets = await context.permissions.find_secrets()
    context.output = MaskedStream(context.secrets, partial(draft.add, "output"))
    outcome = await tool.run(tool.parse(matter.written), context)

    if tool.effect is Effect.NONE or not isinstance(outcome, Result):
        return outcome
    if _is_allowed_secret(matter.case.policy_input.footprint, context):
        return outcome
    if tool.effect not in (Effect.READ, Effect.EDIT, Effect.FETCH):
        # It may have made a credential, and the work is done, so Stop must not lose the result.
        context.secrets |= await to_the_end(context.permissions.find_secrets())
    masked = await to_the_end(asyncio.to_thread(context.secrets.mask, outcome.text))
    return replace(outcome, text=masked)


def _is_allowed_secret(footprint: Footprint, context: CallContext) -> bool:
    """Whether the call reads a secret file that a person or a rule has let the model see."""
    if not footprint.shows_content:
        return False
    [file] = footprint.parts[0].reads
    if is_guarded_secret(file, context.rules):
        return context.call.status is not CallStatus.PENDING
    return is_shared_by_rule(file, context.rules)


def _record_result(
    context: CallContext, outcome: Result, call: Call, tx: Transaction, run: Run
) -> None:
    was_asked = context.call.status is not CallStatus.PENDING
    cards = approvals_of(tx.session, call.id) if was_asked else []
    note = cards[-1].note if cards else None
    preface = f"The user allowed this call, with a note: {note}\n\n" if note else ""
    room = min(
        outcome.most_chars, limits.RESULT_CHARS - len(preface) - call.is_changed * limits.NOTE_CHARS
    )

    text = (
        storable(clip(outcome.text, limits.BLOB_CHARS)) if outcome.text.strip() else "[No output.]"
    )
    if len(text) > room:
        call.blob_id = _keep(tx, TEXT, text)
        text = abridged(text, call.blob_id, room)
    call.image_ids = [_keep(tx, image.media_type, image.base64) for image in outcome.images]
    status = CallStatus.FAILED if outcome.is_error else CallStatus.SUCCEEDED
    tx.end_call(call, status, preface + text)
    if outcome.ends_plan:
        _end_plan(context, tx, run, cards[-1].answered_by if cards else None)


def _end_plan(context: CallContext, tx: Transaction, run: Run, actor: str | None) -> None:
    """Go back to the configured mode, or to the standard one if that is the plan mode too."""
    configured = context.rules.configured_mode

    def without_plan(settings: JsonObject) -> JsonObject:
        if (find_mode(settings.get("mode")) or configured) is not Mode.PLAN:
            return settings
        others = {key: value for key, value in settings.items() if key != "mode"}
        return others | {"mode": Mode.STANDARD.value} if configured is Mode.PLAN else others

    run.settings = without_plan(run.settings)
    revise(tx, {"settings": without_plan(tx.conversation.settings)}, actor)


def _keep(tx: Transaction, media_type: str, content: str) -> str:
    id, owner = new_id("blob"), tx.conversation.id
    tx.session.add(Blob(id=id, conversation_id=owner, media_type=media_type, content=content))
    return id


def _record_stopped(call_id: str, printed: str | None, tx: Transaction, run: Run) -> None:
    call = require(tx.session, Call, call_id)
    output = LAST_OUTPUT + printed if printed else ""
    tx.close_questions(call, QuestionStatus.CANCELLED, run.stopped_by)
    tx.audit(call, Decision.CANCELLED, _STOPPED, actor=run.stopped_by)
    tx.end_call(call, CallStatus.CANCELLED, _STOPPED + output)


async def _keep_saving(run: ActiveRun, call_id: str, output: Callable[[], str | None]) -> None:
    """After a crash, what a call had printed is the best clue to what it did."""

    def save(printed: str | None, session: Session) -> None:
        still_running = col(Call.id) == call_id, col(Call.status) == CallStatus.RUNNING
        session.exec(update(Call).where(*still_running).values(printed=printed))

    saved = None
    while True:
        await asyncio.sleep(_SAVE_OUTPUT_SECONDS)
        if (printed := output()) != saved:
            try:
                await run.ledger.database.write(partial(save, printed), alone=False)
            except StorageFailed:
                continue
            saved = printed
