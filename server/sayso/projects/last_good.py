"""Keeps the limits from the last good version of each project settings file.

A mistake in a file must not drop its denies, so they are saved in the data folder, where they
outlast a restart. Only the keys that hold limits are saved, since others may hold credentials.
"""

import hashlib
import json
import logging
import os
import uuid
from pathlib import Path

from sayso.config.document import Document, parse_document
from sayso.config.hooks import HookFile, read_hooks
from sayso.config.permissions import LIMIT_KEYS, PermissionFile, read_permissions
from sayso.domain.errors import ConfigError
from sayso.domain.verdicts import Policy
from sayso.policy.tool_names import ToolNames

log = logging.getLogger(__name__)


class LastGoodLimits:
    """The saved limits of settings files, each known by its project's root and its name."""

    def __init__(self, folder: Path, tool_names: ToolNames) -> None:
        self._folder = folder
        self._tool_names = tool_names
        self._unsaved: dict[Path, bytes] = {}
        """The limits that could not be written to disk. They apply until this process ends."""

    def remember(self, root: Path, document: Document) -> None:
        """Saves the limits of a file that has no mistake in it."""
        limits = {key: document.value[key] for key in LIMIT_KEYS if key in document.value}
        name = str(document.path)
        hooks = read_hooks(document, name, self._tool_names, from_project=True)
        if redactors := hooks.redacting_hooks_outline():
            limits["hooks"] = redactors
        path = self._path(root, name)
        self._save(path, json.dumps(limits, default=str).encode() if limits else b"")

    def has_limits(self, root: Path, name: str) -> bool:
        return bool(self._load(self._path(root, name)))

    def forget(self, root: Path, name: str) -> None:
        self._save(self._path(root, name), b"")

    def restore(self, root: Path, broken: PermissionFile) -> None:
        """Adds the saved limits to whatever could still be read from a broken file."""
        name = broken.source
        source = f"the last good version of {name}"
        good = read_permissions(self._saved(root, name), source, self._tool_names)
        # A rule that is still there, with the same exceptions, needs no second copy.
        present = {(rule.text, rule.policy, rule.exceptions) for rule in broken.rules}
        broken.rules += [
            rule
            for rule in good.rules
            if rule.policy is not Policy.AUTO
            and (rule.text, rule.policy, rule.exceptions) not in present
        ]
        broken.sandbox_denies = list(dict.fromkeys([*broken.sandbox_denies, *good.sandbox_denies]))
        if good.only is not None:
            broken.only = good.only

    def redactors(self, root: Path, name: str) -> HookFile:
        """Return the hooks that redacted results before the file broke. Each counts as failing."""
        good = read_hooks(self._saved(root, name), name, self._tool_names, from_project=True)
        return HookFile(good.suspended(f"{name} cannot be read"))

    def _saved(self, root: Path, name: str) -> Document:
        try:
            return parse_document(Path(name), self._load(self._path(root, name)))
        except ConfigError as error:
            log.error("The saved limits of %s cannot be read: %s", root / name, error.problem)
            return Document(Path(name), {}, {})

    def _path(self, root: Path, name: str) -> Path:
        return self._folder / f"{hashlib.sha256(os.fsencode(root / name)).hexdigest()}.json"

    def _load(self, path: Path) -> bytes:
        if (unsaved := self._unsaved.get(path)) is not None:
            return unsaved
        try:
            return path.read_bytes()
        except OSError:
            return b""

    def _save(self, path: Path, data: bytes) -> None:
        if data == self._load(path) and path not in self._unsaved:
            return
        try:
            if data:
                _write(path, data)
            else:
                path.unlink(missing_ok=True)
        except OSError as error:
            log.warning("Cannot save a project's limits in %s: %s", self._folder, error.strerror)
            self._unsaved[path] = data
        else:
            self._unsaved.pop(path, None)


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    draft = path.with_name(f"{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
