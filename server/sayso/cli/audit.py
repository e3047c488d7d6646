"""sayso audit."""

import click

from sayso.audit import export
from sayso.audit.log import AuditFilter
from sayso.runtime import Runtime
from sayso.store.queries import PageRequest


async def export_audit(runtime: Runtime, search: AuditFilter, as_csv: bool) -> None:
    line = export.csv_line if as_csv else export.json_line
    if as_csv:
        click.echo(export.csv_heading().encode(), nl=False)
    cursor: str | None = "0"
    while cursor:
        page = await runtime.audit.page(search, PageRequest(cursor, 500))
        click.echo("".join(map(line, page.items)).encode(), nl=False)
        cursor = page.next
