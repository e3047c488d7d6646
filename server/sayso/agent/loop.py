"""The run loop. Starting, resuming and recovering are all a call to `advance`."""

import asyncio
import logging

from sayso.agent.active_run import ActiveRun
from sayso.agent.cancellation import Stopped
from sayso.agent.ending import RunFinisher
from sayso.agent.gate import Gate
from sayso.agent.model_step import ModelStep
from sayso.agent.start import RunStarter
from sayso.config.operator import OperatorConfig
from sayso.config.watched import Watched
from sayso.domain.errors import RunFailed, StorageFailed
from sayso.domain.statuses import RunStatus

log = logging.getLogger(__name__)


class Loop:
    def __init__(
        self,
        starter: RunStarter,
        gate: Gate,
        replies: ModelStep,
        endings: RunFinisher,
        config: Watched[OperatorConfig],
    ) -> None:
        self._starter = starter
        self._gate = gate
        self._replies = replies
        self._endings = endings
        self._config = config
        self.is_leaving = False
        """Once set, each run is cancelled before its next step, for another worker to take up."""

    async def advance(self, conversation_id: str, stop: asyncio.Event) -> None:
        """Go on until the conversation is idle, or waits on a person or a job."""
        while run := await self._starter.next_run(conversation_id, stop):
            try:
                await self._drive(run)
            except Stopped:
                await self._endings.cancel(run)
            except RunFailed as error:
                await run.fail(error)
            except StorageFailed:
                raise  # nothing can be recorded now; the dispatcher tries again
            except Exception:
                log.exception("%s failed unexpectedly.", run.row.id)
                problem, help = "Sayso failed unexpectedly.", "see the server's log, then retry"
                await run.fail(RunFailed(problem, help, code="internal_error"))
        await self._endings.end_headless_session(conversation_id)
        await self._endings.wake_parent(conversation_id)

    async def _drive(self, run: ActiveRun) -> None:
        while run.row.status is RunStatus.RUNNING and not run.is_parked:
            if run.row.stopped_by:
                await self._endings.cancel(run)
            elif self.is_leaving and not (run.halt or run.cut_offs):
                raise asyncio.CancelledError
            elif run.halt:
                raise RunFailed(run.halt, code="blocked_by_hook")
            elif run.open_calls:
                await self._endings.check_calls(run, run.open_calls[0])
                await self._gate.settle(run, run.open_calls.popleft())
            elif run.row.only_compacts:
                await self._replies.compact(run)
            elif run.row.is_ending:
                await self._endings.hear_stop_hooks(run)
            else:
                self._endings.check_steps(run, self._config.current.limits.steps)
                await self._replies.add_next(run)
