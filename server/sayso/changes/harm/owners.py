"""Works out which files and lines are the user's, by replaying what a conversation changed.

Everything is the user's until a call is seen to make it. Content that a call only moved, edited
or brought back from git is still the user's.
"""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from sayso.changes.harm.lines import (
    Lines,
    is_mostly_in,
    is_mostly_left,
    lines_of,
    without,
    words_of,
)
from sayso.domain.changes import Change, PathKind, PathState
from sayso.domain.values import fingerprint

EMPTY = fingerprint(b"")
_MAX_FILES_SHARING_A_LINE = 20


@dataclass(frozen=True)
class Step:
    """The changes of one call, without those that were undone."""

    changes: Sequence[Change]
    kept: Sequence[Change] = ()
    """Those that a person chose to keep on a review card."""


@dataclass(frozen=True)
class Lineage:
    """Where the file at a path came from, and what the conversation has done to it."""

    origin: str
    """Its path before any move."""
    is_made: bool = False
    """A call created it, and not by moving a file of the user's."""
    may_be_from_git: bool = False
    """The call that created it also changed git's refs, so git may have checked it out."""
    edits: tuple[tuple[str | None, str | None], ...] = ()
    """The digests before and after each change, the oldest first."""
    written: frozenset[str | None] = frozenset()
    """The digests that calls left at this path."""
    backup_of: str | None = None
    """The path of the user's file whose earlier content it holds."""


def digest_in(state: PathState | None) -> str | None:
    return state.digest if state else None


def is_file(state: PathState | None) -> bool:
    """Whether a state is that of a file or a link."""
    return state is not None and state.kind in (PathKind.FILE, PathKind.LINK)


def _name_key(change: Change, state: PathState | None) -> tuple[str | None, str]:
    return digest_in(state), posixpath.basename(change.path)


def _moves_by_name(gone: Sequence[Change], files: Sequence[Change]) -> dict[str, str]:
    """Pair deleted and created files whose paths end alike, if only one of each ends that way.

    This reads no content, so replaying the move of a large folder stays cheap at every later call.
    """
    deleted = {change.path for change in gone if not is_file(change.after)}
    created = {change.path for change in files if not is_file(change.before)}
    moves = {}
    for depth in (3, 2, 1):
        by_ending: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for path in (*deleted, *created):
            by_ending[tuple(path.split("/")[-depth:])].append(path)
        for paths in by_ending.values():
            if len(paths) == 2 and paths[0] in deleted and paths[1] in created:
                moves[paths[0]] = paths[1]
        deleted.difference_update(moves)
        created.difference_update(moves.values())
    return moves


@dataclass
class Ownership:
    """The lineage of each path that a conversation has changed."""

    read: Callable[[str], bytes | None]
    """Returns the content with a digest, or None if it is no longer stored."""
    _lineages: dict[str, Lineage] = field(default_factory=dict)
    _copies: dict[str, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))
    """The paths at which calls have left each digest, and have not changed it since."""
    _kept: dict[str, list[Change]] = field(default_factory=lambda: defaultdict(list))

    def lines(self, digest: str | None) -> Lines:
        return lines_of(self.read(digest) or b"") if digest else {}

    def lineage(self, path: str) -> Lineage:
        return self._lineages.get(path) or Lineage(path)

    def kept_at(self, path: str) -> list[Change]:
        return self._kept.get(path, [])

    def copies_of(self, digest: str | None) -> list[str]:
        """The paths at which an earlier call left this content."""
        return list(self._copies.get(digest, ())) if digest and digest != EMPTY else []

    def is_users(self, path: str, digest: str | None) -> bool:
        """Whether the file that has this digest now is the user's, or holds lines of theirs."""
        lineage = self.lineage(path)
        if not lineage.is_made:
            return True
        edits = (*lineage.edits, (digest, None))
        was_changed = any(before and before not in lineage.written for before, _ in edits)
        return was_changed and bool(self.users_lines(path, digest, {}))

    def was_ever_users(self, path: str, digest: str | None) -> bool:
        """Like `is_users`, but a file of the user's that was at the path earlier counts too."""
        edits = self.lineage(path).edits
        return self.is_users(path, digest) or edits[0][0] is not None

    def users_lines(self, path: str, digest: str | None, committed: Lines) -> Lines:
        """The uncommitted lines of the user's that this file has held, with their rewordings."""
        theirs: Lines = {}
        made: Lines = {}
        last: Lines = {}
        for before_digest, after_digest in (*self.lineage(path).edits, (digest, digest)):
            before = self.lines(before_digest)
            unexplained = without(before, committed, made, theirs)
            # An editor or a hook may have formatted the file between two calls.
            is_reformatted = words_of(unexplained.values()) <= words_of(
                without(last, before).values()
            )
            if is_reformatted and not without(last, before).keys() & theirs.keys():
                made |= unexplained
            else:
                theirs |= unexplained

            last = before if after_digest == before_digest else self.lines(after_digest)
            removed = without(before, last)
            their_words = words_of(line for key, line in removed.items() if key in theirs)
            for key, line in without(last, before, theirs, committed).items():
                is_reworded = their_words and is_mostly_in(words_of([line]), their_words)
                (theirs if is_reworded else made)[key] = line
        return theirs

    def find_moves(
        self, gone: Sequence[Change], arrived: Sequence[Change], is_there: Callable[[str], bool]
    ) -> dict[str, str]:
        """Map each path in `gone` to the path that holds its content now, if one does.

        That is one of `arrived`, or a copy from an earlier call for which `is_there` holds.
        """
        by_digest: dict[str | None, dict[str, None]] = defaultdict(dict)
        by_name: dict[tuple[str | None, str], list[str]] = defaultdict(list)
        for change in arrived:
            by_digest[digest_in(change.after)][change.path] = None
            by_name[_name_key(change, change.after)].append(change.path)

        moves = {}
        # Of several equal files, the one whose name has arrived is the one that moved.
        for change in sorted(gone, key=lambda each: not by_name[_name_key(each, each.before)]):
            digest = digest_in(change.before)
            free = by_digest[digest] if digest else {}
            namesakes = by_name[_name_key(change, change.before)]
            target = namesakes.pop() if namesakes else None
            if target not in free:
                target = next(iter(free), None)
            if target:
                del free[target]
            else:
                copies = (path for path in self.copies_of(digest) if path != change.path)
                target = next(filter(is_there, copies), None)
            if target:
                moves[change.path] = target

        taken = set(moves.values())
        deleted = [each for each in gone if each.path not in moves and not is_file(each.after)]
        created = [each for each in arrived if each.path not in taken and not is_file(each.before)]
        return moves | (self._find_edited_moves(deleted, created) if deleted and created else {})

    def _find_edited_moves(self, deleted: list[Change], created: list[Change]) -> dict[str, str]:
        """Find the files that were moved and edited in one call, as in a renamed package."""
        digests = {change.path: digest_in(change.after) for change in created}
        holders: dict[int, list[str]] = defaultdict(list)
        namesakes: dict[str, str] = {}
        for path, digest in digests.items():
            namesakes[posixpath.basename(path)] = path
            for key in self.lines(digest):
                if len(holders[hash(key)]) < _MAX_FILES_SHARING_A_LINE:
                    holders[hash(key)].append(path)

        moves = {}
        for change in deleted:
            lines = self.lines(digest_in(change.before))
            votes = Counter(path for key in lines for path in holders.get(hash(key), ()))
            best = max(votes, key=votes.__getitem__, default=None)
            if best and is_mostly_left(lines, self.lines(digests[best])):
                moves[change.path] = best
            elif lines and (namesake := namesakes.get(posixpath.basename(change.path))):
                later = self.lines(digests[namesake])
                if is_mostly_in(words_of(lines.values()), words_of(later.values())):
                    moves[change.path] = namesake
        return moves

    def replay(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self._replay(step)

    def _replay(self, step: Step) -> None:
        for change in step.kept:
            self._kept[change.path].append(change)
        kinds = {state.kind for c in step.changes for state in (c.before, c.after) if state}
        files = [c for c in step.changes if is_file(c.before) or is_file(c.after)]
        files = [c for c in files if digest_in(c.before) != digest_in(c.after)]
        for change in files:
            self._copies[digest_in(change.before) or ""].pop(change.path, None)

        gone = [c for c in files if is_file(c.before) and self._may_be_users(c)]
        moves = _moves_by_name(gone, files)
        taken = set(moves.values())
        arrived = [c for c in files if is_file(c.after) and c.path not in taken]
        moves |= self.find_moves([c for c in gone if c.path not in moves], arrived, lambda _: True)
        earlier = {change.path: self.lineage(change.path) for change in gone}
        for change in files:
            self._lineages[change.path] = self._after(change, kinds)
            if digest := digest_in(change.after):
                self._copies[digest][change.path] = None

        for change in gone:
            if target := moves.get(change.path):
                self._lineages[target] = self._after_move(change, earlier[change.path], target)

    def _may_be_users(self, change: Change) -> bool:
        lineage = self.lineage(change.path)
        is_borrowed = lineage.may_be_from_git or lineage.backup_of is not None
        return is_borrowed or self.is_users(change.path, digest_in(change.before))

    def _after(self, change: Change, kinds: set[PathKind]) -> Lineage:
        """The lineage of a path after a change, leaving moves aside."""
        before, after = digest_in(change.before), digest_in(change.after)
        lineage = self.lineage(change.path)
        is_from_stash = PathKind.STASH in kinds
        is_from_git = is_from_stash or PathKind.REF in kinds

        if not is_file(change.before):
            is_back = any(after == digest for digest, _ in lineage.edits)
            if not (is_back or (lineage.edits and is_from_git)):
                # The earlier edits stay, because a commit or a stash may still hold their lines.
                lineage = Lineage(change.path, not is_from_stash, is_from_git, lineage.edits)
                lineage = replace(lineage, written=frozenset(old for old, _ in lineage.edits))
        # What a stash brings is not the call's own, so it is recorded as found there.
        edits = [(before, before), (after, after)] if is_from_stash else [(before, after)]
        return replace(lineage, edits=(*lineage.edits, *edits), written=lineage.written | {after})

    def _after_move(self, change: Change, source: Lineage, target: str) -> Lineage:
        """The lineage of the path that holds what `change` took from its own path."""
        lineage = self.lineage(target)
        if is_file(change.after):
            return replace(lineage, backup_of=change.path) if lineage.is_made else lineage
        arrived = lineage.edits[-1][1]
        edits = (*source.edits, (digest_in(change.before), arrived))
        moved = replace(source, edits=edits, written=source.written | {arrived})
        if source.backup_of == target:
            return lineage
        return moved if lineage.is_made else replace(moved, is_made=False)
