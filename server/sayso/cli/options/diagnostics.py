"""Declares `sayso doctor`, `sayso sandbox`, `sayso mcp` and `sayso audit`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from sayso.cli.options.common import FOLDER, pass_environment
from sayso.domain.statuses import CallStatus, Decision

if TYPE_CHECKING:
    from sayso.audit.export import Format
    from sayso.config.environment import Environment


@click.command()
@click.option("--project", type=FOLDER, help="Only this project.  [default: every added one]")
@click.option(
    "--model",
    is_flag=False,
    flag_value="",
    metavar="[NAME]",
    help="Try only the model, or the one named: streaming, a tool call, its result and an image.",
)
@pass_environment
def doctor(environment: "Environment", project: Path | None, model: str | None) -> None:
    """Check the settings files and their rules, the database, the model and the MCP servers."""
    from sayso.cli.doctor import run_checks, try_model

    if project and model is not None:
        raise click.UsageError("--model tries only the model, so it does not go with --project.")
    if not (run_checks(environment, project) if model is None else try_model(environment, model)):
        raise SystemExit(1)


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1)
@click.option("--project", type=FOLDER, help="The project's folder.  [default: this one]")
@click.option("--verify", is_flag=True, help="Prove the boundary with real attempts.")
@pass_environment
def sandbox(
    environment: "Environment", command: tuple[str, ...], project: Path | None, verify: bool
) -> None:
    """Show what the sandbox lets commands do, or run one COMMAND in it, given after `--`."""
    from sayso.cli.sandbox import use_sandbox

    if verify and command:
        raise click.UsageError("Give either --verify or a command.")
    raise SystemExit(use_sandbox(environment, project, command, verify))


@click.group()
def mcp() -> None:
    """Look at the MCP servers in mcp.yaml."""


@mcp.command("list")
@pass_environment
def list_servers(environment: "Environment") -> None:
    """Connect to each server, and show its state and its tools with their policies."""
    from sayso.cli.mcp import show_servers

    show_servers(environment)


@click.command()
@click.option("--format", type=click.Choice(["jsonl", "csv"]), default="jsonl", show_default=True)
@click.option("--search", metavar="TEXT", help="A part of a command, a path or an address.")
@click.option("--person", metavar="NAME", help="A user's conversations and decisions.")
@click.option("--project", type=click.Path(path_type=Path), help="A project's folder.")
@click.option("--conversation", help="A conversation's id.")
@click.option("--tool")
@click.option(
    "--decision", type=click.Choice([d.value for d in Decision if d is not Decision.ENDED])
)
@click.option("--outcome", type=click.Choice([status.value for status in CallStatus]))
@click.option("--since", help="An ISO 8601 date or time. It is in UTC unless it has an offset.")
@click.option("--until", help="The first date or time to leave out, written like --since.")
@pass_environment
def audit(
    environment: "Environment", format: "Format", project: Path | None, **filters: str | None
) -> None:
    """Export the audit log. Its times are in UTC."""
    from sayso.cli.audit import export_audit

    export_audit(environment, format, project, filters)
