"""ResourceQuota, OpenShift's ClusterResourceQuota and Kueue's ClusterQueue, as quotas."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from msgspec import field, structs

from bot.config import Kubernetes
from bot.model import Quota, Requirement, Unjudged
from bot.sources.kubernetes import vendors
from bot.sources.kubernetes.objects import Named, Object, Quantities, Quantity, Selector, amount

_DEVICE_CLASS_SUFFIX = ".deviceclass.resource.k8s.io/devices"
_RESOURCES = {
    "cpu": "cpu",
    "requests.cpu": "cpu",
    "limits.cpu": "cpu limit",
    "memory": "memory",
    "requests.memory": "memory",
    "limits.memory": "memory limit",
    "pods": "pods",
    "count/pods": "pods",
}
_SCOPES = {
    "Terminating": Requirement("deadline", "Exists"),
    "NotTerminating": Requirement("deadline", "DoesNotExist"),
    "BestEffort": Requirement("best-effort", "Exists"),
    "NotBestEffort": Requirement("best-effort", "DoesNotExist"),
}


class QuotaSpec(Object):
    hard: Quantities = {}
    scopes: list[str] = []
    scope_selector: Selector = field(default_factory=Selector)
    quota: "QuotaSpec | None" = None  # in a ClusterResourceQuota


class Member(Object):
    namespace: str = ""


class QuotaStatus(Object):
    hard: Quantities = {}
    used: Quantities = {}
    total: "QuotaStatus | None" = None  # in a ClusterResourceQuota
    namespaces: list[Member] = []


class QuotaObject(Named):
    spec: QuotaSpec = field(default_factory=QuotaSpec)
    status: QuotaStatus = field(default_factory=QuotaStatus)


class FlavorResource(Object):
    name: str = ""
    nominal_quota: Quantity = 0
    borrowing_limit: Quantity | None = None
    total: Quantity = 0


class Flavor(Object):
    name: str = ""
    resources: list[FlavorResource] = []


class ResourceGroup(Object):
    flavors: list[Flavor] = []


class QueueSpec(Object):
    cluster_queue: str = ""
    resource_groups: list[ResourceGroup] = []
    cohort_name: str = ""
    cohort: str = ""
    stop_policy: str = "None"

    @property
    def is_stopped(self) -> bool:
        return self.stop_policy != "None"


class QueueStatus(Object):
    flavors_reservation: list[Flavor] = []
    flavors_usage: list[Flavor] = []


class QueueObject(Named):
    spec: QueueSpec = field(default_factory=QueueSpec)
    status: QueueStatus = field(default_factory=QueueStatus)


def read_quota(quota: QuotaObject, settings: Kubernetes) -> tuple[Quota, ...]:
    meta, spec, status = quota.metadata, quota.spec.quota or quota.spec, quota.status.total or quota.status
    teams = (meta.namespace,) if meta.namespace else tuple(m.namespace for m in quota.status.namespaces)
    scope = [Requirement("team", "In", teams), *(_scope(name) for name in spec.scopes)]
    scope += [_scope(e.scope_name, e.operator, e.values) for e in spec.scope_selector.match_expressions]
    quotas = []
    for key, hard in (status.hard or spec.hard).items():
        if resource := _limited_resource(key, settings):
            scale = 1000 if resource.startswith("cpu") else 1
            used = {"": amount(status.used.get(key, 0), scale)}
            limit = amount(hard, scale)
            must_be_stated = resource.startswith(("cpu", "memory"))
            quotas.append(Quota(meta.key, resource, limit, tuple(scope), used=used, must_be_stated=must_be_stated))
    return tuple(quotas)


def _scope(name: str, operator: str = "Exists", values: Iterable[str] = ()) -> Requirement:
    trait = "priority-class" if name == "PriorityClass" else name
    return _SCOPES.get(name) or Requirement(trait, operator, tuple(values))


def _limited_resource(key: str, settings: Kubernetes) -> str | None:
    if key.endswith(_DEVICE_CLASS_SUFFIX):
        device_class = key.removesuffix(_DEVICE_CLASS_SUFFIX)
        is_gpu = device_class in (*vendors.DRA_DRIVERS, vendors.MIG_CLASS, *settings.dra_drivers)
        return device_class if is_gpu else None
    if key.startswith(f"requests.{vendors.CLASS_AS_RESOURCE}"):
        return _limited_resource(key.rpartition("/")[2] + _DEVICE_CLASS_SUFFIX, settings)
    # For GPUs, the API server accepts the limits. and bare forms but enforces neither.
    if key.startswith("requests.") and vendors.kind_of(key.removeprefix("requests."), settings):
        return key.removeprefix("requests.")
    return _RESOURCES.get(key)


def read_cluster_queue(queue: QueueObject, settings: Kubernetes) -> tuple[Quota, ...]:
    """One quota for each GPU resource, over all its flavors. `through_local_queues` gives it a scope."""
    by_resource: dict[str, list[FlavorResource]] = defaultdict(list)
    for group in queue.spec.resource_groups:
        for resource in (resource for flavor in group.flavors for resource in flavor.resources):
            if vendors.kind_of(resource.name, settings):
                by_resource[resource.name].append(resource)
    used: Counter[str] = Counter()
    for flavor in queue.status.flavors_reservation or queue.status.flavors_usage:
        used.update({r.name: amount(r.total) for r in flavor.resources if r.name in by_resource})

    cohort = queue.spec.cohort_name or queue.spec.cohort
    quotas = []
    for name, flavors in by_resource.items():
        limit = sum(amount(flavor.nominal_quota) for flavor in flavors)
        ceiling = None
        if all(flavor.borrowing_limit is not None for flavor in flavors):
            ceiling = limit + sum(amount(flavor.borrowing_limit or 0) for flavor in flavors)
        may_borrow = bool(cohort) and ceiling != limit and not queue.spec.is_stopped
        quota = Quota(
            name=f"queue {queue.metadata.name}",
            resource=name,
            limit=limit,
            used={"": used[name]},
            all_at_once=True,
            borrows_from=cohort if may_borrow else None,
            ceiling=ceiling,
            stopped=queue.spec.is_stopped,
            unjudged=Unjudged("kueue"),
        )
        quotas.append(quota)
    return tuple(quotas)


def through_local_queues(quotas: Iterable[Quota], local_queues: Mapping[str, QueueSpec]) -> Iterator[Quota]:
    """A ClusterQueue limits only the jobs that go to one of its LocalQueues, and each of those can be stopped."""
    by_cluster_queue = defaultdict(list)
    for key, local in sorted(local_queues.items()):
        by_cluster_queue[f"queue {local.cluster_queue}"].append(key)
    for quota in quotas:
        keys = by_cluster_queue[quota.name]
        yield structs.replace(quota, scope=_sent_to(keys))
        for key in keys:
            if local_queues[key].is_stopped:
                name = f"local queue {key}"
                yield structs.replace(quota, name=name, scope=_sent_to([key]), stopped=True, borrows_from=None)


def _sent_to(local_queues: list[str]) -> tuple[Requirement, ...]:
    teams = sorted({key.partition("/")[0] for key in local_queues})
    return Requirement("team", "In", tuple(teams)), Requirement("queue", "In", tuple(local_queues))


def default_queues(local_queues: Iterable[str]) -> dict[str, dict[str, str]]:
    """By namespace. Kueue's webhook sends a job that names no queue to the one called default, if there is one."""
    return {key.partition("/")[0]: {"queue": key} for key in local_queues if key.endswith("/default")}
