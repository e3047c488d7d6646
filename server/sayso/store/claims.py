"""Lets `sayso run` share a server's database.

The command holds a claim while it lives, and the server leaves the runs with that claim alone.
"""

import asyncio
import contextlib
import fcntl
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

from sayso.domain.errors import StorageFailed
from sayso.domain.values import new_id
from sayso.store.database import Database
from sayso.store.heartbeats import has_recent_heartbeat, record_heartbeat

_HEARTBEAT_SECONDS = 2
_TIMEOUT_SECONDS = 20


class FileClaims:
    """Claims on SQLite, where each is a locked file beside the database."""

    def __init__(self, database_file: Path) -> None:
        self._folder = Path(f"{database_file}.claims")
        self.own: str | None = None

    @contextlib.asynccontextmanager
    async def hold(self) -> AsyncIterator[None]:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self.own = new_id("claim")
        path = self._folder / self.own
        temporary = self._folder / f".{self.own}"
        with temporary.open("x") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            temporary.rename(path)  # Other processes must never see the file unlocked.
            try:
                yield
            finally:
                path.unlink(missing_ok=True)

    async def is_held(self, claim: str) -> bool:
        try:
            with (self._folder / claim).open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            return False
        (self._folder / claim).unlink(missing_ok=True)
        return False

    async def any_held(self) -> bool:
        return any([await self.is_held(path.name) for path in self._folder.glob("claim_*")])


class HeartbeatClaims:
    """Claims on PostgreSQL. Each is a heartbeat, because the command may be on another machine."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.own: str | None = None

    @contextlib.asynccontextmanager
    async def hold(self) -> AsyncIterator[None]:
        self.own = new_id("claim")
        beat = partial(
            self._database.write, partial(record_heartbeat, id=self.own), exclusive=False
        )

        async def keep_beating() -> None:
            while True:
                await asyncio.sleep(_HEARTBEAT_SECONDS)
                with contextlib.suppress(StorageFailed):
                    await beat()

        await beat()
        beating = asyncio.create_task(keep_beating())
        try:
            yield
        finally:
            beating.cancel()

    async def is_held(self, claim: str) -> bool:
        return await self._database.read(lambda s: has_recent_heartbeat(s, claim, _TIMEOUT_SECONDS))


Claims = FileClaims | HeartbeatClaims
