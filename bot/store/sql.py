"""What the store needs of a database. Its statements are those that SQLite and PostgreSQL share."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from typing import Any, Protocol

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 5000


class Sql(Protocol):
    def execute(self, statement: str, values: Sequence[Any] = ..., /) -> Iterable[Any]: ...

    def executemany(self, statement: str, rows: Iterable[Sequence[Any]], /) -> object: ...


class Database(ABC):
    """Each way in raises StateError when it fails."""

    is_shared = False  # with other replicas
    failure: str | None = None  # of the last write, or of the last look for others' writes
    writing_since: float | None = None  # on the monotonic clock, while a write is under way

    def note_failure(self, failure: str | None) -> None:
        if failure and not self.failure:
            log.warning("The state can't be written: %s", failure)
        if self.failure and not failure:
            log.info("The state can be written again")
        self.failure = failure

    @abstractmethod
    def writing(self) -> AbstractContextManager[Sql]:
        """One transaction, beside which nobody else writes."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[Sql]:
        """It may take seconds."""

    @abstractmethod
    def close(self) -> None: ...


def copy_table(table: str, source: Sql, target: Sql) -> int:
    """Returns the number of rows."""
    copied = 0
    rows = iter(source.execute(f"SELECT * FROM {table}"))
    while batch := list(islice(rows, _ROWS_AT_ONCE)):
        target.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(batch[0]))})", batch)
        copied += len(batch)
    return copied


def is_postgres(state: str) -> bool:
    return state.startswith(("postgresql://", "postgres://"))
