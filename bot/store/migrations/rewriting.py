"""Change every record of a table, as plain JSON."""

from collections.abc import Callable
from typing import Any

import msgspec

from bot.languages import tr
from bot.store.sql import Sql

Json = dict[str, Any]


def rewrite(database: Sql, table: str, convert: Callable[[Json], Json], key: tuple[str, ...] = ("id",)) -> None:
    """`convert` leaves the old record as it is, so that only those that differ are written."""
    changed = []
    for body, *which in database.execute(f"SELECT body, {', '.join(key)} FROM {table}"):
        old = msgspec.json.decode(body)
        try:
            new = convert(old)
        except (LookupError, TypeError, AttributeError):
            name = " ".join(map(str, which))
            raise ValueError(tr("the record {key} in {table} is malformed", key=name, table=table)) from None
        if new != old:
            changed.append((msgspec.json.encode(new).decode(), *which))
    where = " AND ".join(f"{column} = ?" for column in key)
    database.executemany(f"UPDATE {table} SET body = ? WHERE {where}", changed)
