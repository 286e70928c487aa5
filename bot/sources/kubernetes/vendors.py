"""Which resource names are GPUs, and what a node's labels say about them."""

import re
from collections.abc import Mapping
from functools import lru_cache

from bot.config import Kubernetes
from bot.model import Kind
from bot.model.hardware import MIG_PROFILE, PARTITION_PROFILE, memory_in_name
from bot.model.units import MIB
from bot.sources.kubernetes.objects import amount

Labels = Mapping[str, str]

NVIDIA = "nvidia.com/gpu"
DRA_DRIVERS = ("gpu.nvidia.com", "gpu.amd.com", "gpu.intel.com", "gaudi.intel.com")
MIG_CLASS = "mig.nvidia.com"

MODEL_LABELS = (
    "nvidia.com/gpu.product",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
    "karpenter.azure.com/sku-gpu-name",
    "gpu.nvidia.com/model",
    "gpu.nvidia.com/class",
    "amd.com/gpu.product-name",
    "gpu.intel.com/product",
    "habana.ai/product.name",
)
# Each with the MiB that a bare number stands for.
MEMORY_LABELS = {
    "nvidia.com/gpu.memory": 1,
    "karpenter.k8s.aws/instance-gpu-memory": 1,
    "eks.amazonaws.com/instance-gpu-memory": 1,
    "gpu.nvidia.com/vram": 1024,
    "amd.com/gpu.vram": 1024,
}
# These count physical cards. GFD's gpu.count is not among them: it may count slices, or one model of two.
CARD_COUNT_LABELS = (
    "cloud.google.com/gke-accelerator-count",
    "karpenter.k8s.aws/instance-gpu-count",
    "eks.amazonaws.com/instance-gpu-count",
    "karpenter.azure.com/sku-gpu-count",
    "gpu.nvidia.com/count",
)
_WHOLE = (NVIDIA, "amd.com/gpu", "gpu.intel.com/i915", "gpu.intel.com/xe", "habana.ai/gaudi")


def kind_of(resource: str, settings: Kubernetes) -> Kind | None:
    """What a resource's name alone says. Names match exactly: nvidia.com/gpumem is no GPU."""
    return settings.resources.get(resource) or _known_kind(resource)


@lru_cache(maxsize=1024)
def _known_kind(resource: str) -> Kind | None:
    vendor, _, name = resource.partition("/")
    if resource in _WHOLE:
        return "whole"
    if resource in (f"{NVIDIA}.shared", "volcano.sh/vgpu-number"):
        return "shared"
    if vendor == "nvidia.com" and name.startswith("mig-") and MIG_PROFILE.search(name):
        return "shared" if name.endswith(".shared") else "mig"
    if vendor == "amd.com" and PARTITION_PROFILE.fullmatch(name):
        return "whole" if name.startswith("spx") else "mig"
    return None


def profile_in(text: str) -> str | None:
    found = MIG_PROFILE.search(text.lower()) or PARTITION_PROFILE.search(text.lower())
    return found[0] if found and not found[0].startswith("spx") else None


def number(labels: Labels, *keys: str) -> int:
    """The first of these labels that is a count above zero."""
    values = (labels.get(key, "") for key in keys)
    return next((int(value) for value in values if re.fullmatch(r"[1-9][0-9]{0,6}", value)), 0)


def model_label(labels: Labels, settings: Kubernetes) -> tuple[str, str] | None:
    for key in (*settings.model_labels, *MODEL_LABELS):
        if labels.get(key):
            return key, labels[key]
    return None


def memory_mib(labels: Labels, model: str | None, settings: Kubernetes) -> int | None:
    for key, unit in (dict.fromkeys(settings.memory_labels, 1) | MEMORY_LABELS).items():
        if bare := number(labels, key):
            return bare * unit
        # Vendors write 16G for 16 GiB.
        if sized := re.fullmatch(r"([1-9][0-9]{0,6})([MG])i?B?", labels.get(key, "")):
            return amount(f"{sized[1]}{sized[2]}i") // MIB
    if legacy := _in_keys(labels, "beta.amd.com/gpu.vram.", r"(\d{1,4})G"):
        return int(legacy[0][0]) * 1024
    return memory_in_name(model) or settings.gpu_memory_gb.get(model or "", 0) * 1024 or None


def physical_cards(labels: Labels, resource: str) -> int:
    """Zero when no label says."""
    if resource.startswith("gpu.intel.com/"):
        if cards := labels.get("gpu.intel.com/cards"):
            return len(cards.split("."))
        return sum(cards for _, cards in _in_keys(labels, "gpu.intel.com/device-id.", r"(.+)\.count"))
    return number(labels, *CARD_COUNT_LABELS)


def _in_keys(labels: Labels, prefix: str, rest: str) -> list[tuple[str, int]]:
    """Some labellers put the fact in the key, and a count in the value."""
    matches = ((key, re.fullmatch(rest, key[len(prefix) :])) for key in labels if key.startswith(prefix))
    return [(match[1], number(labels, key)) for key, match in matches if match]
