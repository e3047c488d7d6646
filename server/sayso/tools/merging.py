"""Takes a change out of a file that has changed again since, by a three-way merge."""

import os
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from sayso.config.environment import Environment
from sayso.sandbox.profile import host_variables
from sayso.tools.base import ToolFailed
from sayso.tools.text import NotText, decode

_TIMEOUT_SECONDS = 60
_MOST_CONFLICTS = 127  # git's exit code counts the conflicts up to here; higher is an error
_NO_CONFIG = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull, "GIT_DIR": os.devnull}


class MergeFailed(ToolFailed):
    """The change cannot be taken out without risk to later work."""


def merge_back(before: bytes, after: bytes, current: bytes, environment: Environment) -> bytes:
    """`current`, less the change from `before` to `after`. This blocks, so call it in a thread."""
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
    merged = _git_merge_file({"ours": current, "base": after, "theirs": before}, environment)
    if not _changes_the_same_places(before, after, current, merged):
        raise MergeFailed(
            "Its lines have been moved since, and the place of this edit is not certain.",
            "revert the later edits first, or change it back by hand",
        )
    return merged


def _git_merge_file(versions: dict[str, bytes], environment: Environment) -> bytes:
    environment.work_dir.mkdir(mode=0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="merge-", dir=environment.work_dir) as folder:
        for name, content in versions.items():
            Path(folder, name).write_bytes(content)
        try:
            git = subprocess.run(
                ["git", "merge-file", "--stdout", *versions],
                cwd=folder,
                env={"PATH": host_variables(environment).get("PATH", os.defpath), **_NO_CONFIG},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
            )
        except FileNotFoundError:
            problem = "It has changed since, and merging needs git, which is not installed."
            raise MergeFailed(problem, "install it, and put it on the server's PATH") from None
        except subprocess.TimeoutExpired:
            raise MergeFailed(f"The merge did not finish in {_TIMEOUT_SECONDS} s.") from None

    if 0 < git.returncode <= _MOST_CONFLICTS:
        raise MergeFailed(
            "The lines of this edit, or those next to them, have changed since.",
            "revert the later edits first, or change it back by hand",
        )
    if git.returncode:
        raise MergeFailed(f"git merge-file failed: {git.stderr.decode(errors='replace').strip()}")
    return git.stdout


def _changes_the_same_places(before: bytes, after: bytes, current: bytes, merged: bytes) -> bool:
    """Whether the merge changed the file only where the edit did.

    If two similar blocks have been swapped, git sees only that their headings changed, and merges
    into the wrong block. So a place is named by the nearest unique line above it.
    """
    versions = [version.split(b"\n") for version in (before, after, current, merged)]
    unique = [{line for line, n in Counter(lines).items() if n == 1} for lines in versions]
    anchors = set.intersection(*unique)
    old, new, now, result = (_sections(lines, anchors) for lines in versions)
    return all(old[anchor] != new[anchor] for anchor in now if now[anchor] != result[anchor])


def _sections(lines: list[bytes], anchors: set[bytes]) -> dict[bytes | None, list[bytes]]:
    """The lines that follow each anchor. Those before the first are under None."""
    section: list[bytes] = []
    sections: dict[bytes | None, list[bytes]] = {None: section}
    for line in lines:
        if line in anchors:
            section = sections[line] = []
        else:
            section.append(line)
    return sections
