"""Implements `sayso policy`."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import click

from sayso.audit.log import AuditFilter
from sayso.cli.local_runtime import (
    added_project_at,
    project_at,
    with_runtime,
    with_runtime_database_optional,
)
from sayso.cli.output import print_notice, say
from sayso.config.document import read_document
from sayso.config.fields import CaseInsensitivePolicy, Section
from sayso.config.permissions import PermissionFile, read_permissions
from sayso.config.scopes import parse_permissions
from sayso.conversations.backtests import PROPOSAL_SOURCE
from sayso.conversations.shorthand import parse_shorthand
from sayso.domain.actors import COMMAND_LINE_ADMIN
from sayso.domain.errors import Invalid
from sayso.domain.modes import parse_mode
from sayso.domain.settings import Permissions, Settings
from sayso.domain.values import JsonObject, pluralize, shorten
from sayso.policy.descriptions import describe_rule
from sayso.runtime import Runtime
from sayso.store.queries import PageRequest
from sayso.tools.registry import built_in_tools, tool_names_of


class _Case(Section):
    """One case in a --cases file: a call, and the verdict that it should get."""

    tool: str = "bash"
    arguments: str | JsonObject | None = None
    command: str | None = None
    mode: str | None = None
    expect: CaseInsensitivePolicy


def _settings(runtime: Runtime, mode: str | None) -> Settings:
    settings = Settings(mode=parse_mode(mode).value if mode else None)
    runtime.permission_loader.check(settings)
    return settings


@with_runtime_database_optional
async def check_call(
    runtime: Runtime,
    tool: str,
    arguments: str | None,
    path: Path | None,
    mode: str | None,
    trust: bool,
    as_json: bool,
) -> None:
    project = await project_at(runtime, path)
    permissions = await runtime.permission_loader.for_project(
        project, _settings(runtime, mode), as_if_trusted=trust, who=COMMAND_LINE_ADMIN
    )
    call = parse_shorthand(tool, arguments, runtime.tool_names)
    verdict, proposals = await permissions.check(*call)
    descriptions = [describe_rule(rule) for rule in proposals]
    if as_json:
        proposed = {"proposals": proposals, "proposal_descriptions": descriptions}
        click.echo(json.dumps(asdict(verdict) | proposed | {"mode": permissions.rules.mode}))
        return
    say(verdict.policy if verdict.parts else f"{verdict.policy}: {verdict.reason}")
    for part in verdict.parts:
        say(f"  {part.policy:<4}  {part.text}\n        {part.reason}")
    for rule, description in zip(proposals, descriptions, strict=True):
        say(f"To allow it: {rule}\n  {description}")
    for line in (*permissions.warnings, *permissions.one_time_notices):
        say(line)
    if runtime.environment.temporary_database:
        folder = runtime.environment.data_dir
        print_notice(f"No saved rules apply, because Sayso has no database for {folder} yet.")


def read_proposal(
    allow: Sequence[str], ask: Sequence[str], deny: Sequence[str], file: Path | None
) -> PermissionFile:
    tool_names = tool_names_of(built_in_tools())
    proposed = PermissionFile(PROPOSAL_SOURCE)
    if file:
        proposed = read_permissions(read_document(file), PROPOSAL_SOURCE, tool_names)
    if proposed.errors:
        raise proposed.errors[0]
    given = Permissions(allow=[*allow], ask=[*ask], deny=[*deny])
    proposed.rules += parse_permissions(given, PROPOSAL_SOURCE, tool_names)
    return proposed


async def _audit_filter(runtime: Runtime, path: Path | None) -> AuditFilter:
    project_id = (await added_project_at(runtime, path)).id if path else None
    return AuditFilter(project_id=project_id, reader=COMMAND_LINE_ADMIN)


@with_runtime
async def backtest(runtime: Runtime, proposed: PermissionFile, path: Path | None) -> None:
    result = await runtime.backtests.test(proposed, await _audit_filter(runtime, path))
    skipped = (
        f", and skipped {result.skipped} whose project or tool is gone" if result.skipped else ""
    )
    say(f"Replayed {pluralize(result.replayed, 'call')}{skipped}. {result.summary}")
    for each in result.differences:
        call = each.call
        shown = shorten(json.dumps(call.arguments, ensure_ascii=False), 150)
        was = call.answer or call.decision
        at = f"{call.at.astimezone():%Y-%m-%d %H:%M %Z}"
        say(f"  {at}  {was:<8} -> {each.would_be:<4}  {call.tool} {shown}")
    for warning in result.warnings:
        say(f"warning: {warning}")


@with_runtime_database_optional
async def run_cases(
    runtime: Runtime, file: Path, proposed: PermissionFile, path: Path | None
) -> bool:
    """Return whether every case passed. Nothing runs, so the project's files count as trusted."""
    document = read_document(file)
    project = await project_at(runtime, path)
    if not isinstance(document.value, list) or not document.value:
        help = "write `- {command: ls, expect: ask}`"
        raise document.error((), "this is not a list of cases", help)

    failed = 0
    warnings: set[str] = set()
    for index, written in enumerate(document.value):
        case = document.validate(_Case, written, (index,))
        try:
            settings = _settings(runtime, case.mode)
            permissions = await runtime.permission_loader.for_project(
                project, settings, as_if_trusted=True, proposed=proposed, who=COMMAND_LINE_ADMIN
            )
            call = parse_shorthand(case.tool, case.command or case.arguments, runtime.tool_names)
            verdict, _ = await permissions.check(*call)
        except Invalid as error:
            raise document.error((index,), error.problem, error.help) from None
        warnings.update(permissions.warnings)
        if verdict.policy is not case.expect:
            failed += 1
            problem = f"expected {case.expect}, got {verdict.policy}. {verdict.reason}"
            say(str(document.error((index,), problem, None)))
    say("\n".join([*sorted(warnings), f"{len(document.value) - failed} passed, {failed} failed"]))
    return not failed and not warnings


@with_runtime
async def suggest_rules(runtime: Runtime, path: Path | None) -> None:
    suggestions = await runtime.backtests.suggest(await _audit_filter(runtime, path))
    for each in suggestions:
        say(f"{pluralize(each.prompts_saved, 'prompt'):>12}  {each.rule}")
        say(f"{'':>12}  {describe_rule(each.rule)}")
    if not suggestions:
        say("No rule would have saved a prompt without covering a call that you declined.")


@with_runtime
async def list_or_revoke(runtime: Runtime, revoke: str | None) -> None:
    if revoke:
        await runtime.saved_rules.revoke(revoke, COMMAND_LINE_ADMIN)
        return
    rules = await runtime.saved_rules.page(PageRequest(limit=100_000), who=COMMAND_LINE_ADMIN)
    for rule in rules.items:
        where = rule.conversation_id or rule.project_id or rule.scope
        note = f"  (Does not count: {rule.ignored_because})" if rule.ignored_because else ""
        say(f"{rule.id}  {rule.policy:<4}  {where}  {rule.rule}  by {rule.author}{note}")
