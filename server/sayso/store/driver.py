"""Runs a statement on SQLite's own cursor, with the SQL and the conversions of SQLAlchemy."""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, cast

import pydantic_core
from sqlalchemy import ClauseElement, Select
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite
from sqlalchemy.sql.compiler import SQLCompiler

to_json = partial(json.dumps, ensure_ascii=False, separators=(",", ":"))


def _from_json(text: str) -> Any:
    try:
        return pydantic_core.from_json(text)
    except ValueError:  # it is quicker, but gives up at 200 levels
        return json.loads(text)


_DIALECT = SQLiteDialect_pysqlite(
    paramstyle="qmark",
    json_serializer=json.JSONEncoder(**to_json.keywords).encode,
    json_deserializer=_from_json,
)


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
            (name, binds[name].type.dialect_impl(_DIALECT).bind_processor(_DIALECT))
            if name in binds
            else (name, whole.processors.get(name))  # a member of a fixed list
            for name in whole.positiontup or ()
        ]
        selected = list(statement.selected_columns) if isinstance(statement, Select) else []
        self._names = [column.name for column in selected]
        self._decoders = [
            (column.name, decode)
            for column in selected
            if (decode := column.type.dialect_impl(_DIALECT).result_processor(_DIALECT, None))
        ]

    def run(self, driver: sqlite3.Connection, values: Mapping[str, Any]) -> sqlite3.Cursor:
        given = {**self._fixed, **values} if self._fixed else values
        encoded = [
            encode(given[name]) if encode else given[name] for name, encode in self._encoders
        ]
        return driver.execute(self._sql, encoded)

    def read(self, driver: sqlite3.Connection, values: Mapping[str, Any]) -> list[dict[str, Any]]:
        rows = [dict(zip(self._names, row, strict=True)) for row in self.run(driver, values)]
        for row in rows:
            for name, decode in self._decoders:
                row[name] = decode(row[name])
        return rows
