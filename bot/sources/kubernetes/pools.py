"""Turn what a node advertises through device plugins into pools and a count of cards."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from bot.config import Kubernetes
from bot.model import Pool, Trouble, Unjudged
from bot.model.hardware import cards_behind, memory_in_name
from bot.sources.kubernetes import sharing, vendors
from bot.sources.kubernetes.labels import Labels, expected_resource, memory_mib, model_of, number, physical_cards
from bot.sources.kubernetes.objects import Metadata
from bot.sources.kubernetes.vendors import AMD, NEURON_CORES, NEURON_DEVICES, NVIDIA, VOLCANO_SLOTS

CARD_SLOTS = Unjudged("card_slots")
_MIG_INVALID = "-MIG-INVALID"
_MOST_CARDS_ON_A_NODE = 8
_AMD_PARTITIONS_PER_CARD = {"d": 2, "t": 3, "q": 4, "c": 8}


class Hardware(NamedTuple):
    pools: tuple[Pool, ...]  # with nothing held yet
    cards: int
    silent: bool = False  # labelled as a GPU node, yet advertising none
    register: tuple[sharing.RegisteredCard, ...] = ()  # the cards behind its slots
    neuron_cores: int = 0  # of the devices in its first pool


def hardware_of(
    meta: Metadata, capacity: Mapping[str, int], allocatable: Mapping[str, int], settings: Kubernetes
) -> Hardware:
    labels = meta.labels
    # Retired resources linger at zero.
    advertised = sorted(
        resource
        for resource in {*capacity, *allocatable}
        if vendors.kind_of(resource, settings) and (capacity.get(resource) or allocatable.get(resource))
    )
    if labels.get(f"{NVIDIA}.product", "").endswith(_MIG_INVALID) and not any(map(allocatable.get, advertised)):
        return _with_invalid_mig(labels, capacity, settings)
    if not advertised:
        return _unadvertised(labels, settings)
    if advertised[0] in NEURON_DEVICES:
        return _neuron(advertised, labels, capacity, allocatable, settings)

    pools = []
    register: tuple[sharing.RegisteredCard, ...] = ()
    for resource in advertised:
        total, healthy = capacity.get(resource, 0), allocatable.get(resource, 0)
        pool = _describe(resource, total, labels, f"{resource}.shared" in advertised, settings)
        listed = meta.annotations.get(sharing.REGISTERS.get(resource, ""))
        if listed or resource == VOLCANO_SLOTS:
            register = sharing.registered_cards(listed or "")
            pool = _as_slots(pool, register)
        if len(advertised) == 1 and pool.kind == "whole":
            total = max(total, physical_cards(labels, resource))  # a card that fell off the bus is not advertised
        pools.append(pool.counted(total=total, healthy=healthy, held=0))
    return Hardware(tuple(pools), len(register) or _cards(pools, labels), register=register)


def _describe(resource: str, total: int, labels: Labels, renamed: bool, settings: Kubernetes) -> Pool:
    kind = vendors.kind_of(resource, settings) or "whole"
    prefix = resource.removesuffix(".shared")  # GFD's labels keep the original name
    labelled, selector = model_of(labels, settings)
    model = labels.get(f"{prefix}.product") or labelled or vendors.model_in(resource)
    profile = vendors.profile_in(resource)
    if profile is None and prefix in (NVIDIA, AMD):
        splits = ("cloud.google.com/gke-gpu-partition-size", "amd.com/compute-memory-partition")
        profile = vendors.profile_in(" ".join([model or "", *(labels.get(key, "") for key in splits)]))
    if profile:
        has_own_label = "-MIG-" in (model or "") or prefix != NVIDIA
        memory = (number(labels, f"{prefix}.memory") if has_own_label else 0) or memory_in_name(profile)
    elif kind == "shared" and (virtual_model := vendors.model_in(resource)):
        memory = memory_in_name(virtual_model)
    else:
        memory = memory_mib(labels, model, settings)

    replicated = not renamed and (_replicas(labels, prefix) > 1 or (model or "").endswith("-SHARED"))
    inflated = not profile and 0 < physical_cards(labels, resource) < total
    if replicated or inflated or labels.get("cloud.google.com/gke-gpu-sharing-strategy") not in (None, ""):
        kind = "shared"
    elif profile and kind == "whole":
        kind = "mig"
    gives_several = _gives_several(labels, prefix, total) if kind == "shared" else True
    return Pool(resource, kind, model, memory, profile, selector=selector, gives_several=gives_several)


def _gives_several(labels: Labels, prefix: str, total: int) -> bool | None:
    """Whether the device plugin lets one container have more than one of these shares."""
    if strategy := labels.get("cloud.google.com/gke-gpu-sharing-strategy"):
        return strategy == "mps" and total <= _replicas(labels, prefix)  # and then only on a node with one card
    if labels.get(f"{prefix}.sharing-strategy") == "mps" or labels.get("nvidia.com/mps.capable") == "true":
        return False
    is_time_sliced = prefix == NVIDIA or prefix.startswith("nvidia.com/mig-")
    return None if is_time_sliced else True


def _as_slots(pool: Pool, register: tuple[sharing.RegisteredCard, ...]) -> Pool:
    """Slots promise nothing until we know what is left on each card."""
    card = register[0] if register else sharing.RegisteredCard()
    model = pool.model or card.type or None
    return replace(
        pool,
        kind="shared",
        model=model,
        memory_mib=pool.memory_mib or card.devmem or None,
        unjudged=CARD_SLOTS,
        gives_several=True,
    )


def _neuron(
    advertised: list[str],
    labels: Labels,
    capacity: Mapping[str, int],
    allocatable: Mapping[str, int],
    settings: Kubernetes,
) -> Hardware:
    """One pool of devices, whichever of their names and however many cores are advertised beside it."""
    resource, *other_names = [name for name in advertised if name in NEURON_DEVICES]
    total = max(capacity.get(resource, 0), physical_cards(labels, resource))
    pool = replace(_describe(resource, 0, labels, False, settings), aliases=tuple(other_names))
    pool = pool.counted(total=total, healthy=allocatable.get(resource, 0), held=0)
    cores_each = capacity.get(NEURON_CORES, 0) // max(1, capacity.get(resource, 0))
    return Hardware((pool,), pool.total, neuron_cores=cores_each)


def _replicas(labels: Labels, prefix: str) -> int:
    return number(labels, f"{prefix}.replicas", "cloud.google.com/gke-max-shared-clients-per-gpu")


def _cards(pools: list[Pool], labels: Labels) -> int:
    whole = sum(pool.total for pool in pools if pool.kind == "whole")
    divided = [pool for pool in pools if pool.kind != "whole"]
    if not divided:
        return whole
    count_is_slices = "-MIG-" in labels.get(f"{NVIDIA}.product", "")
    labelled = physical_cards(labels, divided[0].resource)
    if labelled := labelled or (0 if count_is_slices else number(labels, f"{NVIDIA}.count")):
        return max(labelled, whole)

    cards, slices = whole, {}
    for pool in divided:
        usual_replicas = sharing.SLOTS_PER_CARD if pool.resource == VOLCANO_SLOTS else 1
        devices = math.ceil(pool.total / (_replicas(labels, pool.resource.removesuffix(".shared")) or usual_replicas))
        if pool.profile and "px_" in pool.profile:
            cards += math.ceil(devices / _AMD_PARTITIONS_PER_CARD[pool.profile[0]])
        elif pool.profile:
            slices[pool.profile] = devices
        else:
            cards += devices if devices < pool.total else 1  # shares alone prove only one card
    return cards + cards_behind(slices, divided[0].model)


def _with_invalid_mig(labels: Labels, capacity: Mapping[str, int], settings: Kubernetes) -> Hardware:
    """Its labels no longer say how many GPUs it will have once it is mended, so no likely number is ruled out."""
    model = labels[f"{NVIDIA}.product"].removesuffix(_MIG_INVALID)
    cards = physical_cards(labels, NVIDIA)
    total = capacity.get(NVIDIA) or cards
    pool = Pool(NVIDIA, model=model, memory_mib=memory_mib(labels, model, settings), withheld=Trouble("mig_layout"))
    pool = replace(pool.counted(total=total, healthy=0, held=0), vacant_when_empty=total or _MOST_CARDS_ON_A_NODE)
    return Hardware((pool,), cards or total)


def _unadvertised(labels: Labels, settings: Kubernetes) -> Hardware:
    resource = expected_resource(labels, settings)
    if resource is None or not vendors.kind_of(resource, settings):
        return Hardware((), 0)
    pool = _describe(resource, 0, labels, False, settings)
    cards = number(labels, f"{NVIDIA}.count") or physical_cards(labels, resource)
    pool = pool.counted(total=cards * (_replicas(labels, resource) or 1), healthy=0, held=0)
    return Hardware((pool,), _cards([pool], labels), silent=True)
