"""What to paste so that a job starts where it fits, or waits for the right GPUs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace
from propcache import cached_property

from bot.errors import InputError
from bot.forecast import Forecast
from bot.languages import mark, tr, tr_n
from bot.model import Node
from bot.model.hostlist import collapse
from bot.model.units import HOUR
from bot.questions.caveats import risks
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.drafts import Draft, draft_for_later, draft_of
from bot.questions.headlines import doubts_behind
from bot.questions.parsing.canonical import as_a_request
from bot.questions.parsing.job_words import JOB_OPTIONS, with_job
from bot.questions.published import published
from bot.questions.query import Query
from bot.questions.question import Question
from bot.questions.search import risks_on
from bot.questions.sweeps import sweep_of
from bot.questions.verbs import free
from bot.what_if import TIME_TO_SUBMIT, plain_limit
from bot.wording.amounts import as_sentence, exact_duration, listing
from bot.wording.document import Code, Document, Line, Note, Part, Text, tr_spans
from bot.wording.forecasts import start_text
from bot.wording.jobs import SNIPPET_NAMES, role_text
from bot.wording.reasons import in_full

_INTERACTIVE = "interactive"
_SESSION = HOUR  # the time limit of an interactive job that names none
_USUAL_LARGEST_ARRAY = 1001  # Slurm's default MaxArraySize
_LONGEST_AVOIDED = 200  # characters of a host list


@dataclass(frozen=True, kw_only=True)
class Snippet(free.Free):
    on: ClusterView
    draft: Draft
    avoided: list[Node]
    forecast: Forecast | None  # where it would wait
    added_limit: float | None

    @published
    def cluster(self) -> ClusterView:
        return self.on

    @published
    def node(self) -> str | None:
        return self.found.placement.nodes[0] if self.found.placement else None

    @published
    def snippet(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        return self.draft.text(self.avoided, self._is_interactive)

    @property
    def _is_interactive(self) -> bool:
        return self.query.has_word(_INTERACTIVE)

    def plain(self) -> list[str]:
        return self._text.splitlines()

    def document(self, context: Context) -> Document:
        found = self.found
        parts = [Code(self._text), *self._pace(), *self._limit(), *self._how_to_use()]
        parts += risks(found, context.now) if found.placement else ()
        parts += self._avoided()
        is_sure = found.placement is not None and found.placement.is_sure
        return Document(self._headline(context), parts, tone="plain" if is_sure else "warning")

    def _headline(self, context: Context) -> Text:
        found, file_format = self.found, self.on.snapshot.profile.file_format
        name = tr("Interactive job") if self._is_interactive else tr(SNIPPET_NAMES[file_format])
        job = role_text(found.job.roles[0], one_per_node=True)
        doubts = list(map(as_sentence, doubts_behind(found)[0]))
        if found.placement:
            values = {"snippet": name, "job": job, "nodes": listing(found.placement.nodes, 4)}
            if found.placement.is_sure:
                return tr("{snippet} for {job}. It fits now on {nodes}.", **values)
            return " ".join([tr("{snippet} for {job}. It may fit now on {nodes}.", **values), *doubts])
        values = {"snippet": name, "job": context.with_cluster(self.on, job)}
        if found.verdict == "unknown":
            return " ".join([tr("{snippet} for {job}. I can't tell when it would start.", **values), *doubts])
        if self.forecast and (when := start_text(self.forecast, context.now)):
            return tr_spans("{snippet} for {job}. It would wait, and should start {when}.", when=when, **values)
        reason = in_full(found.judgement_on(self.on).causes[0])
        return tr("{snippet} for {job}. It would wait, I can't say how long: {reason}.", reason=reason, **values)

    def _avoided(self) -> Iterator[Note]:
        if names := [node.name for node in self.avoided]:
            avoids = tr_n(
                "It avoids {nodes}, which had a fault lately.",
                "It avoids {nodes}, which had faults lately.",
                len(names),
                nodes=listing(names, 3),
            )
            yield Note(avoids)

    def _limit(self) -> Iterator[Line]:
        """A snippet sets nothing unasked without saying so, since a limit could kill the job."""
        snapshot, placement = self.on.snapshot, self.found.placement
        if self.added_limit:
            limit = exact_duration(self.added_limit)
            if self._is_interactive:
                yield Line(tr("It ends after {duration}. Add time= for another limit.", duration=limit))
            else:
                added = tr("I added a time limit of {duration}. With a longer one it may have to wait.", duration=limit)
                yield Line(added)
        elif placement and not self.found.job.seconds and snapshot.profile.backfills:
            longest = min(offer.max_seconds(snapshot.observed_at + TIME_TO_SUBMIT) for offer in placement.offers)
            if 0 < longest < math.inf:
                limit = exact_duration(plain_limit(longest))
                yield Line(tr("It starts now only with a time limit of {duration} or less.", duration=limit))

    def _how_to_use(self) -> Iterator[Part]:
        job = self.found.job
        if self.on.snapshot.profile.file_format == "pod":
            if self._is_interactive:
                yield Note(tr("Apply it. Once it runs, the last line opens a shell there."))
            elif job.tasks > 1 and job.members > 1:
                yield Line(tr("This is one task. Submit it once for each, under a name of its own."))
            elif job.tasks > 1:
                yield Note(tr("Each task finds its number in {variable}.", variable="$JOB_COMPLETION_INDEX"))
            return
        if job.tasks > _USUAL_LARGEST_ARRAY:
            yield Line(tr("Slurm may refuse so large an array. If it does, split it."))
        if job.tasks > 1:
            yield Note(tr("Each task finds its number in {variable}.", variable="$SLURM_ARRAY_TASK_ID"))
        if not self._is_interactive and not job.shape.amounts.keys() >= {"cpu", "memory"}:
            yield Note(tr("Your script's own CPUs and memory apply. Add cpu= and mem= to have them checked."))


class NoSnippet(free.Free):
    def plain(self) -> list[str]:
        return []  # prose must not flow into kubectl or a shell


def answer(query: Query, context: Context) -> Snippet | NoSnippet:
    result = free.answer(query, context)
    asked, added_limit = result.found.job, None

    def with_limit(seconds: float) -> free.Free:
        return free.answer(query.but(job=replace(asked, seconds=seconds)), context)

    if not asked.seconds and query.has_word(_INTERACTIVE):
        added_limit = _session_limit(result)
        result = with_limit(added_limit)
    if not asked.seconds and (shorter := _limit_that_starts_it(result)):
        added_limit = shorter
        result = with_limit(added_limit)

    found = result.found
    cluster, forecast, draft = _soonest_draft(result)
    if draft is None:
        return NoSnippet(query, found, result.advice, result.sweep)
    avoided = found.nodes_to_avoid if draft.pins else _needless_risks(context, cluster, draft, forecast)
    return Snippet(
        query,
        found,
        result.advice,
        sweep_of(context, cluster, draft.as_written),  # which may have fewer nodes than the request had
        on=cluster,
        draft=draft,
        avoided=avoided,
        forecast=forecast,
        added_limit=added_limit,
    )


def _soonest_draft(result: free.Free) -> tuple[ClusterView, Forecast | None, Draft | None]:
    found = result.found
    cluster, _, judgement = found.best
    if judgement.verdict == "never":
        return cluster, None, None
    if found.placement:
        return cluster, None, draft_of(cluster.snapshot, judgement, found.placement)
    as_good = [advice for advice in result.advice if advice.judgement.verdict == judgement.verdict]
    advice = min(as_good, key=lambda it: (it.likely_start, it.cluster is not cluster))
    expected = advice.forecast.placement if advice.forecast else None
    return advice.cluster, advice.forecast, draft_for_later(advice.cluster.snapshot, advice.judgement, expected)


def _session_limit(without_one: free.Free) -> float:
    _, _, draft = _soonest_draft(without_one)
    longest = draft.offers[0].admission.max_seconds if draft else None
    return min(_SESSION, longest or _SESSION)


def _limit_that_starts_it(result: free.Free) -> float | None:
    """Where only its length keeps it behind the queue."""
    remedies = [suggestion.remedy for advice in result.advice for suggestion in advice.at_once]
    limits = [it.job.seconds or 0 for it in remedies if it.change == "shorter_time" and it.placement.is_sure]
    return max(limits, default=None)


def _needless_risks(context: Context, cluster: ClusterView, draft: Draft, forecast: Forecast | None) -> list[Node]:
    """For a job that waits, or a sweep: the risky nodes that it can keep off and start no later. The worst first."""
    scores = risks_on(cluster)
    risky = sorted((it.node for it in draft.offers if it.node.name in scores), key=lambda node: -scores[node.name])
    if not risky or len(risky) == len(draft.offers):
        return []
    if cluster.snapshot.profile.selects_by_label:  # a preference never holds a job back
        return risky
    names = [node.name for node in risky]
    if len(collapse(names)) > _LONGEST_AVOIDED:
        return []
    return risky if _starts_as_soon(context, cluster, draft.without(names), forecast) else []


def _starts_as_soon(context: Context, cluster: ClusterView, steadier: Draft, forecast: Forecast | None) -> bool:
    if steadier.job.tasks > 1:
        return steadier.has_room_for_every_task()
    if forecast is None or forecast.likely is None:
        return False
    other = context.forecast_of_new(cluster, steadier.job)
    lands_on_its_nodes = other.placement is not None and set(other.placement.nodes) <= steadier.node_names
    return lands_on_its_nodes and other.likely is not None and other.likely <= forecast.likely


def _read_words(query: Query) -> Query:
    """`interactive` stays among its words, but says nothing of the GPUs."""
    if not query.has_word(_INTERACTIVE):
        return with_job(query)
    request = with_job(query.but(words=tuple(word for word in query.words if word.lower() != _INTERACTIVE)))
    if request.job and request.job.tasks > 1:
        raise InputError(tr("An interactive job has one task. Leave out tasks= or interactive."))
    return request.but(words=(*request.words, _INTERACTIVE))


def _canonical(query: Query, context: Context) -> Query:
    request = as_a_request(query, context)
    is_dropped = query.has_word(_INTERACTIVE) and not request.has_word(_INTERACTIVE)
    return request.but(words=(*request.words, _INTERACTIVE)) if is_dropped else request


QUESTION = Question(
    verb="snippet",
    answer=answer,
    options=JOB_OPTIONS,
    takes="words",
    read_words=_read_words,
    canonical=_canonical,
    examples={"snippet 4 h100": mark("the pod or sbatch line to paste; add interactive for a shell")},
    reads=("counts", "quota", "telemetry", "forecasts", "history", "asker"),
)
