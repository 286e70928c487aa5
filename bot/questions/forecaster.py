"""Keep one cluster's outlook at hand: learned hourly, and planned afresh off the event loop."""

import asyncio
import logging
import math
import sys
import time
from collections.abc import Callable, Sequence

from msgspec import msgpack

from bot.errors import UpstreamError
from bot.forecast import FEWEST_FOR_TREES, Experience, Habits, Outlook, learn, outlook_of
from bot.model.job_runs import JobRun, slimmed
from bot.model.records import Records
from bot.model.units import DAY, HOUR, MINUTE
from bot.questions.cluster import ClusterView
from bot.sources import process
from bot.sources.base import Source

log = logging.getLogger(__name__)

_MOST_JOBS_LEARNED = 4000
_LEARNED_FROM = 30 * DAY
_LEARNING_TIMEOUT = 5 * MINUTE
_WORTH_WAITING_FOR = 1  # second: where learning takes longer, a plan goes by what was learned the time before
_OUTDATED_AFTER = 15 * MINUTE
_QUICK = 0.05  # seconds: a plan that takes longer is made seldom, and no question waits for the next
_REST_FACTOR = 30  # after such a plan, rest for so many times as long as it took


class Forecaster:
    def __init__(self, cluster: str, source: Source, records: Records, clock: Callable[[], float]) -> None:
        self._cluster = cluster
        self._source = source
        self._records = records
        self._clock = clock
        self._experience = Experience()
        self._learn_again_at = -math.inf
        self._learning: asyncio.Task[None] | None = None
        self._learning_took = 0.0
        self._outlook: Outlook | None = None
        self._planning_took = 0.0
        self._planning: asyncio.Task[None] | None = None

    @property
    def outlook(self) -> Outlook | None:
        outlook = self._outlook
        return outlook if outlook and self._is_recent(outlook.made_at) else None

    @property
    def habits(self) -> Habits | None:
        return self._experience.habits if self._experience.habits.knows_run_times else None

    async def learn(self, patience: float | None) -> None:
        """Start learning if that is due, and wait for it."""
        if self._learning is None and self._clock() >= self._learn_again_at:
            self._learning = asyncio.create_task(self._learn_or_log())
        if self._learning and patience != 0:
            await asyncio.wait([self._learning], timeout=patience)

    async def refresh(self, cluster: ClusterView, patience: float | None) -> None:
        """Start a plan if one is due. Wait for it only if it is quick, or the first."""
        is_slow = self.outlook is not None and self._planning_took > _QUICK
        rest = min(_OUTDATED_AFTER / 2, _REST_FACTOR * self._planning_took) if is_slow else 0
        is_due = self.outlook is None or cluster.snapshot.observed_at > self.outlook.made_at + rest
        can_be_planned = cluster.snapshot.shows_jobs and self._is_recent(cluster.snapshot.observed_at)
        if is_due and can_be_planned and self._planning is None:
            self._planning = asyncio.create_task(self._plan(cluster))
        if self._planning and not is_slow and patience != 0:
            await asyncio.wait([self._planning], timeout=patience)

    async def close(self) -> None:
        for task in filter(None, [self._planning, self._learning]):
            task.cancel()
            await asyncio.wait([task])

    def _is_recent(self, observed_at: float) -> bool:
        return self._clock() - observed_at < _OUTDATED_AFTER

    async def _plan(self, cluster: ClusterView) -> None:
        def plan() -> tuple[Outlook, float]:
            started = time.thread_time()
            snapshot = cluster.with_drivers().snapshot  # for requests with cuda=
            outlook = outlook_of(snapshot, cluster.work.waiting_jobs.values(), self._experience)
            return outlook, time.thread_time() - started

        self._outlook = self.outlook  # an outdated one only takes memory
        try:
            await self.learn(patience=0 if self._learning_took > _WORTH_WAITING_FOR else None)
            self._outlook, self._planning_took = await asyncio.to_thread(plan)
        except Exception:
            log.exception("Forecasting for %s failed", self._cluster)
        finally:
            self._planning = None

    async def _learn_or_log(self) -> None:
        started = self._clock()
        try:
            await self._learn()
            self._learning_took = self._clock() - started
        except Exception:
            log.exception("Learning from the history of %s failed", self._cluster)
        finally:
            self._learning = None

    async def _learn(self) -> None:
        now = self._clock()
        self._learn_again_at = now + HOUR
        recorded = await asyncio.to_thread(
            self._records.job_runs, self._cluster, now - _LEARNED_FROM, _MOST_JOBS_LEARNED, slimmed
        )
        try:
            accounted = await self._source.past_jobs(_MOST_JOBS_LEARNED)
        except UpstreamError as error:
            log.info("%s: forecasts go without its accounting: %s", self._cluster, error)
            accounted = []
        jobs = _merged(recorded, accounted)
        if len(jobs) < FEWEST_FOR_TREES:
            self._experience = await asyncio.to_thread(learn, jobs)
            # With so few, each new job counts. But accounting is slow to ask.
            self._learn_again_at = now + (10 * MINUTE if accounted else MINUTE)
            return
        try:
            program = (sys.executable, "-P", "-m", "bot.forecast")
            learned = await process.run(*program, feed=msgpack.encode(jobs), timeout=_LEARNING_TIMEOUT)
            self._experience = msgpack.decode(learned, type=Experience)
        except UpstreamError as error:
            log.warning("%s: can't learn from its history: %s", self._cluster, error)


def _merged(recorded: Sequence[JobRun], accounted: Sequence[JobRun]) -> list[JobRun]:
    """The latest jobs of both. Accounting's times are the more exact."""
    known = {job.id for job in accounted}
    jobs = [*slimmed(accounted), *(job for job in recorded if job.id not in known)]
    return sorted(jobs, key=lambda job: job.submitted)[-_MOST_JOBS_LEARNED:]
