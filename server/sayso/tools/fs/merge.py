"""Undoes a change to a file that has changed again since, by a three-way merge."""

import io
import os
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from sayso.config.environment import Environment
from sayso.sandbox.profile import env_with_safe_path
from sayso.tools.base import ToolFailed
from sayso.tools.fs.text_files import NotText, decode

LATER_EDITS_FIRST = "undo the later changes first, or change it back by hand"

_TIMEOUT_SECONDS = 60
_POSITION_LABEL = re.compile(rb"^\d+\.\d+:", re.MULTILINE)
_MAX_CONFLICTS = 127  # git's exit code counts the conflicts up to here; higher is an error
_NO_CONFIG = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull, "GIT_DIR": os.devnull}


class MergeFailed(ToolFailed):
    """The change cannot be undone without risk to later work."""


def merge_back(before: bytes, after: bytes, current: bytes, environment: Environment) -> bytes:
    """Undo in `current` the change from `before` to `after`. This blocks, so use a thread."""
    versions = (before, after, current)
    if not any(b"\0" in version for version in versions):
        return _merge(before, after, current, environment)

    # Git takes UTF-16 and UTF-32 for binary, so they are merged as UTF-8.
    try:
        files = [decode(version) for version in versions]
    except NotText:
        raise MergeFailed("It has changed since, and a binary file cannot be merged.") from None
    before, after, current = (file.text.encode(errors="surrogateescape") for file in files)
    merged = _merge(before, after, current, environment)
    return files[-1].encode(merged.decode(errors="surrogateescape"))


def _merge(before: bytes, after: bytes, current: bytes, environment: Environment) -> bytes:
    """Merge twice, and trust the result only if both merges agree.

    Git pairs lines by their text alone. If a block has been moved or copied, it may pair the edited
    lines with identical ones in another block. The second merge pairs lines by position too.
    """
    merged = _git_merge_file(before, after, current, environment)
    if merged is None:
        problem = "The lines of this edit, or those next to them, have changed since."
        raise MergeFailed(problem, LATER_EDITS_FIRST)

    before, after, current = _with_position_labels([before, after, current])
    checked = _git_merge_file(before, after, current, environment)
    if checked is None or _POSITION_LABEL.sub(b"", checked) != merged:
        problem = "Similar lines have been moved or added since, so this edit's place is uncertain."
        raise MergeFailed(problem, LATER_EDITS_FIRST)
    return merged


def _with_position_labels(versions: Sequence[bytes]) -> Iterator[bytes]:
    """Yield each version with a position label before every line.

    An anchor is a line that occurs once in every version. A label holds the number of the nearest
    anchor above, and how often the line has occurred since that anchor.
    """
    all_lines = [io.BytesIO(version).readlines() for version in versions]
    unique = [{line for line, n in Counter(lines).items() if n == 1} for lines in all_lines]
    anchors = {line: number for number, line in enumerate(set.intersection(*unique), 1)}

    for lines in all_lines:
        anchor = 0
        labelled = bytearray()
        occurrences: dict[bytes, int] = {}
        for line in lines:
            if line in anchors:
                anchor, occurrences = anchors[line], {}
            occurrences[line] = occurrences.get(line, 0) + 1
            labelled += b"%d.%d:%b" % (anchor, occurrences[line], line)
        yield bytes(labelled)


def _git_merge_file(
    before: bytes, after: bytes, current: bytes, environment: Environment
) -> bytes | None:
    """The merged content, or None if there is a conflict."""
    versions = {"ours": current, "base": after, "theirs": before}
    environment.work_dir.mkdir(mode=0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="merge-", dir=environment.work_dir) as folder:
        for name, content in versions.items():
            Path(folder, name).write_bytes(content)
        try:
            git = subprocess.run(
                ["git", "merge-file", "--stdout", *versions],
                cwd=folder,
                env={"PATH": env_with_safe_path(environment).get("PATH", os.defpath), **_NO_CONFIG},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
            )
        except FileNotFoundError:
            problem = "It has changed since, and merging needs git, which is not installed."
            raise MergeFailed(problem, "install it, and put it on the server's PATH") from None
        except subprocess.TimeoutExpired:
            raise MergeFailed(f"The merge did not finish in {_TIMEOUT_SECONDS} s.") from None

    if 0 < git.returncode <= _MAX_CONFLICTS:
        return None
    if git.returncode:
        raise MergeFailed(f"git merge-file failed: {git.stderr.decode(errors='replace').strip()}")
    return git.stdout
