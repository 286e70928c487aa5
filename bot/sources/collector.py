"""How fresh is it? A TTL cache for each cluster, one fetch in flight, and the last good snapshot."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from cachetools import TTLCache

from bot.config import Cluster, Config
from bot.errors import UpstreamError
from bot.model import Device, Job, Member, Scope, Snapshot
from bot.model.clock import now as steady_now
from bot.model.efficiency import Efficiency
from bot.model.job_runs import Accounts, JobRun
from bot.model.units import MINUTE
from bot.sources.addresses import complaints_in, reworded, without_addresses
from bot.sources.base import Source, Telemetry
from bot.sources.efficiencies import Efficiencies

log = logging.getLogger(__name__)

T = TypeVar("T")

# With an older result in hand, an asker waits this long for a newer one: inside Slack's 3 s.
PATIENCE = 1.5
_WORTH_WAITING_FOR = 0.5  # where fetches take longer, the last result serves while the next is on its way
# A healthy watch is heard from every 40 s at the latest.
STALE_AFTER = 1.5 * MINUTE
_ACCOUNTS_TTL = 10 * MINUTE
_MOST_ACCOUNTED_JOBS = 10_000


class Outcome(NamedTuple, Generic[T]):
    value: T | None  # the last good one
    error: str | None
    at: float  # when the attempt ended
    took: float = 0


class Cache(Generic[T]):
    def __init__(
        self, name: str, fetch: Callable[[], Awaitable[T]], ttl: float, deadline: float, clock: Callable[[], float]
    ) -> None:
        self.last: Outcome[T] | None = None
        self.failures = 0
        self._name, self._fetch, self._deadline, self._clock = name, fetch, deadline, clock
        # Failures are cached too, or every question would hammer a struggling upstream.
        self._fresh: TTLCache[str, Outcome[T]] = TTLCache(1, ttl, clock)
        self._in_flight: asyncio.Task[None] | None = None

    async def get(self, patience: float | None) -> Outcome[T] | None:
        """Start a fetch if one is due, and wait for it: for ever if `patience` is None."""
        if "last" not in self._fresh and self._in_flight is None:
            self._in_flight = asyncio.create_task(self._refresh())
        return await self.settled(patience)

    async def settled(self, patience: float | None) -> Outcome[T] | None:
        if self._in_flight and patience != 0:
            await asyncio.wait([self._in_flight], timeout=patience)  # never cancels the shared task
        return self.last

    def forget(self) -> None:
        self._fresh.clear()
        self.last = None

    async def close(self) -> None:
        if self._in_flight:
            self._in_flight.cancel()
            await asyncio.wait([self._in_flight])

    async def _refresh(self) -> None:
        value = self.last.value if self.last else None
        error = None
        started = self._clock()
        try:
            async with asyncio.timeout(self._deadline):
                value = await self._fetch()
        except TimeoutError:
            error = f"no answer in {self._deadline:g} s"
        except UpstreamError as failure:
            error = str(failure)
        except Exception as failure:
            log.info("Reading %s failed unexpectedly", self._name, exc_info=True)  # which a terminal doesn't show
            error = f"reading it failed unexpectedly ({type(failure).__name__})"
        finally:
            self._in_flight = None
        if error != (self.last.error if self.last else None):
            log.info("%s: %s", self._name, error or "readable again")
        self.failures += error is not None
        self._fresh["last"] = self.last = Outcome(value, error, self._clock(), self._clock() - started)


@dataclass(frozen=True, eq=False)
class Reading:
    """What we can say of one cluster at this moment."""

    cluster: Cluster
    snapshot: Snapshot | None  # the last good one
    error: str | None = None
    fetched_at: float = 0
    stale: bool = False
    devices: Sequence[Device] | None = None
    telemetry_error: str | None = None  # with no devices and no error, none is configured

    @property
    def name(self) -> str:
        return self.cluster.name

    @property
    def is_current(self) -> bool:
        """Only a current reading may end an incident, fire a watch or count in a report."""
        return self.snapshot is not None and not self.error and not self.stale

    def says_the_same_as(self, other: "Reading") -> bool:
        return (
            self.snapshot is other.snapshot
            and self.devices is other.devices
            and self.error == other.error
            and self.fetched_at == other.fetched_at
            and self.stale == other.stale
            and self.telemetry_error == other.telemetry_error
        )


class Collector:
    def __init__(
        self,
        cluster: Cluster,
        source: Source,
        telemetry: Telemetry | None,
        config: Config,
        clock: Callable[[], float] = steady_now,
    ) -> None:
        self.cluster, self.source, self.scope, self._clock = cluster, source, Scope(), clock
        self.hides_addresses = False  # in what went wrong, from those who ask without credentials of their own
        self.prepare: Callable[[Snapshot], object] | None = None  # what is done with each snapshot before it is served
        self._logged: set[str] = set()
        self.snapshots = Cache(cluster.name, self._read_snapshot, config.cache_ttl, cluster.timeout, clock)
        # Exporters collect every 30 s, which is what this gives for the default window.
        ttl = max(config.cache_ttl, min(MINUTE, config.idle.window / 120))
        self.devices = Cache(f"{cluster.name} telemetry", telemetry.fetch, ttl, MINUTE, clock) if telemetry else None
        self.accounts = Cache(f"{cluster.name} accounts", self._read_accounts, _ACCOUNTS_TTL, cluster.timeout, clock)
        measures = [source.efficiency_of, telemetry.efficiency_of] if telemetry else [source.efficiency_of]
        self.efficiencies = Efficiencies(cluster.name, measures, clock)
        self._telemetry_source = telemetry
        self._stale_after = STALE_AFTER + config.cache_ttl
        self._reading: Reading | None = None

    def read_at_least(self, scope: Scope) -> None:
        """From now on. What has been read is kept, if it is enough."""
        known = self.snapshots.last
        if not (known and known.value and _is_enough(known.value, self.scope, scope)):
            self.scope = scope
            self.snapshots.forget()

    async def sample(self) -> None:
        """Start a telemetry fetch if one is due. Questions from Slack never do: some sources run commands."""
        if self.devices:
            await self.devices.get(0)

    async def read(self, telemetry_patience: float | None = 0) -> Reading:
        await self.snapshots.get(self._patience())
        if self.devices and self.devices.last is None:
            await self.devices.settled(telemetry_patience)
        return self.latest()

    async def efficiency_of(self, run: JobRun) -> Efficiency:
        """It waits its turn behind other jobs', and never raises: what can't be read is not measured."""
        return await self.efficiencies.in_turn(run)

    async def _read_snapshot(self) -> Snapshot:
        snapshot = await self.source.fetch(self.scope)
        if self._telemetry_source:
            self._telemetry_source.snapshot = snapshot
        hidden = {said: shown for said in complaints_in(snapshot) if (shown := self._shown(said)) != said}
        for complaint in hidden.keys() - self._logged:
            log.info("%s: %s", self.cluster.name, complaint)
        self._logged = set(hidden)
        if hidden:
            snapshot = reworded(snapshot, hidden)
        if self.prepare:
            await asyncio.to_thread(self.prepare, snapshot)
        return snapshot

    def _shown(self, complaint: str) -> str:
        return without_addresses(complaint) if self.hides_addresses else complaint

    async def _read_accounts(self) -> Accounts:
        events = await self.source.node_events()
        return Accounts(await self.source.past_jobs(_MOST_ACCOUNTED_JOBS), events or (), events is not None)

    def _patience(self) -> float | None:
        known = self.snapshots.last
        if known is None:
            return None
        return PATIENCE if known.took < _WORTH_WAITING_FOR else 0

    def latest(self) -> Reading:
        """The same object for as long as nothing changes, so that results can be cached by it."""
        now = self._clock()
        outcome = self.snapshots.last or Outcome(None, "still being read", 0)
        devices, telemetry_error = self._telemetry(now)
        stale = bool(outcome.value and now - outcome.value.observed_at > self._stale_after)
        error = outcome.error and self._shown(outcome.error)
        reading = Reading(self.cluster, outcome.value, error, outcome.at, stale, devices, telemetry_error)
        if self._reading is None or not reading.says_the_same_as(self._reading):
            self._reading = reading
        return self._reading

    def _telemetry(self, now: float) -> tuple[Sequence[Device] | None, str | None]:
        """Unlike a snapshot, old telemetry is never served: it would call a working GPU idle."""
        if not self.devices:
            return None, None
        outcome = self.devices.last
        if outcome is None or now - outcome.at > 5 * MINUTE + self._stale_after:
            return None, "it has not answered yet"
        return (None, self._shown(outcome.error)) if outcome.error else (outcome.value, None)

    async def close(self) -> None:
        await self.snapshots.close()
        await self.accounts.close()
        await self.efficiencies.close()
        if self.devices:
            await self.devices.close()
        await self.source.close()


def _is_enough(snapshot: Snapshot, read: Scope, wanted: Scope) -> bool:
    current: list[Job | Member] = [*snapshot.waiting, *snapshot.holders]
    names = (name for work in current for name in (work.name, work.id))
    has_the_job = wanted.job in ("", read.job) or wanted.job in names
    has_the_jobs = has_the_job and (read.lists_endings or not wanted.lists_endings)
    return read.topics >= wanted.topics and read.nodes in ((), wanted.nodes) and has_the_jobs
