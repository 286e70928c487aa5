"""What a node's labels say of its GPUs."""

import re
from collections.abc import Mapping

from bot.config import Kubernetes
from bot.model.hardware import memory_in_name
from bot.model.units import MIB
from bot.sources.kubernetes import instance_types
from bot.sources.kubernetes.instance_types import Instance
from bot.sources.kubernetes.objects import amount
from bot.sources.kubernetes.vendors import AMD, NEURON_DEVICES, NVIDIA, TPU

Labels = Mapping[str, str]

_TPU_MODEL = "cloud.google.com/gke-tpu-accelerator"
MODEL_LABELS = (
    "nvidia.com/gpu.product",
    "cloud.google.com/gke-accelerator",
    _TPU_MODEL,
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
_MEMORY_LABELS = {
    "nvidia.com/gpu.memory": 1,
    "karpenter.k8s.aws/instance-gpu-memory": 1,
    "eks.amazonaws.com/instance-gpu-memory": 1,
    "gpu.nvidia.com/vram": 1024,
    "amd.com/gpu.vram": 1024,
}
# These count physical cards. GFD's gpu.count is not among them: it may count slices, or one model of two.
_CARD_COUNT_LABELS = (
    "cloud.google.com/gke-accelerator-count",
    "karpenter.k8s.aws/instance-gpu-count",
    "eks.amazonaws.com/instance-gpu-count",
    "karpenter.azure.com/sku-gpu-count",
    "gpu.nvidia.com/count",
)
_SAYS_NVIDIA_IS_PRESENT = {f"{NVIDIA}.present": "true", "kubernetes.azure.com/accelerator": "nvidia"}


def number(labels: Labels, *keys: str) -> int:
    """The first of these labels that is a count above zero."""
    values = (labels.get(key, "") for key in keys)
    return next((int(value) for value in values if re.fullmatch(r"[1-9][0-9]{0,6}", value)), 0)


def model_of(labels: Labels, settings: Kubernetes) -> tuple[str | None, tuple[str, str] | None]:
    """The GPUs' model, and the label and value that say so."""
    for key in (*settings.model_labels, *MODEL_LABELS):
        if labels.get(key):
            return labels[key], (key, labels[key])
    for key in instance_types.LABELS:
        if instance := instance_types.instance_called(labels.get(key, "")):
            return instance.model, (key, labels[key])
    return None, None


def expected_resource(labels: Labels, settings: Kubernetes) -> str | None:
    """What the node should advertise, if its labels say that it has accelerators."""
    model, selector = model_of(labels, settings)
    if model is None or selector is None:
        return NVIDIA if _SAYS_NVIDIA_IS_PRESENT.items() & labels.items() else None
    label, _ = selector
    if label == _TPU_MODEL:
        return TPU
    if label.startswith("amd.com") or model.startswith(("MI300", "Radeon")):
        return AMD
    return NEURON_DEVICES[0] if model.startswith("Neuron") else NVIDIA


def memory_mib(labels: Labels, model: str | None, settings: Kubernetes) -> int | None:
    """The memory of one card."""
    instance = _instance(labels)
    by_instance = (instance.gb or 0) * 1024 if instance else 0
    labelled = _labelled_memory(labels, settings)
    if labelled:
        is_the_sum_of_all_cards = by_instance and labelled > 1.5 * by_instance  # as AWS gives it for some types
        return by_instance if is_the_sum_of_all_cards else labelled
    return settings.gpu_memory_gb.get(model or "", 0) * 1024 or memory_in_name(model) or by_instance or None


def physical_cards(labels: Labels, resource: str) -> int:
    """How many cards its labels say that it has, or 0."""
    if resource.startswith("gpu.intel.com/"):
        if cards := labels.get("gpu.intel.com/cards"):
            return len(cards.split("."))
        return sum(cards for _, cards in _in_keys(labels, "gpu.intel.com/device-id.", r"(.+)\.count"))
    instance = _instance(labels)
    return number(labels, *_CARD_COUNT_LABELS) or (instance.cards if instance else 0)


def _instance(labels: Labels) -> Instance | None:
    name = next((labels[key] for key in instance_types.LABELS if key in labels), "")
    return instance_types.instance_called(name)


def _labelled_memory(labels: Labels, settings: Kubernetes) -> int | None:
    for key, unit in (dict.fromkeys(settings.memory_labels, 1) | _MEMORY_LABELS).items():
        if bare := number(labels, key):
            return bare * unit
        # Vendors write 16G for 16 GiB.
        if sized := re.fullmatch(r"([1-9][0-9]{0,6})([MG])i?B?", labels.get(key, "")):
            return amount(f"{sized[1]}{sized[2]}i") // MIB
    legacy = _in_keys(labels, "beta.amd.com/gpu.vram.", r"(\d{1,4})G")
    return int(legacy[0][0]) * 1024 if legacy else None


def _in_keys(labels: Labels, prefix: str, rest: str) -> list[tuple[str, int]]:
    """Some labellers put the fact in the key, and a count in the value."""
    matches = ((key, re.fullmatch(rest, key[len(prefix) :])) for key in labels if key.startswith(prefix))
    return [(match[1], number(labels, key)) for key, match in matches if match]
