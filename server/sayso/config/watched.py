"""A config file whose edits apply without a restart."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from sayso.domain.errors import ConfigError

T = TypeVar("T")
log = logging.getLogger(__name__)


class Watched(Generic[T]):
    """A mistake raises at the start. Later, it leaves the last good value in force."""

    def __init__(self, path: Path, load: Callable[[Path], T]) -> None:
        self.path = path
        self._load = load
        self._stamp = stamp_of(self.path)
        self._value = load(path)
        self._error: ConfigError | None = None

    @property
    def current(self) -> T:
        self._refresh()
        return self._value

    @property
    def error(self) -> ConfigError | None:
        self._refresh()
        return self._error

    def _refresh(self) -> None:
        stamp = stamp_of(self.path)
        if stamp == self._stamp:
            return
        self._stamp = stamp
        try:
            self._value, self._error = self._load(self.path), None
        except ConfigError as error:
            self._error = error
            log.error("%s\nThe last good settings stay in force.", error)


def stamp_of(path: Path) -> tuple[int, ...] | None:
    """Changes whenever the file does."""
    try:
        stat = path.stat()
    except (OSError, ValueError):
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
