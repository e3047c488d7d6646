"""Puts a command's changes into words, for the end of the model's result and for the user."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from sayso.changes.diffs import is_read_denied
from sayso.domain.changes import Change, ChangeKind, PathKind, stored_path
from sayso.domain.values import pluralize, shorten
from sayso.policy.ruleset import Rules
from sayso.store.call_changes import path_from_root

_NAMES_IN_A_LIST = {ChangeKind.DELETED: 20, ChangeKind.MODIFIED: 10, ChangeKind.CREATED: 10}
_NAMES_IN_A_NOTE = 5
_NAME_CHARS = 120


@dataclass(frozen=True)
class PathNames:
    """Lists paths from the project's root. Those that a rule hides from the model are counted."""

    root: str
    rules: Rules

    def join(
        self, paths: Sequence[str], limit: int = _NAMES_IN_A_NOTE, *, folders: bool = False
    ) -> str:
        names: list[str] = []
        for path in paths:
            if len(names) == limit:
                break
            if not is_read_denied(path.rstrip("/"), self.rules):
                names.append(self._name(f"{path}/" if folders else path))
        if not names:
            return pluralize(len(paths), "path")
        more = len(paths) - len(names)
        return ", ".join(names) + (f" and {more:,} more" if more else "")

    def _name(self, path: str) -> str:
        name = shorten(path_from_root(stored_path(path), self.root) or "./", _NAME_CHARS)
        return name if name.isprintable() else repr(name)


def describe_changes(changes: Sequence[Change], names: PathNames) -> list[str]:
    """Return a sentence each for what was deleted, modified and created."""
    sentences = []
    for kind in ChangeKind:
        of_kind = [change for change in changes if change.kind is kind]
        # A folder goes without saying once something in it is listed.
        parents = {os.path.dirname(change.path) for change in of_kind}
        paths = [
            f"{change.path}/" if _is_folder(change) else change.path
            for change in of_kind
            if change.path not in parents
        ]
        if paths:
            paths.sort(key=lambda path: path.rstrip("/").count("/"))
            sentences.append(f"{kind.capitalize()}: {names.join(paths, _NAMES_IN_A_LIST[kind])}")
    return sentences


def describe_git(details: Sequence[str]) -> list[str]:
    """Return one sentence for the changes to git, if there are any."""
    shown = "; ".join(shorten(each, 2 * _NAME_CHARS) for each in details[:_NAMES_IN_A_NOTE])
    more = len(details) - _NAMES_IN_A_NOTE
    return [f"Git: {shown}" + (f"; and {more:,} more" if more > 0 else "")] if details else []


def count_changes(changes: Sequence[Change]) -> list[str]:
    """Like `describe_changes`, but with no names."""
    counts = {kind: sum(change.kind is kind for change in changes) for kind in ChangeKind}
    return [f"{kind.capitalize()}: {pluralize(n, 'path')}" for kind, n in counts.items() if n]


def as_note(sentences: Sequence[str]) -> str:
    return "\n".join(f"[{sentence}]" for sentence in sentences)


def _is_folder(change: Change) -> bool:
    state = change.after or change.before
    return state is not None and state.kind is PathKind.FOLDER
