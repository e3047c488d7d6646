"""A session on SQLite that does without the ORM for as long as it can.

A run's transactions read a few rows by key, change them and add some more. The ORM takes several
times as long over that as the disk does, so this holds the rows itself and writes what has changed.
At the first thing that it does not know, it hands its rows to a real session, in the same
transaction, and passes everything on from then.
"""

import sqlite3
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, TypeVar, cast

from sqlalchemy import Connection, Table, bindparam, insert, inspect, update
from sqlalchemy.orm import Mapper, make_transient
from sqlalchemy.orm.attributes import instance_state
from sqlmodel import Session, SQLModel, select

from sayso.store.driver import Compiled

R = TypeVar("R", bound=SQLModel)
Values = dict[str, Any]
Key = tuple[Any, ...]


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

    def key_of(self, values: Mapping[str, Any]) -> Key:
        return tuple([values[name] for name in self.key_names])

    def read(self, driver: sqlite3.Connection, key: Key) -> Values | None:
        return self._by_key.read_one(driver, key)

    def insert(self, driver: sqlite3.Connection, row: SQLModel) -> None:
        self._insert.run(driver, vars(row))
        self.mark_as_stored(row)

    def update(self, driver: sqlite3.Connection, row: SQLModel, key: Key) -> None:
        now, before = vars(row), instance_state(row).committed_state
        if changed := tuple(sorted([name for name, old in before.items() if now[name] is not old])):
            if changed not in self._updates:
                statement = update(self._table).where(*self._is_this)
                self._updates[changed] = Compiled(statement, changed)
            self._updates[changed].run(driver, now | self._naming(key))
        before.clear()

    def mark_as_stored(self, row: SQLModel) -> None:
        """Or a later session that is given it would write it again."""
        state = instance_state(row)
        state.key = self.mapper.identity_key_from_primary_key(self.key_of(vars(row)))
        state.committed_state.clear()

    def _naming(self, key: Key) -> Values:
        return {f"own_{name}": value for name, value in zip(self.key_names, key, strict=True)}


_table_of = cache(_Table)


def _is_unsaved(row: SQLModel) -> bool:
    return (state := instance_state(row)).key is None or bool(state.committed_state)


class DirectSession:
    def __init__(self, connection: Connection, driver: sqlite3.Connection) -> None:
        self.driver = driver
        self.info: dict[Any, Any] = {}
        self._connection = connection
        self._held: dict[tuple[type[SQLModel], Key], SQLModel] = {}
        self._inserted: list[SQLModel] = []
        self._real: Session | None = None
        self._changes_before = driver.total_changes

    @property
    def has_changed_rows(self) -> bool:
        return self.driver.total_changes != self._changes_before

    @property
    def is_direct(self) -> bool:
        return self._real is None and self.driver.in_transaction

    def get(self, table: type[R], id: Any, **options: Any) -> R | None:
        if not self.is_direct or options or not isinstance(id, str | tuple):
            return self._hand_over().get(table, id, **options)
        key = id if isinstance(id, tuple) else (id,)
        if held := self._held.get((table, key)):
            if instance_state(held).key is None:
                self.flush()  # what the ORM finds is always stored
            return cast(R, held)
        found = _table_of(table).read(self.driver, key)
        return self._hold(table, found) if found else None

    def add(self, row: SQLModel) -> None:
        table = _table_of(type(row))
        if self.is_direct and instance_state(row).transient and vars(row).keys() >= {*table.names}:
            key = table.key_of(vars(row))
            if None not in key and self._held.setdefault((type(row), key), row) is row:
                return
        self._hand_over().add(row)

    def load(self, table: type[R], query: Compiled, values: Mapping[str, Any]) -> list[R]:
        """Like the ORM, it writes first, and gives a row that it holds as the same object."""
        self.flush()
        return [self._hold(table, found) for found in query.read(self.driver, values)]

    def flush(self) -> None:
        if not self.is_direct:
            self._hand_over().flush()
            return
        unsaved = [entry for entry in self._held.items() if _is_unsaved(entry[1])]
        # A row goes in after those that it refers to.
        for (kind, key), row in sorted(unsaved, key=lambda entry: _table_of(entry[0][0]).rank):
            if instance_state(row).key is None:
                _table_of(kind).insert(self.driver, row)
                self._inserted.append(row)
            else:
                _table_of(kind).update(self.driver, row, key)

    def commit(self) -> None:
        if self.is_direct:
            self.flush()
            self.driver.commit()
        else:
            self._hand_over().commit()
        self._inserted.clear()

    def rollback(self) -> None:
        self._hand_over().rollback()
        self._forget_inserts()

    def close(self) -> None:
        try:
            if self._real is not None:
                self._real.close()
                self._connection.rollback()  # after a failed commit it would refuse to begin
        finally:
            self.driver.rollback()
            self._forget_inserts()

    def __contains__(self, row: object) -> bool:
        return row in self._hand_over()

    def __iter__(self) -> Iterator[object]:
        return iter(self._hand_over())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._hand_over(), name)

    def _hold(self, kind: type[R], values: Values) -> R:
        table = _table_of(kind)
        if (row := self._held.get((kind, key := table.key_of(values)))) is None:
            row = self._held[kind, key] = table.mapper.class_manager.new_instance()
            vars(row).update(values)
            table.mark_as_stored(row)
        return cast(R, row)

    def _forget_inserts(self) -> None:
        while self._inserted:
            make_transient(self._inserted.pop())

    def _hand_over(self) -> Session:
        if self._real is None:
            self._real = Session(self._connection, expire_on_commit=False)
            self._real.connection()  # so that its commit or rollback covers what is written
            self._real.add_all(self._held.values())
        return self._real
