"""Reads git's diff or log as a stream: it counts every line, and keeps the start of each file."""

import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO

from sayso.domain import limits

_BLOCK_BYTES = 64 * 1024
_OVERLAP_BYTES = 512
# A file's own lines start with a sign or a space, and a message's with spaces.
_BEFORE_HEADING = re.compile(rb"\n(?=commit |diff --|@@)")
# Memory is bounded by keeping less of each file as the total grows, and only so many per folder.
_SOFT_LIMIT_BYTES = 50 * limits.DIFF_CHARS
_REDUCED_FILE_BYTES = 2_000
_MAX_PATCHES_PER_FOLDER = 5_000


@dataclass
class LineCounts:
    """How many lines were added to and removed from a file, or from several."""

    added: int = 0
    removed: int = 0
    note: str = ""
    """The reason why the lines are not counted, such as `binary`."""

    def add(self, other: "LineCounts") -> None:
        self.added += other.added
        self.removed += other.removed
        self.note = self.note or other.note

    def __str__(self) -> str:
        numbers = f"+{self.added:,} -{self.removed:,}"
        if not self.note:
            return numbers
        return f"{numbers}, {self.note}" if self.added or self.removed else self.note


@dataclass
class FilePatch:
    """One file's part of a diff. The counts cover all of it, even if the body is cut."""

    path: str
    header: bytes
    counts: LineCounts
    commit: str = ""
    body: bytes = b""
    """Whole lines, from the first hunk on."""
    is_whole: bool = True
    rank: int = 0
    """How many patches came before it in the same top-level folder."""


class DiffReader:
    """Collects the files and commit messages of a diff in bounded memory. Its methods block.

    `search` is given all the new text, kept or not, with its commit and its file.
    """

    def __init__(self, search: Callable[[str, str | None, bytes], None] | None = None) -> None:
        self.patches: list[FilePatch] = []
        self.totals: dict[str, LineCounts] = {}
        """Every file, with its counts summed over the commits."""
        self.created: dict[str, str] = {}
        """The commit that made each new file."""
        self.messages: dict[str, bytes] = {}
        """Each commit's heading and message."""
        self.is_whole = True
        """Whether every file that `totals` counts has all its patches here."""

        self._search = search
        self._commit = ""
        self._current: FilePatch | None = None
        self._columns = 0
        """The number of signs before a line: none in a header, and one for each parent."""
        self._kept_bytes = 0
        self._in_folder = Counter[str]()

    @property
    def room(self) -> int:
        """How many bytes of the next file are worth keeping."""
        return limits.DIFF_CHARS if self._kept_bytes < _SOFT_LIMIT_BYTES else _REDUCED_FILE_BYTES

    def read(self, stream: BinaryIO) -> None:
        while block := stream.read(_BLOCK_BYTES):
            block += stream.readline(limits.DIFF_CHARS)
            starts = [0, *(found.end() for found in _BEFORE_HEADING.finditer(block))]
            for start, end in zip(starts, [*starts[1:], len(block)], strict=True):
                self._parse(block[start:end])
            if not block.endswith(b"\n"):
                self._skip_rest_of_line(block.rpartition(b"\n")[2], stream)
        self._close_patch()

    def add(self, patch: FilePatch) -> None:
        self.totals.setdefault(patch.path, LineCounts()).add(patch.counts)
        folder = patch.path.partition("/")[0]
        patch.rank = self._in_folder[folder]
        self._in_folder[folder] += 1
        if patch.rank < _MAX_PATCHES_PER_FOLDER:
            self.patches.append(patch)
            self._kept_bytes += len(patch.body)
        else:
            self.is_whole = False

    def _parse(self, chunk: bytes) -> None:
        """Parse some lines, of which only the first can be a heading."""
        if chunk.startswith(b"commit "):
            self._close_patch()
            self._commit = os.fsdecode(chunk[7:].partition(b"\n")[0])
        elif chunk.startswith(b"diff --"):
            self._close_patch()
            self._current = FilePatch("", b"", LineCounts(), self._commit)
        elif chunk.startswith(b"@@") and self._current:
            self._current.path = self._current.path or _header_path(self._current.header)
            self._columns = chunk.find(b" ") - 1

        if self._current is None:
            kept = self.messages.get(self._commit, b"")
            more = chunk[: max(self.room + 1 - len(kept), 0)]  # An extra byte marks a cut.
            self.messages[self._commit] = kept + more
            self._kept_bytes += len(more)
        elif self._columns:
            self._parse_hunk(self._current, chunk)
        else:
            self._current.header += chunk
        self._search_in(chunk)

    def _parse_hunk(self, patch: FilePatch, chunk: bytes) -> None:
        lines = b"\n" + chunk
        if self._columns == 1:
            patch.counts.add(LineCounts(lines.count(b"\n+"), lines.count(b"\n-")))
        else:
            signs = re.findall(rb"\n([-+ ]{%d})" % self._columns, lines)
            removed = sum(b"-" in each for each in signs)
            patch.counts.add(LineCounts(sum(b"+" in each for each in signs), removed))

        if patch.is_whole:
            kept = whole_lines(chunk, self.room - len(patch.body))
            patch.body += kept
            patch.is_whole = kept == chunk

    def _skip_rest_of_line(self, start: bytes, stream: BinaryIO) -> None:
        """Searches the rest of a line that is too long to show."""
        signs = start[: self._columns]
        chunk = start
        while not chunk.endswith(b"\n") and (more := stream.readline(_BLOCK_BYTES)):
            chunk = chunk[-_OVERLAP_BYTES:] + more
            self._search_in(signs + chunk)

    def _search_in(self, chunk: bytes) -> None:
        if self._search is None:
            return
        if self._current is None:
            self._search(self._commit, None, chunk)
        elif self._columns:
            added = re.findall(rb"\n {0,%d}\+.*" % (self._columns - 1), b"\n" + chunk)
            self._search(self._commit, self._current.path, b"".join(added))

    def _close_patch(self) -> None:
        patch = self._current
        self._current = None
        self._columns = 0
        if patch is None:
            return
        patch.path = patch.path or _header_path(patch.header)
        if b"\nBinary files " in patch.header:
            patch.counts.note = "binary"
        if b"\nnew file mode " in patch.header:
            self.created.setdefault(patch.path, patch.commit)
        self.add(patch)


def whole_lines(text: bytes, max_bytes: int) -> bytes:
    """Return the first lines that fit. A cut line could end in half a secret, and evade masking."""
    return text[: text.rfind(b"\n", 0, max(max_bytes, 0)) + 1]


def _header_path(header: bytes) -> str:
    """Return the path in a file's header. A path that git quotes keeps its escapes."""
    first = header.partition(b"\n")[0]
    names = first.split(b" ", 2)[-1]
    if moved := re.search(rb"\n(?:rename|copy) to (.*)", header):
        name = moved[1]
    elif first.startswith(b"diff --git "):
        name = names[len(names) // 2 + 1 :].replace(b"b/", b"", 1)  # both halves are the same path
    else:
        name = names
    return os.fsdecode(name[1:-1] if name.startswith(b'"') else name)
