"""The SQLite file: opening it safely."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Self

from bot.errors import InputError, StateError
from bot.languages import tr
from bot.store import migrations
from bot.store.sql import Database, Sql, copy_table

_LOCK_PATIENCE = 0.7  # seconds, for another process that is writing to the file: a question may be next in line


class Sqlite(Database):
    def __init__(self, connection: sqlite3.Connection, resources: ExitStack) -> None:
        self._connection = connection
        self._resources = resources
        self._one_at_a_time = threading.Lock()  # there is one connection

    @classmethod
    def open(cls, path: str) -> Self:
        """For the one bot that may write to it. A file that we refuse is left untouched."""
        file = Path(path).expanduser()
        with refusals(path), ExitStack() as resources:
            file.parent.mkdir(parents=True, exist_ok=True)
            resources.enter_context(locked(path))
            if earlier := cls.read_only(path, check=True):
                earlier.close()
            os.close(os.open(file, os.O_RDWR | os.O_CREAT, 0o600))
            connection = resources.enter_context(closing(_connect(file)))
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = FULL")  # an intent must be on disk before its post leaves
            migrations.migrate(connection)
            return cls(connection, resources.pop_all())

    @classmethod
    def read_only(cls, path: str, *, check: bool = False) -> Self | None:
        """None when there is no file. An older one is migrated in memory: its own bot may still be running."""
        file = Path(path).expanduser().resolve()
        if not file.exists():
            return None
        with refusals(path), ExitStack() as resources:
            connection = resources.enter_context(closing(_connect(f"{file.as_uri()}?mode=ro", uri=True)))
            version = migrations.version_of(connection)
            if version > migrations.newest_version():
                raise InputError(
                    tr("The state file {path} is from a newer version of gpus. Upgrade, or move it.", path=path)
                )
            if version <= 0 and connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise InputError(
                    tr("The state file {path} belongs to another program. Set `state` to a new path.", path=path)
                )
            if check and (verdict := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(" ".join(verdict.split()))
            if version < migrations.newest_version():
                copy = resources.enter_context(closing(_connect(":memory:")))
                connection.backup(copy)
                migrations.migrate(copy)
                connection = copy
            return cls(connection, resources.pop_all())

    @classmethod
    def in_memory(cls) -> Self:
        resources = ExitStack()
        connection = resources.enter_context(closing(_connect(":memory:")))
        migrations.migrate(connection)
        return cls(connection, resources)

    @classmethod
    def migrated_copy(cls, source: Sql, version: int) -> Self:
        """In memory, of another database that is in an older format."""
        with ExitStack() as resources:
            connection = resources.enter_context(closing(_connect(":memory:")))
            migrations.migrate(connection, up_to=version)
            for (table,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
                connection.execute(f"DELETE FROM {table}")  # the rows that a new state begins with
                copy_table(table, source, connection)
            migrations.migrate(connection)
            return cls(connection, resources.pop_all())

    @contextmanager
    def writing(self) -> Iterator[Sql]:
        with self.reading() as sql, self._connection:
            sql.execute("BEGIN IMMEDIATE")
            yield sql

    @contextmanager
    def reading(self) -> Iterator[Sql]:
        with self._one_at_a_time:
            try:
                yield self._connection
            except sqlite3.Error as error:
                raise StateError(str(error)) from None

    def close(self) -> None:
        self._resources.close()


def _connect(path: Path | str, uri: bool = False) -> sqlite3.Connection:
    return sqlite3.connect(path, _LOCK_PATIENCE, isolation_level=None, check_same_thread=False, uri=uri)


@contextmanager
def locked(path: str) -> Iterator[None]:
    with open(f"{Path(path).expanduser().resolve()}.lock", "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            refusal = tr("The state file {path} is in use by another bot. Stop that one first.", path=path)
            raise InputError(refusal) from None
        yield


@contextmanager
def refusals(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = error.strerror
        refusal = tr("Can't use the state file {path}: {reason}. Set `state` elsewhere.", path=path, reason=reason)
        raise InputError(refusal) from None
    except (sqlite3.Error, ValueError, StateError) as error:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_BUSY")):
            refusal = tr("Can't use the state file {path}: {reason}. Check its permissions.", path=path, reason=error)
            raise InputError(refusal) from None
        refusal = tr(
            "The state file {path} is damaged ({reason}). Restore it, or move it away.", path=path, reason=error
        )
        raise InputError(refusal) from None
