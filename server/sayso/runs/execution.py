"""Runs a call that the gate has let through, and gives it its result."""

import asyncio
import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

from sqlmodel import Session, col, update

from sayso.config.environment import Environment
from sayso.config.operator import OperatorConfig
from sayso.domain import limits
from sayso.domain.errors import SaysoError, StorageFailed
from sayso.domain.statuses import CallStatus, Decision
from sayso.domain.values import JsonObject, storable
from sayso.domain.verdicts import Preview
from sayso.events.feed import Draft
from sayso.runs.active import ActiveRun
from sayso.runs.ledger import Change
from sayso.runs.stopping import Stopped, unless_stopped
from sayso.store.queries import approvals_of, require
from sayso.store.tables import Call, Run
from sayso.tools.base import Result, Tool, ToolFailed
from sayso.tools.output import clip
from sayso.tools.workspace import Workspace

log = logging.getLogger(__name__)

_SAVE_OUTPUT_SECONDS = 1
_NOTED_CHARS = limits.RESULT_CHARS - limits.NOTE_CHARS
_STOPPED = "The user stopped this call while it was running. It may have done part of its work."


@dataclass
class CallContext:
    run: ActiveRun
    config: OperatorConfig
    environment: Environment
    draft: Draft | None = None
    shown: JsonObject | None = None
    """The preview on the card that allowed this call."""

    @property
    def workspace(self) -> Workspace:
        if self.run.workspace is None:
            raise ToolFailed("This conversation has no project.")
        return self.run.workspace

    def print(self, text: str) -> None:
        if self.draft:
            self.draft.add("output", storable(text))

    def confirm(self, preview: Preview) -> None:
        if self.shown is not None and self.shown != preview.stored():
            problem = "What this call would do changed just as it was allowed, so nothing was done."
            raise ToolFailed(problem, "make the call again")


def describe(error: Exception) -> str:
    """Words for the model about a call that raised."""
    if isinstance(error, SaysoError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    log.error("A tool failed unexpectedly.", exc_info=error)
    return f"The tool failed unexpectedly ({type(error).__name__}). The server's log has details."


async def execute(call: Call, tool: Tool[Any], arguments: object, context: CallContext) -> None:
    run = context.run
    with run.ledger.feed.draft(call.conversation_id, call.run_id, call.id) as draft:
        context.draft = draft
        saving = asyncio.create_task(_keep_saving(run, draft))
        try:
            result = await unless_stopped(tool.run(arguments, context), run.stop)
        except Stopped:
            await run.change(partial(_record_stopped, call.id, draft.parts.get("output")))
            return
        except Exception as error:
            result = Result(describe(error), is_error=True)
        finally:
            saving.cancel()
        await run.change(partial(_record, call, result))


def _record(seen: Call, result: Result, change: Change, _: Run) -> None:
    status = CallStatus.FAILED if result.is_error else CallStatus.SUCCEEDED
    text = clip(result.text, limits.RESULT_CHARS) if result.text.strip() else "[No output.]"
    if seen.status is CallStatus.WAITING and (
        note := approvals_of(change.session, seen.id)[-1].note
    ):
        text = f"The user allowed this call, with a note: {note}\n\n{clip(text, _NOTED_CHARS)}"
    change.end_call(require(change.session, Call, seen.id), status, text)


def _record_stopped(call_id: str, printed: str | None, change: Change, run: Run) -> None:
    call = require(change.session, Call, call_id)
    output = f"\n\nIts last output was:\n{printed}" if printed else ""
    change.audit(call, Decision.CANCELLED, _STOPPED, actor=run.stopped_by)
    change.end_call(call, CallStatus.CANCELLED, _STOPPED + output)


async def _keep_saving(run: ActiveRun, draft: Draft) -> None:
    """After a crash, what a call had printed is the best clue to what it did."""

    def save(printed: str | None, session: Session) -> None:
        still_running = col(Call.id) == draft.subject_id, col(Call.status) == CallStatus.RUNNING
        session.exec(update(Call).where(*still_running).values(printed=printed))

    saved = None
    while True:
        await asyncio.sleep(_SAVE_OUTPUT_SECONDS)
        if (printed := draft.parts.get("output")) != saved:
            try:
                await run.ledger.database.write(partial(save, printed))
            except StorageFailed:
                continue
            saved = printed
