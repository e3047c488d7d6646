"""Implements `sayso token`."""

import asyncio
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import click

from sayso.accounts.tokens import Tokens
from sayso.accounts.users import Users
from sayso.config.environment import Environment
from sayso.domain.actors import COMMAND_LINE, OPERATOR, Right, parse_rights
from sayso.store.connect import open_configured_database, require_database
from sayso.store.database import Database


def manage_tokens(
    environment: Environment,
    name: str | None,
    show: bool,
    revoke: str | None,
    sign_out: bool,
    scopes: Sequence[str],
    user: str | None,
) -> None:
    async def manage(database: Database) -> None:
        tokens = Tokens(database)
        owner = replace(await Users(database).named(user or OPERATOR), name=COMMAND_LINE)
        if show:
            for token in await tokens.clients(owner):
                scope_list = f"\t{','.join(token.scopes)}" if token.scopes else ""
                click.echo(f"{token.name}\t{token.created_at.astimezone():%Y-%m-%d}{scope_list}")
        elif revoke:
            await tokens.revoke(revoke, owner)
        elif sign_out:
            await tokens.sign_out(user=owner if user else None)
        else:
            click.echo(await tokens.create(name, parse_rights(scopes or Right), owner))

    if show or revoke or sign_out or user not in (None, OPERATOR):
        require_database(environment)
    with closing(open_configured_database(environment)) as database:
        asyncio.run(manage(database))
