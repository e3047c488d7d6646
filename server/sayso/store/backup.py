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
from sayso.store import (  # noqa: F401  (They fill SQLModel.metadata.)
    account_tables,
    audit_tables,
    edit_tables,
    gate_tables,
    mcp_tables,
    merge_tables,
    process_tables,
    steering_tables,
    tables,
    undo_tables,
    worktree_tables,
)
from sayso.store.connect import (
    exclusive_server_lock,
    open_postgres,
    open_sqlite,
    require_postgres_packages,
)
from sayso.store.database import sqlite_engine
from sayso.store.search.index import SearchEntry

_BATCH_ROWS = 200


def back_up(environment: Environment, file: Path) -> None:
    """Write a consistent copy. Nothing is migrated, so a new Sayso can back up an old database."""
    if file.exists():
        raise Conflict(f"{file} already exists.", "choose a new name")
    temporary = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        os.close(os.open(temporary, os.O_CREAT | os.O_EXCL, 0o600))
        if url := environment.postgres_url:
            _dump(url, temporary, environment)
        else:
            with closing(sqlite3.connect(_require_file(environment.database_file))) as source:
                source.execute("VACUUM INTO ?", (str(temporary),))
        with temporary.open("rb") as written:
            os.fsync(written.fileno())
        temporary.rename(file)
    except (OSError, sqlite3.Error) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise StorageFailed(f"No backup was made in {file}: {cause}.") from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def _require_file(file: Path) -> Path:
    if not file.is_file():
        raise NotFound(f"There is no database at {file}.", "name its folder with --data-dir")
    return file


def _dump(url: str, file: Path, environment: Environment) -> None:
    require_postgres_packages()
    from psycopg.conninfo import make_conninfo

    from sayso.store.postgres import connection_parameters

    if not (program := shutil.which("pg_dump", path=environment.get("PATH"))):
        raise NotFound("pg_dump is not installed.", "install PostgreSQL's client programs")
    parameters = connection_parameters(url)
    # The password goes in a variable, because other users can read a command's arguments.
    secret = {"PGPASSWORD": parameters.pop("password")} if "password" in parameters else {}
    command = [program, "--format=custom", "--no-password", f"--file={file}"]
    command.append(f"--dbname={make_conninfo(**parameters)}")
    env = {**environment.variables, **secret}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        raise StorageFailed(f"No backup was made: {done.stderr.strip()}")


def copy_to_postgres(file: Path, url: str) -> dict[str, int]:
    """Copy every row in one transaction, and return the number of rows in each table."""
    # No server may be running, or the same card could be answered in both databases.
    with exclusive_server_lock(_require_file(file)):
        open_sqlite(file).close()
        open_postgres(url).close()
        from sayso.store import postgres

        source = sqlite_engine(file, writes=True)
        target = postgres.postgres_engine(url, writes=True)
        all_tables = SQLModel.metadata.sorted_tables
        try:
            with source.begin() as old, target.begin() as new:
                postgres.take_write_lock(new)
                if any(new.execute(select(table).limit(1)).first() for table in all_tables):
                    problem = f"{postgres.describe_url(url)} is already in use."
                    raise Conflict(problem, "copy into a new database")
                counts = {table.name: _copy_table(table, old, new) for table in all_tables}
                for name in ("audit", SearchEntry.__tablename__):
                    sequence = f"pg_get_serial_sequence('{name}', 'id')"
                    new.exec_driver_sql(f"SELECT setval({sequence}, max(id)) FROM {name}")
                return counts
        except DBAPIError as error:
            raise StorageFailed(f"Nothing was copied: {postgres.first_line(error.orig)}.") from None
        finally:
            source.dispose()
            target.dispose()


def _copy_table(table: Table, old: Connection, new: Connection) -> int:
    count = 0
    rows = old.execute(select(table).order_by(literal_column("rowid"))).mappings()
    for batch in rows.partitions(_BATCH_ROWS):
        new.execute(table.insert(), [dict(row) for row in batch])
        count += len(batch)
    return count
