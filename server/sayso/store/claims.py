"""Lets `sayso run` share a server's database. Each holds a claim for as long as it lives."""

import asyncio
import contextlib
import fcntl
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

from sayso.domain.errors import StorageFailed
from sayso.domain.values import new_id
from sayso.store.database import Database
from sayso.store.heartbeats import mark, was_heard

_BEAT_SECONDS, _SILENT_SECONDS = 2, 20


class FileClaims:
    def __init__(self, database_file: Path) -> None:
        self._folder = Path(f"{database_file}.claims")
        self.own: str | None = None

    @contextlib.asynccontextmanager
    async def hold(self) -> AsyncIterator[None]:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self.own = new_id("claim")
        draft, path = self._folder / f".{self.own}", self._folder / self.own
        with draft.open("x") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            draft.rename(path)  # so that it is never seen unlocked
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
    """The command may be on another machine, so its claim is a heartbeat."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.own: str | None = None

    @contextlib.asynccontextmanager
    async def hold(self) -> AsyncIterator[None]:
        self.own = new_id("claim")
        beat = partial(self._database.write, partial(mark, id=self.own), alone=False)

        async def keep_beating() -> None:
            while True:
                await asyncio.sleep(_BEAT_SECONDS)
                with contextlib.suppress(StorageFailed):
                    await beat()

        await beat()
        beating = asyncio.create_task(keep_beating())
        try:
            yield
        finally:
            beating.cancel()

    async def is_held(self, claim: str) -> bool:
        return await self._database.read(lambda s: was_heard(s, claim, _SILENT_SECONDS))


Claims = FileClaims | HeartbeatClaims
