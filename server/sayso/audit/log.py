"""Reads the audit log. Entries are written by the transaction that makes each decision."""

from datetime import datetime

from sqlmodel import col, select

from sayso.store.database import Database
from sayso.store.queries import Page, Window, page_of
from sayso.store.tables import AuditEntry


class AuditLog:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def search(
        self, window: Window, conversation_id: str | None, tool: str | None, since: datetime | None
    ) -> Page[AuditEntry]:
        query = select(AuditEntry).where(col(AuditEntry.id) > window.number)
        if conversation_id:
            query = query.where(AuditEntry.conversation_id == conversation_id)
        if tool:
            query = query.where(AuditEntry.tool == tool)
        if since:
            query = query.where(AuditEntry.at >= since)
        query = query.order_by(col(AuditEntry.id))
        return await self._database.read(lambda s: page_of(s, query, window, lambda row: row.id))
