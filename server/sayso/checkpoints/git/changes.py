"""Turns the files that a call changed inside git folders into changes to git's state.

One state has many forms on disk: `git gc` rewrites most files, and changes nothing. So refs, the
stash, the index and a merge in progress are compared by meaning, and objects by reachability.
Other files, such as the config and hooks, are recorded as they are.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

from sayso.checkpoints.checkpoint import Checkpoint, Comparison
from sayso.checkpoints.git.archive import read_summary, summarize, summary_only, whole_archive
from sayso.checkpoints.git.files import GitUnreadable, SavedFiles, is_file, is_folder, read_text
from sayso.checkpoints.git.folder import (
    OPERATION_FILES,
    OPERATION_FOLDERS,
    GitFolder,
    common_dir_of,
    stash_branch,
    stash_id,
)
from sayso.checkpoints.git.index import blobs_in, compare_indexes, read_index, staged_blobs
from sayso.checkpoints.git.records import (
    Read,
    Records,
    list_objects,
    load_json,
    moved_refs,
    tips_of,
)
from sayso.checkpoints.git.repository import RepositoryChange, SavedObjects
from sayso.checkpoints.git.scratch import OBJECT_FILE, ScratchRepo
from sayso.checkpoints.git.sharing import Sharing
from sayso.checkpoints.git.words import describe_in_detail
from sayso.config.environment import Environment
from sayso.domain.changes import Change, PathKind, PathState
from sayso.domain.errors import SaysoError
from sayso.domain.paths import is_under
from sayso.domain.values import storable
from sayso.store.contents import Content
from sayso.tools.fs.threads import run_in_cancellable_thread

__all__ = ["GitChanges", "RepositoryChange", "commits_made", "git_changes", "repository_at"]

_MAX_MADE_COMMITS = 10_000
_BOOKKEEPING = re.compile(
    r"logs/(?!refs/stash$).*|rr-cache/.*|lfs/(?!objects/).*|sharedindex\..*|fsmonitor.*|.*\.lock"
    r"|(ORIG|FETCH)_HEAD|[A-Z_]*EDITMSG|AUTO_MERGE|MERGE_RR|gc\.(log|pid)|info/refs|gitk\.cache"
    r"|objects/(?!info/alternates$).*",
    re.DOTALL,
)
_STATE = re.compile(
    "|".join(("HEAD|index|packed-refs|refs/.*|logs/refs/stash", *OPERATION_FILES))
    + "".join(f"|{folder}/.*" for folder in OPERATION_FOLDERS),
    re.DOTALL,
)


@dataclass(frozen=True)
class GitChanges:
    """What a call changed in git."""

    changes: list[Change] = field(default_factory=list)
    contents: list[Content] = field(default_factory=list)
    """Every content that the changes name."""
    details: dict[str, str] = field(default_factory=dict)
    """A line for each change's path, such as `moved branch main from 1a2b3c4 to 5d6e7f8`."""
    repositories: list[RepositoryChange] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """What could not be read or saved, so that the facts and an undo may be incomplete."""


async def git_changes(
    checkpoint: Checkpoint, comparison: Comparison, environment: Environment
) -> GitChanges:
    """Find what the call changed in git. If no git folder changed, this runs nothing."""
    if not comparison.git:
        return GitChanges()
    finder = _Finder(checkpoint, environment)
    return await run_in_cancellable_thread(lambda _: finder.find(comparison.git))


def commits_made(change: Change, read: Read) -> list[str]:
    """The commits that a call made. Ask for each of its changes, since only some list them."""
    after = change.after
    if after and after.digest and after.kind is PathKind.REPOSITORY:
        return read_summary(read(after.digest))[1]
    if after and after.kind in (PathKind.REF, PathKind.STASH):
        return list(load_json(after, read).get("made", ()))
    return []


def repository_at(
    checkpoint: Checkpoint, path: str, environment: Environment
) -> RepositoryChange | None:
    """The saved repository that held a path before the call, changed or not. This blocks."""
    files = SavedFiles(checkpoint, after=False)
    folder = path
    while folder := folder.rpartition("/")[0]:
        git_dir = f"{folder}/.git"
        if pointer := read_text(files, git_dir).removeprefix("gitdir:").strip():
            git_dir = os.path.normpath(os.path.join(folder, pointer))
        if is_folder(files, git_dir):
            found = RepositoryChange.of(git_dir, SavedObjects(checkpoint, git_dir, environment))
            return replace(found, worktree=folder)
    return None


class _Finder:
    """Sorts changed files by git folder, and records each repository's changes."""

    def __init__(self, checkpoint: Checkpoint, environment: Environment) -> None:
        self.checkpoint = checkpoint
        self.environment = environment
        self.before, self.after = SavedFiles.both(checkpoint)
        self.records = Records()
        self.repositories: list[RepositoryChange] = []
        self.problems: list[str] = []
        self.changed: dict[str, set[str]] = defaultdict(set)
        """The names of the changed files in each git folder."""
        self._owners: dict[str, str | None] = dict.fromkeys(("", "/"))
        self._owners |= {path: path for path in checkpoint.git_folders}

    def find(self, raw: list[Change]) -> GitChanges:
        for change in raw:
            if git_dir := self._owner(change.path):
                self.changed[git_dir].add(change.path[len(git_dir) + 1 :])

        for common_dir in sorted(set(map(common_dir_of, self.changed))):
            with self.reporting(common_dir):
                _Repository(self, common_dir).record()

        changes, read = self.records.changes, self.records.read
        details = {each.path: describe_in_detail(each, read) for each in changes}
        contents = list(self.records.contents.values())
        return GitChanges(changes, contents, details, self.repositories, self.problems)

    @contextmanager
    def reporting(self, git_dir: str) -> Iterator[None]:
        """Turn a failure into a problem, so that the other changes are still recorded."""
        try:
            yield
        except (SaysoError, OSError) as error:
            name = os.path.relpath(git_dir, self.checkpoint.root)
            reason = error.problem if isinstance(error, SaysoError) else f"{error.strerror}."
            problem = f"Not all changes to the repository in {name} could be saved for undo."
            self.problems.append(storable(f"{problem} {reason}"))

    def _owner(self, path: str) -> str | None:
        """The innermost git folder that is, or holds, this path."""
        if path not in self._owners:
            outer = self._owner(os.path.dirname(path))
            if outer is None:
                is_git_dir = path.endswith("/.git")
            else:
                name = path[len(outer) + 1 :]
                is_nested = name.startswith("modules/") or os.path.dirname(name) == "worktrees"
                is_git_dir = is_nested and any(
                    is_file(files, f"{path}/{marker}")
                    for files in (self.before, self.after)
                    for marker in ("HEAD", "config", "commondir")
                )
            self._owners[path] = path if is_git_dir else outer
        return self._owners[path]

    def comes_or_goes(self, git_dir: str) -> bool:
        return is_folder(self.before, git_dir) != is_folder(self.after, git_dir)

    def is_outermost(self, git_dir: str) -> bool:
        outer = self._owner(os.path.dirname(git_dir))
        return outer is None or not self.comes_or_goes(outer)

    @cached_property
    def vanished_tips(self) -> set[str]:
        """The tips of deleted repositories. Their commits are not new in one that was moved."""
        gone = (path for path in self.changed if not is_folder(self.after, path))
        return {tip for path in gone for tip in GitFolder(self.before, path).state.tips}


class _Repository:
    """Records the changes to one repository, with all of its work trees."""

    def __init__(self, finder: _Finder, common_dir: str) -> None:
        self.finder = finder
        self.records = finder.records
        self.path = common_dir
        self.old = GitFolder(finder.before, common_dir)
        self.new = GitFolder(finder.after, common_dir)
        self.objects = SavedObjects(finder.checkpoint, common_dir, finder.environment)
        self.old_trees = {each.path: each for each in self.old.work_trees}
        self.new_trees = {each.path: each for each in self.new.work_trees}
        self.own = self._own_trees()
        self.sharing = Sharing(finder.checkpoint, finder.environment, self.old, self.new, self.own)
        self.sharing.move_others_work_before_the_call()
        self.old_trees = {each.path: each for each in self.old.work_trees}
        self.made: list[str] = []
        self.built_on: set[str] = set()
        """The parents of the commits that were made."""
        self.old_blobs: set[str] = set()
        self.new_blobs: set[str] = set()

    def _own_trees(self) -> set[str]:
        """The git folders of the project's work trees. Other people work in the rest."""
        checkpoint = self.finder.checkpoint
        tops = {path: each.top or path for path, each in (self.new_trees | self.old_trees).items()}
        around = [path for path, top in tops.items() if is_under(checkpoint.root, top)]
        nearest = sorted(around, key=lambda path: len(tops[path]))[-1:]
        if checkpoint.uses_git_view and self.path in checkpoint.roots:
            return set(nearest)  # A further folder may hold the others, but they are read-only.
        # A git folder outside the project is a root too, but no work tree is inside it.
        roots = [root for root in checkpoint.roots if root not in checkpoint.git_folders]
        own = {*nearest, *(path for path, top in tops.items() if is_under(top, *roots))}
        is_in_project = is_under(self.path, checkpoint.root)
        return own or ({self.path} if is_in_project else set())

    def _changed(self, git_dir: str) -> set[str]:
        return self.finder.changed.get(git_dir, set())

    def record(self) -> None:
        trees = sorted(self.old_trees | self.new_trees)
        whole = [path for path in trees if self.finder.comes_or_goes(path)]
        whole = [path for path in whole if path not in self.sharing.out_of_reach]
        for path in self.own.union([self.path]).difference(whole):
            self._record_files(path)

        names = {name for path in {self.path, *self.own} for name in self._changed(path)}
        state = set(filter(_STATE.fullmatch, names))
        if not (whole or state or self.objects.gone):
            return
        first = len(self.records.changes)
        with self.objects.repo(old=self.new.exists) as repo:
            unstaged = {path: self._record_index(repo, path) for path in sorted(self.own)}
            is_recorded = len(self.records.changes) > first
            if not (whole or state - {"index"} or self.objects.gone or is_recorded):
                return  # `git status` has only refreshed the index.
            with self.finder.reporting(self.path):
                self._find_made(repo)
            for path in whole:
                with self.finder.reporting(path):
                    self._record_whole(path)

            facts = [self._record_tree(path, unstaged[path]) for path in sorted(self.own)]
            other_branches = []
            if self.path not in whole:
                other_branches = self._record_shared()
                with self.finder.reporting(self.path):
                    self._record_objects(repo)
        if whole or len(self.records.changes) > first:
            self.finder.repositories += (replace(f, other_branches=other_branches) for f in facts)

    def _record_files(self, git_dir: str) -> None:
        """Record the files that have no meaning here, such as the config and hooks."""
        for name in sorted(self._changed(git_dir)):
            path = f"{git_dir}/{name}"
            if git_dir == self.path and not self.sharing.may_have_changed(name):
                continue
            was_there = self.finder.before.mode(path) is not None
            is_loose = name.startswith("objects/") and OBJECT_FILE.fullmatch(name[8:])
            is_overwritten = is_loose and was_there and self._is_overwritten(path)
            is_download = name.startswith("lfs/") and not was_there
            is_known = _STATE.fullmatch(name) or _BOOKKEEPING.fullmatch(name) or is_download
            if is_overwritten or not is_known:
                with self.finder.reporting(git_dir):
                    self._record_file(path)
        if any(name.startswith("reftable/") for name in self._changed(git_dir)):
            with self.finder.reporting(git_dir):
                raise GitUnreadable("Its refs are in the reftable format, which Sayso cannot read.")

    def _is_overwritten(self, path: str) -> bool:
        return path in self.objects.gone and self.finder.after.mode(path) is not None

    def _record_file(self, path: str) -> None:
        sides = (self.finder.before, self.finder.after)
        before, after = (self.records.file_state(files, path) for files in sides)
        if before != after:
            self.records.changes.append(Change(path, before, after))

    def _record_whole(self, git_dir: str) -> None:
        finder = self.finder
        # Only the main work tree answers for the removal of another one.
        is_removal = is_folder(finder.before, git_dir) and self.path in self.own
        if not (finder.is_outermost(git_dir) and (git_dir in self.own or is_removal)):
            return
        before, after = (self.records.file_state(f, git_dir) for f in (finder.before, finder.after))
        if is_folder(finder.before, git_dir):
            before = PathState(PathKind.REPOSITORY)
            with finder.reporting(git_dir):
                archive = whole_archive(finder.before, git_dir, finder.environment)
                before = PathState(PathKind.REPOSITORY, self.records.keep(archive))
        else:
            summary = summary_only(summarize(finder.after, git_dir, finder.environment), self.made)
            after = PathState(PathKind.REPOSITORY, self.records.keep(summary))
        self.records.changes.append(Change(git_dir, before, after))

    def _record_index(self, repo: ScratchRepo, git_dir: str) -> dict[str, str]:
        """Record one work tree's index. Returns the blobs that left it, by relative path."""
        old, new = self._sides(git_dir)
        with self.finder.reporting(git_dir):
            if old.exists and not new.exists and self.new.exists:
                self.old_blobs |= blobs_in(read_index(repo, old.files, git_dir))
            if not (old.exists and new.exists and "index" in self._changed(git_dir)):
                return {}
            try:
                was, now = compare_indexes(repo, old.files, new.files, git_dir)
            except GitUnreadable:
                self._record_file(f"{git_dir}/index")
                raise
            self.records.add_index(old, new, was, now)
            self.old_blobs |= blobs_in(was)
            self.new_blobs |= blobs_in(now)
            return dict(staged_blobs(was).items() - staged_blobs(now).items())
        return {}

    def _record_tree(self, git_dir: str, unstaged: dict[str, str]) -> RepositoryChange:
        """Record what else one work tree has of its own: HEAD and a merge in progress."""
        old, new = self._sides(git_dir)
        if old.exists and new.exists:
            if git_dir != self.path:
                self.records.add_refs(old, new, moved_refs(old, new), made=self.made)
            self.records.add_operation(old, new)
        top = old.top or new.top
        unstaged = {f"{top}/{path}": blob for path, blob in unstaged.items()}
        return RepositoryChange(git_dir, top, old.state, new.state, self.objects, unstaged)

    def _sides(self, git_dir: str) -> tuple[GitFolder, GitFolder]:
        old = self.old_trees.get(git_dir) or GitFolder(self.finder.before, git_dir)
        return old, self.new_trees.get(git_dir) or GitFolder(self.finder.after, git_dir)

    @cached_property
    def _branches(self) -> tuple[set[str | None], set[str | None]]:
        """The branches that the project's work trees had checked out, and those of the others."""
        trees = [*self.old_trees.values(), *self.new_trees.values()]
        own = {each.branch for each in trees if each.path in self.own}
        return own, {each.branch for each in trees} - own

    @cached_property
    def _moved(self) -> set[str]:
        """The shared refs that moved, without those that work in another work tree explains."""
        names = moved_refs(self.old, self.new)
        for path, tree in self.new_trees.items():
            if path not in self.own:
                if path == self.path:
                    names.discard("HEAD")
                if "logs/HEAD" in self._changed(path) and tree.branch not in self._branches[0]:
                    names.discard(tree.branch or "")
        return names

    @cached_property
    def _new_stash(self) -> list[str]:
        """The stash after the call, without what was pushed in another work tree."""

        def is_foreign(entry: str) -> bool:
            branch = stash_branch(entry)
            return branch is not None and branch in self._branches[1]

        return [each for each in self.new.stash if each in self.old.stash or not is_foreign(each)]

    def _record_shared(self) -> list[str]:
        """Record the refs and the stash. Returns the branches that were not the call's to move."""
        own, others = self._branches
        is_main = self.path in self.own
        foreign = self._moved & others if is_main else self._moved - own
        self.records.add_refs(self.old, self.new, self._moved, foreign, self.made)
        self.records.add_stash(self.path, self.old.stash, self._new_stash, self.made)
        return sorted(name for name in foreign & self.old.refs.keys() if "refs/heads/" in name)

    def _find_made(self, repo: ScratchRepo) -> None:
        old = tips_of(self.old) | self.finder.vanished_tips
        new = {self.new.state.refs.get(name) for name in self._moved}
        new |= {tree.head for path, tree in self.new_trees.items() if path in self.own}
        new |= set(map(stash_id, self._new_stash))
        if fresh := [tip for tip in new - old if tip]:
            options = ("--parents", "--ignore-missing", f"--max-count={_MAX_MADE_COMMITS}")
            given = [*fresh, *(f"^{tip}" for tip in old)]
            for line in repo.lines("rev-list", *options, "--stdin", given=given):
                commit, *parents = line.split()
                self.made.append(commit)
                self.built_on.update(parents)

    def _record_objects(self, repo: ScratchRepo) -> None:
        """Pack what the old state needs, if the new one does not reach it or it is gone."""
        reached = tips_of(self.new) | self.built_on
        heads = {each.head for each in (*self.old_trees.values(), *self.new_trees.values())}
        trees = [f"{head}^{{tree}}" for head in reached & heads]
        roots = (tips_of(self.old) - reached) | (self.old_blobs - self.new_blobs)
        needed = list_objects(repo, roots, but_not=[*tips_of(self.new), *trees, *self.new_blobs])

        if deleted := self._deleted_objects():
            roots = tips_of(self.old)
            for path in self.old_trees:
                roots |= blobs_in(read_index(repo, self.finder.before, path))
            needed |= deleted & list_objects(repo, roots)
        self.records.add_pack(repo, self.path, needed)

    def _deleted_objects(self) -> set[str]:
        if not (self.objects.gone and self.sharing.may_have_changed("objects")):
            return set()
        with self.objects.repo(new=False) as repo:
            names = repo.lines("cat-file", "--batch-all-objects", "--batch-check=%(objectname)")
        with self.objects.repo(old=False) as repo:
            lines = repo.lines("cat-file", "--batch-check=%(objectname)", "--buffer", given=names)
        return {line.removesuffix(" missing") for line in lines if line.endswith(" missing")}
