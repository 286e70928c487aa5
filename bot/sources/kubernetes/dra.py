"""Dynamic resource allocation: devices come from ResourceSlices, and holders from ResourceClaims."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct, field, structs

from bot.config import Kubernetes
from bot.model import Job, Kind, Pool, Unjudged
from bot.model.hardware import cards_behind
from bot.model.selectors import BLOCKING_EFFECTS
from bot.model.units import MIB
from bot.sources.kubernetes import objects, vendors
from bot.sources.kubernetes.objects import Named, Object, Quantity, Reference, amount, epoch

DeviceId = tuple[str, str, str]  # driver, pool, name
Counters = Mapping[tuple[str, str], int]  # by counter set and counter


class Value(Object):
    string: str = ""
    value: Quantity = 0


class CounterSet(Object):
    name: str = ""
    counter_set: str = ""
    counters: dict[str, Value] = {}


class DeviceSpec(Object):
    name: str = ""
    attributes: dict[str, Value] = {}
    capacity: dict[str, Value] = {}
    consumes_counters: list[CounterSet] = []
    taints: list[objects.Taint] = []
    node_name: str = ""
    basic: "DeviceSpec | None" = None  # v1beta1 nests everything but the name


class PoolSpec(Object):
    name: str = ""
    generation: int = 0


class SliceSpec(Object):
    driver: str = ""
    node_name: str = ""
    pool: PoolSpec = field(default_factory=PoolSpec)
    devices: list[DeviceSpec] = []
    shared_counters: list[CounterSet] = []


class SliceObject(Named):
    spec: SliceSpec = field(default_factory=SliceSpec)


class DeviceRequest(Object):
    device_class_name: str = ""
    count: int = 1
    allocation_mode: str = ""
    selectors: list[Object] = []
    exactly: "DeviceRequest | None" = None
    first_available: "list[DeviceRequest]" = []


class Result(Object):
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False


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


class DeviceClass(Named):
    spec: ClassSpec = field(default_factory=ClassSpec)


class Gpu(Struct, frozen=True, gc=False):
    id: DeviceId
    uuid: str
    parent: str
    model: str | None
    memory_mib: int | None
    profile: str | None
    healthy: bool
    consumes: Counters


class Slice(Struct, frozen=True, gc=False):
    node: str
    pool: tuple[str, str]
    generation: int
    gpus: tuple[Gpu, ...]
    counters: Counters


class Claim(Struct, frozen=True, gc=False):
    namespace: str
    name: str
    created: float | None
    wanted: tuple[DeviceRequest, ...]
    devices: tuple[DeviceId, ...]
    pods: tuple[str, ...]


class Allocation(NamedTuple):
    claim: Claim
    resource: str
    uuids: tuple[str, ...]


class Census(NamedTuple):
    pools: tuple[Pool, ...]
    cards: int
    allocations: tuple[Allocation, ...]


def _drivers(settings: Kubernetes) -> tuple[str, ...]:
    return (*vendors.DRA_DRIVERS, *settings.dra_drivers)


def read_slice(resource_slice: SliceObject, settings: Kubernetes) -> Slice | None:
    spec = resource_slice.spec
    if spec.driver not in _drivers(settings):
        return None
    nodes = {spec.node_name} if spec.node_name else {device.node_name for device in spec.devices}
    if spec.devices and (len(nodes) > 1 or "" in nodes):
        raise ValueError("its GPUs belong to no single node")
    pool = (spec.driver, spec.pool.name)
    gpus = (_gpu((*pool, device.name), device.basic or device) for device in spec.devices)
    node = next(iter(nodes), "")
    return Slice(node, pool, spec.pool.generation, tuple(filter(None, gpus)), _counters(spec.shared_counters))


def _gpu(device_id: DeviceId, device: DeviceSpec) -> Gpu | None:
    attributes = {name.rpartition("/")[2]: value.string for name, value in device.attributes.items()}
    capacity = {name.rpartition("/")[2]: value.value for name, value in device.capacity.items()}
    if attributes.get("type") == "vfio":  # a card that is already listed, offered to virtual machines
        return None
    profile = attributes.get("profile") or vendors.profile_in(attributes.get("partitionProfile", ""))
    return Gpu(
        id=device_id,
        uuid=attributes.get("uuid", ""),
        parent=attributes.get("parentUUID", ""),
        model=attributes.get("productName") or attributes.get("model"),
        memory_mib=amount(capacity.get("memory", 0)) // MIB or None,
        profile=profile or ("mig" if attributes.get("type") == "mig" else None),
        healthy=all(taint.effect not in BLOCKING_EFFECTS for taint in device.taints),
        consumes=_counters(device.consumes_counters),
    )


def _counters(sets: Iterable[CounterSet]) -> Counters:
    return {(s.name or s.counter_set, name): amount(c.value) for s in sets for name, c in s.counters.items()}


def read_claim(claim: ClaimObject, settings: Kubernetes) -> Claim | None:
    drivers = _drivers(settings)
    asked = (claim.spec.spec or claim.spec).devices.requests
    choices = (request.exactly or next(iter(request.first_available), request) for request in asked)
    wanted = tuple(c for c in choices if c.device_class_name in (*drivers, vendors.MIG_CLASS))
    results = claim.status.allocation.devices.results
    devices = tuple((r.driver, r.pool, r.device) for r in results if r.driver in drivers and not r.admin_access)
    if not wanted and not devices:
        return None
    meta, pods = claim.metadata, tuple(sorted(user.name for user in claim.status.reserved_for))
    return Claim(meta.namespace, meta.name, epoch(meta.creation_timestamp), wanted, devices, pods)


def with_claims(job: Job, claims: Iterable[Claim]) -> Job:
    """Add the GPUs that a pod asks for through its claims."""
    wanted = [device for claim in claims for device in claim.wanted]
    if job.gpus or not wanted:
        return job
    device_class = wanted[0].device_class_name
    if any(d.selectors or d.allocation_mode == "All" or d.device_class_name != device_class for d in wanted):
        job = job.with_unjudged(Unjudged("device_selectors"))
    gpus = sum(max(1, device.count) for device in wanted)
    kind: Kind = "mig" if device_class == vendors.MIG_CLASS else "whole"
    return job.with_shape(structs.replace(job.shape, gpus=gpus, resource=device_class, kind=kind))


def census(slices: Sequence[Slice], claims: Iterable[Claim], extended: Mapping[str, str]) -> Census:
    """Count one node's devices. `extended` maps device classes to the resource names that reach them."""
    newest = {s.pool: s.generation for s in sorted(slices, key=lambda s: s.generation)}
    current = [s for s in slices if s.generation == newest[s.pool]]
    gpus = {gpu.id: gpu for s in current for gpu in s.gpus}
    owners = {device: claim for claim in claims for device in claim.devices if device in gpus}
    counters = {counter: value for s in current for counter, value in s.counters.items()}
    left = Counter(counters)
    for device in owners:
        left.subtract(gpus[device].consumes)

    groups: dict[tuple[str, str | None, str | None], list[Gpu]] = defaultdict(list)
    for gpu in gpus.values():
        groups[gpu.id[0], gpu.profile, gpu.model].append(gpu)
    pools, allocations = [], []
    for (driver, profile, model), group in groups.items():
        device_class = vendors.MIG_CLASS if profile and driver == "gpu.nvidia.com" else driver
        several_models = sum(key[:2] == (driver, profile) for key in groups) > 1
        resource = "/".join(filter(None, [device_class, profile, model if several_models else None]))
        aliases = tuple(filter(None, [device_class, extended.get(device_class)]))
        kind: Kind = "mig" if profile else "whole"
        selector = (driver, model) if model else None
        pool = Pool(resource, kind, model, group[0].memory_mib, profile, aliases=aliases, selector=selector)
        if counters:
            working = [structs.replace(gpu, healthy=True) for gpu in group]
            pool = structs.replace(pool, vacant_when_empty=len(_obtainable(working, counters)))
        pools.append(_counted(pool, group, owners, left))
        by_claim: dict[tuple[str, str], list[Gpu]] = defaultdict(list)
        for gpu in (gpu for gpu in group if gpu.id in owners):
            by_claim[owners[gpu.id].namespace, owners[gpu.id].name].append(gpu)
        for held in by_claim.values():
            allocations.append(Allocation(owners[held[0].id], resource, tuple(gpu.uuid for gpu in held)))
    return Census(tuple(pools), _cards(list(gpus.values())), tuple(allocations))


def _obtainable(gpus: list[Gpu], counters: Counters) -> list[Gpu]:
    """Those that could be had together, out of what is left of their cards."""
    left = Counter(counters)
    obtainable = []
    for gpu in gpus:
        if gpu.healthy and all(left[counter] >= need for counter, need in gpu.consumes.items()):
            left.subtract(gpu.consumes)
            obtainable.append(gpu)
    return obtainable


def _counted(pool: Pool, group: list[Gpu], owners: Mapping[DeviceId, Claim], left: Counters) -> Pool:
    held = [gpu for gpu in group if gpu.id in owners]
    unheld = [gpu for gpu in group if gpu.id not in owners]
    obtainable = _obtainable(unheld, left)
    # A partitionable card is listed whole and as every slice that it could become. Count it whole until
    # it is carved, and count a possible slice only once someone holds it.
    free = [gpu for gpu in obtainable if not (gpu.profile and gpu.consumes)]
    broken = [gpu for gpu in unheld if not gpu.healthy and not (gpu.profile and gpu.consumes)]
    return structs.replace(
        pool,
        total=len(held) + len(free) + len(broken),
        held=len(held),
        free=len(free),
        vacant=len(obtainable),
        unhealthy=len(broken) + sum(not gpu.healthy for gpu in held),
    )


def _cards(gpus: list[Gpu]) -> int:
    whole = [gpu for gpu in gpus if not gpu.profile]
    fixed_slices = [gpu for gpu in gpus if gpu.profile and not (gpu.consumes and whole)]
    parents = {gpu.parent for gpu in fixed_slices if gpu.parent} - {gpu.uuid for gpu in whole}
    orphans = Counter(gpu.profile or "" for gpu in fixed_slices if not gpu.parent)
    return len(whole) + len(parents) + cards_behind(orphans)
