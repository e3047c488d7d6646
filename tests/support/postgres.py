"""A real PostgreSQL: the one that TEST_POSTGRES_URL names, or one of the tests' own."""

import os
import secrets
import shutil
import subprocess
import tempfile
from glob import glob
from pathlib import Path

import psycopg

from sayso.store.connect import open_postgres
from support.ports import free_port
from support.waiting import require_program


def binary(name):
    return require_program(*sorted(glob(f"/usr/lib/postgresql/*/bin/{name}"), reverse=True), name)


_EMPTYING = """
SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity
WHERE datname = current_database() AND pid <> pg_backend_pid();
SET session_replication_role = replica; -- without triggers, which would keep the audit log
SELECT setval(seqrelid, seqstart, false) FROM pg_sequence;
DO $$ DECLARE each regclass; BEGIN
    FOR each IN SELECT oid FROM pg_class WHERE relkind = 'r'
        AND relnamespace = 'public'::regnamespace AND relname <> 'alembic_version'
    LOOP EXECUTE format('DELETE FROM %s', each); END LOOP;
END $$
"""


def _run(url, statements):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(statements)


class Postgres:
    """A running server, on which the tests make databases."""

    def __init__(self, url):
        self.url, self._migrated = url.rpartition("/")[0], None

    def create(self):
        name = f"sayso_test_{secrets.token_hex(6)}"
        _run(f"{self.url}/postgres", f"CREATE DATABASE {name} TEMPLATE template0")
        return f"{self.url}/{name}"

    def migrated(self):
        """Return an empty, migrated database. It is reused, since a new one is slow to make."""
        if self._migrated is None:
            self._migrated = self.create()
            open_postgres(self._migrated).close()
        _run(self._migrated, _EMPTYING)
        return self._migrated

    def drop(self, url):
        _run(f"{self.url}/postgres", f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def close(self):
        if self._migrated:
            self.drop(self._migrated)


class OwnPostgres(Postgres):
    """A server that the tests start and stop. PostgreSQL refuses root, so root uses `postgres`."""

    def __init__(self, auth="scram-sha-256"):
        self._user = "postgres" if os.geteuid() == 0 else None
        self._folder = Path(tempfile.mkdtemp(prefix="sayso-postgres-"))
        if self._user:
            shutil.chown(self._folder, self._user)
        self.port = free_port()
        self.password = secrets.token_hex(8)
        (self._folder / "password").write_text(self.password)
        options = ("--no-sync", "--encoding=UTF8", "--locale=C.UTF-8", f"--auth={auth}")
        self._do("initdb", *options, "--username=sayso", "--pwfile=password")
        super().__init__(f"postgresql://sayso:{self.password}@127.0.0.1:{self.port}/postgres")
        self.start()

    def _do(self, name, *words, check=True):
        command = [binary(name), "-D", "data", *words]
        subprocess.run(command, cwd=self._folder, user=self._user, check=check, capture_output=True)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c fsync=off"
        self._do("pg_ctl", "start", "--log=log", "-o", options)

    def stop(self, mode="fast"):
        self._do("pg_ctl", "stop", f"--mode={mode}")

    def close(self):
        self._do("pg_ctl", "stop", "--mode=immediate", check=False)
        shutil.rmtree(self._folder)
