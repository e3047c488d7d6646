"""Parses a unified diff, or a git log with diffs, into numbered rows for display."""

import re
from dataclasses import dataclass, field

from sayso.tools.fs.diffs import parse_cut_notice

_HUNK = re.compile(r"(@@+) -(\d+)[^+]*\+(\d+)")
# These file extensions are also names of Pygments lexers.
_LANGUAGES = {"py", "js", "jsx", "ts", "tsx", "go", "rs", "rb", "java", "c", "cpp", "cs", "sh"}
_LANGUAGES |= {"css", "html", "xml", "json", "yaml", "toml", "sql", "swift", "lua"}
_HIDDEN_HEADERS = ("index ", "--- ", "+++ ", "similarity index", "new file mode 100644")


@dataclass(frozen=True)
class Row:
    """One displayed line. `kind` is its CSS class."""

    kind: str
    text: str
    number: int | str = ""


@dataclass
class Section:
    """The rows of one file, or the header of one commit."""

    title: str = ""
    is_commit: bool = False
    rows: list[Row] = field(default_factory=list)
    whole_counts: dict[str, int] | None = None
    """The added and removed lines of the whole file, if its rows are cut."""

    @property
    def language(self) -> str | None:
        extension = self.title.rpartition(".")[2]
        return extension if extension in _LANGUAGES else None

    def count(self, kind: str) -> int:
        if self.whole_counts:
            return self.whole_counts[kind]
        return sum(row.kind == kind for row in self.rows)


def diff_sections(diff: str) -> list[Section]:
    """Split a diff by file and commit.

    A file's content cannot pass for a heading, because its lines all start with a sign or a space.
    """
    sections = [Section()]
    columns = 0  # The width of the signs: 0 outside a hunk, and more than 1 in a merge.
    old = new = 0
    for line in diff.split("\n"):
        section = sections[-1]
        rows = section.rows
        if line.startswith("commit "):
            sections.append(Section(line[7:19], is_commit=True))
            columns = 0
        elif line.startswith("diff --"):
            sections.append(Section(_file_name(line)))
            columns = 0
        elif counts := parse_cut_notice(line):
            section.whole_counts = {"added": counts[0], "removed": counts[1]}
            rows.append(Row("cut", line.removeprefix("\\ ")))
        elif hunk := _HUNK.match(line):
            columns = len(hunk[1]) - 1
            old, new = int(hunk[2]), int(hunk[3])
            if new > 1:
                rows.append(Row("gap", line))
        elif not columns:
            _add_header_line(section, line)
        elif line.startswith("\\"):
            rows.append(Row("note", line))
        elif "-" in line[:columns]:
            rows.append(Row("removed", line, old))
            old += 1
        elif line.startswith(("+", " ")):
            is_added = "+" in line[:columns]
            rows.append(Row("added" if is_added else "same", line, new))
            old += 0 if is_added else 1
            new += 1
        elif line:
            rows.append(Row("note", line))
    return [section for section in sections if section.title or section.rows]


def _add_header_line(section: Section, line: str) -> None:
    if line.startswith("+++ ") and not section.title:
        section.title = line[4:].removeprefix("b/")
    if line and not line.startswith(_HIDDEN_HEADERS):
        section.rows.append(Row({"+": "added", "-": "removed"}.get(line[0], "note"), line))


def _file_name(line: str) -> str:
    """Return the path in `diff --git a/PATH b/PATH`, or both paths if they differ."""
    names = line.split(" ", 2)[-1]
    half = names[2 : len(names) // 2]
    return half if names == f"a/{half} b/{half}" else names
