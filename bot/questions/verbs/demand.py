"""Which GPUs people waited for, how long and why, and what that suggests."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypedDict

from msgspec.structs import replace

from bot.engine.verdicts import never_fitting
from bot.forecast.runs import run_id
from bot.languages import figure, mark, tr
from bot.model.job_runs import JobRun
from bot.model.units import typed_duration
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.parsing.periods import period_in
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.questions.rows import Time, iso
from bot.status.demand import ModelDemand, Shortage, demand_of
from bot.status.queue import models_by_partition
from bot.wording.amounts import duration, gpus, job_count, listing, percent, percentages
from bot.wording.document import Document, Facts, Heading, Line, Note, Part

_USUAL_PERIOD = "30d"
_MOST_JOBS = 50_000  # of each cluster, which is all that is kept
_MOST_MODELS_SHOWN = 12
_SHORTAGES: dict[Shortage, str] = {
    "hardware": mark("{percent} for hardware"),
    "quota": mark("{percent} for quota"),
    "fragmentation": mark("{percent} for fragmentation"),
    "unknown": mark("{percent} for causes that I didn't see"),
}


class DemandRow(TypedDict):
    cluster: str
    model: str | None
    jobs: int
    median_wait: int
    worst_tenth_wait: int
    hours_with_a_queue: float
    gpu_hours_waited: dict[str, float]
    mostly_for: Shortage | None


class DemandJson(TypedDict):
    start: Time
    end: Time
    models: list[DemandRow]


@dataclass(frozen=True)
class Demand(Result):
    start: float
    end: float
    models: list[ModelDemand]  # the most waited for first
    first_job: float | None  # its end: one that still runs may be far older than our record

    def json(self) -> DemandJson:
        return {"start": iso(self.start), "end": iso(self.end), "models": [_row(model) for model in self.models]}

    def document(self, context: Context) -> Document:
        period = duration(self.end - self.start)
        if not self.models:
            none = tr("I have no history for the last {period}. It is recorded while `gpus serve` runs.", period=period)
            return Document(none)

        def name_of(model: ModelDemand) -> str:
            name = model.model or tr("Any model")
            return f"{name} ({model.cluster})" if len(context.asked_clusters) > 1 else name

        waited_for = [model for model in self.models if model.jobs_that_waited]
        shown = waited_for[:_MOST_MODELS_SHOWN]
        parts: list[Part] = [Facts([(name_of(model), _waits_text(model)) for model in shown])]
        if len(waited_for) > len(shown):
            parts.append(Note(tr("And {number} more.", number=len(waited_for) - len(shown))))
        if others := [name_of(model) for model in self.models if not model.jobs_that_waited]:
            parts.append(Note(tr("Nobody waited for {models}.", models=listing(others, 6))))
        if self.first_job and self.first_job - self.start > (self.end - self.start) / 10:
            parts.append(
                Note(tr("My record of jobs goes back {duration}.", duration=duration(self.end - self.first_job)))
            )
        suggestions = [Line(f"• {_suggestion(model, name_of(model))}") for model in shown if model.suggestion]
        parts += [Heading(tr("What that suggests")), *(suggestions or [Line(tr("Nothing: few jobs waited long."))])]
        most = self.models[0]
        if not most.jobs_that_waited:
            return Document(tr("No job that I know of had to wait in the last {period}.", period=period), parts)
        return Document(
            tr("In the last {period}, people waited most for {model}.", period=period, model=name_of(most)), parts
        )


def answer(query: Query, context: Context) -> Demand:
    start = context.now - period_in(query.words, _USUAL_PERIOD)
    views = {cluster.name: cluster for cluster in context.clusters}
    models, ends = [], []
    for name in context.asked_clusters:
        runs = context.records.job_runs(name, start, _MOST_JOBS)
        if cluster := views.get(name):
            runs = [*_that_could_start(cluster, runs), *_only_in_accounting(context, cluster, runs)]
        models += demand_of(name, runs, start, context.now)
        ends += [run.ended or context.now for run in runs]
    models.sort(key=lambda model: (-sum(model.gpu_hours_waited.values()), -model.jobs))
    return Demand(start, context.now, models, min(ends, default=None))


def _that_could_start(cluster: ClusterView, runs: list[JobRun]) -> list[JobRun]:
    """One mistaken job that waits for weeks would outweigh all the others."""
    unstarted = {run.id for run in runs if not run.started and not run.ended}
    waiting = [job for job in cluster.work.waiting_jobs.values() if run_id(job) in unstarted]
    hopeless = {run_id(job) for job in never_fitting(cluster.snapshot, waiting)}
    return [run for run in runs if run.started or run.id not in hopeless]


def _only_in_accounting(context: Context, cluster: ClusterView, recorded: list[JobRun]) -> Iterator[JobRun]:
    """It doesn't say which model a job waited for, but its partition may."""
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
        "{jobs}. Median wait {median}, worst tenth {worst} or more. A queue for {hours} h: {causes}.",
        jobs=job_count(model.jobs),
        median=duration(model.median_wait),
        worst=duration(model.worst_tenth_wait),
        hours=figure(model.hours_with_a_queue, 0 if model.hours_with_a_queue >= 10 else 1),
        causes=listing([tr(_SHORTAGES[shortage], percent=percent(share)) for share, shortage in shares if share], 4),
    )


def _suggestion(model: ModelDemand, name: str) -> str:
    match model.suggestion:
        case "hardware":
            short = gpus(model.mean_gpus_short)
            return tr(
                "More of {model}: while there was a queue, it was {gpus} short on average.", model=name, gpus=short
            )
        case "quota":
            return tr("A raised quota of {model} for {teams}.", model=name, teams=listing(model.teams_on_quota))
        case "fragmentation":
            return tr("Tighter packing of {model}: enough were free, but not together.", model=name)
    return tr("People waited long for {model}, but mostly before I could see why.", model=name)


def _row(model: ModelDemand) -> DemandRow:
    return {
        "cluster": model.cluster,
        "model": model.model or None,
        "jobs": model.jobs,
        "median_wait": round(model.median_wait),
        "worst_tenth_wait": round(model.worst_tenth_wait),
        "hours_with_a_queue": round(model.hours_with_a_queue, 1),
        "gpu_hours_waited": {shortage: round(hours, 1) for shortage, hours in model.gpu_hours_waited.items()},
        "mostly_for": model.suggestion,
    }


QUESTION = Question(
    verb="demand",
    answer=answer,
    most_words=None,
    canonical=lambda query, context: query.but(words=(typed_duration(period_in(query.words, _USUAL_PERIOD)),)),
    section="admins",
    examples={"demand 30d": mark("which GPUs people waited for, and why")},
    topics=("counts", "queue"),
    history="optional",
    reads_accounts=True,
)
