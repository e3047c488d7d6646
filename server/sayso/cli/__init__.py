"""The `sayso` command. Each subcommand imports its own work, so that `--help` stays quick."""

from pathlib import Path
from typing import Any

import click

from sayso.cli.common import FOLDER, config_dir, data_dir, environment_of, folders, say
from sayso.cli.options.accounts import token, users
from sayso.cli.options.automation import approvals, run
from sayso.cli.options.policy import policy as policy_commands
from sayso.cli.options.server import db, serve, worker
from sayso.domain.errors import ConfigError, SaysoError
from sayso.domain.statuses import Decision

BAD_CONFIG = 52


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SaysoError as error:
            click.echo(f"error: {error}", err=True)
            ctx.exit(BAD_CONFIG if isinstance(error, ConfigError) else 1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="sayso")
def main() -> None:
    """An agent runtime in which nothing with side effects runs without your say-so."""


@main.group()
def mcp() -> None:
    """Look at the MCP servers in mcp.yaml."""


@mcp.command("list")
@data_dir
@config_dir
def list_servers(data_dir: Path | None, config_dir: Path | None) -> None:
    """Connect to each server, and show its state and its tools with their policies."""
    from sayso.cli.local_runtime import with_runtime
    from sayso.cli.mcp_servers import show_servers

    with_runtime((data_dir, config_dir), show_servers)


for command in (policy_commands, run, approvals, token, users, serve, worker, db):
    main.add_command(command)


@main.command()
@click.argument("path", type=FOLDER, default=".")
@click.option("--digest", help="Trust without asking, if the files still have this digest.")
@click.option("--revoke", is_flag=True, help="End the trust.")
@folders
def trust(
    path: Path, digest: str | None, revoke: bool, data_dir: Path | None, config_dir: Path | None
) -> None:
    """Show what a project's files ask for, and trust that exact content."""
    from sayso.cli.local_runtime import with_runtime
    from sayso.cli.trust import review_trust

    with_runtime(
        (data_dir, config_dir), lambda runtime: review_trust(runtime, path, digest, revoke)
    )


@main.command()
@click.option(
    "--format", "form", type=click.Choice(["jsonl", "csv"]), default="jsonl", show_default=True
)
@click.option("--conversation", help="A conversation's id.")
@click.option("--tool")
@click.option(
    "--decision", type=click.Choice([d.value for d in Decision if d is not Decision.ENDED])
)
@click.option("--since", help="A date or a time, in ISO 8601.")
@click.option("--until", help="A date or a time, in ISO 8601.")
@folders
def audit(
    form: str,
    conversation: str | None,
    tool: str | None,
    decision: str | None,
    since: str | None,
    until: str | None,
    data_dir: Path | None,
    config_dir: Path | None,
) -> None:
    """Export the audit log."""
    from sayso.audit.log import AuditFilter, parse_time
    from sayso.cli.audit import export_audit
    from sayso.cli.local_runtime import with_runtime
    from sayso.domain.actors import COMMAND_LINE_ADMIN

    kind = Decision(decision) if decision else None
    search = AuditFilter(
        conversation,
        tool=tool,
        decision=kind,
        since=parse_time(since),
        until=parse_time(until),
        reader=COMMAND_LINE_ADMIN,
    )
    with_runtime(
        (data_dir, config_dir), lambda runtime: export_audit(runtime, search, form == "csv")
    )


@main.command()
@click.option("--project", type=FOLDER, help="Only this project.  [default: every added one]")
@folders
def doctor(project: Path | None, data_dir: Path | None, config_dir: Path | None) -> None:
    """Check the settings files and their rules, the database, the model and the MCP servers."""
    from sayso.cli.doctor import examine
    from sayso.cli.local_runtime import with_runtime

    if not with_runtime((data_dir, config_dir), lambda runtime: examine(runtime, project)):
        raise SystemExit(1)


@main.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1)
@click.option("--project", type=FOLDER, help="The project's folder.  [default: this one]")
@click.option("--verify", is_flag=True, help="Prove the boundary with real attempts.")
@folders
def sandbox(
    command: tuple[str, ...],
    project: Path | None,
    verify: bool,
    data_dir: Path | None,
    config_dir: Path | None,
) -> None:
    """Show what the sandbox lets commands do, or run one COMMAND in it, given after `--`."""
    from sayso.cli.local_runtime import with_runtime
    from sayso.cli.sandbox import use_sandbox

    if verify and command:
        raise click.UsageError("Give either --verify or a command.")
    raise SystemExit(
        with_runtime((data_dir, config_dir), lambda r: use_sandbox(r, project, command, verify))
    )


@main.command("import")
@click.argument("product", type=click.Choice(["claude", "qwen"]), required=False)
@click.option("--dry-run", is_flag=True, help="Show what would be copied, and write nothing.")
@config_dir
def import_settings(product: str | None, dry_run: bool, config_dir: Path | None) -> None:
    """Copy your own Claude Code or Qwen Code rules and MCP servers. Both, if neither is named."""
    from sayso.config.importing import IMPORT_SOURCES, plan_import
    from sayso.tools.registry import built_in_tools, tool_names_of

    plan = plan_import(
        [product] if product else list(IMPORT_SOURCES),
        environment_of(None, config_dir),
        tool_names_of(built_in_tools()),
    )
    if not dry_run:
        plan.write()
    for heading, lines in (
        ("Would copy" if dry_run else "Copied", plan.copied),
        ("Left out", plan.left_out),
    ):
        say("\n  ".join([f"{heading}:", *(lines or ["nothing"])]))
