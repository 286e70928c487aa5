"""Turn what a node advertises through device plugins into pools and a count of cards."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Struct, structs

from bot.config import Kubernetes
from bot.model import Pool, Unjudged
from bot.model.hardware import cards_behind, memory_in_name
from bot.sources.kubernetes import vendors
from bot.sources.kubernetes.vendors import NVIDIA, Labels, number

HAMI_REGISTER = "hami.io/node-nvidia-register"
_CARD_SLOTS = Unjudged("card_slots")
_AMD_PARTITIONS_PER_CARD = {"d": 2, "t": 3, "q": 4, "c": 8}


class Hardware(NamedTuple):
    pools: tuple[Pool, ...]  # with nothing held yet
    cards: int
    silent: bool = False  # labelled as a GPU node, yet advertising none


class HamiCard(Struct):
    devmem: Annotated[int, Meta(ge=0, lt=10**7)] = 0
    type: str = ""


def hardware_of(
    labels: Labels,
    hami_register: str | None,
    capacity: Mapping[str, int],
    allocatable: Mapping[str, int],
    settings: Kubernetes,
) -> Hardware:
    # Retired resources linger at zero.
    advertised = sorted(
        resource
        for resource in {*capacity, *allocatable}
        if vendors.kind_of(resource, settings) and (capacity.get(resource) or allocatable.get(resource))
    )
    if not advertised:
        return _unadvertised(labels, settings)
    hami_cards = _hami_cards(hami_register) if hami_register else []
    pools = []
    for resource in advertised:
        total, healthy = capacity.get(resource, 0), allocatable.get(resource, 0)
        pool = _describe(resource, total, labels, f"{resource}.shared" in advertised, settings)
        if hami_register and resource == NVIDIA:
            card = hami_cards[0] if hami_cards else HamiCard()
            model, memory = pool.model or card.type or None, pool.memory_mib or card.devmem or None
            pool = structs.replace(pool, kind="shared", model=model, memory_mib=memory, unjudged=_CARD_SLOTS)
        pools.append(pool.counted(total=total, healthy=healthy, held=0))
    return Hardware(tuple(pools), len(hami_cards) or _cards(pools, labels))


def _describe(resource: str, total: int, labels: Labels, renamed: bool, settings: Kubernetes) -> Pool:
    kind = vendors.kind_of(resource, settings) or "whole"
    prefix = resource.removesuffix(".shared")  # GFD's labels keep the original name
    selector = vendors.model_label(labels, settings)
    model = labels.get(f"{prefix}.product") or (selector[1] if selector else None)
    profile = vendors.profile_in(resource)
    if profile is None and prefix in (NVIDIA, "amd.com/gpu"):
        splits = ("cloud.google.com/gke-gpu-partition-size", "amd.com/compute-memory-partition")
        profile = vendors.profile_in(" ".join([model or "", *(labels.get(key, "") for key in splits)]))
    if profile:
        memory = number(labels, f"{prefix}.memory") if "-MIG-" in (model or "") or prefix != NVIDIA else 0
        memory_mib = memory or memory_in_name(profile)
    else:
        memory_mib = vendors.memory_mib(labels, model, settings)

    replicated = not renamed and (_replicas(labels, prefix) > 1 or (model or "").endswith("-SHARED"))
    inflated = not profile and 0 < vendors.physical_cards(labels, resource) < total
    if replicated or inflated or labels.get("cloud.google.com/gke-gpu-sharing-strategy") not in (None, ""):
        kind = "shared"
    elif profile and kind == "whole":
        kind = "mig"
    unjudged = _CARD_SLOTS if resource.startswith("volcano.sh/") else None
    return Pool(resource, kind, model, memory_mib, profile, selector=selector, unjudged=unjudged)


def _replicas(labels: Labels, prefix: str) -> int:
    return number(labels, f"{prefix}.replicas", "cloud.google.com/gke-max-shared-clients-per-gpu")


def _cards(pools: list[Pool], labels: Labels) -> int:
    whole = sum(pool.total for pool in pools if pool.kind == "whole")
    divided = [pool for pool in pools if pool.kind != "whole"]
    if not divided:
        return whole
    count_is_slices = "-MIG-" in labels.get(f"{NVIDIA}.product", "")
    labelled = vendors.physical_cards(labels, divided[0].resource)
    if labelled := labelled or (0 if count_is_slices else number(labels, f"{NVIDIA}.count")):
        return max(labelled, whole)

    cards, slices = whole, {}
    for pool in divided:
        devices = math.ceil(pool.total / (_replicas(labels, pool.resource.removesuffix(".shared")) or 1))
        if pool.profile and "px_" in pool.profile:
            cards += math.ceil(devices / _AMD_PARTITIONS_PER_CARD[pool.profile[0]])
        elif pool.profile:
            slices[pool.profile] = devices
        else:
            cards += devices if devices < pool.total else 1  # shares alone prove only one card
    return cards + cards_behind(slices, divided[0].model)


def _unadvertised(labels: Labels, settings: Kubernetes) -> Hardware:
    selector = vendors.model_label(labels, settings)
    if not selector and labels.get(f"{NVIDIA}.present") != "true":
        return Hardware((), 0)
    resource = "amd.com/gpu" if selector and selector[0].startswith("amd.com") else NVIDIA
    pool = _describe(resource, 0, labels, False, settings)
    labelled = number(labels, f"{NVIDIA}.count", *vendors.CARD_COUNT_LABELS)
    total = labelled * (_replicas(labels, resource) or 1)
    pool = pool.counted(total=total, healthy=0, held=0)
    return Hardware((pool,), _cards([pool], labels), silent=True)


def _hami_cards(register: str) -> list[HamiCard]:
    try:
        return msgspec.json.decode(register, type=list[HamiCard])
    except (msgspec.DecodeError, RecursionError):
        # Older releases: id,slots,memory,cores,type,… with a colon after each card.
        rows = [card.split(",") for card in register.split(":")]
        return [HamiCard(int(row[2]), row[4]) for row in rows if len(row) > 4 and re.fullmatch("[0-9]{1,7}", row[2])]
