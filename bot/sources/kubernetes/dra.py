"""Dynamic resource allocation: one node's devices, from its ResourceSlices and the claims on them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from bot.config import Kubernetes
from bot.model import Card, Kind, Pool
from bot.model.hardware import cards_behind
from bot.model.selectors import BLOCKING_EFFECTS
from bot.model.units import MIB
from bot.sources.kubernetes import channels, objects, vendors
from bot.sources.kubernetes.claims import Claim, DeviceId, GpuClass, drivers
from bot.sources.kubernetes.objects import Named, Object, Quantity, amount

Counters = Mapping[tuple[str, str], int]  # by counter set and counter
Owners = Mapping[DeviceId, Sequence[Claim]]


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
    allow_multiple_allocations: bool = False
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
    api_version: str = ""
    spec: SliceSpec = field(default_factory=SliceSpec)


class TaintedDevices(Object):
    """What is left out matches anything."""

    driver: str = ""
    pool: str = ""
    device: str = ""

    def covers(self, device_id: DeviceId) -> bool:
        chosen = (self.driver, self.pool, self.device)
        return all(choice in ("", actual) for choice, actual in zip(chosen, device_id, strict=True))


class TaintRuleSpec(Object):
    device_selector: TaintedDevices | None = None
    taint: objects.Taint = field(default_factory=objects.Taint)


class TaintRule(Named):
    spec: TaintRuleSpec = field(default_factory=TaintRuleSpec)


class Gpu(Struct, frozen=True, gc=False):
    id: DeviceId
    uuid: str
    parent: str
    model: str | None
    memory_mib: int | None
    profile: str | None
    healthy: bool
    consumes: Counters
    shareable: bool  # by memory, among several claims
    for_machines: bool  # a second listing of a card, for virtual machines

    @property
    def is_only_possible(self) -> bool:
        """A partitionable card is listed whole, and as every slice that it could become."""
        return bool(self.profile and self.consumes)


class Slice(Struct, frozen=True, gc=False):
    node: str
    pool: tuple[str, str]
    generation: int
    gpus: tuple[Gpu, ...]
    counters: Counters
    api_version: str  # empty in a live listing


class Census(NamedTuple):
    """The DRA devices of one node."""

    pools: tuple[Pool, ...]
    cards: int
    allocations: tuple[tuple[Claim, str, str], ...]  # a claim, the pool's resource, and the UUID of one GPU


def read_slice(resource_slice: SliceObject, settings: Kubernetes) -> Slice | None:
    spec = resource_slice.spec
    if spec.driver == channels.DRIVER and any(device.name.startswith("channel-") for device in spec.devices):
        return Slice(spec.node_name, (spec.driver, spec.pool.name), 0, (), {}, resource_slice.api_version)
    if spec.driver not in drivers(settings):
        return None
    nodes = {spec.node_name} if spec.node_name else {device.node_name for device in spec.devices}
    if spec.devices and (len(nodes) > 1 or "" in nodes):
        raise ValueError("its GPUs belong to no single node")
    pool = (spec.driver, spec.pool.name)
    gpus = tuple(_gpu((*pool, device.name), device.basic or device) for device in spec.devices)
    node = next(iter(nodes), "")
    return Slice(node, pool, spec.pool.generation, gpus, _counters(spec.shared_counters), resource_slice.api_version)


def read_taint_rule(rule: TaintRule, settings: Kubernetes) -> TaintedDevices | None:
    return rule.spec.device_selector if rule.spec.taint.effect in BLOCKING_EFFECTS else None


def _gpu(device_id: DeviceId, device: DeviceSpec) -> Gpu:
    attributes = {name.rpartition("/")[2]: value.string for name, value in device.attributes.items()}
    capacity = {name.rpartition("/")[2]: value.value for name, value in device.capacity.items()}
    profile = attributes.get("profile") or vendors.profile_in(attributes.get("partitionProfile", ""))
    memory_mib = amount(capacity.get("memory", 0)) // MIB or None
    return Gpu(
        id=device_id,
        uuid=attributes.get("uuid", ""),
        parent=attributes.get("parentUUID") or attributes.get("parentPciAddr", ""),
        model=attributes.get("productName") or attributes.get("model"),
        memory_mib=memory_mib,
        profile=profile or ("mig" if attributes.get("type") == "mig" else None),
        healthy=all(taint.effect not in BLOCKING_EFFECTS for taint in device.taints),
        consumes=_counters(device.consumes_counters),
        shareable=device.allow_multiple_allocations and memory_mib is not None,
        for_machines=attributes.get("type") == "vfio",
    )


def _counters(sets: Iterable[CounterSet]) -> Counters:
    return {(s.name or s.counter_set, name): amount(c.value) for s in sets for name, c in s.counters.items()}


def census(
    slices: Sequence[Slice],
    claims: Iterable[Claim],
    classes: Mapping[str, GpuClass],
    tainted: Sequence[TaintedDevices],
) -> Census:
    newest = {s.pool: s.generation for s in sorted(slices, key=lambda s: s.generation)}
    current = [s for s in slices if s.generation == newest[s.pool]]
    owners = defaultdict(list)
    for claim in claims:
        for device in claim.devices:
            owners[device].append(claim)
    gpus = _each_card_once([gpu for s in current for gpu in s.gpus], owners)
    gpus = [replace(gpu, healthy=False) if any(rule.covers(gpu.id) for rule in tainted) else gpu for gpu in gpus]

    counters = {counter: value for s in current for counter, value in s.counters.items()}
    counters_left = Counter(counters)
    groups: dict[tuple[str, str | None, str | None], list[Gpu]] = defaultdict(list)
    for gpu in gpus:
        groups[gpu.id[0], gpu.profile, gpu.model].append(gpu)
        if gpu.id in owners:
            counters_left.subtract(gpu.consumes)

    pools, allocations = [], []
    for (driver, profile, _), group in groups.items():
        has_several_models = sum(key[:2] == (driver, profile) for key in groups) > 1
        pool = _describe(group[0], has_several_models, classes)
        if all(gpu.shareable for gpu in group):
            pools.append(_shared(pool, group, owners))
        else:
            pools.append(_counted(pool, group, owners, counters, counters_left))
        allocations += [(claim, pool.resource, gpu.uuid) for gpu in group for claim in owners.get(gpu.id, ())]
    return Census(tuple(pools), _cards(gpus), tuple(allocations))


def _each_card_once(listed: list[Gpu], owners: Owners) -> list[Gpu]:
    """A card's listing for virtual machines counts only while one has it, and then in place of the other."""
    in_machines = [gpu for gpu in listed if gpu.for_machines and gpu.id in owners]
    taken = {gpu.uuid for gpu in in_machines if gpu.uuid}
    by_id = {gpu.id: gpu for gpu in listed if not gpu.for_machines and gpu.uuid not in taken}
    return [*by_id.values(), *in_machines]


def _describe(gpu: Gpu, has_several_models: bool, classes: Mapping[str, GpuClass]) -> Pool:
    driver = gpu.id[0]
    own_class = vendors.MIG_CLASS if gpu.profile and driver == "gpu.nvidia.com" else driver
    resource = "/".join(filter(None, [own_class, gpu.profile, gpu.model if has_several_models else None]))
    extended = [it.resource for it in classes.values() if it.stands_for == own_class and it.resource and not it.narrows]
    aliases = (own_class, *extended, vendors.CLASS_AS_RESOURCE + own_class)
    kind: Kind = "mig" if gpu.profile else "whole"
    selector = (driver, gpu.model) if gpu.model else None
    return Pool(resource, kind, gpu.model, gpu.memory_mib, gpu.profile, aliases=aliases, selector=selector)


def _shared(pool: Pool, group: list[Gpu], owners: Owners) -> Pool:
    """There are no slots to count: each claim is one share, and so is the room left on each card."""
    cards = []
    for gpu in group:
        card = Card(gpu.memory_mib or 0, healthy=gpu.healthy)
        for claim in owners.get(gpu.id, ()):
            card = card.with_share(claim.devices[gpu.id])
        cards.append(card)
    held = sum(card.sharers for card in cards)
    total = held + sum(card.memory_mib_free > 0 for card in cards)
    unhealthy = sum(not card.healthy for card in cards)
    return replace(pool, kind="shared", cards=tuple(cards)).counted(total=total, healthy=total - unhealthy, held=held)


def _counted(pool: Pool, group: list[Gpu], owners: Owners, counters: Counters, counters_left: Counters) -> Pool:
    """A card counts whole until it is carved, and a possible slice only once someone holds it."""
    held = [gpu for gpu in group if gpu.id in owners]
    unheld = [gpu for gpu in group if gpu.id not in owners]
    obtainable = _obtainable([gpu for gpu in unheld if gpu.healthy], counters_left)
    free = [gpu for gpu in obtainable if not gpu.is_only_possible]
    broken = [gpu for gpu in unheld if not gpu.healthy and not gpu.is_only_possible]
    return replace(
        pool,
        total=len(held) + len(free) + len(broken),
        held=len(held),
        free=len(free),
        vacant=len(obtainable),
        vacant_when_empty=len(_obtainable(group, counters)) if counters else None,
        unhealthy=len(broken) + sum(not gpu.healthy for gpu in held),
    )


def _obtainable(gpus: list[Gpu], counters: Counters) -> list[Gpu]:
    """Those that could be had together, out of what is left of their cards."""
    left = Counter(counters)
    obtainable = []
    for gpu in gpus:
        if all(left[counter] >= need for counter, need in gpu.consumes.items()):
            left.subtract(gpu.consumes)
            obtainable.append(gpu)
    return obtainable


def _cards(gpus: list[Gpu]) -> int:
    whole = [gpu for gpu in gpus if not gpu.profile]
    fixed_slices = [gpu for gpu in gpus if gpu.profile and not (gpu.consumes and whole)]
    parents = {gpu.parent for gpu in fixed_slices if gpu.parent} - {gpu.uuid for gpu in whole}
    orphans = Counter(gpu.profile or "" for gpu in fixed_slices if not gpu.parent)
    return len(whole) + len(parents) + cards_behind(orphans)
