"""Implements `sayso users`."""

from collections.abc import Sequence

import click

from sayso.accounts.grants import GrantRequests
from sayso.cli.local_runtime import with_runtime, with_runtime_creating_database
from sayso.cli.output import print_notice, say
from sayso.domain.actors import COMMAND_LINE, COMMAND_LINE_ADMIN
from sayso.domain.grants import GrantKind, Grants
from sayso.runtime import Runtime


@with_runtime_creating_database
async def add_user(runtime: Runtime, name: str, password: str, is_admin: bool) -> None:
    account = await runtime.users.add(name, password, COMMAND_LINE, is_admin=is_admin)
    say(f"Added {account.name}.")


@with_runtime
async def show_users(runtime: Runtime) -> None:
    for account in await runtime.users.all():
        role = "administrator" if account.is_admin else "user"
        click.echo(f"{account.name}\t{role}\t{account.created_at.astimezone():%Y-%m-%d}")


@with_runtime
async def remove_account(runtime: Runtime, name: str) -> None:
    user = await runtime.users.named(name)
    affected = (await runtime.members.gaps()).relying_on.get(user.user_name, [])
    await runtime.offboarding.remove_user(name, COMMAND_LINE_ADMIN)
    say(f"Removed {user.user_name}.")
    for project, warning in (await runtime.members.gaps()).warnings:
        if project.id in affected:
            print_notice(f"warning: {project.path}: {warning}")


@with_runtime
async def set_password(runtime: Runtime, name: str, password: str) -> None:
    await runtime.users.set_password(name, password, COMMAND_LINE_ADMIN)
    say("The password is changed.")


@with_runtime
async def manage_user_tokens(
    runtime: Runtime, name: str, revoke: str | None, revoke_all: bool
) -> None:
    """Revoke what was asked for, and list the tokens and sessions that remain."""
    user = await runtime.users.named(name)
    if revoke_all:
        await runtime.tokens.end_all(user, COMMAND_LINE_ADMIN)
    elif revoke is not None:
        await runtime.tokens.end(revoke, user, COMMAND_LINE_ADMIN)

    tokens = await runtime.tokens.of(user)
    if not tokens:
        print_notice(f"{user.user_name} has no tokens or sessions.")
    for token in tokens:
        kind = "session" if token.is_session else "token"
        created = f"{token.created_at.astimezone():%Y-%m-%d}"
        label = f"{token.name} ({token.device})" if token.device else token.name
        click.echo("\t".join((token.id, kind, label, created, ",".join(token.scopes))))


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
