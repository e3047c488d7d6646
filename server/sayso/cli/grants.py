"""Implements `sayso users grant`, `revoke` and `grants`."""

from collections.abc import Sequence

import click

from sayso.accounts.grants import GrantRequests
from sayso.cli.common import say
from sayso.domain.actors import COMMAND_LINE_ADMIN
from sayso.domain.grants import GrantKind, Grants
from sayso.runtime import Runtime


def _wanted(git: Sequence[str], mcp: Sequence[str]) -> GrantRequests:
    if not git and not mcp:
        raise click.UsageError("Give --git or --mcp.")
    return [(GrantKind.GIT, target) for target in git] + [(GrantKind.MCP, name) for name in mcp]


async def add_grants(runtime: Runtime, name: str, git: Sequence[str], mcp: Sequence[str]) -> None:
    print_grants(await runtime.grants.add(name, _wanted(git, mcp), COMMAND_LINE_ADMIN))


async def revoke_grants(
    runtime: Runtime, name: str, git: Sequence[str], mcp: Sequence[str]
) -> None:
    print_grants(await runtime.grants.revoke(name, _wanted(git, mcp), COMMAND_LINE_ADMIN))


def print_grants(grants: Grants) -> None:
    if grants.is_admin:
        say(f"{grants.user_name} is an administrator, and needs no grants.")
    elif not grants.listed():
        say(f"{grants.user_name} has no grants.")
    for kind, target in grants.listed():
        say(f"{kind}  {target}")
