"""The stored form of changes to git's refs, stash, index, merge state and objects.

A record is a `Change` whose contents are JSON, or a pack for objects. An undo's steps have the same
form, so that they can be undone in turn.
"""

import json
import os
import stat
from collections.abc import Callable, Collection, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, TypeAlias, TypeGuard

from sayso.checkpoints.git.files import Files
from sayso.checkpoints.git.folder import STASH, GitFolder
from sayso.checkpoints.git.index import Entries
from sayso.checkpoints.git.scratch import ScratchRepo
from sayso.domain import limits
from sayso.domain.changes import Change, PathKind, PathState
from sayso.store.contents import Content

Read: TypeAlias = Callable[[str], bytes]
"""Returns the content with a digest."""


@dataclass(frozen=True)
class RefRecord:
    """One ref at one moment."""

    name: str
    target: str
    is_checked_out: bool
    is_foreign: bool
    """Whether it is not this worktree's own, so that someone else may have moved it."""
    made: list[str] = field(default_factory=list)
    """The commits that the call made. One record in each repository lists them."""

    @classmethod
    def load(cls, state: PathState | None, read: Read) -> "RefRecord | None":
        return cls(**load_json(state, read)) if state else None


def kind_of(change: Change) -> PathKind:
    """The kind of a change. A git folder may have taken the place of a `.git` file, or left it."""
    kinds = [state.kind for state in (change.before, change.after) if state]
    return PathKind.REPOSITORY if PathKind.REPOSITORY in kinds else kinds[0]


def is_archive(state: PathState | None) -> TypeGuard[PathState]:
    return state is not None and state.kind is PathKind.REPOSITORY


def load_json(state: PathState | None, read: Read) -> dict[str, Any]:
    return json.loads(read(state.digest)) if state and state.digest else {}


def git_dir_of(change: Change, read: Read) -> str:
    """The git folder that a change to a ref, the stash, the index, a merge or objects is in."""
    match kind_of(change):
        case PathKind.REF:
            name = load_json(change.before or change.after, read)["name"]
            return change.path.removesuffix(f"/{name}")
        case PathKind.STASH:
            return change.path.removesuffix(f"/{STASH}")
        case PathKind.OBJECTS:
            return change.path.rpartition("/objects/pack/")[0]
        case _:
            return os.path.dirname(change.path)


class Records:
    """Collects changes, with their contents."""

    def __init__(self) -> None:
        self.changes: list[Change] = []
        self.contents: dict[str, Content] = {}

    def keep(self, content: Content) -> str:
        self.contents[content.digest] = content
        return content.digest

    def read(self, digest: str) -> bytes:
        return self.contents[digest].unpack()

    def _add(self, path: str, kind: PathKind, before: object, after: object) -> None:
        def state(value: object) -> PathState | None:
            if value is None:
                return None
            return PathState(kind, self.keep(Content.pack(json.dumps(value).encode())))

        self.changes.append(Change(path, state(before), state(after)))

    def add_refs(
        self,
        old: GitFolder,
        new: GitFolder,
        names: Iterable[str],
        foreign: Collection[str] = (),
        made: list[str] | None = None,
    ) -> None:
        """Record these refs. The first that still exists takes over the commits in `made`."""
        old_branches, new_branches = ({t.branch for t in each.work_trees} for each in (old, new))
        for name in sorted(names):
            before = after = None
            if name in old.refs:
                before = RefRecord(name, old.refs[name], name in old_branches, name in foreign)
            if name in new.refs:
                listed = _take(made)
                after = RefRecord(
                    name, new.refs[name], name in new_branches, name in foreign, listed
                )
            path = f"{old.path}/{name}"
            self._add(path, PathKind.REF, before and asdict(before), after and asdict(after))

    def add_stash(
        self, git_dir: str, old: list[str], new: list[str], made: list[str] | None = None
    ) -> None:
        if old != new:
            before = {"entries": old} if old else None
            after = {"entries": new, "made": _take(made)} if new else None
            self._add(f"{git_dir}/{STASH}", PathKind.STASH, before, after)

    def add_index(self, old: GitFolder, new: GitFolder, was: Entries, now: Entries) -> None:
        if was != now:
            before, after = {"head": old.head, "entries": was}, {"head": new.head, "entries": now}
            self._add(f"{old.path}/index", PathKind.INDEX, before, after)

    def add_operation(self, old: GitFolder, new: GitFolder) -> None:
        if old.operation != new.operation:
            before, after = old.operation or None, new.operation or None
            self._add(f"{old.path}/in-progress", PathKind.OPERATION, before, after)

    def add_pack(self, repo: ScratchRepo, common_dir: str, objects: Collection[str]) -> None:
        """Record objects as deleted, because `git gc` may delete them at any time from now on."""
        if not objects:
            return
        listing = "".join(f"{each}\n" for each in sorted(objects)).encode()
        options = ("--stdout", "-q", "--delta-base-offset")
        pack = repo.run("pack-objects", *options, stdin=listing, max_bytes=limits.GIT_SAVED_BYTES)
        checksum = pack[-32:] if repo.object_format == "sha256" else pack[-20:]
        state = PathState(PathKind.OBJECTS, self.keep(Content.pack(pack)))
        path = f"{common_dir}/objects/pack/pack-{checksum.hex()}.pack"
        self.changes.append(Change(path, state, None))

    def file_state(self, files: Files, path: str) -> PathState | None:
        """The state of a file or link in a git folder. Its mode includes its type."""
        mode = files.mode(path)
        if mode is None or stat.S_ISDIR(mode):
            return None
        digest = self.keep(Content.pack(files.read(path)))
        return PathState(PathKind.GIT_FILE, digest, stat.S_IFLNK if stat.S_ISLNK(mode) else mode)


def _take(made: list[str] | None) -> list[str]:
    taken = list(made or ())
    if made:
        made.clear()
    return taken


def moved_refs(old: GitFolder, new: GitFolder) -> set[str]:
    return {name for name, _ in old.refs.items() ^ new.refs.items()}


def tips_of(folder: GitFolder) -> set[str]:
    """Everything that the repository's refs and work trees point at."""
    return {tip for each in folder.work_trees for tip in each.state.tips}


def list_objects(repo: ScratchRepo, roots: Iterable[str], but_not: Iterable[str] = ()) -> set[str]:
    """The objects that `roots` need, without the ones that a partial clone never had."""
    wanted = list(roots)
    if not wanted:
        return set()
    options = ("--objects", "--no-object-names", "--ignore-missing", "--missing=allow-any")
    given = [*wanted, *(f"^{each}" for each in but_not)]
    return set(repo.lines("rev-list", *options, "--stdin", given=given))
