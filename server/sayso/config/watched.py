"""A config file whose edits apply without a restart."""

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
    """A mistake raises at the start. Later, it leaves the last good value in force."""

    def __init__(self, path: Path, load: Callable[[Path], T]) -> None:
        self.path = path
        self._load = load
        self._stamp = file_stamp(self.path)
        self._value = load(path)
        self._error: ConfigError | None = None
        self._readings: list[WatchedFile[Any]] = [self]

    def also(self, load: Callable[[Path], U]) -> "WatchedFile[U]":
        """Another reading of the same file. An edit applies to every reading, or to none."""
        other = WatchedFile(self.path, load)
        self._readings.append(other)
        other._readings = self._readings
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
        try:
            values, mistake = [each._load(self.path) for each in self._readings], None
        except ConfigError as error:
            values, mistake = [each._value for each in self._readings], error
            log.error("%s\nThe last good settings stay in force.", error)
        for each, value in zip(self._readings, values, strict=True):
            each._value, each._error, each._stamp = value, mistake, stamp


def file_stamp(path: Path) -> tuple[int, ...] | None:
    """Changes whenever the file does."""
    try:
        stat = os.stat(path)
    except (OSError, ValueError):
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
