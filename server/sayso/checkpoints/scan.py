"""Walks a folder tree, and finds what differs from the last snapshot by size, inode and times.

The walk reads no file that it saves. It lists those that must be read, so that a tree that is too
large is refused before anything is copied. Each folder is opened from its parent, and no link is
followed.
"""

import os
import stat
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sayso.checkpoints.ignores import GitFacts, GitFactsCache, Ignores
from sayso.checkpoints.snapshot import (
    REPOSITORY,
    SELF,
    SUBFOLDER,
    Entry,
    Folder,
    Kind,
    Note,
    Snapshot,
    Stamp,
    join,
    stamp_of,
)
from sayso.checkpoints.unsaved import BuildOutput, OutputLists
from sayso.config.checkpoints import MARKERS
from sayso.domain import limits
from sayso.sandbox.placeholders import has_placeholder_mark

OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
OPEN_FILE = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY

_SECOND = 1_000_000_000
_SECONDS_PAST_LIMIT = 1
_GITIGNORE_BYTES = 1024 * 1024


class Cancelled(Exception):
    """Nobody waits for the scan any more."""


@dataclass(frozen=True)
class ScanSettings:
    """Everything besides the files that decides what a scan saves."""

    lists: OutputLists
    max_bytes: int
    max_file_bytes: int
    private: frozenset[str]
    """Sayso's own paths inside the root."""
    git_folders: frozenset[str]
    """Git folders that may have another name than `.git`."""


def is_settled(stamp: Stamp, now: int) -> bool:
    """Whether any write after `now` would give the path another stamp.

    A file system's clock moves in steps, of up to two seconds if it keeps no fractions.
    """
    _, _, modified, changed = stamp
    step = 2 * _SECOND if changed % _SECOND == 0 else _SECOND // 20
    return changed < now - step and abs(modified - now) > step


@contextmanager
def open_folder(root: str, path: str) -> Iterator[int]:
    """Open a folder under `root` one name at a time, so that no link on the way is followed."""
    descriptor = os.open(root, OPEN_FOLDER)
    try:
        for name in path[len(root) :].split("/")[1:]:
            parent, descriptor = descriptor, os.open(name, OPEN_FOLDER, dir_fd=descriptor)
            os.close(parent)
        yield descriptor
    finally:
        os.close(descriptor)


class Scan:
    """One walk of a root. A file that must be read has an entry in `drafts` with no digest yet."""

    def __init__(
        self,
        root: str,
        previous: Snapshot,
        settings: ScanSettings,
        git: GitFactsCache,
        cancelled: threading.Event,
    ) -> None:
        self.root = root
        self.previous = previous
        self.settings = settings
        self.unchanged: dict[str, Folder] = {}
        self.drafts: dict[str, dict[str, Entry]] = {}
        self.unread: dict[str, list[str]] = {}
        """The names of the files and links that must be read, by folder."""
        self.facts: dict[str, GitFacts] = {}
        self.bytes = 0
        self.paths = 0
        self._git = git
        self._cancelled = cancelled
        self._has_new_settings = False
        self._is_after = False
        self._deadline: float | None = None
        self._ignores = Ignores(root, self.facts.get, self._gitignore_in)
        self._output = BuildOutput(root, settings.lists, self._ignores, self._is_marked)
        self.started = time.time_ns()

    def run(self, *, has_new_settings: bool, is_after: bool) -> None:
        """Walk the root. A limit ends the walk early, unless it `is_after` a command."""
        self._has_new_settings = has_new_settings
        self._is_after = is_after
        self._enter(None, self.root, self.root, in_git=False, recheck=False)

    @property
    def is_past_limit(self) -> bool:
        return self.bytes > self.settings.max_bytes or self.paths > limits.CHECKPOINT_PATHS

    @property
    def is_partial(self) -> bool:
        """Whether the walk ended early, because it was past a limit."""
        return self._deadline is not None and time.monotonic() > self._deadline

    def snapshot(self) -> Snapshot:
        """What was found. If nothing differs, this is the previous snapshot itself."""
        folders = dict(self.unchanged)
        is_same = len(self.unchanged) + len(self.drafts) == len(self.previous.folders)
        for path, entries in self.drafts.items():
            old = self.previous.folders.get(path)
            folders[path] = old if old and old.entries == entries else Folder(entries)
            is_same = is_same and folders[path] is old
        return self.previous if is_same else Snapshot(folders, self.previous.generation + 1)

    def largest(self, *, by_count: bool) -> list[tuple[str, int]]:
        """The three names in the root that hold the most bytes, or the most paths."""
        totals: Counter[str] = Counter()
        listings = {path: folder.entries for path, folder in self.unchanged.items()} | self.drafts
        for path, entries in listings.items():
            top = path[len(self.root) + 1 :].partition("/")[0]
            for name, entry in entries.items():
                if entry.kind is Kind.FILE and entry.note is Note.NONE:
                    totals[f"{top}/" if top else name] += 1 if by_count else entry.stamp[0]
        return totals.most_common(3)

    def _enter(
        self, parent: int | None, name: str, path: str, *, in_git: bool, recheck: bool
    ) -> bool:
        """Scan a folder and all that is under it. Returns False if it is gone."""
        if self._cancelled.is_set():
            raise Cancelled
        in_git = in_git or name == ".git" or path in self.settings.git_folders
        try:
            if self._is_out_of_reach(path):
                return self._carry_over(parent, name, path)
            descriptor = os.open(name, OPEN_FOLDER, dir_fd=parent)
        except (FileNotFoundError, NotADirectoryError):
            return False
        except PermissionError:
            return self._carry_over(parent, name, path)
        try:
            try:
                subfolders, recheck = self._scan_folder(descriptor, path, in_git, recheck)
            except PermissionError:  # It can be listed, but not entered.
                return self._carry_over(parent, name, path)
            for inner in subfolders:
                inner_path = f"{path}/{inner}"
                if not self._enter(descriptor, inner, inner_path, in_git=in_git, recheck=recheck):
                    self._drop(path, inner)
        finally:
            os.close(descriptor)
        return True

    def _is_out_of_reach(self, path: str) -> bool:
        """Whether a folder is too deep to scan, or comes after a limit has been passed."""
        if path.count("/") > limits.CHECKPOINT_DEPTH:
            return True
        if self._is_after:
            return self.paths > limits.CHECKPOINT_PATHS and path not in self.previous.folders
        # The walk goes on a little past a limit, so that the error can name the largest folders.
        if self._deadline is None and self.is_past_limit:
            self._deadline = time.monotonic() + _SECONDS_PAST_LIMIT
        return self.is_partial

    def _carry_over(self, parent: int | None, name: str, path: str) -> bool:
        """Record a folder that cannot be scanned. What it held is taken to be still there."""
        try:
            status = os.lstat(name, dir_fd=parent)
        except FileNotFoundError:
            return False
        mode = stat.S_IMODE(status.st_mode)
        own = Entry(Kind.FOLDER, mode, is_settled=False, note=Note.UNREADABLE)
        old = self.previous.folders.get(path)
        self.unread.pop(path, None)
        self.drafts[path] = {**(old.entries if old else {}), SELF: own}
        pending = [join(path, inner) for inner in old.subfolders] if old else []
        while pending:
            inner = pending.pop()
            folder = self.unchanged[inner] = self.previous.folders[inner]
            pending += [join(inner, each) for each in folder.subfolders]
        return True

    def _drop(self, path: str, name: str) -> None:
        """Forget a subfolder that went while the scan ran."""
        if folder := self.unchanged.pop(path, None):
            self.drafts[path] = dict(folder.entries)
        entries = self.drafts[path]
        del entries[name]
        entries[SELF] = entries[SELF]._replace(is_settled=False)

    def _scan_folder(
        self, descriptor: int, path: str, in_git: bool, recheck: bool
    ) -> tuple[list[str], bool]:
        """Returns the subfolders, and whether git may now see the output in them differently."""
        status = os.fstat(descriptor)
        old = self.previous.folders.get(path)
        if old and self._is_unchanged(old, path, descriptor, status):
            names: list[str] | None = None
            is_top = ".git" in old.entries
        else:
            names = os.listdir(descriptor)
            is_top = ".git" in names

        facts_entry = (
            self._facts_entry(path) if (is_top or path == self.root) and not in_git else None
        )
        has_new_facts = facts_entry != (old and old.entries.get(REPOSITORY))
        recheck = recheck or has_new_facts
        if old and names is None:
            has_output = recheck and any(entry.is_output for entry in old.entries.values())
            if not (has_new_facts or has_output):
                self.unchanged[path] = old
                self.bytes += old.bytes
                self.paths += len(old.entries)
                return old.subfolders, recheck

        known = old.entries if old else {}
        entries = self.drafts[path] = {SELF: self._own_entry(path, status, in_git)}
        if facts_entry:
            entries[REPOSITORY] = facts_entry
        for name in os.listdir(descriptor) if names is None else names:
            if entry := self._entry(descriptor, path, name, known.get(name), in_git):
                entries[name] = entry
        self.paths += len(entries)
        recheck = recheck or entries.get(".gitignore") != known.get(".gitignore")
        return [name for name, entry in entries.items() if entry is SUBFOLDER], recheck

    def _is_unchanged(
        self, old: Folder, path: str, descriptor: int, status: os.stat_result
    ) -> bool:
        """Whether a folder has the same names, each with the same stamp. Most of a scan is this."""
        if self._has_new_settings or not old.is_settled or old.own.stamp != stamp_of(status):
            return False
        # Git never rewrites a loose object, so only a command can have damaged one.
        if not self._is_after and path[:-2].endswith("/.git/objects/"):
            return True
        try:
            return [stamp_of(os.lstat(n, dir_fd=descriptor)) for n in old.watched] == old.stamps
        except FileNotFoundError:
            return False

    def _facts_entry(self, path: str) -> Entry | None:
        if facts := self._git.at(path):
            self.facts[path] = facts
        return Entry(Kind.GIT_FACTS, digest=facts.digest) if facts else None

    def _own_entry(self, path: str, status: os.stat_result, in_git: bool) -> Entry:
        stamp = stamp_of(status)
        note = Note.CACHE if not in_git and self._is_marked(path) else Note.NONE
        mode = stat.S_IMODE(status.st_mode)
        return Entry(Kind.FOLDER, mode, None, stamp, is_settled(stamp, self.started), note)

    def _entry(
        self, descriptor: int, folder: str, name: str, old: Entry | None, in_git: bool
    ) -> Entry | None:
        """The entry for one name. Sockets, pipes, devices and Sayso's own paths have none."""
        try:
            status = os.lstat(name, dir_fd=descriptor)
        except FileNotFoundError:
            return None
        stamp = stamp_of(status)
        is_known = old and old.stamp == stamp and old.is_settled and not self._has_new_settings
        if old and is_known and old.digest:
            self.bytes += stamp[0]
            return old

        path = f"{folder}/{name}"
        kind = _KINDS.get(stat.S_IFMT(status.st_mode))
        if kind is None or path in self.settings.private:
            return None
        settled = is_settled(stamp, self.started)
        was_saved = self._was_saved(path, kind, old)
        if _is_placeholder(path, status, old, was_saved):
            return Entry(Kind.PLACEHOLDER, stamp=stamp, is_settled=settled)
        if not in_git and name != ".git" and self._is_exempt(path, kind, was_saved):
            if kind is Kind.FOLDER:
                return Entry(Kind.OUTPUT_FOLDER, stamp=stamp, is_settled=settled)
            return Entry(Kind.OUTPUT_FILE)
        if kind is Kind.FOLDER:
            return SUBFOLDER

        mode = stat.S_IMODE(status.st_mode) if kind is Kind.FILE else None
        # One of git's packs can hold the whole history, so git's files are saved at any size.
        if status.st_size > self.settings.max_file_bytes and not in_git:
            return Entry(kind, mode, None, stamp, settled, Note.TOO_LARGE)
        if old and is_known and old.note is Note.UNREADABLE:
            return old
        self.bytes += status.st_size
        self.unread.setdefault(folder, []).append(name)
        return Entry(kind, mode, None, stamp, settled)

    def _was_saved(self, path: str, kind: Kind, old: Entry | None) -> bool:
        if kind is not Kind.FOLDER:
            return old is not None and old.kind in (Kind.FILE, Kind.LINK)
        folder = self.previous.folders.get(path)
        is_empty = folder is not None and len(folder.entries) == 1
        return folder is not None and not is_empty and folder.own.note is not Note.PAST_LIMIT

    def _is_exempt(self, path: str, kind: Kind, was_saved: bool) -> bool:
        """A path that has been saved stays saved, unless the operator has listed it."""
        is_folder = kind is Kind.FOLDER
        if was_saved and not self._output.is_skipped_by_operator(path, is_folder):
            return False
        return self._output.is_exempt(path, is_folder, lambda: self._children_of(path))

    def _is_marked(self, path: str) -> bool:
        """Whether a folder holds a marker. One that was put in a saved folder does not count."""
        if self._was_saved(path, Kind.FOLDER, None):
            return self.previous.folders[path].own.note is Note.CACHE
        return any(os.access(f"{path}/{marker}", os.F_OK) for marker in MARKERS)

    def _children_of(self, path: str) -> list[tuple[str, bool]]:
        try:
            with open_folder(self.root, path) as descriptor, os.scandir(descriptor) as found:
                return [(each.name, each.is_dir(follow_symlinks=False)) for each in found]
        except OSError:
            return []

    def _gitignore_in(self, folder: str) -> bytes:
        try:
            with open(os.open(f"{folder}/.gitignore", OPEN_FILE), "rb") as file:
                is_file = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
                return file.read(_GITIGNORE_BYTES) if is_file else b""
        except OSError:
            return b""


_KINDS = {stat.S_IFREG: Kind.FILE, stat.S_IFLNK: Kind.LINK, stat.S_IFDIR: Kind.FOLDER}


def _is_placeholder(path: str, status: os.stat_result, old: Entry | None, was_saved: bool) -> bool:
    """Whether a running command's sandbox put this here. A command can copy the mark itself."""
    if not has_placeholder_mark(path, status):
        return False
    if not stat.S_ISDIR(status.st_mode):
        return not (old and was_saved and old.stamp[1] == status.st_ino)
    try:
        return not os.listdir(path)
    except OSError:
        return False
