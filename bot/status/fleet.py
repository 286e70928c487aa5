"""How a cluster's nodes are. Each part is worked out when it is first asked for, once for each snapshot."""

from collections import Counter
from functools import cached_property

from bot.model import Device, Job, Node, Reservation, Shape, Trouble
from bot.model.incidents import Condition
from bot.model.records import Sample
from bot.model.statuses import GPU_FAULTS
from bot.model.text import natural
from bot.status.accounting import sample_of
from bot.status.activity import Activity
from bot.status.faults import OddDriver, faults_of, faults_on, has_an_old_error, odd_drivers
from bot.status.idleness import Finding, unused_on
from bot.status.node_status import NodeStatus, ShownState, status_of, stranded_in
from bot.status.tally import Sizes, Tally, sizes_by_model, sizes_that_start, starts_if_short, tally

_WORST_FIRST: tuple[ShownState, ...] = ("down", "faulty", "closed", "draining", "drained", "reserved")


class Fleet:
    def __init__(self, activity: Activity) -> None:
        self.snapshot = activity.snapshot
        self._activity = activity

    @cached_property
    def nodes(self) -> dict[str, NodeStatus]:
        """By name. It is costly: for only a few nodes, use `status_of`."""
        snapshot, faults = self.snapshot, self.faults
        return {node.name: status_of(snapshot, node, faults.get(node.name, ())) for node in snapshot.nodes}

    def status_of(self, node: Node) -> NodeStatus:
        """The same as in `nodes`, for an answer that shows only a few."""
        return status_of(self.snapshot, node, self.faults.get(node.name, ()))

    @cached_property
    def faults(self) -> dict[str, tuple[Trouble, ...]]:
        """By node, for those that have any. It costs far less than every node's status."""
        with_errors = self._activity.nodes_with_errors
        found = {}
        for node in self.snapshot.nodes:
            devices = self._activity.on(node) if node.name in with_errors else ()
            if faults := faults_on(node, devices):
                found[node.name] = faults
        return found

    def cannot_see_if_repaired(self, condition: Condition) -> bool:
        """It was a fault that telemetry showed, and there is none for its node now. That is no repair."""
        rests_on_telemetry = any(trouble.code in GPU_FAULTS for trouble in condition.troubles)
        return rests_on_telemetry and condition.subject not in self._activity.by_node

    @cached_property
    def out_or_faulty(self) -> list[NodeStatus]:
        """The worst state comes first."""
        found = [status for status in self._not_ready if status.is_out_or_faulty]
        return sorted(found, key=lambda status: _WORST_FIRST.index(status.state))

    @property
    def reserved(self) -> list[NodeStatus]:
        """The nodes that are kept for someone, faulty or not."""
        return [it for it in self._not_ready if it.node.state == "reserved" and not it.node.in_maintenance]

    @property
    def reserved_but_empty(self) -> list[Node]:
        if self.snapshot.usage_unknown:
            return []
        unused = [status.node for status in self.reserved if not status.node.in_use]
        return [node for node in unused if any(pool.vacant for pool in node.pools)]

    @cached_property
    def stranded(self) -> list[NodeStatus]:
        found = []
        for node in self.snapshot.nodes:
            for pool in node.pools:
                if pool.free and stranded_in(self.snapshot, node, pool):
                    found.append(self.status_of(node))
                    break
        return found

    @cached_property
    def _not_ready(self) -> list[NodeStatus]:
        faults = self.faults
        return [self.status_of(node) for node in self.snapshot.nodes if node.state != "ready" or node.name in faults]

    @property
    def maintenance(self) -> list[Reservation]:
        return [window for window in self.snapshot.reservations if window.maintenance]

    @cached_property
    def tally(self) -> list[Tally]:
        return tally(self.snapshot.nodes, self.stranded)

    @cached_property
    def sizes(self) -> Sizes:
        """The numbers of whole GPUs that start now, for a job that names no model, team or user."""
        return sizes_that_start(self.snapshot, Job.of(Shape()))

    @cached_property
    def takes_a_short_job(self) -> bool:
        return starts_if_short(self.snapshot, Job.of(Shape()))

    @cached_property
    def sizes_by_model(self) -> dict[str, Sizes]:
        return sizes_by_model(self.snapshot, Job.of(Shape()))

    @cached_property
    def findings(self) -> list[Finding]:
        """The held GPUs that are not known to be working, the costliest first."""
        findings = [finding for node in self.snapshot.nodes for finding in unused_on(node, self._activity)]
        return sorted(findings, key=lambda finding: -finding.hours_lost)

    @cached_property
    def idle(self) -> Counter[tuple[str, str]]:
        """How many held GPUs are idle, by node and resource. A node's status lacks it, since it is costly."""
        idle: Counter[tuple[str, str]] = Counter()
        for finding in self.idle_findings:
            idle[finding.node.name, finding.pool.resource] += finding.gpus
        return idle

    @property
    def idle_findings(self) -> list[Finding]:
        return [it for it in self.findings if it.level == "idle"] if self._activity.is_measured else []

    @cached_property
    def old_errors(self) -> list[tuple[str, Device]]:
        """The GPUs with an error that is no fault, each with its node's name."""
        names = sorted(self._activity.nodes_with_errors, key=natural)
        return [(name, it) for name in names for it in self._activity.by_node[name] if has_an_old_error(it)]

    def harmless_xids(self, node: Node) -> list[Device]:
        """Its GPUs whose last XID is no fault: it is old, or an application caused it."""
        return [it for it, _ in self._activity.on(node) if it.last_xid and "xid" not in faults_of(it)]

    @cached_property
    def odd_drivers(self) -> list[OddDriver]:
        return odd_drivers(self._activity.settings.name, self.snapshot.nodes, self._activity.by_node)

    def sample(self) -> Sample:
        return sample_of(self.nodes.values(), self.idle_findings)
