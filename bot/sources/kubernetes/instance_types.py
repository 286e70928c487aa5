"""The accelerators that a cloud's instance type comes with. Counts don't rise steadily with size."""

import re
from functools import lru_cache
from typing import NamedTuple

LABELS = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")


class Instance(NamedTuple):
    model: str
    gb: int | None  # on each card; None for a fraction of one
    cards: int


class Size(NamedTuple):
    cards: int
    cpus: int
    gib: int


def _sizes(gib_per_cpu: float, cards_by_multiple: dict[int, int]) -> dict[str, Size]:
    """An xlarge has 4 CPUs, and a 12xlarge 12 times as many."""
    return {
        f"{multiple}xlarge" if multiple > 1 else "xlarge": Size(cards, 4 * multiple, round(4 * multiple * gib_per_cpu))
        for multiple, cards in cards_by_multiple.items()
    }


_ONE_CARD = {1: 1, 2: 1, 4: 1, 8: 1}
_G5 = _ONE_CARD | {12: 4, 16: 1, 24: 4, 48: 8}
_G7 = {2: 1, 4: 1, 8: 1, 12: 2, 24: 4, 48: 8}
_LARGEST_P = {"48xlarge": Size(8, 192, 2048)}

# By family: the model, its memory, and every size.
AWS: dict[str, tuple[str, int | None, dict[str, Size]]] = {
    "g3": ("M60", 8, _sizes(7.625, {4: 1, 8: 2, 16: 4})),
    "g4dn": ("T4", 16, _sizes(4, _ONE_CARD | {12: 4, 16: 1}) | {"metal": Size(8, 96, 384)}),
    "g4ad": ("Radeon Pro V520", 8, _sizes(4, _ONE_CARD | {8: 2, 16: 4})),
    "g5g": ("T4G", 16, _sizes(2, _ONE_CARD | {16: 2}) | {"metal": Size(2, 64, 128)}),
    "g5": ("A10G", 24, _sizes(4, _G5)),
    "g6": ("L4", 24, _sizes(4, _G5)),
    "gr6": ("L4", 24, _sizes(8, {4: 1, 8: 1})),
    "g6f": ("L4", None, {}),  # Karpenter counts no GPU in a fraction of one
    "g6e": ("L40S", 48, _sizes(8, _G5)),
    "g7": ("RTX PRO 4500", 32, _sizes(4, _G7)),
    "g7e": ("RTX PRO 6000", 96, _sizes(8, _G7) | _sizes(32 / 3, {12: 2, 24: 4, 48: 8})),
    "p3": ("V100", 16, _sizes(7.625, {2: 1, 8: 4, 16: 8})),
    "p3dn": ("V100", 32, _sizes(8, {24: 8})),
    "p4d": ("A100", 40, _sizes(12, {24: 8})),
    "p4de": ("A100", 80, _sizes(12, {24: 8})),
    "p5": ("H100", 80, _sizes(16, {4: 1}) | _LARGEST_P),
    "p5e": ("H200", 141, _LARGEST_P),
    "p5en": ("H200", 141, _LARGEST_P),
    "p6-b200": ("B200", 180, _LARGEST_P),
    "p6-b300": ("B300", 270, {"48xlarge": Size(8, 192, 4096)}),
    "inf1": ("Neuron Inferentia", 8, _sizes(2, {1: 1, 2: 1, 6: 4, 24: 16})),
    "inf2": ("Neuron Inferentia2", 32, _sizes(4, {1: 1, 8: 1, 24: 6, 48: 12})),
    "trn1": ("Neuron Trainium", 32, _sizes(4, {2: 1, 32: 16})),
    "trn1n": ("Neuron Trainium", 32, _sizes(4, {32: 16})),
    "trn2": ("Neuron Trainium2", 96, {"48xlarge": Size(16, 192, 2048)}),
}
# Where Karpenter's labels differ from what the card is sold as.
_LABELLED_NAMES = {"RTX PRO 6000": "rtx-pro-server-6000"}
_LABELLED_MIB = {"A10G": 22888, "L4": 22888, "L40S": 45776, "B200": 183359, "B300": 275040}

# The other clouds put one number in the name. For each pattern: the model, its memory, and the number of cards for
# each such number. With no table, that number is the number of cards.
_NUMBERED: list[tuple[str, str, int | None, dict[int, int] | None]] = [
    # Azure
    (r"nc(\d+)as_t4_v3", "T4", 16, {4: 1, 8: 1, 16: 1, 64: 4}),
    (r"nc(\d+)r?s_v3", "V100", 16, {6: 1, 12: 2, 24: 4}),
    (r"nd(\d+)rs_v2", "V100", 32, {40: 8}),
    (r"nv(\d+)ads_a10_v5", "A10", None, {6: 1, 12: 1, 18: 1}),
    (r"nv(\d+)adm?s_a10_v5", "A10", 24, {36: 1, 72: 2}),
    (r"nc(\d+)ads_a100_v4", "A100", 80, {24: 1, 48: 2, 96: 4}),
    (r"nd(\d+)asr_v4", "A100", 40, {96: 8}),
    (r"nd(\d+)amsr_a100_v4", "A100", 80, {96: 8}),
    (r"nc(\d+)adi?s_h100_v5", "H100 NVL", 94, {40: 1, 80: 2}),
    (r"nd(\d+)isr_h100_v5", "H100", 80, {96: 8}),
    (r"nd(\d+)isr_h200_v5", "H200", 141, {96: 8}),
    (r"nd(\d+)isr?_mi300x_v5", "MI300X", 192, {96: 8}),
    (r"nd(\d+)isr_ndr_gb200_v6", "GB200", 186, {128: 4}),
    # Google
    (r"g2-standard-(\d+)", "L4", 24, {4: 1, 8: 1, 12: 1, 16: 1, 32: 1, 24: 2, 48: 4, 96: 8}),
    (r"g4-standard-(\d+)", "RTX PRO 6000", None, {6: 1, 12: 1, 24: 1}),
    (r"g4-standard-(\d+)", "RTX PRO 6000", 96, {48: 1, 96: 2, 192: 4, 384: 8}),
    (r"a2-(?:high|mega)gpu-(\d+)g", "A100", 40, None),
    (r"a2-ultragpu-(\d+)g", "A100", 80, None),
    (r"a3-(?:high|mega|edge)gpu-(\d+)g", "H100", 80, None),
    (r"a3-ultragpu-(\d+)g", "H200", 141, None),
    (r"a4-highgpu-(\d+)g", "B200", 180, None),
    (r"a4x-highgpu-(\d+)g", "GB200", 186, None),
    # Oracle
    (r"[vb]m\.gpu2\.(\d+)", "P100", 16, None),
    (r"[vb]m\.gpu3\.(\d+)", "V100", 16, None),
    (r"bm\.gpu4\.(\d+)", "A100", 40, None),
    (r"bm\.gpu\.a100-v2\.(\d+)", "A100", 80, None),
    (r"[vb]m\.gpu\.a10\.(\d+)", "A10", 24, None),
    (r"[vb]m\.gpu\.l40s\.(\d+)", "L40S", 48, None),
    (r"[vb]m\.gpu\.h100\.(\d+)", "H100", 80, None),
    (r"[vb]m\.gpu\.h200\.(\d+)", "H200", 141, None),
    (r"[vb]m\.gpu\.b200\.(\d+)", "B200", 180, None),
    (r"[vb]m\.gpu\.gb200\.(\d+)", "GB200", 186, None),
    (r"[vb]m\.gpu\.mi300x\.(\d+)", "MI300X", 192, None),
]


@lru_cache(maxsize=1024)
def instance_called(name: str) -> Instance | None:
    """None for a type without accelerators, or one that we don't know."""
    name = name[:63].lower().removeprefix("standard_").removeprefix("ml.")  # Azure's and SageMaker's prefixes
    family, _, size = name.partition(".")
    if family in AWS and size:
        model, gb, sizes = AWS[family]
        return Instance(model, gb, sizes[size].cards if size in sizes else 1)

    for pattern, model, gb, cards_by_number in _NUMBERED:
        if found := re.fullmatch(pattern, name):
            number = int(found[1])
            cards = number if cards_by_number is None else cards_by_number.get(number)
            if cards:
                return Instance(model, gb, cards)
    return None


def might_have_gpus(name: str) -> bool:
    """By the name of a type, a family or a category alone, as each cloud gives them."""
    return bool(re.match(r"(standard_)?n([cdgv]|$)|(a[2-9]|(gr?|p|inf|trn|dl)(\d|$))|[vb]m\.gpu", name.lower()))


def labelled_name(model: str) -> str:
    return _LABELLED_NAMES.get(model) or model.removeprefix("Neuron ").lower().replace(" ", "-")


def aws_facts(family: str, size: str) -> dict[str, str | None]:
    """What Karpenter's labels say of a type, without their prefix. None is a label that it lacks."""
    model, gb, sizes = AWS[family]
    cards, cpus, gib = sizes[size]
    category, generation = re.split(r"(\d)", family)[:2]
    hypervisor = "" if size == "metal" else "xen" if family in ("g3", "p3") else "nitro"
    facts: dict[str, str | None] = {"category": category, "generation": generation, "family": family, "size": size}
    facts |= {"cpu": str(cpus), "memory": str(gib * 1024), "hypervisor": hypervisor}
    for kind in ("gpu", "accelerator"):
        facts |= dict.fromkeys(f"{kind}-{it}" for it in ("name", "manufacturer", "count", "memory"))
    name = labelled_name(model)
    if model.startswith("Neuron"):
        return facts | {"accelerator-name": name, "accelerator-manufacturer": "aws", "accelerator-count": str(cards)}
    facts |= {"gpu-name": name, "gpu-manufacturer": "amd" if model.startswith("Radeon") else "nvidia"}
    return facts | {"gpu-count": str(cards), "gpu-memory": str(_LABELLED_MIB.get(model) or (gb or 0) * 1024)}
