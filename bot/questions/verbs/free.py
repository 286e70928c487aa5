"""Whether a job starts now and where; the near misses; and after a no, what would start it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypedDict

from msgspec.structs import replace

from bot.engine.filters.node_filter import Refusal
from bot.engine.verdicts import Judgement, Verdict
from bot.languages import figure, mark, tr, tr_n
from bot.model import Job, Unjudged
from bot.model.hardware import short_name
from bot.model.reasons import LacksOnly, MayGrow, NodeComing, OverQuota, Reason, TooFewFree, TooFewGpus
from bot.questions.advice import Advice, RemedyRow, VictimRow, advice_for
from bot.questions.caveats import caveats, whose_quota
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.parsing.canonical import as_a_request
from bot.questions.parsing.job_command import typed_request
from bot.questions.parsing.job_words import JOB_OPTIONS, with_job
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.questions.rows import ForecastRow, Time, iso
from bot.questions.search import Cause, OfferIn, PlacementRow, Search, placement_rows, search
from bot.wording.amounts import as_sentence, cpus, gpus, listing, node_count, size
from bot.wording.document import Action, Choice, Document, Line, Note, Part, Table, Tone
from bot.wording.jobs import SNIPPET_NAMES, closeness_text, job_number, job_text, some_start_text
from bot.wording.reasons import in_full, on_node, over_quota
from bot.wording.statuses import CONSTRAINTS, constraint_name, trouble_text, unjudged_text

_TONES: dict[str, Tone] = {"fits": "yes", "unknown": "warning", "waits": "no", "never": "no"}
_MOST_MISSES_COMPARED = 20


class OfferRow(TypedDict):
    cluster: str
    node: str
    free: int
    resource: str
    model: str | None
    partition: str | None
    until: Time
    faults: list[str]
    doubts: list[str]


class NearMissRow(TypedDict):
    cluster: str
    node: str
    reasons: list[str]


class FreeJson(TypedDict):
    fits: list[OfferRow]
    near_misses: list[NearMissRow]
    copies: int
    room: int
    unchecked: list[str]
    snippet: str | None
    verdict: Verdict
    causes: list[Cause]
    remedies: list[RemedyRow]
    gpus: int
    placement: list[PlacementRow]
    preempts: list[VictimRow]
    forecasts: list[ForecastRow]


class NearMiss(NamedTuple):
    cluster: ClusterView
    refusal: Refusal


@dataclass(frozen=True)
class Free(Result):
    query: Query
    found: Search
    advice: list[Advice]

    @cached_property
    def near_misses(self) -> list[NearMiss]:
        clusters = self.found.clusters
        return [NearMiss(it.cluster, refusal) for it in clusters for refusal in it.judgement.survey.near_misses()]

    @property
    def pods(self) -> int:
        """A manifest's pods, which may start one by one. A job of several nodes counts as one."""
        return 1 if self.found.job.one_per_node else self.found.job.members

    @property
    def pods_with_room(self) -> int:
        if self.pods == 1:
            return min(1, len(self.found.offers))
        return max(self._room_on(judged.judgement) for judged in self.found.clusters)

    def _room_on(self, judgement: Judgement) -> int:
        survey = judgement.survey
        if not survey.offers or survey.job.stopped_by:
            return 0
        if judgement.verdict == "fits" or (judgement.placement and len(survey.job.roles) > 1):
            return survey.job.members
        within_quota = survey.offers[0].admission.max_members or self.pods
        room = min(survey.members_with_room, sum(offer.members for offer in survey.offers))
        return min(
            self.pods if judgement.placement or len(survey.job.roles) == 1 else self.pods - 1, within_quota, room
        )

    def wants_forecasts(self) -> Sequence[ClusterView]:
        return [advice.cluster for advice in self.advice if advice.forecast]

    def json(self) -> FreeJson:
        found = self.found
        not_enough = [_not_enough_row(found, offer) for offer in found.offers if not found.fits_on(offer.cluster)]
        misses = self.near_misses if found.offers else [*self.near_misses, *_with_too_few_gpus(found)]
        return {
            "fits": [_offer_row(offer) for offer in found.offers if found.fits_on(offer.cluster)],
            "near_misses": [*not_enough, *map(_near_miss_row, misses)],
            "copies": self.pods,
            "room": self.pods_with_room,
            "unchecked": [constraint_name(unjudged) for unjudged in found.unjudged if unjudged.code in CONSTRAINTS],
            "snippet": found.snippet,
            "verdict": found.verdict,
            "causes": found.causes,
            "remedies": [remedy for advice in self.advice for remedy in advice.remedies_json()],
            "gpus": found.job.gpus,
            "placement": placement_rows(found.best.cluster, found.placement if found.verdict == "fits" else None),
            "preempts": [victim for advice in self.advice for victim in advice.preempts_json()],
            "forecasts": [row for advice in self.advice for row in advice.forecasts_json()],
        }

    def document(self, context: Context) -> Document:
        found = self.found
        parts: list[Part] = [*self._other_causes()]
        parts += [line for advice in self.advice for line in advice.forecast_lines()]
        parts += [line for advice in self.advice for line in advice.lines()]
        if not found.offers:
            parts += _free_in_another_form(context, found)
        sure_first = sorted(found.offers, key=lambda it: (not found.fits_on(it.cluster), bool(it.offer.unjudged)))
        parts.append(_offers_table(context, sure_first))
        parts += caveats(found, [it.offer for it in sure_first])
        parts.append(_near_misses_table(context, self.near_misses))
        parts += _defaults_given(found)
        if quota_note := whose_quota(context, found):
            parts.append(Note(quota_note))
        return Document(
            self._headline(context),
            parts,
            self._buttons(context),
            _TONES[found.verdict],
            choices=self._choices(context),
        )

    def _choices(self, context: Context) -> list[Choice]:
        job = self.found.job
        if not job.shape.is_typed or job.shape.kind != "whole":
            return []

        def asking_for(label: str, **changes: Any) -> Action:
            request = typed_request(job.with_shape(replace(job.shape, **changes)))
            return context.button(label, str(request.but(verb=self.query.verb)))

        largest = {model: most for cluster in context.clusters for model, most in cluster.names.largest_nodes.items()}
        sizes = {job.shape.gpus, *(size for size in (1, 2, 4, 8, 16) if size <= max(largest.values(), default=1))}
        counts = {size: asking_for(gpus(size), gpus=size) for size in sorted(sizes)}
        names = {short_name(model).lower() for model in largest} | {job.shape.model or ""}
        models = {
            name: asking_for(name.upper() or tr("Any model"), model=name or None) for name in sorted({"", *names})
        }
        return [
            Choice(tr("GPUs"), list(counts.values()), counts[job.shape.gpus]),
            Choice(tr("Model"), list(models.values()), models[job.shape.model or ""]),
        ]

    def _buttons(self, context: Context) -> list[Action]:
        found, subject = self.found, self.query.subject
        if not found.job.shape.is_typed or found.verdict == "never":
            return []
        if found.placement is None:
            watch = context.button(tr("Tell me when it fits"), f"watch {subject or 1}")
            return [watch, context.button(tr("When?"), f"when {subject or 1}")]
        cluster = found.best.cluster
        label = tr(SNIPPET_NAMES[cluster.snapshot.profile.file_format])
        return [context.button(label, f"snippet {subject}", cluster)]

    def _headline(self, context: Context) -> str:
        found = self.found
        if found.verdict == "fits":
            return _yes(context, found)
        if found.verdict == "unknown":
            return _maybe(context, found)
        return _no(found)

    def _other_causes(self) -> Iterator[Line]:
        """Those that neither the headline nor a near miss shows."""
        found = self.found
        if found.verdict not in ("waits", "never"):
            return
        if self.pods_with_room and len(found.job.roles) == 1 and isinstance(found.causes[0].reason, OverQuota):
            some, pods = figure(self.pods_with_room), figure(self.pods)
            yield Line(tr("There is room for {number} of its {total} pods.", number=some, total=pods))
        shown: list[Reason] = [found.causes[0].reason]
        for miss in self.near_misses[:_MOST_MISSES_COMPARED]:
            shown += [reason for reason in miss.refusal.reasons if not isinstance(reason, OverQuota)]
        for cause in found.causes:
            # "No node that it may use has enough" only repeats why the near misses are no use.
            says_nothing_new = isinstance(cause.reason, TooFewFree) and cause.reason.better_nodes_excluded
            if cause.reason not in shown and not says_nothing_new:
                shown.append(cause.reason)
                text = _on_its_cluster(found, cause)
                is_no_further_obstacle = isinstance(cause.reason, LacksOnly | NodeComing | MayGrow)
                yield Line(as_sentence(text) if is_no_further_obstacle else tr("Also, {reason}.", reason=text))


def answer(query: Query, context: Context) -> Free:
    found = search(query, context)
    if found.verdict == "fits":
        return Free(query, found, advice=[])
    return Free(query, found, [advice_for(context, found.job, judged) for judged in found.clusters])


def _offer_row(found: OfferIn) -> OfferRow:
    cluster, offer = found
    return {
        "cluster": cluster.name,
        "node": offer.node.name,
        "free": offer.free,
        "resource": offer.pool.resource,
        "model": offer.pool.model,
        "partition": offer.admission.partition_name,
        "until": iso(offer.until.start) if offer.until else None,
        "faults": [trouble_text(fault) for fault in cluster.fleet.with_gpu_faults(offer.node).faults],
        "doubts": unjudged_text(offer.unjudged),
    }


def _near_miss_row(miss: NearMiss) -> NearMissRow:
    cluster, refusal = miss
    return {"cluster": cluster.name, "node": refusal.node.name, "reasons": [on_node(it) for it in refusal.reasons]}


def _not_enough_row(found: Search, offer_in: OfferIn) -> NearMissRow:
    """For a node that would take a member, of a job that isn't sure to start."""
    cluster, offer = offer_in
    causes = found.judgement_on(cluster).causes
    reasons = [in_full(reason) for reason in offer.unjudged or causes[:1]]
    return {"cluster": cluster.name, "node": offer.node.name, "reasons": reasons}


def _with_too_few_gpus(found: Search) -> Iterator[NearMiss]:
    for cluster, _, judgement in found.clusters:
        for node, pool in sorted(judgement.survey.too_few_gpus, key=lambda short: -short[1].free):
            if pool.free:
                yield NearMiss(
                    cluster,
                    Refusal(node, pool, (TooFewGpus(pool.kind, pool.vacant, judgement.survey.role.shape.gpus),)),
                )


def _best_nodes(context: Context, found: Search) -> str:
    placement = found.best.judgement.placement
    return context.with_cluster(found.best.cluster, listing(placement.nodes if placement else [], 4))


def _yes(context: Context, found: Search) -> str:
    job, number = job_text(found.job), job_number(found.job)
    best = _best_nodes(context, found)
    if (starting := found.best.judgement.survey.job.members) < found.job.members:
        return as_sentence(some_start_text(found.job, starting, best))
    if found.job.members > 1:
        if found.closeness:
            best += f", {closeness_text(found.closeness)}"
        return tr_n("{job} fits now. Best: {best}", "{job} fit now. Best: {best}", number, job=job, best=best)
    nodes = sum(not it.offer.unjudged for it in found.offers)
    if nodes > 1:
        return tr_n(
            "{job} fits now on {nodes}. Best: {best}",
            "{job} fit now on {nodes}. Best: {best}",
            number,
            job=job,
            nodes=node_count(nodes),
            best=best,
        )
    return tr_n("{job} fits now on {node}", "{job} fit now on {node}", number, job=job, node=best)


def _maybe(context: Context, found: Search) -> str:
    doubts = unjudged_text([cause.reason for cause in found.causes if isinstance(cause.reason, Unjudged)])
    job, number = job_text(found.job), job_number(found.job)
    if found.best.judgement.placement is None:
        return tr_n(
            "I can't tell whether {job} would fit: {doubts}.",
            "I can't tell whether {job} would fit: {doubts}.",
            number,
            job=job,
            doubts="; ".join(doubts),
        )
    may_fit = tr_n(
        "{job} may fit now on {nodes}, but I can't be sure.",
        "{job} may fit now on {nodes}, but I can't be sure.",
        number,
        job=job,
        nodes=_best_nodes(context, found),
    )
    return " ".join([may_fit, *map(as_sentence, doubts)])


def _no(found: Search) -> str:
    hardest = found.causes[0]
    best_causes = found.best.judgement.causes
    if isinstance(hardest.reason, OverQuota) and all(isinstance(reason, OverQuota) for reason in best_causes):
        over = tr("The hardware is free, but you would be {over_quota}.", over_quota=over_quota(hardest.reason))
        return " ".join([over, tr("It can never fit as it is.")]) if found.verdict == "never" else over
    no = _never_fits(found.job) if found.verdict == "never" else _does_not_fit_now(found.job)
    if (least := found.best.judgement.survey.job.members) < found.job.members:
        no += " " + tr_n("It needs only {n} pod to start.", "It needs only {n} pods to start.", least)
    return f"{no} {as_sentence(_on_its_cluster(found, hardest))}"


def _never_fits(job: Job) -> str:
    asked, number = job_text(job), job_number(job)
    if _needs_several_on_one_node(job):
        return tr_n("{job} can never fit on one node.", "{job} can never fit on one node.", number, job=asked)
    return tr_n("{job} can never fit.", "{job} can never fit.", number, job=asked)


def _does_not_fit_now(job: Job) -> str:
    asked, number = job_text(job), job_number(job)
    if _needs_several_on_one_node(job):
        return tr_n("{job} doesn't fit on one node now.", "{job} don't fit on one node now.", number, job=asked)
    return tr_n("{job} doesn't fit now.", "{job} don't fit now.", number, job=asked)


def _needs_several_on_one_node(job: Job) -> bool:
    return job.members == 1 and job.shape.gpus > 1


def _on_its_cluster(found: Search, cause: Cause) -> str:
    """It names the cluster unless the cause holds on every one that has any."""
    clusters = {other.cluster for other in found.causes}
    clusters_with_it = {other.cluster for other in found.causes if other.reason == cause.reason}
    if cause.cluster is None or clusters_with_it == clusters:
        return in_full(cause.reason)
    return tr("on {cluster}, {reason}", cluster=cause.cluster.name, reason=in_full(cause.reason))


def _defaults_given(found: Search) -> Iterator[Note]:
    """Or else a cause would speak of amounts that the file doesn't have."""
    given, written = found.best.job.shape, found.job.shape
    if (given.cpu_milli, given.memory_bytes) != (written.cpu_milli, written.memory_bytes):
        amounts = listing([cpus(given.cpu_milli_needed), size(given.memory_bytes_needed)])
        yield Note(tr("With the defaults of its namespace's LimitRange, a pod asks for {amounts}.", amounts=amounts))


def _offers_table(context: Context, offers: list[OfferIn]) -> Table[OfferIn]:
    def cells(row: OfferIn) -> list[str]:
        cluster, offer = row
        node = offer.node
        total = max(offer.pool.total, offer.free)
        if offer.unjudged:
            free = tr("{free} of {total} free, not sure", free=offer.free, total=total)
        else:
            free = tr("{free} of {total} free", free=offer.free, total=total)
        memory = "" if node.memory_bytes_free is None else f" · {size(node.memory_bytes_free)}"
        return [context.with_cluster(cluster, node.name), offer.pool.label, free, cpus(node.cpu_milli_free) + memory]

    return Table(
        offers, cells, action=lambda row: context.details_button(row.cluster, row.offer.node), button_per_row=True
    )


def _near_misses_table(context: Context, misses: list[NearMiss]) -> Table[NearMiss]:
    def cells(miss: NearMiss) -> list[str]:
        cluster, refusal = miss
        vacant = gpus(refusal.pool.vacant, refusal.pool.kind)
        return [context.with_cluster(cluster, refusal.node.name), vacant, "; ".join(map(on_node, refusal.reasons))]

    def details(miss: NearMiss) -> Action:
        return context.details_button(miss.cluster, miss.refusal.node)

    # Translators: the title of the nodes on which a job nearly fits.
    return Table(misses, cells, title=tr("Nearly"), action=details)


def _free_in_another_form(context: Context, found: Search) -> Iterator[Line]:
    """Slices and shares are a stand-in for one GPU, and whole GPUs for a kind that isn't here."""
    shape = found.job.shape
    for cluster, _, judgement in found.clusters:
        has_that_kind = judgement.survey.too_few_gpus or judgement.survey.refusals or judgement.survey.offers
        if found.job.gpus > 1 and (has_that_kind or shape.kind == "whole"):
            continue
        if others := [
            f"{row.free} × {row.label}" for row in cluster.fleet.tally if row.kind != shape.kind and row.free
        ]:
            yield Line(tr("Free in another form: {gpus}.", gpus=context.with_cluster(cluster, listing(others))))


QUESTION = Question(
    verb="free",
    answer=answer,
    options=JOB_OPTIONS,
    most_words=None,
    read_words=with_job,
    canonical=as_a_request,
    examples={
        "free 4": mark("where 4 GPUs fit now"),
        "free 8 h100 nodes=2": mark("by model, or by 80gb or 1g.10gb; add same=block"),
        "free 2 cpu=16 mem=64G": mark(
            "also ns= or account=, tolerate=, partition=, user=, qos=, time=, priority= and pack"
        ),
        "free -f job.yaml": mark("a manifest or an sbatch script; in Slack, paste or attach it"),
    },
    more_examples={
        "free 80gb": mark("any GPU with that much memory or more"),
        "free 1g.10gb": mark("a MIG slice; also mig and shared"),
        "free 2 pack": mark("the fullest nodes first, which keeps whole ones free"),
    },
    topics=("counts", "queue", "quota"),
    telemetry="optional",
    forecasts="optional",
    takes_file=True,
)
