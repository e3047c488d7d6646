"""Backs a database up, and copies one from SQLite to PostgreSQL."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path

from sqlalchemy import Connection, Table, literal_column, select
from sqlalchemy.exc import DBAPIError
from sqlmodel import SQLModel

from sayso.config.environment import Environment
from sayso.domain.errors import Conflict, NotFound, StorageFailed
from sayso.store import account_tables, tables  # noqa: F401  (They fill SQLModel.metadata.)
from sayso.store.connect import (
    exclusive_server_lock,
    open_postgres,
    open_sqlite,
    require_postgres_packages,
)
from sayso.store.database import sqlite_engine

_ROWS_AT_ONCE = 200


def back_up(environment: Environment, file: Path) -> None:
    """Nothing is migrated, so that a new Sayso can back up what an old one wrote."""
    if file.exists():
        raise Conflict(f"{file} already exists.", "choose a new name")
    draft = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        os.close(os.open(draft, os.O_CREAT | os.O_EXCL, 0o600))
        if url := environment.postgres_url:
            _dump(url, draft, environment)
        else:
            with closing(sqlite3.connect(_existing(environment.database_file))) as source:
                source.execute("VACUUM INTO ?", (str(draft),))
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.rename(file)
    except (OSError, sqlite3.Error) as error:
        said = error.strerror if isinstance(error, OSError) else error
        raise StorageFailed(f"No backup was made in {file}: {said}.") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def _existing(file: Path) -> Path:
    if not file.is_file():
        raise NotFound(f"There is no database at {file}.", "name its folder with --data-dir")
    return file


def _dump(url: str, file: Path, environment: Environment) -> None:
    require_postgres_packages()
    from psycopg.conninfo import make_conninfo

    from sayso.store.postgres import parameters_of

    if not (program := shutil.which("pg_dump", path=environment.get("PATH"))):
        raise NotFound("pg_dump is not installed.", "install PostgreSQL's client programs")
    named = parameters_of(url)
    # Others on the machine can read a command's arguments.
    secret = {"PGPASSWORD": named.pop("password")} if "password" in named else {}
    words = [
        "--format=custom",
        "--no-password",
        f"--file={file}",
        f"--dbname={make_conninfo(**named)}",
    ]
    done = subprocess.run(
        [program, *words], env={**environment.variables, **secret}, capture_output=True, text=True
    )
    if done.returncode:
        raise StorageFailed(f"No backup was made: {done.stderr.strip()}")


def copy_to_postgres(file: Path, url: str) -> dict[str, int]:
    """All of it or nothing. Returns the number of rows in each table."""
    with exclusive_server_lock(_existing(file)):  # or its cards could be answered in both
        open_sqlite(file).close()
        open_postgres(url).close()
        from sayso.store.postgres import describe, first_line, postgres_engine, take_turn

        source, target = sqlite_engine(file, writes=True), postgres_engine(url, writes=True)
        every = SQLModel.metadata.sorted_tables
        try:
            with source.begin() as old, target.begin() as new:
                take_turn(new)
                if any(new.execute(select(table).limit(1)).first() for table in every):
                    raise Conflict(
                        f"{describe(url)} is already in use.", "copy into a new database"
                    )
                counts = {table.name: _copy(table, old, new) for table in every}
                new.exec_driver_sql(
                    "SELECT setval(pg_get_serial_sequence('audit', 'id'), max(id)) FROM audit"
                )
                return counts
        except DBAPIError as error:
            raise StorageFailed(f"Nothing was copied: {first_line(error.orig)}.") from None
        finally:
            source.dispose()
            target.dispose()


def _copy(table: Table, old: Connection, new: Connection) -> int:
    count, rows = 0, old.execute(select(table).order_by(literal_column("rowid"))).mappings()
    for batch in rows.partitions(_ROWS_AT_ONCE):
        new.execute(table.insert(), [dict(row) for row in batch])
        count += len(batch)
    return count
