"""When a job should start, on what grounds, and what would make that sooner."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import asdict

from bot.engine import Placement, find_placement
from bot.errors import InputError
from bot.forecast import WAITS_FOR_ROOM, Basis, Forecast
from bot.languages import mark, tr, tr_n
from bot.model import Job, Role, Shape
from bot.model.job_names import is_pattern
from bot.model.reasons import (
    BEST_FIRST,
    MayGrow,
    NodeComing,
    NoSuchGpus,
    OverQuota,
    Reason,
    RunsIntoReservation,
    SetAside,
)
from bot.questions.advice import Advice, advice_for, forecast_of_request
from bot.questions.caveats import unknown_options, until_reservations
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.find_jobs import JobIn, jobs_called
from bot.questions.forecast_rows import ForecastRow, forecast_row
from bot.questions.headlines import verdict_headline
from bot.questions.parsing.canonical import as_a_request, plainly
from bot.questions.parsing.job_words import JOB_OPTIONS, with_job
from bot.questions.parsing.typed_names import as_submitted_by, find_model
from bot.questions.published import Timestamp, published
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.questions.search import Cause, Judged, Search, search
from bot.questions.sweeps import Sweep, TasksRow, sweep_of
from bot.questions.verbs import why
from bot.questions.whole_sweeps import Family, WholeSweep, about_sweep_or_job
from bot.wording.amounts import as_sentence, listing
from bot.wording.brevity import with_what_fits
from bot.wording.document import Action, Document, Line, Moment, Part, Text, Tone, tr_spans
from bot.wording.forecasts import basis_text, fair_share_text, grounds_text, in_the_way_text, no_time_text, start_text
from bot.wording.jobs import job_number, job_text, some_start_text
from bot.wording.reasons import in_brief, in_full

_TONES: dict[str, Tone] = {"now": "yes", "never": "no", "none": "warning", "held": "warning"}
_MOST_GPUS_ON_A_NODE = 100  # a larger number alone is a job's id


class ProspectRow(ForecastRow):
    jobs_ahead: int
    waits_for: list[str]
    scheduler_estimate: Timestamp | None
    cause: Cause | None


class SoonerRow(Struct):
    cluster: ClusterView
    change: str
    command: str | None
    update: str | None
    time_limit: float | None
    likely: Timestamp | None
    by: Timestamp | None
    basis: Basis


class Prospect(NamedTuple):
    """A job on one cluster."""

    judged: Judged
    forecast: Forecast

    @property
    def obstacle(self) -> Reason | None:
        """What the answer must name. With a time, that is only what the jobs that it waits for don't explain."""
        cluster, job, judgement = self.judged
        causes = judgement.causes
        if self.forecast.basis == "never":
            return causes[0] if causes else None
        if self.forecast.basis == "held" and job.wait:
            return job.wait.reason
        for cause in causes:
            if isinstance(cause, NodeComing | MayGrow | SetAside):
                return cause
            if isinstance(cause, OverQuota) and not job.wait:  # of a waiting job, the scheduler says so itself
                return cause
            if isinstance(cause, RunsIntoReservation) and cause.reservation and not self.forecast.awaited:
                return cause
        if self.forecast.likely:
            return None
        return cluster.work.status_of_part(job).explanation.reason if job.wait else causes[0]


@dataclass(frozen=True)
class When(Result):
    query: Query
    prospects: list[Prospect]  # the soonest first
    advice: Advice  # on the first prospect
    found: Search | None = None  # for a request
    free_elsewhere: Sequence[tuple[ClusterView, Placement]] = ()  # for a job that waits, like the next
    namesakes: Sequence[JobIn] = ()
    sweep: Sweep | None = None

    def wants_forecasts(self) -> Sequence[ClusterView]:
        basis = self.prospects[0].forecast.basis
        is_settled = basis == "never" or (basis == "now" and not self.sweep)
        return [] if is_settled else [prospect.judged.cluster for prospect in self.prospects]

    @published
    def forecasts(self) -> list[ProspectRow]:
        return [_prospect_row(prospect) for prospect in self.prospects]

    @published
    def tasks(self) -> TasksRow | None:
        return self.sweep.row() if self.sweep else None

    @published
    def sooner(self) -> list[SoonerRow]:
        advice, rows = self.advice, []
        for remedy, forecast, query in (*advice.at_once, *advice.sooner):
            row = SoonerRow(
                cluster=advice.cluster,
                change=remedy.change,
                command=str(query.but(verb="when")) if query else None,
                update=advice.update_for(remedy),
                time_limit=remedy.job.seconds,
                likely=Timestamp.of(forecast.likely),
                by=Timestamp.of(forecast.by),
                basis=forecast.basis,
            )
            rows.append(row)
        return rows

    def document(self, context: Context) -> Document:
        best, *others = self.prospects
        placement = best.forecast.placement
        headline, actions = _headline(context, best), self._buttons(context, best)
        tone = "waiting" if _awaits_a_new_node(best) else _TONES.get(best.forecast.basis, "waiting")
        parts: list[Part] = [
            *(self.sweep.lines() if self.sweep else ()),
            *unknown_options(best.judged.job),
            *(until_reservations(placement.offers) if placement and best.forecast.basis == "now" else ()),
            why.namesakes_table(context, self.namesakes),
        ]
        if self.found and self.found.verdict == "unknown":
            maybe = verdict_headline(context, self.found)
            if best.forecast.likely is None:
                headline, actions, tone = maybe, [], "warning"
            else:
                parts.insert(0, Line(maybe))

        causes = list(_causes(best))
        remedy = list(self.advice.lines(with_sooner=True))
        elsewhere = [_would_start_on(cluster, placement) for cluster, placement in self.free_elsewhere]
        if not remedy:
            remedy, elsewhere = [*elsewhere[:1]], elsewhere[1:]
        details = [*self.advice.details(with_sooner=True), *elsewhere, *_on_other_clusters(context, others)]
        details += [*causes[1:], *_grounds(best)]
        return with_what_fits(Document(headline, parts, actions, tone, details=details), causes[:1], remedy)

    def _buttons(self, context: Context, prospect: Prospect) -> list[Action]:
        (cluster, job, _), forecast = prospect
        if forecast.basis == "never" and job.shape.is_typed and not job.wait:
            return [context.button(tr("What would fit?"), f"free {self.query.subject}")]
        if forecast.basis in ("now", "never"):
            return []
        if job.wait:
            watch = context.button(tr("Tell me when it starts"), f"watch job {job.id or job.label}", cluster)
            return [watch, context.why_button(cluster, job)]
        if not job.shape.is_typed:
            return []
        watch = context.button(tr("Tell me when it fits"), f"watch {self.query.subject or 1}")
        return [watch, context.button(tr("Snippet"), f"snippet {self.query.subject}", cluster)]


def answer(query: Query, context: Context) -> When | why.Why | WholeSweep | Family:
    if query.is_about_a_file:
        return _about_a_request(query, context)
    if not query.words and not query.options:
        # Translators: after "Try:", when is a command.
        raise InputError(tr("When would what start? Try: when JOB, or when 8 h100 time=4h"))
    name = " ".join(query.words)
    if not query.options and ((found := jobs_called(context, name)) or is_pattern(name)):
        return about_sweep_or_job(context, name, found, partial(_about_one_job, query), leads_with_the_wait=True)
    if not _can_only_be_a_name(query, context):
        return _about_a_request(query if query.job else with_job(query), context)
    if query.options and jobs_called(context, name):
        command = f"when {name}"
        raise InputError(
            tr(
                "{name} is a job, so ask {command} alone: that also lists what would start it sooner.",
                name=name,
                command=command,
            )
        )
    return why.answer(query, context)  # it has ended, or is unknown


def _about_one_job(query: Query, context: Context, name: str, found: list[JobIn]) -> When | why.Why:
    result = why.about_one_job(context, name, found)
    return _about_a_job(query, context, result) if isinstance(result, why.Waits) else result


def _can_only_be_a_name(query: Query, context: Context) -> bool:
    if len(query.words) != 1:
        return False
    if query.job is None:
        return True
    shape = query.job.shape
    is_an_id = shape.gpus > _MOST_GPUS_ON_A_NODE and not shape.model
    return bool(is_an_id or (shape.model and not find_model(context.clusters, shape.model)))


def _about_a_job(query: Query, context: Context, waits: why.Waits) -> When:
    advice = waits.advice
    cluster, job, forecast = advice.cluster, advice.job, advice.forecast or Forecast("never")
    can_move = job.wait and job.wait.cause in WAITS_FOR_ROOM and forecast.basis != "never"
    elsewhere = list(_free_elsewhere(context, cluster, job)) if can_move else []
    prospect = Prospect(Judged(cluster, job, advice.judgement), forecast)
    sweep = sweep_of(context, cluster, cluster.work.jobs.get(job.key, job))
    return When(query, [prospect], advice, free_elsewhere=elsewhere, namesakes=waits.namesakes, sweep=sweep)


def _about_a_request(query: Query, context: Context) -> When:
    found = search(query, context)
    prospects = [Prospect(judged, forecast_of_request(context, judged)) for judged in found.best_first]
    prospects.sort(key=_soonest_first)
    advice = advice_for(context, found.job, *prospects[0])
    return When(query, prospects, advice, found, sweep=sweep_of(context, *prospects[0].judged))


def _soonest_first(prospect: Prospect) -> tuple[int, float, bool]:
    """That a cluster has no such GPUs is the least telling of all answers."""
    verdict = BEST_FIRST.index(prospect.judged.judgement.verdict)
    return verdict, prospect.forecast.likely or math.inf, isinstance(prospect.obstacle, NoSuchGpus)


def _free_elsewhere(context: Context, own: ClusterView, job: Job) -> Iterator[tuple[ClusterView, Placement]]:
    if len(job.roles) > 1:
        return
    shape = job.shape
    alike = Shape(shape.gpus, shape.kind, amounts=shape.amounts)
    request = Job((Role(alike, job.members),), spread="own nodes of one model", seconds=job.seconds, user=job.user)
    for cluster in context.clusters:
        if cluster is own:
            continue
        placement = find_placement(cluster.snapshot, as_submitted_by(context.asker, cluster, request))
        if placement and placement.is_sure:
            yield cluster, placement


def _awaits_a_new_node(prospect: Prospect) -> bool:
    if prospect.forecast.no_time_because == "stopped":  # jobs that end may make room too
        return False
    return prospect.forecast.basis == "none" and isinstance(prospect.obstacle, NodeComing | MayGrow)


def _headline(context: Context, prospect: Prospect) -> Text:
    (cluster, job, _), forecast = prospect
    name = job.label if job.wait else job_text(job)
    number = 1 if job.wait else job_number(job)
    match forecast.basis:
        case "now":
            nodes = listing(forecast.placement.nodes if forecast.placement else [], 4)
            if forecast.placement and forecast.placement.members < job.members:
                return as_sentence(some_start_text(job, forecast.placement.members, nodes))
            return tr_n(
                "{job} would start now, on {nodes}.",
                "{job} would start now, on {nodes}.",
                number,
                job=name,
                nodes=context.with_cluster(cluster, nodes),
            )
        case "never" if not job.gpus and job.written_for and job.stopped_by:  # its file can't even say how many
            return as_sentence(in_full(job.stopped_by[0]))
        case "never":
            return _because(tr_n("{job} can never start", "{job} can never start", number, job=name), prospect.obstacle)
        case "none" if _awaits_a_new_node(prospect):
            # Translators: {job} may be singular or plural, as in "train-42" or "8 H100s".
            return _because(tr("{job} should start once a new node is up", job=name), prospect.obstacle)
        case "none" | "held":
            return _because(tr("I can't say when {job} will start", job=name), prospect.obstacle)
    start = start_text(forecast, context.now)
    if len(context.clusters) > 1 and not job.wait:
        return tr_spans("{job} should start on {cluster} {when}.", job=name, cluster=cluster.name, when=start)
    # Translators: {job} may be singular or plural, as in "train-42" or "8 H100s".
    return tr_spans("{job} should start {when}.", job=name, when=start)


def _causes(prospect: Prospect) -> Iterator[Line]:
    """Why it isn't sooner, the most telling first."""
    (_, job, judgement), forecast = prospect
    if forecast.likely and (obstacle := prospect.obstacle):
        yield Line(as_sentence(in_full(obstacle)))
    if forecast.no_time_because == "room left unused" and judgement.verdict != "fits":
        yield Line(as_sentence(in_full(judgement.causes[0])))  # a plan goes by fewer rules than a verdict
    elif forecast.basis == "none" and not _awaits_a_new_node(prospect) and (no_time := no_time_text(forecast)):
        yield Line(no_time)
    if forecast.likely and job.wait and job.wait.cause not in ("resources", "priority"):
        names_the_job = job.wait.cause == "dependency" and forecast.awaited and not forecast.ahead.jobs
        if not names_the_job:
            yield Line(tr("It waits: {reason}.", reason=in_brief(job.wait.reason)))
    if in_the_way := in_the_way_text(forecast):
        yield Line(in_the_way)


def _on_other_clusters(context: Context, prospects: Sequence[Prospect]) -> Iterator[Line]:
    for judged, forecast in prospects:
        if start := start_text(forecast, context.now):
            yield Line(tr_spans("It should start on {cluster} {when}.", cluster=judged.cluster.name, when=start))


def _grounds(prospect: Prospect) -> Iterator[Part]:
    (cluster, job, _), forecast = prospect
    if grounds := grounds_text(forecast):
        yield Line(grounds)
    if basis := basis_text(forecast):
        yield Line(basis)
    if job.wait is None:
        return
    fair_share = cluster.snapshot.fair_shares.get((job.team or "", job.user or ""))
    if job.wait.cause == "priority" and fair_share is not None:
        yield Line(fair_share_text(job.user or "", fair_share))
    if job.wait.starts and forecast.basis not in ("never", "scheduler"):
        time = Moment(job.wait.starts)
        yield Line(tr_spans("Slurm's own estimate is {time}. It assumes that no job ends early.", time=time))


def _because(clause: str, obstacle: Reason | None) -> str:
    if obstacle:
        return tr("{clause}: {reason}.", clause=clause, reason=in_full(obstacle))
    return tr("{clause}.", clause=clause)


def _would_start_on(cluster: ClusterView, placement: Placement) -> Line:
    model = placement.offers[0].pool.label
    values = {"cluster": cluster.name, "model": model, "nodes": listing(placement.nodes)}
    return Line(tr("On the cluster {cluster}, a job of its size would start now: {model} on {nodes}.", **values))


def _prospect_row(prospect: Prospect) -> ProspectRow:
    (cluster, job, _), forecast = prospect
    return ProspectRow(
        **asdict(forecast_row(cluster, job, forecast)),
        jobs_ahead=forecast.ahead.jobs,
        waits_for=[holder.id or holder.label for holder in forecast.awaited],
        scheduler_estimate=Timestamp.of(job.wait.starts) if job.wait else None,
        cause=Cause(cluster, prospect.obstacle) if prospect.obstacle else None,
    )


def _with_job_if_described(query: Query) -> Query:
    """The words may be a job's name instead."""
    if len(query.words) > 1 and query.words[0].lower() == "job":
        query = query.but(words=query.words[1:])
    try:
        return with_job(query)
    except InputError:
        if query.options:
            raise
        return query


def _canonical(query: Query, context: Context) -> Query:
    is_a_name = _can_only_be_a_name(query, context) or jobs_called(context, " ".join(query.words) or "?")
    return plainly(query, context) if is_a_name else as_a_request(query, context)


QUESTION = Question(
    verb="when",
    answer=answer,
    options=JOB_OPTIONS,
    takes="a job or a request",
    read_words=_with_job_if_described,
    canonical=_canonical,
    lists_its_names="queue",
    examples={"when 4200": mark("when a job should start, and what would make it sooner; also when 8 h100 time=4h")},
    flags=("-f",),
    reads=("counts", "queue", "quota", "forecasts", "history", "asker"),
    needs="forecasts",
)
