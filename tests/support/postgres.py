"""A real PostgreSQL: the one that TEST_POSTGRES_URL names, or one of the tests' own."""

import os
import secrets
import shutil
import subprocess
import tempfile
from glob import glob
from pathlib import Path

import psycopg

from sayso.store.opening import open_shared_database
from support.ports import free_port
from support.waiting import program


def binary(name):
    return program(*sorted(glob(f"/usr/lib/postgresql/*/bin/{name}"), reverse=True), name)


class Postgres:
    def __init__(self, url):
        self.url, self._template = url.rpartition("/")[0], None

    def run(self, statement):
        with psycopg.connect(f"{self.url}/postgres", autocommit=True) as connection:
            connection.execute(statement)

    def create(self, template="template0"):
        name = f"sayso_test_{secrets.token_hex(6)}"
        self.run(f"CREATE DATABASE {name} TEMPLATE {template}")
        return f"{self.url}/{name}"

    def migrated(self):
        if self._template is None:
            self._template = self.create()
            open_shared_database(self._template).close()
        return self.create(self._template.rpartition("/")[2])

    def drop(self, url):
        self.run(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def close(self):
        if self._template:
            self.drop(self._template)


class OwnPostgres(Postgres):
    """It can be stopped and started. It refuses to run as root."""

    def __init__(self):
        self._user = "postgres" if os.geteuid() == 0 else None
        self._folder = Path(tempfile.mkdtemp(prefix="sayso-postgres-"))
        if self._user:
            shutil.chown(self._folder, self._user)
        self.port = free_port()
        self.password = secrets.token_hex(8)
        (self._folder / "password").write_text(self.password)
        options = ("--no-sync", "--encoding=UTF8", "--locale=C.UTF-8", "--auth=scram-sha-256")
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
