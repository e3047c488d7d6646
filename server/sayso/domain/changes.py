"""What a call changed: the state of a path, or of a part of git, before and after it."""

import os
import re
from dataclasses import dataclass
from enum import StrEnum

_UNSTORABLE = re.compile("[\udc80-\udcff\ufffd]")
_ESCAPED_BYTES = re.compile("(?:\ufffd[89a-f][0-9a-f])+")


class PathKind(StrEnum):
    """What stands at a path. All but the first three are parts of a git repository."""

    FILE = "file"
    LINK = "link"
    FOLDER = "folder"
    REF = "ref"
    INDEX = "index"
    STASH = "stash"
    OBJECTS = "objects"
    OPERATION = "operation"
    REPOSITORY = "repository"
    GIT_FILE = "git_file"

    @property
    def is_git(self) -> bool:
        return self not in (PathKind.FILE, PathKind.LINK, PathKind.FOLDER)


class ChangeKind(StrEnum):
    """What a call did to a path."""

    DELETED = "deleted"
    MODIFIED = "modified"
    CREATED = "created"


@dataclass(frozen=True, slots=True)
class PathState:
    """One path at one moment."""

    kind: PathKind
    digest: str | None = None
    """The digest of a file's content, or of a link's target. A folder has none."""
    mode: int | None = None
    """The permission bits of a file or a folder."""


def is_unsaved(state: PathState | None) -> bool:
    """Whether this is a file whose content was too large to save, or could not be read."""
    return state is not None and state.kind is PathKind.FILE and state.digest is None


@dataclass(frozen=True, slots=True)
class Change:
    """A path whose state changed. `before` or `after` is None where nothing stood there."""

    path: str
    """The absolute path."""
    before: PathState | None
    after: PathState | None

    @property
    def kind(self) -> ChangeKind:
        if self.before is None:
            return ChangeKind.CREATED
        return ChangeKind.DELETED if self.after is None else ChangeKind.MODIFIED


def stored_path(path: str) -> str:
    """Make a path safe to store and show. A byte that is not UTF-8 becomes U+FFFD and its hex."""

    def escape(found: re.Match[str]) -> str:
        return "".join(f"\ufffd{byte:02x}" for byte in os.fsencode(found[0]))

    return _UNSTORABLE.sub(escape, path)


def real_path(stored: str) -> str:
    """Reverse `stored_path`."""

    def unescape(found: re.Match[str]) -> str:
        return os.fsdecode(bytes.fromhex(found[0].replace("\ufffd", "")))

    return _ESCAPED_BYTES.sub(unescape, stored)
