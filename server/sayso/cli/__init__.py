"""The `sayso` command. Each subcommand imports its own work, so that `--help` stays quick."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from sayso.domain.errors import ConfigError, SaysoError

F = TypeVar("F", bound=Callable[..., Any])

BAD_CONFIG = 52


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SaysoError as error:
            click.echo(f"error: {error}", err=True)
            ctx.exit(BAD_CONFIG if isinstance(error, ConfigError) else 1)


def _folder(flag: str, help: str) -> Callable[[F], F]:
    return click.option(flag, type=click.Path(file_okay=False, path_type=Path), help=help)


data_dir = _folder("--data-dir", "Where the database is kept.  [default: your data folder]")
config_dir = _folder("--config-dir", "Where the YAML files are.  [default: your config folder]")


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="sayso")
def main() -> None:
    """An agent runtime in which nothing with side effects runs without your say-so."""


@main.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=8420, show_default=True, type=click.IntRange(0, 65535))
@data_dir
@config_dir
@click.option(
    "--project",
    "projects",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder to add as a code project. Can be repeated.",
)
def serve(
    host: str, port: int, data_dir: Path | None, config_dir: Path | None, projects: tuple[Path, ...]
) -> None:
    """Start the server, and print a link that signs you in."""
    from sayso.cli.serving import run_server
    from sayso.config.environment import Environment

    run_server(Environment.find(data_dir, config_dir, os.environ), host, port, projects)


@main.command()
@data_dir
@click.option("--name", help="What the audit log calls the new token.")
@click.option("--list", "show", is_flag=True, help="List the tokens' names.")
@click.option(
    "--revoke", metavar="NAME", help="End a token, and the browser sessions made with it."
)
@click.option("--sign-out", is_flag=True, help="End every browser session.")
def token(
    data_dir: Path | None, name: str | None, show: bool, revoke: str | None, sign_out: bool
) -> None:
    """Make a token for an API client. It is printed once."""
    from sayso.cli.tokens import manage_tokens
    from sayso.config.environment import Environment

    if sum(map(bool, (name, show, revoke, sign_out))) > 1:
        raise click.UsageError("Give only one of --name, --list, --revoke and --sign-out.")
    manage_tokens(Environment.find(data_dir, None, os.environ), name, show, revoke, sign_out)


@main.group()
def mcp() -> None:
    """Look at the MCP servers in mcp.yaml."""


@mcp.command("list")
@data_dir
@config_dir
def list_servers(data_dir: Path | None, config_dir: Path | None) -> None:
    """Connect to each server, and show its state and its tools with their policies."""
    from sayso.cli.mcp_servers import show_servers
    from sayso.config.environment import Environment

    show_servers(Environment.find(data_dir, config_dir, os.environ))
