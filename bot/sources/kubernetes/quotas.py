"""ResourceQuota and OpenShift's ClusterResourceQuota, as quotas."""

from collections.abc import Iterable

from msgspec import field
from msgspec.structs import replace

from bot.config import Kubernetes
from bot.model import Quota, Requirement
from bot.model.amounts import LIMIT, is_extended
from bot.sources.kubernetes import vendors
from bot.sources.kubernetes.objects import Named, Object, Quantities, Selector, amount_of

_DEVICE_CLASS_SUFFIX = ".deviceclass.resource.k8s.io/devices"
_WITH_LIMITS = ("cpu", "memory", "ephemeral-storage")  # of any other, a pod's limit is its request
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


class CoveredNamespace(Object):
    namespace: str = ""


class QuotaStatus(Object):
    hard: Quantities = {}
    used: Quantities = {}
    total: "QuotaStatus | None" = None  # in a ClusterResourceQuota
    namespaces: list[CoveredNamespace] = []


class QuotaObject(Named):
    spec: QuotaSpec = field(default_factory=QuotaSpec)
    status: QuotaStatus = field(default_factory=QuotaStatus)


def read_quota(quota: QuotaObject, settings: Kubernetes) -> tuple[Quota, ...]:
    meta, spec, status = quota.metadata, quota.spec.quota or quota.spec, quota.status.total or quota.status
    teams = (meta.namespace,) if meta.namespace else tuple(m.namespace for m in quota.status.namespaces)
    scope = [Requirement("team", "In", teams), *(_scope(name) for name in spec.scopes)]
    scope += [_scope(e.scope_name, e.operator, e.values) for e in spec.scope_selector.match_expressions]
    quotas = []
    for key, hard in (status.hard or spec.hard).items():
        if resource := _limited_resource(key, settings):
            unit = resource.removesuffix(LIMIT)
            limit, used = amount_of(unit, hard), {"": amount_of(unit, status.used.get(key, 0))}
            must_be_stated = unit in ("cpu", "memory")
            quotas.append(Quota(meta.key, resource, limit, tuple(scope), used=used, must_be_stated=must_be_stated))
    return tuple(quotas)


def with_gpus_told_apart(quotas: Iterable[Quota], settings: Kubernetes) -> tuple[Quota, ...]:
    """Marks the limits on a vendor's resources that are no GPUs, be they a namespace's or a queue's."""

    def told_apart(quota: Quota) -> Quota:
        is_no_gpu = "/" in quota.resource and not vendors.kind_of(quota.resource, settings)
        return replace(quota, is_no_gpu=True) if is_no_gpu else quota

    return tuple(map(told_apart, quotas))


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
    if key in ("pods", "count/pods"):
        return "pods"
    if key.startswith("limits."):
        resource = key.removeprefix("limits.")
        return resource + LIMIT if resource in _WITH_LIMITS else None
    resource = key.removeprefix("requests.")
    if resource in _WITH_LIMITS or resource.startswith("hugepages-"):
        return resource
    # The API server accepts a GPU's bare name too, or any other extended resource's, but doesn't enforce it.
    return resource if key.startswith("requests.") and is_extended(resource) else None
