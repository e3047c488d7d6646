"""Declares `sayso token` and `sayso users`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sayso.cli.options.common import data_dir_option, find_environment, pass_environment

if TYPE_CHECKING:
    from sayso.config.environment import Environment


@click.command()
@data_dir_option
@click.option("--name", help="What the audit log calls the new token.")
@click.option(
    "--scope",
    "scopes",
    multiple=True,
    help="read, chat, settings, approve or gate. Can be repeated.  [default: all]",
)
@click.option("--user", help="Whose token or sessions.  [default: the first administrator]")
@click.option("--list", "show", is_flag=True, help="List the tokens' names.")
@click.option(
    "--revoke", metavar="NAME", help="End a token, and the browser sessions made with it."
)
@click.option("--sign-out", is_flag=True, help="End every browser session, or all of one user's.")
def token(
    data_dir: Path | None,
    name: str | None,
    scopes: tuple[str, ...],
    user: str | None,
    show: bool,
    revoke: str | None,
    sign_out: bool,
) -> None:
    """Make a token for an API client. It is printed once."""
    from sayso.cli.token import manage_tokens

    if "" in (revoke, user):  # An unset shell variable expands to this.
        raise click.UsageError(f"{'--revoke' if revoke == '' else '--user'} is empty.")
    if sum(map(bool, (name or scopes, show, revoke, sign_out))) > 1:
        raise click.UsageError(
            "Give only one of --name or --scope, --list, --revoke and --sign-out."
        )
    manage_tokens(find_environment(data_dir, None), name, show, revoke, sign_out, scopes, user)


@click.group()
def users() -> None:
    """Manage users, and their grants and tokens. One person alone needs none."""


def _new_password() -> str:
    """Read a password. It is never an argument, because other users could read that."""
    if not sys.stdin.isatty():
        return sys.stdin.readline().rstrip("\r\n")
    return str(click.prompt("Password", hide_input=True, confirmation_prompt=True))


@users.command()
@click.argument("name")
@click.option(
    "--admin", is_flag=True, help="Let them add host folders, trust projects and manage users."
)
@pass_environment
def add(environment: "Environment", name: str, admin: bool) -> None:
    """Add a user. The password is asked for, or read from standard input."""
    from sayso.cli.users import add_user

    add_user(environment, name, _new_password(), admin)


@users.command("list")
@pass_environment
def list_users(environment: "Environment") -> None:
    """List the users."""
    from sayso.cli.users import show_users

    show_users(environment)


@users.command()
@click.argument("name")
@pass_environment
def remove(environment: "Environment", name: str) -> None:
    """Stop a user's runs and remove them. Their conversations pass to the first administrator."""
    from sayso.cli.users import remove_account

    remove_account(environment, name)


@users.command()
@click.argument("name")
@pass_environment
def password(environment: "Environment", name: str) -> None:
    """Set a user's password, and sign their browsers out."""
    from sayso.cli.users import set_password

    set_password(environment, name, _new_password())


@users.command()
@click.argument("name")
@click.option("--revoke", metavar="ID", help="Revoke the token or session with this id.")
@click.option("--revoke-all", is_flag=True, help="Revoke all of the user's tokens and sessions.")
@pass_environment
def tokens(environment: "Environment", name: str, revoke: str | None, revoke_all: bool) -> None:
    """List or revoke a user's tokens and browser sessions."""
    from sayso.cli.users import manage_user_tokens

    if revoke is not None and revoke_all:
        raise click.UsageError("Give only one of --revoke and --revoke-all.")
    manage_user_tokens(environment, name, revoke, revoke_all)


_git_option = click.option(
    "--git",
    multiple=True,
    metavar="TARGET",
    help="A host, group, repository or folder, such as example.com/acme, or '*'. Can be repeated.",
)
_mcp_option = click.option(
    "--mcp",
    multiple=True,
    metavar="SERVER",
    help="A name in mcp.yaml, PROJECT_ID/NAME for a project's server, or '*'. Can be repeated.",
)


@users.command()
@click.argument("name")
@_git_option
@_mcp_option
@pass_environment
def grant(environment: "Environment", name: str, git: Sequence[str], mcp: Sequence[str]) -> None:
    """Let a user use git repositories or MCP servers with the server's credentials."""
    from sayso.cli.users import add_grants

    add_grants(environment, name, git, mcp)


@users.command()
@click.argument("name")
@_git_option
@_mcp_option
@pass_environment
def revoke(environment: "Environment", name: str, git: Sequence[str], mcp: Sequence[str]) -> None:
    """Take grants away from a user. It applies from their next call."""
    from sayso.cli.users import revoke_grants

    revoke_grants(environment, name, git, mcp)


@users.command()
@click.argument("name")
@pass_environment
def grants(environment: "Environment", name: str) -> None:
    """List a user's grants."""
    from sayso.cli.users import show_grants

    show_grants(environment, name)
