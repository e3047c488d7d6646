"""A unified diff, or a log of them, as numbered rows under headings."""

import re
from dataclasses import dataclass, field

from sayso.tools.fs.diffs import parse_cut_notice

_HUNK = re.compile(r"(@@+) -(\d+)[^+]*\+(\d+)")
# File endings that are also the names of Pygments' lexers.
_LANGUAGES = {"py", "js", "jsx", "ts", "tsx", "go", "rs", "rb", "java", "c", "cpp", "cs", "sh"}
_LANGUAGES |= {"css", "html", "xml", "json", "yaml", "toml", "sql", "swift", "lua"}
_NOISE = ("index ", "--- ", "+++ ", "similarity index", "new file mode 100644")


@dataclass(frozen=True)
class Row:
    kind: str
    text: str
    number: int | str = ""


@dataclass
class Section:
    title: str = ""
    is_commit: bool = False
    rows: list[Row] = field(default_factory=list)
    whole_counts: dict[str, int] | None = None
    """The added and removed lines of the whole file, if its rows are cut."""

    @property
    def language(self) -> str | None:
        ending = self.title.rpartition(".")[2]
        return ending if ending in _LANGUAGES else None

    def count(self, kind: str) -> int:
        if self.whole_counts:
            return self.whole_counts[kind]
        return sum(row.kind == kind for row in self.rows)


def diff_sections(diff: str) -> list[Section]:
    """A file's own lines all start with a sign or a space, so none can pass for a heading."""
    sections, columns, old, new = [Section()], 0, 0, 0
    for line in diff.split("\n"):
        rows = sections[-1].rows
        if line.startswith(("commit ", "diff --")):
            is_commit, columns = line.startswith("commit "), 0
            sections.append(Section(line[7:19] if is_commit else _name_in(line), is_commit))
        elif counts := parse_cut_notice(line):
            sections[-1].whole_counts = {"added": counts[0], "removed": counts[1]}
            rows.append(Row("cut", line.removeprefix("\\ ")))
        elif hunk := _HUNK.match(line):
            columns, old, new = len(hunk[1]) - 1, int(hunk[2]), int(hunk[3])
            rows += [Row("gap", line)] * (new > 1)
        elif not columns:
            if line.startswith("+++ ") and not sections[-1].title:
                sections[-1].title = line[4:].removeprefix("b/")
            if line and not line.startswith(_NOISE):
                rows.append(Row({"+": "added", "-": "removed"}.get(line[0], "note"), line))
        elif line.startswith("\\"):
            rows.append(Row("note", line))
        elif "-" in line[:columns]:
            rows.append(Row("removed", line, old))
            old += 1
        elif line.startswith(("+", " ")):
            is_added = "+" in line[:columns]
            rows.append(Row("added" if is_added else "same", line, new))
            old, new = old + (not is_added), new + 1
        elif line:
            rows.append(Row("note", line))
    return [section for section in sections if section.title or section.rows]


def _name_in(line: str) -> str:
    names = line.split(" ", 2)[-1]
    half = names[2 : len(names) // 2]
    return half if names == f"a/{half} b/{half}" else names
