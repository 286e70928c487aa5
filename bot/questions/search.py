"""One job, judged on every cluster that it can be meant for."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import msgspec
from msgspec import Struct

from bot.engine import Judgement, Placement, Risks, judge, node_order, not_judged, on_the_safest_nodes, risk_of
from bot.model import Job, Node, Offer, Shape, Unjudged
from bot.model.allowance import Allowance
from bot.model.closeness import Closeness, closeness
from bot.model.offers import roominess
from bot.model.reasons import BEST_FIRST, NoSuchGpus, Reason, Verdict
from bot.model.track_record import Shaky
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.drafts import draft_of
from bot.questions.find_nodes import nodes_meant
from bot.questions.parsing.typed_names import as_submitted_by, resolve_names
from bot.questions.published import JsonValue
from bot.questions.query import Query
from bot.wording.reasons import in_full


class Judged(NamedTuple):
    cluster: ClusterView
    job: Job  # as the asker would submit it there
    judgement: Judgement


class OfferIn(NamedTuple):
    cluster: ClusterView
    offer: Offer


class Cause(JsonValue):
    """A reason, and the cluster that it holds on."""

    schema = {
        "type": "object",
        "description": "It also has the figures that go with its code.",
        "properties": {"code": {"type": "string"}, "text": {"type": "string"}, "cluster": {"type": ["string", "null"]}},
        "required": ["code", "text", "cluster"],
    }

    def __init__(self, cluster: ClusterView | None, reason: Reason) -> None:
        self.cluster = cluster
        self.reason = reason

    def json(self) -> dict[str, object]:
        figures: dict[str, object] = msgspec.to_builtins(self.reason)
        return {"code": figures["code"], "text": in_full(self.reason), "cluster": self.cluster} | figures


class PlacementRow(Struct):
    cluster: ClusterView
    node: str
    role: str
    members: int


def placement_rows(cluster: ClusterView, placement: Placement | None) -> list[PlacementRow]:
    assignments = placement.assignments if placement else ()
    return [PlacementRow(cluster, offer.node.name, role.name, members) for role, members, offer in assignments]


@dataclass(frozen=True)
class Search:
    job: Job  # as it was asked, with its names checked
    clusters: list[Judged]  # in the config's order
    unread_clusters: list[str]
    pack: bool

    @cached_property
    def best_first(self) -> list[Judged]:
        return sorted(self.clusters, key=self._rank)

    @property
    def best(self) -> Judged:
        return self.best_first[0]

    @property
    def verdict(self) -> Verdict:
        verdict = self.best.judgement.verdict
        return "unknown" if verdict == "never" and self.unread_clusters else verdict

    @property
    def is_finished(self) -> bool:
        """No cluster's verdict was stopped midway."""
        return all(Unjudged("too_much_work") not in judged.judgement.causes for judged in self.clusters)

    @cached_property
    def causes(self) -> list[Cause]:
        """The reasons for the verdict, the most promising cluster's first."""
        if self.verdict != self.best.judgement.verdict:
            return [Cause(None, Unjudged("unreadable", name, about="cluster")) for name in self.unread_clusters]
        relevant = self.best_first if self.verdict in ("waits", "never") else [self.best]
        causes = [Cause(judged.cluster, reason) for judged in relevant for reason in judged.judgement.causes]
        # That another cluster has no such GPUs is no news.
        return [cause for cause in causes if not isinstance(cause.reason, NoSuchGpus)] or causes[:1]

    @cached_property
    def offers(self) -> list[OfferIn]:
        """Every node that would take a member, best first."""
        offers = [
            OfferIn(judged.cluster, offer)
            for judged in self.clusters
            if judged.job.gpus and not judged.job.stopped_by
            for offer in judged.judgement.survey.usable_offers()
        ]
        # A stable sort keeps each cluster's own tie-breaks.
        if len(self.clusters) > 1:
            offers.sort(key=lambda it: roominess(it.offer, self.pack))
        offers.sort(key=lambda it: self._risks[it.cluster].get(it.offer.node.name, 0))
        return offers

    def judgement_on(self, cluster: ClusterView) -> Judgement:
        return next(judged.judgement for judged in self.clusters if judged.cluster is cluster)

    def fits_on(self, cluster: ClusterView) -> bool:
        return self.judgement_on(cluster).verdict == "fits"

    @cached_property
    def placement(self) -> Placement | None:
        """The best cluster's placement, if every node in it is on offer. The verdict may still be unknown."""
        judgement = self.best.judgement
        if judgement.placement is None:
            return None
        refused = {refusal.node.name for refusal in judgement.survey.refusals}  # for its first role
        is_on_offer = judgement.placement.is_sure or refused.isdisjoint(judgement.placement.nodes)
        return judgement.placement if is_on_offer else None

    @property
    def snippet(self) -> str | None:
        """What to paste so that a typed job starts there."""
        if self.placement is None or not self.job.shape.is_typed:
            return None
        draft = draft_of(self.best.cluster.snapshot, self.best.judgement, self.placement)
        return draft.text(self.nodes_to_avoid if draft.pins else ()) if draft else None

    @property
    def nodes_to_avoid(self) -> list[Node]:
        """The risky nodes that the scheduler might choose, and that the job can do without. The worst first."""
        risks = self._risks[self.best.cluster]
        needed = set(self.placement.nodes if self.placement else ())
        on_offer = (offer.node for offer in self.best.judgement.survey.possible_offers)
        needless = [node for node in on_offer if node.name in risks and node.name not in needed]
        return sorted(needless, key=lambda node: -risks[node.name])

    @property
    def shaky_nodes(self) -> dict[str, Shaky]:
        """Those of its placement, the shakiest first."""
        placed = set(self.placement.nodes if self.placement else ())
        return {name: record for name, record in self.best.cluster.shaky.items() if name in placed}

    @property
    def nodes_that_would_kill_it(self) -> list[str]:
        """The best cluster's scheduler sees nothing wrong with these, and may well choose one."""
        return [miss.node.name for miss in self.best.judgement.survey.refusals if miss.is_only_the_kubelets]

    @property
    def unjudged(self) -> tuple[Unjudged, ...]:
        """The doubts about the job itself, as its best cluster sees it."""
        return self.best.judgement.survey.job.unjudged

    @property
    def closeness(self) -> Closeness | None:
        placement = self.best.judgement.placement
        nodes = {it.node.name: it.node for it in placement.offers if it.pool.resource} if placement else {}
        if len(nodes) < 2:
            return None
        return closeness(self.best.cluster.snapshot, list(nodes.values()), self.job.roles[0].same)

    @cached_property
    def _risks(self) -> dict[ClusterView, Risks]:
        return {judged.cluster: _risks_heeded(judged.cluster, judged.job) for judged in self.clusters}

    def _rank(self, judged: Judged) -> tuple[int, bool, list[float], tuple[float, ...]]:
        judgement = judged.judgement
        placed = judgement.placement.offers if judgement.placement else []
        risk = risk_of(placed, self._risks[judged.cluster])
        room = roominess(placed[0], self.pack) if placed else ()
        return BEST_FIRST.index(judgement.verdict), not judgement.survey.offers, risk, room


def risks_on(cluster: ClusterView) -> Risks:
    """A node that has a fault now is worse than any that only had some."""
    shaky = {name: record.score for name, record in cluster.shaky.items()}
    return shaky | dict.fromkeys(cluster.fleet.faults, math.inf)


def _risks_heeded(cluster: ClusterView, job: Job) -> Risks:
    """A typed job gets a snippet that steers it. A file goes to the scheduler as it is, which knows of no risks."""
    return risks_on(cluster) if job.shape.is_typed else {}


def search(query: Query, context: Context) -> Search:
    if query.job:
        nodes_meant(context, *query.job.shape.left_out)  # a misspelt name would let the bad node in
    return _search(query, context, context.allowance)


def search_again(query: Query, context: Context) -> Search:
    """For a request that was checked earlier. A node that it leaves out may since have been removed."""
    return _search(query, context, Allowance(math.inf))  # a watch that is never judged would never be met


def _search(query: Query, context: Context, allowance: Allowance) -> Search:
    job, clusters = resolve_names(context.clusters, query.job or Job.of(Shape()))
    pack = query.has_word("pack")
    judged = []
    for cluster in clusters:
        own = as_submitted_by(context.asker, cluster, job)
        if job.applied_to and (changed := job.applied_to(cluster.snapshot, own.team or "")) is not cluster.snapshot:
            cluster = ClusterView(cluster.reading, changed, cluster.idle)
        order, risks = node_order(pack, cluster.activity.utilization), _risks_heeded(cluster, own)
        judgement = not_judged(cluster.snapshot, own)
        with allowance.spending():
            judgement = judge(cluster.snapshot, own, order)
            judgement = on_the_safest_nodes(cluster.snapshot, judgement, risks)
        judged.append(Judged(cluster, own, judgement))
    found = Search(job, judged, context.unread_clusters, pack)
    # A file whose runtime or claim is in the cluster says only a part of what it asks for.
    is_partial = any(doubt.code == "unreadable" for doubt in job.unjudged)
    return Search(found.best.job, judged, context.unread_clusters, pack) if is_partial else found
