"""Removes a user, and leaves nothing running in their name."""

from sayso.accounts.users import Users
from sayso.runs.service import Runs


async def remove_user(users: Users, runs: Runs, name: str, actor: str) -> None:
    await users.lock_out(name)
    for id in await users.open_runs(name):
        await runs.stop(id, actor)
    await users.remove(name, actor)
