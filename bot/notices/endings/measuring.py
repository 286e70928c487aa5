"""Measure what ended jobs used, a few in each round, so that a thousand that end together load nobody."""

import asyncio
from collections.abc import Iterable

from msgspec.structs import replace

from bot.model.efficiency import Efficiency
from bot.model.job_runs import JobRun
from bot.model.units import HOUR, MINUTE
from bot.notices.endings.alerts import NEWS_FOR
from bot.sources.collector import Collector

_FEWEST_GPU_HOURS = 1  # a smaller job is measured only if someone asks
_MOST_AT_ONCE = 10
_PATIENCE = 1  # seconds. A slower measurement serves a later round
_SECOND_TRY_AFTER = 3 * MINUTE  # its accounts may come late, or telemetry be away

_Key = tuple[str, float]


class Measurer:
    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self._runs: dict[_Key, JobRun] = {}  # as last recorded, since an ending may be explained later
        self._second_tries: dict[_Key, float] = {}  # and when each is due
        self._under_way: dict[_Key, asyncio.Task[Efficiency]] = {}

    def note(self, runs: Iterable[JobRun]) -> None:
        self._runs |= {(run.id, run.submitted): run for run in runs if _is_worth_measuring(run)}

    async def measured(self, changed: Iterable[JobRun], now: float) -> list[JobRun]:
        """Takes the runs that changed in this round, and gives those that now have their efficiency."""
        self.note(changed)
        self._start_some(now)
        if self._under_way:
            await asyncio.wait(self._under_way.values(), timeout=_PATIENCE)
        done = [key for key, task in self._under_way.items() if task.done()]
        runs = [self._finish(key, now) for key in done]
        return [run for run in runs if run.efficiency]

    def _start_some(self, now: float) -> None:
        """The largest first."""
        due = [key for key in self._runs if key not in self._under_way and self._second_tries.get(key, 0) <= now]
        for key in sorted(due, key=lambda key: -_gpu_hours(self._runs[key])):
            if now - (self._runs[key].ended or 0) > NEWS_FOR:
                self._forget(key)
            elif len(self._under_way) < _MOST_AT_ONCE:
                self._under_way[key] = asyncio.create_task(self._collector.efficiency_of(self._runs[key]))

    def _finish(self, key: _Key, now: float) -> JobRun:
        """What is kept is never asked for again, so nothing is kept of a measurement that failed."""
        run, used = self._runs[key], self._under_way.pop(key).result()
        has_failed = (used.gpu_busy if self._collector.devices else used.cpu_busy) is None
        if (has_failed or used.memory_peak_mib is None) and key not in self._second_tries:
            self._second_tries[key] = now + _SECOND_TRY_AFTER
        else:
            self._forget(key)
        return run if has_failed else replace(run, efficiency=used)

    def _forget(self, key: _Key) -> None:
        del self._runs[key]
        self._second_tries.pop(key, None)


def _is_worth_measuring(run: JobRun) -> bool:
    if run.ending is None or run.ending.how == "REQUEUED":  # its record may be its next try's by then
        return False
    return run.efficiency is None and _gpu_hours(run) >= _FEWEST_GPU_HOURS


def _gpu_hours(run: JobRun) -> float:
    return run.gpus * (run.ended - run.started) / HOUR if run.started and run.ended else 0
