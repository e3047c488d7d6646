"""Declares `sayso policy`, `sayso trust` and `sayso import`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from sayso.cli.options.common import (
    FILE,
    FOLDER,
    config_dir_option,
    find_environment,
    pass_environment,
)

if TYPE_CHECKING:
    from sayso.config.environment import Environment


@click.group()
def policy() -> None:
    """Explain, test and improve the rules. None of this runs a call."""


@policy.command()
@click.argument("tool")
@click.argument("arguments", required=False)
@click.option("--project", type=FOLDER, help="The project.  [default: this folder]")
@click.option("--mode", help="The conversation's mode.")
@click.option("--trust", is_flag=True, help="Decide as if the project's files were trusted.")
@click.option("--json", "as_json", is_flag=True, help="Print the verdict as JSON.")
@pass_environment
def check(
    environment: "Environment",
    tool: str,
    arguments: str | None,
    project: Path | None,
    mode: str | None,
    trust: bool,
    as_json: bool,
) -> None:
    """Give the verdict on a call. ARGUMENTS is a command, a path, an address or a JSON object."""
    from sayso.cli.policy import check_call

    check_call(environment, tool, arguments, project, mode, trust, as_json)


@policy.command()
@click.option("--allow", multiple=True, metavar="RULE", help="A proposed allow rule.")
@click.option("--ask", multiple=True, metavar="RULE", help="A proposed ask rule.")
@click.option("--deny", multiple=True, metavar="RULE", help="A proposed deny rule.")
@click.option("--settings", type=FILE, help="A proposed settings file.")
@click.option("--cases", type=FILE, help="Check this file of expected verdicts, not the audit log.")
@click.option("--project", type=FOLDER, help="The project of the cases, or of the calls to replay.")
@pass_environment
def test(
    environment: "Environment",
    allow: tuple[str, ...],
    ask: tuple[str, ...],
    deny: tuple[str, ...],
    settings: Path | None,
    cases: Path | None,
    project: Path | None,
) -> None:
    """Replay the audit log under proposed rules, or check expected verdicts."""
    from sayso.cli.policy import backtest, read_proposal, run_cases

    if not (allow or ask or deny or settings or cases):
        raise click.UsageError("Give --allow, --ask, --deny, --settings or --cases.")
    proposed = read_proposal(allow, ask, deny, settings)
    if cases is None:
        backtest(environment, proposed, project)
    elif not run_cases(environment, cases, proposed, project):
        raise SystemExit(1)


@policy.command()
@click.option("--project", type=FOLDER, help="Only this project's calls.")
@pass_environment
def suggest(environment: "Environment", project: Path | None) -> None:
    """Rank rules by the prompts that they would have saved."""
    from sayso.cli.policy import suggest_rules

    suggest_rules(environment, project)


@policy.command()
@click.option("--revoke", metavar="ID", help="Revoke this rule.")
@pass_environment
def rules(environment: "Environment", revoke: str | None) -> None:
    """List the saved rules, or revoke one."""
    from sayso.cli.policy import list_or_revoke

    list_or_revoke(environment, revoke)


@click.command()
@click.argument("path", type=FOLDER, default=".")
@click.option("--digest", help="Trust without asking, if the files still have this digest.")
@click.option("--revoke", is_flag=True, help="End the trust.")
@pass_environment
def trust(environment: "Environment", path: Path, digest: str | None, revoke: bool) -> None:
    """Show what a project's files ask for, and trust that exact content."""
    from sayso.cli.trust import review_trust

    review_trust(environment, path, digest, revoke)


@click.command("import")
@click.argument("product", type=click.Choice(["claude", "qwen"]), required=False)
@click.option("--dry-run", is_flag=True, help="Show what would be copied, and write nothing.")
@config_dir_option
def import_settings(product: str | None, dry_run: bool, config_dir: Path | None) -> None:
    """Copy your own Claude Code or Qwen Code rules and MCP servers. Both, if neither is named."""
    from sayso.cli.import_settings import copy_settings

    copy_settings(find_environment(None, config_dir), product, dry_run)
