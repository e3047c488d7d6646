"""Undoes changes to git.

Planning takes the changes back in memory, and compares the result with the disk. The differences
are the steps. They are `Change`s too, so swapping their sides rolls an undo back, and planning with
them redoes it. Both functions block.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

from sayso.checkpoints.git.archive import extract, read_summary, summarize, whole_archive
from sayso.checkpoints.git.files import (
    DiskFiles,
    GitUnreadable,
    PlannedFiles,
    is_file,
    is_folder,
    lock_problem,
)
from sayso.checkpoints.git.folder import (
    GitFolder,
    common_dir_of,
    move_refs,
    revert_stash,
    write_operation,
)
from sayso.checkpoints.git.index import blobs_in, compare_indexes, paths_between, revert_index
from sayso.checkpoints.git.records import (
    Read,
    Records,
    RefRecord,
    git_dir_of,
    is_archive,
    kind_of,
    list_objects,
    load_json,
    moved_refs,
    tips_of,
)
from sayso.checkpoints.git.scratch import ScratchRepo
from sayso.checkpoints.git.steps import (
    add_pack,
    apply_git_undo,
    digest_of,
    repo_on_disk,
    write_file,
)
from sayso.checkpoints.git.view import WorktreeView
from sayso.checkpoints.git.words import name_paths, name_ref, name_target
from sayso.config.environment import Environment
from sayso.domain.changes import Change, PathKind, PathState
from sayso.domain.errors import Conflict, SaysoError
from sayso.domain.paths import is_under
from sayso.store.contents import Content

__all__ = ["GitPlan", "apply_git_undo", "plan_git_undo"]


@dataclass(frozen=True)
class GitPlan:
    """What an undo would do to git."""

    steps: list[Change] = field(default_factory=list)
    """Each goes from the state now to the one that is wanted."""
    contents: list[Content] = field(default_factory=list)
    """The contents that the steps name and the undone changes do not."""
    obstacles: dict[str, str] = field(default_factory=dict)
    """Why each path cannot be undone."""
    notes: list[str] = field(default_factory=list)
    """What the undo leaves as it is, and why."""

    @property
    def removed(self) -> list[str]:
        """The git folders that will be gone."""
        whole = (step for step in self.steps if kind_of(step) is PathKind.REPOSITORY)
        return [step.path for step in whole if not is_archive(step.after)]


def plan_git_undo(
    layers: Sequence[Sequence[Change]], read: Read, environment: Environment, root: str
) -> GitPlan:
    """Plan to undo the git changes of calls made in `root`. Give one layer a call, newest first."""
    with ExitStack() as stack:
        planner = _Planner(read, environment, root, stack)
        for layer in layers:
            planner.take_back(layer)
        return planner.finish()


class _Planner:
    def __init__(self, read: Read, environment: Environment, root: str, stack: ExitStack) -> None:
        self._root = root
        self._read = read
        self._environment = environment
        self._stack = stack
        self._disk = DiskFiles()
        self._planned = PlannedFiles()
        self._records = Records()
        self._obstacles: dict[str, str] = {}
        self._notes: list[str] = []
        self._repos: dict[str, ScratchRepo] = {}
        self._whole: set[str] = set()
        """The git folders that are removed or brought back as a whole."""
        self._folders: set[str] = set()
        self._files: set[str] = set()
        self._packs: dict[str, Change] = {}
        self._was_checked_out: set[str] = set()
        """The paths of the branches that were checked out when the calls moved them."""

    @contextmanager
    def _blaming(self, path: str) -> Iterator[None]:
        try:
            yield
        except SaysoError as error:
            self._obstacles.setdefault(path, error.problem)
        except OSError as error:
            self._obstacles.setdefault(path, f"It cannot be read: {error.strerror}.")

    def _repo(self, git_dir: str) -> ScratchRepo:
        common_dir = common_dir_of(git_dir)
        if common_dir not in self._repos:
            repo = repo_on_disk(self._environment, self._planned, common_dir)
            self._repos[common_dir] = self._stack.enter_context(repo)
        return self._repos[common_dir]

    def take_back(self, layer: Sequence[Change]) -> None:
        refs: dict[str, list[Change]] = defaultdict(list)
        indexes = []
        for change in sorted(layer, key=lambda each: kind_of(each) is not PathKind.REPOSITORY):
            with self._blaming(change.path):
                match kind_of(change):
                    case PathKind.REPOSITORY:
                        self._take_back_whole(change)
                    case PathKind.GIT_FILE:
                        self._take_back_file(change)
                    case PathKind.OBJECTS:
                        self._take_back_pack(change)
                    case PathKind.STASH:
                        self._take_back_stash(change)
                    case PathKind.OPERATION:
                        self._take_back_operation(change)
                    case PathKind.REF:
                        refs[self._existing_folder(change)].append(change)
                    case PathKind.INDEX:
                        indexes.append(change)
        for git_dir, changes in refs.items():
            with self._blaming(git_dir):
                self._take_back_refs(git_dir, changes)
        for change in indexes:
            with self._blaming(change.path):
                self._take_back_index(change)

    def _existing_folder(self, change: Change) -> str:
        git_dir = git_dir_of(change, self._read)
        if not is_folder(self._planned, git_dir):
            raise Conflict("Its git repository has been moved or deleted since.")
        self._folders.add(git_dir)
        return git_dir

    def _take_back_whole(self, change: Change) -> None:
        path, planned = change.path, self._planned
        if is_folder(planned, path):
            if not is_archive(change.after):
                raise Conflict("Another git repository has been made there since.")
            left, _ = read_summary(self._read(digest_of(change.after)))
            if summarize(planned, path, self._environment) != left:
                raise Conflict("The repository has commits, stashes or staged work from later on.")
            self._packs = {p: step for p, step in self._packs.items() if not is_under(p, path)}
        elif Records().file_state(planned, path) not in (None, change.before, change.after):
            raise Conflict("It has changed since.")

        planned.remove(path)
        if is_archive(change.before):
            extract(self._read(digest_of(change.before)), planned, path)
        elif change.before:
            write_file(planned, path, change.before, self._read)
        self._whole.add(path)

    def _take_back_file(self, change: Change) -> None:
        current = Records().file_state(self._planned, change.path)
        if current not in (change.before, change.after) or is_folder(self._planned, change.path):
            raise Conflict("It has changed since.")
        self._files.add(change.path)
        write_file(self._planned, change.path, change.before, self._read)

    def _take_back_pack(self, change: Change) -> None:
        if change.before:
            add_pack(
                self._repo(git_dir_of(change, self._read)), self._read(digest_of(change.before))
            )
            self._packs[change.path] = Change(change.path, None, change.before)

    def _take_back_stash(self, change: Change) -> None:
        records = (load_json(state, self._read) for state in (change.before, change.after))
        wanted, left = (each.get("entries", []) for each in records)
        revert_stash(self._planned, self._existing_folder(change), wanted, left)

    def _take_back_operation(self, change: Change) -> None:
        git_dir = self._existing_folder(change)
        wanted, left = (load_json(state, self._read) for state in (change.before, change.after))
        if GitFolder(self._planned, git_dir).operation not in (wanted, left):
            raise Conflict("A merge or rebase has begun, gone on or ended since.")
        write_operation(self._planned, git_dir, wanted)

    def _take_back_index(self, change: Change) -> None:
        git_dir = self._existing_folder(change)
        repo = self._repo(git_dir)
        before, after = (load_json(state, self._read) for state in (change.before, change.after))

        # The old entry of a path that was committed since would stage that commit's reversal.
        committed: set[str] = set()
        with suppress(GitUnreadable):  # The old commit may be gone.
            committed = paths_between(repo, before["head"], GitFolder(self._planned, git_dir).head)
        wanted = {path: each for path, each in before["entries"].items() if path not in committed}
        kept = revert_index(repo, self._planned, git_dir, wanted, after["entries"])
        if kept := sorted(committed.intersection(before["entries"]).union(kept)):
            self._notes.append(f"What was staged or committed later stays for {name_paths(kept)}.")

    def _take_back_refs(self, git_dir: str, changes: list[Change]) -> None:
        folder = GitFolder(self._planned, git_dir)
        moves: dict[str, tuple[str | None, str | None]] = {}
        for change in changes:
            old, new = (RefRecord.load(each, self._read) for each in (change.before, change.after))
            record = next(each for each in (new, old) if each)
            wanted, left = old.target if old else None, new.target if new else None
            current = folder.target(record.name)
            if current == wanted:
                continue
            if record.is_foreign and not (current is None and left is None):
                was = f" It was at {name_target(wanted)}." if wanted else ""
                name = name_ref(record.name)
                self._notes.append(f"The {name} stays, as it is not this worktree's own.{was}")
            elif current == left:
                moves[record.name] = current, wanted
                if any(each.is_checked_out for each in (old, new) if each):
                    self._was_checked_out.add(change.path)
            elif record.name.startswith("refs/remotes/"):
                self._notes.append(f"The {name_ref(record.name)} stays, as it was fetched since.")
            else:
                now = f"is at {name_target(current)}" if current else "is gone"
                self._obstacles.setdefault(
                    change.path, f"It has changed since: {name_ref(record.name)} {now}."
                )
        move_refs(self._planned, git_dir, moves)

    def finish(self) -> GitPlan:
        whole = sorted(path for path in self._whole if not is_under(path, *self._whole - {path}))
        for path in whole:
            with self._blaming(path):
                self._add_step(
                    path, self._archive(self._disk, path), self._archive(self._planned, path)
                )
        for path in sorted(self._files):
            if not is_under(path, *whole):
                with self._blaming(path):
                    sides = (self._disk, self._planned)
                    self._add_step(path, *(self._records.file_state(each, path) for each in sides))

        self._records.changes += self._packs.values()
        folders = [path for path in self._folders if not is_under(path, *whole)]
        for common_dir in sorted(set(map(common_dir_of, folders))):
            with self._blaming(common_dir):
                self._compare(common_dir, [p for p in folders if common_dir_of(p) == common_dir])

        for path in self._planned.locks:
            if self._disk.is_locked(path):
                self._obstacles.setdefault(path, lock_problem(path))
        contents = list(self._records.contents.values())
        notes = list(dict.fromkeys(self._notes))
        return GitPlan(self._records.changes, contents, self._obstacles, notes)

    def _add_step(self, path: str, now: PathState | None, wanted: PathState | None) -> None:
        if now != wanted:
            self._records.changes.append(Change(path, now, wanted))

    def _archive(self, files: DiskFiles | PlannedFiles, git_dir: str) -> PathState | None:
        if not is_folder(files, git_dir):
            return self._records.file_state(files, git_dir)
        archive = whole_archive(files, git_dir, self._environment)
        return PathState(PathKind.REPOSITORY, self._records.keep(archive))

    def _compare(self, common_dir: str, git_dirs: list[str]) -> None:
        """Add one repository's steps, and a pack of what a redo would need."""
        repo = self._repo(common_dir)
        blobs_now: set[str] = set()
        blobs_wanted: set[str] = set()
        for git_dir in sorted(git_dirs):
            now, wanted = GitFolder(self._disk, git_dir), GitFolder(self._planned, git_dir)
            moved = moved_refs(now, wanted)
            self._check_refs(wanted, moved)
            self._records.add_refs(now, wanted, moved)
            self._records.add_stash(git_dir, now.stash, wanted.stash)
            self._records.add_operation(now, wanted)
            if f"{git_dir}/index" in self._planned.locks - self._files:
                staged, restored = compare_indexes(repo, self._disk, self._planned, git_dir)
                self._records.add_index(now, wanted, staged, restored)
                blobs_now |= blobs_in(staged)
                blobs_wanted |= blobs_in(restored)

        tips_now = tips_of(GitFolder(self._disk, common_dir))
        tips_wanted = tips_of(GitFolder(self._planned, common_dir))
        if not self._obstacles:
            self._check_objects(repo, common_dir, (tips_wanted - tips_now) | blobs_wanted, tips_now)
            roots = (tips_now - tips_wanted) | (blobs_now - blobs_wanted)
            head = GitFolder(self._planned, git_dirs[0]).head
            reached = [*tips_wanted, *blobs_wanted, *([f"{head}^{{tree}}"] if head else [])]
            self._records.add_pack(repo, common_dir, list_objects(repo, roots, reached))

    def _check_refs(self, wanted: GitFolder, moved: set[str]) -> None:
        """Find the refs that would move under a work tree, or clash with a later name."""
        checked_out = {each.branch for each in wanted.work_trees}
        for name in moved & checked_out:
            path = f"{wanted.path}/{name}"
            if path not in self._was_checked_out:
                self._obstacles.setdefault(path, "It is checked out now. Switch to another branch.")

        taken = {each.branch for each in wanted.work_trees if self._is_someone_elses(each)}
        for name in moved:
            branch = wanted.branch if name == "HEAD" else name
            if branch and branch in taken:
                problem = f"The {name_ref(branch)} is checked out in another work tree now."
                self._obstacles.setdefault(f"{wanted.path}/{name}", problem)

        for name in wanted.refs:
            parent = name
            while parent := parent.rpartition("/")[0]:
                if parent in wanted.refs and (name in moved or parent in moved):
                    restored, later = (name, parent) if name in moved else (parent, name)
                    problem = f"The later {name_ref(later)} is in the way of its name."
                    self._obstacles.setdefault(f"{wanted.path}/{restored}", problem)

    def _is_someone_elses(self, tree: GitFolder) -> bool:
        """Sayso's worktrees are kept apart from each other, and from every other work tree."""
        is_apart = any(WorktreeView.of(self._environment, top) for top in (tree.top, self._root))
        return is_apart and tree.top != self._root

    def _check_objects(
        self, repo: ScratchRepo, common_dir: str, roots: set[str], present: set[str]
    ) -> None:
        """Raise unless every object that the restored state needs is at hand."""
        packs = self._disk.under(f"{common_dir}/objects/pack")
        is_partial = any(path.endswith(".promisor") for path in packs)
        if not roots or is_partial or is_file(self._disk, f"{common_dir}/objects/info/alternates"):
            return
        lines = repo.lines("cat-file", "--batch-check=%(objectname)", given=present)
        given = [*roots, *(f"^{line}" for line in lines if " " not in line)]
        try:
            repo.lines("rev-list", "--objects", "--quiet", "--stdin", given=given)
        except GitUnreadable as error:
            raise Conflict(f"Commits or files that it needs are gone from git. {error}") from None
