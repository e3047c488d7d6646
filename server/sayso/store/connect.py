"""Creates, locks and migrates the database."""

import fcntl
import importlib.util
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import Connection, Engine, inspect, text
from sqlalchemy.exc import DBAPIError

from sayso.config.environment import Environment
from sayso.domain.errors import CannotStart, NotFound
from sayso.store.database import Database, sqlite_database, sqlite_engine

MIGRATIONS = Path(__file__).with_name("migrations")


def open_sqlite(file: Path) -> Database:
    """Open the file, creating it and migrating it if need be."""
    os.close(_open_private(file))
    _migrate(sqlite_engine(file, writes=True), file)
    return sqlite_database(file)


def open_configured_database(environment: Environment) -> Database:
    url = environment.postgres_url
    return open_postgres(url) if url else open_sqlite(environment.database_file)


def has_database(environment: Environment) -> bool:
    """Whether Sayso has made its database here. This creates and changes nothing."""
    if not (url := environment.postgres_url):
        return os.path.isfile(environment.database_file)
    require_postgres_packages()
    from sayso.store.postgres import describe_url, postgres_engine

    with _connect(postgres_engine(url, writes=False), f"({describe_url(url)})") as connection:
        return inspect(connection).has_table("alembic_version")


def require_database(environment: Environment) -> None:
    """Refuse a place where Sayso has never run, which is most likely a mistyped one."""
    if has_database(environment):
        return
    problem = f"There is no database at {environment.database_file}."
    if url := environment.postgres_url:
        from sayso.store.postgres import describe_url

        problem = f"Sayso has no tables in {describe_url(url)}."
    is_named = environment.get("SAYSO_DATABASE_URL")
    help = "check SAYSO_DATABASE_URL" if is_named else "give the same --data-dir as `sayso serve`"
    raise NotFound(problem, help)


def require_postgres_packages() -> None:
    if not all(map(importlib.util.find_spec, ("procrastinate", "psycopg", "psycopg_pool"))):
        help = "in Sayso's folder, run: pip install -c constraints.txt '.[postgres]'"
        raise CannotStart("PostgreSQL needs packages that are not installed.", help)


def open_postgres(url: str) -> Database:
    require_postgres_packages()
    from sayso.store.postgres import (
        PostgresDatabase,
        describe_url,
        postgres_engine,
        take_write_lock,
    )

    def prepare(connection: Connection) -> None:
        if (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) != "UTF8":
            help = "make one with: createdb --encoding UTF8 --template template0"
            raise CannotStart(f"{describe_url(url)} has the encoding {encoding}.", help)
        take_write_lock(connection)  # If several processes start at once, only one migrates.

    _migrate(postgres_engine(url, writes=True), f"({describe_url(url)})", prepare)
    return PostgresDatabase(url)


@contextmanager
def shared_folder_lock(folder: Path, if_first: Callable[[], None]) -> Iterator[None]:
    """Share a data folder with other processes. Call `if_first` only if no other is using it."""
    lock = _open_private(folder / "processes.lock")
    try:
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if_first()
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield
    finally:
        os.close(lock)


@contextmanager
def exclusive_server_lock(file: Path) -> Iterator[None]:
    """Refuse a second server, which would mistake the first one's running calls for a crash."""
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


def _migrate(
    engine: Engine, name: object, prepare: Callable[[Connection], None] | None = None
) -> None:
    with _connect(engine, name) as connection:
        if prepare:
            prepare(connection)
        if not _is_current(connection):
            _upgrade(connection, name)


@contextmanager
def _connect(engine: Engine, name: object) -> Iterator[Connection]:
    """Use an engine for one transaction, and explain any failure of the database."""
    try:
        with engine.begin() as connection:
            yield connection
    except DBAPIError as error:
        cause = str(error.orig).strip().partition("\n")[0]
        help = "restore it from a backup, or choose another --data-dir"
        if engine.dialect.name == "postgresql":
            help = "check the address, that it is up, and that this user owns the database"
        raise CannotStart(f"Cannot open the database {name}: {cause}.", help) from None
    finally:
        engine.dispose()


def _is_current(connection: Connection) -> bool:
    newest = max(file.name for file in MIGRATIONS.glob("versions/0*.py")).partition("_")[0]
    if not inspect(connection).has_table("alembic_version"):
        return False
    return bool(connection.scalar(text("SELECT version_num FROM alembic_version")) == newest)


def _upgrade(connection: Connection, name: object) -> None:
    # Alembic is imported late: it takes a tenth of a server's memory, and is seldom needed.
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        problem = f"{name} was written by a newer Sayso ({error})."
        raise CannotStart(problem, "upgrade Sayso; the database has not been changed") from None
