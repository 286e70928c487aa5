"""ResourceQuota, OpenShift's ClusterResourceQuota and Kueue's ClusterQueue, as quotas."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import field, structs

from bot.config import Kubernetes
from bot.model import Quota, Requirement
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
    # For GPUs, the API server accepts the limits. and bare forms but enforces neither.
    if key.startswith("requests.") and vendors.kind_of(key.removeprefix("requests."), settings):
        return key.removeprefix("requests.")
    return _RESOURCES.get(key)


def read_cluster_queue(queue: QueueObject, settings: Kubernetes) -> tuple[Quota, ...]:
    """One quota for each GPU resource, over all its flavors. `through_local_queues` gives it a scope."""
    limits: Counter[str] = Counter()
    used: Counter[str] = Counter()
    flavors = [flavor for group in queue.spec.resource_groups for flavor in group.flavors]
    may_borrow = False
    for resource in (r for flavor in flavors for r in flavor.resources if vendors.kind_of(r.name, settings)):
        limits[resource.name] += amount(resource.nominal_quota)
        may_borrow |= resource.borrowing_limit is None or amount(resource.borrowing_limit) > 0
    for flavor in queue.status.flavors_reservation or queue.status.flavors_usage:
        used.update({r.name: amount(r.total) for r in flavor.resources if r.name in limits})
    cohort = queue.spec.cohort_name or queue.spec.cohort
    stopped = queue.spec.stop_policy != "None"
    return tuple(
        Quota(
            name=f"queue {queue.metadata.name}",
            resource=resource,
            limit=limit,
            used={"": used[resource]},
            all_at_once=True,
            borrows_from=cohort if cohort and may_borrow and not stopped else None,
            stopped=stopped,
        )
        for resource, limit in limits.items()
    )


def through_local_queues(quotas: Iterable[Quota], local_queues: dict[str, str]) -> Iterator[Quota]:
    """A ClusterQueue limits only the jobs that name one of its LocalQueues."""
    for quota in quotas:
        queues = tuple(sorted(key for key, target in local_queues.items() if f"queue {target}" == quota.name))
        teams = tuple(sorted({key.partition("/")[0] for key in queues}))
        yield structs.replace(quota, scope=(Requirement("team", "In", teams), Requirement("queue", "In", queues)))
