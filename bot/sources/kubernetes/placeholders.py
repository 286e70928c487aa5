"""A manifest that is still a template. It is judged, unless what is left to fill in could change the verdict."""

import re
from collections.abc import Collection
from typing import Any

from bot.errors import InputError
from bot.languages import tr
from bot.model.text import clip
from bot.sources.files import Document, documents
from bot.sources.kubernetes.objects import Json

PLACEHOLDER = re.compile(
    r"(?:PLACEHOLDER|REPLACE|YOUR)_[A-Z0-9_]+|__[A-Z0-9_]+__|\$\{[^{}]*\}|\$\(\w+\)|\$[A-Za-z_]\w*|\{\{[^{}]*\}\}|\{\w+\}|<[^<>]+>"
)

_HELM = re.compile(r"\{\{[^{}]*(?:\.(?:Values|Release|Chart)\b|\b(?:include|template) \")")
_IN_BRACES = re.compile(r"\$?\{\{[^{}\n]*\}\}|\$\{[^{}\n]*\}|\{\w+\}")
_WHOLE_LINE = re.compile(rf"\s*(?:\{{[%#].*|\{{\{{.*\}}\}}|{PLACEHOLDER.pattern})\s*")

# All that is in these fields bears on the verdict.
_DECISIVE = {
    *("replicas", "minReplicas", "maxReplicas", "parallelism", "completions", "size", "numOfHosts", "numNodes"),
    *("minAvailable", "minMember", "pipelineParallelSize", "tensorParallelSize", "activeDeadlineSeconds"),
    *("resources", "resourcesPerNode", "capacity", "overhead", "count", "deviceClassName", "hostPort", "hostNetwork"),
    *(
        "nodeName",
        "nodeLabels",
        "nodeSelector",
        "nodeAffinity",
        "tolerations",
        "topologyKey",
        "maxSkew",
        "whenUnsatisfiable",
    ),
    *("claimName", "volumeClaimName", "storageClassName", "volumeName", "accessModes"),
    *("resourceClaimName", "resourceClaimTemplateName"),
    *("priorityClassName", "runtimeClassName", "schedulerName", "queue", "runtimeRef", "runtime", "modelFormat"),
}
_DECISIVE_LABELS = ("/queue-name", "/queue", "priority-class", "-topology", "gpu-fraction", "gpu-memory", "-scale")
# These do as a whole, though not all that is in them does.
_DECISIVE_BLOCKS = {"spec", "template", "containers", "initContainers", "volumes", "affinity", "resourceClaims"}
_LABELS = {"labels", "annotations", "matchLabels"}
_NEVER_DECISIVE = {"env", "command", "args", "rayStartParams", "preferredDuringSchedulingIgnoredDuringExecution"}
# A placeholder is text, and these take none, so they are read as if they were left out.
_NOT_TEXT = {*_LABELS, *_NEVER_DECISIVE, "ports", "containerPort", "volumeMounts", "securityContext"}


def documents_of_a_template(name: str, content: bytes) -> list[Document]:
    """As `documents`, though braces may keep the file from being YAML until they are filled in."""
    text = content.decode()
    lines = [(number, line) for number, line in enumerate(text.splitlines(), 1) if not line.lstrip().startswith("#")]
    for number, line in lines:
        if _HELM.search(line):
            problem = tr("it is a Helm template (line {line}); fill it in with `helm template` first", line=number)
            raise ValueError(problem)
    try:
        return documents(name, content)
    except InputError:
        if "{%" not in text and not PLACEHOLDER.search(text):
            raise
    try:
        return documents(name, _IN_BRACES.sub(_without_braces, text).encode())
    except InputError as error:
        mistake = error
    for number, line in lines:
        if _WHOLE_LINE.fullmatch(line):
            raise ValueError(tr("it is a template (line {line}); fill it in first", line=number))
    raise mistake


def _without_braces(placeholder: re.Match[str]) -> str:
    return "<" + ("_".join(re.findall(r"\w+", placeholder[0])) or "_") + ">"


def check_filled_in(text: object, field: str) -> None:
    if isinstance(text, str) and (found := PLACEHOLDER.search(text)):
        raise ValueError(tr("fill in {field}, which is still {name}", field=field, name=clip(found[0], 80)))


def without_placeholders(item: Json, names_in_file: Collection[str]) -> Json:
    """Raises ValueError for one that matters. One in the name of another of the file's objects is as good as a name."""

    def of_value(value: Any, path: str, is_decisive: bool) -> Any:
        if isinstance(value, dict):
            return of_mapping(value, path, is_decisive)
        if isinstance(value, list):
            return [of_value(it, f"{path}[{_label_of(it, n)}]", is_decisive) for n, it in enumerate(value)]
        if is_decisive and not (isinstance(value, str) and value in names_in_file and _is_a_reference(path)):
            check_filled_in(value, _short(path))
        return value

    def of_mapping(tree: Json, path: str, is_decisive: bool) -> Json:
        if tree.get("hostNetwork") is True:  # which makes every port a host port
            of_value(_ports_in(tree), f"{path}.ports", is_decisive=True)
        are_labels = path.rpartition(".")[2] in _LABELS
        kept = {}
        for key, value in tree.items():
            is_open = isinstance(value, str) and PLACEHOLDER.search(value)
            if is_decisive:
                check_filled_in(key, _short(path))
            if are_labels:
                decides = key.endswith(_DECISIVE_LABELS)
            elif is_open and key in _NOT_TEXT and not is_decisive:
                continue
            else:
                decides = key in _DECISIVE or (bool(is_open) and key in _DECISIVE_BLOCKS)
            is_free = key in _NEVER_DECISIVE and not isinstance(value, str)
            kept[key] = value if is_free else of_value(value, f"{path}.{key}", is_decisive or decides)
        return kept

    return of_mapping(item, "", is_decisive=False)


def _ports_in(pod_spec: Json) -> list[Any]:
    containers = pod_spec.get("containers")
    return [it.get("ports") for it in containers if isinstance(it, dict)] if isinstance(containers, list) else []


def _is_a_reference(path: str) -> bool:
    return path.endswith(("Name", ".name", "-name", ".runtime"))


def _label_of(item: Any, index: int) -> str:
    name = item.get("name") if isinstance(item, dict) else None
    return clip(str(name or index), 63)


def _short(path: str) -> str:
    """Without the steps that every field has."""
    return re.sub(r"\.(?:spec|template)(?=\.)", "", path).lstrip(".")
