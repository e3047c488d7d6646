"""Implements `sayso doctor`."""

import asyncio
from pathlib import Path

from sqlmodel import Session

from sayso.cli.local_runtime import project_at, with_runtime_database_optional
from sayso.cli.mcp import probe_servers
from sayso.cli.model_check import ModelCheck
from sayso.cli.output import say
from sayso.domain.actors import COMMAND_LINE_ADMIN
from sayso.domain.errors import SaysoError
from sayso.domain.settings import Settings
from sayso.domain.shapes import quoted
from sayso.domain.values import pluralize
from sayso.extensions.review import Review
from sayso.hooks.reachability import why_never_fires
from sayso.model.protocol import Request
from sayso.permissions.context import PermissionContext
from sayso.policy.shadowed_rules import find_shadowed_rules
from sayso.runtime import Runtime
from sayso.sandbox.sandbox import NoSandbox
from sayso.store.queries import PageRequest
from sayso.store.tables import Project
from sayso.tools.customization.agents import load_agents

_MODEL_SECONDS = 120


class _Findings:
    """Prints each finding once, and counts the errors."""

    def __init__(self) -> None:
        self.errors = 0
        self._printed: set[str] = set()

    def add(self, level: str, text: str) -> None:
        if text not in self._printed:
            self._printed.add(text)
            if level == "error":
                self.errors += 1
            say(f"  {level:<7}  " + text.replace("\n", "\n" + " " * 11))


@with_runtime_database_optional
async def run_checks(runtime: Runtime, path: Path | None) -> bool:
    """Return whether every check passed. Warnings do not count as failures."""
    findings = _Findings()
    await _check_operator_files(runtime, findings)
    added = (await runtime.projects.page(PageRequest(limit=1_000), COMMAND_LINE_ADMIN)).items
    for project in [await project_at(runtime, path)] if path else added:
        await _check_project(runtime, project, findings)
    _check_extensions(runtime, findings)
    await _check_database(runtime, findings)
    _check_sandbox(runtime, findings)
    await _check_model(runtime, findings)
    await _check_mcp_servers(runtime, findings)
    return not findings.errors


@with_runtime_database_optional
async def try_model(runtime: Runtime, name: str) -> bool:
    """Make a short exchange with the named model or the default. Return whether all of it works."""
    findings = _Findings()
    model = name or runtime.models.default
    say(f"Model {model}, {runtime.models.describe_route(model)}")
    await ModelCheck(runtime.models, model, findings.add).run()
    return not findings.errors


async def _check_operator_files(runtime: Runtime, findings: _Findings) -> None:
    say("Settings")
    scopes = runtime.permission_loader.scopes
    for watched in (scopes.managed, scopes.operator):
        if watched.path.exists():
            findings.add("ok", f"{watched.path}: {pluralize(len(watched.current.rules), 'rule')}")
        else:
            findings.add("absent", str(watched.path))
    await _check_rules(runtime, None, findings)


async def _check_project(runtime: Runtime, project: Project, findings: _Findings) -> None:
    say(f"Project {project.path}")
    if not Path(project.path).is_dir():
        findings.add("error", f"{project.path} no longer exists.")
    settings = runtime.trust.settings_of(project.path)
    for file in settings.files:
        if not file.errors:
            rules = pluralize(len(file.rules), "rule")
            findings.add("ok", f"{project.path}/{file.source}: {rules}")
        for error in file.errors:
            findings.add("error", f"{project.path}/{error}")
        for warning in file.warnings:
            findings.add("warning", f"{project.path}/{warning}")
    report = await runtime.trust.report(project)
    if report.needs_trust and not report.trusted:
        findings.add("warning", f"Its files are not trusted. Run `sayso trust {project.path}`.")
    await _check_rules(runtime, project, findings)


async def _check_rules(runtime: Runtime, project: Project | None, findings: _Findings) -> None:
    permissions = await runtime.permission_loader.for_project(
        project, Settings(), as_if_trusted=True, who=COMMAND_LINE_ADMIN
    )
    rules = permissions.rules
    servers = await runtime.permission_loader.known_servers(project, COMMAND_LINE_ADMIN)
    for rule in rules.rules:
        if warning := rule.warning or servers.warning_for(rule):
            findings.add("warning", f"`{rule.text}` in {rule.source}: {warning}")
    for rule, winner in find_shadowed_rules(rules):
        by = f"the {winner.policy} rule `{winner.text}` in {winner.source}"
        findings.add("warning", f"`{rule.text}` in {rule.source} is shadowed by {by}")
    _check_agents(runtime, permissions, findings)
    _check_hooks(runtime, permissions, findings)


def _check_agents(runtime: Runtime, permissions: PermissionContext, findings: _Findings) -> None:
    agents = load_agents(permissions.sources, permissions.config.jobs.lane_names)
    for skipped in agents.skipped:
        findings.add("warning", f"The agent in {skipped.name} is not loaded. {skipped.reason}")
    for agent in (each for each in agents.by_name.values() if not each.source.extension):
        for caveat in agent.caveats(runtime.permission_loader.scopes.tool_names):
            findings.add("warning", f"The agent in {agent.origin}: {caveat}")


def _check_hooks(runtime: Runtime, permissions: PermissionContext, findings: _Findings) -> None:
    for hook in permissions.hooks:
        tools = permissions.toolbox.built_in.values()
        if why := why_never_fires(hook, tools, permissions.config.jobs):
            findings.add("warning", f"{hook.label} can never fire: {why}.")
        model = hook.action.model
        if hook.action.type == "prompt" and model and model not in runtime.models.names:
            problem = f"names the model {quoted(model)}, which is not in sayso.yaml"
            findings.add("warning", f"{hook.label} {problem}, so it asks the fast model.")


def _check_extensions(runtime: Runtime, findings: _Findings) -> None:
    if installed := runtime.extensions.current.installed:
        say("Extensions")
    for each in installed:
        if each.extension is None:
            findings.add("error", each.warning)
            continue
        findings.add("ok", each.extension.title)
        for part in Review.of(each.extension, runtime.mcp_config.current).unsupported:
            findings.add("warning", f"{each.name}: {part}")


async def _check_database(runtime: Runtime, findings: _Findings) -> None:
    def integrity(session: Session) -> str:
        return str(session.connection().exec_driver_sql("PRAGMA quick_check(1)").scalar())

    say("Database")
    if runtime.environment.temporary_database:
        folder = runtime.environment.data_dir
        findings.add("absent", f"There is none for {folder} yet. `sayso serve` makes it.")
    elif runtime.cluster:
        workers = await runtime.cluster.rpc.workers(None)
        level = "ok" if workers else "warning"
        findings.add(level, f"PostgreSQL, with {pluralize(len(workers), 'worker')} up")
    else:
        state = await runtime.database.read(integrity)
        level = "ok" if state == "ok" else "error"
        findings.add(level, f"{runtime.environment.database_file}: {state}")


def _check_sandbox(runtime: Runtime, findings: _Findings) -> None:
    say("Sandbox")
    config = runtime.config.current.sandbox
    if isinstance(chosen := runtime.permission_loader.backends.choose(config), NoSandbox):
        problem = SaysoError(f"There is no sandbox: {chosen.why}.", chosen.help)
        findings.add("error" if chosen.is_required else "warning", str(problem))
    else:
        findings.add("ok", chosen.name)


async def _check_model(runtime: Runtime, findings: _Findings) -> None:
    say("Model")
    model = runtime.models.default
    message = {"role": "user", "content": [{"type": "text", "text": "Reply with one word."}]}
    request = Request(model, "This is a connection test.", [], [message])
    try:
        await asyncio.wait_for(runtime.models.reply(request, lambda *_: None), _MODEL_SECONDS)
        findings.add("ok", f"{model} answers")
    except (SaysoError, TimeoutError) as error:
        findings.add("error", str(error) or f"{model} did not answer in {_MODEL_SECONDS} s.")


async def _check_mcp_servers(runtime: Runtime, findings: _Findings) -> None:
    say(f"MCP servers in {runtime.mcp_config.path}")
    for report in await probe_servers(runtime):
        if report.state in ("connected", "disabled"):
            tools = pluralize(len(report.tools), "tool")
            findings.add("ok", f"{report.name}: {report.state}, {tools}")
        else:
            findings.add("error", f"{report.name}: {report.last_error or report.state}")
        for warning in report.warnings:
            findings.add("warning", f"{report.name}: {warning}")
