"""Runs a statement on SQLite's own cursor, with the SQL and the conversions of SQLAlchemy."""

import json
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, cast

import pydantic_core
from sqlalchemy import JSON, Boolean, ClauseElement, DateTime, Enum, Select
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.types import TypeEngine

Convert = Callable[[Any], Any]

_DIALECT = SQLiteDialect_pysqlite(paramstyle="qmark")
# Pydantic's is quicker, but would store a date or a set as something else without a word.
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def to_json(value: Any) -> str:
    return "null" if value is None else _ENCODER.encode(value)


def _from_json(stored: Any) -> Any:
    if not isinstance(stored, str | bytes):  # SQLite keeps a bare number as a number
        return stored
    try:
        return pydantic_core.from_json(stored)
    except ValueError:  # it is quicker, but gives up at 200 levels
        return json.loads(stored)


def _remembering(kind: TypeEngine[Any], convert: Convert | None) -> Convert | None:
    """A run meets the same few statuses, flags and times at every step."""
    is_small = isinstance(getattr(kind, "impl", kind), Enum | Boolean | DateTime)
    return lru_cache(32, typed=True)(convert) if convert and is_small else convert


def _encoder(kind: TypeEngine[Any]) -> Convert | None:
    if isinstance(kind, JSON):
        return to_json
    return _remembering(kind, kind.dialect_impl(_DIALECT).bind_processor(_DIALECT))


def _decoder(kind: TypeEngine[Any]) -> Convert | None:
    if isinstance(kind, JSON):
        return _from_json
    return _remembering(kind, kind.dialect_impl(_DIALECT).result_processor(_DIALECT, None))


class Compiled:
    def __init__(self, statement: ClauseElement, columns: Sequence[str] | None = None) -> None:
        """`columns` are those that an insert or an update is given."""
        compiled = cast(SQLCompiler, statement.compile(dialect=_DIALECT, column_keys=columns))
        binds = compiled.binds
        open_names = {name for name, bind in binds.items() if bind.required}
        whole = compiled.construct_expanded_state(dict.fromkeys(open_names))
        self._sql = whole.statement
        self._fixed = {name: v for name, v in whole.parameters.items() if name not in open_names}
        self._encoders = [
            (name, _encoder(binds[name].type))
            if name in binds
            else (name, whole.processors.get(name))  # a member of a fixed list
            for name in whole.positiontup or ()
        ]
        selected = list(statement.selected_columns) if isinstance(statement, Select) else []
        self._names = [column.name for column in selected]
        self._decoders = [
            (column.name, decode) for column in selected if (decode := _decoder(column.type))
        ]

    def run(self, driver: sqlite3.Connection, values: Mapping[str, Any]) -> sqlite3.Cursor:
        given = {**self._fixed, **values} if self._fixed else values
        encoded = [
            encode(given[name]) if encode else given[name] for name, encode in self._encoders
        ]
        return driver.execute(self._sql, encoded)

    def read(self, driver: sqlite3.Connection, values: Mapping[str, Any]) -> list[dict[str, Any]]:
        return [*map(self._decoded, self.run(driver, values))]

    def read_one(self, driver: sqlite3.Connection, plain: Sequence[Any]) -> dict[str, Any] | None:
        """For values that are in order, and need no converting."""
        found = driver.execute(self._sql, plain).fetchall()
        return self._decoded(found[0]) if found else None

    def _decoded(self, stored: Sequence[Any]) -> dict[str, Any]:
        row = dict(zip(self._names, stored, strict=True))
        for name, decode in self._decoders:
            row[name] = decode(row[name])
        return row
