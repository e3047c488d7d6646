"""The SQLite file in which a baseline keeps its entries and their contents.

Each scan that finds a difference is a generation. An entry lives from the generation in which it
was `born` until that in which it `died`. A hold keeps one generation whole. Anything else that has
died is deleted at once, and a content goes with its last entry.
"""

import hashlib
import json
import os
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from sayso.checkpoints.snapshot import Entry, Folder, Kind, Note, Snapshot, changed_entries
from sayso.domain.values import fingerprint

CHUNK_BYTES = 1024 * 1024

_SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
PRAGMA journal_size_limit = 4194304;
BEGIN;
CREATE TABLE IF NOT EXISTS property (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS hold (
    key TEXT, is_after INTEGER, generation INTEGER NOT NULL, made_at REAL NOT NULL, details TEXT,
    PRIMARY KEY (key, is_after)
);
CREATE TABLE IF NOT EXISTS entry (
    folder BLOB, name BLOB, born INTEGER, died INTEGER,
    kind INTEGER, mode INTEGER, digest TEXT, stamp TEXT, is_settled INTEGER, note INTEGER,
    PRIMARY KEY (folder, name, born)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS entry_digest ON entry (digest) WHERE digest IS NOT NULL;
CREATE INDEX IF NOT EXISTS entry_died ON entry (died) WHERE died IS NOT NULL;
CREATE TABLE IF NOT EXISTS content (id INTEGER PRIMARY KEY, digest TEXT UNIQUE);
CREATE TABLE IF NOT EXISTS chunk (
    id INTEGER PRIMARY KEY, content INTEGER NOT NULL REFERENCES content ON DELETE CASCADE,
    data BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS chunk_content ON chunk (content);
COMMIT;
PRAGMA foreign_keys = ON;
"""
_ADD_CHUNK = "INSERT INTO chunk (content, data) VALUES (?, ?)"
_IS_UNHELD = """died IS NOT NULL
    AND NOT EXISTS (SELECT 1 FROM hold WHERE generation >= born AND generation < died)"""


def digest_of_chunks(chunks: Iterable[bytes]) -> str:
    """The same digest as `fingerprint` gives, for a content that comes in pieces."""
    hasher = hashlib.sha256()
    for chunk in chunks:
        hasher.update(chunk)
    return hasher.hexdigest()[:32]


def compressed_chunks(file: Path, digest: str) -> Iterator[bytes]:
    """Yield a content's zlib stream, or nothing if it is not there. This waits for no writer."""
    query = """SELECT data FROM content JOIN chunk ON chunk.content = content.id
        WHERE digest = ? ORDER BY chunk.id"""
    with closing(sqlite3.connect(f"{file.as_uri()}?mode=rw", uri=True)) as connection:
        for (data,) in connection.execute(query, (digest,)):
            yield data


class Storage:
    """An open baseline file. Whoever uses it must hold the baseline's lock."""

    def __init__(self, file: Path) -> None:
        self._file = file
        if not file.exists():  # Closing any descriptor of an open file would drop SQLite's locks.
            file.touch(0o600)
        self._identity = file.stat()
        self._connection = sqlite3.connect(file, isolation_level=None, check_same_thread=False)
        self._execute = self._connection.execute
        try:
            self._connection.executescript(_SCHEMA)
        except sqlite3.Error:
            self.close()
            raise

    def close(self) -> None:
        self._connection.close()

    @property
    def is_deleted(self) -> bool:
        """Whether another process has removed the file since it was opened."""
        return not (self._file.exists() and os.path.samestat(self._identity, self._file.stat()))

    @contextmanager
    def transaction(self, *, durable: bool = False) -> Iterator[None]:
        """Without `durable`, a power cut can lose the transaction, but only as a whole."""
        self._execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
        with self._connection:
            self._execute("BEGIN IMMEDIATE")
            yield

    def get(self, name: str) -> str | None:
        row = self._execute("SELECT value FROM property WHERE name = ?", (name,)).fetchone()
        return row[0] if row else None

    def put(self, name: str, value: str) -> None:
        self._execute("REPLACE INTO property VALUES (?, ?)", (name, value))

    @property
    def generation(self) -> int:
        return int(self.get("generation") or 0)

    def load(self, generation: int) -> Snapshot:
        query = """SELECT folder, name, kind, mode, digest, stamp, is_settled, note FROM entry
            WHERE born <= :at AND (died IS NULL OR died > :at)"""
        listings: dict[bytes, dict[str, Entry]] = {}
        for row in self._execute(query, {"at": generation}):
            folder, name, kind, mode, digest, numbers, is_settled, note = row
            stamp = tuple(map(int, numbers.split()))
            entry = Entry(Kind(kind), mode, digest, stamp, bool(is_settled), Note(note))
            listings.setdefault(folder, {})[os.fsdecode(name)] = entry
        folders = {os.fsdecode(path): Folder(entries) for path, entries in listings.items()}
        return Snapshot(folders, generation)

    def advance(self, previous: Snapshot, current: Snapshot) -> None:
        """Store what differs as the next generation."""
        generation = current.generation
        for folder, name, old, new in changed_entries(previous, current):
            place = (os.fsencode(folder), os.fsencode(name))
            if old:
                self._execute(
                    "UPDATE entry SET died = ? WHERE folder = ? AND name = ? AND died IS NULL",
                    (generation, *place),
                )
            if new:
                stamp = " ".join(map(str, new.stamp))
                values = (int(new.kind), new.mode, new.digest, stamp, new.is_settled, int(new.note))
                self._execute(
                    "INSERT INTO entry VALUES (?, ?, ?, NULL, ?, ?, ?, ?, ?, ?)",
                    (*place, generation, *values),
                )
        self.put("generation", str(generation))

    def has_content(self, digest: str) -> bool:
        return bool(self._execute("SELECT 1 FROM content WHERE digest = ?", (digest,)).fetchone())

    def add_content(self, data: bytes, *, compress: bool = True) -> str:
        """Store a content unless it is there already, and return its digest."""
        digest = fingerprint(data)
        added = self._execute("INSERT OR IGNORE INTO content (digest) VALUES (?)", (digest,))
        if added.rowcount:
            self._execute(_ADD_CHUNK, (added.lastrowid, zlib.compress(data, level=int(compress))))
        return digest

    def add_stream(self, chunks: Iterable[bytes], *, compress: bool) -> str:
        """Store a content without holding it in memory, and return its digest."""
        id = self._execute("INSERT INTO content DEFAULT VALUES").lastrowid

        def stored() -> Iterator[bytes]:
            compressor = zlib.compressobj(level=int(compress))
            pending = b""
            for chunk in chunks:
                yield chunk
                pending += compressor.compress(chunk)
                if len(pending) >= CHUNK_BYTES:
                    self._execute(_ADD_CHUNK, (id, pending))
                    pending = b""
            self._execute(_ADD_CHUNK, (id, pending + compressor.flush()))

        try:
            digest = digest_of_chunks(stored())
            self._execute("UPDATE OR IGNORE content SET digest = ? WHERE id = ?", (digest, id))
        finally:
            self._execute("DELETE FROM content WHERE id = ? AND digest IS NULL", (id,))
        return digest

    def hold(self, key: str, generation: int, *, is_after: bool, details: object = None) -> None:
        row = (key, is_after, generation, time.time(), json.dumps(details))
        self._execute("REPLACE INTO hold VALUES (?, ?, ?, ?, ?)", row)

    def find_hold(self, key: str) -> tuple[int, str] | None:
        """The generation that was saved under a key, and its details as JSON."""
        query = "SELECT generation, details FROM hold WHERE key = ? AND NOT is_after"
        row = self._execute(query, (key,)).fetchone()
        return (row[0], row[1]) if row else None

    def held_keys(self, *, before: float) -> list[str]:
        query = "SELECT key FROM hold GROUP BY key HAVING max(made_at) < ?"
        return [key for (key,) in self._execute(query, (before,))]

    def release(self, key: str) -> None:
        self._execute("DELETE FROM hold WHERE key = ?", (key,))

    def sweep(self) -> None:
        """Delete the entries and contents that no hold needs."""
        digests = set(self._execute(f"SELECT digest FROM entry WHERE {_IS_UNHELD}"))
        self._execute(f"DELETE FROM entry WHERE {_IS_UNHELD}")
        self._connection.executemany(
            """DELETE FROM content WHERE digest = ?
            AND NOT EXISTS (SELECT 1 FROM entry WHERE entry.digest = content.digest)""",
            digests,
        )

    def shrink_log(self) -> None:
        """Give back the space that a large transaction took in SQLite's write-ahead log."""
        with suppress(OSError, sqlite3.OperationalError):  # The next transaction tries again.
            if os.path.getsize(f"{self._file}-wal") > 8 * CHUNK_BYTES:
                self._execute("PRAGMA wal_checkpoint(TRUNCATE)")
