"""Implements `sayso users`."""

from collections.abc import Sequence

import click

from sayso.accounts.grants import GrantRequests
from sayso.cli.local_runtime import with_runtime
from sayso.cli.output import say
from sayso.conversations.remove_user import remove_user
from sayso.domain.actors import COMMAND_LINE, COMMAND_LINE_ADMIN
from sayso.domain.grants import GrantKind, Grants
from sayso.runtime import Runtime


@with_runtime
async def add_user(runtime: Runtime, name: str, password: str, is_admin: bool) -> None:
    account = await runtime.users.add(name, password, COMMAND_LINE, is_admin=is_admin)
    say(f"Added {account.name}.")


@with_runtime
async def show_users(runtime: Runtime) -> None:
    for account in await runtime.users.all():
        role = "administrator" if account.is_admin else "user"
        click.echo(f"{account.name}\t{role}\t{account.created_at:%Y-%m-%d}")


@with_runtime
async def remove_account(runtime: Runtime, name: str) -> None:
    await remove_user(runtime.users, runtime.runs, name, COMMAND_LINE)
    say(f"Removed {name}.")


@with_runtime
async def set_password(runtime: Runtime, name: str, password: str) -> None:
    await runtime.users.set_password(name, password, COMMAND_LINE_ADMIN)
    say("The password is changed.")


def _requested(git: Sequence[str], mcp: Sequence[str]) -> GrantRequests:
    if not git and not mcp:
        raise click.UsageError("Give --git or --mcp.")
    return [(GrantKind.GIT, target) for target in git] + [(GrantKind.MCP, name) for name in mcp]


@with_runtime
async def add_grants(runtime: Runtime, name: str, git: Sequence[str], mcp: Sequence[str]) -> None:
    _print_grants(await runtime.grants.add(name, _requested(git, mcp), COMMAND_LINE_ADMIN))


@with_runtime
async def revoke_grants(
    runtime: Runtime, name: str, git: Sequence[str], mcp: Sequence[str]
) -> None:
    _print_grants(await runtime.grants.revoke(name, _requested(git, mcp), COMMAND_LINE_ADMIN))


@with_runtime
async def show_grants(runtime: Runtime, name: str) -> None:
    _print_grants(await runtime.grants.of(name))


def _print_grants(grants: Grants) -> None:
    if grants.is_admin:
        say(f"{grants.user_name} is an administrator, and needs no grants.")
    elif not grants.listed():
        say(f"{grants.user_name} has no grants.")
    for kind, target in grants.listed():
        say(f"{kind}  {target}")
