"""Records by key, and the writes that change them."""

from collections.abc import Callable, ItemsView, Iterator, Mapping, ValuesView
from typing import Any, Generic, TypeVar

import msgspec

from bot.store.sql import Sql

T = TypeVar("T")

# So that other replicas know which tables to read again.
NEW_REVISION = "INSERT INTO revisions VALUES (?, 1) ON CONFLICT (name) DO UPDATE SET revision = revisions.revision + 1"


class Transaction:
    def __init__(self, database: Sql) -> None:
        self.database = database
        self._drafts: dict[str, tuple[RecordTable[Any], dict[str, Any]]] = {}

    def draft_of(self, table: "RecordTable[T]") -> dict[str, T]:
        """A copy, so that readers on other threads never see a table change under them."""
        if table.name not in self._drafts:
            self._drafts[table.name] = table, dict(table.records)
        return self._drafts[table.name][1]

    def count_revisions(self) -> None:
        for name in self._drafts:
            self.database.execute(NEW_REVISION, (name,))

    def show(self) -> None:
        """Once it is committed."""
        for table, draft in self._drafts.values():
            table.records = draft
            table.revision += 1


Write = Callable[[Transaction], None]
"""It does nothing until it is given to `Store.save`."""


class RecordTable(Mapping[str, T], Generic[T]):
    def __init__(self, name: str, shape: type[T]) -> None:
        self.name = name
        self.records: Mapping[str, T] = {}
        self.revision = -1
        self._decoder = msgspec.json.Decoder(shape, dec_hook=lambda kind, value: kind(value))  # as for `Amounts`

    def load(self, database: Sql, revision: int) -> None:
        """Unless we have that revision already."""
        if revision != self.revision:
            rows = database.execute(f"SELECT id, body FROM {self.name} ORDER BY id")
            self.records = {key: self._decoder.decode(body) for key, body in rows}
            self.revision = revision

    def __getitem__(self, key: str) -> T:
        return self.records[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.records)

    def __len__(self) -> int:
        return len(self.records)

    def values(self) -> ValuesView[T]:
        return self.records.values()

    def items(self) -> ItemsView[str, T]:
        return self.records.items()

    def all(self) -> list[T]:
        return list(self.records.values())

    def put(self, key: str, record: T, if_still: T | None = None) -> Write:
        """With `if_still`, only if nobody has changed or removed that record meanwhile."""

        def write(transaction: Transaction) -> None:
            draft = transaction.draft_of(self)
            if if_still is None or draft.get(key) == if_still:
                transaction.database.execute(
                    f"INSERT INTO {self.name} VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET body = excluded.body",
                    (key, msgspec.json.encode(record).decode()),
                )
                draft[key] = record

        return write

    def remove(self, key: str) -> Write:
        def write(transaction: Transaction) -> None:
            transaction.database.execute(f"DELETE FROM {self.name} WHERE id = ?", (key,))
            transaction.draft_of(self).pop(key, None)

        return write
