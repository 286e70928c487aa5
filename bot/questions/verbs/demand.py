"""Which GPUs people waited for, how long and why, and what that suggests."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from bot.languages import figure, mark, tr
from bot.model import Job
from bot.model.job_runs import NOT_FOR_ROOM, JobRun, run_id, slimmed
from bot.model.units import HOUR, MINUTE, typed_duration
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.parsing.periods import period_in
from bot.questions.published import Published, Timestamp, published
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.status.demand import ModelDemand, Shortage, demand_of, models_by_partition, waiting_now
from bot.wording import pictures
from bot.wording.amounts import age, duration, gpus, job_count, listing, percent, percentages
from bot.wording.document import Chart, Document, Facts, Heading, Line, Note, Part, Table
from bot.wording.waits import shortage_name

_USUAL_PERIOD = "30d"
_MOST_JOBS = 50_000  # of each cluster, which is all that is kept
_MOST_MODELS_SHOWN = 12


class DemandRow(Struct):
    cluster: str
    model: str | None
    jobs: int
    median_wait: int
    worst_tenth_wait: int
    hours_with_a_queue: float
    gpu_hours_waited: dict[str, float]
    mostly_for: Shortage | None

    @classmethod
    def of(cls, model: ModelDemand) -> Self:
        return cls(
            cluster=model.cluster,
            model=model.model or None,
            jobs=model.jobs,
            median_wait=round(model.median_wait),
            worst_tenth_wait=round(model.worst_tenth_wait),
            hours_with_a_queue=round(model.hours_with_a_queue, 1),
            gpu_hours_waited={shortage: round(hours, 1) for shortage, hours in model.gpu_hours_waited.items()},
            mostly_for=model.suggestion,
        )


@dataclass(frozen=True)
class Demand(Result):
    start: Published[Timestamp]
    end: Published[Timestamp]
    by_model: list[ModelDemand]  # the most waited for first
    first_job: float | None  # when the first job ended; one that still runs may have begun long before our record
    # They wait now, but no GPU that came free would start them.
    hopeless: list[Job]
    held: list[Job]

    @published
    def models(self) -> list[DemandRow]:
        return [DemandRow.of(model) for model in self.by_model]

    def document(self, context: Context) -> Document:
        period = duration(self.end - self._covered_from())
        if not self.by_model:
            none = tr("I have no history for the last {period}. It is recorded while `gpus serve` runs.", period=period)
            return Document(none, list(self._left_out(context)))

        def name_of(model: ModelDemand) -> str:
            name = model.model or tr("Any model")
            return f"{name} ({model.cluster})" if len(context.asked_clusters) > 1 else name

        waited_for = [model for model in self.by_model if model.jobs_that_waited]
        shown = waited_for[:_MOST_MODELS_SHOWN]
        notes = list(self._left_out(context))
        if others := [name_of(model) for model in self.by_model if not model.jobs_that_waited]:
            notes.insert(0, Note(tr("Nobody waited for {models}.", models=listing(others, 6))))
        record = self._short_record()
        if not waited_for:
            nobody = tr("No job that I know of had to wait in the last {period}.", period=period)
            return Document(nobody, [*notes, record])

        def cells(model: ModelDemand) -> list[str]:
            return [name_of(model), _wait(model.median_wait), _wait(model.worst_tenth_wait)]

        # Translators: the heads of two columns: the median wait, and the wait that one job in ten reached.
        table = Table(waited_for, cells, [tr("model"), tr("usual wait"), tr("long wait")])
        legend = Note(tr("Half of the jobs had the usual wait or less. One in ten had the long wait or more."))
        suggestions = [Line(f"• {text}") for text in _suggestions({name_of(model): model for model in shown})]
        advice = suggestions or [Line(tr("Nothing: few jobs waited long."))]
        parts: list[Part | None] = [table, legend, Heading(tr("What would help")), *advice, record]
        causes = [(name_of(model), _waits_text(model)) for model in shown]
        bars = [(name_of(model), model.gpu_hours_waited) for model in shown]
        chart = Chart(tr("Why jobs waited"), " ".join(map(": ".join, causes)), partial(pictures.of_demand, bars))
        headline = tr("In the last {period}, people waited most for {model}.", period=period, model=name_of(shown[0]))
        return Document(headline, parts, chart=chart, details=[Facts(causes), *notes])

    def _covered_from(self) -> float:
        """The start that was asked for, unless the record begins well after it."""
        if not self.first_job or self.first_job - self.start <= (self.end - self.start) / 10:
            return self.start
        return max(self.start, min(self.first_job, self.end - HOUR))  # a new record isn't "the last 0 s"

    def _short_record(self) -> Note | None:
        if not self.first_job or self._covered_from() == self.start:
            return None
        return Note(tr("My record of jobs goes back {duration}.", duration=duration(self.end - self.first_job)))

    def _left_out(self, context: Context) -> Iterator[Note]:
        def named(jobs: Sequence[Job]) -> str:
            longest_first = sorted(jobs, key=lambda job: job.since or math.inf)
            return listing([f"{job.label} ({age(job.since, context.now)})" for job in longest_first])

        if self.hopeless:
            yield Note(tr("Left out, since no node could ever take such a job: {jobs}.", jobs=named(self.hopeless)))
        if self.held:
            yield Note(tr("Left out while held back, or waiting for another job: {jobs}.", jobs=named(self.held)))


def answer(query: Query, context: Context) -> Demand:
    start = context.now - period_in(query.words, _USUAL_PERIOD)
    views = {cluster.name: cluster for cluster in context.clusters}
    models, ends, hopeless, held = [], [], [], []
    for name in context.asked_clusters:
        runs = context.records.job_runs(name, start, _MOST_JOBS, slimmed)
        if cluster := views.get(name):
            runs += _only_in_accounting(context, cluster, list(runs))
            # One mistaken job that waits for weeks would outweigh all the others.
            without_hardware = cluster.work.without_hardware
            runs = _with_the_queue(cluster, runs, without_hardware, context.now) if runs else []
            hopeless += without_hardware
            held += [job for job in cluster.work.waiting_jobs.values() if _is_held(job)]
        models += demand_of(name, runs, start, context.now)
        ends += [run.ended or context.now for run in runs]
    models.sort(key=lambda model: (-sum(model.gpu_hours_waited.values()), -model.jobs))
    return Demand(Timestamp(start), Timestamp(context.now), models, min(ends, default=None), hopeless, held)


def _is_held(job: Job) -> bool:
    return job.wait is not None and job.wait.cause in NOT_FOR_ROOM


def _with_the_queue(cluster: ClusterView, runs: list[JobRun], left_out: Sequence[Job], now: float) -> list[JobRun]:
    """The record lacks the latest jobs, and the tasks and replicas that wait beside others that run."""
    recorded = {run.id for run in runs if not run.started and not run.ended}
    unrecorded = [job for job in cluster.work.waiting_jobs.values() if run_id(job) not in recorded]
    runs = runs + [waiting_now(cluster.snapshot, job, now) for job in unrecorded]
    ids = {run_id(part) for job in left_out for part in job.waiting}
    return [run for run in runs if run.started or run.id not in ids]


def _only_in_accounting(context: Context, cluster: ClusterView, recorded: list[JobRun]) -> Iterator[JobRun]:
    """The jobs that we didn't record. Accounting doesn't say which model one waited for, but its partition may."""
    accounts = context.accounts.get(cluster.name)
    known = {run.id for run in recorded}
    for run in accounts.runs if accounts else ():
        if run.id not in known and run.started:
            models = models_by_partition(cluster.snapshot).get(run.line, ())
            yield replace(run, model=run.model or next(iter(models))) if len(models) == 1 else run


def _waits_text(model: ModelDemand) -> str:
    waited = {shortage: hours for shortage, hours in model.gpu_hours_waited.items() if hours}
    shares = sorted(zip(percentages(list(waited.values())), waited, strict=True), reverse=True) if waited else []
    return tr(
        "{jobs}, with a queue for {hours} h. Why they waited: {causes}.",
        jobs=job_count(model.jobs),
        hours=figure(model.hours_with_a_queue, 0 if model.hours_with_a_queue >= 10 else 1),
        causes=listing([f"{shortage_name(shortage)} ({percent(share)})" for share, shortage in shares if share], 4),
    )


def _wait(seconds: float) -> str:
    """Minutes mean nothing beside hours of waiting."""
    rounded = round(seconds / HOUR) * HOUR if seconds > HOUR else round(seconds / MINUTE) * MINUTE
    return duration(rounded) if rounded else "0"


def _suggestions(models: Mapping[str, ModelDemand]) -> Iterator[str]:
    if scattered := [name for name, model in models.items() if model.suggestion == "fragmentation"]:
        names = listing(scattered, len(scattered))
        yield tr("Put small jobs on the same nodes. Enough of {models} were free, but not together.", models=names)
    for name, model in models.items():
        match model.suggestion:
            case "hardware":
                short = gpus(model.mean_gpus_short)
                yield tr("More of {model}: the queue needed about {gpus} more.", model=name, gpus=short)
            case "quota":
                yield tr("A higher quota of {model} for {teams}.", model=name, teams=listing(model.teams_on_quota))
            case "unknown":
                yield tr("People waited long for {model}, but mostly before I could see why.", model=name)


QUESTION = Question(
    verb="demand",
    answer=answer,
    takes="words",
    canonical=lambda query, context: query.but(words=(typed_duration(period_in(query.words, _USUAL_PERIOD)),)),
    examples={"demand 30d": mark("which GPUs people waited for, and why")},
    flags=("--chart",),
    reads=("counts", "queue", "history", "accounts"),
)
