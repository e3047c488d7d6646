"""Lets every server in a process use the SQL that an earlier one has compiled.

SQLAlchemy compiles a statement once for each engine, and each test has new engines.
"""

from functools import partial

from sqlalchemy import create_engine

from sayso.store import database, postgres


class _ByKindOfDatabase(dict):
    """SQLAlchemy's keys begin with the engine's own dialect object."""

    def get(self, key):
        return super().get((key[0].name, *key[1:]))

    def __setitem__(self, key, compiled):
        super().__setitem__((key[0].name, *key[1:]), compiled)


def share_compiled_statements():
    sharing = partial(create_engine, execution_options={"compiled_cache": _ByKindOfDatabase()})
    database.create_engine = postgres.create_engine = sharing
