"""Reads files, and converts between their bytes and text."""

import codecs
import contextlib
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import chardet

from sayso.domain.shapes import quoted
from sayso.domain.values import pluralize
from sayso.tools.base import ToolFailed

MAX_FILE_BYTES = 20 * 1024 * 1024

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
# These codecs write a byte-order mark of their own. TextFile keeps the mark apart from the text.
_BOM_CODECS = {
    "utf-8-sig": ("utf-8", codecs.BOM_UTF8),
    "utf-16": ("utf-16-le", codecs.BOM_UTF16_LE),
    "utf-32": ("utf-32-le", codecs.BOM_UTF32_LE),
}
# Python counts these as text encodings, but no file is saved in them.
_NOT_CHARACTER_SETS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "charmap")
# This escape starts Japanese text in an encoding whose bytes would otherwise pass for ASCII.
_ISO_2022_JP = b"\x1b$B"
# Text in a legacy encoding has some valid UTF-8 by chance, but far more bytes that are not.
_CHARACTERS_PER_STRAY_BYTE = 4
_STRAY_BYTE = re.compile("[\udc80-\udcff]")


class NotText(ToolFailed):
    """A binary file, or one too large to treat as text."""


class BadEncoding(ToolFailed):
    """The encoding that was named is unknown, or the file cannot be read in it."""


def too_large_to_write() -> ToolFailed:
    return ToolFailed(f"Nothing was written. The file would be over {MAX_FILE_BYTES >> 20} MB.")


@dataclass(frozen=True)
class TextFile:
    """A file's text, with what is needed to write it back in the same form."""

    text: str = ""
    encoding: str = "utf-8"
    bom: bytes = b""
    is_guess: bool = False
    """Whether the encoding was detected, and may be wrong."""

    @classmethod
    def empty(cls, encoding: str) -> "TextFile":
        """Return an empty file in the named encoding. Raises BadEncoding for an unknown name."""
        try:
            name = codecs.lookup(encoding).name
            is_known = name not in _NOT_CHARACTER_SETS and bool("a".encode(name))
        except (LookupError, ValueError):
            is_known = False
        if not is_known:
            help = "name one such as utf-8, cp1252, iso-8859-2 or shift_jis"
            raise BadEncoding(f"{quoted(encoding)} is not an encoding.", help)
        return cls("", *_BOM_CODECS.get(name, (name, b"")))

    @cached_property
    def stray_bytes(self) -> int:
        """The number of bytes that the encoding could not decode."""
        return 0 if self.text.isascii() else _STRAY_BYTE.subn("", self.text)[1]

    @property
    def note(self) -> str | None:
        """A note on how the text was decoded, or None if it is valid Unicode."""
        stray = self.stray_bytes
        if self.encoding.startswith("utf-") and not (self.is_guess or stray):
            return None
        note = f"Read as {self.described_encoding}."
        if stray:
            note += f" That leaves {pluralize(stray, 'byte')} undecoded, shown as U+FFFD."
        return note

    @property
    def described_encoding(self) -> str:
        return f"{self.encoding}, which is a guess" if self.is_guess else self.encoding

    def in_encoding(self, name: str) -> "TextFile":
        """Return this file in the named encoding. Naming the present one keeps the BOM."""
        named = TextFile.empty(name)
        if self.bom and _without_byte_order(named.encoding) == _without_byte_order(self.encoding):
            return self
        return replace(named, text=self.text)

    def contradicts(self, data: bytes) -> bool:
        """Whether `data`, which this was decoded from, is plainly in another encoding."""
        if not self.encoding.startswith("utf-"):
            return is_unicode(data)
        return bool(self.stray_bytes) and _STRAY_BYTE.sub("", self.text).isascii()

    def with_own_line_ends(self, text: str) -> str:
        """Convert `text` to the line ending that most of this file's lines have."""
        if self._line_end is None:
            return text
        return text.replace("\r\n", "\n").replace("\n", self._line_end)

    @cached_property
    def _line_end(self) -> str | None:
        crlf, lf = self.text.count("\r\n"), self.text.count("\n")
        if not lf:
            return "\r" if "\r" in self.text else None
        return "\r\n" if crlf * 2 > lf else "\n"

    def encode(self, text: str) -> bytes:
        """Encode `text` as this file's new content. Raises ToolFailed if that could corrupt it."""
        text = text.removeprefix("\ufeff") if self.bom else text
        if self.is_guess:
            self._check_guess_is_safe_for(text)
        try:
            return self.bom + text.encode(self.encoding, "surrogateescape")
        except UnicodeEncodeError as error:
            problem = f"The file is in {self.encoding}, which has no `{error.object[error.start]}`."
            raise ToolFailed(problem, "use an escape, or convert the file first") from None

    def _check_guess_is_safe_for(self, text: str) -> None:
        """Refuse new non-ASCII characters, whose bytes would be wrong if the guess is wrong."""
        added = sorted(each for each in set(text) - set(self.text) if not each.isascii())
        if added:
            raise ToolFailed(
                f"Nothing was written. The file's encoding is only guessed to be {self.encoding}, "
                f"and a wrong guess would corrupt `{added[0]}`.",
                f'if the file reads correctly, call again with encoding "{self.encoding}"; '
                "if not, read it with another encoding",
            )


@contextlib.contextmanager
def open_parent_folder(path: Path, *, create: bool = False) -> Iterator[int]:
    """Yield a descriptor of the file's folder, opened without following any link.

    `path` is already resolved, so a link in it now was put there by a running command.
    """
    flags = os.O_DIRECTORY | os.O_NOFOLLOW | getattr(os, "O_PATH", os.O_RDONLY)
    folder = os.open("/", flags)
    try:
        for name in path.parts[1:-1]:
            if create and not os.access(name, os.F_OK, dir_fd=folder):
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            parent = folder
            folder = os.open(name, flags, dir_fd=parent)
            os.close(parent)
        yield folder
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        os.close(folder)


def read_resolved(path: Path) -> bytes:
    """Read a file by its resolved path. It fails if any part of the path has become a link."""
    with open_parent_folder(path) as folder:
        return read_bytes(path.name, folder)


def read_if_exists(path: Path) -> bytes | None:
    try:
        return read_resolved(path)
    except FileNotFoundError:
        return None


def read_bytes(path: Path | str, folder: int | None = None) -> bytes:
    """Read a regular file of limited size. `folder` is the descriptor that `path` starts from."""
    # Without O_NONBLOCK, opening a named pipe would wait for ever.
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=folder)
    try:
        status = os.fstat(descriptor)
        if stat.S_ISDIR(status.st_mode):
            raise ToolFailed("That is a folder.", "use list_files")
        if not stat.S_ISREG(status.st_mode):
            raise ToolFailed("That is not a regular file.")
        if status.st_size > MAX_FILE_BYTES:
            raise NotText(
                f"The file is over {MAX_FILE_BYTES >> 20} MB.", "use bash for a part of it"
            )
        with open(descriptor, "rb", buffering=0, closefd=False) as file:
            return file.readall()
    finally:
        os.close(descriptor)


def is_unicode(data: bytes) -> bool:
    """Whether the bytes declare their encoding, by a mark or by valid UTF-8 beyond ASCII."""
    return not data.isascii() and _as_unicode(data) is not None


def decode(data: bytes, encoding: str | None = None) -> TextFile:
    """Decode a file. Unless `encoding` is named, that of a non-Unicode file is guessed.

    Bytes that the encoding lacks become lone surrogates, so they are written back unchanged.
    """
    if encoding:
        file = _as_named(data, encoding)
    else:
        file = _as_unicode(data) or _as_damaged_utf8(data) or _as_guessed(data)
    if "\0" in file.text:
        raise _binary_error(data)
    return file


def _as_unicode(data: bytes) -> TextFile | None:
    if data.isascii() and _ISO_2022_JP in data and b"\0" not in data:
        return None
    bom, encoding = next((each for each in _BOMS if data.startswith(each[0])), (b"", "utf-8"))
    try:
        text = data[len(bom) :].decode(encoding)
    except UnicodeDecodeError:
        return None
    return None if "\0" in text else TextFile(text, encoding, bom)


def _as_damaged_utf8(data: bytes) -> TextFile | None:
    """Decode UTF-8 with a few stray bytes, as in a log. chardet rejects UTF-8 at the first one."""
    valid = data.decode(errors="ignore")
    stray = len(data) - len(valid.encode())
    beyond_ascii = len(valid) - len(valid.encode("ascii", "ignore"))
    if stray and beyond_ascii >= _CHARACTERS_PER_STRAY_BYTE * stray and "\0" not in valid:
        return replace(_as_named(data, "utf-8"), is_guess=True)
    return None


def _as_guessed(data: bytes) -> TextFile:
    guess = chardet.detect(
        data.replace(b"\x1b[", b"["),  # chardet takes a log's colour codes for binary data
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=len(data),
        prefer_superset=True,
    )
    if guess["encoding"]:
        with contextlib.suppress(BadEncoding):
            return replace(_as_named(data, guess["encoding"]), is_guess=True)
    raise _binary_error(data)


def _binary_error(data: bytes) -> NotText:
    """A log can be text but for a few NUL bytes, so the error says where the first one is."""
    if (first := data.find(b"\0")) < 0:
        return NotText("The file is binary.", "if it is text, name its `encoding`")
    line = data.count(b"\n", 0, first) + 1
    return NotText(f"The file is binary: line {line:,} has a NUL byte.", "use bash to look at it")


def _as_named(data: bytes, name: str) -> TextFile:
    encoding, bom = TextFile.empty(name).encoding, b""
    for known_bom, bom_encoding in _BOMS:
        if data.startswith(known_bom) and _without_byte_order(bom_encoding) == _without_byte_order(
            encoding
        ):
            encoding, bom = bom_encoding, known_bom
            break
    try:
        return TextFile(data[len(bom) :].decode(encoding, "surrogateescape"), encoding, bom)
    except UnicodeDecodeError as error:
        problem = f"The file is not in {encoding}: {error.reason} at byte {error.start:,}."
        raise BadEncoding(problem, "name another encoding, or none") from None


def _without_byte_order(encoding: str) -> str:
    return encoding.removesuffix("-le").removesuffix("-be")


def with_lf(text: str) -> str:
    """Convert line endings to LF. A lone CR ends a line only in a file with no LF."""
    return text.replace("\r\n" if "\n" in text else "\r", "\n")


def lines_of(text: str) -> list[str]:
    """Split lines as editors and grep do. str.splitlines would also split at form feeds."""
    return with_lf(text).removesuffix("\n").split("\n") if text else []
