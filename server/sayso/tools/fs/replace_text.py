"""Replaces text in a file for edit_file, in linear time. Any line end matches any other."""

import contextlib
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from sayso.tools.base import ToolFailed
from sayso.tools.fs.text_files import MAX_FILE_BYTES, TextFile, decode, too_large_to_write, with_lf


class _Piece(NamedTuple):
    """Some text that stays, the match that follows it, and what replaces the match."""

    kept: str
    old: str
    new: str


@dataclass(frozen=True)
class Replaced:
    """A file's text and bytes after an edit, and the number of places that changed."""

    text: str
    data: bytes
    places: int


def replace_text(
    file: TextFile, content: bytes, old: str, new: str, *, everywhere: bool, name: str
) -> Replaced:
    """Replace `old` in `file`, which was decoded from `content`. No other byte changes."""
    plain, wanted = with_lf(file.text), old.replace("\r\n", "\n")
    places = plain.count(wanted)
    if not places:
        help = "read the file again, and copy the text with its exact indentation"
        raise ToolFailed(f"old_string is not in {name}.", help)
    if not everywhere and plain.find(wanted, plain.find(wanted) + 1) >= 0:
        how = f"{places:,} times" if places > 1 else "in places that overlap"
        help = "add the lines around it, or set replace_all"
        raise ToolFailed(f"old_string is in {name} {how}.", help)
    if len(plain) + places * (len(new) - len(wanted)) > MAX_FILE_BYTES:
        raise too_large_to_write()

    if plain == file.text:
        text = plain.replace(wanted, file.with_own_line_ends(new))
    else:
        text = "".join(piece.kept + piece.new for piece in _pieces(file, plain, wanted, new))
    if text == file.text:
        raise ToolFailed("That changes only line ends, which an edit keeps.", "use bash")

    data = file.encode(text)
    if file.encode(file.text) != content:
        data = _spliced(file, content, _pieces(file, plain, wanted, new), text)
    return Replaced(text, data, places)


def _pieces(file: TextFile, plain: str, wanted: str, new: str) -> Iterator[_Piece]:
    """Find `wanted` in `plain`, which has LF for each CRLF, and cut the real text at each match."""
    returns_before = [0, *accumulate(end == "\r\n" for end in _line_ends(file.text))]
    with_files_ends, lines_in_match = file.with_own_line_ends(new), wanted.count("\n")

    line = plain_end = real_end = 0
    while (plain_start := plain.find(wanted, plain_end)) >= 0:
        line += plain.count("\n", plain_end, plain_start)
        real_start = plain_start + returns_before[line]
        kept = file.text[real_end:real_start]

        line += lines_in_match
        plain_end = plain_start + len(wanted)
        real_end = plain_end + returns_before[line]
        old = file.text[real_start:real_end]
        has_own_ends = lines_in_match and "\n" in new
        yield _Piece(
            kept, old, TextFile(old).with_own_line_ends(new) if has_own_ends else with_files_ends
        )
    yield _Piece(file.text[real_end:], "", "")


def _line_ends(text: str) -> list[str]:
    return re.findall(r"\r?\n" if "\n" in text else "\r", text)


def _spliced(file: TextFile, content: bytes, pieces: Iterable[_Piece], text: str) -> bytes:
    """Copy the bytes between the matches, instead of encoding their text again.

    Some encodings, such as cp932, have two codes for one character, and Python writes only one.
    """

    def encoded(part: str) -> bytes:
        return part.encode(file.encoding, "surrogateescape")

    source, parts = io.BytesIO(content.removeprefix(file.mark)), [file.mark]
    for piece in pieces:
        parts += [source.read(len(encoded(piece.kept))), encoded(piece.new)]
        source.read(len(encoded(piece.old)))

    data = b"".join(parts)
    with contextlib.suppress(ToolFailed):
        if decode(data, file.encoding).text == text:
            return data
    problem = f"An edit in {file.encoding} would also change other bytes of this file."
    raise ToolFailed(problem, "name another encoding, or use bash")
