"""sayso token"""

import asyncio
from contextlib import closing

import click

from sayso.accounts.tokens import Tokens
from sayso.config.environment import Environment
from sayso.store.opening import open_database


def manage_tokens(
    environment: Environment, name: str | None, show: bool, revoke: str | None, sign_out: bool
) -> None:
    async def manage(tokens: Tokens) -> None:
        if show:
            for token in await tokens.clients():
                click.echo(f"{token.name}\t{token.created_at:%Y-%m-%d}")
        elif revoke:
            await tokens.revoke(revoke)
        elif sign_out:
            await tokens.sign_out()
        else:
            click.echo(await tokens.create(name))

    with closing(open_database(environment.database_file)) as database:
        asyncio.run(manage(Tokens(database)))
