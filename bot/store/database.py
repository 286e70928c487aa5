"""The bot's state, in whichever database."""

import asyncio
import copy
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from functools import partial
from types import MappingProxyType
from typing import Any, Self, TypeVar

from bot.errors import InputError, StateError
from bot.languages import tr
from bot.model.alerts import Alert, MessageKind
from bot.model.incidents import Incident
from bot.model.job_runs import JobRun
from bot.model.mutes import Mute
from bot.model.records import Asked, Delivery, Lease, Preferences, Records, Watch
from bot.model.units import HOUR
from bot.store import history, job_runs
from bot.store.sql import Database, Sql, is_postgres
from bot.store.sqlite import Sqlite, refusals
from bot.store.tables import RecordTable, Transaction, Write

LEASE = "notices"  # the one key in `leases`
HANGS_AFTER = 1  # seconds: a server whose write takes longer counts as away meanwhile
REPLICA_PATIENCE = 0.3  # seconds that an answer waits to hear what the other replicas have done
_CHECK_EVERY = 0.05  # seconds between looks at whether the database has gone away, while a read is under way

T = TypeVar("T")


class NotLeader(StateError):
    """Another replica has taken over."""


class Store:
    """Reads come from memory. Writes go to the database first, on their own thread, and show once they are safe."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._writer = ThreadPoolExecutor(1, "store")
        self._reader = ThreadPoolExecutor(1, "store-reader")  # so that a question can stop waiting for it
        self._term: int | None = None
        self.missed_reads = 0  # of the history, which came back empty because the database was away
        self.incidents = RecordTable("incidents", Incident)
        self.deliveries = RecordTable("deliveries", Delivery)
        self.mutes = RecordTable("mutes", Mute)
        self.watches = RecordTable("watches", Watch)
        self.alerts = RecordTable("alerts", Alert)
        self.clusters = RecordTable("clusters", float)  # when each was first read, or last read without Slack
        self.preferences = RecordTable("preferences", Preferences)  # by member
        self.leases = RecordTable("leases", Lease)
        self.asked = RecordTable("asked", Asked)  # by where it was asked
        self._tables = [table for table in vars(self).values() if isinstance(table, RecordTable)]

    @classmethod
    def open(cls, state: str) -> Self:
        """For a running bot. It starts even while its PostgreSQL is away."""
        if not is_postgres(state):
            with refusals(state):
                return cls._loaded(Sqlite.open(state))
        postgres = postgres_module()
        store = cls(postgres.Postgres(state))
        try:
            store._commit()
        except (postgres.Refused, ValueError) as error:
            store.close()
            raise unusable(state, error) from None
        except StateError:
            pass
        return store

    @classmethod
    def read_only(cls, state: str, *, check: bool = False) -> Self | None:
        """For a terminal. None when there is no state yet."""
        if not is_postgres(state):
            with refusals(state):
                file = Sqlite.read_only(state, check=check)
                return cls._loaded(file) if file else None
        try:
            database = postgres_module().Postgres.read_only(state)
            return cls._loaded(database) if database else None
        except (StateError, ValueError) as error:
            raise unusable(state, error) from None

    @classmethod
    def in_memory(cls) -> Self:
        return cls._loaded(Sqlite.in_memory())

    @classmethod
    def _loaded(cls, database: Database) -> Self:
        with ExitStack() as on_failure:
            on_failure.callback(database.close)
            store = cls(database)
            with database.reading() as sql:
                store._load_changes(sql)
            on_failure.pop_all()
        return store

    @property
    def is_shared(self) -> bool:
        return self._database.is_shared

    @property
    def has_been_read(self) -> bool:
        """Every state has a lease, even one that nobody holds."""
        return LEASE in self.leases

    @property
    def failure(self) -> str | None:
        """Why writes fail, for anyone to read. A server's own words name its address, so only the log has them."""
        if not self.is_shared:
            return self._database.failure
        if self._database.failure:
            return "the database is unavailable"
        since = self._database.writing_since
        if since and time.monotonic() - since > HANGS_AFTER:
            return "the database isn't answering"
        return None

    @property
    def is_away(self) -> bool:
        """A file that can't be written can still be read, but a server that fails is of no use at all."""
        return self.is_shared and self.failure is not None

    def for_term(self, term: int) -> Self:
        """The same store for a leader, whose writes fail once another has taken over."""
        fenced = copy.copy(self)
        fenced._term = term
        return fenced

    def records(self) -> Records:
        """A live view that can't be written through."""
        return Records(
            incidents=MappingProxyType(self.incidents),
            mutes=MappingProxyType(self.mutes),
            watches=MappingProxyType(self.watches),
            preferences=MappingProxyType(self.preferences),
            deliveries=MappingProxyType(self.deliveries),
            gpu_time=partial(self._read_if_possible, history.seconds),
            job_runs=partial(self._read_if_possible, job_runs.since),
            ended_since=partial(self._read_if_possible, job_runs.ended_since),
            ended_called=partial(self._read_if_possible, job_runs.ended_called),
        )

    def wants_messages(self, contact: str, kind: MessageKind) -> bool:
        return self.preferences.get(contact, Preferences()).wants(kind)

    def unfinished_runs(self, cluster: str) -> list[JobRun]:
        return self._read(job_runs.unfinished, cluster)

    async def save(self, *writes: Write) -> None:
        """Make all of the writes, or none and raise a StateError."""
        if not writes:
            return
        if self.is_away:  # rather than queue up behind its timeouts
            raise StateError(self.failure)
        try:
            await asyncio.wrap_future(self._writer.submit(self._commit, writes))
        except NotLeader:
            raise
        except StateError:  # whose own words may name the server
            raise StateError(self.failure or "the write failed") from None

    async def catch_up(self) -> None:
        """Load what other replicas have written. That also finds out whether the database is back."""
        if self.is_shared:
            await asyncio.wrap_future(self._writer.submit(self._commit))

    async def catch_up_within(self, seconds: float) -> None:
        """Catch up for someone who waits. What we have must do if the database is slow or away."""
        if not self.is_away:
            with suppress(StateError, TimeoutError):
                await asyncio.wait_for(self.catch_up(), seconds)

    async def is_first_with(self, event: str, now: float) -> bool:
        """Whether no other replica has had this event. In doubt, it is better answered twice than never."""
        is_first = True

        def claim(transaction: Transaction) -> None:
            nonlocal is_first
            sql = transaction.database
            sql.execute("DELETE FROM events WHERE seen < ?", (now - HOUR,))
            claimed = sql.execute("INSERT INTO events VALUES (?, ?) ON CONFLICT DO NOTHING RETURNING 1", (event, now))
            is_first = bool(list(claimed))

        if self.is_shared:
            with suppress(StateError, TimeoutError):
                await asyncio.wait_for(self.save(claim), REPLICA_PATIENCE)
        return is_first

    def close(self) -> None:
        self._writer.shutdown()
        self._reader.shutdown(wait=False, cancel_futures=True)
        self._database.close()

    def _read(self, query: Callable[..., T], *arguments: Any) -> T:
        """It can take seconds, so keep it off the event loop."""
        with self._database.reading() as sql:
            return query(sql, *arguments)

    def _read_if_possible(self, query: Callable[..., list[T]], *arguments: Any) -> list[T]:
        """While the database is away there is no history, and every answer says that it is away."""
        if not self.is_shared:
            return self._read(query, *arguments)
        reading = self._reader.submit(self._read_with_one_retry, query, *arguments)
        while not self.is_away and not reading.done():
            wait([reading], _CHECK_EVERY)
        if reading.done():
            with suppress(StateError):
                return reading.result()
        reading.cancel()
        self.missed_reads += 1
        return []

    def _read_with_one_retry(self, query: Callable[..., list[T]], *arguments: Any) -> list[T]:
        with suppress(StateError):  # which may only mean that its connection had died
            return self._read(query, *arguments)
        try:
            return self._read(query, *arguments)
        except StateError as error:
            self._database.note_failure(str(error))
            raise

    def _commit(self, writes: Sequence[Write] = ()) -> None:
        """It begins by loading what other replicas have written, so with no writes it only catches up."""
        self._database.writing_since = time.monotonic()
        try:
            with self._database.writing() as sql:
                transaction = Transaction(sql)
                if self.is_shared:
                    self._load_changes(sql)
                if writes and self._term is not None and self.leases[LEASE].term != self._term:
                    raise NotLeader("another replica sends the notices now")
                for write in writes:
                    write(transaction)
                transaction.count_revisions()
        except NotLeader:
            raise
        except StateError as error:
            self._database.note_failure(str(error))
            raise
        finally:
            self._database.writing_since = None
        self._database.note_failure(None)
        transaction.show()

    def _load_changes(self, sql: Sql) -> None:
        revisions = dict(sql.execute("SELECT name, revision FROM revisions"))
        for table in self._tables:
            table.load(sql, revisions.get(table.name, 0))


def postgres_module() -> Any:
    try:
        from bot.store import postgres
    except ImportError:
        raise InputError(tr("This needs an extra: pip install '{package}'", package=".[postgres]")) from None
    return postgres


def unusable(state: str, error: Exception) -> InputError:
    return InputError(tr("Can't use the database {url}: {reason}.", url=state, reason=error))
