"""Holds the contents that one undo reads and writes, in a private temporary folder."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Collection, Iterable, Iterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

from sayso.config.environment import Environment
from sayso.domain.changes import Change
from sayso.sandbox.command_folder import force_remove_tree
from sayso.store.contents import Content, load_contents, stored_sizes
from sayso.store.database import Database
from sayso.tools.base import ToolFailed

_BATCH_ROWS = 500
_BATCH_BYTES = 8 << 20


def digests_in(changes: Iterable[Change]) -> set[str]:
    states = (state for change in changes for state in (change.before, change.after))
    return {state.digest for state in states if state and state.digest}


class UndoContents:
    """Copies of saved contents. Once they are here, an undo no longer depends on the database.

    Methods that are not async block, so call them in a thread.
    """

    def __init__(self, database: Database, folder: Path) -> None:
        self._database = database
        self._folder = folder
        self._loop = asyncio.get_running_loop()
        self._stored: dict[str, int] = {}
        self._here: set[str] = set()

    @classmethod
    @asynccontextmanager
    async def open(
        cls, database: Database, environment: Environment, changes: Iterable[Change]
    ) -> AsyncIterator["UndoContents"]:
        """Find out which of the changes' contents the store still has. None is loaded yet."""
        environment.work_dir.mkdir(mode=0o700, exist_ok=True)
        folder = Path(mkdtemp(prefix="undo-", dir=environment.work_dir))
        try:
            contents = cls(database, folder)
            digests = digests_in(changes)
            contents._stored = await database.read(partial(stored_sizes, digests=digests))
            yield contents
        finally:
            await asyncio.to_thread(force_remove_tree, folder)

    def has(self, digest: str) -> bool:
        return digest in self._here or digest in self._stored

    def require(self, digest: str) -> None:
        if not self.has(digest):
            raise ToolFailed(
                "Its saved copy was dropped to make room for newer ones.",
                "the operator can raise `limits.undo_megabytes` to keep more",
            )

    def add(self, content: Content) -> str:
        """Keep a content, and return its digest."""
        (self._folder / content.digest).write_bytes(content.compressed)
        self._here.add(content.digest)
        return content.digest

    def fetch(self, digests: Collection[str]) -> None:
        """Copy contents here from the store, as far as it has them."""
        missing = [each for each in digests if each in self._stored and each not in self._here]
        for batch in self._batches(missing):
            loading = self._database.read(partial(load_contents, digests=batch))
            for content in asyncio.run_coroutine_threadsafe(loading, self._loop).result():
                self.add(content)
            for digest in batch:
                del self._stored[digest]

    def _batches(self, digests: list[str]) -> Iterator[list[str]]:
        batch: list[str] = []
        size = 0
        for digest in digests:
            batch.append(digest)
            size += self._stored[digest]
            if len(batch) == _BATCH_ROWS or size >= _BATCH_BYTES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def packed(self, digest: str) -> Content:
        self.fetch([digest])
        self.require(digest)
        return Content(digest, (self._folder / digest).read_bytes())

    def read(self, digest: str) -> bytes:
        try:
            return self.packed(digest).unpack()
        except zlib.error:
            raise ToolFailed("Its saved copy is damaged.") from None
