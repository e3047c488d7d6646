"""The executor, which runs a call that the gate has let through and records its result."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from sqlmodel import Session, col, update

from sayso.agent.active_run import NOBODY_TO_ASK
from sayso.agent.call_context import CallContext
from sayso.agent.cancellation import Stopped, unless_stopped
from sayso.agent.hook_runner import HookRunner
from sayso.agent.instructions import add_nested_instructions
from sayso.agent.prepared_call import PreparedCall
from sayso.agent.recording import Recording, Recordings
from sayso.agent.result_hooks import UNCHECKED_OUTPUT, ResultHooks
from sayso.agent.results import record_stopped
from sayso.agent.review import HeldCall, Reviews, open_review
from sayso.agent.todo_hooks import run_todo_hooks
from sayso.config.hook_events import HookEvent
from sayso.domain.causes import describe_cause
from sayso.domain.errors import SaysoError, StorageFailed
from sayso.domain.modes import Effect
from sayso.domain.questions import Ask
from sayso.domain.statuses import CallStatus, Decision, DeferredTo, QuestionStatus
from sayso.events.feed import LiveOutput
from sayso.policy.footprint import Footprint
from sayso.policy.secret_files import is_guarded_secret, is_shared_by_rule
from sayso.processes.for_model import ModelProcesses
from sayso.processes.records import DID_HARM
from sayso.runs.deferred import defer, deferred_result
from sayso.runs.dispatch import Dispatcher
from sayso.runs.ledger import Transaction
from sayso.store.tables import Call, Run
from sayso.tools.base import Deferred, Result, ToolFailed
from sayso.tools.fs.threads import run_to_completion
from sayso.tools.masking.mask import MaskedStream

log = logging.getLogger(__name__)

_SAVE_OUTPUT_SECONDS = 1
_RECONCILE_SECONDS = 120
_LEFT_IN_PLACE = (
    "That was found after an interruption, and may include your own work, so nothing was undone. "
    "You can still undo the call."
)
_RECONCILED = "Sayso was interrupted while this call was running, and looked afterwards."


def describe_error(error: Exception) -> str:
    """Put the error that a call raised into words for the model."""
    if isinstance(error, SaysoError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return describe_cause(error)
    log.error("A tool failed unexpectedly.", exc_info=error)
    return "The tool failed unexpectedly. The server's log has details."


class Executor:
    """Runs tools, and finishes the calls that were deferred or that a crash has left open."""

    def __init__(
        self,
        hook_runner: HookRunner,
        dispatcher: Dispatcher,
        recordings: Recordings,
        reviews: Reviews,
        processes: ModelProcesses,
    ) -> None:
        self._hook_runner = hook_runner
        self._dispatcher = dispatcher
        self._recordings = recordings
        self._reviews = reviews
        self._processes = processes
        self._result_hooks = ResultHooks(hook_runner)

    async def execute(self, prepared: PreparedCall, context: CallContext) -> None:
        """Run a call that the gate has committed as `running`.

        Raises CannotSave, with nothing run, if the call needs a card after all.
        """
        try:
            recording = await self._recordings.start(context)
        except Stopped:
            await context.run.commit(partial(record_stopped, context.call_id, None, ""))
            return
        async with recording.held():
            await self._run_and_record(prepared, recording, context)

    async def _run_and_record(
        self, prepared: PreparedCall, recording: Recording, context: CallContext
    ) -> None:
        run = context.run
        # Partial output reaches the model after a Stop or a crash, and no hook has seen that.
        may_redact = await self._result_hooks.may_redact(prepared, context.permissions)

        with run.ledger.feed.live_output(
            context.conversation_id, run.row.id, context.call_id
        ) as live:

            def output_so_far() -> str | None:
                output = live.parts.get("output")
                return UNCHECKED_OUTPUT if output and may_redact else output

            outcome = await self._run_unless_stopped(prepared, context, live, output_so_far)
            if context.group:
                await context.group.wait_for_turn()
            if isinstance(outcome, Deferred):
                await run.commit(partial(self._defer, context, outcome))
                return

            record = await recording.finish(context.secrets, may_review=outcome is not None)
            if prepared.tool.effect is Effect.SHELL and prepared.arguments.get("background"):
                run.may_have_processes = True
                if record.harm:
                    await self._processes.stop_started_by(context, DID_HARM)
            note = record.note_without_names if may_redact else record.note
            if outcome is None:
                await run.commit(partial(record_stopped, context.call_id, output_so_far(), note))
                return
            if record.note:
                outcome = replace(outcome, text=f"{outcome.text.rstrip()}\n{record.note}")
            held = HeldCall(outcome, output_so_far(), note)
            if record.harm and await open_review(context, record.harm, held):
                return
            await self._result_hooks.deliver(prepared, outcome, context)

        await add_nested_instructions(prepared.footprint, context)
        if not outcome.is_error:
            await run_todo_hooks(self._hook_runner, prepared, context, "postWrite")
        with contextlib.suppress(ToolFailed):  # The call has ended, so there is nothing to block.
            await self._run_agent_hooks(HookEvent.SUBAGENT_STOP, prepared, context)

    async def _run_unless_stopped(
        self,
        prepared: PreparedCall,
        context: CallContext,
        live: LiveOutput,
        output_so_far: Callable[[], str | None],
    ) -> Result | Deferred | None:
        """Run the tool, and turn any error into a result. Return None if a person stopped it."""
        saving = asyncio.create_task(_keep_saving_output(context, output_so_far))
        try:
            await self._run_agent_hooks(HookEvent.SUBAGENT_START, prepared, context)
            await run_todo_hooks(self._hook_runner, prepared, context, "validation")
            with context.run.ledger.metrics.calls.time():
                return await unless_stopped(_run_tool(prepared, context, live), context.run.stop)
        except Stopped:
            return None
        except Exception as error:
            return Result(context.secrets.mask(describe_error(error)), is_error=True)
        finally:
            saving.cancel()

    async def finish_started_call(self, context: CallContext) -> bool:
        """Finish a call that has already run. Return False if it must go through the gate."""
        if context.is_first_pass:
            return False
        call = context.call
        was_running = call.status is CallStatus.RUNNING
        if not was_running and await self._reviews.finish(context):
            await self._result_hooks.resume(context)
            return True
        if was_running and await self._result_hooks.resume(context):
            return True
        if call.deferred_to in (DeferredTo.JOB, DeferredTo.CLIENT):
            await self._collect(context)
            return True
        if was_running and "checkpoint" in (call.intent or {}):
            await self._recover_command(context)
            return True
        if was_running and not context.permissions.toolbox.may_repeat(call.tool):
            await _recover(context)
            return True
        return False

    async def _recover_command(self, context: CallContext) -> None:
        """Record what a command changed before a crash cut it off, and end or review its call."""
        recording = await self._recordings.reopen(context.call, context.permissions)
        async with recording.held():
            record = await recording.finish(context.secrets)
            may_redact = any(hook.may_redact for hook in context.permissions.hooks)
            note = record.note_without_names if may_redact else record.note
            held = HeldCall(None, context.call.printed, note)
            if record.harm and context.has_nobody_to_ask:
                # The user may have worked here since the crash, so only they can choose to undo.
                await context.run.notify(f"{record.harm.summary} {_LEFT_IN_PLACE}")
            elif record.harm and await open_review(context, record.harm, held):
                return
            await context.run.commit(lambda tx, _: tx.interrupt(tx.call(context.call_id), note))

    async def _collect(self, context: CallContext) -> None:
        """Give a deferred call the result that its job or its client has come to."""
        call = context.call
        tool = context.permissions.toolbox.find_for_started_call(call.tool)
        assert tool, "Only built-in tools and clients' tools defer a call to anyone but a person."
        policy_input = replace(tool.policy_input, arguments=call.arguments)
        prepared = PreparedCall(tool, call.tool_use_id, call.arguments, None, policy_input)
        result = await context.database.read(partial(deferred_result, call))
        if call.deferred_to is DeferredTo.CLIENT:  # A job's own calls have been masked already.
            secrets = await context.permissions.find_secrets()
            result = replace(result, text=await asyncio.to_thread(secrets.mask, result.text))
        await self._result_hooks.deliver(prepared, result, context)

    async def _run_agent_hooks(
        self, event: HookEvent, prepared: PreparedCall, context: CallContext
    ) -> None:
        """If the call runs an outside agent, run this event's hooks, and raise if they object."""
        if lane := prepared.footprint.agent:
            fields = {"agent_id": context.call_id, "agent_type": lane}
            outcome = await self._hook_runner.run_hooks(
                context.run, context.permissions, event, lane, fields
            )
            if objection := outcome.block or outcome.halt:
                raise ToolFailed(objection)

    def _defer(self, context: CallContext, outcome: Deferred, tx: Transaction, run: Run) -> None:
        """Leave the call waiting for its answer, its job or its client, if the run can wait."""
        call = tx.call(context.call_id)
        if context.has_held_question:
            tx.close_questions(call, QuestionStatus.CANCELLED)

        if run.stopped_by:
            record_stopped(call.id, None, "", tx, run)
        elif isinstance(outcome, Ask) and context.run.has_nobody_to_ask:
            tx.audit(call, Decision.DENY, NOBODY_TO_ASK)
            tx.end_call(call, CallStatus.DENIED, NOBODY_TO_ASK)
        else:
            context.deferred_to = defer(outcome, call, self._dispatcher, tx, run)
            context.run.waits_for_job = context.deferred_to is DeferredTo.JOB


async def _run_tool(
    prepared: PreparedCall, context: CallContext, live: LiveOutput
) -> Result | Deferred:
    """Run the tool, with the project's credentials masked in its output and its result."""
    tool = prepared.tool
    if tool.effect is not Effect.NONE:
        context.secrets = await context.permissions.find_secrets()
    context.output = MaskedStream(context.secrets, partial(live.add, "output"))

    outcome = await tool.run(prepared.parsed, context)

    if tool.effect is Effect.NONE or not isinstance(outcome, Result):
        return outcome
    if _reads_allowed_secret(prepared.footprint, context):
        return outcome
    # The work is done, so from here on a Stop must not lose the result.
    if tool.effect not in (Effect.READ, Effect.EDIT, Effect.FETCH):  # It may have made a secret.
        context.secrets |= await run_to_completion(context.permissions.find_secrets())
    masked = await run_to_completion(asyncio.to_thread(context.secrets.mask, outcome.text))
    return replace(outcome, text=masked)


def _reads_allowed_secret(footprint: Footprint, context: CallContext) -> bool:
    """Whether the call reads a secret file that a person or a rule has let the model see."""
    if not footprint.shows_content:
        return False
    [file] = footprint.parts[0].reads
    if is_guarded_secret(file, context.rules):
        return not context.is_first_pass  # It has been on a card.
    return is_shared_by_rule(file, context.rules)


async def _keep_saving_output(context: CallContext, output: Callable[[], str | None]) -> None:
    """Save a running call's output every second. After a crash it shows what the call did."""

    def save(printed: str | None, session: Session) -> None:
        still_running = col(Call.id) == context.call_id, col(Call.status) == CallStatus.RUNNING
        session.exec(update(Call).where(*still_running).values(printed=printed))

    saved = None
    while True:
        await asyncio.sleep(_SAVE_OUTPUT_SECONDS)
        printed = output()
        if printed != saved:
            with contextlib.suppress(StorageFailed):
                await context.database.write(partial(save, printed), exclusive=False)
                saved = printed


async def _recover(context: CallContext) -> None:
    """End a call that a crash cut off, with its real outcome if the tool can find that out."""
    result = await _reconcile(context)

    def end(tx: Transaction, _: Run) -> None:
        call = tx.call(context.call_id)
        if result is None:
            tx.interrupt(call)
            return
        text = f"{_RECONCILED} {result.text}"
        tx.audit(call, Decision.INTERRUPTED, text)
        tx.end_call(call, CallStatus.FAILED if result.is_error else CallStatus.SUCCEEDED, text)

    await context.run.commit(end)


async def _reconcile(context: CallContext) -> Result | None:
    call = context.call
    tool = context.permissions.toolbox.built_in.get(call.tool)
    if tool is None or not tool.declares_intent or call.intent is None:
        return None
    if not call.intent:
        return Result("It had not yet changed anything.", is_error=True)
    try:
        work = tool.reconcile(tool.parse(call.arguments), call.intent, context)
        return await unless_stopped(asyncio.wait_for(work, _RECONCILE_SECONDS), context.run.stop)
    except (Stopped, TimeoutError):
        return None
    except Exception as error:
        log.warning("What came of %s could not be seen: %s", call.id, describe_error(error))
        return None
