"""Implements `sayso trust`."""

import json
from pathlib import Path

import click

from sayso.cli.local_runtime import (
    project_at,
    with_runtime,
    with_runtime_creating_database,
    with_runtime_database_optional,
)
from sayso.cli.output import say
from sayso.config.environment import Environment
from sayso.domain.actors import COMMAND_LINE
from sayso.projects.trust import TrustReport
from sayso.runtime import Runtime


def review_trust(environment: Environment, path: Path, digest: str | None, revoke: bool) -> None:
    if revoke:
        _revoke(environment, path)
        return

    report = _read_report(environment, path)
    _print_report(report)
    if report.trusted or not report.needs_trust:
        say("These files are trusted." if report.trusted else "Nothing here needs trust.")
    elif digest or click.confirm("Trust exactly these files?"):
        _trust(environment, path, digest or report.digest)


@with_runtime
async def _revoke(runtime: Runtime, path: Path) -> None:
    if id := (await project_at(runtime, path)).id:
        await runtime.trust.change(id, False, None, COMMAND_LINE)
    say("The project's files are not trusted.")


@with_runtime_database_optional
async def _read_report(runtime: Runtime, path: Path) -> TrustReport:
    return await runtime.trust.report(await project_at(runtime, path))


@with_runtime_creating_database
async def _trust(runtime: Runtime, path: Path, digest: str) -> None:
    project = await project_at(runtime, path)
    if not project.id:
        project = await runtime.projects.ensure_folder(Path(project.path))
    await runtime.trust.change(project.id, True, digest, COMMAND_LINE)
    say("These files are trusted, until one of them changes.")


def _print_report(report: TrustReport) -> None:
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
