"""Read volume claims, persistent volumes and storage classes."""

import sys
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal

from msgspec import field
from msgspec.structs import replace

from bot.config import Kubernetes
from bot.model import Requirement
from bot.model.interning import interner
from bot.model.volumes import ANYWHERE, Choices, StorageClass, StorageLimit, StorageRoom, Volume, VolumeClaim, both
from bot.sources.kubernetes.objects import (
    Expression,
    Named,
    NodeSelector,
    Object,
    Quantities,
    Quantity,
    Reference,
    Selector,
    amount,
    epoch,
)
from bot.sources.kubernetes.quotas import QuotaObject

_NOT_YET_CREATED = 1e12  # later than any class that exists
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
_DEFAULT_CLASS = ("storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")
_OF_A_CLASS = ".storageclass.storage.k8s.io/"
_LIMITED: dict[str, Literal["claims", "bytes"]] = {
    "requests.storage": "bytes",
    "persistentvolumeclaims": "claims",
    "count/persistentvolumeclaims": "claims",
}
_ZONE, _REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
_SUCCESSORS = {"failure-domain.beta.kubernetes.io/zone": _ZONE, "failure-domain.beta.kubernetes.io/region": _REGION}
_ZONE_LABELS = (*_SUCCESSORS, _REGION, _ZONE)
_IN_NO_ZONE = tuple(Requirement(key, "DoesNotExist") for key in _ZONE_LABELS)
_interned = interner()


class Phase(Object):
    phase: str = ""


class Requests(Object):
    requests: Quantities = {}


class ClaimSpec(Object):
    access_modes: list[str] = []
    resources: Requests = field(default_factory=Requests)
    storage_class_name: str | None = None
    volume_mode: str = ""
    volume_name: str = ""
    selector: Selector = field(default_factory=Selector)


class ClaimObject(Named):
    spec: ClaimSpec = field(default_factory=ClaimSpec)
    status: Phase = field(default_factory=Phase)


class VolumeAffinity(Object):
    required: NodeSelector | None = None


class Csi(Object):
    driver: str = ""


class VolumeSpec(Object):
    csi: Csi = field(default_factory=Csi)
    nfs: Object | None = None
    access_modes: list[str] = []
    capacity: Quantities = {}
    storage_class_name: str = ""
    volume_mode: str = ""
    claim_ref: Reference | None = None
    node_affinity: VolumeAffinity = field(default_factory=VolumeAffinity)


class VolumeObject(Named):
    spec: VolumeSpec = field(default_factory=VolumeSpec)
    status: Phase = field(default_factory=Phase)


class Topology(Object):
    match_label_expressions: list[Expression] = []


class ClassObject(Named):
    provisioner: str = ""
    volume_binding_mode: str = ""
    allowed_topologies: list[Topology] = []


class CapacityObject(Named):
    storage_class_name: str = ""
    node_topology: Selector | None = None
    capacity: Quantity = 0
    maximum_volume_size: Quantity | None = None


class Allocatable(Object):
    count: int | None = None


class NodeDriver(Object):
    name: str = ""
    allocatable: Allocatable | None = None


class CsiNodeSpec(Object):
    drivers: list[NodeDriver] | None = None


class CsiNodeObject(Named):
    spec: CsiNodeSpec = field(default_factory=CsiNodeSpec)


def read_claim(claim: ClaimObject, _: Kubernetes | None = None) -> VolumeClaim:
    meta, spec = claim.metadata, claim.spec
    storage_class = meta.annotations.get(_OLD_CLASS, spec.storage_class_name)
    was_bound = "pv.kubernetes.io/bind-completed" in meta.annotations or claim.status.phase in ("Bound", "Lost")
    return VolumeClaim(
        size=amount(spec.resources.requests.get("storage", 0)),
        modes=_modes(*spec.access_modes),
        storage_class=storage_class and sys.intern(storage_class),
        is_block=spec.volume_mode == "Block",
        selector=spec.selector.requirements,
        volume="" if claim.status.phase == "Lost" else spec.volume_name,
        is_bound=was_bound and bool(spec.volume_name),
        is_deleted=bool(meta.deletion_timestamp),
        selected_node="" if was_bound else meta.annotations.get("volume.kubernetes.io/selected-node", ""),
    )


def read_volume(volume: VolumeObject, _: Kubernetes | None = None) -> Volume:
    meta, spec, owner = volume.metadata, volume.spec, volume.spec.claim_ref
    in_use = Volume(
        modes=_modes(*spec.access_modes),
        storage_class=sys.intern(meta.annotations.get(_OLD_CLASS, spec.storage_class_name)),
        affinity=_affinity(spec.node_affinity.required),
        zones=_zones(meta.labels),
        driver=sys.intern(spec.csi.driver) if spec.nfs is None else "nfs",
    )
    if volume.status.phase not in ("", "Pending", "Available") or meta.deletion_timestamp:
        return _interned(in_use)
    return replace(
        in_use,
        is_free=True,
        name=meta.name,
        size=amount(spec.capacity.get("storage", 0)),
        is_block=spec.volume_mode == "Block",
        kept_for=f"{owner.namespace}/{owner.name}" if owner else "",
        labels=tuple(meta.labels.items()),
    )


def read_class(item: ClassObject, _: Kubernetes | None = None) -> StorageClass:
    meta = item.metadata
    is_default = any(meta.annotations.get(key) == "true" for key in _DEFAULT_CLASS)
    topologies = [
        tuple(Requirement(it.key, "In", tuple(it.values)) for it in term.match_label_expressions)
        for term in item.allowed_topologies
    ]
    return StorageClass(
        name=meta.name,
        makes_volumes=item.provisioner not in ("", "kubernetes.io/no-provisioner"),
        waits_for_a_pod=item.volume_binding_mode == "WaitForFirstConsumer",
        driver=item.provisioner,
        topologies=tuple(topologies) or ANYWHERE,
        default_since=(epoch(meta.creation_timestamp) or _NOT_YET_CREATED) if is_default else None,
    )


def read_capacity(item: CapacityObject, _: Kubernetes) -> StorageRoom:
    if item.node_topology is None:  # which no node reaches
        return StorageRoom(item.storage_class_name, (), -1)
    largest = item.capacity if item.maximum_volume_size is None else item.maximum_volume_size
    return StorageRoom(sys.intern(item.storage_class_name), item.node_topology.requirements, amount(largest))


def read_csi_node(item: CsiNodeObject, _: Kubernetes) -> dict[str, int]:
    """The most volumes that each driver can attach to it."""
    drivers = item.spec.drivers or ()
    return {
        sys.intern(it.name): it.allocatable.count
        for it in drivers
        if it.allocatable and it.allocatable.count is not None
    }


def limits_in(quota: QuotaObject) -> Iterator[StorageLimit]:
    meta = quota.metadata
    for key, hard in (quota.status.hard or quota.spec.hard).items():
        storage_class, _, resource = key.rpartition(_OF_A_CLASS)
        if resource in _LIMITED:
            left = amount(hard) - amount(quota.status.used.get(key, 0))
            yield StorageLimit(meta.namespace, meta.name, storage_class or None, _LIMITED[resource], left)


def _affinity(required: NodeSelector | None) -> Choices:
    """The scheduler tests only a node's labels against it, so a term's fields rule out nothing."""
    if required is None:
        return ANYWHERE
    terms = [term for term in required.node_selector_terms if term.requirements]
    return tuple(Selector(term.match_expressions).requirements for term in terms)


def _zones(labels: dict[str, str]) -> Choices:
    """A node that names neither a zone nor a region reaches them all."""
    choices = ANYWHERE
    for key in _ZONE_LABELS:
        if key not in labels:
            continue
        values = tuple(labels[key].split("__"))
        ways: Choices = ((Requirement(key, "In", values),),)
        if key in _SUCCESSORS:
            ways += ((Requirement(key, "DoesNotExist"), Requirement(_SUCCESSORS[key], "In", values)),)
        choices = both(choices, ways)
    return ANYWHERE if choices == ANYWHERE else (*choices, _IN_NO_ZONE)


@lru_cache(maxsize=64)
def _modes(*modes: str) -> tuple[str, ...]:
    """Thousands of claims then share one tuple."""
    return modes
