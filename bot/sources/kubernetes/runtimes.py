"""What we keep of RuntimeClasses and of Kubeflow's and KServe's runtimes, and how a workload patches a runtime."""

from typing import Any, NamedTuple

from msgspec import field

from bot.config import Kubernetes
from bot.sources.kubernetes.objects import Json, Named, Object, Quantities, epoch

_CONTAINERS = ("containers", "initContainers")
_KEPT_OF_A_CONTAINER = ("name", "resources", "restartPolicy", "ports", "securityContext", "volumeMounts")
_MERGED_BY_NAME = (*_CONTAINERS, "volumes", "resourceClaims", "schedulingGates", "replicatedJobs")


class Overhead(Object):
    pod_fixed: Quantities = {}


class Scheduling(Object):
    node_selector: dict[str, str] = {}
    tolerations: list[Json] = []


class RuntimeClassObject(Named):
    overhead: Overhead = field(default_factory=Overhead)
    scheduling: Scheduling = field(default_factory=Scheduling)


class RuntimeClass(NamedTuple):
    overhead: Quantities
    node_selector: dict[str, str]
    tolerations: list[Json]


def read_runtime_class(item: RuntimeClassObject, settings: Kubernetes) -> RuntimeClass:
    return RuntimeClass(item.overhead.pod_fixed, item.scheduling.node_selector, item.scheduling.tolerations)


class RuntimeObject(Named):
    spec: Json = {}


class Runtime(NamedTuple):
    spec: Json
    created: float | None = None


def read_runtime(item: RuntimeObject, settings: Kubernetes) -> Runtime:
    return Runtime(_trimmed(item.spec), epoch(item.metadata.creation_timestamp))


def _trimmed(tree: Any, key: str = "") -> Any:
    """Commands and variables are most of a runtime, and may hold secrets."""
    if isinstance(tree, list):
        return [_trimmed(item, key) for item in tree]
    if not isinstance(tree, dict):
        return tree
    if key in _CONTAINERS:
        return {name: value for name, value in tree.items() if name in _KEPT_OF_A_CONTAINER}
    return {name: _trimmed(value, name) for name, value in tree.items() if name != "builtInAdapter"}


def patched(original: Json, patch: Json) -> Json:
    """A strategic merge: mappings and lists of named things are merged, and all else is replaced."""
    result = dict(original)
    for key, new in patch.items():
        old = result.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            result[key] = patched(old, new)
        elif key in _MERGED_BY_NAME and _are_mappings(old) and _are_mappings(new):
            result[key] = _merged_by_name(result[key], new)
        elif new is not None:
            result[key] = new
    return result


def _are_mappings(items: Any) -> bool:
    return isinstance(items, list) and all(isinstance(item, dict) for item in items)


def _merged_by_name(originals: list[Json], patches: list[Json]) -> list[Json]:
    by_name = {str(item.get("name")): item for item in originals}
    for patch in patches:
        name = str(patch.get("name"))
        by_name[name] = patched(by_name.get(name, {}), patch)
    return list(by_name.values())
