"""sayso token, and sayso users"""

import sys
from pathlib import Path

import click

from sayso.cli.common import data_dir, environment_of, folders, say

_ACTOR = "command line"  # domain.actors is too slow to import for `sayso --help`


@click.command()
@data_dir
@click.option("--name", help="What the audit log calls the new token.")
@click.option(
    "--scope",
    "scopes",
    multiple=True,
    help="read, chat, settings or approve. Can be repeated.  [default: all]",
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
    from sayso.cli.tokens import manage_tokens

    if "" in (revoke, user):  # as from a variable that is not set
        raise click.UsageError(f"{'--revoke' if revoke == '' else '--user'} is empty.")
    if sum(map(bool, (name or scopes, show, revoke, sign_out))) > 1:
        raise click.UsageError(
            "Give only one of --name or --scope, --list, --revoke and --sign-out."
        )
    manage_tokens(environment_of(data_dir, None), name, show, revoke, sign_out, scopes, user)


@click.group()
def users() -> None:
    """Manage users and their grants. One person alone needs none."""


def _new_password() -> str:
    """Never an argument, which others on the machine could read."""
    if not sys.stdin.isatty():
        return sys.stdin.readline().rstrip("\r\n")
    return str(click.prompt("Password", hide_input=True, confirmation_prompt=True))


@users.command()
@click.argument("name")
@click.option(
    "--admin", is_flag=True, help="Let them add host folders, trust projects and manage users."
)
@folders
def add(name: str, admin: bool, data_dir: Path | None, config_dir: Path | None) -> None:
    """Add a user. The password is asked for, or read from standard input."""
    from sayso.cli.local_runtime import with_runtime

    password = _new_password()
    account = with_runtime(
        (data_dir, config_dir), lambda r: r.users.add(name, password, _ACTOR, is_admin=admin)
    )
    say(f"Added {account.name}.")


@users.command("list")
@folders
def list_users(data_dir: Path | None, config_dir: Path | None) -> None:
    """List the users."""
    from sayso.cli.local_runtime import with_runtime

    for account in with_runtime((data_dir, config_dir), lambda runtime: runtime.users.all()):
        role = "administrator" if account.is_admin else "user"
        click.echo(f"{account.name}\t{role}\t{account.created_at:%Y-%m-%d}")


@users.command()
@click.argument("name")
@folders
def remove(name: str, data_dir: Path | None, config_dir: Path | None) -> None:
    """Stop a user's runs and remove them. Their conversations pass to the first administrator."""
    from sayso.cli.local_runtime import with_runtime
    from sayso.conversations.remove_user import remove_user

    with_runtime((data_dir, config_dir), lambda r: remove_user(r.users, r.runs, name, _ACTOR))
    say(f"Removed {name}.")


@users.command()
@click.argument("name")
@folders
def password(name: str, data_dir: Path | None, config_dir: Path | None) -> None:
    """Set a user's password, and sign their browsers out."""
    from sayso.cli.local_runtime import with_runtime
    from sayso.domain.actors import COMMAND_LINE_ADMIN

    new = _new_password()
    with_runtime(
        (data_dir, config_dir), lambda r: r.users.set_password(name, new, COMMAND_LINE_ADMIN)
    )
    say("The password is changed.")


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
@folders
def grant(
    name: str,
    git: tuple[str, ...],
    mcp: tuple[str, ...],
    data_dir: Path | None,
    config_dir: Path | None,
) -> None:
    """Let a user use git repositories or MCP servers with the server's credentials."""
    from sayso.cli.grants import add_grants
    from sayso.cli.local_runtime import with_runtime

    with_runtime((data_dir, config_dir), lambda runtime: add_grants(runtime, name, git, mcp))


@users.command()
@click.argument("name")
@_git_option
@_mcp_option
@folders
def revoke(
    name: str,
    git: tuple[str, ...],
    mcp: tuple[str, ...],
    data_dir: Path | None,
    config_dir: Path | None,
) -> None:
    """Take grants away from a user. It applies from their next call."""
    from sayso.cli.grants import revoke_grants
    from sayso.cli.local_runtime import with_runtime

    with_runtime((data_dir, config_dir), lambda runtime: revoke_grants(runtime, name, git, mcp))


@users.command()
@click.argument("name")
@folders
def grants(name: str, data_dir: Path | None, config_dir: Path | None) -> None:
    """List a user's grants."""
    from sayso.cli.grants import print_grants
    from sayso.cli.local_runtime import with_runtime

    print_grants(with_runtime((data_dir, config_dir), lambda runtime: runtime.grants.of(name)))
