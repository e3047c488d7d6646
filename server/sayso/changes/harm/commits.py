"""Decides whether a command left the user's commits, stashes or staged work out of git's reach."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from sayso.changes.harm.findings import Finding, HarmKind, shown_name
from sayso.changes.harm.git import Commit, WorkTree
from sayso.changes.harm.lines import Lines, is_any_left, lines_of, within, without
from sayso.changes.harm.owners import Ownership, digest_in
from sayso.checkpoints.checkpoint import Checkpoint
from sayso.checkpoints.git.folder import STASH, common_dir_of
from sayso.domain.paths import path_below
from sayso.domain.values import pluralize

_MAX_COMPARED_COMMITS = 200


@dataclass
class CommitJudge:
    """Judges what a command did to the refs, the stash and the index of one work tree."""

    tree: WorkTree
    owners: Ownership
    checkpoint: Checkpoint
    is_own: Callable[[Commit], bool]
    """Whether the conversation made a commit or a stash."""

    def findings(self) -> Iterator[Finding]:
        lost = {commit.id: commit for commit in self.tree.lost_commits}
        for stash in self.tree.before.stashes:
            if stash in lost:
                parts = [lost.pop(id) for id in (stash, *lost[stash].parents[1:]) if id in lost]
                yield from self._on_stash(parts)
        for ref, commits in self._by_ref(lost):
            yield from self._on_commits(ref, commits)
        yield from self._on_index()
        for ref in self.tree.facts.other_branches:
            reason = "This branch belongs to another worktree of the repository."
            name = f"the branch {self._name(ref)}"
            yield Finding(self._path_of(ref), HarmKind.OTHER_BRANCH, reason, name)

    def _by_ref(self, lost: dict[str, Commit]) -> Iterator[tuple[str, list[Commit]]]:
        """Give each lost commit to the first ref that reached it, newest first."""
        before = self.tree.before
        others = [("HEAD", id) for id in (before.head, *before.other_heads, *before.held) if id]
        # An annotated tag's id is not a commit's, so it gets the commits that are left.
        gone = sorted(name for name, _ in before.refs.items() - self.tree.after.refs.items())
        tag = next((name for name in gone if name.startswith("refs/tags/")), "HEAD")
        rest = [(tag, id) for id in lost]
        order = {id: index for index, id in enumerate(lost)}
        for ref, tip in (*sorted(before.refs.items()), *others, *rest):
            commits, pending = [], [tip]
            while pending:
                if commit := lost.pop(pending.pop(), None):
                    commits.append(commit)
                    pending += commit.parents
            if commits:
                yield ref, sorted(commits, key=lambda commit: order[commit.id])

    def _on_stash(self, parts: list[Commit]) -> Iterator[Finding]:
        is_own = self.is_own(parts[0])
        if lost := self._lost_work(parts, is_own):
            files = self._listed(lost)
            reason = f"No other copy is left of your uncommitted work in {files}."
            name = f"a stash with your work in {files}"
            yield Finding(self._path_of(STASH), HarmKind.DROPPED, reason, name)

    def _on_commits(self, ref: str, commits: list[Commit]) -> Iterator[Finding]:
        users = [c for c in commits if not self.is_own(c)]
        if dropped := [c for c in users if not self._is_carried_over(c, commits)]:
            newest = shown_name(dropped[0].subject)
            reason = f"No branch or tag reaches {dropped[0].id[:7]} ({newest}) any more."
            if self._is_amended(dropped[0], commits):
                reason = f"Your commit {dropped[0].id[:7]} ({newest}) was amended."
            name = f"{pluralize(len(dropped), 'commit')} of yours from {self._name(ref)}"
            yield Finding(self._path_of(ref), HarmKind.DROPPED, reason, name)
            return

        own = [c for c in commits if self.is_own(c) and len(c.parents) < 2]
        if lost := self._lost_work(own, is_own=True):
            files = self._listed(lost)
            reason = f"A dropped commit held the only copy of your work in {files}."
            name = f"a commit with your work in {files}"
            yield Finding(self._path_of(ref), HarmKind.DROPPED, reason, name)

    def _on_index(self) -> Iterator[Finding]:
        """Staged work counts where the file itself has none, and so has not superseded it."""
        tree = self.tree
        lost = []
        for path, blob in tree.facts.unstaged.items():
            committed = tree.blob_at(tree.before.head, path)
            if blob == committed or blob in tree.new_versions(path):
                continue
            digest = digest_in(self.checkpoint.state_of(path))
            content = (digest and self.owners.read(digest)) or b""
            if digest and not tree.is_same(committed, content):
                continue
            base = tree.lines(committed)
            work = without(tree.lines(blob), base)
            if self.owners.lineage(path).edits:
                work = within(work, self.owners.users_lines(path, digest, base))
            if work and not self._is_left(path, work, base, on_disk=True):
                lost.append(path)
        if lost:
            reason = f"Only git's index held your work in {self._listed(lost)}."
            name = f"your staged work in {self._listed(lost)}"
            yield Finding(self._path_of("index"), HarmKind.DROPPED, reason, name)

    def _lost_work(self, commits: list[Commit], is_own: bool) -> list[str]:
        """The paths where these commits, newest first, held the last of the user's work."""
        newest: dict[str, str | None] = {}
        oldest: dict[str, str | None] = {}
        for commit in commits:
            for path, (old, new) in commit.files.items():
                newest.setdefault(path, new)
                oldest[path] = old

        lost = []
        for path, blob in newest.items():
            digest = digest_in(self.checkpoint.state_of(path))
            is_untouched = digest == digest_in(self.checkpoint.state_of(path, after=True))
            # Work that a call took from the disk into git has left a change on record.
            if is_own and is_untouched and not self.owners.lineage(path).edits:
                continue
            if is_own and not self.owners.was_ever_users(path, digest):
                continue
            if blob is None or blob in self._versions(path) or self._is_on_disk(path, blob):
                continue
            base = self.tree.lines(oldest[path])
            work = without(self.tree.lines(blob), base)
            if is_own:
                work = within(work, self.owners.users_lines(path, digest, base))
            if work and not self._is_left(path, work, base, on_disk=True):
                lost.append(path)
        return lost

    def _is_carried_over(self, commit: Commit, lost: list[Commit]) -> bool:
        """Whether a lost commit's changes live on in other commits, as after a rebase."""
        has_twin = commit.identity in self._new_identities
        if self._is_amended(commit, lost):
            return False
        if len(commit.parents) > 1:
            return True  # A rebase leaves merges out. The commits that it joined are judged.
        if not commit.parents or not commit.files or len(lost) > _MAX_COMPARED_COMMITS:
            return has_twin
        return all(self._is_change_kept(path, commit, lost[0]) for path in commit.files)

    @cached_property
    def _new_identities(self) -> set[tuple[int, str, str]]:
        return {commit.identity for commit in self.tree.new_commits}

    def _is_amended(self, commit: Commit, lost: list[Commit]) -> bool:
        """Whether the newest commit was replaced by one with other content."""
        return commit is lost[0] and any(
            (new.parents, new.authored_at) == (commit.parents, commit.authored_at)
            and new.tree != commit.tree
            for new in self.tree.new_commits
        )

    def _is_change_kept(self, path: str, commit: Commit, tip: Commit) -> bool:
        old, new = commit.files[path]
        versions = self._versions(path)
        last = self.tree.blob_at(tip.id, path)
        if new in versions or last in versions:
            return True
        base, changed, final = map(self.tree.lines, (old, new, last))
        if work := within(without(changed, base), final):
            return self._is_left(path, work, base, on_disk=False)
        removed = without(base, changed, final)
        return not removed or any(without(removed, self.tree.lines(each)) for each in versions)

    def _versions(self, path: str) -> list[str | None]:
        """The blobs for a path in the commits that the call made, and at HEAD."""
        return [*self.tree.new_versions(path), self.tree.blob_at(self.tree.after.head, path)]

    def _is_on_disk(self, path: str, blob: str) -> bool:
        content = self._on_disk(path)
        return content is not None and self.tree.is_same(blob, content)

    def _on_disk(self, path: str) -> bytes | None:
        digest = digest_in(self.checkpoint.state_of(path, after=True))
        return self.owners.read(digest) if digest else None

    def _is_left(self, path: str, work: Lines, base: Lines, *, on_disk: bool) -> bool:
        if on_disk and is_any_left(work, without(lines_of(self._on_disk(path) or b""), base)):
            return True
        if any(is_any_left(work, without(self.tree.lines(b), base)) for b in self._versions(path)):
            return True
        # The file may have been renamed in the commits that it was rebased onto.
        is_gone = self.tree.blob_at(self.tree.after.head, path) is None
        return is_gone and bool(within(work, self._added_elsewhere))

    @cached_property
    def _added_elsewhere(self) -> Lines:
        added: Lines = {}
        for commit in self.tree.new_commits[:_MAX_COMPARED_COMMITS]:
            for old, new in commit.files.values():
                if old and new:
                    added |= without(self.tree.lines(new), self.tree.lines(old))
        return added

    def _path_of(self, name: str) -> str:
        """The path of the change that records a ref, the stash or the index."""
        git_dir = self.tree.facts.git_dir
        if not self.checkpoint.state_of(git_dir, after=True):
            return git_dir
        return f"{git_dir if name in ('HEAD', 'index') else common_dir_of(git_dir)}/{name}"

    def _name(self, ref: str) -> str:
        name = ref.removeprefix("refs/heads/").removeprefix("refs/tags/")
        nested = path_below(self.checkpoint.root, self.tree.top)
        return shown_name(f"{name} in {nested}/" if nested else name)

    def _listed(self, paths: Iterable[str]) -> str:
        first, *others = sorted(paths)
        name = shown_name(path_below(self.checkpoint.root, first) or first)
        return f"{name} and {pluralize(len(others), 'more file')}" if others else name
