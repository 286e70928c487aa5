"""The accelerators that a cloud's instance type comes with. Counts don't rise steadily with size."""

import re
from functools import lru_cache
from typing import NamedTuple

LABELS = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")


class Instance(NamedTuple):
    model: str
    gb: int | None  # on each card; None for a fraction of one
    cards: int


_G_SIZES = {"12xlarge": 4, "24xlarge": 4, "48xlarge": 8}

# By family: the model, its memory, and the number of cards in each size that has more than one.
_AWS: dict[str, tuple[str, int | None, dict[str, int]]] = {
    "g4dn": ("T4", 16, {"12xlarge": 4, "metal": 8}),
    "g3": ("M60", 8, {"8xlarge": 2, "16xlarge": 4}),
    "g4ad": ("Radeon Pro V520", 8, {"8xlarge": 2, "16xlarge": 4}),
    "g5g": ("T4G", 16, {"16xlarge": 2, "metal": 2}),
    "g5": ("A10G", 24, _G_SIZES),
    "g6": ("L4", 24, _G_SIZES),
    "gr6": ("L4", 24, {}),
    "g6f": ("L4", None, {}),
    "g6e": ("L40S", 48, _G_SIZES),
    "g7e": ("RTX PRO 6000", 96, {"12xlarge": 2, "24xlarge": 4, "48xlarge": 8}),
    "p3": ("V100", 16, {"8xlarge": 4, "16xlarge": 8}),
    "p3dn": ("V100", 32, {"24xlarge": 8}),
    "p4d": ("A100", 40, {"24xlarge": 8}),
    "p4de": ("A100", 80, {"24xlarge": 8}),
    "p5": ("H100", 80, {"48xlarge": 8}),
    "p5e": ("H200", 141, {"48xlarge": 8}),
    "p5en": ("H200", 141, {"48xlarge": 8}),
    "p6-b200": ("B200", 180, {"48xlarge": 8}),
    "p6-b300": ("B300", 270, {"48xlarge": 8}),
    "inf1": ("Neuron Inferentia", 8, {"6xlarge": 4, "24xlarge": 16}),
    "inf2": ("Neuron Inferentia2", 32, {"24xlarge": 6, "48xlarge": 12}),
    "trn1": ("Neuron Trainium", 32, {"32xlarge": 16}),
    "trn1n": ("Neuron Trainium", 32, {"32xlarge": 16}),
    "trn2": ("Neuron Trainium2", 96, {"48xlarge": 16}),
}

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
    if family in _AWS and size:
        model, gb, cards_by_size = _AWS[family]
        return Instance(model, gb, cards_by_size.get(size, 1))

    for pattern, model, gb, cards_by_number in _NUMBERED:
        if found := re.fullmatch(pattern, name):
            number = int(found[1])
            cards = number if cards_by_number is None else cards_by_number.get(number)
            if cards:
                return Instance(model, gb, cards)
    return None
