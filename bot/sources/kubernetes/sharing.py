"""Schedulers that give out parts of cards. HAMi, Volcano and KAI each say in annotations what they gave to whom."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Struct

from bot.languages import tr
from bot.model import Card, Share
from bot.sources.kubernetes.objects import Metadata
from bot.sources.kubernetes.vendors import NVIDIA, VOLCANO_SLOTS

SLOTS_PER_CARD = 10  # unless a site changes it

# By the resource that counts slots: the node annotation that lists its cards, and the resource for their memory.
REGISTERS = {NVIDIA: "hami.io/node-nvidia-register", VOLCANO_SLOTS: "volcano.sh/node-vgpu-register"}
MEMORY_RESOURCES = {NVIDIA: "nvidia.com/gpumem", VOLCANO_SLOTS: "volcano.sh/vgpu-memory"}
_PERCENTAGE_RESOURCES = ("nvidia.com/gpumem-percentage", "volcano.sh/vgpu-memory-percentage")
_CORE_RESOURCES = ("nvidia.com/gpucores", "volcano.sh/vgpu-cores")
AMOUNTS_ON_A_CARD = {*MEMORY_RESOURCES.values(), *_PERCENTAGE_RESOURCES, *_CORE_RESOURCES}

_ALLOCATIONS = ("hami.io/vgpu-devices-allocated", "volcano.sh/vgpu-ids-new")
_ALLOCATION = re.compile(r"([^,:;\s]+),[^,:;]*,([0-9]{1,7}),([0-9]{1,3})")  # id, vendor, MiB, cores
# The text forms of a register. HAMi's has the cores after the memory, and the NUMA node after the model.
_REGISTERED = re.compile(r"([^,:]+),([0-9]{1,5}),([0-9]{1,7}),(?:[0-9]+,)?([^,:]*),(?:[0-9]+,)?(true|false)?")
_KAI_GROUP = "runai-gpu-group"


class RegisteredCard(Struct, frozen=True):
    id: str = ""
    count: int = SLOTS_PER_CARD
    devmem: Annotated[int, Meta(ge=0, lt=10**7)] = 0
    type: str = ""
    health: bool = True


class CardUse(NamedTuple):
    """One pod's part of one card."""

    card: str
    share: Share


def registered_cards(register: str) -> tuple[RegisteredCard, ...]:
    try:
        return msgspec.json.decode(register, type=tuple[RegisteredCard, ...])
    except (msgspec.DecodeError, RecursionError):
        rows = filter(None, map(_REGISTERED.match, register.split(":")))
        return tuple(RegisteredCard(row[1], int(row[2]), int(row[3]), row[4], row[5] != "false") for row in rows)


def share_in_resources(wanted: Mapping[str, int]) -> Share | None:
    """What a pod asks of HAMi or Volcano."""
    if AMOUNTS_ON_A_CARD.isdisjoint(wanted):
        return None
    memory_mib = sum(wanted.get(name, 0) for name in MEMORY_RESOURCES.values())
    percent = sum(wanted.get(name, 0) for name in _PERCENTAGE_RESOURCES) or 100
    cores = sum(wanted.get(name, 0) for name in _CORE_RESOURCES)
    return Share(memory_mib or None, percent / 100, min(100, cores))


def share_in_annotations(meta: Metadata) -> tuple[int, Share] | None:
    """What a pod asks of KAI: a number of cards, and its part of each."""
    memory, fraction = meta.annotations.get("gpu-memory"), meta.annotations.get("gpu-fraction")
    if memory is None and fraction is None:
        return None
    cards = meta.annotations.get("gpu-fraction-num-devices", "1")
    if not re.fullmatch(r"[1-9][0-9]{0,3}", cards):
        raise ValueError(tr("gpu-fraction-num-devices must be a whole number"))
    if memory is not None:
        if not re.fullmatch(r"[1-9][0-9]{0,6}", memory):
            raise ValueError(tr("gpu-memory must be a whole number of MiB"))
        return int(cards), Share(memory_mib=int(memory), splits_whole_cards=True)
    if not re.fullmatch(r"0?\.[0-9]{1,9}|1(\.0*)?", fraction or "") or not float(fraction or 0):
        raise ValueError(tr("gpu-fraction must be between 0 and 1"))
    return int(cards), Share(fraction=float(fraction or 0), splits_whole_cards=True)


def kai_groups(meta: Metadata) -> tuple[str, ...]:
    """Each stands for a card, and links the pod that reserves it to those that share it."""
    return tuple([group for key, group in meta.labels.items() if key.startswith(_KAI_GROUP)])


def card_uses(meta: Metadata) -> tuple[CardUse, ...]:
    for key in _ALLOCATIONS:
        if allocations := _ALLOCATION.findall(meta.annotations.get(key, "")):
            return tuple(CardUse(card, Share(int(mib) or None, cores=int(cores))) for card, mib, cores in allocations)
    try:
        asked = share_in_annotations(meta)
    except ValueError:
        asked = None
    return tuple(CardUse(group, asked[1]) for group in kai_groups(meta)) if asked else ()


def cards_after(uses: Iterable[CardUse], empty_cards: Mapping[str, Card]) -> tuple[Card, ...]:
    """`empty_cards` is by id, and has every card that is in use."""
    cards = dict(empty_cards)
    for name, share in uses:
        cards[name] = cards[name].with_share(share)
    return tuple(cards.values())


def empty_cards(register: Sequence[RegisteredCard]) -> dict[str, Card]:
    return {card.id: Card(card.devmem, slots=card.count, healthy=card.health) for card in register}
