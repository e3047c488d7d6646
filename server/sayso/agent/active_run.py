"""A run while it is being advanced. All of it can be rebuilt from the rows."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

from sqlmodel import Session

from sayso.agent.history import History
from sayso.domain.errors import SaysoError, StorageFailed
from sayso.domain.settings import Headless, Settings
from sayso.domain.statuses import RunStatus
from sayso.domain.values import new_id, storable
from sayso.runs.ledger import Ledger, Transaction
from sayso.store.queries import require
from sayso.store.tables import Call, Conversation, Prompt, Run

T = TypeVar("T")
log = logging.getLogger(__name__)

_STORAGE_PAUSE_SECONDS = 2


@dataclass
class ActiveRun:
    ledger: Ledger
    row: Run
    prompt: Prompt
    history: History
    open_calls: deque[Call]
    stop: asyncio.Event
    cut_offs: int = 0
    """How many replies in a row were cut off."""
    cannot_make_room: bool = False
    is_parked: bool = False
    """It waits on a job, and is only rows until that ends."""
    halt: str | None = None
    """Why a hook has told it to end."""

    @cached_property
    def headless(self) -> Headless:
        """A run that a person has started waits for them, and has no limits of its own."""
        stored = self.row.headless or {"on_ask": "wait"}
        return Headless(**{name: stored[name] for name in Headless.model_fields if name in stored})

    @property
    def has_nobody_to_ask(self) -> bool:
        return self.headless.on_ask == "deny"

    async def notify(self, notice: str) -> None:
        await self.commit(lambda tx, row: tx.notify(row, notice))

    @property
    def settings(self) -> Settings:
        return Settings.model_validate(self.row.settings)

    async def commit(self, work: Callable[[Transaction, Run], T]) -> T:
        """Commit `work`, and take on the state that it leaves the run in."""
        database, results = self.ledger.database, []
        stamp = new_id("stamp") if database.is_shared else None

        def apply(row: Run, tx: Transaction) -> None:
            # Over a network a commit can succeed though its reply is lost.
            if stamp is None or row.stamp != stamp:
                status = row.status
                row.stopped_by = row.stopped_by or self.ledger.unsaved_stops.get(row.id)
                if stamp:
                    row.stamp = stamp
                results.append((work(tx, row), tx))
                tx.is_mid_run = row.status is status

        def transact(session: Session) -> Run:
            conversation = require(session, Conversation, self.row.conversation_id, lock=True)
            row = require(session, Run, self.row.id)
            self.ledger.within(session, conversation, partial(apply, row))
            return row

        while True:
            try:
                self.row = await database.write(transact, alone=False)
                result, tx = results[-1]
                self.history.follow(tx)
                if self.row.stopped_by:
                    self.ledger.unsaved_stops.pop(self.row.id, None)
                return result
            except StorageFailed as error:
                # This may be the result of a call that has run, and exists nowhere else.
                log.error("%s Trying again in %d s.", error.problem, _STORAGE_PAUSE_SECONDS)
                self.ledger.warn_unsaved(self.row.conversation_id, self.row.id, error)
                await asyncio.sleep(_STORAGE_PAUSE_SECONDS)

    async def cancel(self) -> None:
        await self.commit(lambda tx, row: tx.end_run(row, RunStatus.CANCELLED))

    async def fail(self, error: SaysoError) -> None:
        await self.commit(lambda tx, row: fail_run(tx, row, error))


def fail_run(tx: Transaction, run: Run, error: SaysoError) -> None:
    run.error, run.error_code = storable(str(error)), error.code
    tx.end_run(run, RunStatus.FAILED)
