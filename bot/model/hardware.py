"""What GPU model names mean, whoever spelled them."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache

MIG_PROFILE = re.compile(r"(?:\d+c\.)?([1-9])g\.(\d{1,3})gb(?:[+.-](?:me(?:\.all)?|gfx))?")
PARTITION_PROFILE = re.compile(r"[sdtqc]px_nps\d")

# Asking for one of these where there is none gets a no; any other unknown word is a typo.
WELL_KNOWN = re.compile(
    r"[ahb][1238]00|g[hb][23]00|a(2|10g?|16|30|40|[2456]000)|l(4|20|40s?)|t4|[pv]100|p40?|k80"
    r"|(rtx)?[2-5]0[6-9]0|mi[1-4]\d[05][ax]?|gaudi[23]?|tpu|neuron|ascend"
)
_FILLER = re.compile(
    r"nvidia|tesla|geforce|quadro|grid|amd|instinct|intel|oam|sxm\d?|pcie|hbm\d?e?|shared|generation|(pod)?slice|\d+gb"
)
_WITH_MIG = re.compile(r"(?:a[18]00|a30|h[128]00|h20|b[123]00|rtx.?pro.?[56]000)(?!\d)")
_SOLD_AS_GB = (8, 10, 11, 12, 16, 20, 24, 32, 40, 48, 64, 80, 94, 96, 128, 141, 144, 180, 186, 192, 256, 270, 288)
_LEAST_REPORTED = 0.91  # of that size: error correction and the driver take the rest

# The first that matches counts.
_RATED_WATTS = {
    "h100 pcie": 350, "h100 nvl": 400, "h100": 700, "h200": 700, "gh200": 700, "b200": 1000, "gb200": 1200,
    "b300": 1100, "gb300": 1400, "a100 pcie": 300, "a100": 400, "a800": 400, "h800": 700, "l40s": 350, "l40": 300,
    "a40": 300, "a6000": 300, "v100": 300, "rtx4090": 450, "mi300x": 750, "mi325x": 1000, "mi250": 560, "mi250x": 560,
}  # fmt: skip


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.lower())


def nominal_gb(memory_mib: int) -> int:
    gib = math.ceil(memory_mib / 1024)
    return next((size for size in _SOLD_AS_GB if _LEAST_REPORTED * size <= gib <= size), gib)


def memory_in_name(name: str | None) -> int | None:
    """MiB, from names such as nvidia-h100-80gb. The last size wins: it is a MIG slice's own."""
    name = (name or "").lower()
    if "gh200" in name and not MIG_PROFILE.search(name):  # the 120, 240 or 480 GB in its name are its CPU's
        return (144 if "144g" in name else 96) * 1024
    if virtual := re.search(r"-(\d{1,3})[abcq]$", name):  # as in T4-4Q
        return int(virtual[1]) * 1024 or None
    sizes = re.findall(r"(?<![a-z0-9])(\d{1,3})gb(?![a-z0-9])", name)
    return int(sizes[-1]) * 1024 if sizes else None


@lru_cache(maxsize=1024)
def short_name(model: str | None) -> str:
    card = MIG_PROFILE.sub("", (model or "").lower().split("-mig-")[0])
    return " ".join(word for word in _words(card) if not _FILLER.fullmatch(word)).upper()


@lru_cache(maxsize=1024)
def is_model(model: str | None, asked: str) -> bool:
    """Whole words only, so that a10 is not an A100; neighbours may fuse, as in rtx4090."""
    words = _words(model or "")
    spellings = {"".join(words[start : start + n]) for start in range(len(words)) for n in (1, 2, 3)}
    return bool(_words(asked)) and all(word in spellings for word in _words(asked))


@lru_cache(maxsize=256)
def rated_watts(model: str | None) -> int | None:
    """None for a card that we don't know, or whose idle power is too near its limit to tell apart."""
    return next((watts for name, watts in _RATED_WATTS.items() if is_model(model, name)), None)


def supports_mig(model: str | None) -> bool:
    return bool(_WITH_MIG.search((model or "").lower()))


def same_profile(one: str | None, other: str) -> bool:
    return one is not None and one.replace("+", ".") == other.replace("+", ".")


def cards_behind(slices: Mapping[str, int], model: str | None = None) -> int:
    """The fewest cards that could carry these MIG slices, for clusters that don't say."""
    card_gb = (memory_in_name((model or "").split("-MIG-")[0]) or 0) // 1024
    units = 4 if is_model(model, "a30") else 7
    sizes = [(int(m[1]), int(m[2]), n) for profile, n in slices.items() if (m := MIG_PROFILE.search(profile))]
    if len(sizes) == 1:
        compute, memory_gb, number = sizes[0]
        by_memory = card_gb // memory_gb if card_gb > memory_gb > 0 else units
        return math.ceil(number / max(1, min(units // compute, by_memory)))
    return math.ceil(sum(compute * number for compute, _, number in sizes) / units)
