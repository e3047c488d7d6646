"""Puts jobs in Procrastinate's queue, in the transaction that causes them."""

from functools import partial

from procrastinate import App, SyncPsycopgConnector
from procrastinate.exceptions import ConnectorException
from sqlalchemy import text
from sqlmodel import Session

from sayso.cluster.bus import Bus
from sayso.cluster.leases import IS_SILENT, send_back
from sayso.runs.dispatch import Dispatcher
from sayso.store.database import after_commit
from sayso.store.heartbeats import CHAT_QUEUE, live_workers
from sayso.store.postgres import Unreachable, first_line
from sayso.store.tables import Conversation

ADVANCE, ERRAND = "advance", "errand"

# No worker can fetch a job while it is locked, so it will see what this transaction commits.
_HOLD_WAITING = text(
    "SELECT id FROM procrastinate_jobs WHERE lock = :id AND status = 'todo' FOR SHARE"
)
_TAKE_BACK = text(send_back("lock = :id AND " + IS_SILENT))
_UNDER_WAY = text("SELECT id FROM procrastinate_jobs WHERE lock = :id AND status = 'doing'")


class QueueDispatcher(Dispatcher):
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._app = App(connector=SyncPsycopgConnector())  # never opened: it borrows connections

    def enqueue(self, session: Session, task: str, id: str, queue: str) -> None:
        connection = session.connection().connection.driver_connection
        try:
            self._app.configure_task(task, lock=id, queue=queue, connection=connection).defer(id=id)
        except ConnectorException as error:
            raise Unreachable(f"The database failed: {first_line(error.__cause__)}.") from error

    def advance(self, session: Session, conversation_id: str) -> None:
        if (queue := _queue_of(session, conversation_id)) and not _hold(session, conversation_id):
            self.enqueue(session, ADVANCE, conversation_id, queue)

    def interrupt(self, session: Session, conversation_id: str) -> None:
        self.advance(session, conversation_id)
        after_commit(session, partial(self._bus.send, "look", to_self=True))

    def is_stranded(self, session: Session, conversation_id: str) -> bool:
        if live_workers(session, _queue_of(session, conversation_id) or CHAT_QUEUE):
            return False
        _hold(session, conversation_id)
        # A job that is under way has a silent worker. Sent back to the queue, it is fenced off.
        session.connection().execute(_TAKE_BACK, {"id": conversation_id})
        return not session.connection().execute(_UNDER_WAY, {"id": conversation_id}).first()


def _queue_of(session: Session, conversation_id: str) -> str | None:
    conversation = session.get(Conversation, conversation_id)
    return conversation.project_id or CHAT_QUEUE if conversation else None


def _hold(session: Session, conversation_id: str) -> bool:
    return bool(session.connection().execute(_HOLD_WAITING, {"id": conversation_id}).all())
