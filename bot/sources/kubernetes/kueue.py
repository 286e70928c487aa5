"""Kueue's queues: their quota in all, by flavor and by cohort, and the flavors that they try."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec import Raw, field
from msgspec.structs import replace

from bot.config import Kubernetes
from bot.model import Quota, Requirement, Taint
from bot.model.queues import Flavor, Queue
from bot.sources.kubernetes import objects, vendors
from bot.sources.kubernetes.objects import Named, Object, Quantity, Selector, amount
from bot.sources.kubernetes.podspec import TolerationSpec, toleration_of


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


class Fungibility(Object):
    when_can_borrow: str = ""


class QueueSpec(Object):
    cluster_queue: str = ""
    resource_groups: list[ResourceGroup] = []
    cohort_name: str = ""
    cohort: str = ""
    parent_name: str = ""  # of a Cohort
    stop_policy: str = "None"
    queueing_strategy: str = ""
    namespace_selector: Selector | None = None
    admission_checks: list[str] = []
    admission_checks_strategy: Raw = Raw()
    flavor_fungibility: Fungibility = field(default_factory=Fungibility)

    @property
    def is_stopped(self) -> bool:
        return self.stop_policy != "None"


class QueueStatus(Object):
    flavors_reservation: list[FlavorQuotas] = []
    flavors_usage: list[FlavorQuotas] = []
    pending_workloads: int = 0


class QueueObject(Named):
    spec: QueueSpec = field(default_factory=QueueSpec)
    status: QueueStatus = field(default_factory=QueueStatus)


class FlavorSpec(Object):
    node_labels: dict[str, str] = {}
    node_taints: list[objects.Taint] = []
    tolerations: list[TolerationSpec] = []


class FlavorObject(Named):
    spec: FlavorSpec = field(default_factory=FlavorSpec)


class Allowance(NamedTuple):
    """One queue's quota of one resource in one flavor."""

    flavor: str
    resource: str
    nominal: int
    used: int
    borrowing_limit: int | None
    guaranteed: int  # the part that it lends to nobody
    goes_with_gpus: bool  # its flavor is chosen together with theirs


class ClusterQueue(NamedTuple):
    name: str
    cohort: str
    is_stopped: bool
    allowances: tuple[Allowance, ...]
    gpu_resources: tuple[str, ...]
    has_unjudged_rules: bool


def read_flavor(flavor: FlavorObject, settings: Kubernetes) -> Flavor:
    spec = flavor.spec
    taints = [Taint(it.key, it.value, it.effect, bool(vendors.kind_of(it.key, settings))) for it in spec.node_taints]
    return Flavor(flavor.metadata.name, spec.node_labels, tuple(map(toleration_of, spec.tolerations)), tuple(taints))


def read_cohort(cohort: QueueObject, settings: Kubernetes) -> bool | None:
    """Kept only where it can lend more than its own queues have."""
    return bool(cohort.spec.parent_name or cohort.spec.resource_groups) or None


def read_cluster_queue(queue: QueueObject, settings: Kubernetes) -> ClusterQueue:
    spec, status = queue.spec, queue.status
    in_use = status.flavors_reservation or status.flavors_usage
    used = {(flavor.name, it.name): it.total for flavor in in_use for it in flavor.resources}
    allowances = []
    gpu_resources: dict[str, None] = {}
    has_more_flavors_to_pick = False
    for group in spec.resource_groups:
        names = [it.name for flavor in group.flavors for it in flavor.resources]
        gpus = [name for name in names if vendors.kind_of(name, settings)]
        is_a_second_gpu_group = bool(gpus and gpu_resources)
        if is_a_second_gpu_group or (not gpus and len(group.flavors) > 1):
            has_more_flavors_to_pick = True
        gpu_resources |= dict.fromkeys(gpus)
        for flavor in group.flavors:
            for it in flavor.resources:
                allowances.append(_allowance(flavor.name, it, used.get((flavor.name, it.name), 0), bool(gpus)))

    admits_everyone = spec.namespace_selector is not None and not spec.namespace_selector.requirements
    has_checks = spec.admission_checks or spec.admission_checks_strategy
    others_go_first = spec.queueing_strategy == "StrictFIFO" and status.pending_workloads
    looks_further = spec.flavor_fungibility.when_can_borrow == "TryNextFlavor"
    is_unjudged = bool(
        has_more_flavors_to_pick or has_checks or others_go_first or looks_further or not admits_everyone
    )
    cohort = spec.cohort_name or spec.cohort
    return ClusterQueue(
        queue.metadata.name, cohort, spec.is_stopped, tuple(allowances), tuple(gpu_resources), is_unjudged
    )


def _allowance(flavor: str, quota: FlavorResource, used: Quantity, goes_with_gpus: bool) -> Allowance:
    scale = 1000 if quota.name == "cpu" else 1
    nominal = amount(quota.nominal_quota, scale)
    borrowing = None if quota.borrowing_limit is None else amount(quota.borrowing_limit, scale)
    guaranteed = 0 if quota.lending_limit is None else max(0, nominal - amount(quota.lending_limit, scale))
    return Allowance(flavor, quota.name, nominal, amount(used, scale), borrowing, guaranteed, goes_with_gpus)


class Kueue:
    def __init__(
        self,
        cluster_queues: Mapping[str, ClusterQueue],
        local_queues: Mapping[str, QueueSpec],
        flavors: Mapping[str, Flavor],
        richer_cohorts: Iterable[str] | None,  # None if we can't see them
    ) -> None:
        self._cluster_queues = cluster_queues
        self._local_queues = local_queues
        self._flavors = flavors
        self._richer_cohorts = None if richer_cohorts is None else set(richer_cohorts)
        self._keys: dict[str, list[str]] = defaultdict(list)  # of the LocalQueues, by ClusterQueue
        for key, local in sorted(local_queues.items()):
            self._keys[local.cluster_queue].append(key)
        self._in_cohort: dict[tuple[str, str, str], list[Allowance]] = defaultdict(list)
        for queue in cluster_queues.values():
            for allowance in queue.allowances:
                self._in_cohort[queue.cohort, allowance.flavor, allowance.resource].append(allowance)

    def quotas(self) -> Iterator[Quota]:
        """A ClusterQueue limits only the jobs that go to one of its LocalQueues, and each of those can be stopped."""
        for name, queue in sorted(self._cluster_queues.items()):
            keys = self._keys[name]
            for resource in queue.gpu_resources:
                quota = _quota(queue, [it for it in queue.allowances if it.resource == resource], _sent_to(keys))
                yield quota
                for key in (key for key in keys if self._local_queues[key].is_stopped):
                    yield replace(
                        quota, name=f"local queue {key}", scope=_sent_to([key]), stopped=True, borrows_from=None
                    )
            for allowance in queue.allowances:
                yield from self._details(queue, allowance, _sent_to(keys))

    def queues(self) -> dict[str, Queue]:
        """By the LocalQueue's namespace and name."""
        return {key: self._queue(queue) for name, queue in self._cluster_queues.items() for key in self._keys[name]}

    def _queue(self, queue: ClusterQueue) -> Queue:
        names = dict.fromkeys(allowance.flavor for allowance in queue.allowances if allowance.goes_with_gpus)
        if not names.keys() <= self._flavors.keys():
            return Queue(is_judged=False)
        resources = frozenset(allowance.resource for allowance in queue.allowances)
        is_judged = not queue.has_unjudged_rules and (not queue.cohort or self._sees_all_of(queue.cohort))
        return Queue(tuple(self._flavors[name] for name in names), resources, is_judged)

    def _sees_all_of(self, cohort: str) -> bool:
        return self._richer_cohorts is not None and cohort not in self._richer_cohorts

    def _details(self, queue: ClusterQueue, own: Allowance, scope: tuple[Requirement, ...]) -> Iterator[Quota]:
        is_counted = own.resource in (*queue.gpu_resources, "cpu", "memory", "pods")
        has_one_flavor = sum(it.resource == own.resource for it in queue.allowances) == 1
        if not is_counted or not (own.goes_with_gpus or has_one_flavor):
            return
        if not has_one_flavor:
            scope = (*scope, Requirement("flavor", "In", (own.flavor,)))
        quota = _quota(queue, [own], scope)
        if not (has_one_flavor and own.resource in queue.gpu_resources):  # which its quota in all says already
            yield replace(quota, name=f"{quota.name}, flavor {own.flavor}", is_detail=True)
        if queue.cohort and self._sees_all_of(queue.cohort):
            others = [it for it in self._in_cohort[queue.cohort, own.flavor, own.resource] if it is not own]
            limit = own.nominal + sum(it.nominal - it.guaranteed for it in others)
            used = own.used + sum(max(0, it.used - it.guaranteed) for it in others)
            name = f"cohort {queue.cohort}, flavor {own.flavor}"
            yield Quota(name, own.resource, limit, scope, used={"": used}, all_at_once=True, is_detail=True)


def _quota(queue: ClusterQueue, allowances: list[Allowance], scope: tuple[Requirement, ...]) -> Quota:
    limit = sum(it.nominal for it in allowances)
    ceiling = None
    if all(it.borrowing_limit is not None for it in allowances):
        ceiling = limit + sum(it.borrowing_limit or 0 for it in allowances)
    may_borrow = bool(queue.cohort) and ceiling != limit and not queue.is_stopped
    return Quota(
        name=f"queue {queue.name}",
        resource=allowances[0].resource,
        limit=limit,
        scope=scope,
        used={"": sum(it.used for it in allowances)},
        all_at_once=True,
        borrows_from=queue.cohort if may_borrow else None,
        ceiling=ceiling,
        stopped=queue.is_stopped,
    )


def _sent_to(local_queues: list[str]) -> tuple[Requirement, ...]:
    teams = sorted({key.partition("/")[0] for key in local_queues})
    return Requirement("team", "In", tuple(teams)), Requirement("queue", "In", tuple(local_queues))


def default_queues(local_queues: Iterable[str]) -> dict[str, dict[str, str]]:
    """By namespace. Kueue's webhook sends a job that names no queue to the one called default, if there is one."""
    return {key.partition("/")[0]: {"queue": key} for key in local_queues if key.endswith("/default")}
