"""The kinds of harm that a review card reports, and the sentence that sums them up."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from sayso.domain.changes import stored_path
from sayso.domain.paths import path_below
from sayso.domain.shapes import as_code
from sayso.domain.values import INVISIBLE_CHARACTER, pluralize, shorten, storable

_MAX_NAMES = 3
_MAX_CLAUSES = 3


class HarmKind(Enum):
    """A reason to stop for a review, the gravest first. The value is its clause in a summary."""

    DELETED = "deleted {}"
    EMPTIED = "emptied {}"
    DROPPED = "dropped {}"
    DISCARDED = "threw away your uncommitted work in {}"
    OVERWRITTEN = "overwrote {}"
    UNREADABLE = "made {} unreadable"
    OTHER_BRANCH = "moved {}"
    GUARDED = "changed {}"
    UNCHECKED = "changed {} in a way that Sayso could not check"
    TOO_MANY = "changed {} in all"

    @property
    def can_be_allowed(self) -> bool:
        """Whether an `Edit` allow rule for the path lifts it."""
        in_git = (HarmKind.DROPPED, HarmKind.OTHER_BRANCH, HarmKind.UNCHECKED)
        return self not in (*in_git, HarmKind.GUARDED)


@dataclass(frozen=True)
class Finding:
    """One harmed path, or one harmed part of git."""

    path: str
    kind: HarmKind
    reason: str
    name: str | None = None
    """What a summary calls it, if it is not a file: "2 commits of yours from main"."""


def shown_name(text: str, length: int = 60) -> str:
    """Make a name that a command chose safe to put in one of Sayso's own sentences."""
    name = INVISIBLE_CHARACTER.sub("\ufffd", stored_path(text))
    name = name.replace("\n", "\ufffd").replace("`", "'")
    return name if len(name) <= length else "…" + name[1 - length :]


def summarize(command: str | None, findings: Sequence[Finding], root: str, file_count: int) -> str:
    """Say in one short sentence what a command did. `file_count` is what the limit counted.

    Without a `command`, it was one of the conversation's background processes.
    """
    by_kind: dict[HarmKind, list[Finding]] = defaultdict(list)
    named = set()
    for finding in findings:
        if finding.kind is not HarmKind.GUARDED or finding.path not in named:
            by_kind[finding.kind].append(finding)
            named.add(finding.path)
    if len(findings) - file_count >= file_count:  # The other clauses already count these files.
        by_kind.pop(HarmKind.TOO_MANY, None)
    kinds = [kind for kind in HarmKind if kind in by_kind]

    clauses = []
    for kind in kinds[:_MAX_CLAUSES]:
        if kind is not HarmKind.TOO_MANY:
            clauses.append(kind.value.format(_names(by_kind[kind], root)))
        elif clauses:
            clauses.append(kind.value.format(pluralize(file_count, "file")))
        else:
            clauses.append(f"changed {pluralize(file_count, 'file')}")
    if others := sum(len(by_kind[kind]) for kind in kinds[_MAX_CLAUSES:]):
        clauses.append(f"made {pluralize(others, 'more change')} to review")

    shown = "A background process"
    if command is not None:
        first_line, _, rest = storable(command).strip().partition("\n")
        shown = as_code(shorten(first_line + (" …" if rest else ""), 60))
    return f"{shown} {', '.join(clauses[:-1])}{', and ' * (len(clauses) > 1)}{clauses[-1]}"


def _names(findings: Sequence[Finding], root: str) -> str:
    """Name a few files, or count them by folder: "README.md and 3 files in data/"."""
    items = [(name, 1) for name in dict.fromkeys(each.name for each in findings) if name]
    by_folder: dict[str, list[str]] = defaultdict(list)
    for finding in findings:
        if not finding.name:
            path = path_below(root, finding.path) or finding.path
            by_folder[path[: path.find("/", 1) + 1] or path].append(path)

    for paths in sorted(by_folder.values(), key=lambda paths: (len(paths) > 1, -len(paths))):
        if len(paths) == 1:
            items.append((shown_name(paths[0]), 1))
        else:
            folder = shown_name(common_folder(paths))
            items.append((f"{pluralize(len(paths), 'file')} in {folder}/", len(paths)))

    if len(items) > _MAX_NAMES:
        items.sort(key=lambda item: -item[1])
        others = sum(count for _, count in items[_MAX_NAMES - 1 :])
        has_only_files = not any(finding.name for finding in findings)
        rest = pluralize(others, "more file") if has_only_files else f"{others:,} more"
        items[_MAX_NAMES - 1 :] = [(rest, others)]
    names = [name for name, _ in items]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def common_folder(paths: Sequence[str]) -> str:
    """The deepest folder that holds all of these files."""
    first, last = min(paths).split("/")[:-1], max(paths).split("/")[:-1]
    shared = []
    for name, other in zip(first, last, strict=False):
        if name != other:
            break
        shared.append(name)
    return "/".join(shared)
