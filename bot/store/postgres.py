"""PostgreSQL, which several replicas share. It may go away and come back at any time."""

import os
import re
import socket
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import psycopg

from bot.errors import InputError, StateError
from bot.languages import tr
from bot.store import migrations
from bot.store.sql import Database, Sql
from bot.store.sqlite import Sqlite

_WRITE_LOCK = 0x67707573  # "gpus"
_CONNECT_PATIENCE = 2  # seconds, like the next four
_FROZEN_WRITER_PATIENCE = 4  # after which the server ends its transaction, so that the others can go on
_WRITE_PATIENCE = 10
_READ_PATIENCE = 120
_MIGRATION_PATIENCE = 120  # it may rewrite every job of the last 90 days
_BAD_STATEMENT_OR_RIGHTS = "42"  # a class of SQLSTATE, which a failure to connect doesn't have
_REFUSALS = re.compile(r"password|authentication|pg_hba|does not exist|permission denied|invalid .*(URI|option)")


class Refused(StateError):
    """Waiting won't mend it."""


class _Link:
    """One connection, made when it is needed."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._connection: psycopg.Connection[Any] | None = None
        self._socket: socket.socket | None = None  # its own copy, which any thread may cut

    def execute(self, statement: str, values: Sequence[Any] = (), /) -> Iterable[Any]:
        assert self._connection
        return self._connection.execute(statement.replace("?", "%s"), values)

    def executemany(self, statement: str, rows: Iterable[Sequence[Any]], /) -> None:
        assert self._connection
        self._connection.cursor().executemany(statement.replace("?", "%s"), rows)

    @contextmanager
    def transaction(self, patience: float) -> Iterator[Sql]:
        timer = threading.Timer(patience, self.cut)
        timer.daemon = True
        timer.start()
        try:
            with (self._connection or self._connect()).transaction():
                yield self
        except psycopg.Error as error:
            self.close()
            raise _state_error(error) from None
        finally:
            timer.cancel()

    def cut(self) -> None:
        """Ends whatever waits on it. A server that hangs enforces no timeout of its own."""
        if line := self._socket:
            with suppress(OSError):
                line.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if self._connection and self._socket:
            self._connection.close()
            self._socket.close()
        self._connection = self._socket = None

    def _connect(self) -> psycopg.Connection[Any]:
        # Without prepared statements, a pooler in front of the server works too.
        made = psycopg.connect(self._url, autocommit=True, connect_timeout=_CONNECT_PATIENCE, prepare_threshold=None)
        self._connection, self._socket = made, socket.socket(fileno=os.dup(made.fileno()))
        return made


def _state_error(error: psycopg.Error) -> StateError:
    reason = " ".join(str(error).partition("\n")[0].split())
    is_refused = (error.sqlstate or "").startswith(_BAD_STATEMENT_OR_RIGHTS) or _REFUSALS.search(reason)
    return Refused(reason) if is_refused else StateError(reason)


class Postgres(Database):
    is_shared = True

    def __init__(self, url: str, write_patience: float = _WRITE_PATIENCE) -> None:
        if re.search(r"//[^/@]*:[^/@]*@|[?&]password=", url):
            raise InputError(tr("Leave the password out of the database's URL, and put it in PGPASSWORD."))
        # A long report must not hold up the leader's heartbeat.
        self._writer, self._reader = _Link(url), _Link(url)
        self._write_patience = write_patience
        self._one_writer, self._one_reader = threading.Lock(), threading.Lock()
        self._is_migrated = False

    @contextmanager
    def writing(self) -> Iterator[Sql]:
        if not self._is_migrated:
            with self._locked(_MIGRATION_PATIENCE) as sql:
                _migrate(sql)
            self._is_migrated = True
        with self._locked(self._write_patience) as sql:
            yield sql

    @contextmanager
    def reading(self) -> Iterator[Sql]:
        with self._one_reader:
            if self.failure:
                raise StateError(self.failure)
            with self._reader.transaction(_READ_PATIENCE) as sql:
                yield sql

    def note_failure(self, failure: str | None) -> None:
        super().note_failure(failure)
        if failure:
            self._reader.cut()  # or questions would wait out its long patience

    def rehearse(self) -> bool:
        """Tries what a starting bot would do, and undoes it. Returns whether there is a state already."""
        with self._locked(_MIGRATION_PATIENCE) as sql:
            has_a_state = _version_of(sql) > 0
            _migrate(sql)
            raise psycopg.Rollback
        return has_a_state

    @classmethod
    def read_only(cls, url: str) -> Database | None:
        """None when there is no state. An older one is migrated in memory: its own bots may still be running."""
        with ExitStack() as resources:
            database = resources.enter_context(closing(cls(url)))
            with database.reading() as sql:
                version = _version_of(sql)
                if version < migrations.newest_version():
                    return Sqlite.migrated_copy(sql, version) if version else None
            resources.pop_all()
        return database

    def close(self) -> None:
        self._writer.close()
        self._reader.cut()
        with self._one_reader:
            self._reader.close()

    @contextmanager
    def _locked(self, patience: float) -> Iterator[Sql]:
        with self._one_writer, self._writer.transaction(patience) as sql:
            sql.execute(f"SET LOCAL idle_in_transaction_session_timeout = '{_FROZEN_WRITER_PATIENCE}s'")
            sql.execute("SELECT pg_advisory_xact_lock(?)", (_WRITE_LOCK,))
            yield sql


def _version_of(sql: Sql) -> int:
    ((exists,),) = sql.execute("SELECT to_regclass('gpus_format') IS NOT NULL")
    ((version,),) = sql.execute("SELECT version FROM gpus_format") if exists else [(0,)]
    if version > migrations.newest_version():
        raise Refused(tr("it is from a newer version of gpus"))
    return int(version)


def _migrate(sql: Sql) -> None:
    sql.execute(f"SET LOCAL idle_in_transaction_session_timeout = '{_MIGRATION_PATIENCE}s'")
    version = _version_of(sql)
    if version == 0:
        sql.execute("CREATE TABLE gpus_format AS SELECT 0 AS version")
    try:
        for step in migrations.MIGRATIONS[version:]:
            step(sql)
    except ValueError as error:  # a damaged record
        raise Refused(str(error)) from None
    sql.execute("UPDATE gpus_format SET version = ?", (migrations.newest_version(),))
