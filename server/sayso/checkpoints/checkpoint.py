"""A project's state from before one call, which can be compared with its state now."""

import asyncio
import logging
import sqlite3
import threading
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from sayso.checkpoints.baseline import Baseline, Caller, CannotSave
from sayso.checkpoints.ignores import GitFacts, Ignores
from sayso.checkpoints.scan import ScanSettings
from sayso.checkpoints.snapshot import REPOSITORY, Kind, Note, Snapshot, differences
from sayso.checkpoints.storage import CHUNK_BYTES, compressed_chunks
from sayso.checkpoints.unsaved import BuildOutput
from sayso.domain.changes import Change, PathState
from sayso.domain.errors import NotFound
from sayso.domain.paths import is_under
from sayso.store.contents import Content
from sayso.tools.fs.threads import run_in_cancellable_thread

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Comparison:
    """What has changed since a checkpoint. Each list is sorted by absolute path.

    A file's state has no digest if its content is too large or unreadable, and so is not saved.
    """

    changes: list[Change] = field(default_factory=list)
    """The files, links and folders outside git folders."""
    git: list[Change] = field(default_factory=list)
    """The git folders themselves, and the files in them."""
    vanished: list[str] = field(default_factory=list)
    """The folders of build output that are gone. They were not saved."""
    unreadable: list[str] = field(default_factory=list)
    """The paths that can no longer be read. Changes inside them cannot be seen."""


class SavedRoot:
    """One of a checkpoint's folders, with its snapshots from before and after the call."""

    def __init__(self, baseline: Baseline, settings: ScanSettings, before: Snapshot) -> None:
        self.root = baseline.root
        self.baseline = baseline
        self.settings = settings
        self.before = before
        self.after = before

    @cached_property
    def ignores(self) -> Ignores:
        return Ignores(self.root, self._facts_at, self._gitignore_in)

    @cached_property
    def output(self) -> BuildOutput:
        def is_marked(path: str) -> bool:
            return path in self.before.folders and self.before.folders[path].own.note is Note.CACHE

        return BuildOutput(self.root, self.settings.lists, self.ignores, is_marked)

    def is_folder(self, path: str) -> bool:
        entry = self.before.entry(path) or self.after.entry(path)
        return entry is not None and entry.kind in (Kind.FOLDER, Kind.OUTPUT_FOLDER)

    def chunks(self, digest: str) -> Iterator[bytes]:
        try:
            yield from compressed_chunks(self.baseline.file, digest)
        except sqlite3.Error as error:
            raise CannotSave(f"The saved state cannot be read: {error}.") from None

    def _saved(self, folder: str, name: str, kind: Kind) -> bytes:
        found = self.before.folders.get(folder)
        entry = found.entries.get(name) if found else None
        if not (entry and entry.kind is kind and entry.digest):
            return b""
        return zlib.decompressobj().decompress(b"".join(self.chunks(entry.digest)))

    def _facts_at(self, folder: str) -> GitFacts | None:
        data = self._saved(folder, REPOSITORY, Kind.GIT_FACTS)
        return GitFacts(data) if data else None

    def _gitignore_in(self, folder: str) -> bytes:
        return self._saved(folder, ".gitignore", Kind.FILE)


class Checkpoint:
    """The state of a project and its further folders, held until it is released.

    Paths are absolute. Methods that are not async may read the disk, so call them in a thread.
    """

    def __init__(
        self,
        key: str,
        saved: Sequence[SavedRoot],
        unsaved_roots: Sequence[str],
        saved_at: float,
        uses_git_view: bool,
    ) -> None:
        self.key = key
        self.saved_at = saved_at
        self.uses_git_view = uses_git_view
        """Whether the call reaches the shared git folder only through its worktree's view."""
        self.root = saved[0].root
        self.roots = [each.root for each in saved]
        self.unsaved_roots = list(unsaved_roots)
        """The further folders that could not be saved."""
        self._saved = saved
        self._named_git_folders = {path for each in saved for path in each.settings.git_folders}

    @property
    def too_large(self) -> list[str]:
        """The files that were not saved because of their size."""
        return [path for each in self._saved for path in each.before.noted(Note.TOO_LARGE)]

    @property
    def unreadable(self) -> list[str]:
        """The files and folders that could not be read."""
        return [path for each in self._saved for path in each.before.noted(Note.UNREADABLE)]

    @property
    def not_saved(self) -> list[str]:
        """Everything but build output whose change could not be undone."""
        return [*self.too_large, *self.unreadable, *self.unsaved_roots]

    @property
    def git_folders(self) -> list[str]:
        """The git folders that were saved. A submodule's is inside its parent's."""
        folders = (path for each in self._saved for path in each.before.folders)
        found = {path for path in folders if path.endswith("/.git")}
        return sorted(found | self._named_git_folders)

    async def compare(self) -> Comparison:
        """Find what has changed since the save. New contents stay until the next comparison."""
        return await run_in_cancellable_thread(self._compare)

    def _compare(self, cancelled: threading.Event) -> Comparison:
        result = Comparison()
        for each in self._saved:
            each.after = each.baseline.save_after(each.settings, Caller(cancelled), self.key)
            found = differences(each.before, each.after)
            for change in found.changes:
                if self._holder(change.path) is each:
                    (result.git if self._is_git(change) else result.changes).append(change)
            result.vanished.extend(p for p in found.vanished if self._holder(p) is each)
            result.unreadable.extend(p for p in found.unreadable if self._holder(p) is each)

        for changes in (result.changes, result.git):
            changes.sort(key=lambda change: change.path)
        result.vanished.sort()
        result.unreadable.sort()
        return result

    async def advance(self, compared_at: float) -> "Checkpoint":
        """Return a checkpoint of the state at the latest comparison, which replaces this one."""
        for each in self._saved:
            await asyncio.to_thread(each.baseline.move_hold, self.key, each.after, compared_at)
        saved = [SavedRoot(each.baseline, each.settings, each.after) for each in self._saved]
        return Checkpoint(self.key, saved, self.unsaved_roots, compared_at, self.uses_git_view)

    def _is_git(self, change: Change) -> bool:
        path = change.path
        holder = self._holder(path)
        if holder is None or is_under(path, *self._named_git_folders):
            return True
        if path.endswith("/.git") and (
            path in holder.before.folders or path in holder.after.folders
        ):
            return True
        return "/.git/" in path[len(holder.root) :]

    def _holder(self, path: str) -> SavedRoot | None:
        """The first root that holds a path. A further folder may hold the project itself."""
        return next((each for each in self._saved if is_under(path, each.root)), None)

    def read(self, digest: str) -> Content:
        """Any content from before the call, or from the latest comparison."""
        return Content(digest, b"".join(self._chunks(digest)))

    def copy_to(self, digest: str, path: str | Path) -> None:
        """Write a content to a file without holding it in memory."""
        decompressor = zlib.decompressobj()
        with open(path, "wb") as file:
            for chunk in self._chunks(digest):
                while chunk:
                    file.write(decompressor.decompress(chunk, CHUNK_BYTES))
                    chunk = decompressor.unconsumed_tail
            file.write(decompressor.flush())

    def _chunks(self, digest: str) -> Iterator[bytes]:
        for each in self._saved:
            chunks = each.chunks(digest)
            if first := next(chunks, None):
                yield first
                yield from chunks
                return
        raise NotFound(f"The checkpoint has no content with the digest {digest}.")

    def state_of(self, path: str, *, after: bool = False) -> PathState | None:
        """A path's saved state, or with `after` its state at the latest comparison."""
        entry = self._snapshot_of(path, after).entry(path)
        return entry.state if entry else None

    def files_under(self, folder: str, *, after: bool = False) -> dict[str, PathState]:
        """The saved files, links and folders inside a folder, at any depth."""
        return dict(self._snapshot_of(folder, after).states_under(folder))

    def _snapshot_of(self, path: str, after: bool) -> Snapshot:
        holder = self._holder(path)
        if holder is None:
            return Snapshot()
        return holder.after if after else holder.before

    def is_tracked(self, path: str) -> bool:
        """Whether git's index had this path, or anything under it, before the call."""
        holder = self._holder(path)
        return holder is not None and holder.ignores.is_tracked(path)

    def is_ignored(self, path: str) -> bool:
        """Whether git ignored this path before the call. It ignores no path that it tracks."""
        holder = self._holder(path)
        if holder is None or holder.ignores.is_tracked(path):
            return False
        return holder.ignores.matches(path, holder.is_folder(path))

    def is_build_output(self, path: str) -> bool:
        """Whether this path was build output before the call.

        A saved path is only if it is plainly a tool's own, as in a `__pycache__` that git does not
        ignore. A marker or an ignore rule that came after the path was saved does not make it so.
        """
        holder = self._holder(path)
        if holder is None:
            return False
        is_unsaved = holder.before.is_in_output(path)
        return is_unsaved or holder.output.is_saved_cache(path, holder.is_folder(path))

    async def release(self) -> None:
        """Let go of the saved state. If that fails, it is cleared later as a leftover."""
        for each in reversed(self._saved):
            try:
                await asyncio.to_thread(each.baseline.release, self.key)
            except CannotSave as error:
                log.warning("A checkpoint could not be released. %s", error)
