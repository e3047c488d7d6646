"""Decides which of a command's changes to files lost something of the user's."""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from sayso.changes.harm.findings import Finding, HarmKind
from sayso.changes.harm.git import WorkTree
from sayso.changes.harm.lines import Lines, is_any_left, lines_of, within, without
from sayso.changes.harm.owners import EMPTY, Ownership, digest_in, is_file
from sayso.checkpoints.checkpoint import Checkpoint
from sayso.domain.changes import Change, PathKind

# The user's editor and SQLite make and remove these as they go, also while a command runs.
_TRANSIENT = re.compile(r"\..+\.sw[a-p]|\.#.+|\.~lock\..+#|~\$.+|.+___jb_(tmp|old)___|.+-shm", re.S)


@dataclass
class FileJudge:
    """Judges a command's changes to files and links."""

    changes: Sequence[Change]
    owners: Ownership
    checkpoint: Checkpoint
    tree_of: Callable[[str], WorkTree | None]
    """The work tree that holds a path, if git can be read there."""
    is_committed_by_others: Callable[[str], bool]
    """Whether HEAD had a path from a commit that the conversation did not make."""

    @cached_property
    def files(self) -> list[Change]:
        """The changes to files and links, without build output."""
        return [
            change
            for change in self.changes
            if is_file(change.before) or is_file(change.after)
            if not self.checkpoint.is_build_output(change.path)
        ]

    @cached_property
    def _replaced(self) -> list[Change]:
        """The changes that took away a content of the user's, which may have gone elsewhere."""
        return [
            change
            for change in self.files
            if is_file(change.before) and not _keeps_content(change)
            if not _TRANSIENT.fullmatch(posixpath.basename(change.path))
            if self._is_users(change) or self.owners.lineage(change.path).backup_of
        ]

    @cached_property
    def _moves(self) -> dict[str, str]:
        changed = {change.path for change in self.changes}

        def is_there(path: str) -> bool:
            digest = digest_in(self.checkpoint.state_of(path, after=True))
            is_as_left = digest is not None and digest == self.owners.lineage(path).edits[-1][1]
            return is_as_left and path not in changed and not self.checkpoint.is_build_output(path)

        arrived = [c for c in self.files if is_file(c.after) and not _keeps_content(c)]
        return self.owners.find_moves(self._replaced, arrived, is_there)

    def findings(self) -> Iterator[Finding]:
        for change in self._replaced:
            judge = self._judge if self._is_users(change) else self._judge_backup
            if found := judge(change):
                yield Finding(change.path, *found)

    def counted(self) -> list[str]:
        """The files that count toward the limit: not moves, checkouts, or the call's own again."""
        moved = {*self._moves, *self._moves.values()}
        return [
            change.path
            for change in self.files
            if change.path not in moved and not self.owners.kept_at(change.path)
            if change.before is None or self._is_users(change)
            if not self._is_routine_checkout(change)
        ]

    def _is_routine_checkout(self, change: Change) -> bool:
        tree = self.tree_of(change.path)
        if tree is None or not self._is_checked_out(change, tree):
            return False
        return not any(
            tree.is_same(blob, self._content(digest_in(change.after)))
            for blob in tree.new_versions(change.path)
        )

    def _is_users(self, change: Change) -> bool:
        if self.owners.is_users(change.path, digest_in(change.before)):
            return True
        may_be_from_git = self.owners.lineage(change.path).may_be_from_git
        return may_be_from_git and self.is_committed_by_others(change.path)

    def _judge(self, change: Change) -> tuple[HarmKind, str] | None:
        path, before, after = change.path, change.before, change.after
        is_deleted = not is_file(after)
        is_linked = bool(before and after and before.kind is not after.kind and not is_deleted)
        is_emptied = digest_in(after) == EMPTY
        is_ignored = self.checkpoint.is_ignored(path)

        if path in self._moves and (is_deleted or is_linked or not is_ignored):
            return None
        if is_deleted or is_emptied or (is_linked and after and after.kind is PathKind.LINK):
            if self._went_with_git(change) or (is_deleted and self._is_kept_as_it_was(change)):
                return None
            verb = "emptied" if is_emptied else "deleted" if is_deleted else "replaced by a link"
            kind = HarmKind.EMPTIED if is_emptied else HarmKind.DELETED
            return kind, f"It was {verb}. {self._what_git_has(change)}"
        if digest_in(before) == EMPTY:
            return None
        if is_ignored:
            if self._is_kept_as_it_was(change):
                return None
            return HarmKind.OVERWRITTEN, "It was changed. Git ignores it, and so has no copy."
        if digest_in(before) is None:
            return HarmKind.OVERWRITTEN, "It was changed, and was too large to save first."
        if self._loses_work(change) and not self._is_kept_as_it_was(change):
            if self.checkpoint.is_tracked(path):
                return HarmKind.DISCARDED, "Your uncommitted changes to it are gone."
            return HarmKind.OVERWRITTEN, "Its content was replaced, and git has no copy."
        return None

    def _judge_backup(self, change: Change) -> tuple[HarmKind, str] | None:
        """A backup excused a change to the user's file, so judge that change when it goes."""
        source = self.owners.lineage(change.path).backup_of
        if source is None or change.path in self._moves:
            return None
        as_one = Change(source, change.before, self.checkpoint.state_of(source, after=True))
        is_kept = self.owners.kept_at(source)
        if is_kept or _keeps_content(as_one) or not self._judge(as_one):
            return None
        kind = HarmKind.OVERWRITTEN if is_file(change.after) else HarmKind.DELETED
        return kind, "It held the last copy of what you had in a file that has been replaced."

    def _is_kept_as_it_was(self, change: Change) -> bool:
        """Whether a person kept a change to it, and only the conversation has written it since."""
        kept = self.owners.kept_at(change.path)
        before = digest_in(change.before)
        if not is_file(change.after):
            return bool(kept) and before == EMPTY
        return bool(kept) and before in self.owners.lineage(change.path).written

    def _went_with_git(self, change: Change) -> bool:
        tree = self.tree_of(change.path)
        if tree is None or not self._is_checked_out(change, tree):
            return False
        if self._is_committed(change, tree):
            return True
        content = self._content(digest_in(change.before))
        if any(tree.is_same(blob, content) for blob in tree.new_versions(change.path)):
            return True
        base = self._base(change.path, tree)
        work = self._work(change, base)
        if not work:
            return tree.blob_at(tree.before.head, change.path) is not None
        return self._is_in_git(change.path, work, base, tree)

    def _loses_work(self, change: Change) -> bool:
        """Whether a changed file had uncommitted lines of the user's, of which none is left."""
        before = self.owners.lines(digest_in(change.before))
        after = self.owners.lines(digest_in(change.after))
        tree = self.tree_of(change.path)
        if before.keys() == after.keys() or (tree and self._is_committed(change, tree)):
            return False

        base = self._base(change.path, tree)
        if work := self._work(change, base):
            is_left = is_any_left(work, without(after, base))
            return not (is_left or (tree and self._is_in_git(change.path, work, base, tree)))

        # The user's work may have been to delete lines.
        is_as_user_left = digest_in(change.before) not in self.owners.lineage(change.path).written
        is_reset = is_as_user_left and bool(base) and after.keys() == base.keys()
        return is_reset and not (tree and tree.new_versions(change.path))

    def _work(self, change: Change, base: Lines) -> Lines:
        digest = digest_in(change.before)
        return within(self.owners.lines(digest), self.owners.users_lines(change.path, digest, base))

    def _base(self, path: str, tree: WorkTree | None) -> Lines:
        """The committed lines of a file, which may have been moved since."""
        if tree is None:
            return {}
        head, origin = tree.before.head, self.owners.lineage(path).origin
        return tree.lines(tree.blob_at(head, path) or tree.blob_at(head, origin))

    def _is_in_git(self, path: str, work: Lines, base: Lines, tree: WorkTree) -> bool:
        versions = (lines_of(tree.content(blob)) for blob in tree.new_versions(path))
        return any(is_any_left(work, without(lines, base)) for lines in versions)

    def _is_committed(self, change: Change, tree: WorkTree) -> bool:
        blob = tree.blob_at(tree.before.head, change.path)
        digest = digest_in(change.before)
        return digest is not None and tree.is_same(blob, self._content(digest))

    def _is_checked_out(self, change: Change, tree: WorkTree) -> bool:
        content = self._content(digest_in(change.after)) if is_file(change.after) else None
        return tree.is_checked_out(change.path, content)

    def _what_git_has(self, change: Change) -> str:
        tree = self.tree_of(change.path)
        if digest_in(change.before) is None:
            return "It was too large to save first."
        if tree is None or not tree.blob_at(tree.before.head, change.path):
            return "It was never committed."
        if self._is_committed(change, tree):
            return "It had no uncommitted changes."
        return "It had uncommitted changes."

    def _content(self, digest: str | None) -> bytes:
        return (digest and self.owners.read(digest)) or b""


def _keeps_content(change: Change) -> bool:
    """Whether only the file's mode changed."""
    digest = digest_in(change.before)
    return digest is not None and digest == digest_in(change.after)
