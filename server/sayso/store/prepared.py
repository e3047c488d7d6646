"""Statements that are built once, for what is run at every step."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

from sqlalchemy import Insert, Select, Update
from sqlmodel import Session, SQLModel
from sqlmodel.sql.expression import SelectOfScalar

from sayso.store.direct import DirectSession
from sayso.store.driver import Compiled

R = TypeVar("R", bound=SQLModel)


def as_direct(session: object) -> DirectSession | None:
    return session if isinstance(session, DirectSession) and session.is_direct else None


class Query(Generic[R]):
    """For whole rows of one table."""

    def __init__(self, statement: SelectOfScalar[R]) -> None:
        self._statement = statement

    @cached_property
    def _compiled(self) -> tuple[type[R], Compiled]:
        return self._statement.column_descriptions[0]["entity"], Compiled(self._statement)

    def all(self, session: Session, **values: Any) -> list[R]:
        if direct := as_direct(session):
            return direct.load(*self._compiled, values)
        return list(session.exec(self._statement, params=values))

    def first(self, session: Session, **values: Any) -> R | None:
        return next(iter(self.all(session, **values)), None)


class Statement:
    """It goes past the session's rows: it sees no change to them, and they none of its."""

    def __init__(
        self,
        statement: Select[*tuple[Any, ...]] | Insert | Update,
        columns: Sequence[str] | None = None,
    ) -> None:
        self._statement, self._columns = statement, columns

    @cached_property
    def _compiled(self) -> Compiled:
        return Compiled(self._statement, self._columns)

    def read(self, session: Session, **values: Any) -> Sequence[Mapping[Any, Any]]:
        if direct := as_direct(session):
            return self._compiled.read(direct.driver, values)
        return session.connection().execute(self._statement, values).mappings().all()

    def write(self, session: Session, *rows: Mapping[str, Any]) -> int:
        """Runs it once for each of `rows`. Returns how many rows that has changed."""
        if direct := as_direct(session):
            return sum([self._compiled.run(direct.driver, row).rowcount for row in rows])
        return session.connection().execute(self._statement, rows).rowcount
