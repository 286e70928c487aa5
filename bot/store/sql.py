"""What the store needs of a database. Its statements are those that SQLite and PostgreSQL share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol


class Rows(Protocol):
    def __iter__(self) -> Iterator[Any]: ...

    def fetchall(self) -> list[Any]: ...


class Sql(Protocol):
    def execute(self, statement: str, values: Sequence[Any] = ..., /) -> Rows: ...

    def executemany(self, statement: str, rows: Iterable[Sequence[Any]], /) -> object: ...


class Database(ABC):
    """Each way in raises StateError when it fails."""

    is_shared = False  # with other replicas
    failure: str | None = None  # of the last write, or of the last look for others' writes

    @abstractmethod
    def writing(self) -> AbstractContextManager[Sql]:
        """One transaction, beside which nobody else writes."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[Sql]:
        """It may take seconds."""

    @abstractmethod
    def close(self) -> None: ...


def is_postgres(state: str) -> bool:
    return state.startswith(("postgresql://", "postgres://"))
