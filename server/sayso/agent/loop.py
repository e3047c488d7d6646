"""The run loop. Starting, resuming and recovering a run are all a call to `Loop.advance`."""

import asyncio
import logging

from sayso.agent.active_run import ActiveRun
from sayso.agent.budget_step import BudgetStep
from sayso.agent.cancellation import Stopped
from sayso.agent.finish import RunFinisher
from sayso.agent.gate import Gate
from sayso.agent.model_step import ModelStep
from sayso.agent.process_step import ProcessStep
from sayso.agent.start import RunStarter
from sayso.agent.steering import Steering
from sayso.agent.step_hooks import StepHooks
from sayso.config.operator import OperatorConfig
from sayso.config.watched import WatchedFile
from sayso.domain.errors import RunFailed, StorageFailed
from sayso.domain.statuses import RunStatus

log = logging.getLogger(__name__)


class Loop:
    """Advances a conversation's runs, by turns asking the model and processing its calls."""

    def __init__(
        self,
        starter: RunStarter,
        model_step: ModelStep,
        gate: Gate,
        steering: Steering,
        process_step: ProcessStep,
        budget_step: BudgetStep,
        step_hooks: StepHooks,
        finisher: RunFinisher,
        config: WatchedFile[OperatorConfig],
    ) -> None:
        self._starter = starter
        self._model_step = model_step
        self._gate = gate
        self._steering = steering
        self._process_step = process_step
        self._budget_step = budget_step
        self._step_hooks = step_hooks
        self._finisher = finisher
        self._config = config
        self.is_draining = False
        """Once set, each run is left before its next step, for another worker to resume."""

    async def advance(self, conversation_id: str, stop: asyncio.Event) -> None:
        """Go on until the conversation is idle, or waits for a person or a job.

        The dispatcher calls this after a message, an answer to a card, a Stop or a restart.
        """
        while run := await self._starter.next_run(conversation_id, stop):
            try:
                while run.row.status is RunStatus.RUNNING and not run.waits_for_job:
                    await self._step(run)
            except Stopped:
                await self._finisher.cancel(run)
            except RunFailed as error:
                await self._finisher.fail(run, error)
            except StorageFailed:
                raise  # Nothing can be recorded now, so the dispatcher tries again later.
            except Exception:
                log.exception("%s failed unexpectedly.", run.row.id)
                help = "see the server's log, then retry"
                failure = RunFailed("Sayso failed unexpectedly.", help, code="internal_error")
                await self._finisher.fail(run, failure)
            if run.row.status is RunStatus.FAILED:
                await self._step_hooks.after_failure(run)
        await self._finisher.end_headless_session(conversation_id)
        await self._finisher.wake_parent(conversation_id)

    async def _step(self, run: ActiveRun) -> None:
        if run.row.stopped_by:
            raise Stopped
        if run.halt_reason:
            raise RunFailed(run.halt_reason, code="blocked_by_hook")
        # The count of cut-off replies is only in memory, so a run that has one is not handed over.
        if self.is_draining and not run.cut_offs:
            raise asyncio.CancelledError

        if await self._process_step.take(run):
            return
        if run.can_be_steered:
            await self._steering.deliver(run)
        elif run.open_calls:  # This includes a call whose card has just been answered.
            await self._gate.process_next_calls(run)
            if run.has_other_jobs and not run.halt_reason:
                run.waits_for_job = True  # `next_run` sees from the rows which call can go on.
        elif run.row.is_ending:
            await self._finisher.run_stop_hooks(run)
        else:
            await self._ask_model(run)

    async def _ask_model(self, run: ActiveRun) -> None:
        """Get the next reply or a summary, unless the budget or a hook takes this step."""
        if await self._budget_step.take(run):
            return
        if run.row.only_compacts:
            await self._model_step.compact(run)
            return
        if await self._step_hooks.before_request(run):
            return

        run.check_step_limit(self._config.current.limits.steps)
        await self._model_step.add_reply(run)
        await self._step_hooks.after_reply(run)
