"""What one cluster's jobs used: measured when someone wants to know, a few at a time, and kept."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from bot.errors import UpstreamError
from bot.model.efficiency import Efficiency
from bot.model.job_runs import JobRun
from bot.model.units import HOUR, MINUTE

log = logging.getLogger(__name__)

Measure = Callable[[JobRun], Awaitable[Efficiency]]
_Key = tuple[str, float | None, float | None]  # an id comes again with a namesake, or after a requeue

_MOST_KEPT = 2000
_AT_ONCE, _UNASKED_AT_ONCE = 4, 2  # so that a question always finds a turn free
_DEADLINE = 20
_FRESH_FOR = MINUTE  # the figures of a running job, and a failure to get any
_OUTDATED_AFTER = 10 * MINUTE
_SETTLES_IN = 2 * MINUTE  # after a job's end, its last samples and its accounts may still be on their way


class _Measured(NamedTuple):
    efficiency: Efficiency
    renew_at: float


class KnownEfficiencies(NamedTuple):
    """Those at hand at one moment. It never changes, so any thread may read it."""

    by_run: Mapping[_Key, _Measured] = {}

    def of(self, run: JobRun, now: float) -> Efficiency:
        found = run.efficiency or self._measured(run, now)
        if run.started is None:
            return found
        hours = max(0, (run.ended or now) - run.started) / HOUR
        return found.filled_from(Efficiency(gpu_hours=run.gpus * hours))

    def _measured(self, run: JobRun, now: float) -> Efficiency:
        measured = self.by_run.get(_key_of(run))
        if measured is None or (run.ended is None and now > measured.renew_at + _OUTDATED_AFTER):
            return Efficiency()
        return measured.efficiency


class Efficiencies:
    def __init__(self, cluster: str, measures: Sequence[Measure], clock: Callable[[], float]) -> None:
        """Where several `measures` have a figure, the first counts."""
        self.known = KnownEfficiencies()
        self._cluster, self._measures, self._clock = cluster, measures, clock
        self._in_flight: dict[_Key, asyncio.Task[None]] = {}
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._unasked_turns = asyncio.Semaphore(_UNASKED_AT_ONCE)

    async def refresh(self, run: JobRun, patience: float | None) -> None:
        """For a question: start measuring it if that is due, and wait for it: to the end if `patience` is None."""
        if not self._is_due(run):
            return
        key = _key_of(run)
        if key not in self._in_flight:
            self._in_flight[key] = asyncio.create_task(self._measure(run))
        await asyncio.wait([self._in_flight[key]], timeout=patience)  # never cancels the shared task

    async def in_turn(self, run: JobRun) -> Efficiency:
        """For what nobody waits for. However many come at once, they leave room for questions."""
        if self._is_due(run):
            async with self._unasked_turns:
                await self.refresh(run, None)
        return self.known.of(run, self._clock())

    async def close(self) -> None:
        tasks = list(self._in_flight.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _is_due(self, run: JobRun) -> bool:
        if run.started is None or run.efficiency:
            return False
        measured = self.known.by_run.get(_key_of(run))
        return measured is None or self._clock() >= measured.renew_at

    async def _measure(self, run: JobRun) -> None:
        try:
            async with self._turns:
                parts = await asyncio.gather(*(self._attempt(measure, run) for measure in self._measures))
        finally:
            del self._in_flight[_key_of(run)]
        efficiency = Efficiency()
        for part in filter(None, parts):
            efficiency = efficiency.filled_from(part)
        now = self._clock()
        if run.ended is not None and (earlier := self.known.by_run.get(_key_of(run))):
            efficiency = efficiency.filled_from(earlier.efficiency)
        is_final = None not in parts and run.ended is not None and now - run.ended >= _SETTLES_IN
        self._keep(run, _Measured(efficiency, math.inf if is_final else now + _FRESH_FOR))

    async def _attempt(self, measure: Measure, run: JobRun) -> Efficiency | None:
        try:
            async with asyncio.timeout(_DEADLINE):
                return await measure(run)
        except (TimeoutError, UpstreamError) as failure:
            log.info("%s: can't measure job %s: %s", self._cluster, run.id, str(failure) or "no answer")
        except Exception:
            log.info("%s: measuring job %s failed unexpectedly", self._cluster, run.id, exc_info=True)
        return None

    def _keep(self, run: JobRun, measured: _Measured) -> None:
        earlier = self.known.by_run
        kept = dict(islice(earlier.items(), 1, None)) if len(earlier) >= _MOST_KEPT else dict(earlier)
        kept[_key_of(run)] = measured
        self.known = KnownEfficiencies(kept)


def _key_of(run: JobRun) -> _Key:
    return run.id, run.started, run.ended
