"""A run in memory, while the loop advances it. All of it can be rebuilt from the database."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TypeVar

from sqlalchemy import bindparam
from sqlmodel import Session, func, select

from sayso.agent.history import History
from sayso.domain.errors import NotFound, RunFailed, SaysoError, StorageFailed
from sayso.domain.settings import Headless
from sayso.domain.shapes import quoted
from sayso.domain.statuses import CallStatus, RunStatus
from sayso.domain.values import new_id, pluralize, storable
from sayso.model.protocol import UnusableModel
from sayso.permissions.context import PermissionContext
from sayso.runs.ledger import Ledger, Transaction
from sayso.runs.situation import Facts
from sayso.store.queries import IS_NO_BUDGET_CALL, require
from sayso.store.retrying import retry_until_stored
from sayso.store.tables import Call, Conversation, Prompt, Run
from sayso.tools.customization.nested import NestedSearch

T = TypeVar("T")

NOBODY_TO_ASK = "This run has nobody to ask, so what would ask is denied."
_RUN = select(Run, Conversation).join(Conversation).where(Run.id == bindparam("id"))


@dataclass
class ActiveRun:
    """The run that the loop is working on, with its history and its open calls."""

    ledger: Ledger
    row: Run
    prompt: Prompt
    history: History
    open_calls: deque[Call]
    stop: asyncio.Event
    cut_offs: int = 0
    """How many replies in a row were cut off."""
    cannot_make_room: bool = False
    """Whether a summary has failed or would not help, so that none is tried in advance."""
    waits_for_job: bool = False
    has_other_jobs: bool = False
    """Whether jobs are open besides the one call in `open_calls`."""
    has_steering: bool = False
    """Whether a steering message was pending at the last commit."""
    may_have_processes: bool = True
    """False once it is known that no background process needs the loop's attention."""
    may_have_budget: bool = True
    """False while it is known that the conversation is no job, and has no budget of its own."""
    max_turns: int | None = None
    """The step limit of a job's agent definition."""
    lacks_usage: bool = False
    """Whether the last reply came without token counts."""
    nested_search: NestedSearch = field(default_factory=NestedSearch)
    hooked_step: int | None = None
    """The count of steps at which the hooks before a model request last had their turn."""
    halt_reason: str | None = None
    """Why a hook has told the run to end."""
    permissions: PermissionContext | None = None
    """Those that were loaded last. They serve to tell the model its mode, and decide nothing."""
    told_facts: Facts | None = None
    """What the prompt and the history say of where the model is. None until they have been read."""

    @cached_property
    def headless(self) -> Headless:
        """The run's own limits. A run that a person started has none, and waits at its cards."""
        stored = self.row.headless or {"on_ask": "wait"}
        return Headless(**{name: stored[name] for name in Headless.model_fields if name in stored})

    @property
    def has_nobody_to_ask(self) -> bool:
        return self.headless.on_ask == "deny"

    @property
    def can_be_steered(self) -> bool:
        """Whether a steering message is pending, and no open call must come before it."""
        if not self.has_steering or self.row.only_compacts or self.has_other_jobs:
            return False
        return all(yields_to_steering(call, self.row) for call in self.open_calls)

    def follow(self, conversation: Conversation) -> None:
        """Remember what the loop needs of the conversation's row, to save a query in each step."""
        self.has_steering = conversation.has_steering
        self.max_turns = (conversation.definition or {}).get("max_turns")
        self.may_have_budget = bool(conversation.parent_id or conversation.settings.get("budget"))

    def check_step_limit(self, configured: int) -> None:
        """Raise if the run may ask the model no more."""
        steps = self.row.steps
        if steps >= min(
            configured, self.headless.max_turns or configured, self.max_turns or configured
        ):
            problem = f"The run reached its limit of {pluralize(steps, 'step')}."
            help = "retry to carry on, or raise limits.steps in sayso.yaml"
            raise RunFailed(problem, help if steps >= configured else None, code="step_limit")

    async def check_call_limit(self, call: Call) -> None:
        """Raise if this call is one more than the run may make."""
        limit = self.headless.max_tool_calls
        if limit is None:
            return
        earlier = select(func.count()).where(
            Call.run_id == self.row.id,
            Call.position < call.position,
            IS_NO_BUDGET_CALL,
        )
        if await self.ledger.database.read(lambda session: session.exec(earlier).one()) >= limit:
            problem = f"The run reached its limit of {pluralize(limit, 'tool call')}."
            raise RunFailed(problem, code="tool_call_limit")

    async def notify(self, notice: str) -> None:
        await self.commit(lambda tx, row: tx.notify(row, notice))

    async def commit(self, work: Callable[[Transaction, Run], T]) -> T:
        """Run `work` in a transaction, and update this object from the rows that it leaves.

        If the database fails, this tries again for as long as it takes.
        """
        database = self.ledger.database
        results = []
        stamp = new_id("stamp") if database.is_shared else None

        def apply(row: Run, tx: Transaction) -> None:
            # Over a network a commit can succeed though its response is lost. The stamp shows
            # that, so that a retry does not do the work twice.
            if stamp is None or row.stamp != stamp:
                status = row.status
                row.stopped_by = row.stopped_by or self.ledger.unsaved_stops.get(row.id)
                if stamp:
                    row.stamp = stamp
                results.append((work(tx, row), tx))
                tx.is_mid_run = row.status is status

        def transact(session: Session) -> Run:
            if database.is_shared:  # On SQLite a writer has already locked everything.
                require(session, Conversation, self.row.conversation_id, lock=True)
            found = session.exec(_RUN, params={"id": self.row.id}).first()
            if found is None:
                raise NotFound(f"There is no run {quoted(self.row.id)}.")
            row, conversation = found
            self.ledger.within(session, conversation, partial(apply, row))
            return row

        def warn(error: StorageFailed) -> None:
            is_stopped = self.stop.is_set()
            self.ledger.warn_unsaved(
                self.row.conversation_id, self.row.id, error, is_stopped=is_stopped
            )

        self.row = await retry_until_stored(lambda: database.write(transact, exclusive=False), warn)
        result, tx = results[-1]
        self.history.follow(tx)
        self.follow(tx.conversation)
        if self.row.stopped_by:
            self.ledger.unsaved_stops.pop(self.row.id, None)
        return result

    async def cancel(self) -> None:
        await self.commit(lambda tx, row: tx.end_run(row, RunStatus.CANCELLED))

    async def fail(self, error: SaysoError) -> None:
        await self.commit(lambda tx, row: fail_run(tx, row, error))


def yields_to_steering(call: Call, run: Run) -> bool:
    """Whether the model made the call, and it has not started.

    A call from before the run's first step is a worktree's set-up command, which is never skipped.
    """
    return call.status is CallStatus.PENDING and run.steps > 0


def fail_run(tx: Transaction, run: Run, error: SaysoError) -> None:
    conversation = tx.conversation
    # A job's model comes from its lane or its parent, and nobody chose it for the job itself.
    own_model = None if conversation.parent_id else conversation.model
    if isinstance(error, UnusableModel) and error.model == own_model:
        error = error.set_in("in this conversation's Settings")
    run.error, run.error_code = storable(str(error)), error.code
    tx.end_run(run, RunStatus.FAILED)
