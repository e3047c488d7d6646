"""Keeps a commit from undoing a change that git could not make to a protected file.

After a half-finished checkout, such a file is stale: it holds the old branch's content, which git
takes for an edit. Sayso records these files. Until one changes, later commands get a hook that
refuses to commit it. The hook runs in the sandbox, and the repository's own hooks run as usual.
"""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sayso.sandbox.repositories import Repository

_NAMED_IN_ERROR = re.compile(r"(?:'(.+)'|create (?:file|symlink) (.+)): [^:]+$")
# Git takes all hooks from one folder, so each of these must forward to the repository's own.
_HOOKS = (
    *("pre-commit", "pre-merge-commit", "prepare-commit-msg", "commit-msg", "post-commit"),
    *("applypatch-msg", "pre-applypatch", "post-applypatch", "pre-rebase", "post-rewrite"),
    *("post-checkout", "post-merge", "pre-push", "pre-auto-gc", "post-index-change"),
    "reference-transaction",
)
# `--no-verify` does not skip prepare-commit-msg.
_HOOK = """#!/bin/sh
name=$(basename "$0")
export GIT_CONFIG_PARAMETERS={parameters}
if [ "$name" = prepare-commit-msg ]; then
    for file in {files}; do
        git diff --quiet --cached -- ":(literal)$file" && continue
        git diff --quiet -- ":(literal)$file" || continue
        echo "Nothing was committed. The sandbox kept git from updating $file earlier," \\
            "so this commit would undo that update. Commit without the file, or use" \\
            "unsandboxed to make it match HEAD: git restore --staged --worktree '$file'" >&2
        exit 1
    done
fi
hook=$(git rev-parse --git-path hooks)/$name
[ ! -x "$hook" ] || exec "$hook" "$@"
"""


@dataclass(frozen=True)
class StaleFiles:
    """The record of one repository's stale files."""

    repository: Repository
    records: Path
    """The folder of every repository's record, which commands cannot reach."""

    def remember(self, errors: Iterable[str]) -> None:
        """Record the files that these git errors name."""
        matches = filter(None, map(_NAMED_IN_ERROR.search, errors))
        for name in (found[1] or found[2] for found in matches):
            if not os.path.isabs(name) and {"..", ".git"}.isdisjoint(name.split("/")):
                self._folder.mkdir(0o700, parents=True, exist_ok=True)
                (self._folder / _digest(name)).write_text(json.dumps([name, self._version(name)]))

    def current(self) -> list[str]:
        """The files that are still as git left them. The others are forgotten."""
        names = []
        for entry in self._folder.glob("*"):
            try:
                name, version = json.loads(entry.read_text())
            except (OSError, ValueError):
                continue  # Another command is writing or removing it.
            if version == self._version(name):
                names.append(name)
            else:
                entry.unlink(missing_ok=True)
        return names

    def write_hooks(self, names: list[str], folder: Path, parameters: str) -> str:
        """Fill a new folder with the hooks. Returns git's `parameters`, extended to use them."""
        folder.mkdir()
        script = _HOOK.format(files=shlex.join(names), parameters=shlex.quote(parameters))
        for hook in _HOOKS:
            (folder / hook).write_text(script)
            (folder / hook).chmod(0o700)
        path = json.dumps(str(folder), ensure_ascii=False)
        (folder / "config").write_text(f"[core]\nhooksPath = {path}\n")

        git_dir = re.sub(r"[\\*?\[]", r"\\\g<0>", self.repository.git_dir)
        setting = f"includeIf.gitdir:{git_dir}.path={folder}/config".replace("'", r"'\''")
        return f"{parameters} '{setting}'"

    @property
    def _folder(self) -> Path:
        return self.records / _digest(self.repository.top)

    def _version(self, name: str) -> int | None:
        """When the file was last written. A placeholder folder counts as no file."""
        path = os.path.join(self.repository.top, name)
        return os.stat(path).st_mtime_ns if os.path.isfile(path) else None


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()
