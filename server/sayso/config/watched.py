"""Reloads a config file when it changes, so that edits apply without a restart."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar

from sayso.domain.errors import ConfigError

T = TypeVar("T")
U = TypeVar("U")
log = logging.getLogger(__name__)


class WatchedFile(Generic[T]):
    """A file's parsed value. A mistake raises at the start, and later keeps the last good value."""

    def __init__(self, path: Path, load: Callable[[Path], T]) -> None:
        self.path = path
        self._load = load
        self._stamp = file_stamp(self.path)
        self._value = load(path)
        self._error: ConfigError | None = None
        self._linked: list[WatchedFile[Any]] = [self]

    def also(self, load: Callable[[Path], U]) -> "WatchedFile[U]":
        """Parse the same file in a second way. An edit applies to both values, or to neither."""
        other = WatchedFile(self.path, load)
        self._linked.append(other)
        other._linked = self._linked
        return other

    @property
    def current(self) -> T:
        self._refresh()
        return self._value

    @property
    def error(self) -> ConfigError | None:
        self._refresh()
        return self._error

    def _refresh(self) -> None:
        stamp = file_stamp(self.path)
        if stamp == self._stamp:
            return
        error = None
        try:
            values = [each._load(self.path) for each in self._linked]
        except ConfigError as mistake:
            error = mistake
            values = [each._value for each in self._linked]
            log.error("%s\nThe last good settings stay in force.", error)
        for each, value in zip(self._linked, values, strict=True):
            each._value = value
            each._error = error
            each._stamp = stamp


def file_stamp(path: Path) -> tuple[int, ...] | None:
    """A value that changes whenever the file does. None if the file is missing."""
    try:
        stat = os.stat(path)
    except (OSError, ValueError):
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
