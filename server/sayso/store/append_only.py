"""Adds the rows that never change: messages, events and audit entries.

These are most of what a run writes, and they cost far less without the ORM. They are inserted in
order just before the commit, so the transaction that adds them cannot read them back.
"""

from typing import Any

from sqlalchemy import bindparam, func, insert
from sqlmodel import Session, col, select

from sayso.domain.actors import OPERATOR
from sayso.domain.values import now
from sayso.store.account_tables import Account
from sayso.store.audit_tables import AuditEntry
from sayso.store.search.index import index_replies
from sayso.store.tables import Conversation, Event, Message, Project

Appendable = type[Message] | type[Event] | type[AuditEntry]

# An entry outlives its conversation, user and project, so it keeps their names. The insert looks
# them up itself, which spares each step a query.
_NAMES = {
    "owner": select(func.coalesce(Account.name, OPERATOR))
    .select_from(Conversation)
    .outerjoin(Account, col(Account.id) == Conversation.owner_id)
    .where(Conversation.id == bindparam("owner_of"))
    .scalar_subquery(),
    "project": select(Project.name).where(Project.id == bindparam("name_of")).scalar_subquery(),
}
_INSERTS = {
    Message: insert(Message),
    Event: insert(Event),
    AuditEntry: insert(AuditEntry).values(_NAMES),
}
_EMPTY_ENTRY = dict.fromkeys(AuditEntry.model_fields.keys() - {"id", *_NAMES})


def append(session: Session, table: Appendable, **values: Any) -> None:
    session.info.setdefault("appended", {}).setdefault(table, []).append(values)


def add_audit_entry(session: Session, **values: Any) -> None:
    entry = _EMPTY_ENTRY | values | {"at": now()}
    lookups = {"owner_of": entry["conversation_id"], "name_of": entry["project_id"]}
    append(session, AuditEntry, **entry, **lookups)


def write_appended(session: Session) -> None:
    for table, rows in session.info.pop("appended", {}).items():
        session.connection().execute(_INSERTS[table], rows)
        if table is Message:
            index_replies(session.connection(), rows)
