"""Kueue's queues: their quota in all, by flavor and by cohort, and the flavors that they try."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Raw, field
from msgspec.structs import replace

from bot.config import Kubernetes
from bot.model import Quota, Requirement, Taint
from bot.model.queues import Flavor, Queue
from bot.sources.kubernetes import objects, vendors
from bot.sources.kubernetes.objects import Json, Named, Object, Quantity, Selector, amount_of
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
    lending_limit: int | None
    goes_with_gpus: bool  # its flavor is chosen together with theirs


class ClusterQueue(NamedTuple):
    """A ClusterQueue, or a Cohort: that has quotas of the same form, and its `cohort` is its parent."""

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
    looks_further = spec.flavor_fungibility.get("whenCanBorrow") == "TryNextFlavor"
    is_unjudged = any((has_more_flavors_to_pick, has_checks, others_go_first, looks_further, not admits_everyone))
    cohort = spec.cohort_name or spec.cohort or spec.parent_name or spec.parent
    return ClusterQueue(
        queue.metadata.name, cohort, spec.is_stopped, tuple(allowances), tuple(gpu_resources), is_unjudged
    )


def _allowance(flavor: str, quota: FlavorResource, used: Quantity, goes_with_gpus: bool) -> Allowance:
    nominal = amount_of(quota.name, quota.nominal_quota)
    borrowing = None if quota.borrowing_limit is None else amount_of(quota.name, quota.borrowing_limit)
    lending = None if quota.lending_limit is None else amount_of(quota.name, quota.lending_limit)
    return Allowance(flavor, quota.name, nominal, amount_of(quota.name, used), borrowing, lending, goes_with_gpus)


class _Branch(NamedTuple):
    """A queue, or a cohort with all that is under it, for one resource in one flavor."""

    quota: int
    used: int
    kept: int  # the part that it lends to nobody
    borrowing_limit: int | None

    def room(self, room_in_parent: int) -> int:
        room = max(0, self.kept - self.used) + room_in_parent
        return room if self.borrowing_limit is None else min(room, self.quota + self.borrowing_limit - self.used)


class _Cohorts:
    """The tree through which queues borrow. A cohort exists once it is named, with or without an object."""

    def __init__(self, queues: Iterable[ClusterQueue], cohorts: Mapping[str, ClusterQueue]) -> None:
        self._cohorts = cohorts
        self._queues_in: dict[str, list[ClusterQueue]] = defaultdict(list)
        for queue in queues:
            self._queues_in[queue.cohort].append(queue)
        self._branches: dict[tuple[str, str, str], _Branch] = {}

    def lineage(self, name: str) -> list[str]:
        """The cohorts from the root down to this one. Empty if they form a ring, where Kueue admits nothing."""
        names: list[str] = []
        while name:
            if name in names:
                return []
            names.insert(0, name)
            name = self._cohorts[name].cohort if name in self._cohorts else ""
        return names

    def limit_and_room(self, queue: ClusterQueue, own: Allowance) -> tuple[int, int]:
        """The most that its cohorts could give the queue, and what they have left, whatever its borrowing limit."""
        root, *below = [self._cohort(name, own) for name in self.lineage(queue.cohort)]
        limit, room = root.quota, root.quota - root.used
        for branch in (*below, _branch(queue, own)._replace(borrowing_limit=None)):
            limit, room = branch._replace(used=0).room(limit), branch.room(room)
        return limit, room

    def _cohort(self, name: str, like: Allowance) -> _Branch:
        key = name, like.flavor, like.resource
        if key not in self._branches:
            members = [_branch(queue, like) for queue in self._queues_in[name]]
            members += [self._cohort(it.name, like) for it in self._cohorts.values() if it.cohort == name]
            self._branches[key] = _branch(self._cohorts.get(name), like, members)
        return self._branches[key]


def _branch(holder: ClusterQueue | None, like: Allowance, members: Sequence[_Branch] = ()) -> _Branch:
    quota = sum(it.quota - it.kept for it in members)
    used = sum(max(0, it.used - it.kept) for it in members)
    for own in holder.allowances if holder else ():
        if (own.flavor, own.resource) == (like.flavor, like.resource):
            quota += own.nominal
            kept = 0 if own.lending_limit is None else max(0, quota - own.lending_limit)
            return _Branch(quota, used + own.used, kept, own.borrowing_limit)
    return _Branch(quota, used, 0, None)


class Kueue:
    def __init__(
        self,
        cluster_queues: Mapping[str, ClusterQueue],
        local_queues: Mapping[str, QueueSpec],
        flavors: Mapping[str, Flavor],
        cohorts: Mapping[str, ClusterQueue] | None,  # None if we can't see them
    ) -> None:
        self._cluster_queues = cluster_queues
        self._local_queues = local_queues
        self._flavors = flavors
        self._cohorts = None if cohorts is None else _Cohorts(cluster_queues.values(), cohorts)
        self._keys: dict[str, list[str]] = defaultdict(list)  # of the LocalQueues, by ClusterQueue
        for key, local in sorted(local_queues.items()):
            self._keys[local.cluster_queue].append(key)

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
        with_gpus = frozenset(allowance.resource for allowance in queue.allowances if allowance.goes_with_gpus)
        sees_its_cohort = not queue.cohort or bool(self._cohorts and self._cohorts.lineage(queue.cohort))
        flavors = tuple(self._flavors[name] for name in names)
        return Queue(flavors, resources, sees_its_cohort and not queue.has_unjudged_rules, with_gpus)

    def _details(self, queue: ClusterQueue, own: Allowance, scope: tuple[Requirement, ...]) -> Iterator[Quota]:
        """The quotas behind a queue's total: its own in one flavor, and its cohort's."""
        is_counted = own.resource in (*queue.gpu_resources, "cpu", "memory", "pods")
        has_one_flavor = sum(it.resource == own.resource for it in queue.allowances) == 1
        if not is_counted or not (own.goes_with_gpus or has_one_flavor):
            return
        if not has_one_flavor:
            scope = (*scope, Requirement("flavor", "In", (own.flavor,)))
        quota = _quota(queue, [own], scope)
        if not (has_one_flavor and own.resource in queue.gpu_resources):  # which its quota in all says already
            yield replace(quota, name=f"{quota.name}, flavor {own.flavor}", is_detail=True)
        if self._cohorts and self._cohorts.lineage(queue.cohort):
            limit, room = self._cohorts.limit_and_room(queue, own)
            name = f"cohort {queue.cohort}, flavor {own.flavor}"
            yield Quota(name, own.resource, limit, scope, used={"": limit - room}, all_at_once=True, is_detail=True)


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
    """Kueue's webhook sends a job that names no queue to its namespace's queue called default, if there is one."""
    return {key.partition("/")[0]: {"queue": key} for key in local_queues if key.endswith("/default")}
