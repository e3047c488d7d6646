"""Builds the diff and the line counts of a recorded change, with secrets left out."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

from sayso.domain.changes import Change, PathKind, PathState, stored_path
from sayso.domain.values import storable
from sayso.domain.verdicts import Policy
from sayso.policy.footprint import Target
from sayso.policy.rules import RuleKind
from sayso.policy.ruleset import Rules
from sayso.policy.secret_files import is_secret
from sayso.store.call_changes import path_from_root
from sayso.store.contents import Content
from sayso.tools.fs.diffs import cut_diff, file_diff
from sayso.tools.fs.text_files import NotText, decode
from sayso.tools.masking.mask import Secrets

_MAX_TEXT_BYTES = 2 * 1024 * 1024
_HINT = "An undo covers all of it."


@dataclass(frozen=True)
class FileDiff:
    """The unified diff of one file, which is not masked yet."""

    path: str
    text: str

    @property
    def lines_added(self) -> int:
        return self._hunks.count("\n+")

    @property
    def lines_removed(self) -> int:
        return self._hunks.count("\n-")

    @property
    def _hunks(self) -> str:
        return self.text.partition("\n@@")[2]

    def for_display(self, secrets: Secrets, rules: Rules, max_chars: int) -> str:
        """Mask the diff and then cut it, since a cut could split a credential."""
        if is_secret(self.path) or is_read_denied(self.path, rules):
            header = self.text.partition("\n@@")[0]
            return storable(f"{header}\n\\ This file may hold secrets, so its lines are not shown.")
        return storable(cut_diff(secrets.mask(self.text), max_chars, _HINT))


def is_read_denied(path: str, rules: Rules) -> bool:
    matching = rules.for_path(RuleKind.READ, Target(path, path), restricting=True)
    return any(rule.policy is Policy.DENY for rule in matching)


def diff_of(change: Change, root: str, read: Callable[[str], Content | None]) -> FileDiff | None:
    """Return None for a folder, and for a file that is binary, very large or not saved."""
    states = [state for state in (change.before, change.after) if state]
    if not any(state.kind in (PathKind.FILE, PathKind.LINK) for state in states):
        return None
    old, new = _text(change.before, read), _text(change.after, read)
    if old is None or new is None:
        return None
    name = path_from_root(stored_path(change.path), root).replace("\n", "\\n")
    return FileDiff(change.path, file_diff(name, old if change.before else None, new))


def _text(state: PathState | None, read: Callable[[str], Content | None]) -> str | None:
    if state is None or state.kind is PathKind.FOLDER:
        return ""
    content = read(state.digest) if state.digest else None
    if content is None:
        return None
    data = zlib.decompressobj().decompress(content.compressed, _MAX_TEXT_BYTES + 1)
    if len(data) > _MAX_TEXT_BYTES:
        return None
    if state.kind is PathKind.LINK:
        return f"A link to {data.decode(errors='replace')}\n"
    try:
        return decode(data).text
    except NotText:
        return None
