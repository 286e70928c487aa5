"""GPU work that waits, grouped by reason."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TypedDict

from bot.forecast.outlook import Forecast
from bot.languages import figure, mark, tr, tr_as, tr_n
from bot.model import Job, Kind
from bot.questions.cluster import ClusterView, QueuedIn, QueuedJob
from bot.questions.context import Context
from bot.questions.job_rows import JobRow, WaitingRow, job_row, waiting_row
from bot.questions.narrowing import NARROWING_OPTIONS, Narrowing, narrowing_of
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.questions.rows import ForecastRow, forecast_row
from bot.status.queue import gist_of
from bot.wording.amounts import age, as_sentence
from bot.wording.document import Document, Table
from bot.wording.forecasts import short_start
from bot.wording.jobs import amount_text, queue_text, waiting_amount, waiting_remark, whole_name
from bot.wording.reasons import in_brief


class QueueJson(TypedDict):
    waiting: list[WaitingRow]
    jobs: list[JobRow]
    forecasts: list[ForecastRow]


@dataclass(frozen=True)
class Queue(Result):
    jobs: list[QueuedJob]  # the longest waiting first
    by_reason: list[list[QueuedJob]]  # the commonest first
    clusters: Sequence[ClusterView]
    forecast_of: Callable[[ClusterView, Job], Forecast]
    narrowing: Narrowing

    def wants_forecasts(self) -> Sequence[ClusterView]:
        return [cluster for cluster in self.clusters if cluster.snapshot.waiting]

    def json(self) -> QueueJson:
        parts = [QueuedIn(cluster, queued) for cluster in self.clusters for queued in cluster.work.queue]
        parts = [row for row in parts if self.narrowing.takes_waiting(row.cluster, row.queued.job)]
        parts.sort(key=lambda row: row.queued.job.since or math.inf)
        return {
            "waiting": [waiting_row(*row) for row in parts],
            "jobs": [job_row(it.cluster, it.job) for it in self.jobs],
            "forecasts": [forecast_row(it.cluster, it.job, self.forecast_of(it.cluster, it.job)) for it in self.jobs],
        }

    def document(self, context: Context) -> Document:
        def reason_cells(group: list[QueuedJob]) -> list[str]:
            wanted: Counter[Kind] = Counter()
            for part in (part for row in group for part in row.job.waiting):
                wanted[part.shape.kind] += part.gpus_at_once
            longest = group[0]
            waited = age(longest.first.job.since, context.now)
            return [figure(_jobs_in(group)), amount_text(wanted), waited, in_brief(longest.explanation)]

        def job_cells(row: QueuedJob) -> list[str]:
            waited = age(row.first.job.since, context.now)
            starts = short_start(self.forecast_of(row.cluster, row.job), context.now)
            name = context.with_cluster(row.cluster, whole_name(row.job))
            return [waiting_amount(row.job), waited, starts, name + waiting_remark(row.job)]

        columns = [tr("GPUs"), tr_as("column", "waited"), tr_as("column", "starts"), tr("job")]
        jobs = Table(
            self.jobs, job_cells, columns, tr("Longest first"), lambda row: context.why_button(row.cluster, row.job)
        )
        reason_columns = [tr("jobs"), tr("GPUs"), tr_as("column", "longest"), tr("why")]
        reasons = Table([reason_cells(group) for group in self.by_reason], list, reason_columns)
        headline = self._narrowed_headline() if self.narrowing and _sees_the_queue(context) else _headline(context)
        return Document(headline, [reasons, jobs], [context.button(tr("Quotas"), "quota")])

    def _narrowed_headline(self) -> str:
        return self.narrowing.headline(tr_n("{n} job waits.", "{n} jobs wait.", _jobs_in(self.jobs)))


def answer(query: Query, context: Context) -> Queue:
    narrowing = narrowing_of(query, context, query.words)
    jobs = [row for cluster in context.clusters for row in cluster.queued_jobs()]
    if narrowing:
        jobs = [row for row in jobs if narrowing.takes_waiting(row.cluster, row.first.job)]
    jobs.sort(key=lambda row: row.first.job.since or math.inf)
    groups: dict[Hashable, list[QueuedJob]] = defaultdict(list)
    for row in jobs:
        groups[gist_of(row.explanation)].append(row)
    by_reason = sorted(groups.values(), key=_jobs_in, reverse=True)
    return Queue(jobs, by_reason, context.clusters, context.forecast_of_waiting, narrowing)


def _jobs_in(group: list[QueuedJob]) -> int:
    return sum(row.job.jobs_waiting for row in group)


def _sees_the_queue(context: Context) -> bool:
    return any(cluster.snapshot.shows_jobs for cluster in context.clusters)


def _headline(context: Context) -> str:
    sentences = []
    for cluster in context.clusters:
        if cluster.queue_summary:
            name = f"{cluster.name}: " if len(context.clusters) > 1 else ""
            sentences.append(name + as_sentence(queue_text(cluster.queue_summary)))
    if sentences:
        return " ".join(sentences)
    return tr("I see no GPU work waiting.") if _sees_the_queue(context) else tr("I can't see what is waiting.")


QUESTION = Question(
    verb="queue",
    answer=answer,
    options=NARROWING_OPTIONS,
    most_words=2,
    section="waits",
    examples={"queue": mark("who waits, and why")},
    topics=("counts", "queue", "quota"),
    forecasts="optional",
)
