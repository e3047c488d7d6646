"""Saves what a call is about to change, and works out how to put it back.

Nothing here depends on which tool made the change. In order:

1. `save_edits` is committed before the call writes, so that a crash cannot lose the old content.
2. `plan_revert` compares one file with what the call left there, and changes nothing.
3. `apply_reverts` writes the plans for all of a call's files, or for none.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sqlmodel import Session, col, delete

from sayso.config.environment import Environment
from sayso.domain.changes import PathKind
from sayso.domain.values import storable
from sayso.store.contents import Content, digest_of, load_content, save_contents
from sayso.store.tables import Edit
from sayso.tools.base import Context, ToolFailed
from sayso.tools.fs.atomic_write import remove, write_atomically
from sayso.tools.fs.merge import LATER_EDITS_FIRST, merge_back
from sayso.tools.fs.text_files import read_if_exists

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FileChange:
    """A change to one file. `before` or `after` is None where the file does not exist."""

    path: Path
    before: Content | None
    after: Content | None
    diff: str
    """Pages show this, so it must already be masked."""


@dataclass(frozen=True)
class RevertPlan:
    """A file's content now, and after the revert. None means that the file does not exist."""

    path: Path
    current: bytes | None
    wanted: bytes | None


def save_edits(session: Session, context: Context, changes: Sequence[FileChange]) -> None:
    """Record a call's changes, with the whole content before and after each."""
    contents = [each for change in changes for each in (change.before, change.after) if each]
    save_contents(session, context.conversation_id, contents, context.config.limits.undo_megabytes)
    session.add_all(
        Edit(
            before_kind=PathKind.FILE if change.before else None,
            after_kind=PathKind.FILE if change.after else None,
            call_id=context.call_id,
            conversation_id=context.conversation_id,
            path=str(change.path),
            before=change.before.digest if change.before else None,
            after=change.after.digest if change.after else None,
            diff=storable(change.diff),
        )
        for change in changes
    )


async def forget_edits(context: Context) -> None:
    """Delete the record of changes that the call turned out not to make."""
    statement = delete(Edit).where(col(Edit.call_id) == context.call_id)
    await context.database.write(lambda session: session.exec(statement), exclusive=False)


def load_edit_contents(session: Session, edit: Edit) -> dict[str, Content]:
    """Load the edit's before and after contents, by digest. Any that were evicted are missing."""
    found = (load_content(session, digest) for digest in (edit.before, edit.after) if digest)
    return {content.digest: content for content in found if content}


def plan_revert(edit: Edit, saved: Mapping[str, Content], environment: Environment) -> RevertPlan:
    """Work out how to revert an edit, or raise ToolFailed. This blocks, so use a thread."""
    path = Path(edit.path)
    current = read_if_exists(path)
    return RevertPlan(path, current, _reverted_content(edit, current, saved, environment))


def _reverted_content(
    edit: Edit, current: bytes | None, saved: Mapping[str, Content], environment: Environment
) -> bytes | None:
    digest = digest_of(current)
    if digest and digest in (edit.before, edit.reverted_to):
        return current  # A branch, the user or an interrupted revert has already restored it.

    if edit.before is None and edit.old is None:
        if digest not in (None, edit.after):
            raise ToolFailed("The call created it, and it has changed since.", LATER_EDITS_FIRST)
        return None

    if current is None and edit.after:
        raise ToolFailed("It has been deleted or moved since.", "put it back first")
    if edit.before is None:
        return _reverted_from_patch(edit, current or b"")
    if digest == edit.after:
        return _unpacked(edit.before, saved)
    if edit.after is None or current is None:
        raise ToolFailed("The call deleted it, and another file has its name.", "move that first")
    before, after = _unpacked(edit.before, saved), _unpacked(edit.after, saved)
    return merge_back(before, after, current, environment)


def _reverted_from_patch(edit: Edit, current: bytes) -> bytes:
    """Revert an edit from an earlier release, which saved only the bytes that changed."""
    if digest_of(current) != edit.after:
        raise ToolFailed(
            "It has changed since, and the earlier version of Sayso that made this edit saved too "
            "little to merge it.",
            LATER_EDITS_FIRST,
        )
    start = edit.start or 0
    return current[:start] + (edit.old or b"") + current[start + len(edit.new or b"") :]


def _unpacked(digest: str, saved: Mapping[str, Content]) -> bytes:
    if digest not in saved:
        raise ToolFailed(
            "Its saved copy was dropped to make room for newer ones.",
            "the operator can raise `limits.undo_megabytes` to keep more",
        )
    return saved[digest].unpack()


def apply_reverts(reverts: Sequence[RevertPlan]) -> None:
    """Write every file. If one fails, put back those already written, and raise its error."""
    for index, revert in enumerate(reverts):
        try:
            _write_or_remove(revert.path, revert.wanted, replacing=revert.current)
        except (OSError, ToolFailed):
            for done in reversed(reverts[:index]):
                try:
                    _write_or_remove(done.path, done.current, replacing=done.wanted)
                except (OSError, ToolFailed) as error:
                    log.error("%s stays reverted, though the rest failed: %s", done.path, error)
            raise


def _write_or_remove(path: Path, data: bytes | None, *, replacing: bytes | None) -> None:
    if data is not None and data != replacing:
        write_atomically(path, data, replacing=replacing)
    elif data is None and replacing is not None:
        remove(path, holding=replacing)
