"""Measure what ended jobs used, a few in each round, so that a thousand that end together load nobody."""

import asyncio
from collections.abc import Iterable

from msgspec.structs import replace

from bot.model.job_runs import JobRun
from bot.model.units import HOUR
from bot.notices.ending_alerts import NEWS_FOR
from bot.sources.collector import Collector

_FEWEST_GPU_HOURS = 1  # a smaller job is measured only if someone asks
_MOST_AT_ONCE = 10
_PATIENCE = 1  # seconds. A slower measurement serves a later round


class Measurer:
    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self._waiting: dict[tuple[str, float], JobRun] = {}
        self._under_way: set[asyncio.Task[JobRun]] = set()

    async def measured(self, changed: Iterable[JobRun], now: float) -> list[JobRun]:
        """Takes the runs that changed in this round, and gives those that now have their efficiency."""
        self._waiting |= {(run.id, run.submitted): run for run in changed if _is_worth_measuring(run)}
        recent = [run for run in self._waiting.values() if now - (run.ended or 0) < NEWS_FOR]
        recent.sort(key=_gpu_hours, reverse=True)
        room = _MOST_AT_ONCE - len(self._under_way)
        self._under_way |= {asyncio.create_task(self._measure(run)) for run in recent[:room]}
        self._waiting = {(run.id, run.submitted): run for run in recent[room:]}
        if not self._under_way:
            return []
        done, self._under_way = await asyncio.wait(self._under_way, timeout=_PATIENCE)
        runs = [task.result() for task in done if not task.cancelled()]
        return sorted((run for run in runs if run.efficiency), key=lambda run: run.id)

    async def _measure(self, run: JobRun) -> JobRun:
        """What is kept is never asked for again, so nothing is kept of a measurement that failed."""
        used = await self._collector.efficiency_of(run)
        telling = used.gpu_busy if self._collector.devices else used.cpu_busy
        return run if telling is None else replace(run, efficiency=used)


def _is_worth_measuring(run: JobRun) -> bool:
    if run.ending is None or run.ending.how == "REQUEUED":  # its record may be its next try's by then
        return False
    return run.efficiency is None and _gpu_hours(run) >= _FEWEST_GPU_HOURS


def _gpu_hours(run: JobRun) -> float:
    return run.gpus * (run.ended - run.started) / HOUR if run.started and run.ended else 0
