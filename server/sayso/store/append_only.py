"""Adds the rows that never change: messages, events and audit entries.

These are most of what a run writes, and they cost far less without the ORM. They are inserted in
order just before the commit, so the transaction that adds them cannot read them back.
"""

from typing import Any

from sqlalchemy import insert
from sqlmodel import Session

from sayso.domain.values import now
from sayso.store.tables import AuditEntry, Event, Message

Appendable = type[Message] | type[Event] | type[AuditEntry]

_INSERTS = {table: insert(table) for table in (Message, Event, AuditEntry)}
_EMPTY_ENTRY = dict.fromkeys(AuditEntry.model_fields.keys() - {"id"})


def append(session: Session, table: Appendable, **values: Any) -> None:
    session.info.setdefault("appended", {}).setdefault(table, []).append(values)


def add_audit_entry(session: Session, **values: Any) -> None:
    append(session, AuditEntry, **(_EMPTY_ENTRY | values | {"at": now()}))


def write_appended(session: Session) -> None:
    for table, rows in session.info.pop("appended", {}).items():
        session.connection().execute(_INSERTS[table], rows)
