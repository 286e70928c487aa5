"""Kueue's queues, cohorts, flavors and topologies, as each object states them."""

import math
from typing import NamedTuple

from msgspec import Raw, field

from bot.config import Kubernetes
from bot.model import Requirement, Taint
from bot.model.cohorts import Slot
from bot.model.queues import ClusterQueue, Flavor, Preempts
from bot.sources.kubernetes import objects, vendors
from bot.sources.kubernetes.kueue_workloads import branch_name
from bot.sources.kubernetes.objects import Json, Named, Object, Quantity, Selector, amount_of
from bot.sources.kubernetes.podspec import TolerationSpec, toleration_of
from bot.sources.kubernetes.priorities import PriorityClass


class FlavorResource(Object):
    name: str = ""
    nominal_quota: Quantity = 0
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None
    total: Quantity = 0


class FlavorQuotas(Object):
    name: str = ""
    resources: list[FlavorResource] = []


class ResourceGroup(Object):
    flavors: list[FlavorQuotas] = []


class BorrowWithinCohort(Object):
    policy: str = "Never"
    max_priority_threshold: int | None = None


class Preemption(Object):
    within_cluster_queue: Preempts = "Never"
    reclaim_within_cohort: Preempts = "Never"
    borrow_within_cohort: BorrowWithinCohort = field(default_factory=BorrowWithinCohort)


class QueueSpec(Object):
    cluster_queue: str = ""
    resource_groups: list[ResourceGroup] = []
    cohort_name: str = ""
    cohort: str = ""
    parent_name: str = ""  # of a Cohort
    parent: str = ""
    stop_policy: str = "None"
    queueing_strategy: str = ""
    namespace_selector: Selector | None = None
    admission_checks: list[str] = []
    admission_checks_strategy: Raw = Raw()
    flavor_fungibility: Json = {}
    preemption: Preemption = field(default_factory=Preemption)

    @property
    def is_stopped(self) -> bool:
        return self.stop_policy != "None"


class QueueStatus(objects.Status):
    flavors_reservation: list[FlavorQuotas] = []
    flavors_usage: list[FlavorQuotas] = []
    pending_workloads: int = 0
    fair_sharing: Raw = Raw()


class QueueObject(Named):
    spec: QueueSpec = field(default_factory=QueueSpec)
    status: QueueStatus = field(default_factory=QueueStatus)


class FlavorSpec(Object):
    node_labels: dict[str, str] = {}
    node_taints: list[objects.Taint] = []
    tolerations: list[TolerationSpec] = []
    topology_name: str = ""


class FlavorObject(Named):
    spec: FlavorSpec = field(default_factory=FlavorSpec)


class Level(Object):
    node_label: str = ""


class TopologySpec(Object):
    levels: list[Level] = []


class TopologyObject(Named):
    spec: TopologySpec = field(default_factory=TopologySpec)


class FlavorRecord(NamedTuple):
    flavor: Flavor
    topology: str


class StatedQuota(NamedTuple):
    nominal: int
    used: int
    borrowing_limit: int | None
    lending_limit: int | None


class QueueRecord(NamedTuple):
    """A ClusterQueue, or a Cohort: that has quotas of the same form, and its `cohort` is its parent."""

    cohort: str
    quotas: dict[Slot, StatedQuota]
    groups: tuple[tuple[Slot, ...], ...]
    gpu_resources: tuple[str, ...]
    policies: ClusterQueue  # without what other objects say
    namespaces: tuple[Requirement, ...] | None  # None if it admits none
    has_checks: bool
    pending: int


def read_flavor(item: FlavorObject, settings: Kubernetes) -> FlavorRecord:
    spec = item.spec
    taints = [Taint(it.key, it.value, it.effect, bool(vendors.kind_of(it.key, settings))) for it in spec.node_taints]
    tolerations = tuple(map(toleration_of, spec.tolerations))
    flavor = Flavor(item.metadata.name, spec.node_labels, tolerations, tuple(taints), bool(spec.topology_name))
    return FlavorRecord(flavor, spec.topology_name)


def read_topology(item: TopologyObject, settings: Kubernetes) -> tuple[str, ...]:
    return tuple(level.node_label for level in item.spec.levels)


def read_priority(item: PriorityClass, settings: Kubernetes) -> int:
    return item.value


def read_cluster_queue(queue: QueueObject, settings: Kubernetes) -> QueueRecord:
    spec, status = queue.spec, queue.status
    in_use = status.flavors_reservation or status.flavors_usage
    used = {Slot(flavor.name, it.name): it.total for flavor in in_use for it in flavor.resources}
    quotas: dict[Slot, StatedQuota] = {}
    groups = []
    for group in spec.resource_groups:
        stated = {Slot(flavor.name, it.name): it for flavor in group.flavors for it in flavor.resources}
        quotas |= {slot: _stated_quota(it, used.get(slot, 0)) for slot, it in stated.items()}
        groups.append(tuple(stated))
    return QueueRecord(
        cohort=spec.cohort_name or spec.cohort or spec.parent_name or spec.parent,
        quotas=quotas,
        groups=tuple(groups),
        gpu_resources=tuple({slot.resource: None for slot in quotas if vendors.kind_of(slot.resource, settings)}),
        policies=_policies(queue),
        namespaces=None if spec.namespace_selector is None else spec.namespace_selector.requirements,
        has_checks=bool(spec.admission_checks or spec.admission_checks_strategy),
        pending=status.pending_workloads,
    )


def _stated_quota(quota: FlavorResource, used: Quantity) -> StatedQuota:
    borrowing = None if quota.borrowing_limit is None else amount_of(quota.name, quota.borrowing_limit)
    lending = None if quota.lending_limit is None else amount_of(quota.name, quota.lending_limit)
    return StatedQuota(amount_of(quota.name, quota.nominal_quota), amount_of(quota.name, used), borrowing, lending)


def _policies(queue: QueueObject) -> ClusterQueue:
    spec, fungibility = queue.spec, queue.spec.flavor_fungibility
    preemption, to_borrow = spec.preemption, spec.preemption.borrow_within_cohort
    highest_victim = math.inf if to_borrow.max_priority_threshold is None else to_borrow.max_priority_threshold
    return ClusterQueue(
        name=branch_name(queue.metadata.name),
        groups=(),
        is_stopped=spec.is_stopped or queue.status.condition("Active").status == "False",
        is_strict=spec.queueing_strategy == "StrictFIFO",
        preempts_its_own=preemption.within_cluster_queue,
        # Fair sharing picks its victims in other queues by rules that only Kueue's configuration has, so we name none.
        reclaims="Never" if queue.status.fair_sharing else preemption.reclaim_within_cohort,
        preempts_to_borrow_up_to=None if to_borrow.policy == "Never" else highest_victim,
        stops_to_borrow=fungibility.get("whenCanBorrow") != "TryNextFlavor",
        stops_to_preempt=fungibility.get("whenCanPreempt", "TryNextFlavor") != "TryNextFlavor",
        would_rather_preempt=fungibility.get("preference") == "PreemptionOverBorrowing",
    )
