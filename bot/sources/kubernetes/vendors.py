"""Which resource names are GPUs, and what a name alone says of them."""

import re
from functools import lru_cache

from bot.config import Kubernetes
from bot.model import Kind
from bot.model.hardware import MIG_PROFILE, PARTITION_PROFILE, WELL_KNOWN

NVIDIA, AMD, TPU = "nvidia.com/gpu", "amd.com/gpu", "google.com/tpu"
VOLCANO_SLOTS = "volcano.sh/vgpu-number"
# Three names for the same hardware: its devices, under their new and their old name, and their cores.
NEURON_DEVICES = ("aws.amazon.com/neuron", "aws.amazon.com/neurondevice")
NEURON_CORES = "aws.amazon.com/neuroncore"

DRA_DRIVERS = ("gpu.nvidia.com", "gpu.amd.com", "gpu.intel.com", "gaudi.intel.com", "neuron.aws.com")
MIG_CLASS = "mig.nvidia.com"
CLASS_AS_RESOURCE = "deviceclass.resource.kubernetes.io/"  # with this prefix, any device class is a resource name

_WHOLE = (NVIDIA, AMD, "gpu.intel.com/i915", "gpu.intel.com/xe", "habana.ai/gaudi", "volcano.sh/gpu-number")
_MODELS = {TPU: "TPU", **dict.fromkeys((*NEURON_DEVICES, NEURON_CORES), "Neuron")}
_ASCEND = re.compile(r"huawei\.com/Ascend(\d{3}[A-Z]?\d?)")
# KubeVirt's plugin names a card after its chip and its model, and a virtual one after its profile.
_PASSTHROUGH = re.compile(r"nvidia\.com/[A-Z]{2}\d{3}[A-Z]*_(?!.*(?i:switch|audio|usb))(\w+)")
_VIRTUAL = re.compile(r"nvidia\.com/((?:GRID|NVIDIA)_[\w-]+-\d+[ABCQ])")

_ACCELERATOR = re.compile(
    r"(?:gp|[nthxipv]p|ml|dc|gc|ai)u(?![a-z])|gpu|fpga|accelerator|vcuda|ascend|neuron|gaudi|spyre|qaic|hailo"
    r"|^(?:[\w-]+\.)*(?:furiosa|rebellions|tenstorrent|graphcore|xilinx|cerebras|sambanova|groq|kunlunxin)\."
)
_AMOUNT_ON_A_CARD = re.compile(r"mem|core|percent|priority|tiles|monitoring|ratio|count")


def kind_of(resource: str, settings: Kubernetes) -> Kind | None:
    """Names match exactly: nvidia.com/gpumem is no GPU."""
    configured = settings.resources.get(resource)
    return None if configured == "ignore" else configured or _known_kind(resource)


@lru_cache(maxsize=1024)
def _known_kind(resource: str) -> Kind | None:
    vendor, _, name = resource.partition("/")
    if resource in (f"{NVIDIA}.shared", VOLCANO_SLOTS, NEURON_CORES) or _VIRTUAL.fullmatch(resource):
        return "shared"
    if resource in _WHOLE or model_in(resource):
        return "whole"
    if vendor == "nvidia.com" and name.startswith("mig-") and MIG_PROFILE.search(name):
        return "shared" if name.endswith(".shared") else "mig"
    if vendor == "amd.com" and PARTITION_PROFILE.fullmatch(name):
        return "whole" if name.startswith("spx") else "mig"
    if resource.startswith(CLASS_AS_RESOURCE) and name in (*DRA_DRIVERS, MIG_CLASS):
        return "mig" if name == MIG_CLASS else "whole"
    return None


def model_in(resource: str) -> str | None:
    if ascend := _ASCEND.fullmatch(resource):
        return f"Ascend {ascend[1]}"
    if for_machines := _PASSTHROUGH.fullmatch(resource) or _VIRTUAL.fullmatch(resource):
        return for_machines[1].replace("_", " ")
    vendor, _, name = resource.partition("/")
    if vendor == "nvidia.com" and WELL_KNOWN.fullmatch(name):  # some sites give each model a resource of its own
        return name
    return _MODELS.get(resource)


def profile_in(text: str) -> str | None:
    found = MIG_PROFILE.search(text.lower()) or PARTITION_PROFILE.search(text.lower())
    return found[0] if found and not found[0].startswith("spx") else None


def uncounted_accelerators(resources: list[str], settings: Kubernetes) -> tuple[str, ...]:
    """Of one node's resources, those that look like accelerators and that we don't count."""
    unknown = [name for name in resources if name not in settings.resources and not _known_kind(name)]
    suspects = [name for name in unknown if "/" in name and _ACCELERATOR.search(name.lower())]
    devices = [name for name in suspects if not _AMOUNT_ON_A_CARD.search(name.partition("/")[2])]
    has_counted_cards = any(kind_of(name, settings) for name in resources)
    return tuple(devices if devices or has_counted_cards else suspects[:1])
