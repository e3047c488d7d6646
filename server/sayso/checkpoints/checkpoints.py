"""Saves a project's state before a call, so that its changes can be found and undone.

    checkpoint = await checkpoints.save(root, call.id)
    ...  # the command runs
    comparison = await checkpoint.compare()
    await checkpoint.release()

`scan.py` finds what differs from a folder's baseline, `reading.py` reads it, and `storage.py` keeps
it. The project, each further folder and a git folder outside them have a baseline each.
"""

import asyncio
import json
import logging
import math
import os
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias

from sayso.checkpoints.baseline import MEGABYTE, Baseline, Caller, CannotSave, stored_roots
from sayso.checkpoints.checkpoint import Checkpoint, Comparison, SavedRoot
from sayso.checkpoints.scan import ScanSettings
from sayso.checkpoints.snapshot import Note
from sayso.checkpoints.unsaved import OutputLists
from sayso.config.environment import Environment
from sayso.config.operator import OperatorConfig
from sayso.config.watched import WatchedFile
from sayso.domain.paths import is_under
from sayso.sandbox.repositories import Repository
from sayso.tools.fs.threads import run_in_cancellable_thread

__all__ = ["CannotSave", "Checkpoint", "Checkpoints", "Comparison", "Coverage"]

log = logging.getLogger(__name__)

AnyPath: TypeAlias = str | Path

_BASELINES_IN_MEMORY = 8
_UNUSED_SECONDS = 30 * 24 * 3600


@dataclass(frozen=True)
class Coverage:
    """What a save of a project would cover, as far as the latest scan knows."""

    problem: CannotSave | None = None
    """Why nothing can be saved."""
    too_large: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    unsaved_roots: list[str] = field(default_factory=list)
    """The further folders that cannot be saved."""

    @property
    def not_saved(self) -> list[str]:
        return [*self.too_large, *self.unreadable, *self.unsaved_roots]


@dataclass(frozen=True)
class _Plan:
    """The folders that one save covers."""

    required: list[str]
    """The project, and its git folder if that lies outside."""
    further: list[str]
    git_folders: list[str]
    saved_at: float = 0
    uses_git_view: bool = False


class Checkpoints:
    """Makes checkpoints. A runtime has one, and any number of processes share their baselines."""

    def __init__(self, environment: Environment, config: WatchedFile[OperatorConfig]) -> None:
        self._environment = environment
        self._config = config
        self._private = [str(path) for path in environment.private_paths()]
        self._baselines: dict[str, Baseline] = {}
        """The most recently used come last."""
        self._baselines_lock = threading.Lock()
        self._warming: dict[str, asyncio.Task[None]] = {}

    async def save(
        self,
        root: AnyPath,
        key: str,
        progress: Callable[[str], None] | None = None,
        further: Iterable[AnyPath] = (),
        *,
        uses_git_view: bool = False,
    ) -> Checkpoint:
        """Save the state under `key`, so that it outlives a crash. Raises CannotSave.

        `progress` is given a line about once a second during a long save. Of the `further`
        folders, one that cannot be saved is listed in the checkpoint's `unsaved_roots`.
        `uses_git_view` says that the call reaches the shared git folder only through a view.
        """
        loop = asyncio.get_running_loop()

        def work(cancelled: threading.Event) -> Checkpoint:
            def report(text: str) -> None:
                if progress and not cancelled.is_set():
                    loop.call_soon_threadsafe(progress, text)

            plan = self._plan(root, further)
            plan = replace(plan, saved_at=time.time(), uses_git_view=uses_git_view)
            return self._save(plan, key, Caller(cancelled, report))

        return await run_in_cancellable_thread(work)

    def _save(self, plan: _Plan, key: str, caller: Caller) -> Checkpoint:
        saved: list[SavedRoot] = []
        unsaved: list[str] = []
        details = vars(plan)
        try:
            for root in (*plan.required, *plan.further):
                baseline, settings = self._baseline(root), self._settings(root, plan)
                try:
                    snapshot = baseline.save(settings, caller, key, details)
                except CannotSave:
                    if root in plan.required:
                        raise
                    unsaved.append(root)
                    continue
                saved.append(SavedRoot(baseline, settings, snapshot))
                baseline.add_user(plan.required[0])
        except BaseException:
            for each in saved:
                with suppress(CannotSave):
                    each.baseline.release(key)
            raise
        return Checkpoint(key, saved, unsaved, plan.saved_at, plan.uses_git_view)

    async def reopen(self, root: AnyPath, key: str) -> Checkpoint | None:
        """The checkpoint that was saved under `key` and never released, if there is one."""

        def work(cancelled: threading.Event) -> Checkpoint | None:
            caller = Caller(cancelled)
            baseline = self._baseline(os.path.realpath(root))
            if not (found := baseline.reopen(key, caller)):
                return None
            plan = _Plan(**json.loads(found[1]))
            saved = [SavedRoot(baseline, self._settings(baseline.root, plan), found[0])]
            unsaved = []
            for other in map(self._baseline, (*plan.required[1:], *plan.further)):
                if held := other.reopen(key, caller):
                    saved.append(SavedRoot(other, self._settings(other.root, plan), held[0]))
                else:
                    unsaved.append(other.root)
            return Checkpoint(key, saved, unsaved, plan.saved_at, plan.uses_git_view)

        try:
            return await run_in_cancellable_thread(work)
        except CannotSave as error:
            log.warning("A checkpoint could not be opened. %s", error)
            return None

    async def coverage(self, root: AnyPath, further: Iterable[AnyPath] = ()) -> Coverage:
        """What a save would cover. Once the project has been saved, this scans nothing."""

        def work(cancelled: threading.Event) -> Coverage:
            plan = self._plan(root, further)
            coverage = Coverage()
            for each in (*plan.required, *plan.further):
                try:
                    found = self._baseline(each).survey(
                        self._settings(each, plan), Caller(cancelled)
                    )
                except CannotSave as error:
                    if each in plan.required:
                        return Coverage(error)
                    coverage.unsaved_roots.append(each)
                    continue
                coverage.too_large.extend(found.noted(Note.TOO_LARGE))
                coverage.unreadable.extend(found.noted(Note.UNREADABLE))
            return coverage

        return await run_in_cancellable_thread(work)

    def warm(self, root: AnyPath) -> None:
        """Start a project's first save in the background, unless this process has made one."""
        path = os.path.realpath(root)
        if path not in self._warming and not self._baseline(path).is_warm:
            self._warming[path] = asyncio.create_task(self._warm(path))
            self._warming[path].add_done_callback(lambda _: self._warming.pop(path))

    async def _warm(self, root: str) -> None:
        def work(cancelled: threading.Event) -> None:
            plan = self._plan(root, ())
            for each in plan.required:
                baseline = self._baseline(each)
                baseline.save(self._settings(each, plan), Caller(cancelled), None)
                baseline.add_user(root)

        with suppress(CannotSave):  # The first command's card or result says why.
            await run_in_cancellable_thread(work)

    def progress(self, root: AnyPath) -> str | None:
        """How far a long save of this project has come, if this process is making one."""
        path = os.path.realpath(root)
        baseline = self._baselines.get(path)
        if baseline and baseline.progress:
            return baseline.progress
        return "Saving the project for undo" if path in self._warming else None

    async def forget(self, root: AnyPath) -> None:
        """Delete a project's baseline, and those of other folders that only it used."""
        path = os.path.realpath(root)
        if task := self._warming.get(path):
            task.cancel()

        def work() -> None:
            for stored in stored_roots(self._environment):
                with suppress(OSError):
                    self._peek(stored).remove_user(path)

        await asyncio.to_thread(work)

    async def clear_leftovers(
        self, still_needed: Callable[[list[str]], Awaitable[Collection[str]]]
    ) -> None:
        """Release the checkpoints that a crash left, except those whose keys are still needed.

        Also delete each baseline whose folder is gone, or has not been saved for 30 days.
        """
        started = time.time()
        for root in await asyncio.to_thread(list, stored_roots(self._environment)):
            baseline = self._peek(root)
            with suppress(CannotSave):
                keys = await asyncio.to_thread(baseline.held_keys, started)
                unneeded = set(keys).difference(await still_needed(keys) if keys else ())
                await asyncio.to_thread(baseline.release, *unneeded)
                unused_since = started - _UNUSED_SECONDS if os.path.isdir(root) else math.inf
                await asyncio.to_thread(baseline.delete_if_unused, unused_since)
            await asyncio.to_thread(baseline.close)

    async def close(self) -> None:
        """Stop the saves in the background, and close the baselines' files."""
        tasks = list(self._warming.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for baseline in list(self._baselines.values()):
            await asyncio.to_thread(baseline.close)

    def _baseline(self, root: str) -> Baseline:
        with self._baselines_lock:
            baseline = self._baselines.pop(root, None) or Baseline(root, self._environment)
            self._baselines[root] = baseline
            if len(self._baselines) > _BASELINES_IN_MEMORY:
                del self._baselines[next(iter(self._baselines))]
            return baseline

    def _peek(self, root: str) -> Baseline:
        """A baseline, without counting it as recently used."""
        return self._baselines.get(root) or Baseline(root, self._environment)

    def _plan(self, root: AnyPath, further: Iterable[AnyPath]) -> _Plan:
        project = os.path.realpath(root)
        repository = Repository.around(project, self._environment.home)
        git_folders = repository.writable() if repository else []
        required = [project, *(path for path in git_folders if not is_under(path, project))]
        others: list[str] = []
        for path in sorted(map(os.path.realpath, further)):
            if os.path.lexists(path) and not is_under(path, *required, *others, *self._private):
                others.append(path)
        return _Plan(required, others, git_folders)

    def _settings(self, root: str, plan: _Plan) -> ScanSettings:
        config = self._config.current

        def within(paths: Sequence[str]) -> frozenset[str]:
            return frozenset(path for path in paths if is_under(path, root))

        return ScanSettings(
            OutputLists(tuple(config.checkpoints.skip), tuple(config.checkpoints.keep)),
            max_bytes=config.limits.undo_megabytes * MEGABYTE,
            max_file_bytes=config.limits.undo_file_megabytes * MEGABYTE,
            private=within(self._private),
            git_folders=within(plan.git_folders),
        )
