"""The usual mistakes for which the API server refuses a GPU job's file. This is not its whole validator."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from bot.model import satisfies
from bot.model.refusals import Invalid
from bot.model.text import clip
from bot.sources.kubernetes.objects import Json, Selector, at, containers_in, convert, each
from bot.sources.kubernetes.placeholders import PLACEHOLDER

_WORD = "[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"
_SHORT_NAME = re.compile(rf"(?=.{{,63}}$){_WORD}")
_LONG_NAME = re.compile(rf"(?=.{{,253}}$){_WORD}(?:\.{_WORD})*")
_LABEL_VALUE = re.compile(r"(?=.{,63}$)(?:[A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?)?", re.ASCII)

_REPLICAS_FIELDS = {"template", "selector", "replicas"}
_JOB_FIELDS = {
    *("template", "selector", "parallelism", "completions", "completionMode", "backoffLimit"),
    *("activeDeadlineSeconds", "ttlSecondsAfterFinished", "suspend"),
}
_POD_FIELDS = {
    *("containers", "initContainers", "volumes", "restartPolicy", "activeDeadlineSeconds", "resources", "hostname"),
    *("nodeSelector", "nodeName", "affinity", "tolerations", "topologySpreadConstraints", "resourceClaims"),
    *("priorityClassName", "runtimeClassName", "schedulerName", "serviceAccountName", "imagePullSecrets"),
    *("hostNetwork", "hostIPC", "hostPID", "securityContext", "terminationGracePeriodSeconds"),
}
_CONTAINER_FIELDS = {
    *("name", "image", "imagePullPolicy", "command", "args", "env", "envFrom", "ports", "workingDir"),
    *("resources", "volumeMounts", "securityContext", "restartPolicy"),
}
_RESOURCES_FIELDS = {"limits", "requests", "claims"}
_FIELDS = _REPLICAS_FIELDS | _JOB_FIELDS | _POD_FIELDS | _CONTAINER_FIELDS | _RESOURCES_FIELDS


def in_name(meta: Json, longest: int) -> Iterator[Invalid]:
    name, prefix = str(meta.get("name") or ""), str(meta.get("generateName") or "")
    if not name and not prefix:
        yield Invalid("missing", "metadata.name")
    if prefix and _breaks(_LONG_NAME, prefix.rstrip("-")):
        yield Invalid("bad_name", "metadata.generateName")
    if name and (_breaks(_LONG_NAME, name) or len(name) > longest):
        yield Invalid("bad_name", "metadata.name")


def in_job(spec: Json, default_policy: str = "Always") -> Iterator[Invalid]:
    yield from _stray_fields(spec, "spec.", _JOB_FIELDS)
    yield from _not_one_of(spec, "spec.", "completionMode", ("Indexed", "NonIndexed"))
    if spec.get("completionMode") == "Indexed" and spec.get("parallelism") is not None:
        yield from missing(spec, "spec.", "completions")
    policies = ("Never",) if spec.get("podFailurePolicy") else ("Never", "OnFailure")
    if (at(spec, "template", "spec").get("restartPolicy") or default_policy) not in policies:
        yield Invalid("not_one_of", "restartPolicy", policies)


def in_job_set(spec: Json) -> Iterator[Invalid]:
    """It fills in its Jobs' restart policy."""
    for replicated in each(spec, "replicatedJobs"):
        yield from in_job(at(replicated, "template", "spec"), default_policy="OnFailure")


def in_replicas(spec: Json) -> Iterator[Invalid]:
    yield from _stray_fields(spec, "spec.", _REPLICAS_FIELDS)
    pod_spec = at(spec, "template", "spec")
    yield from _not_one_of(pod_spec, "", "restartPolicy", ("Always",))
    if pod_spec.get("activeDeadlineSeconds"):
        yield Invalid("not_allowed", "activeDeadlineSeconds")
    selector = convert(at(spec, "selector"), Selector).requirements
    labels = {key: str(value) for key, value in at(spec, "template", "metadata", "labels").items()}
    if not selector:
        yield Invalid("missing", "spec.selector.matchLabels")
    elif not satisfies(labels, selector):
        yield Invalid("selects_other_pods", "spec.selector")


def in_pod(template: Json) -> Iterator[Invalid]:
    spec = at(template, "spec")
    yield from in_metadata(at(template, "metadata"))
    yield from _stray_fields(spec, "", _POD_FIELDS)
    yield from _not_one_of(spec, "", "restartPolicy", ("Always", "OnFailure", "Never"))
    yield from _in_labels(at(spec, "nodeSelector"), "nodeSelector.")
    for amounts_key in ("limits", "requests"):
        if any("/" in resource for resource in at(spec, "resources", amounts_key)):  # only containers have GPUs
            yield Invalid("misplaced", "resources")
    for toleration in each(spec, "tolerations"):
        yield from _in_toleration(toleration)

    containers = containers_in(spec)
    yield from _in_names(containers, "containers")
    yield from _in_names(each(spec, "volumes"), "volumes")
    for container in containers:
        yield from _in_container(container, spec)


def in_metadata(meta: Json) -> Iterator[Invalid]:
    yield from _in_labels(at(meta, "labels"), "labels.")
    for key, value in at(meta, "annotations").items():
        yield from _not_text(value, f"annotations.{key}")


def _in_labels(labels: Json, path: str) -> Iterator[Invalid]:
    for key, value in labels.items():
        yield from _not_text(value, path + key)
        if isinstance(value, str) and _breaks(_LABEL_VALUE, value):
            yield Invalid("bad_label", path + key)


def _in_toleration(toleration: Json) -> Iterator[Invalid]:
    path = path_to("tolerations", toleration.get("key"))
    yield from _not_one_of(toleration, path, "effect", ("NoSchedule", "PreferNoSchedule", "NoExecute"))
    yield from _not_one_of(toleration, path, "operator", ("Equal", "Exists", "Gt", "Lt"))
    yield from _not_text(toleration.get("value"), path + "value")
    if toleration.get("operator") != "Exists":
        yield from missing(toleration, path, "key")
    elif toleration.get("value"):
        yield Invalid("not_allowed", path + "value")


def _in_names(items: list[Json], path: str) -> Iterator[Invalid]:
    for name, times in Counter(str(item.get("name") or "") for item in items).items():
        field = path_to(path, name) + "name"
        if not name:
            yield Invalid("missing", field)
        elif _breaks(_SHORT_NAME, name):
            yield Invalid("bad_name", field)
        elif times > 1:
            yield Invalid("twice", field)


def _in_container(container: Json, pod_spec: Json) -> Iterator[Invalid]:
    path = path_to("containers", container.get("name"))
    yield from missing(container, path, "image")
    yield from _stray_fields(container, path, _CONTAINER_FIELDS)
    yield from _stray_fields(at(container, "resources"), path + "resources.", _RESOURCES_FIELDS)
    yield from _not_one_of(container, path, "imagePullPolicy", ("Always", "IfNotPresent", "Never"))
    for key in ("command", "args"):
        words = container.get(key) or []
        if not isinstance(words, list):
            yield Invalid("not_a_list", path + key)
        elif not all(isinstance(word, str) for word in words):
            yield Invalid("not_text", path + key)
    for variable in each(container, "env"):
        yield from _not_text(variable.get("value"), path + path_to("env", variable.get("name")) + "value")

    mounts = each(container, "volumeMounts")
    yield from _undefined(mounts, each(pod_spec, "volumes"), path + "volumeMounts")
    yield from _undefined(each(at(container, "resources"), "claims"), each(pod_spec, "resourceClaims"), path + "claims")
    for mount in mounts:
        yield from missing(mount, path + path_to("volumeMounts", mount.get("name")), "mountPath")
    if len({str(mount.get("mountPath")) for mount in mounts}) < len(mounts):
        yield Invalid("twice", path + "volumeMounts[].mountPath")


def _stray_fields(tree: Json, path: str, own_fields: Collection[str]) -> Iterator[Invalid]:
    """A field that is like none that we know may just be newer than we are."""
    # Imported here because every reading of a cluster loads this module, and only a file needs them.
    from rapidfuzz import process
    from rapidfuzz.distance import OSA

    for key in tree:
        if key in own_fields:
            continue
        if key in _FIELDS or "/" in key:  # the second is a resource, outside limits
            yield Invalid("misplaced", path + key)
        elif near := process.extractOne(key, own_fields, scorer=OSA.distance, processor=str.lower, score_cutoff=1):
            yield Invalid("misspelt", path + key, (near[0],))


def _undefined(uses: list[Json], definitions: list[Json], path: str) -> Iterator[Invalid]:
    defined = {str(definition.get("name")) for definition in definitions}
    for use in uses:
        if str(use.get("name")) not in defined:
            yield Invalid("undefined", path_to(path, use.get("name")) + "name")


def missing(tree: Json, path: str, key: str) -> Iterator[Invalid]:
    if tree.get(key) in (None, ""):
        yield Invalid("missing", path + key)


def _not_one_of(tree: Json, path: str, key: str, allowed: tuple[str, ...]) -> Iterator[Invalid]:
    value = str(tree.get(key) or "")
    if value and value not in allowed and not PLACEHOLDER.search(value):
        yield Invalid("not_one_of", path + key, allowed)


def _not_text(value: Any, field: str) -> Iterator[Invalid]:
    if isinstance(value, bool | int | float):
        yield Invalid("not_text", field)


def _breaks(pattern: re.Pattern[str], text: str) -> bool:
    return not pattern.fullmatch(text) and not PLACEHOLDER.search(text)


def path_to(list_name: str, item_name: Any) -> str:
    return f"{list_name}[{clip(str(item_name or ''), 63)}]."
