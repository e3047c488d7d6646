"""A folder tree at one moment, and the differences between two of them.

A snapshot never changes. A scan makes a new one that shares every unchanged `Folder` with the last,
so comparing two snapshots costs little more than their differences.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from operator import attrgetter
from typing import NamedTuple, TypeAlias

from sayso.domain.changes import Change, PathKind, PathState

Stamp: TypeAlias = tuple[int, ...]
"""A path's size, inode, mtime and ctime. While they stay the same, so does its content."""

stamp_of = attrgetter("st_size", "st_ino", "st_mtime_ns", "st_ctime_ns")

SELF = ""
"""The name of a folder's own entry, which holds its mode and stamp."""
REPOSITORY = "/"
"""The name of the entry that holds a repository's `GitFacts`, in the folder where it starts."""


class Kind(IntEnum):
    """What an entry stands for. The numbers are stored."""

    FILE = 1
    LINK = 2
    FOLDER = 3
    OUTPUT_FILE = 4
    OUTPUT_FOLDER = 5
    PLACEHOLDER = 6
    GIT_FACTS = 7


class Note(IntEnum):
    """What is unusual about an entry. The numbers are stored."""

    NONE = 0
    TOO_LARGE = 1
    UNREADABLE = 2
    CACHE = 3
    """A folder that held a marker such as CACHEDIR.TAG when it was first seen."""
    PAST_LIMIT = 4
    """A new folder in a tree that had grown too large. It does not yet count as saved."""


class Entry(NamedTuple):
    """One name in a folder."""

    kind: Kind
    mode: int | None = None
    digest: str | None = None
    stamp: Stamp = ()
    is_settled: bool = True
    """False if the path could have changed again without a new stamp, so it must be read again."""
    note: Note = Note.NONE

    @property
    def state(self) -> PathState | None:
        kind = _PATH_KINDS.get(self.kind)
        return PathState(kind, self.digest, self.mode) if kind else None

    @property
    def is_output(self) -> bool:
        return self.kind in (Kind.OUTPUT_FILE, Kind.OUTPUT_FOLDER)


_PATH_KINDS = {Kind.FILE: PathKind.FILE, Kind.LINK: PathKind.LINK, Kind.FOLDER: PathKind.FOLDER}

SUBFOLDER = Entry(Kind.FOLDER)
"""A saved folder's entry in its parent. The rest is in its own `Folder`."""


class Folder:
    """A folder's entries, with what a scan needs in order to see quickly that none has changed."""

    __slots__ = ("bytes", "entries", "gaps", "is_settled", "own", "stamps", "subfolders", "watched")

    def __init__(self, entries: Mapping[str, Entry]) -> None:
        self.entries = entries
        self.own = entries[SELF]
        self.subfolders = [name for name, entry in entries.items() if entry == SUBFOLDER]
        self.watched = [name for name, entry in entries.items() if entry.stamp and name != SELF]
        self.stamps = [entries[name].stamp for name in self.watched]
        self.is_settled = all(entry.is_settled for entry in entries.values())
        self.bytes = sum(e.stamp[0] for e in entries.values() if e.digest and e.stamp)
        self.gaps = [n for n, e in entries.items() if e.note in (Note.TOO_LARGE, Note.UNREADABLE)]


def join(folder: str, name: str) -> str:
    return folder if name == SELF else f"{folder}/{name}"


@dataclass(frozen=True)
class Snapshot:
    """Every saved folder under one root, by its absolute path."""

    folders: Mapping[str, Folder] = field(default_factory=dict)
    generation: int = 0
    """The number under which the baseline stores it."""

    def entry(self, path: str) -> Entry | None:
        if folder := self.folders.get(path):
            return folder.own
        parent, _, name = path.rpartition("/")
        folder = self.folders.get(parent)
        return folder.entries.get(name) if folder else None

    def states_under(self, path: str) -> Iterator[tuple[str, PathState]]:
        """Yield the saved files, links and folders inside a folder, at any depth."""
        pending = [path] if path in self.folders else []
        while pending:
            parent = pending.pop()
            for name, entry in self.folders[parent].entries.items():
                inner = join(parent, name)
                if entry == SUBFOLDER:
                    pending.append(inner)
                elif inner != path and (state := entry.state):
                    yield inner, state

    def noted(self, note: Note) -> list[str]:
        """The paths that are too large, or those that are unreadable."""
        return sorted(
            join(path, name)
            for path, folder in self.folders.items()
            for name in folder.gaps
            if folder.entries[name].note is note
        )

    def is_in_output(self, path: str) -> bool:
        """Whether a path is unsaved build output, or lies in a folder that is."""
        while path and not (entry := self.entry(path)):
            path = path.rpartition("/")[0]
        return bool(path and entry and entry.is_output)

    def holds_only_placeholders(self, path: str) -> bool:
        """Whether the sandbox made this folder, in order to put placeholders in it."""
        inner = [item for item in self.folders[path].entries.items() if item[0] != SELF]
        return bool(inner) and all(
            entry.kind is Kind.PLACEHOLDER
            or (entry == SUBFOLDER and self.holds_only_placeholders(join(path, name)))
            for name, entry in inner
        )


def changed_entries(
    before: Snapshot, after: Snapshot
) -> Iterator[tuple[str, str, Entry | None, Entry | None]]:
    """Yield the folder, the name, and the old and new entry, wherever the two differ."""
    if before.folders is after.folders:
        return
    for path in before.folders.keys() | after.folders.keys():
        old_folder, new_folder = before.folders.get(path), after.folders.get(path)
        if old_folder is new_folder:
            continue
        old = old_folder.entries if old_folder else {}
        new = new_folder.entries if new_folder else {}
        for name in old.keys() | new.keys():
            if old.get(name) != new.get(name):
                yield path, name, old.get(name), new.get(name)


@dataclass
class Differences:
    """What changed between two snapshots. `Comparison` describes the fields."""

    changes: list[Change] = field(default_factory=list)
    vanished: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)


def differences(before: Snapshot, after: Snapshot) -> Differences:
    found = Differences()
    changed = changed_entries(before, after)
    for path in {join(folder, name) for folder, name, _, _ in changed if name != REPOSITORY}:
        old, new = before.entry(path), after.entry(path)
        if old and old.kind is Kind.OUTPUT_FOLDER and not (new and _is_folder(new)):
            found.vanished.append(path)
        if new and new.note is Note.UNREADABLE and not (old and old.note is Note.UNREADABLE):
            found.unreadable.append(path)
        if change := _change_at(path, before, after):
            found.changes.append(change)
    return found


def _is_folder(entry: Entry) -> bool:
    return entry.kind in (Kind.FOLDER, Kind.OUTPUT_FOLDER)


def _change_at(path: str, before: Snapshot, after: Snapshot) -> Change | None:
    old, new = before.entry(path), after.entry(path)
    change = Change(path, old.state if old else None, new.state if new else None)
    if change.before is None and change.after is None:
        return None
    if old and new and change.before == change.after:
        # Only its stamp can tell whether a file that is not saved has changed.
        is_unknown = old.kind is Kind.FILE and old.digest is None
        return change if is_unknown and old.stamp[:3] != new.stamp[:3] else None
    if change.before is None:
        return None if _is_unknown(path, before, after) else change
    if change.after is None:
        return None if _is_unknown(path, after, before) else change
    return change


def _is_unknown(path: str, without: Snapshot, holder: Snapshot) -> bool:
    """Whether a path that only `holder` has saved may well have been there at both moments.

    Reporting it as created would make an undo delete something that the command did not make.
    """
    if path in holder.folders and holder.holds_only_placeholders(path):
        return True
    nearest = path
    while not (entry := without.entry(nearest)):
        nearest = nearest.rpartition("/")[0]
        if not nearest:
            return False
    other = holder.entry(nearest)
    if entry.is_output:
        return other is not None and _is_folder(other) == _is_folder(entry)
    if entry.kind is Kind.FOLDER and entry.note is Note.UNREADABLE:
        return len(without.folders[nearest].entries) == 1  # It has never been listed.
    return False
