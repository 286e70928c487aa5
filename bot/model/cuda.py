"""Which version of CUDA a node's driver supports."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

# GPU feature discovery's, each under its present name and then its older one. Its "runtime" is what nvidia-smi shows.
RUNTIME_LABELS = ("nvidia.com/cuda.runtime-version", "nvidia.com/cuda.runtime")
DRIVER_LABELS = ("nvidia.com/cuda.driver-version", "nvidia.com/cuda.driver")
MEASURED_DRIVER = "measured driver"  # which `ClusterView.with_drivers` adds. No real label has a space

# The branch of the Linux driver that came with each version, from the release notes of NVIDIA's CUDA Toolkit.
_CUDA_BY_BRANCH = {
    384: (9, 0), 390: (9, 1), 396: (9, 2), 410: (10, 0), 418: (10, 1), 440: (10, 2), 450: (11, 0), 455: (11, 1),
    460: (11, 2), 465: (11, 3), 470: (11, 4), 495: (11, 5), 510: (11, 6), 515: (11, 7), 520: (11, 8), 525: (12, 0),
    530: (12, 1), 535: (12, 2), 545: (12, 3), 550: (12, 4), 555: (12, 5), 560: (12, 6), 570: (12, 8), 575: (12, 9),
    580: (13, 0), 590: (13, 1), 595: (13, 2), 610: (13, 3),
}  # fmt: skip

_OTHER_MAKERS = re.compile(
    r"(?<![a-z])(?:amd|radeon|instinct|mi[-_ ]?\d{2,3}|intel|pvc|(?:max|flex)[-_ ]?\d{3,4}"
    r"|habana|gaudi|tpu|neuron|ascend)"
)


class Cuda(NamedTuple):
    major: int
    minor: int
    or_newer: bool = False  # its driver is newer than any that we know

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


@lru_cache(maxsize=256)
def parse_cuda(text: str) -> Cuda | None:
    """An update, as in 12.4.1, needs no other branch of the driver."""
    found = re.fullmatch(r"([1-9][0-9]?)(?:\.([0-9]{1,2})(?:\.[0-9]{1,3})?)?", text)
    return Cuda(int(found[1]), int(found[2] or 0)) if found else None


@lru_cache(maxsize=256)
def _cuda_of_driver(version: str) -> Cuda | None:
    found = re.match(r"[0-9]{3,4}(?![^.])", version)
    branch = int(found[0]) if found else 0
    supported = [cuda for first, cuda in _CUDA_BY_BRANCH.items() if first <= branch]
    return Cuda(*supported[-1], or_newer=branch > max(_CUDA_BY_BRANCH)) if supported else None


def first_branch_with(wanted: Cuda) -> int | None:
    return next((branch for branch, cuda in _CUDA_BY_BRANCH.items() if Cuda(*cuda) >= wanted), None)


def cuda_on(labels: Mapping[str, str]) -> Cuda | None:
    """Where labels and telemetry disagree, one of them is stale, and the older version is the safe one."""
    labelled = _labelled(labels)
    measured = _cuda_of_driver(labels.get(MEASURED_DRIVER, ""))
    if labelled and measured and not measured.or_newer:
        return min(labelled, measured)
    return labelled or measured


def _labelled(labels: Mapping[str, str]) -> Cuda | None:
    for name in RUNTIME_LABELS:
        in_parts = f"{labels.get(f'{name}.major')}.{labels.get(f'{name}.minor', '0')}"
        if cuda := parse_cuda(labels.get(f"{name}.full") or in_parts):
            return cuda
    for name in DRIVER_LABELS:
        if cuda := _cuda_of_driver(labels.get(f"{name}.full") or labels.get(f"{name}.major", "")):
            return cuda
    return None


def supports(labels: Mapping[str, str], version: str) -> bool | None:
    """None if we can't tell."""
    cuda, wanted = cuda_on(labels), parse_cuda(version)
    if cuda is None or wanted is None or (cuda < wanted and cuda.or_newer):
        return None
    return cuda >= wanted


@lru_cache(maxsize=1024)
def is_of_another_maker(resource: str, model: str | None) -> bool:
    """Than NVIDIA, so that no driver gives it CUDA."""
    return "nvidia" not in resource and bool(_OTHER_MAKERS.search(f"{resource} {model}".lower()))
