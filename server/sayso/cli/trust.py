"""Implements `sayso trust`."""

import json
from pathlib import Path

import click

from sayso.cli.local_runtime import project_at, with_runtime
from sayso.cli.output import say
from sayso.domain.actors import COMMAND_LINE
from sayso.runtime import Runtime


@with_runtime
async def review_trust(runtime: Runtime, path: Path, digest: str | None, revoke: bool) -> None:
    project = await project_at(runtime, path)
    if revoke:
        if project.id:
            await runtime.trust.change(project.id, False, None, COMMAND_LINE)
        say("The project's files are not trusted.")
        return

    report = await runtime.trust.report(project)
    for file in report.files:
        say(file.path)
        for label, value in file.model_dump(exclude={"path"}).items():
            for item in value if isinstance(value, list) else filter(None, [value]):
                say(f"  {label.replace('_', ' ')}: {item}")
    for label, entries in (("MCP server", report.mcp_servers), ("hooks in", report.hooks)):
        for name, entry in entries.items():
            say(f"{label} {name}: {json.dumps(entry)}")
    for name in report.named_files:
        say(f"They name the file {name}")
    if report.changed:
        say("These files have changed since they were trusted.")
    for difference in report.differences:
        say(f"  {difference.sentence}")
    say(f"Digest: {report.digest}")

    if report.trusted or not report.needs_trust:
        say("These files are trusted." if report.trusted else "Nothing here needs trust.")
    elif digest or click.confirm("Trust exactly these files?"):
        if not project.id:
            project = await runtime.projects.ensure_folder(Path(project.path))
        await runtime.trust.change(project.id, True, digest or report.digest, COMMAND_LINE)
        say("These files are trusted, until one of them changes.")
