"""Reads from git what the rules of harm need to know: which versions of a file it still has."""

import hashlib
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from sayso.changes.harm.lines import Lines, lines_of
from sayso.checkpoints.git.files import GitUnreadable
from sayso.checkpoints.git.repository import RepositoryChange
from sayso.checkpoints.git.scratch import ScratchRepo

_SUBMODULE = "160000"
_MAX_NAMED_PATHS = 100


@dataclass(frozen=True)
class Commit:
    """A commit, with what it changed since its first parent."""

    id: str
    parents: tuple[str, ...]
    tree: str
    authored_at: int
    author: str
    subject: str
    files: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)
    """The blobs before and after, by absolute path. None stands for no file."""

    @property
    def identity(self) -> tuple[int, str, str]:
        """What a rebase and a cherry-pick leave as it was."""
        return self.authored_at, self.author, self.subject


class WorkTree:
    """One work tree's repository, before and after a call. Every method may run git, and blocks."""

    def __init__(
        self,
        facts: RepositoryChange,
        repo: ScratchRepo,
        paths: Collection[str],
        other_tips: set[str],
    ) -> None:
        """`paths` are the changed files in it, which are the ones that are most asked about.

        `other_tips` still reach its commits if its own git folder is gone.
        """
        self.facts = facts
        self.before = facts.before
        self.after = facts.after
        self.top = facts.worktree or facts.git_dir
        self.problems: list[str] = []
        """What git could not read. Such a version counts as one that git does not have."""
        self._repo = repo
        self._other_tips = other_tips
        self._paths = frozenset(paths) if len(paths) <= _MAX_NAMED_PATHS else frozenset()
        self._trees: dict[tuple[str, bool], dict[str, str]] = {}

    def _run(self, *args: str, stdin: bytes = b"") -> bytes:
        try:
            return self._repo.run(*args, stdin=stdin)
        except GitUnreadable as error:
            self.problems.append(str(error))
            return b""

    def blob_at(self, commit: str | None, path: str) -> str | None:
        if commit is None or not path.startswith(f"{self.top}/"):
            return None
        is_named = path in self._paths
        if (commit, is_named) not in self._trees:
            self._trees[commit, is_named] = self._list(commit, self._paths if is_named else ())
        return self._trees[commit, is_named].get(path)

    def _list(self, commit: str, paths: Iterable[str]) -> dict[str, str]:
        names = [path.removeprefix(f"{self.top}/") for path in paths]
        listing = self._run("--literal-pathspecs", "ls-tree", "-rz", commit, "--", *names)
        entries = (entry.partition("\t") for entry in os.fsdecode(listing).split("\0")[:-1])
        return {
            f"{self.top}/{name}": details.rpartition(" ")[2]
            for details, _, name in entries
            if not details.startswith(_SUBMODULE)
        }

    def content(self, blob: str | None) -> bytes:
        return self._run("cat-file", "blob", blob) if blob else b""

    def lines(self, blob: str | None) -> Lines:
        return lines_of(self.content(blob))

    def is_same(self, blob: str | None, content: bytes) -> bool:
        """Whether a blob is this content, allowing for git's line ends and for Git LFS."""
        if blob is None:
            return False
        for data in (content, content.replace(b"\r\n", b"\n"), _lfs_pointer(content)):
            found = hashlib.new(self._repo.object_format, b"blob %d\0" % len(data))
            found.update(data)
            if found.hexdigest() == blob:
                return True
        return False

    def log(self, tips: Iterable[str], but_not: Iterable[str] | None = None) -> list[Commit]:
        """The commits that `tips` reach and `but_not` do not, newest first, or else just `tips`."""
        given = sorted(set(tips).difference(but_not or ()))
        if not given:
            return []
        given += (f"^{tip}" for tip in but_not or ())
        output = self._run(
            *("log", "--no-walk" if but_not is None else "--topo-order", "--ignore-missing"),
            *("-z", "--raw", "--no-abbrev", "--no-renames", "--root", "--diff-merges=first-parent"),
            *("--format=%H%n%P%n%T%n%at%n%ae%n%s", "--stdin"),
            stdin="".join(f"{line}\n" for line in given).encode(),
        )
        return list(self._parse(iter(os.fsdecode(output).split("\0"))))

    def _parse(self, fields: Iterator[str]) -> Iterator[Commit]:
        files: dict[str, tuple[str | None, str | None]] = {}
        for text in filter(None, (each.lstrip("\n") for each in fields)):
            if text.startswith(":"):
                old_mode, new_mode, old, new, _ = text[1:].split(" ")
                path = f"{self.top}/{next(fields)}"
                if _SUBMODULE not in (old_mode, new_mode):
                    files[path] = (old if old.strip("0") else None, new if new.strip("0") else None)
            else:
                id, parents, tree, time, author, subject = text.split("\n", 5)
                files = {}
                yield Commit(id, (*parents.split(),), tree, int(time or 0), author, subject, files)

    @cached_property
    def new_commits(self) -> list[Commit]:
        """The commits that only the state after the call reaches, with the parts of stashes."""
        return self.log(self.after.tips, self.before.tips)

    @cached_property
    def lost_commits(self) -> list[Commit]:
        """The commits that no ref reaches any more. A remote still has its own."""
        remote = {id for name, id in self.before.refs.items() if name.startswith("refs/remotes/")}
        local = {id for name, id in self.before.refs.items() if "refs/remotes/" not in name}
        tips = (self.before.tips - remote) | local | {self.before.head or ""}
        return self.log(filter(None, tips), self.after.tips or self._other_tips)

    @cached_property
    def _new_versions(self) -> dict[str, list[str]]:
        versions: dict[str, list[str]] = {}
        for commit in self.new_commits:
            for path, (_, blob) in commit.files.items():
                if blob:
                    versions.setdefault(path, []).append(blob)
        return versions

    def new_versions(self, path: str) -> list[str]:
        """The blobs that the call committed or stashed for a path."""
        return self._new_versions.get(path, [])

    @cached_property
    def _removed_by_hand(self) -> set[str]:
        """The paths that the call's own commits deleted or emptied, merges and rebases aside."""
        replayed = {commit.identity for commit in self.lost_commits}
        amended = {(commit.identity, commit.parents) for commit in self.lost_commits}
        return {
            path
            for commit in self.new_commits
            if len(commit.parents) < 2
            and (commit.identity not in replayed or (commit.identity, commit.parents) in amended)
            for path, (_, new) in commit.files.items()
            if new is None or self.is_same(new, b"")
        }

    @cached_property
    def _sources(self) -> list[str]:
        """The commits from which git may have checked files out during the call."""
        before, after = self.before, self.after
        has_moved = after.head != before.head or set(after.stashes) - set(before.stashes)
        popped = [stash for stash in before.stashes if stash not in after.stashes]
        merging = [commit for commit in after.held if commit not in before.held]
        return [*([after.head] if has_moved and after.head else []), *popped, *merging]

    def is_checked_out(self, path: str, content: bytes | None) -> bool:
        """Whether a switch, a merge, a rebase or a stash explains what a path holds now.

        None stands for no file. Committing a deletion does not explain it.
        """
        if not self._sources or path in self._removed_by_hand:
            return False
        blobs = [self.blob_at(commit, path) for commit in self._sources]
        if content is None:
            return None in blobs and not self.problems
        return any(self.is_same(blob, content) for blob in blobs)


def _lfs_pointer(content: bytes) -> bytes:
    digest = hashlib.sha256(content).hexdigest()
    version = "https://git-lfs.github.com/spec/v1"
    return f"version {version}\noid sha256:{digest}\nsize {len(content)}\n".encode()
