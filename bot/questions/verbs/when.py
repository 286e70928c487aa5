"""When a job should start, on what grounds, and what would make that sooner."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

from bot.engine import copies
from bot.engine.gates.gang_queues import set_aside_against
from bot.engine.placement.placing import Placement
from bot.engine.survey import node_order
from bot.engine.verdicts import find_placement, judge, never_because
from bot.errors import InputError
from bot.forecast.outlook import Basis, Forecast
from bot.forecast.sooner import Sooner, sooner
from bot.languages import mark, tr, tr_n
from bot.model import Job, Role, Shape, Wait
from bot.model.jobs import key_of
from bot.model.reasons import NoSuchGpus, OverQuota, Reason
from bot.questions.caveats import unknown_options
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.find_jobs import JobIn, jobs_called
from bot.questions.parsing.canonical import as_a_request, plainly
from bot.questions.parsing.job_command import free_query
from bot.questions.parsing.job_words import JOB_OPTIONS, with_job
from bot.questions.parsing.typed_names import as_submitted_by, find_model, resolve_names
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.questions.rows import ForecastRow, Time, forecast_row, iso
from bot.questions.search import Cause
from bot.questions.verbs import why
from bot.wording.amounts import as_sentence, listing
from bot.wording.document import Action, Code, Document, Line, Moment, Note, Part, Text, Tone, tr_spans
from bot.wording.forecasts import basis_text, fair_share_text, grounds_text, sooner_text, start_text
from bot.wording.jobs import change_label, job_number, job_text, some_start_text
from bot.wording.reasons import in_brief, in_full

_TONES: dict[str, Tone] = {"now": "yes", "never": "no", "none": "warning", "held": "warning"}
_WAITS_FOR_ROOM = ("resources", "priority", "quota", "maintenance")
_MOST_GPUS_ON_A_NODE = 100  # a larger number alone is a job's id


class ProspectRow(ForecastRow):
    jobs_ahead: int
    waits_for: list[str]
    scheduler_estimate: Time
    cause: Cause | None


class SoonerRow(TypedDict):
    cluster: str
    change: str
    command: str | None
    update: str | None
    time_limit: float | None
    likely: Time
    by: Time
    basis: Basis


class WhenJson(TypedDict):
    forecasts: list[ProspectRow]
    sooner: list[SoonerRow]


class Prospect(NamedTuple):
    """A job on one cluster."""

    cluster: ClusterView
    job: Job
    forecast: Forecast
    obstacle: Reason | None = None
    sooner: Sequence[Sooner] = ()


@dataclass(frozen=True)
class When(Result):
    query: Query
    prospects: list[Prospect]  # the soonest first
    free_elsewhere: Sequence[tuple[ClusterView, Placement]] = ()  # for a job that waits
    namesakes: Sequence[JobIn] = ()

    def wants_forecasts(self) -> Sequence[ClusterView]:
        is_settled = self.prospects[0].forecast.basis in ("now", "never")
        return [] if is_settled else [prospect.cluster for prospect in self.prospects]

    def json(self) -> WhenJson:
        return {
            "forecasts": [_forecast_row(prospect) for prospect in self.prospects],
            "sooner": [_sooner_row(it, option) for it in self.prospects for option in it.sooner],
        }

    def document(self, context: Context) -> Document:
        best, *others = self.prospects
        parts: list[Part] = [*self._grounds(best)]
        for option in best.sooner:
            parts.append(Line(sooner_text(option, context.now), _sooner_button(context, best, option)))
            if update := _update_line(best, option):
                parts.append(Code(update))
        parts += [_would_start_on(cluster, placement) for cluster, placement in self.free_elsewhere]
        for other in (other for other in others if other.forecast.likely):
            start = start_text(other.forecast, context.now)
            parts.append(Line(tr_spans("On {cluster}: {when}.", cluster=other.cluster.name, when=start)))
        if basis := basis_text(best.forecast):
            parts.append(Note(basis))
        parts += unknown_options(best.job)
        parts.append(why.namesakes_table(context, self.namesakes))
        tone = _TONES.get(best.forecast.basis, "waiting")
        return Document(self._headline(best, context), parts, self._buttons(best, context), tone)

    def _headline(self, prospect: Prospect, context: Context) -> Text:
        cluster, job, forecast, obstacle, _ = prospect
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
            case "never":
                return _because(tr_n("{job} can never start", "{job} can never start", number, job=name), obstacle)
            case "held":
                return _because(tr("I can give {job} no time", job=name), obstacle)
            case "none":
                return _because(tr("I have no ground for a forecast of {job}", job=name), obstacle)
        start = start_text(forecast, context.now)
        if len(context.clusters) > 1 and not job.wait:
            return tr_spans("{job} should start on {cluster} {when}.", job=name, cluster=cluster.name, when=start)
        # Translators: {job} may be singular or plural, as in "train-42" or "8 H100s".
        return tr_spans("{job} should start {when}.", job=name, when=start)

    def _grounds(self, prospect: Prospect) -> Iterator[Line]:
        cluster, job, forecast, obstacle, _ = prospect
        if forecast.likely and isinstance(obstacle, OverQuota):
            yield Line(as_sentence(in_full(obstacle)))
        if forecast.likely and job.wait and job.wait.cause not in ("resources", "priority"):
            yield Line(as_sentence(in_brief(job.wait.reason)))
        if grounds := grounds_text(forecast):
            yield Line(grounds)
        if job.wait is None:
            return
        fair_share = cluster.snapshot.fair_shares.get((job.team or "", job.user or ""))
        if job.wait.cause == "priority" and fair_share is not None:
            yield Line(fair_share_text(job.user or "", fair_share))
        if job.wait.starts and forecast.basis not in ("never", "scheduler"):
            yield Line(
                tr_spans("Slurm plans for {time}, if every job uses its whole limit.", time=Moment(job.wait.starts))
            )

    def _buttons(self, prospect: Prospect, context: Context) -> list[Action]:
        cluster, job, forecast, _, _ = prospect
        if forecast.basis == "never" and job.shape.is_typed and not job.wait:
            return [context.button(tr("What would fit?"), f"free {self.query.subject}")]
        if forecast.basis in ("now", "never"):
            return []
        if job.wait:
            watch = context.button(tr("Tell me when it starts"), f"watch job {job.id or job.label}", cluster)
            return [watch, context.why_button(cluster, job)]
        if not job.shape.is_typed:
            return []
        return [context.button(tr("Tell me when it fits"), f"watch {self.query.subject or 1}")]


def answer(query: Query, context: Context) -> When | why.Why:
    if query.job and query.job.written_for:
        return _about_a_request(query, context)
    if not query.words and not query.options:
        # Translators: after "Try:", when is a command.
        raise InputError(tr("When would what start? Try: when JOB, or when 8 h100 time=4h"))
    name = " ".join(query.words)
    found = [] if query.options else jobs_called(context, name)
    if found:
        return _about_a_job(query, context, found)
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


def _can_only_be_a_name(query: Query, context: Context) -> bool:
    if len(query.words) != 1:
        return False
    if query.job is None:
        return True
    shape = query.job.shape
    is_an_id = shape.gpus > _MOST_GPUS_ON_A_NODE and not shape.model
    return bool(is_an_id or (shape.model and not find_model(context.clusters, shape.model)))


def _about_a_job(query: Query, context: Context, found: Sequence[JobIn]) -> When | why.Why:
    (cluster, part), *others = found
    whole = cluster.work.waiting_jobs.get(key_of(part)) if not part.id else None
    job = whole if whole else part
    if job.wait is None:
        return why.answer(query, context)
    namesakes = {key_of(other.job): other for other in others if other.job.wait and key_of(other.job) != key_of(part)}
    prospect = _prospect_of_waiting(context, cluster, job, job.wait)
    can_move = job.wait.cause in _WAITS_FOR_ROOM and prospect.forecast.basis != "never"
    elsewhere = list(_free_elsewhere(context, cluster, job)) if can_move else []
    return When(query, [prospect], elsewhere, list(namesakes.values()))


def _prospect_of_waiting(context: Context, cluster: ClusterView, job: Job, wait: Wait) -> Prospect:
    if obstacle := never_because(cluster.snapshot, job):
        return Prospect(cluster, job, Forecast("never"), obstacle)
    forecast = context.forecast_of_waiting(cluster, job)
    options = _sooner(context, cluster, job, forecast) if wait.cause in _WAITS_FOR_ROOM else []
    obstacle = set_aside_against(cluster.snapshot, job) or wait.reason
    return Prospect(cluster, job, forecast, None if forecast.likely else obstacle, options)


def _prospect_of_new(context: Context, cluster: ClusterView, job: Job) -> Prospect:
    """It is judged on the whole cluster only where there is no forecast, since that takes longest."""
    snapshot = cluster.snapshot
    forecast = Forecast("none") if find_placement(snapshot, job) else context.forecast_of_new(cluster, job)
    if forecast.likely:
        nodes = [cluster.nodes.get(name) for name in (forecast.placement.nodes if forecast.placement else ())]
        causes = judge(copies.with_nodes(snapshot, filter(None, nodes)), job).causes
        return Prospect(cluster, job, forecast, next((it for it in causes if isinstance(it, OverQuota)), None))

    judgement = judge(snapshot, job, node_order(False, cluster.activity.utilization))
    if judgement.verdict == "fits":
        return Prospect(cluster, job, Forecast("now", context.now, context.now, placement=judgement.placement))
    forecast = Forecast("never") if judgement.verdict == "never" else context.forecast_of_new(cluster, job)
    return Prospect(cluster, job, forecast, judgement.causes[0] if judgement.causes else None)


def _about_a_request(query: Query, context: Context) -> When:
    asked, clusters = resolve_names(context.clusters, query.job or Job.of(Shape()))
    prospects = [_prospect_of_new(context, it, as_submitted_by(context.asker, it, asked)) for it in clusters]
    prospects.sort(key=_soonest_first)
    cluster, job, forecast, _, _ = best = prospects[0]
    if forecast.basis not in ("now", "never"):
        prospects[0] = best._replace(sooner=_sooner(context, cluster, job, forecast))
    return When(query, prospects)


def _soonest_first(prospect: Prospect) -> tuple[bool, float, bool]:
    """That a cluster has no such GPUs is the least telling of all answers."""
    forecast = prospect.forecast
    return forecast.basis != "now", forecast.likely or math.inf, isinstance(prospect.obstacle, NoSuchGpus)


def _sooner(context: Context, cluster: ClusterView, job: Job, forecast: Forecast) -> list[Sooner]:
    outlook = context.outlooks.get(cluster.name)
    return sooner(cluster.snapshot, outlook, job, forecast) if outlook else []


def _free_elsewhere(context: Context, own: ClusterView, job: Job) -> Iterator[tuple[ClusterView, Placement]]:
    shape = job.shape
    alike = Shape(shape.gpus, shape.kind, amounts=shape.amounts)
    request = Job((Role(alike, job.members),), spread="own nodes of one model", seconds=job.seconds, user=job.user)
    for cluster in (cluster for cluster in context.clusters if cluster is not own and len(job.roles) == 1):
        placement = find_placement(cluster.snapshot, as_submitted_by(context.asker, cluster, request))
        if placement and placement.is_sure:
            yield cluster, placement


def _because(clause: str, obstacle: Reason | None) -> str:
    if obstacle:
        return tr("{clause}: {reason}.", clause=clause, reason=in_full(obstacle))
    return tr("{clause}.", clause=clause)


def _would_start_on(cluster: ClusterView, placement: Placement) -> Line:
    model = placement.offers[0].pool.label
    nodes = f"{listing(placement.nodes, 4)} ({cluster.name})"
    return Line(tr("A job of its size would start now: {model} on {nodes}.", model=model, nodes=nodes))


def _sooner_query(option: Sooner) -> Query | None:
    query = free_query(option.remedy.job, option.remedy.placement.offers[0])
    return query.but(verb="when") if query else None


def _sooner_button(context: Context, prospect: Prospect, option: Sooner) -> Action | None:
    query = _sooner_query(option)
    return context.button(change_label(option.remedy), str(query), prospect.cluster) if query else None


def _update_line(prospect: Prospect, option: Sooner) -> str | None:
    return prospect.cluster.snapshot.profile.update(prospect.job, option.remedy.job) if prospect.job.wait else None


def _forecast_row(prospect: Prospect) -> ProspectRow:
    cluster, job, forecast, obstacle, _ = prospect
    return {
        **forecast_row(cluster, job, forecast),
        "jobs_ahead": forecast.ahead.jobs,
        "waits_for": [holder.id or holder.label for holder in forecast.awaited],
        "scheduler_estimate": iso(job.wait.starts) if job.wait else None,
        "cause": Cause(cluster, obstacle) if obstacle else None,
    }


def _sooner_row(prospect: Prospect, option: Sooner) -> SoonerRow:
    remedy, forecast = option
    query = _sooner_query(option)
    return {
        "cluster": prospect.cluster.name,
        "change": remedy.change,
        "command": str(query) if query else None,
        "update": _update_line(prospect, option),
        "time_limit": remedy.job.seconds,
        "likely": iso(forecast.likely),
        "by": iso(forecast.by),
        "basis": forecast.basis,
    }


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
    reads=("counts", "queue", "quota", "forecasts"),
    needs="forecasts",
)
