"""The scheduler's filters: would one node take a member of this job, and if not, why?"""

from collections.abc import Hashable, Iterator, Sequence

from msgspec import Struct

from bot.model import Admission, Job, Node, Offer, Pool, Reservation, Shape, Snapshot, Taint, Unjudged
from bot.model.jobs import ANY_NODE
from bot.model.reasons import (
    GpusWithheld,
    NodeClosed,
    Obstacle,
    Reason,
    RunsIntoReservation,
    SelectorMismatch,
    Untolerated,
)
from bot.scheduling.admission import Rejection, admit
from bot.scheduling.capacity import Needs, room_on
from bot.scheduling.claims import Claim, claim_on

_MAY_ADD_TOLERATIONS = ("kueue", "runtime_class", "rest_of_spec")


class Refusal(Struct, frozen=True, gc=False):
    node: Node
    pool: Pool
    reasons: tuple[Reason, ...]
    offer_if_lifted: Offer | None = None  # set when something unjudged could lift every one of the reasons


class NodeFilter:
    """One shape of one job against one snapshot. It remembers what thousands of nodes have in common."""

    def __init__(self, snapshot: Snapshot, job: Job, shape: Shape) -> None:
        self._snapshot = snapshot
        self._job = job
        self._shape = shape
        self._needs = Needs(shape, job.priority)
        self._chooses_nodes = shape.node_choices != ANY_NODE
        self._upcoming = [window for window in snapshot.reservations if window.start > snapshot.observed_at]
        self._is_next_in_line = job.wait is not None and job.wait.reason.code == "next_in_line"
        self._taints: dict[tuple[Taint, ...], list[Taint]] = {}
        self._admissions: dict[Hashable, Admission | Rejection] = {}
        self._claims: dict[Hashable, Claim | None] = {}

    def might_take(self, node: Node, pool: Pool) -> bool:
        """A cheap first test: where this is false, `check` refuses for certain."""
        if not self._needs.members_in(room_on(node, pool, self._job.priority), node):
            return False
        if node.taints and self._untolerated(node) and not self._job.unjudged:
            return False
        return isinstance(self._admission(node, pool), Admission)

    def job_allows(self, node: Node) -> bool:
        """Whether the job's own selectors and partitions allow the node."""
        if self._job.partitions and set(self._job.partitions).isdisjoint(node.partitions or ()):
            return False
        return not self._chooses_nodes or self._shape.selects(node)

    def check_pools(self, node: Node, pools: Sequence[Pool]) -> Offer | Refusal:
        """The first pool that would do: a quota may refuse one model and not another. Else the first's refusal."""
        first = self.check(node, pools[0])
        if isinstance(first, Offer):
            return first
        others = (self.check(node, pool) for pool in pools[1:])
        return next((outcome for outcome in others if isinstance(outcome, Offer)), first)

    def check(self, node: Node, pool: Pool) -> Offer | Refusal:
        reasons: list[Reason] = []
        if node.refuses_all or (node.taints and self._untolerated(node)):
            reasons += self._kept_off(node)
        if self._chooses_nodes and not self._shape.selects(node):
            reasons.append(self._mismatch(node))
        if pool.unjudged or pool.withheld or pool.memory_mib is None:
            reasons += self._gpus_in_doubt(pool)

        room = room_on(node, pool, self._job.priority)
        members = self._needs.members_in(room, node)
        if not members:
            reasons += self._needs.shortages(room, node, pool)

        until = self._next_reservation(node) if self._upcoming else None
        if until and self._job.seconds and not self._ends_by(until.start):
            reasons.append(self._running_into(until))

        admission = self._admission(node, pool)
        if isinstance(admission, Rejection):
            return Refusal(node, pool, (*reasons, *admission.obstacles))

        unjudged = admission.unjudged
        for reason in reasons:
            if (doubt := self._might_lift(reason)) is None:
                return Refusal(node, pool, tuple(reasons))
            unjudged += (doubt,)
        claim = self._claim(node, pool)
        if claim and not self._ends_by(claim.starts):
            unjudged += (Unjudged("waiting_jobs", count=claim.jobs),)

        offer = Offer(
            node=node,
            pool=pool,
            free=room.gpus,
            members=1 if self._job.one_per_node else members,
            admission=admission,
            until=until,
            claimed_at=claim.starts if claim else None,
            unjudged=unjudged,
        )
        return Refusal(node, pool, tuple(reasons), offer_if_lifted=offer) if reasons else offer

    def _kept_off(self, node: Node) -> list[Obstacle]:
        taints = self._untolerated(node)
        if node.refuses_all or any(taint.temporary for taint in taints):
            return [NodeClosed(node.state, node.reason)]
        return [Untolerated(taint, self._shape.is_typed) for taint in taints]

    def _untolerated(self, node: Node) -> list[Taint]:
        if (known := self._taints.get(node.taints)) is None:
            # One toleration covers a taint that stands twice, with both effects.
            distinct = {(taint.key, taint.value): taint for taint in node.taints if not self._tolerates(taint)}
            known = self._taints[node.taints] = list(distinct.values())
        return known

    def _tolerates(self, taint: Taint) -> bool:
        if not taint.blocks or (taint.marks_gpus and self._shape.is_typed):
            return True
        return any(toleration.covers(taint) for toleration in self._shape.tolerations)

    def _mismatch(self, node: Node) -> SelectorMismatch:
        for choice in self._shape.node_choices:
            for rule in choice:
                if not rule.met_by(node.labels):
                    return SelectorMismatch(rule)
        return SelectorMismatch(None)

    def _gpus_in_doubt(self, pool: Pool) -> Iterator[Reason]:
        if pool.withheld:
            yield GpusWithheld(pool.withheld)
        if pool.unjudged:
            yield pool.unjudged
        if self._shape.gpu_memory_gb and pool.memory_mib is None:
            yield Unjudged("gpu_memory")

    def _next_reservation(self, node: Node) -> Reservation | None:
        return next((window for window in self._upcoming if node.name in window.nodes), None)

    def _running_into(self, window: Reservation) -> Reason:
        if window.part:
            return Unjudged("partial_reservation", window.name)
        return RunsIntoReservation(window.name, window.maintenance, window.start - self._snapshot.observed_at)

    def _ends_by(self, moment: float | None) -> bool:
        seconds = self._job.seconds
        return bool(seconds and moment and self._snapshot.observed_at + seconds <= moment)

    def _admission(self, node: Node, pool: Pool) -> Admission | Rejection:
        key = (node.partitions, pool.resource, pool.aliases)
        if (known := self._admissions.get(key)) is None:
            known = self._admissions[key] = admit(self._snapshot, self._job, self._shape, pool, node.partitions)
        return known

    def _claim(self, node: Node, pool: Pool) -> Claim | None:
        if not node.partitions or self._is_next_in_line:
            return None
        gpus_on_node = sum([other.capacity for other in node.pools if other.kind == pool.kind])
        key = (node.partitions, pool.resource, gpus_on_node)
        if key not in self._claims:
            self._claims[key] = claim_on(self._snapshot, node.partitions, pool, gpus_on_node)
        return self._claims[key]

    def _might_lift(self, reason: Reason) -> Unjudged | None:
        """The unjudged thing, if any, that could make this no obstacle after all."""
        if isinstance(reason, Unjudged):
            return reason
        is_reserved = isinstance(reason, NodeClosed) and reason.state == "reserved"
        for unjudged in self._job.unjudged:
            if isinstance(reason, Untolerated) and unjudged.code in _MAY_ADD_TOLERATIONS and not unjudged.harmless:
                return unjudged
            if (is_reserved or isinstance(reason, RunsIntoReservation)) and unjudged.code == "own_reservation":
                return unjudged
        return None
