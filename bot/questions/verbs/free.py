"""Whether a job starts now and where; the near misses; and after a no, what would start it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from bot.model import Unjudged
from bot.model.reasons import LacksOnly, MayGrow, NodeComing, OverQuota, Reason, TooFewFree, TooFewGpus
from bot.questions.advice import Advice, advice_for
from bot.questions.caveats import caveats, whose_quota
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.job_words import JOB_OPTIONS, with_job
from bot.questions.query import Query
from bot.questions.question import Json, Question, Result
from bot.questions.rows import cause_row, iso, placement_rows
from bot.questions.search import OfferIn, ReasonIn, Search, search
from bot.scheduling.engine import Judgement
from bot.scheduling.filters import Refusal
from bot.wording.amounts import as_sentence, count, cpus, gpus, listing, size
from bot.wording.document import Action, Document, Line, Note, Part, Table, Tone
from bot.wording.jobs import SNIPPET_NAMES, closeness_text, job_text, job_verb
from bot.wording.reasons import in_full, on_node, over_quota
from bot.wording.statuses import CONSTRAINTS, constraint_name, unjudged_text

_TONES: dict[str, Tone] = {"fits": "yes", "unknown": "warning", "waits": "no", "never": "no"}
_MOST_MISSES_COMPARED = 20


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
        if not survey.offers:
            return 0
        if judgement.placement and len(survey.job.roles) > 1:
            return self.pods
        within_quota = survey.offers[0].admission.max_members or self.pods
        room = min(survey.members_with_room, sum(offer.members for offer in survey.offers))
        return min(
            self.pods if judgement.placement or len(survey.job.roles) == 1 else self.pods - 1, within_quota, room
        )

    def wants_forecasts(self) -> Sequence[ClusterView]:
        return [advice.cluster for advice in self.advice if advice.forecast]

    def json(self) -> Json:
        found = self.found
        misses = self.near_misses if found.offers else [*self.near_misses, *_with_too_few_gpus(found)]
        return {
            "fits": [_offer_row(offer) for offer in found.offers],
            "near_misses": [_near_miss_row(miss) for miss in misses],
            "copies": self.pods,
            "room": self.pods_with_room,
            "unchecked": [constraint_name(unjudged) for unjudged in found.unjudged if unjudged.code in CONSTRAINTS],
            "snippet": found.snippet,
            "verdict": found.verdict,
            "causes": [cause_row(*cause) for cause in found.causes],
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
        sure_first = sorted(found.offers, key=lambda it: bool(it.offer.unjudged))
        parts.append(_offers_table(context, sure_first))
        parts += caveats(found, [it.offer for it in sure_first])
        parts.append(_near_misses_table(context, self.near_misses))
        if quota_note := whose_quota(context, found):
            parts.append(Note(quota_note))
        return Document(self._headline(context), parts, self._buttons(context), _TONES[found.verdict])

    def _buttons(self, context: Context) -> list[Action]:
        found, subject = self.found, self.query.subject
        if not found.job.shape.is_typed or found.verdict == "never":
            return []
        if found.placement is None:
            watch = context.button("Tell me when it fits", f"watch {subject or 1}")
            return [watch, context.button("When?", f"when {subject or 1}")]
        cluster = found.best.cluster
        return [context.button(SNIPPET_NAMES[cluster.snapshot.dialect.snippet_format], f"snippet {subject}", cluster)]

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
            yield Line(f"There is room for {self.pods_with_room:,} of its {self.pods:,} pods.")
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
                yield Line(as_sentence(text) if is_no_further_obstacle else f"Also, {text}.")


def answer(query: Query, context: Context) -> Free:
    found = search(query, context)
    if found.verdict == "fits":
        return Free(query, found, advice=[])
    return Free(query, found, [advice_for(context, found.job, judged) for judged in found.clusters])


def _offer_row(found: OfferIn) -> Json:
    cluster, offer = found
    return {
        "cluster": cluster.name,
        "node": offer.node.name,
        "free": offer.free,
        "resource": offer.pool.resource,
        "model": offer.pool.model,
        "partition": offer.admission.partition_name,
        "until": iso(offer.until.start) if offer.until else None,
    }


def _near_miss_row(miss: NearMiss) -> Json:
    cluster, refusal = miss
    return {"cluster": cluster.name, "node": refusal.node.name, "reasons": [on_node(it) for it in refusal.reasons]}


def _with_too_few_gpus(found: Search) -> Iterator[NearMiss]:
    for cluster, _, judgement in found.clusters:
        for node, pool in sorted(judgement.survey.too_few_gpus, key=lambda short: -short[1].free):
            if pool.free:
                yield NearMiss(
                    cluster,
                    Refusal(node, pool, (TooFewGpus(pool.kind, pool.vacant, judgement.survey.role.shape.gpus),)),
                )


def _job_text(found: Search) -> str:
    return job_text(found.job)


def _best_nodes(context: Context, found: Search) -> str:
    placement = found.best.judgement.placement
    return context.with_cluster(found.best.cluster, listing(placement.nodes if placement else [], 4))


def _yes(context: Context, found: Search) -> str:
    fits_now = f"{_job_text(found)} {job_verb(found.job, 'fits', 'fit')} now"
    best = _best_nodes(context, found)
    if found.job.members > 1:
        close = f", {closeness_text(found.closeness)}" if found.closeness else ""
        return f"{fits_now}. Best: {best}{close}"
    nodes = sum(not it.offer.unjudged for it in found.offers)
    if nodes > 1:
        return f"{fits_now} on {count(nodes, 'node')}. Best: {best}"
    return f"{fits_now} on {best}"


def _maybe(context: Context, found: Search) -> str:
    doubts = unjudged_text([cause.reason for cause in found.causes if isinstance(cause.reason, Unjudged)])
    if found.best.judgement.placement is None:
        return f"I can't tell whether {_job_text(found)} would fit: {'; '.join(doubts)}."
    may_fit = f"{_job_text(found)} may fit now on {_best_nodes(context, found)}, but I can't be sure."
    return " ".join([may_fit, *map(as_sentence, doubts)])


def _no(found: Search) -> str:
    job, hardest = found.job, found.causes[0]
    best_causes = found.best.judgement.causes
    if isinstance(hardest.reason, OverQuota) and all(isinstance(reason, OverQuota) for reason in best_causes):
        never = " It can never fit as it is." if found.verdict == "never" else ""
        return f"The hardware is free, but you would be {over_quota(hardest.reason)}.{never}"
    on_one_node = " on one node" if job.members == 1 and job.shape.gpus > 1 else ""
    if found.verdict == "never":
        no = f"{_job_text(found)} can never fit{on_one_node}."
    else:
        no = f"""{_job_text(found)} {job_verb(job, "doesn't", "don't")} fit{on_one_node} now."""
    return f"{no} {as_sentence(_on_its_cluster(found, hardest))}"


def _on_its_cluster(found: Search, cause: ReasonIn) -> str:
    """It names the cluster unless the cause holds on every one that has any."""
    clusters = {other.cluster for other in found.causes}
    clusters_with_it = {other.cluster for other in found.causes if other.reason == cause.reason}
    if cause.cluster is None or clusters_with_it == clusters:
        return in_full(cause.reason)
    return f"on {cause.cluster.name}, {in_full(cause.reason)}"


def _offers_table(context: Context, offers: list[OfferIn]) -> Table[OfferIn]:
    def cells(row: OfferIn) -> list[str]:
        cluster, offer = row
        node = offer.node
        free = f"{offer.free} of {max(offer.pool.total, offer.free)} free"
        if offer.unjudged:
            free += ", not sure"
        memory = "" if node.memory_bytes_free is None else f" · {size(node.memory_bytes_free)}"
        return [context.with_cluster(cluster, node.name), offer.pool.label, free, cpus(node.cpu_milli_free) + memory]

    return Table(
        offers, cells, action=lambda row: context.details_button(row.cluster, row.offer.node), button_per_row=True
    )


def _near_misses_table(context: Context, misses: list[NearMiss]) -> Table[NearMiss]:
    def cells(miss: NearMiss) -> list[str]:
        cluster, refusal = miss
        vacant = gpus(refusal.pool.vacant, refusal.pool.kind)
        return [context.node_name(cluster, refusal.node.name), vacant, "; ".join(map(on_node, refusal.reasons))]

    def details(miss: NearMiss) -> Action:
        return context.details_button(miss.cluster, miss.refusal.node)

    return Table(misses, cells, title="Nearly", action=details)


def _free_in_another_form(context: Context, found: Search) -> Iterator[Line]:
    """Slices and shares are a stand-in for one GPU, and whole GPUs for a kind that isn't here."""
    shape = found.job.shape
    for cluster, _, judgement in found.clusters:
        has_that_kind = judgement.survey.too_few_gpus or judgement.survey.refusals or judgement.survey.offers
        if found.job.gpus > 1 and (has_that_kind or shape.kind == "whole"):
            continue
        if others := [f"{row.free} × {row.label}" for row in cluster.tally if row.kind != shape.kind and row.free]:
            yield Line(f"Free in another form: {context.with_cluster(cluster, listing(others))}.")


QUESTION = Question(
    verb="free",
    answer=answer,
    options=JOB_OPTIONS,
    most_words=None,
    read_words=with_job,
    examples={
        "free 4": "where 4 GPUs fit now",
        "free 8 h100 nodes=2": "by model, or by 80gb or 1g.10gb; add same=block",
        "free 2 cpu=16 mem=64G": "also ns=, tolerate=, partition=, user=, qos=, time=, priority= and pack",
        "free -f job.yaml": "a manifest or an sbatch script; in Slack, paste or attach it",
    },
    topics=("counts", "queue", "quota"),
    telemetry="optional",
    forecasts="optional",
    takes_file=True,
)
