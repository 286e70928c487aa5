"""The SQLite file: opening it safely, and writing to it."""

import asyncio
import fcntl
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self, TypeVar

from bot.errors import InputError, StateError
from bot.languages import tr
from bot.model.alerts import Alert
from bot.model.incidents import Incident
from bot.model.job_runs import JobRun
from bot.model.mutes import Mute
from bot.model.records import Delivery, Preferences, Records, Watch
from bot.store import history, job_runs, migrations
from bot.store.tables import RecordTable, Transaction, Write

_LOCK_PATIENCE = 2  # seconds, for another process that is writing to the file

T = TypeVar("T")


class Store:
    """Reads come from memory. Writes go to the file first, on a thread of their own, and show once they are safe."""

    def __init__(self, database: sqlite3.Connection, resources: ExitStack) -> None:
        self._database = database
        self._resources = resources
        self._one_at_a_time = threading.Lock()  # there is one connection
        self._writer = resources.enter_context(ThreadPoolExecutor(1, "store"))
        self.failure: str | None = None  # of the last write
        self.incidents = RecordTable(database, "incidents", Incident)
        self.deliveries = RecordTable(database, "deliveries", Delivery)
        self.mutes = RecordTable(database, "mutes", Mute)
        self.watches = RecordTable(database, "watches", Watch)
        self.alerts = RecordTable(database, "alerts", Alert)
        self.clusters = RecordTable(database, "clusters", float)  # when each was first read
        self.opt_outs = RecordTable(database, "opt_outs", float)  # members who want no direct messages
        self.preferences = RecordTable(database, "preferences", Preferences)  # by member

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
                refusal = tr("The state file {path} is in use by another bot. Stop that one first.", path=path)
                raise InputError(refusal) from None
            if earlier := cls.read_only(path, check=True):
                earlier.close()
            os.close(os.open(file, os.O_RDWR | os.O_CREAT, 0o600))
            database = resources.enter_context(closing(_connect(file)))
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
            database = resources.enter_context(closing(_connect(f"{file.as_uri()}?mode=ro", uri=True)))
            version = migrations.version_of(database)
            if version > migrations.newest_version():
                raise InputError(
                    tr("The state file {path} is from a newer version of gpus. Upgrade, or move it.", path=path)
                )
            if version <= 0 and database.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise InputError(
                    tr("The state file {path} belongs to another program. Set `state` to a new path.", path=path)
                )
            if check and (verdict := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(" ".join(verdict.split()))
            if version < migrations.newest_version():
                copy = resources.enter_context(closing(_connect(":memory:")))
                database.backup(copy)
                migrations.migrate(copy)
                database = copy
            return cls(database, resources.pop_all())

    @classmethod
    def in_memory(cls) -> Self:
        resources = ExitStack()
        database = resources.enter_context(closing(_connect(":memory:")))
        migrations.migrate(database)
        return cls(database, resources)

    def records(self) -> Records:
        """A live view that can't be written through."""
        return Records(
            incidents=MappingProxyType(self.incidents),
            mutes=MappingProxyType(self.mutes),
            watches=MappingProxyType(self.watches),
            opt_outs=MappingProxyType(self.opt_outs),
            preferences=MappingProxyType(self.preferences),
            deliveries=MappingProxyType(self.deliveries),
            gpu_time=partial(self._read, history.seconds),
            job_runs=partial(self._read, job_runs.since),
            ended_called=partial(self._read, job_runs.ended_called),
        )

    def unfinished_runs(self, cluster: str) -> list[JobRun]:
        return self._read(job_runs.unfinished, cluster)

    def _read(self, query: Callable[..., T], *arguments: Any) -> T:
        """It can take seconds, so keep it off the event loop."""
        with self._one_at_a_time:
            return query(self._database, *arguments)

    async def save(self, *writes: Write) -> None:
        """All of them, or none and a StateError."""
        if writes:
            await asyncio.wrap_future(self._writer.submit(self._commit, writes))

    def _commit(self, writes: Sequence[Write]) -> None:
        transaction = Transaction(self._database)
        with self._one_at_a_time:
            try:
                with self._database:
                    self._database.execute("BEGIN IMMEDIATE")
                    for write in writes:
                        write(transaction)
            except sqlite3.Error as error:
                self.failure = str(error)
                raise StateError(self.failure) from None
            self.failure = None
            transaction.show()

    def close(self) -> None:
        self._resources.close()


def _connect(path: Path | str, uri: bool = False) -> sqlite3.Connection:
    return sqlite3.connect(path, _LOCK_PATIENCE, isolation_level=None, check_same_thread=False, uri=uri)


@contextmanager
def _refusals(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = error.strerror
        refusal = tr("Can't use the state file {path}: {reason}. Set `state` elsewhere.", path=path, reason=reason)
        raise InputError(refusal) from None
    except (sqlite3.Error, ValueError) as error:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_BUSY")):
            refusal = tr("Can't use the state file {path}: {reason}. Check its permissions.", path=path, reason=error)
            raise InputError(refusal) from None
        refusal = tr(
            "The state file {path} is damaged ({reason}). Restore it, or move it away.", path=path, reason=error
        )
        raise InputError(refusal) from None
