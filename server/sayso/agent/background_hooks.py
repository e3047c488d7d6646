"""Passes a background hook's context on to the model, and starts a run if the hook asks to."""

from contextlib import aclosing

from sqlmodel import Session

from sayso.domain.statuses import RunStatus
from sayso.hooks.outcomes import Outcome
from sayso.runs.dispatch import Dispatcher
from sayso.runs.ledger import Ledger, Transaction
from sayso.store.queries import last_run, open_runs

MAX_BLOCKED_STOPS = 5
"""How many times in a row hooks can make the model go on."""


async def deliver_when_idle(
    ledger: Ledger, dispatcher: Dispatcher, conversation_id: str, outcome: Outcome
) -> None:
    """Add the context once no run is open, since a message in mid-reply would reorder history."""

    def is_idle(session: Session) -> bool:
        return not open_runs(session, conversation_id)

    def deliver(tx: Transaction) -> bool:
        if not is_idle(tx.session):
            return False
        _add_context(outcome, dispatcher, tx)
        return True

    async with aclosing(ledger.feed.commits(conversation_id, status_changes_only=True)) as commits:
        async for _ in commits:
            if not await ledger.database.read(is_idle):
                continue
            if await ledger.commit(conversation_id, deliver):
                return


def _add_context(outcome: Outcome, dispatcher: Dispatcher, tx: Transaction) -> None:
    if (run := last_run(tx.session, tx.conversation.id)) is None:
        return
    # A run that was stopped or that failed is continued only by the user.
    if outcome.wakes and run.status is RunStatus.COMPLETED and not run.headless:
        if run.stops_blocked < MAX_BLOCKED_STOPS:
            run = tx.queue(stops_blocked=run.stops_blocked + 1)
            dispatcher.wake(tx.session, tx.conversation.id)
        else:
            notice = f"The model is not woken, since hooks have done so {MAX_BLOCKED_STOPS} times."
            tx.notify(run, notice)
    tx.tell_model(run, "\n\n".join(outcome.context))
