"""After a no: when the job should start, and what would start it now or sooner. `free`, `why` and `when` share this."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from propcache import cached_property

from bot.engine import Judgement, Placement, find_placement, never_because
from bot.errors import InputError
from bot.forecast import Forecast, Outlook, starting_now, starting_sooner
from bot.languages import tr
from bot.model import Job, Unjudged
from bot.model.allowance import Allowance
from bot.model.reasons import Reason, RunsIntoReservation, SetAside
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.forecast_rows import ForecastRow, forecast_row
from bot.questions.parsing.job_command import free_query, typed_request
from bot.questions.parsing.job_words import typed_job
from bot.questions.parsing.typed_names import as_submitted_by, resolve_names
from bot.questions.published import Words, published
from bot.questions.query import Query
from bot.questions.question import Result
from bot.questions.search import Judged, risks_on
from bot.what_if import Preemption, Remedy, at_least_risk, preemption_for, split_for_later
from bot.wording.amounts import listing
from bot.wording.document import Action, Code, Line, Moment, Part, Text, tr_spans
from bot.wording.forecasts import sooner_text, start_text
from bot.wording.jobs import change_text, job_text
from bot.wording.reasons import in_full

_MOST_BLOCKERS = 3
_MOST_NODES_NAMED = 3


class Suggestion(NamedTuple):
    remedy: Remedy
    forecast: Forecast  # of the job as changed
    query: Query | None  # that asks about it


@dataclass(frozen=True)
class Advice:
    cluster: ClusterView
    job: Job
    judgement: Judgement
    forecast: Forecast | None  # for a job that waits, or would
    at_once: list[Suggestion]  # whose queries have the verdict `fits`
    preemption: Preemption | None
    split_for_later: Job | None
    hopeless_blockers: dict[str, Reason]  # by label
    names_cluster: bool
    now: float
    outlook: Outlook | None
    allowance: Allowance  # the question's

    @property
    def likely_start(self) -> float:
        """To sort by, so it is infinite where unknown."""
        return (self.forecast and self.forecast.likely) or math.inf

    @cached_property
    def sooner(self) -> list[Suggestion]:
        """Each takes a forecast of its own, which `free` doesn't pay for."""
        if self.outlook is None or self.forecast is None:
            return []
        remedies = [suggestion.remedy for suggestion in self.at_once]
        options = []
        with self.allowance.spending():
            options = starting_sooner(self.cluster.snapshot, self.outlook, self.job, self.forecast, remedies)
        suggestions = []
        for remedy, forecast in options:
            query = free_query(remedy.job, remedy.placement.offers[0])
            when = query.but(verb="when", cluster=self.cluster.name) if query else None
            suggestions.append(Suggestion(remedy, forecast, when))
        return suggestions

    def forecast_lines(self) -> Iterator[Line]:
        if self.forecast is None or self.forecast.likely is None:
            return
        when = start_text(self.forecast, self.now)
        if self.names_cluster:
            cluster = self.cluster.name
            text = tr_spans("Submitted now, it should start on {cluster} {when}.", cluster=cluster, when=when)
        elif self.job.wait is None:
            text = tr_spans("Submitted now, it should start {when}.", when=when)
        else:
            # Translators: {when} is like "now" or "around 16:40".
            text = tr_spans("It should start {when}.", when=when)
        yield Line(["⏳ ", text])

    def lines(self, with_sooner: bool = False) -> Iterator[Part]:
        """Only the best thing to do about it."""
        yield from next(self._ways_out(with_sooner), ())

    def details(self, with_sooner: bool = False) -> Iterator[Part]:
        """All that `lines` leaves out."""
        for way_out in islice(self._ways_out(with_sooner), 1, None):
            yield from way_out
        for label, reason in self.hopeless_blockers.items():
            yield Line(tr("{job} can never start as it is: {reason}.", job=label, reason=in_full(reason)))
        yield from self._limit_lines()

    def _ways_out(self, with_sooner: bool) -> Iterator[list[Part]]:
        """The best first: those that leave the job as it is come before those that change it."""
        for label in self.hopeless_blockers:
            yield [Line(tr("{job} can never start. Those GPUs stay set aside until it is deleted.", job=label))]
        if self.preemption:
            nodes = self._where(self.preemption.placement.nodes)
            victims = listing(list(dict.fromkeys(victim.label for victim in self.preemption.victims)))
            yield [Line(tr("It could start on {nodes} by preempting (stopping) {jobs}.", nodes=nodes, jobs=victims))]
        if self.split_for_later:
            yield [self._split_line(self.split_for_later)]
        for suggestion in self.at_once:
            yield list(self._offer(suggestion, self.remedy_text(suggestion.remedy)))
        for suggestion in self.sooner if with_sooner else ():
            yield list(self._offer(suggestion, sooner_text(suggestion.remedy, suggestion.forecast, self.now)))

    def _limit_lines(self) -> Iterator[Line]:
        """Only where it lacks room: a job that is held behind others may stay out of room that comes free."""
        start = self.forecast and self.forecast.at_the_latest
        lacks_room = self.judgement.placement is None and (self.job.wait is None or self.job.wait.cause == "resources")
        if start and lacks_room:
            nodes, time = self._where(list(dict.fromkeys(start.nodes))), Moment(start.at)
            room = tr_spans(
                "Other jobs' time limits make room on {nodes} by {time} at the latest.", nodes=nodes, time=time
            )
            yield Line(room)

    def update_for(self, remedy: Remedy) -> str | None:
        """The scheduler's command that makes the change to a waiting job."""
        is_a_setting = remedy.change in ("shorter_time", "another_partition")
        return self.cluster.snapshot.profile.update(self.job, remedy.job) if self.job.wait and is_a_setting else None

    def remedy_text(self, remedy: Remedy) -> str:
        placement = remedy.placement
        model = placement.offers[0].pool.label if remedy.job.gpus else tr("no GPU")
        values = {"change": change_text(remedy), "model": model, "nodes": self._where(placement.nodes)}
        if placement.is_sure:
            # Translators: {change} is like "with 4 GPUs" or "in partition debug".
            return tr("It would start now {change}: {model} on {nodes}.", **values)
        return tr("It may fit now {change}: {model} on {nodes}.", **values)

    def _offer(self, suggestion: Suggestion, text: Text) -> Iterator[Part]:
        remedy, _, query = suggestion
        # Translators: a button that only asks about the job as changed. It must not read as changing the job.
        yield Line(text, Action(tr("See this option"), str(query)) if query else None)
        if update := self.update_for(remedy):
            yield Code(update)

    def _split_line(self, split: Job) -> Line:
        job = job_text(split)
        if self.names_cluster:
            text = tr(
                "Ask for {job} instead, and it could start later on {cluster}.", job=job, cluster=self.cluster.name
            )
        else:
            # Translators: {job} is another shape for it, like "2 nodes with 8 GPUs each".
            text = tr("Ask for {job} instead, and it could start later.", job=job)
        query = typed_request(split).but(verb="when", cluster=self.cluster.name)
        return Line(text, Action(tr("When?"), str(query)) if split.shape.is_typed else None)

    def _where(self, nodes: Sequence[str]) -> str:
        names = listing(nodes, _MOST_NODES_NAMED)
        return f"{names} ({self.cluster.name})" if self.names_cluster else names


class RemedyRow(Struct):
    command: str | None
    text: Words


class VictimRow(Struct):
    cluster: ClusterView
    node: str
    team: str | None
    name: str


class Advised(Result):
    """A result that publishes the keys of its advice."""

    @abstractmethod
    def all_advice(self) -> Sequence[Advice]:
        """One for each cluster that says no."""

    def wants_forecasts(self) -> Sequence[ClusterView]:
        return [advice.cluster for advice in self.all_advice() if advice.forecast]

    @published
    def remedies(self) -> list[RemedyRow]:
        rows = []
        for advice in self.all_advice():
            for remedy, _, query in advice.at_once:
                rows.append(RemedyRow(str(query) if query else None, Words(advice.remedy_text, remedy)))
        return rows

    @published
    def preempts(self) -> list[VictimRow]:
        rows = []
        for advice in self.all_advice():
            victims = advice.preemption.victims if advice.preemption else []
            rows += [VictimRow(advice.cluster, it.node, it.team, it.name) for it in victims]
        return rows

    @published
    def forecasts(self) -> list[ForecastRow]:
        return [forecast_row(it.cluster, it.job, it.forecast) for it in self.all_advice() if it.forecast]


def advice_for(context: Context, asked: Job, judged: Judged, forecast: Forecast | None = None) -> Advice:
    """`asked` is the job before the asker's own name was put to it, so that a command suits whoever runs it."""
    cluster, job, judgement = judged
    snapshot, now = cluster.snapshot, context.now
    forecast = forecast or forecast_for(context, judged)  # first, since it matters more than any remedy
    risks = risks_on(cluster)
    at_once = []
    preemption = split = None
    with context.allowance.spending():
        for found in starting_now(snapshot, job, judgement):
            remedy = at_least_risk(snapshot, found, risks)
            changed = replace(remedy.job, team=asked.team, user=asked.user)
            if job.written_for == "pod":  # typed words would make each task as large as all its pods at once
                changed = replace(changed, tasks=1)
            start = Forecast("now", now, now) if remedy.placement.is_sure else Forecast("none")
            at_once.append(Suggestion(remedy, start, _confirmed_query(context, cluster, changed, remedy.placement)))
        is_split_now = any(suggestion.remedy.change == "split" for suggestion in at_once)
        split = None if is_split_now else split_for_later(snapshot, job, judgement)
        if not (job.wait and job.wait.reason.has_preempted):
            preemption = preemption_for(snapshot, job, judgement)
    return Advice(
        cluster=cluster,
        job=job,
        judgement=judgement,
        forecast=forecast,
        at_once=at_once,
        preemption=preemption,
        split_for_later=split,
        hopeless_blockers=dict(_hopeless_blockers(cluster, judgement)),
        names_cluster=len(context.clusters) > 1 and job.wait is None,
        now=now,
        outlook=context.outlooks.get(cluster.name),
        allowance=context.allowance,
    )


def forecast_for(context: Context, judged: Judged) -> Forecast | None:
    """None for a job that would not wait: it fits, it may fit, or it never will."""
    cluster, job, judgement = judged
    if judgement.verdict == "never":
        return None
    if job.wait:
        return context.forecast_of_waiting(cluster, job)
    is_behind_others = Unjudged("planned") in judgement.causes  # which playing the queue forward settles
    if judgement.verdict != "waits" and not is_behind_others:
        return None
    forecast = context.forecast_of_new(cluster, job)
    is_booked_out = any(isinstance(cause, RunsIntoReservation) for cause in judgement.causes)
    if is_booked_out and forecast.likely and forecast.likely <= context.now:
        return Forecast("none")  # for a job that the timeline doesn't play, such as one without GPUs
    return forecast


def forecast_of_request(context: Context, judged: Judged) -> Forecast:
    judgement = judged.judgement
    if judgement.verdict == "fits":
        return Forecast("now", context.now, context.now, placement=judgement.placement)
    return forecast_for(context, judged) or Forecast("never" if judgement.verdict == "never" else "none")


def _hopeless_blockers(cluster: ClusterView, judgement: Judgement) -> Iterator[tuple[str, Reason]]:
    labels = [label for it in judgement.causes if isinstance(it, SetAside) for label in it.jobs[:_MOST_BLOCKERS]]
    for blocker in cluster.work.waiting_jobs.values() if labels else ():
        if blocker.label in labels and (reason := never_because(cluster.snapshot, blocker)):
            yield blocker.label, reason


def _confirmed_query(context: Context, cluster: ClusterView, job: Job, placement: Placement) -> Query | None:
    if not cluster.snapshot.users and not job.shape.is_typed:
        job = replace(job, user=None)  # here a user is only a label on the workload
    query = free_query(job, placement.offers[0]) if placement.is_sure else None
    if query is None or (typed := read_back(context, cluster, query)) is None:
        return None
    confirmed = find_placement(cluster.snapshot, typed)
    return put_to(context, cluster, query) if confirmed and confirmed.is_sure else None


def read_back(context: Context, cluster: ClusterView, query: Query) -> Job | None:
    """Words can lose something of a job, so the engine judges what the words say. None if they would be refused."""
    try:
        typed, _ = resolve_names([cluster], typed_job(query))
    except InputError:
        return None
    return as_submitted_by(context.asker, cluster, typed)


def put_to(context: Context, cluster: ClusterView, query: Query) -> Query:
    return query.but(cluster=cluster.name) if len(context.asker.clusters) > 1 else query
