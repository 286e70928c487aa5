"""GPU work that waits, grouped by reason."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

from bot.forecast import Forecast
from bot.languages import figure, mark, tr, tr_as, tr_n
from bot.model import Job, Kind
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.forecast_rows import ForecastRow, forecast_row
from bot.questions.job_rows import JobRow, QueuedJob, WaitingRow
from bot.questions.narrowing import NARROWING_OPTIONS, Narrowing, narrowing_of
from bot.questions.published import published
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.wording.amounts import age, as_sentence
from bot.wording.document import Document, Note, Table
from bot.wording.forecasts import short_start
from bot.wording.jobs import amount_text, explanation_text, queue_text, waiting_amount, waiting_remark, whole_name


@dataclass(frozen=True)
class WaitingJobs(Result):
    """What `queue` and `me` both say of jobs that wait."""

    queued: list[QueuedJob]  # the longest waiting first
    forecast_of: Callable[[ClusterView, Job], Forecast]

    @published
    def waiting(self) -> list[WaitingRow]:
        rows = [WaitingRow.of(it, part) for it in self.queued for part in it.job.waiting if part.gpus]
        return sorted(rows, key=lambda row: row.since or math.inf)

    @published
    def forecasts(self) -> list[ForecastRow]:
        return [forecast_row(cluster, job, self.forecast_of(cluster, job)) for cluster, job, _ in self.queued]

    def wants_forecasts(self) -> Sequence[ClusterView]:
        return list(dict.fromkeys(row.cluster for row in self.queued))

    def waiting_table(
        self, context: Context, title: str, last_column: str, last_cell: Callable[[QueuedJob], str]
    ) -> Table[QueuedJob]:
        def cells(row: QueuedJob) -> list[str]:
            cluster, job, explanation = row
            if explanation.is_final:
                starts = tr_as("starts", "never")
            else:
                starts = short_start(self.forecast_of(cluster, job), context.now)
            return [waiting_amount(job), age(job.since, context.now), starts, last_cell(row) + waiting_remark(job)]

        columns = [tr("GPUs"), tr_as("column", "waited"), tr_as("column", "starts in"), last_column]
        table = Table(self.queued, cells, columns, title, lambda row: context.why_button(row.cluster, row.job))
        return table.with_brief(2, 3)

    def unchecked_note(self) -> Note | None:
        jobs = jobs_in(row for row in self.queued if not row.explanation.is_checked)
        if not jobs:
            return None
        return Note(
            tr_n(
                "For {n} job this is only the scheduler's reason. {command} may say more.",
                "For {n} jobs this is only the scheduler's reason. {command} may say more.",
                jobs,
                command="`why JOB`",
            )
        )


@dataclass(frozen=True)
class Queue(WaitingJobs):
    narrowing: Narrowing

    @published
    def jobs(self) -> list[JobRow]:
        return [JobRow.of(cluster, job) for cluster, job, _ in self.queued]

    def document(self, context: Context) -> Document:
        def name(row: QueuedJob) -> str:
            return context.with_cluster(row.cluster, whole_name(row.job))

        if self.narrowing and _sees_the_queue(context):
            headline = self.narrowing.headline(tr_n("{n} job waits.", "{n} jobs wait.", jobs_in(self.queued)))
        else:
            headline = _headline(context)
        jobs = self.waiting_table(context, tr("Longest wait first"), tr("job"), name)
        actions = [context.button(tr("Quotas"), "quota")]
        return Document(headline, [self._reasons_table(), self.unchecked_note(), jobs], actions)

    def _reasons_table(self) -> Table[list[QueuedJob]]:
        def cells(group: list[QueuedJob]) -> list[str]:
            wanted: Counter[Kind] = Counter()
            for part in (part for row in group for part in row.job.waiting):
                wanted[part.shape.kind] += part.gpus_at_once
            return [figure(jobs_in(group)), amount_text(wanted), explanation_text(group[0].explanation)]

        groups: dict[Hashable, list[QueuedJob]] = defaultdict(list)
        for row in self.queued:
            groups[row.explanation.gist, row.explanation.is_final].append(row)
        commonest_first = sorted(groups.values(), key=jobs_in, reverse=True)
        return Table(commonest_first, cells, [tr("jobs"), tr("GPUs"), tr("why")])


def answer(query: Query, context: Context) -> Queue:
    narrowing = narrowing_of(query, context, query.words)
    queued = queued_jobs(context.clusters, narrowing.takes_waiting)
    return Queue(queued, context.forecast_of_waiting, narrowing)


def queued_jobs(clusters: Iterable[ClusterView], is_wanted: Callable[[ClusterView, Job], bool]) -> list[QueuedJob]:
    """The wanted jobs that wait, each with why. The longest waiting come first."""
    queued = []
    for cluster in clusters:
        jobs = [job for job in cluster.work.waiting_jobs.values() if is_wanted(cluster, job)]
        queued += [QueuedJob(cluster, job, explanation) for job, explanation in cluster.work.queue(jobs)]
    return sorted(queued, key=lambda row: row.job.since or math.inf)


def jobs_in(group: Iterable[QueuedJob]) -> int:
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
    takes="words",
    most_words=2,
    examples={"queue": mark("who waits, and why")},
    reads=("counts", "queue", "quota", "forecasts"),
)
