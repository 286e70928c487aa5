"""After a no: what would start the job now, and when room comes at the latest. `free` and `why` share this."""

from collections.abc import Iterator
from typing import NamedTuple, TypedDict

from msgspec.structs import replace

from bot.engine.placement.placing import Placement
from bot.engine.verdicts import Judgement, find_placement, never_because
from bot.errors import InputError
from bot.forecast.outlook import Forecast
from bot.forecast.time_limits import Deadline, room_at_the_latest
from bot.languages import tr
from bot.model import Job
from bot.model.reasons import Reason, SetAside
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.parsing.job_command import free_query, typed_request
from bot.questions.parsing.job_words import typed_job
from bot.questions.parsing.typed_names import as_submitted_by, resolve_names
from bot.questions.query import Query
from bot.questions.rows import ForecastRow, forecast_row
from bot.questions.search import Judged
from bot.what_if.preemption import Preemption, preemption_for
from bot.what_if.remedies import Remedy, remedies_for, split_for_later
from bot.wording.amounts import listing
from bot.wording.document import Action, Line, Moment, Text, tr_spans
from bot.wording.forecasts import start_text
from bot.wording.jobs import change_label, change_text, job_text
from bot.wording.reasons import in_full

_MOST_BLOCKERS = 3


class RemedyRow(TypedDict):
    command: str | None
    text: str


class VictimRow(TypedDict):
    cluster: str
    node: str
    team: str | None
    name: str


class Suggestion(NamedTuple):
    remedy: Remedy
    query: Query | None  # whose verdict is `fits`


class Advice(NamedTuple):
    cluster: ClusterView
    suggestions: list[Suggestion]
    deadline: Deadline | None
    names_cluster: bool
    preemption: Preemption | None
    split_for_later: Job | None
    job: Job
    forecast: Forecast | None  # for a job that waits, or would
    now: float
    hopeless_blockers: dict[str, Reason]  # by label

    def forecast_lines(self) -> Iterator[Line]:
        if self.forecast and self.forecast.likely:
            yield Line(["⏳ ", self._forecast_text(self.forecast)])

    def lines(self) -> Iterator[Line]:
        for label, reason in self.hopeless_blockers.items():
            never = tr("{job} can never fit as it is: {reason}.", job=label, reason=in_full(reason))
            yield Line([never, " ", tr("Those GPUs stay set aside until it is deleted.")])
        if self.preemption:
            yield Line(self._preemption_text(self.preemption))
        if self.split_for_later:
            yield Line(self._split_text(self.split_for_later), self._split_button(self.split_for_later))
        for remedy, query in self.suggestions:
            yield Line(self._remedy_text(remedy), Action(change_label(remedy), str(query)) if query else None)
        if self.deadline:
            yield Line(self._deadline_text(self.deadline))

    def remedies_json(self) -> list[RemedyRow]:
        return [
            {"command": str(query) if query else None, "text": self._remedy_text(remedy)}
            for remedy, query in self.suggestions
        ]

    def forecasts_json(self) -> list[ForecastRow]:
        return [forecast_row(self.cluster, self.job, self.forecast)] if self.forecast else []

    def preempts_json(self) -> list[VictimRow]:
        victims = self.preemption.victims if self.preemption else []
        return [{"cluster": self.cluster.name, "node": it.node, "team": it.team, "name": it.name} for it in victims]

    def _forecast_text(self, forecast: Forecast) -> Text:
        when = start_text(forecast, self.now)
        if self.names_cluster:
            return tr_spans("It should start on {cluster} {when}.", cluster=self.cluster.name, when=when)
        # Translators: {when} is like "now" or "in about 2 h".
        return tr_spans("It should start {when}.", when=when)

    def _preemption_text(self, preemption: Preemption) -> str:
        nodes = self._where(preemption.placement)
        victims = listing(list(dict.fromkeys(victim.label for victim in preemption.victims)), 5)
        return tr("It could start on {nodes} by preempting {jobs}.", nodes=nodes, jobs=victims)

    def _split_text(self, split: Job) -> str:
        job = job_text(split)
        if self.names_cluster:
            return tr("As {job} it could fit on {cluster}, once there is room.", job=job, cluster=self.cluster.name)
        # Translators: {job} is another shape for it, like "2 nodes with 8 GPUs each".
        return tr("As {job} it could fit, once there is room.", job=job)

    def _split_button(self, split: Job) -> Action | None:
        query = typed_request(split).but(verb="when", cluster=self.cluster.name)
        return Action(tr("When?"), str(query)) if split.shape.is_typed else None

    def _remedy_text(self, remedy: Remedy) -> str:
        placement = remedy.placement
        model = placement.offers[0].pool.label if remedy.job.gpus else tr("no GPU")
        values = {"change": change_text(remedy), "model": model, "nodes": self._where(placement)}
        if placement.is_sure and remedy.job.wait:
            return tr("It would fit now {change}: {model} on {nodes}.", **values)
        if placement.is_sure:
            # Translators: {change} is like "with 4 GPUs" or "in partition debug".
            return tr("It would fit {change}: {model} on {nodes}.", **values)
        if remedy.job.wait:
            return tr("It may fit now {change}: {model} on {nodes}.", **values)
        return tr("It may fit {change}: {model} on {nodes}.", **values)

    def _deadline_text(self, deadline: Deadline) -> Text:
        nodes, time = self._where(deadline.placement), Moment(deadline.at)
        text = tr_spans("Time limits will free enough on {nodes} by {time} at the latest.", nodes=nodes, time=time)
        if deadline.is_contested:
            return [text, " ", tr("Jobs that already wait may take it first.")]
        return text

    def _where(self, placement: Placement) -> str:
        nodes = listing(placement.nodes, 4)
        return f"{nodes} ({self.cluster.name})" if self.names_cluster else nodes


def advice_for(context: Context, asked: Job, judged: Judged) -> Advice:
    """`asked` is the job before the asker's own name was put to it, so that a command suits whoever runs it."""
    cluster, job, judgement = judged
    suggestions = []
    for remedy in remedies_for(cluster.snapshot, job, judgement):
        changed = replace(remedy.job, team=asked.team, user=asked.user)
        suggestions.append(Suggestion(remedy, _confirmed_query(context, cluster, changed, remedy.placement)))
    deadline = room_at_the_latest(cluster.snapshot, job, judgement)
    could_run_elsewhere = len(context.clusters) > 1 and job.wait is None
    preemption = preemption_for(cluster.snapshot, job, judgement)
    is_split_now = any(suggestion.remedy.change == "split" for suggestion in suggestions)
    split = None if is_split_now else split_for_later(cluster.snapshot, job, judgement)
    forecast = None
    if judgement.verdict != "never" and job.wait:
        forecast = context.forecast_of_waiting(cluster, job)
    elif judgement.verdict == "waits":
        forecast = context.forecast_of_new(cluster, job)
    blockers = dict(_hopeless_blockers(cluster, judgement))
    return Advice(
        cluster, suggestions, deadline, could_run_elsewhere, preemption, split, job, forecast, context.now, blockers
    )


def _hopeless_blockers(cluster: ClusterView, judgement: Judgement) -> Iterator[tuple[str, Reason]]:
    labels = [label for it in judgement.causes if isinstance(it, SetAside) for label in it.jobs[:_MOST_BLOCKERS]]
    for blocker in cluster.work.waiting_jobs.values() if labels else ():
        if blocker.label in labels and (reason := never_because(cluster.snapshot, blocker)):
            yield blocker.label, reason


def _confirmed_query(context: Context, cluster: ClusterView, job: Job, placement: Placement) -> Query | None:
    """Words can lose something of a job, so the engine judges what the words say."""
    if not cluster.snapshot.users and not job.shape.is_typed:
        job = replace(job, user=None)  # here a user is only a label on the workload
    query = free_query(job, placement.offers[0]) if placement.is_sure else None
    if query is None:
        return None
    try:
        typed, _ = resolve_names([cluster], typed_job(query))
    except InputError:
        return None
    confirmed = find_placement(cluster.snapshot, as_submitted_by(context.asker, cluster, typed))
    if confirmed is None or not confirmed.is_sure:
        return None
    return query.but(cluster=cluster.name) if len(context.asker.clusters) > 1 else query
