"""A session on SQLite that does without the ORM for as long as it can.

A run's transactions read a few rows by key, change them and add some more. The ORM takes several
times as long over that as the disk does, so this holds the rows itself and writes what has changed.
At the first thing that it does not know, it hands its rows to a real session, in the same
transaction, and passes everything on from then.
"""

import sqlite3
from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar, cast

from sqlalchemy import Connection, Table, bindparam, insert, inspect, update
from sqlalchemy.orm import Mapper, make_transient, make_transient_to_detached
from sqlalchemy.orm.attributes import instance_state
from sqlmodel import Session, SQLModel, select

from sayso.store.driver import Compiled

R = TypeVar("R", bound=SQLModel)
Values = dict[str, Any]


class _Table:
    def __init__(self, table: type[SQLModel]) -> None:
        self.mapper: Mapper[Any] = inspect(table)
        self.names = tuple(self.mapper.columns.keys())
        self.key_names = tuple(column.name for column in self.mapper.primary_key)
        self.rank = table.metadata.sorted_tables.index(cast(Table, self.mapper.local_table))
        self._table = table
        self._is_this = [c == bindparam(f"own_{c.name}") for c in self.mapper.primary_key]
        self._by_key = Compiled(select(table).where(*self._is_this))
        self._insert = Compiled(insert(table), self.names)
        self._updates: dict[tuple[str, ...], Compiled] = {}

    def key_of(self, values: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple([values[name] for name in self.key_names])

    def read(self, driver: sqlite3.Connection, key: tuple[Any, ...]) -> list[Values]:
        return self._by_key.read(driver, self._naming(key))

    def write(self, driver: sqlite3.Connection, now: Values, stored: Values | None) -> bool:
        """False if there was nothing to write."""
        if stored is None:
            self._insert.run(driver, now)
            return True
        if not (changed := tuple([name for name in self.names if now[name] is not stored[name]])):
            return False
        if changed not in self._updates:
            self._updates[changed] = Compiled(update(self._table).where(*self._is_this), changed)
        self._updates[changed].run(driver, now | self._naming(self.key_of(stored)))
        return True

    def _naming(self, key: tuple[Any, ...]) -> Values:
        return {f"own_{name}": value for name, value in zip(self.key_names, key, strict=True)}


_table_of = cache(_Table)


class _Held:
    def __init__(self, row: SQLModel, stored: Values | None) -> None:
        self.row, self.table = row, _table_of(type(row))
        self.stored = stored
        """As the database has it. None until it is inserted."""


class DirectSession:
    def __init__(self, connection: Connection, driver: sqlite3.Connection) -> None:
        self.driver = driver
        self.info: dict[Any, Any] = {}
        self._connection = connection
        self._held: dict[tuple[type[SQLModel], tuple[Any, ...]], _Held] = {}
        self._real: Session | None = None

    @property
    def is_direct(self) -> bool:
        return self._real is None

    def get(self, table: type[R], id: Any, **options: Any) -> R | None:
        if self._real is not None or options or not isinstance(id, str | tuple):
            return self._hand_over().get(table, id, **options)
        key = id if isinstance(id, tuple) else (id,)
        if held := self._held.get((table, key)):
            return cast(R, held.row)
        found = _table_of(table).read(self.driver, key)
        return self._hold(table, found[0]) if found else None

    def add(self, row: SQLModel) -> None:
        if self._real is None and instance_state(row).transient:
            key = _table_of(type(row)).key_of(vars(row))
            if None not in key and (type(row), key) not in self._held:
                self._held[type(row), key] = _Held(row, None)
                return
        self._hand_over().add(row)

    def load(self, table: type[R], query: Compiled, values: Mapping[str, Any]) -> list[R]:
        """Like the ORM, it writes first, and gives a row that it holds as the same object."""
        self.flush()
        return [self._hold(table, found) for found in query.read(self.driver, values)]

    def flush(self) -> None:
        if self._real is not None:
            self._real.flush()
            return
        # A row goes in after those that it refers to.
        for held in sorted(self._held.values(), key=lambda each: each.table.rank):
            if held.table.write(self.driver, now := vars(held.row), held.stored):
                if held.stored is None:
                    _mark_as_stored(held.row, held.table, held.table.key_of(now))
                held.stored = dict(now)

    def commit(self) -> None:
        if self._real is not None:
            self._real.commit()
        self.driver.commit()

    def close(self) -> None:
        try:
            if self._real is not None:
                self._real.close()
        finally:
            self.driver.rollback()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._hand_over(), name)

    def _hold(self, kind: type[R], values: Values) -> R:
        table = _table_of(kind)
        if (held := self._held.get((kind, key := table.key_of(values)))) is None:
            row = table.mapper.class_manager.new_instance()
            vars(row).update(values)
            _mark_as_stored(row, table, key)
            held = self._held[kind, key] = _Held(row, values)
        return cast(R, held.row)

    def _hand_over(self) -> Session:
        if self._real is None:
            self.flush()
            self._real = Session(self._connection, expire_on_commit=False)
            for held in self._held.values():
                make_transient(held.row)  # together these forget the changes that are written
                make_transient_to_detached(held.row)
                self._real.add(held.row)
        return self._real


def _mark_as_stored(row: SQLModel, table: _Table, key: tuple[Any, ...]) -> None:
    """Or a later session that is given it would insert it again."""
    instance_state(row).key = table.mapper.identity_key_from_primary_key(key)
