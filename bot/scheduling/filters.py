"""The scheduler's filters: would one node take a member of this job, and if not, why?"""

from collections.abc import Iterator

from msgspec import Struct

from bot.model import Admission, Job, Node, Offer, Pool, Reservation, Shape, Snapshot, Taint, Unjudged, satisfies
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
from bot.scheduling.admission import Obstacles, admit
from bot.scheduling.capacity import Needs, room_on
from bot.scheduling.claims import Claim, claim_on

_MAY_ADD_TOLERATIONS = ("kueue", "runtime_class", "rest_of_spec")


class Refusal(Struct, frozen=True, gc=False):
    node: Node
    pool: Pool
    reasons: tuple[Reason, ...]
    maybe: Offer | None = None  # set when something unjudged could lift every one of the reasons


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
        self._rules: dict[tuple[object, ...], tuple[Admission | Obstacles, Claim | None]] = {}

    def has_room(self, node: Node, pool: Pool) -> bool:
        """A cheap first test: without room, `check` refuses."""
        return self._needs.members_in(room_on(node, pool, self._job.priority), node) > 0

    def is_chosen(self, node: Node) -> bool:
        """Whether the job's own selectors and partitions allow the node."""
        if self._job.partitions and set(self._job.partitions).isdisjoint(node.partitions or ()):
            return False
        return not self._chooses_nodes or self._matches_selector(node)

    def check(self, node: Node, pool: Pool) -> Offer | Refusal:
        reasons: list[Reason] = []
        if node.refuses_all or node.taints or self._chooses_nodes:
            reasons += self._kept_off(node)
        if pool.unjudged or pool.withheld or pool.memory_mib is None:
            reasons += self._gpus_in_doubt(pool)

        room = room_on(node, pool, self._job.priority)
        members = self._needs.members_in(room, node)
        if not members:
            reasons += self._needs.shortages(room, node, pool)

        until = self._next_reservation(node) if self._upcoming else None
        if until and self._job.seconds and not self._ends_by(until.start):
            reasons.append(RunsIntoReservation(until.name, until.maintenance, until.start - self._snapshot.observed_at))

        admission, claim = self._rules_for(node, pool)
        if not isinstance(admission, Admission):
            return Refusal(node, pool, (*reasons, *admission))

        unjudged = admission.unjudged
        if claim and not self._ends_by(claim.starts):
            unjudged += (Unjudged("waiting_jobs", count=claim.jobs),)
        for reason in reasons:
            if (doubt := self._might_lift(reason)) is None:
                return Refusal(node, pool, tuple(reasons))
            unjudged += (doubt,)

        if self._job.one_per_node:
            members = 1
        offer = Offer(node, pool, room.gpus, members, admission, until, claim and claim.starts, unjudged)
        return Refusal(node, pool, tuple(reasons), offer) if reasons else offer

    def _kept_off(self, node: Node) -> Iterator[Obstacle]:
        taints = [taint for taint in node.taints if not self._tolerates(taint)]
        if node.refuses_all or any(taint.temporary for taint in taints):
            yield NodeClosed(node.state, node.reason)
        else:
            # One toleration covers a taint that stands twice, with both effects.
            for taint in {(taint.key, taint.value): taint for taint in taints}.values():
                yield Untolerated(taint, self._shape.is_typed)
        if self._chooses_nodes and not self._matches_selector(node):
            rules = (rule for choice in self._shape.node_choices for rule in choice)
            yield SelectorMismatch(next((rule for rule in rules if not rule.met_by(node.labels)), None))

    def _tolerates(self, taint: Taint) -> bool:
        if not taint.blocks or (taint.marks_gpus and self._shape.is_typed):
            return True
        return any(toleration.covers(taint) for toleration in self._shape.tolerations)

    def _matches_selector(self, node: Node) -> bool:
        return any(satisfies(node.labels, choice) for choice in self._shape.node_choices)

    def _gpus_in_doubt(self, pool: Pool) -> Iterator[Reason]:
        if pool.withheld:
            yield GpusWithheld(pool.withheld)
        if pool.unjudged:
            yield pool.unjudged
        if self._shape.gpu_memory_gb and pool.memory_mib is None:
            yield Unjudged("gpu_memory")

    def _next_reservation(self, node: Node) -> Reservation | None:
        return next((window for window in self._upcoming if node.name in window.nodes), None)

    def _ends_by(self, moment: float | None) -> bool:
        seconds = self._job.seconds
        return bool(seconds and moment and self._snapshot.observed_at + seconds <= moment)

    def _rules_for(self, node: Node, pool: Pool) -> tuple[Admission | Obstacles, Claim | None]:
        key = (node.partitions, pool.resource, pool.aliases)
        if (known := self._rules.get(key)) is None:
            admission = admit(self._snapshot, self._job, self._shape, pool, node.partitions)
            claim = None if self._is_next_in_line else claim_on(self._snapshot, node.partitions or (), pool)
            known = self._rules[key] = (admission, claim)
        return known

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
