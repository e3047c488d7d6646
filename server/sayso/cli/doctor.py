"""sayso doctor"""

import asyncio
from pathlib import Path

from sqlmodel import Session

from sayso.cli.common import say
from sayso.cli.local_runtime import project_at
from sayso.cli.mcp_servers import probe_servers
from sayso.domain.actors import COMMAND_LINE_ADMIN
from sayso.domain.errors import SaysoError
from sayso.domain.settings import Settings
from sayso.domain.values import pluralize
from sayso.model.protocol import Request
from sayso.policy.shadowed_rules import find_shadowed_rules
from sayso.runtime import Runtime
from sayso.sandbox.sandbox import NoSandbox
from sayso.store.queries import PageRequest
from sayso.store.tables import Project
from sayso.tools.mcp.connection import ConnectionState

_MODEL_SECONDS = 120


class _Findings:
    def __init__(self) -> None:
        self.errors = 0
        self._said: set[str] = set()

    def add(self, level: str, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.errors += level == "error"
            say(f"  {level:<7}  " + text.replace("\n", "\n" + " " * 11))


async def examine(runtime: Runtime, path: Path | None) -> bool:
    """Whether all is well. Warnings do not count against it."""
    findings = _Findings()
    await _operator_files(runtime, findings)
    added = (await runtime.projects.page(PageRequest(limit=1_000), COMMAND_LINE_ADMIN)).items
    for project in [await project_at(runtime, path)] if path else added:
        await _project(runtime, project, findings)
    await _database(runtime, findings)
    _sandbox(runtime, findings)
    await _model(runtime, findings)
    await _mcp_servers(runtime, findings)
    return not findings.errors


async def _operator_files(runtime: Runtime, findings: _Findings) -> None:
    say("Settings")
    scopes = runtime.permission_loader.scopes
    for watched in (scopes.managed, scopes.operator):
        if watched.path.exists():
            findings.add("ok", f"{watched.path}: {pluralize(len(watched.current.rules), 'rule')}")
        else:
            findings.add("absent", str(watched.path))
    await _rules(runtime, None, findings)


async def _project(runtime: Runtime, project: Project, findings: _Findings) -> None:
    say(f"Project {project.path}")
    if not Path(project.path).is_dir():
        findings.add("error", f"{project.path} no longer exists.")
    settings = runtime.trust.settings_of(project.path)
    for file in settings.files:
        if not file.errors:
            findings.add(
                "ok", f"{project.path}/{file.source}: {pluralize(len(file.rules), 'rule')}"
            )
        for error in file.errors:
            findings.add("error", f"{project.path}/{error}")
        for warning in file.warnings:
            findings.add("warning", f"{project.path}/{warning}")
    report = await runtime.trust.report(project)
    if report.needs_trust and not report.trusted:
        findings.add("warning", f"Its files are not trusted. Run `sayso trust {project.path}`.")
    await _rules(runtime, project, findings)


async def _rules(runtime: Runtime, project: Project | None, findings: _Findings) -> None:
    permissions = await runtime.permission_loader.for_project(
        project, Settings(), as_if_trusted=True, who=COMMAND_LINE_ADMIN
    )
    rules = permissions.rules
    for rule in rules.rules:
        if rule.warning:
            findings.add("warning", f"`{rule.text}` in {rule.source}: {rule.warning}")
    for rule, winner in find_shadowed_rules(rules):
        by = f"the {winner.policy} rule `{winner.text}` in {winner.source}"
        findings.add("warning", f"`{rule.text}` in {rule.source} is shadowed by {by}")


async def _database(runtime: Runtime, findings: _Findings) -> None:
    def integrity(session: Session) -> str:
        return str(session.connection().exec_driver_sql("PRAGMA quick_check(1)").scalar())

    say("Database")
    if runtime.cluster:
        workers = await runtime.cluster.rpc.workers(None)
        findings.add(
            "ok" if workers else "warning",
            f"PostgreSQL, with {pluralize(len(workers), 'worker')} up",
        )
    else:
        state = await runtime.database.read(integrity)
        findings.add(
            "ok" if state == "ok" else "error", f"{runtime.environment.database_file}: {state}"
        )


def _sandbox(runtime: Runtime, findings: _Findings) -> None:
    say("Sandbox")
    config = runtime.config.current.sandbox
    if isinstance(chosen := runtime.permission_loader.backends.choose(config), NoSandbox):
        problem = SaysoError(f"There is no sandbox: {chosen.why}.", chosen.help)
        findings.add("error" if chosen.is_required else "warning", str(problem))
    else:
        findings.add("ok", chosen.name)


async def _model(runtime: Runtime, findings: _Findings) -> None:
    say("Model")
    model, hello = runtime.models.default, {"type": "text", "text": "Reply with one word."}
    request = Request(
        model, "This is a connection test.", [], [{"role": "user", "content": [hello]}]
    )
    try:
        await asyncio.wait_for(runtime.models.reply(request, lambda *_: None), _MODEL_SECONDS)
        findings.add("ok", f"{model} answers")
    except (SaysoError, TimeoutError) as error:
        findings.add("error", str(error) or f"{model} did not answer in {_MODEL_SECONDS} s.")


async def _mcp_servers(runtime: Runtime, findings: _Findings) -> None:
    say(f"MCP servers in {runtime.mcp_config.path}")
    for report in await probe_servers(runtime):
        if report.state in (ConnectionState.CONNECTED, ConnectionState.DISABLED):
            findings.add(
                "ok", f"{report.name}: {report.state}, {pluralize(len(report.tools), 'tool')}"
            )
        else:
            findings.add("error", f"{report.name}: {report.last_error or report.state}")
        for warning in report.warnings:
            findings.add("warning", f"{report.name}: {warning}")
