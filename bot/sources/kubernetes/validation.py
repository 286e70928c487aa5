"""The usual mistakes for which the API server refuses a GPU job's file. This is not its whole validator."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from rapidfuzz import process
from rapidfuzz.distance import OSA

from bot.model import satisfies
from bot.model.refusals import Invalid
from bot.model.text import clip
from bot.sources.kubernetes.objects import Json, Selector, amounts, at, containers_in, convert, each
from bot.sources.kubernetes.podspec import Container, PodSpec

_KEEP_RUNNING = ("Deployment", "StatefulSet", "ReplicaSet")
_RUN_TO_AN_END = ("Job", "CronJob")
_API_VERSIONS = {"Pod": "v1"} | dict.fromkeys(_KEEP_RUNNING, "apps/v1") | dict.fromkeys(_RUN_TO_AN_END, "batch/v1")

_WORD = "[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"
_SHORT_NAME = re.compile(rf"(?=.{{,63}}$){_WORD}")
_LONG_NAME = re.compile(rf"(?=.{{,253}}$){_WORD}(?:\.{_WORD})*")
_LABEL_VALUE = re.compile(r"(?=.{,63}$)(?:[A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?)?", re.ASCII)
PLACEHOLDER = re.compile(r"[$<{]")  # to be filled in before the file is submitted
_LONGEST_NAMES = {"Job": 63, "CronJob": 52}  # theirs become labels

_PLAIN_RESOURCES = ("cpu", "memory", "ephemeral-storage")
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


def mistakes_in_workload(item: Json, kind: str) -> Iterator[Invalid]:
    """Outside its pod templates."""
    version = _API_VERSIONS.get(kind)
    if version and item.get("apiVersion") != version:
        yield Invalid("not_one_of", "apiVersion", (version,))
    yield from _in_name(at(item, "metadata"), kind)
    yield from _in_metadata(at(item, "metadata"))
    spec = at(item, "spec")
    if kind == "CronJob":
        yield from _missing(spec, "spec.", "schedule")
        yield from _in_job(at(spec, "jobTemplate", "spec"))
    elif kind == "Job":
        yield from _in_job(spec)
    elif kind in _KEEP_RUNNING:
        yield from _in_replicas(spec)
    elif kind == "JobSet":  # which fills in its Jobs' restart policy
        for replicated in each(spec, "replicatedJobs"):
            yield from _in_job(at(replicated, "template", "spec"), default_policy="OnFailure")


def _in_name(meta: Json, kind: str) -> Iterator[Invalid]:
    name, prefix = str(meta.get("name") or ""), str(meta.get("generateName") or "")
    if not name and not prefix:
        yield Invalid("missing", "metadata.name")
    if prefix and _breaks(_LONG_NAME, prefix.rstrip("-")):
        yield Invalid("bad_name", "metadata.generateName")
    if name and (_breaks(_LONG_NAME, name) or len(name) > _LONGEST_NAMES.get(kind, len(name))):
        yield Invalid("bad_name", "metadata.name")


def _in_job(spec: Json, default_policy: str = "Always") -> Iterator[Invalid]:
    yield from _stray_fields(spec, "spec.", _JOB_FIELDS)
    yield from _not_one_of(spec, "spec.", "completionMode", ("Indexed", "NonIndexed"))
    if spec.get("completionMode") == "Indexed" and spec.get("parallelism") is not None:
        yield from _missing(spec, "spec.", "completions")
    policies = ("Never",) if spec.get("podFailurePolicy") else ("Never", "OnFailure")
    if (at(spec, "template", "spec").get("restartPolicy") or default_policy) not in policies:
        yield Invalid("not_one_of", "restartPolicy", policies)


def _in_replicas(spec: Json) -> Iterator[Invalid]:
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


def mistakes_in_pod(template: Json) -> Iterator[Invalid]:
    spec = at(template, "spec")
    yield from _in_metadata(at(template, "metadata"))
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


def _in_metadata(meta: Json) -> Iterator[Invalid]:
    yield from _in_labels(at(meta, "labels"), "labels.")
    for key, value in at(meta, "annotations").items():
        yield from _not_text(value, f"annotations.{key}")


def _in_labels(labels: Json, path: str) -> Iterator[Invalid]:
    for key, value in labels.items():
        yield from _not_text(value, path + key)
        if isinstance(value, str) and _breaks(_LABEL_VALUE, value):
            yield Invalid("bad_label", path + key)


def _in_toleration(toleration: Json) -> Iterator[Invalid]:
    path = _path("tolerations", toleration.get("key"))
    yield from _not_one_of(toleration, path, "effect", ("NoSchedule", "PreferNoSchedule", "NoExecute"))
    yield from _not_one_of(toleration, path, "operator", ("Equal", "Exists", "Gt", "Lt"))
    yield from _not_text(toleration.get("value"), path + "value")
    if toleration.get("operator") != "Exists":
        yield from _missing(toleration, path, "key")
    elif toleration.get("value"):
        yield Invalid("not_allowed", path + "value")


def _in_names(items: list[Json], path: str) -> Iterator[Invalid]:
    for name, times in Counter(str(item.get("name") or "") for item in items).items():
        field = _path(path, name) + "name"
        if not name:
            yield Invalid("missing", field)
        elif _breaks(_SHORT_NAME, name):
            yield Invalid("bad_name", field)
        elif times > 1:
            yield Invalid("twice", field)


def _in_container(container: Json, pod_spec: Json) -> Iterator[Invalid]:
    path = _path("containers", container.get("name"))
    yield from _missing(container, path, "image")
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
        yield from _not_text(variable.get("value"), path + _path("env", variable.get("name")) + "value")

    mounts = each(container, "volumeMounts")
    yield from _undefined(mounts, each(pod_spec, "volumes"), path + "volumeMounts")
    yield from _undefined(each(at(container, "resources"), "claims"), each(pod_spec, "resourceClaims"), path + "claims")
    for mount in mounts:
        yield from _missing(mount, path + _path("volumeMounts", mount.get("name")), "mountPath")
    if len({str(mount.get("mountPath")) for mount in mounts}) < len(mounts):
        yield Invalid("twice", path + "volumeMounts[].mountPath")


def mistakes_in_resources(spec: PodSpec) -> Iterator[Invalid]:
    for container in spec.all_containers:
        yield from _in_resources(container)


def _in_resources(container: Container) -> Iterator[Invalid]:
    path = _path("containers", container.name) + "resources."
    requests, limits = amounts(container.resources.requests), amounts(container.resources.limits)
    for resource in limits | requests:
        cannot_be_overcommitted = "/" in resource or resource.startswith("hugepages-")
        request, limit = requests.get(resource), limits.get(resource)
        if not cannot_be_overcommitted and resource not in _PLAIN_RESOURCES:
            yield Invalid("no_such_resource", path + ("limits." if limit is not None else "requests.") + resource)
        elif request is None:
            continue
        elif cannot_be_overcommitted and request != limit:
            yield Invalid("unlike_its_limit", f"{path}requests.{resource}")
        elif limit is not None and request > limit:
            yield Invalid("over_its_limit", f"{path}requests.{resource}")


def _stray_fields(tree: Json, path: str, own_fields: Collection[str]) -> Iterator[Invalid]:
    """A field that is like none that we know may just be newer than we are."""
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
            yield Invalid("undefined", _path(path, use.get("name")) + "name")


def _missing(tree: Json, path: str, key: str) -> Iterator[Invalid]:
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


def _path(list_name: str, item_name: Any) -> str:
    return f"{list_name}[{clip(str(item_name or ''), 63)}]."
