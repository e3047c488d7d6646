"""sayso token"""

import asyncio
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import click

from sayso.accounts.tokens import Tokens
from sayso.accounts.users import Users
from sayso.config.environment import Environment
from sayso.domain.actors import COMMAND_LINE, OPERATOR, Right, parse_rights
from sayso.store.connect import open_configured_database
from sayso.store.database import Database


def manage_tokens(
    environment: Environment,
    name: str | None,
    show: bool,
    revoke: str | None,
    sign_out: bool,
    scopes: Sequence[str] = (),
    user: str | None = None,
) -> None:
    async def manage(database: Database) -> None:
        tokens = Tokens(database)
        whose = replace(await Users(database).named(user or OPERATOR), name=COMMAND_LINE)
        if show:
            for token in await tokens.clients(whose):
                limited = f"\t{','.join(token.scopes)}" if token.scopes else ""
                click.echo(f"{token.name}\t{token.created_at:%Y-%m-%d}{limited}")
        elif revoke:
            await tokens.revoke(revoke, whose)
        elif sign_out:
            await tokens.sign_out(user=whose if user else None)
        else:
            click.echo(await tokens.create(name, parse_rights(scopes or Right), whose))

    with closing(open_configured_database(environment)) as database:
        asyncio.run(manage(database))
