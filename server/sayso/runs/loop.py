"""The run loop. Starting, resuming and recovering are all a call to `advance`."""

import asyncio
import logging

from sayso.config.operator import OperatorConfig
from sayso.config.watched import Watched
from sayso.domain.errors import RunFailed, StorageFailed
from sayso.domain.statuses import RunStatus
from sayso.domain.values import counted
from sayso.runs.active import ActiveRun
from sayso.runs.gate import Gate
from sayso.runs.replies import Replies
from sayso.runs.starting import Starter
from sayso.runs.stopping import Stopped

log = logging.getLogger(__name__)


class Loop:
    def __init__(
        self, starter: Starter, gate: Gate, replies: Replies, config: Watched[OperatorConfig]
    ) -> None:
        self._starter = starter
        self._gate = gate
        self._replies = replies
        self._config = config

    async def advance(self, conversation_id: str, stop: asyncio.Event) -> None:
        """Go on until the conversation is idle or waits on a person."""
        while run := await self._starter.take_up(conversation_id, stop):
            try:
                await self._drive(run)
            except Stopped:
                await run.cancel()
            except RunFailed as error:
                await run.fail(error)
            except StorageFailed:
                raise  # nothing can be recorded now; the dispatcher tries again
            except Exception:
                log.exception("%s failed unexpectedly.", run.row.id)
                problem, help = "Sayso failed unexpectedly.", "see the server's log, then retry"
                await run.fail(RunFailed(problem, help, code="internal_error"))

    async def _drive(self, run: ActiveRun) -> None:
        while run.row.status is RunStatus.RUNNING:
            if run.row.stopped_by:
                await run.cancel()
            elif run.open_calls:
                await self._gate.settle(run, run.open_calls.popleft())
            elif run.row.steps < self._config.current.limits.steps:
                await self._replies.add_next(run)
            else:
                problem = f"The run reached its limit of {counted(run.row.steps, 'step')}."
                help = "retry to carry on, or raise limits.steps in sayso.yaml"
                raise RunFailed(problem, help, code="step_limit")
