"""Whether the API server gives each GPU pod a toleration for its GPU resource, as GKE's and EKS's do."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Literal

from bot.sources.kubernetes.podspec import PodSpec, TolerationSpec

# What one pod shows. Unclear is that it has one, which its author may have written.
Sign = Literal["added", "missing", "its own", "unclear"]

_CLOUD_LABELS = (
    *("cloud.google.com/gke-nodepool", "cloud.google.com/gke-accelerator", "cloud.google.com/gke-tpu-accelerator"),
    *("eks.amazonaws.com/nodegroup", "eks.amazonaws.com/compute-type", "eks.amazonaws.com/capacityType"),
    *("eks.amazonaws.com/instance-gpu-name", "alpha.eksctl.io/cluster-name"),
)
_GIVEN_TO_EVERY_POD = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


def sign_in(spec: PodSpec, resource: str) -> Sign:
    """An author's own tolerations come before those that every pod is given, and an added one comes after."""
    as_added = TolerationSpec(resource, "Exists", effect="NoSchedule")
    if as_added not in spec.tolerations:
        return "missing"
    position = spec.tolerations.index(as_added)
    usual = [index for index, toleration in enumerate(spec.tolerations) if toleration.key in _GIVEN_TO_EVERY_POD]
    if not usual:
        return "unclear"
    return "added" if position > max(usual) else "its own"


def are_added(signs: Counter[Sign | None], node_labels: Iterable[Mapping[str, str]]) -> bool | None:
    if signs["missing"]:
        return False
    if signs["added"] or any(key in labels for labels in node_labels for key in _CLOUD_LABELS):
        return True
    return None if signs["unclear"] else False
