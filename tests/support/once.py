"""Does once in a process what each of its hundreds of servers would otherwise do again."""

from functools import cache, cached_property, partial

from sqlalchemy import create_engine

from sayso.sandbox.bubblewrap import Bubblewrap
from sayso.store import database, postgres


class _ByKindOfDatabase(dict):
    """SQLAlchemy's keys begin with the engine's own dialect object."""

    def get(self, key):
        return super().get((key[0].name, *key[1:]))

    def __setitem__(self, key, compiled):
        super().__setitem__((key[0].name, *key[1:]), compiled)


@cache
def compile_statements_once():
    sharing = partial(create_engine, execution_options={"compiled_cache": _ByKindOfDatabase()})
    database.create_engine = postgres.create_engine = sharing


def try_bubblewrap_once():
    """A program that has failed is tried again."""
    working, attempt = set(), Bubblewrap._failure.func

    def failure(self):
        if (key := (self._program, self._abi)) not in working and (found := attempt(self)):
            return found
        working.add(key)
        return None

    Bubblewrap._failure = cached_property(failure)
    Bubblewrap._failure.__set_name__(Bubblewrap, "_failure")
