"""Creates, locks and migrates the database file."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy.exc import DBAPIError

from sayso.domain.errors import CannotStart
from sayso.store.database import Database, sqlite_engine

MIGRATIONS = Path(__file__).with_name("migrations")


def open_database(file: Path) -> Database:
    os.close(_open_private(file))
    _migrate(file)
    return Database(file)


@contextmanager
def sole_server(file: Path) -> Iterator[None]:
    """A second server would take the first one's running calls for the remains of a crash."""
    lock = _open_private(Path(f"{file}.lock"))
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            owner = os.read(lock, 20).decode(errors="replace")
            problem = f"Another Sayso server (process {owner}) is already using {file}."
            raise CannotStart(problem, "stop it, or give this one its own --data-dir") from None
        os.ftruncate(lock, 0)
        os.write(lock, str(os.getpid()).encode())
        yield
    finally:
        os.close(lock)


def _open_private(file: Path) -> int:
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return os.open(file, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        problem = f"Cannot write {file}: {error.strerror}."
        raise CannotStart(problem, "choose another folder with --data-dir") from None


def _migrate(file: Path) -> None:
    engine = sqlite_engine(file, writes=True)
    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    try:
        with engine.begin() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
    except CommandError as error:
        problem = f"{file} was written by a newer Sayso ({error})."
        raise CannotStart(problem, "upgrade Sayso; the file has not been changed") from None
    except DBAPIError as error:
        problem = f"Cannot open the database {file}: {error.orig}."
        raise CannotStart(
            problem, "restore it from a backup, or choose another --data-dir"
        ) from None
    finally:
        engine.dispose()
