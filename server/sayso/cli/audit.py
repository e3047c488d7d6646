"""Implements `sayso audit`."""

from pathlib import Path

import click

from sayso.audit.export import Format, export_entries
from sayso.audit.log import AuditFilter, parse_time
from sayso.cli.local_runtime import added_project_at, with_runtime
from sayso.cli.output import print_notice
from sayso.domain.actors import COMMAND_LINE_ADMIN
from sayso.domain.statuses import CallStatus, Decision
from sayso.runtime import Runtime
from sayso.store.queries import PageRequest


@with_runtime
async def export_audit(
    runtime: Runtime, format: Format, project: Path | None, filters: dict[str, str | None]
) -> None:
    wanted = AuditFilter(
        conversation_id=filters["conversation"],
        project_id=(await added_project_at(runtime, project)).id if project else None,
        tool=filters["tool"],
        decision=Decision(filters["decision"]) if filters["decision"] else None,
        outcome=CallStatus(filters["outcome"]) if filters["outcome"] else None,
        since=parse_time(filters["since"]),
        until=parse_time(filters["until"]),
        person=filters["person"],
        search=filters["search"],
        reader=COMMAND_LINE_ADMIN,
    )
    if not (await runtime.audit.page(wanted, PageRequest(limit=1))).items:
        is_filtered = project or any(filters.values())
        print_notice("No entry matches." if is_filtered else "The audit log is empty.")
    async for batch in export_entries(runtime.audit, wanted, format):
        click.echo(batch, nl=False)
