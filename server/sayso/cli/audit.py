"""Implements `sayso audit`."""

import click

from sayso.audit import export
from sayso.audit.log import AuditFilter, parse_time
from sayso.cli.local_runtime import with_runtime
from sayso.domain.actors import COMMAND_LINE_ADMIN
from sayso.domain.statuses import Decision
from sayso.runtime import Runtime
from sayso.store.queries import PageRequest


@with_runtime
async def export_audit(runtime: Runtime, as_csv: bool, filters: dict[str, str | None]) -> None:
    wanted = AuditFilter(
        conversation_id=filters["conversation"],
        tool=filters["tool"],
        decision=Decision(filters["decision"]) if filters["decision"] else None,
        since=parse_time(filters["since"]),
        until=parse_time(filters["until"]),
        reader=COMMAND_LINE_ADMIN,
    )
    line = export.csv_line if as_csv else export.json_line
    if as_csv:
        click.echo(export.csv_heading().encode(), nl=False)
    cursor: str | None = "0"
    while cursor:
        page = await runtime.audit.page(wanted, PageRequest(cursor, 500))
        click.echo("".join(map(line, page.items)).encode(), nl=False)
        cursor = page.next
