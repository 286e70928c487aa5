"""What is read of a live Slurm cluster, and when. `commands.py` and `rest.py` know how."""

import asyncio
import math
import re
import time
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from bot.config import Slurm
from bot.errors import UpstreamError
from bot.model import Gap, Scope, Snapshot, Topic, clock
from bot.model.arrays import array_of
from bot.model.efficiency import Efficiency
from bot.model.job_names import PATTERNS_LOOK_BACK, is_pattern, matcher_of
from bot.model.job_runs import JobRun
from bot.model.units import DAY
from bot.sources.base import Source
from bot.sources.freeing import free_gradually
from bot.sources.slurm import accounting, steps
from bot.sources.slurm.accounting import Accounted
from bot.sources.slurm.afterwards import Lookups, arrays_called, is_told_by_the_controller
from bot.sources.slurm.normalise import snapshot_of
from bot.sources.slurm.records import AccountingError, Replies, blames_accounting
from bot.sources.streams import LongList

_LIMITS_OUTLAST = 6  # readings: they change rarely, and slurmdbd is slow
_LIMITS_PATIENCE = 10  # a dead slurmdbd must not hold up the counts
_LOOKS_BACK = (DAY, 4 * DAY, 14 * DAY)  # tried in turn, since a day is plenty on a large cluster
_LATELY = 3 * DAY
_ENDINGS_PATIENCE = 2  # every reading after a cancellation may wait so long
_JOB_ID = re.compile(r"[0-9]{1,10}(?:_[0-9]{1,10})?")


class SlurmSource(Source):
    """Requests go one after another: bursts of them slow slurmctld down for everyone."""

    def __init__(self, settings: Slurm, cache_ttl: float = 0) -> None:
        self.settings, self._limits_ttl = settings, _LIMITS_OUTLAST * cache_ttl
        self._limits, self._limits_read = Replies(), -math.inf
        self._extras, self._extras_read = Replies(), -math.inf
        self._last: Snapshot | None = None
        self._lookups = Lookups()

    async def fetch(self, scope: Scope) -> Snapshot:
        replies = Replies()
        await self._read(replies, "nodes")
        observed_at = clock.now()
        await self._read_jobs(replies)
        await _optional(replies, "counts", "reservations", self._read(replies, "reservations"))
        await _optional(replies, "counts", "partitions", self._read(replies, "partitions"))
        await self._refresh_extras()
        replies.topology, replies.licences = self._extras.topology, self._extras.licences
        replies.fair_shares = self._extras.fair_shares
        accounted: list[Accounted] = []
        whole_arrays: frozenset[str] = frozenset()
        if scope.job:
            accounted, whole_arrays = await self._accounts_of(scope.job, replies)
        elif self._last:  # a single reading for another question has no use for them
            accounted = await self._accounts_of_new_endings(replies)
        if "quota" in scope.topics:
            await self._refresh_limits()
            replies.qos, replies.associations = self._limits.qos, self._limits.associations
            replies.cluster = replies.cluster or self._limits.cluster
            replies.config, replies.minutes_spent = self._limits.config, self._limits.minutes_spent
            replies.gaps += self._limits.gaps
            replies.skipped += self._limits.skipped
        snapshot = await asyncio.to_thread(
            snapshot_of, replies, self.settings, observed_at, accounted=accounted, earlier=self._last
        )
        if whole_arrays:
            snapshot = replace(snapshot, accounted_arrays=whole_arrays)
        self._last = snapshot
        free_gradually(replies, [*replies.nodes, *replies.jobs])
        free_gradually(snapshot, [*snapshot.nodes, *snapshot.waiting, *snapshot.ended])
        return snapshot

    async def past_jobs(self, wanted: int) -> list[JobRun]:
        jobs: list[Accounted] = []
        for period in _LOOKS_BACK:
            jobs = await _readable(self._read_gpu_jobs(f"now-{period}"))
            if len(jobs) >= wanted:
                break
        return [replace(job.run, name=self.settings.workload_name(job.run.name)) for job in jobs]

    async def efficiency_of(self, run: JobRun) -> Efficiency:
        if not _JOB_ID.fullmatch(run.id):
            return Efficiency()
        job = accounting.record_of(run, await _readable(self._read_by_id([run.id])))
        if job is None or (run.ended and not job.run.ended):
            raise UpstreamError(f"Slurm's accounting doesn't have all of job {run.id} yet")
        if not job.run.ended:
            job = job._replace(steps=await self._steps_so_far(job))
        return await asyncio.to_thread(job.efficiency, clock.now())

    async def _accounts_of(self, typed: str, replies: Replies) -> tuple[list[Accounted], frozenset[str]]:
        """With the ids of the arrays that are there whole. A search leaves out old tasks, and those that never ran."""
        name = typed.rpartition("/")[2].removeprefix("#")
        listed = arrays_called(name, replies.jobs)
        found = [] if listed else await self._search_accounts(name, replies)
        if _JOB_ID.fullmatch(name) and not listed:
            return found, _arrays_among(found) & {name}
        arrays = sorted({*listed, *_arrays_among(found)})
        tasks = await _if_in_time(_LIMITS_PATIENCE, self._read_by_id(arrays)) if arrays else []
        whole = _arrays_among(tasks)
        return [*(job for job in found if array_of(job.run.id) not in whole), *tasks], whole

    async def _search_accounts(self, name: str, replies: Replies) -> list[Accounted]:
        """The controller forgets a job minutes after its end, and never says who cancelled it."""
        if is_told_by_the_controller(name, replies.jobs):
            return []
        if is_pattern(name):
            matches = matcher_of(name)
            lately = await _if_in_time(_LIMITS_PATIENCE, self._read_gpu_jobs(f"now-{PATTERNS_LOOK_BACK}"))
            return [job for job in lately if matches(self.settings.workload_name(job.run.name))]
        is_id = _JOB_ID.fullmatch(name)
        reading = self._read_by_id([name]) if is_id else self._read_by_name(name, f"now-{_LATELY}")
        return await _if_in_time(_LIMITS_PATIENCE, reading)

    async def _accounts_of_new_endings(self, replies: Replies) -> list[Accounted]:
        if ids := await asyncio.to_thread(self._lookups.due, replies.jobs):
            self._lookups.add(await _if_in_time(_ENDINGS_PATIENCE, self._read_by_id(ids)))
        return self._lookups.found

    async def _read_gpu_jobs(self, start: str) -> list[Accounted]:
        """Each one's last record, without its steps."""
        raise NotImplementedError

    async def _read_by_id(self, ids: Sequence[str]) -> list[Accounted]:
        """Every run of each, with its steps."""
        raise NotImplementedError

    async def _read_by_name(self, name: str, start: str) -> list[Accounted]:
        raise NotImplementedError

    async def _steps_so_far(self, job: Accounted) -> Sequence[steps.Step]:
        """Of a job that runs. Empty, where only those that have ended could be measured."""
        return ()

    async def _read_jobs(self, replies: Replies) -> None:
        """23.02 can't list them without slurmdbd, but its nodes still say how many GPUs are held."""
        try:
            await self._read(replies, "jobs")
        except UpstreamError as error:
            if not (isinstance(error, AccountingError) or blames_accounting(str(error))):
                raise
            replies.jobs = []
            replies.gaps.append(Gap("counts", "no_jobs", (str(error),), hides_rules=True))

    async def _refresh_limits(self) -> None:
        if time.monotonic() - self._limits_read >= self._limits_ttl:
            fresh = Replies()
            await _optional(fresh, "quota", "limits", asyncio.wait_for(self._read_limits(fresh), _LIMITS_PATIENCE))
            self._limits, self._limits_read = fresh, time.monotonic()

    async def _refresh_extras(self) -> None:
        """Without them, the few answers that need them say so."""
        if time.monotonic() - self._extras_read >= self._limits_ttl:
            extras = Replies()
            with suppress(UpstreamError, ValueError):
                await self._read_extras(extras)
            self._extras, self._extras_read = extras, time.monotonic()

    async def _read_extras(self, replies: Replies) -> None:
        raise NotImplementedError

    async def _read(self, replies: Replies, what: str) -> None:
        raise NotImplementedError

    async def _read_limits(self, replies: Replies) -> None:
        raise NotImplementedError


def _arrays_among(jobs: Sequence[Accounted]) -> frozenset[str]:
    return frozenset(array for job in jobs if (array := array_of(job.run.id)))


async def _optional(replies: Replies, topic: Topic, what: str, reading: Awaitable[None]) -> None:
    try:
        await reading
    except (UpstreamError, ValueError, TimeoutError) as error:
        problem = f"can't read Slurm's {what}: {str(error) or 'no answer'}"
        replies.gaps.append(Gap(topic, "unreadable", (problem,), hides_rules=True))


async def _readable(reading: Awaitable[list[Accounted]]) -> list[Accounted]:
    try:
        return await reading
    except (ValueError, KeyError, TypeError) as error:
        raise UpstreamError(f"can't read Slurm's accounting: {error}") from None


async def _if_in_time(seconds: float, reading: Awaitable[list[Accounted]]) -> list[Accounted]:
    try:
        return await asyncio.wait_for(_readable(reading), seconds)
    except (UpstreamError, TimeoutError):
        return []


def in_pieces(replies: Replies, what: str) -> LongList | None:
    """For the lists that can be a hundred megabytes long."""
    return LongList(what, partial(replies.add_items, what)) if what in ("nodes", "jobs") else None
