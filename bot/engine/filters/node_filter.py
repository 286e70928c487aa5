"""The scheduler's filters: would one node take a member of this job, and if not, why?"""

import math
from collections.abc import Hashable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from bot.engine.filters.capacity import Needs, room_on
from bot.engine.filters.claims import Claim, claim_on
from bot.engine.filters.neighbours import neighbours_of
from bot.engine.gates.admission import Rejection, admission_key, admit, nodes_under_limits
from bot.model import Admission, Job, Node, Offer, Pool, Reservation, Role, Shape, Snapshot, Taint, Unjudged
from bot.model.jobs import ANY_NODE
from bot.model.reasons import (
    GpusWithheld,
    NodeClosed,
    NotEmpty,
    NotInTopology,
    Obstacle,
    OneShareEach,
    PlannedForOthers,
    Reason,
    RunsIntoReservation,
    SelectorMismatch,
    Untolerated,
)

_MAY_ADD_TOLERATIONS = ("kueue", "runtime_class", "rest_of_spec", "gpu_toleration")


class Refusal(Struct, frozen=True, gc=False):
    node: Node
    pool: Pool
    reasons: tuple[Reason, ...]
    offer_if_lifted: Offer | None = None  # set when something unjudged could lift every one of the reasons

    @property
    def is_only_the_kubelets(self) -> bool:
        """The scheduler would bind a pod there, which would then be killed."""
        by_its_devices = [GpusWithheld(fault) for fault in self.node.faults if fault.code == "refuses_pods"]
        return all(reason in (OneShareEach(), *by_its_devices) for reason in self.reasons)


class NodeFilter:
    """One role of one job against one snapshot. It remembers what thousands of nodes have in common."""

    def __init__(self, snapshot: Snapshot, job: Job, role: Role) -> None:
        shape = role.shape
        self.neighbours = neighbours_of(snapshot, job, role)
        self._snapshot = snapshot
        self._job = replace(job, partitions=role.partitions) if role.partitions else job
        self._shape = shape
        self._same = role.same
        self._needs = Needs(shape, job.priority)
        self._needs_by_shape: dict[Shape, Needs] = {}
        self._node_limits = nodes_under_limits(snapshot, job)
        self._chooses_nodes = shape.node_choices != ANY_NODE
        self._upcoming = [window for window in snapshot.reservations if window.start > snapshot.observed_at]
        self._is_next_in_line = job.wait is not None and job.wait.reason.code == "next_in_line"
        self._taints: dict[tuple[Taint, ...], list[Taint]] = {}
        self._admissions: dict[Hashable, Admission | Rejection] = {}
        self._claims: dict[Hashable, Claim | None] = {}

    def might_take(self, node: Node, pool: Pool) -> bool:
        """A cheap first test: where this is false, `check` refuses for certain."""
        if node.taints and self._untolerated(node) and not self._job.unjudged:
            return False
        admission = self._admission(node, pool)
        if isinstance(admission, Rejection):
            return False
        return self._needs_under(admission).members_in(room_on(node, pool, self._job.priority), node) > 0

    def job_allows(self, node: Node) -> bool:
        """Whether the job's own selectors and partitions allow the node."""
        if self._job.partitions and set(self._job.partitions).isdisjoint(node.partitions or ()):
            return False
        return not self._chooses_nodes or self._shape.selects(node)

    def would_let_in(self, node: Node, pool: Pool) -> bool:
        """Once it is empty and in service."""
        is_kept_off = any(not taint.temporary for taint in self._untolerated(node))
        is_too_weak = (
            node.cpu_milli < self._needs.cpu_milli or (node.memory_bytes or math.inf) < self._needs.memory_bytes
        )
        if is_kept_off or is_too_weak or not self.job_allows(node):
            return False
        return isinstance(self._admission(node, pool), Admission)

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
        if pool.unjudged or pool.withheld or pool.memory_mib is None or not pool.gives_several:
            reasons += self._gpus_in_doubt(pool)
        if self._same and self._snapshot.label_for(self._same) not in node.labels:
            reasons.append(NotInTopology(self._same))
        if self.neighbours and (broken := self.neighbours.lasting_obstacle(node)):
            reasons.append(broken)

        admission = self._admission(node, pool)
        needs = self._needs_under(admission)
        room = room_on(node, pool, self._job.priority)
        members = needs.members_in(room, node)
        sharing = self._sharing_obstacle(node, admission) if node.partitions else None
        if sharing:
            reasons.append(sharing)
        if not members and not isinstance(sharing, NotEmpty):
            reasons += needs.shortages(room, node, pool)

        seconds = self._length(admission)
        until = self._next_reservation(node) if self._upcoming else None
        if until and seconds and not self._ends_by(until.start, seconds):
            reasons.append(self._running_into(until))
        planned_for = None if self._job.wait else node.planned_for  # a waiting job has its own place in the plan
        if planned_for and seconds and not self._ends_by(planned_for, seconds):
            reasons.append(PlannedForOthers(max(0, planned_for - self._snapshot.observed_at)))

        if isinstance(admission, Rejection):
            return Refusal(node, pool, (*reasons, *admission.obstacles))

        unjudged = admission.unjudged
        for reason in reasons:
            if (doubt := self._might_lift(reason)) is None:
                return Refusal(node, pool, tuple(reasons))
            unjudged += (doubt,)
        claim = self._claim(node, pool)
        if claim and not self._ends_by(claim.starts, seconds):
            unjudged += (Unjudged("waiting_jobs", count=claim.jobs),)
        elif planned_for is not None and not self._ends_by(planned_for, seconds):
            unjudged += (Unjudged("planned"),)
        if "memory" in admission.shape.left_to_defaults and node.memory_bytes and node.memory_bytes_held:
            unjudged += (Unjudged("default_memory"),)

        offer = Offer(
            node=node,
            pool=pool,
            free=room.gpus,
            members=1 if self._job.one_per_node else members,
            admission=admission,
            until=until,
            claimed_at=_earliest(claim.starts if claim else None, planned_for),
            unjudged=unjudged,
        )
        return Refusal(node, pool, tuple(reasons), offer_if_lifted=offer) if reasons else offer

    def _needs_under(self, admission: Admission | Rejection) -> Needs:
        if isinstance(admission, Rejection) or admission.shape is self._shape:
            return self._needs
        if admission.shape not in self._needs_by_shape:
            self._needs_by_shape[admission.shape] = Needs(admission.shape, self._job.priority)
        return self._needs_by_shape[admission.shape]

    def _sharing_obstacle(self, node: Node, admission: Admission | Rejection) -> NotEmpty | Unjudged | None:
        exclusive = admission.shape.exclusive if isinstance(admission, Admission) else self._shape.exclusive
        if not exclusive or not (node.cpu_milli_held or node.holders):
            return None
        could_be_their_own = all(holder.user == self._job.user for holder in node.holders)
        return Unjudged("exclusive_use") if exclusive == "user" and could_be_their_own else NotEmpty()

    def _length(self, admission: Admission | Rejection) -> float | None:
        """None for a job whose length is still to be chosen. A script that names none gets all that it may."""
        if self._job.seconds or self._job.written_for != "sbatch" or isinstance(admission, Rejection):
            return self._job.seconds
        default = admission.partition.default_seconds if admission.partition else None
        return default or admission.max_seconds or math.inf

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
        in_a_container = min(self._shape.gpus, self._shape.gpus_in_a_container or self._shape.gpus)
        if in_a_container > 1 and not pool.gives_several:
            yield Unjudged("several_shares") if pool.gives_several is None else OneShareEach()

    def _next_reservation(self, node: Node) -> Reservation | None:
        return next((window for window in self._upcoming if node.name in window.nodes), None)

    def _running_into(self, window: Reservation) -> Reason:
        if window.part:
            return Unjudged("partial_reservation", window.name)
        return RunsIntoReservation(window.name, window.maintenance, window.start - self._snapshot.observed_at)

    def _ends_by(self, moment: float | None, seconds: float | None) -> bool:
        return bool(seconds and moment and self._snapshot.observed_at + seconds <= moment)

    def _admission(self, node: Node, pool: Pool) -> Admission | Rejection:
        key = admission_key(node, pool, self._node_limits)
        if (known := self._admissions.get(key)) is None:
            known = self._admissions[key] = admit(self._snapshot, self._job, self._shape, node, pool)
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


def _earliest(one: float | None, other: float | None) -> float | None:
    return min(one, other) if one and other else one or other or None
