"""The SQLite file: opening it safely, and the tables in it."""

import fcntl
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from types import MappingProxyType
from typing import Generic, Self, TypeVar

import msgspec

from bot.errors import InputError
from bot.model.incidents import Incident
from bot.model.records import Delivery, Mute, Records, Watch
from bot.store import migrations
from bot.store.history import History

T = TypeVar("T")


class RecordTable(Mapping[str, T], Generic[T]):
    """Records by key: read from memory, and written through to the file."""

    def __init__(self, database: sqlite3.Connection, name: str, shape: type[T]) -> None:
        self._database, self._name, self._shape = database, name, shape
        self.reload()

    def reload(self) -> None:
        rows = self._database.execute(f"SELECT id, body FROM {self._name} ORDER BY id")
        self._records = {key: msgspec.json.decode(body, type=self._shape) for key, body in rows}

    def __getitem__(self, key: str) -> T:
        return self._records[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._records)

    def __len__(self) -> int:
        return len(self._records)

    def all(self) -> list[T]:
        return list(self._records.values())

    def put(self, key: str, record: T) -> None:
        if self._records.get(key) != record:
            self._database.execute(
                f"INSERT INTO {self._name} VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET body = excluded.body",
                (key, msgspec.json.encode(record).decode()),
            )
            self._records[key] = record

    def remove(self, key: str) -> None:
        if key in self._records:
            self._database.execute(f"DELETE FROM {self._name} WHERE id = ?", (key,))
            del self._records[key]


class Store:
    def __init__(self, database: sqlite3.Connection, resources: ExitStack) -> None:
        self._database, self._resources = database, resources
        self.incidents = RecordTable(database, "incidents", Incident)
        self.deliveries = RecordTable(database, "deliveries", Delivery)
        self.mutes = RecordTable(database, "mutes", Mute)
        self.watches = RecordTable(database, "watches", Watch)
        self.clusters = RecordTable(database, "clusters", float)  # when each was first read
        self.opt_outs = RecordTable(database, "opt_outs", float)  # members who want no direct messages
        self.history = History(database)

    @classmethod
    def open(cls, path: str) -> Self:
        """For the one bot that may write to it. A file that we refuse is left untouched."""
        file = Path(path).expanduser()
        with _refusals(path), ExitStack() as resources:
            file.parent.mkdir(parents=True, exist_ok=True)
            lock = resources.enter_context(open(f"{file.resolve()}.lock", "a"))
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"The state file {path} is in use by another bot. Stop that one first.") from None
            if earlier := cls.read_only(path, check=True):
                earlier.close()
            os.close(os.open(file, os.O_RDWR | os.O_CREAT, 0o600))
            database = resources.enter_context(closing(sqlite3.connect(file, isolation_level=None)))
            database.execute("PRAGMA journal_mode = WAL")
            database.execute("PRAGMA synchronous = FULL")  # an intent must be on disk before its post leaves
            migrations.migrate(database)
            return cls(database, resources.pop_all())

    @classmethod
    def read_only(cls, path: str, *, check: bool = False) -> Self | None:
        """None when there is no file. An older one is migrated in memory: its own bot may still be running."""
        file = Path(path).expanduser().resolve()
        if not file.exists():
            return None
        with _refusals(path), ExitStack() as resources:
            database = resources.enter_context(closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)))
            version = migrations.version_of(database)
            if version > migrations.newest_version():
                raise InputError(f"The state file {path} is from a newer version of gpus. Upgrade, or move it.")
            if version <= 0 and database.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise InputError(f"The state file {path} belongs to another program. Set `state` to a new path.")
            if check and (verdict := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(" ".join(verdict.split()))
            if version < migrations.newest_version():
                copy = resources.enter_context(closing(sqlite3.connect(":memory:", isolation_level=None)))
                database.backup(copy)
                migrations.migrate(copy)
                database = copy
            return cls(database, resources.pop_all())

    @classmethod
    def in_memory(cls) -> Self:
        resources = ExitStack()
        database = resources.enter_context(closing(sqlite3.connect(":memory:", isolation_level=None)))
        migrations.migrate(database)
        return cls(database, resources)

    def records(self) -> Records:
        """A live view that can't be written through."""
        return Records(
            incidents=MappingProxyType(self.incidents),
            mutes=MappingProxyType(self.mutes),
            watches=MappingProxyType(self.watches),
            opt_outs=MappingProxyType(self.opt_outs),
            gpu_time=self.history.seconds,
        )

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing. There is one connection, so nothing inside may await."""
        try:
            with self._database:
                self._database.execute("BEGIN")
                yield
        except BaseException:
            for table in vars(self).values():
                if isinstance(table, RecordTable):
                    table.reload()
            raise

    def close(self) -> None:
        self._resources.close()


@contextmanager
def _refusals(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Can't use the state file {path}: {error.strerror}. Set `state` elsewhere.") from None
    except (sqlite3.Error, ValueError) as error:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_BUSY")):
            raise InputError(f"Can't use the state file {path}: {error}. Check its permissions.") from None
        raise InputError(f"The state file {path} is damaged ({error}). Restore it, or move it away.") from None
