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
_ROOMY_BYTES = 50 * limits.DIFF_CHARS
_CRAMPED_FILE_BYTES = 2_000
_MOST_PATCHES_PER_FOLDER = 5_000


@dataclass
class LineCounts:
    """How many lines were added to and removed from a file, or from several."""

    added: int = 0
    removed: int = 0
    note: str = ""
    """Why the lines are not counted, such as `binary`."""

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
    """One file's part of a diff. The counts are of all of it, though the body may be a part."""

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
        self._open: FilePatch | None = None
        self._columns = 0
        """The number of signs before a line: none in a header, and one for each parent."""
        self._kept_bytes = 0
        self._in_folder = Counter[str]()

    @property
    def room(self) -> int:
        """How many bytes of the next file are worth keeping."""
        return limits.DIFF_CHARS if self._kept_bytes < _ROOMY_BYTES else _CRAMPED_FILE_BYTES

    def read(self, stream: BinaryIO) -> None:
        while block := stream.read(_BLOCK_BYTES):
            block += stream.readline(limits.DIFF_CHARS)
            starts = [0, *(found.end() for found in _BEFORE_HEADING.finditer(block))]
            for start, end in zip(starts, [*starts[1:], len(block)], strict=True):
                self._take(block[start:end])
            if not block.endswith(b"\n"):
                self._skip_rest_of_line(block.rpartition(b"\n")[2], stream)
        self._close_patch()

    def add(self, patch: FilePatch) -> None:
        self.totals.setdefault(patch.path, LineCounts()).add(patch.counts)
        folder = patch.path.partition("/")[0]
        patch.rank = self._in_folder[folder]
        self._in_folder[folder] += 1
        if patch.rank < _MOST_PATCHES_PER_FOLDER:
            self.patches.append(patch)
            self._kept_bytes += len(patch.body)
        else:
            self.is_whole = False

    def _take(self, piece: bytes) -> None:
        """Takes some lines, of which only the first can be a heading."""
        if piece.startswith(b"commit "):
            self._close_patch()
            self._commit = os.fsdecode(piece[7:].partition(b"\n")[0])
        elif piece.startswith(b"diff --"):
            self._close_patch()
            self._open = FilePatch("", b"", LineCounts(), self._commit)
        elif piece.startswith(b"@@") and self._open:
            self._open.path = self._open.path or path_in(self._open.header)
            self._columns = piece.find(b" ") - 1

        if self._open is None:
            kept = self.messages.get(self._commit, b"")
            more = piece[: max(self.room + 1 - len(kept), 0)]  # one byte more tells of the cut
            self.messages[self._commit] = kept + more
            self._kept_bytes += len(more)
        elif self._columns:
            self._take_hunk(self._open, piece)
        else:
            self._open.header += piece
        self._search_in(piece)

    def _take_hunk(self, patch: FilePatch, piece: bytes) -> None:
        lines = b"\n" + piece
        if self._columns == 1:
            patch.counts.add(LineCounts(lines.count(b"\n+"), lines.count(b"\n-")))
        else:
            signs = re.findall(rb"\n([-+ ]{%d})" % self._columns, lines)
            removed = sum(b"-" in each for each in signs)
            patch.counts.add(LineCounts(sum(b"+" in each for each in signs), removed))

        if patch.is_whole:
            kept = whole_lines(piece, self.room - len(patch.body))
            patch.body += kept
            patch.is_whole = kept == piece

    def _skip_rest_of_line(self, start: bytes, stream: BinaryIO) -> None:
        """Searches the rest of a line that is too long to show."""
        signs, piece = start[: self._columns], start
        while not piece.endswith(b"\n") and (more := stream.readline(_BLOCK_BYTES)):
            piece = piece[-_OVERLAP_BYTES:] + more
            self._search_in(signs + piece)

    def _search_in(self, piece: bytes) -> None:
        if self._search is None:
            return
        if self._open is None:
            self._search(self._commit, None, piece)
        elif self._columns:
            added = re.findall(rb"\n {0,%d}\+.*" % (self._columns - 1), b"\n" + piece)
            self._search(self._commit, self._open.path, b"".join(added))

    def _close_patch(self) -> None:
        patch = self._open
        self._open, self._columns = None, 0
        if patch is None:
            return
        patch.path = patch.path or path_in(patch.header)
        if b"\nBinary files " in patch.header:
            patch.counts.note = "binary"
        if b"\nnew file mode " in patch.header:
            self.created.setdefault(patch.path, patch.commit)
        self.add(patch)


def whole_lines(text: bytes, most: int) -> bytes:
    """The first lines that fit. A cut line could end in part of a secret, which no mask fits."""
    return text[: text.rfind(b"\n", 0, max(most, 0)) + 1]


def path_in(header: bytes) -> str:
    """The path in a file's header. One that git puts in quotes keeps its escapes."""
    first = header.partition(b"\n")[0]
    names = first.split(b" ", 2)[-1]
    if moved := re.search(rb"\n(?:rename|copy) to (.*)", header):
        name = moved[1]
    elif first.startswith(b"diff --git "):
        name = names[len(names) // 2 + 1 :].replace(b"b/", b"", 1)  # both halves are the same path
    else:
        name = names
    return os.fsdecode(name[1:-1] if name.startswith(b'"') else name)
