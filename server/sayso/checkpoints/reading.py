"""Reads the files that a scan found to be new or changed, and stores their contents."""

import errno
import os
import stat
import threading
import time
from collections.abc import Callable, Iterator

from sayso.checkpoints.scan import OPEN_FILE, Cancelled, Scan, is_settled, open_folder
from sayso.checkpoints.snapshot import SELF, Entry, Kind, Note, stamp_of
from sayso.checkpoints.storage import CHUNK_BYTES, Storage, digest_of_chunks
from sayso.domain.values import pluralize

_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL, errno.ENXIO)
_UNREADABLE = (errno.EACCES, errno.EPERM, errno.EIO)
# Less than this is saved too quickly for a report of progress to be of use.
_REPORTED_FILES = 2_000
_REPORTED_BYTES = 50 * 1024 * 1024


class Reader:
    """Gives a digest to each entry of a scan that lacks one."""

    def __init__(
        self,
        scan: Scan,
        storage: Storage,
        cancelled: threading.Event,
        report: Callable[[str], None],
    ) -> None:
        self._scan = scan
        self._storage = storage
        self._cancelled = cancelled
        self._report = report

    def read_all(self) -> None:
        scan = self._scan
        for facts in scan.facts.values():
            self._storage.add_content(facts.data)
        if scan.is_past_limit:
            self._note_new_folders()
            self._leave_out_largest()

        sizes = [
            scan.drafts[path][n].stamp[0] for path, names in scan.unread.items() for n in names
        ]
        is_long = len(sizes) >= _REPORTED_FILES or sum(sizes) >= _REPORTED_BYTES
        next_report = time.monotonic() + (0 if is_long else 1)
        for done, _ in enumerate(self._read_each()):
            if time.monotonic() >= next_report:
                next_report = time.monotonic() + 1
                total = pluralize(len(sizes), "file")
                self._report(f"Saving the project for undo: {done:,} of {total}")

    def _note_new_folders(self) -> None:
        """Have the next scan judge them afresh, so that ignoring a huge build mends the project."""
        for path, entries in self._scan.drafts.items():
            old = self._scan.previous.folders.get(path)
            is_new = old is None or old.own.note is Note.PAST_LIMIT
            note = entries[SELF].note
            if is_new and note is not Note.UNREADABLE:
                note = Note.PAST_LIMIT
            entries[SELF] = entries[SELF]._replace(is_settled=False, note=note)

    def _leave_out_largest(self) -> None:
        """Stay within the limit after a command has written more than fits.

        The comparison must still be made, since the command may have deleted something too.
        """
        scan = self._scan
        unread = [(path, name) for path, names in scan.unread.items() for name in names]
        unread.sort(key=lambda place: scan.drafts[place[0]][place[1]].stamp[0])
        size = scan.bytes
        while unread and size > scan.settings.max_bytes:
            path, name = unread.pop()
            entry = scan.drafts[path][name]
            old = scan.previous.entry(f"{path}/{name}")
            if old and old.digest and old.stamp[0] >= entry.stamp[0]:
                continue  # It takes no more room than it did.
            size -= entry.stamp[0]
            scan.drafts[path][name] = entry._replace(is_settled=False, note=Note.TOO_LARGE)
        for path, names in scan.unread.items():
            names[:] = [name for name in names if scan.drafts[path][name].note is Note.NONE]

    def _read_each(self) -> Iterator[None]:
        """Read the files, and yield before each."""
        for path, names in self._scan.unread.items():
            try:
                with open_folder(self._scan.root, path) as folder:
                    for name in names:
                        yield
                        try:
                            self._read(folder, path, name)
                        except OSError as error:
                            self._record_failure(path, name, error)
            except OSError as error:
                for name in names:
                    self._record_failure(path, name, error)

    def _read(self, folder: int, path: str, name: str) -> None:
        if self._cancelled.is_set():
            raise Cancelled
        entries = self._scan.drafts[path]
        if entries[name].kind is Kind.LINK:
            target = os.fsencode(os.readlink(name, dir_fd=folder))
            entries[name] = entries[name]._replace(digest=self._storage.add_content(target))
            return

        descriptor = os.open(name, OPEN_FILE, dir_fd=folder)
        try:
            # The stamp is taken first, so that a write during the read shows at the next scan.
            now = time.time_ns()
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise FileNotFoundError(errno.ENOENT, "It is no longer a file")
            stamp = stamp_of(status)
            entry = Entry(Kind.FILE, stat.S_IMODE(status.st_mode), None, stamp, False)
            if status.st_size > entries[name].stamp[0] + self._scan.settings.max_file_bytes:
                entries[name] = entry._replace(note=Note.TOO_LARGE)  # It has grown since the walk.
                return
            is_compressed = ".git/objects/" in path
            digest = self._store_file(descriptor, status.st_size, compress=not is_compressed)
            entries[name] = entry._replace(digest=digest, is_settled=is_settled(stamp, now))
        finally:
            os.close(descriptor)

    def _store_file(self, descriptor: int, size: int, *, compress: bool) -> str:
        if size <= CHUNK_BYTES:
            return self._storage.add_content(
                b"".join(self._chunks(descriptor, size)), compress=compress
            )
        digest = digest_of_chunks(self._chunks(descriptor, size))
        if self._storage.has_content(digest):
            return digest
        return self._storage.add_stream(self._chunks(descriptor, size), compress=compress)

    def _chunks(self, descriptor: int, size: int) -> Iterator[bytes]:
        """Read up to `size` bytes, so that a file that keeps growing does not hold up the save."""
        offset = 0
        while offset < size and (
            chunk := os.pread(descriptor, min(CHUNK_BYTES, size - offset), offset)
        ):
            if self._cancelled.is_set():
                raise Cancelled
            offset += len(chunk)
            yield chunk

    def _record_failure(self, path: str, name: str, error: OSError) -> None:
        entries = self._scan.drafts[path]
        if error.errno in _GONE:
            del entries[name]
            entries[SELF] = entries[SELF]._replace(is_settled=False)
        elif error.errno in _UNREADABLE:
            # A file that was only closed with chmod still holds what was saved.
            old = self._scan.previous.entry(f"{path}/{name}")
            digest = old.digest if old and old.stamp[:3] == entries[name].stamp[:3] else None
            entries[name] = entries[name]._replace(digest=digest, note=Note.UNREADABLE)
        else:
            raise error
