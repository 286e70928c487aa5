"""The scheduler's filters: would one node take a member of this job, and if not, why?"""

from collections.abc import Callable, Hashable, Sequence

from msgspec.structs import replace

from bot.engine.filters.backfill import Backfill
from bot.engine.filters.capacity import Needs, room_on
from bot.engine.filters.checks import checks_for, untolerated_by
from bot.engine.filters.neighbours import neighbours_of
from bot.engine.filters.pools import PoolPicker
from bot.engine.gates.admission import Admitted, admission_key, admit, nodes_under_limits
from bot.model import Admission, Job, Node, Offer, Pool, Refusal, Role, Shape, Snapshot, Unjudged
from bot.model.jobs import ANY_NODE
from bot.model.reasons import (
    NodeClosed,
    NotEmpty,
    Reason,
    RunsIntoReservation,
    Untolerated,
)


class NodeFilter:
    """One role of one job against one snapshot. It remembers what thousands of nodes have in common."""

    def __init__(self, snapshot: Snapshot, job: Job, role: Role) -> None:
        self.neighbours = neighbours_of(snapshot, job, role)
        self.pools_on = PoolPicker(role.shape).pools_on
        self._snapshot = snapshot
        self._job = replace(job, partitions=role.partitions) if role.partitions else job
        self._partitions = frozenset(self._job.partitions)
        self._shape = role.shape
        self._one_per_node = job.one_per_node
        self._reservation = job.trait("reservation")
        self._checks = checks_for(snapshot, role)
        self._backfill = Backfill(snapshot, job) if snapshot.profile.backfills else None
        self._untolerated = untolerated_by(role.shape)
        self._needs = Needs(role.shape, job.priority)
        self._node_limits = nodes_under_limits(snapshot, job)
        self._admissions: dict[Hashable, tuple[Admitted, Needs]] = {}

    def might_take(self, node: Node, pool: Pool) -> bool:
        """A cheap first test: where this is false, `check` refuses for certain."""
        if node.taints and self._untolerated(node.taints) and not self._job.unjudged:
            return False
        if not self._shape.members_with_volumes(node):
            return False
        admission, needs = self._admission(node, pool)
        if not isinstance(admission, Admission):
            return False
        if self._backfill and self._backfill.would_delay_a_job_ahead(node, admission):
            return False
        return needs.members_in(room_on(node, pool, self._job.priority), node) > 0

    @property
    def job_allows_all(self) -> bool:
        return not self._partitions and not self._shape.ties and self._shape.node_choices == ANY_NODE

    def job_allows(self, node: Node) -> bool:
        """Whether the job's own selectors and partitions allow the node."""
        if self._partitions and self._partitions.isdisjoint(node.partitions):
            return False
        if not self._shape.members_with_volumes(node):
            return False
        return self._shape.node_choices == ANY_NODE or self._shape.selects(node)

    def would_let_in(self, node: Node, pool: Pool) -> bool:
        """Whether the node would take a member, once it is empty and in service."""
        is_kept_off = any(not taint.temporary for taint in self._untolerated(node.taints))
        if is_kept_off or self._needs.are_beyond(node) or not self.job_allows(node):
            return False
        admission, _ = self._admission(node, pool)
        return isinstance(admission, Admission)

    def check_pools(self, node: Node, pools: Sequence[Pool]) -> Offer | Refusal:
        """The first pool that would do: a quota may refuse one model and not another. Else the first's refusal."""
        first = self.check(node, pools[0])
        if isinstance(first, Offer):
            return first
        others = (self.check(node, pool) for pool in pools[1:])
        return next((outcome for outcome in others if isinstance(outcome, Offer)), first)

    def check(self, node: Node, pool: Pool) -> Offer | Refusal:
        reasons: list[Reason] = []
        for check in self._checks:
            reasons += check(node, pool)
        if self.neighbours and (broken := self.neighbours.lasting_obstacle(node)):
            reasons.append(broken)

        admission, needs = self._admission(node, pool)
        admitted = admission if isinstance(admission, Admission) else None
        shape = admitted.shape if admitted else self._shape
        sharing = self._sharing_obstacle(node, shape) if shape.exclusive else None
        if sharing:
            reasons.append(sharing)
        room = room_on(node, pool, self._job.priority)
        members = needs.members_in(room, node)
        if not members and not isinstance(sharing, NotEmpty):
            reasons += needs.shortages(room, node, pool)
        if self._backfill:
            reasons += self._backfill.obstacles(node, admitted)
        if self._reservation:
            reasons = [reason for reason in reasons if _reservation_behind(reason) != self._reservation]
        if not isinstance(admission, Admission):
            return Refusal(node, pool, (*reasons, *admission))

        unjudged = admission.unjudged
        for reason in reasons:
            if (doubt := self._might_lift(reason)) is None:
                return Refusal(node, pool, tuple(reasons))
            unjudged += (doubt,)
        if "memory" in shape.left_to_defaults and node.held_of("memory"):
            unjudged += (Unjudged("default_memory"),)
        if shape.minds_sockets and not _suits_any_socket(shape, node, pool):
            unjudged += (Unjudged("sockets"),)
        members = 1 if self._one_per_node else self._shape.members_with_volumes(node, members) or members
        offer = Offer(node, pool, room.gpus, room.spare, members, admission, unjudged)
        if self._backfill:
            offer = self._backfill.with_its_terms(offer)
        return Refusal(node, pool, tuple(reasons), offer_if_lifted=offer) if reasons else offer

    def _sharing_obstacle(self, node: Node, shape: Shape) -> NotEmpty | Unjudged | None:
        """What stops a job that is to have its nodes to itself, or to its user."""
        if not (node.held_of("cpu") or node.holders):
            return None
        could_be_their_own = all(holder.user == self._job.user for holder in node.holders)
        return Unjudged("exclusive_use") if shape.exclusive == "user" and could_be_their_own else NotEmpty()

    def _admission(self, node: Node, pool: Pool) -> tuple[Admitted, Needs]:
        """What the rules say, and what a member then needs: a partition may give it more than it asks."""
        key = admission_key(node, pool, self._node_limits)
        if (known := self._admissions.get(key)) is None:
            admission = admit(self._snapshot, self._job, self._shape, node, pool)
            needs = Needs(admission.shape, self._job.priority) if isinstance(admission, Admission) else self._needs
            known = self._admissions[key] = admission, needs
        return known

    def _might_lift(self, reason: Reason) -> Unjudged | None:
        """The unjudged thing, if any, that could make this no obstacle after all."""
        if isinstance(reason, Unjudged):
            return reason
        for unjudged in self._job.unjudged:
            if isinstance(reason, Untolerated) and unjudged.may_add_tolerations:
                return unjudged
            if unjudged.code == "own_reservation" and _reservation_behind(reason) is not None:
                return unjudged
        return None


def pools_that_let_in(snapshot: Snapshot, job: Job) -> Callable[[Node], list[Pool]]:
    """Gives those of a node's pools that the job's first role could use, once the node is empty and in service."""
    node_filter = NodeFilter(snapshot, job, job.roles[0])
    return lambda node: [pool for pool in node_filter.pools_on(node) if node_filter.would_let_in(node, pool)]


def _reservation_behind(reason: Reason) -> str | None:
    """Its name, which is empty if Slurm hides it."""
    if isinstance(reason, RunsIntoReservation):
        return reason.reservation
    if isinstance(reason, NodeClosed) and reason.state == "reserved":
        return reason.why.detail if reason.why else ""
    return None


def _suits_any_socket(shape: Shape, node: Node, pool: Pool) -> bool:
    """Slurm doesn't say which cores are in use, so a job that minds is sure only where that makes no difference."""
    held, needed = node.held_of("cpu"), shape.needs["cpu"]
    if shape.minds_sockets == "cores":
        return not held
    if node.cpu_by_a_gpu is None or held + needed <= node.cpu_by_a_gpu:
        return True
    return not held and needed * pool.total <= shape.gpus * node.allocatable["cpu"]
