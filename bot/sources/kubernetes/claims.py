"""Dynamic resource allocation, from the asking side: ResourceClaims, their templates, and DeviceClasses."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from bot.config import Kubernetes
from bot.model import Job, Kind, Share, Unjudged
from bot.model.units import MIB
from bot.sources.kubernetes import channels, vendors
from bot.sources.kubernetes.objects import Named, Object, Quantities, Reference, amount, epoch

DeviceId = tuple[str, str, str]  # driver, pool, name

_ONLY_THE_DRIVER = re.compile(r"""\s*device\.driver\s*==\s*['"][^'"]+['"]\s*""")


class Cel(Object):
    expression: str = ""


class DeviceSelector(Object):
    cel: Cel = field(default_factory=Cel)


class CapacityRequest(Object):
    requests: Quantities = {}


class DeviceRequest(Object):
    device_class_name: str = ""
    count: int = 1
    allocation_mode: str = "ExactCount"
    selectors: list[DeviceSelector] = []
    capacity: CapacityRequest = field(default_factory=CapacityRequest)
    exactly: "DeviceRequest | None" = None
    first_available: "list[DeviceRequest]" = []


A_CHANNEL = DeviceRequest(channels.CLASS)


class Result(Object):
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False
    consumed_capacity: Quantities = {}


class Devices(Object):
    requests: list[DeviceRequest] = []
    results: list[Result] = []


class ClaimSpec(Object):
    devices: Devices = field(default_factory=Devices)
    spec: "ClaimSpec | None" = None  # in a ResourceClaimTemplate


class ClaimStatus(Object):
    allocation: ClaimSpec = field(default_factory=ClaimSpec)
    reserved_for: list[Reference] = []


class ClaimObject(Named):
    spec: ClaimSpec = field(default_factory=ClaimSpec)
    status: ClaimStatus = field(default_factory=ClaimStatus)


class ClassSpec(Object):
    extended_resource_name: str = ""
    selectors: list[DeviceSelector] = []


class ClassObject(Named):
    spec: ClassSpec = field(default_factory=ClassSpec)


class Claim(Struct, frozen=True, gc=False):
    namespace: str
    name: str
    created: float | None
    wanted: tuple[DeviceRequest, ...]  # of any class
    devices: Mapping[DeviceId, Share]  # the GPUs that it was given
    pods: tuple[str, ...]
    channels: tuple[str, ...] = ()  # the nodes whose IMEX channels it was given


class GpuClass(NamedTuple):
    """A DeviceClass that gives GPUs."""

    stands_for: str  # the driver's own class, by which pools go
    narrows: bool = False  # it takes only some of that class's devices
    resource: str = ""  # the extended resource that reaches it


def drivers(settings: Kubernetes) -> tuple[str, ...]:
    return (*vendors.DRA_DRIVERS, *settings.dra_drivers)


def read_class(device_class: ClassObject, settings: Kubernetes) -> GpuClass | None:
    """Admins make their own, such as h100. Its expressions tell whose devices it means."""
    name, spec = device_class.metadata.name, device_class.spec
    if name in (*drivers(settings), vendors.MIG_CLASS):
        return GpuClass(name, resource=spec.extended_resource_name)
    expressions = [selector.cel.expression for selector in spec.selectors]
    quoted = re.findall(r"""['"]([^'"]+)['"]""", " ".join(expressions))
    driver = next((word for word in quoted if word in drivers(settings)), None)
    if driver is None:
        return None
    narrows = not all(map(_ONLY_THE_DRIVER.fullmatch, expressions))
    return GpuClass(vendors.MIG_CLASS if "mig" in quoted else driver, narrows, spec.extended_resource_name)


def gpu_classes(read: Mapping[str, GpuClass], settings: Kubernetes) -> dict[str, GpuClass]:
    """By name. The drivers' own are among them, even where we can't list classes."""
    return {name: GpuClass(name) for name in (*drivers(settings), vendors.MIG_CLASS)} | dict(read)


def read_claim(claim: ClaimObject, settings: Kubernetes) -> Claim:
    meta = claim.metadata
    requests = (claim.spec.spec or claim.spec).devices.requests
    wanted = tuple(request.exactly or next(iter(request.first_available), request) for request in requests)
    devices = {
        (result.driver, result.pool, result.device): _share_of(result.consumed_capacity) or Share()
        for result in claim.status.allocation.devices.results
        if result.driver in drivers(settings) and not result.admin_access
    }
    pods = tuple(sorted(user.name for user in claim.status.reserved_for))
    nodes = tuple(it.pool for it in claim.status.allocation.devices.results if it.device.startswith("channel-"))
    return Claim(meta.namespace, meta.name, epoch(meta.creation_timestamp), wanted, devices, pods, nodes)


def _share_of(capacity: Quantities) -> Share | None:
    memory = next((value for name, value in capacity.items() if name.rpartition("/")[2] == "memory"), None)
    return Share(max(1, amount(memory) // MIB)) if memory else None


def with_claims(job: Job, claims: Iterable[Claim], classes: Mapping[str, GpuClass]) -> Job:
    """Add the GPUs that a pod asks for through its claims."""
    requests = [request for claim in claims for request in claim.wanted]
    wanted = [request for request in requests if request.device_class_name in classes]
    others = [request for request in requests if request.device_class_name not in classes]
    if others == [A_CHANNEL] and bool(job.gpus) != bool(wanted):
        job = job.with_unjudged(channels.IN_DOUBT)
    elif others or (job.gpus and wanted):
        job = job.with_unjudged(Unjudged("resource_claims"))
    if job.gpus or not wanted:
        return job

    first = wanted[0]
    gpu_class = classes[first.device_class_name]
    are_alike = all((it.device_class_name, it.capacity) == (first.device_class_name, first.capacity) for it in wanted)
    if gpu_class.narrows or not are_alike or any(it.selectors or it.allocation_mode == "All" for it in wanted):
        job = job.with_unjudged(Unjudged("device_selectors"))
    share = _share_of(first.capacity.requests)
    kind: Kind = "mig" if gpu_class.stands_for == vendors.MIG_CLASS else "whole"
    gpus = sum(max(1, request.count) for request in wanted)
    return job.with_shape(replace(job.shape, gpus=gpus, resource=gpu_class.stands_for, kind=kind, share=share))
