"""Whose a pod is: its user's, and a job's by the labels of a kind of workload, its gang or else its controller."""

from functools import lru_cache

from bot.config import Kubernetes
from bot.model import Owner
from bot.sources.kubernetes.objects import Metadata, Reference
from bot.sources.kubernetes.workload_kinds import KINDS, Labels, WorkloadKind, kind_called

_LABELLING_KINDS = [kind for kind in KINDS.values() if kind.name_label]
_NAME_LABELS = frozenset(kind.name_label for kind in _LABELLING_KINDS)
_GANG_LABELS = ("kueue.x-k8s.io/pod-group-name", "scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io")
_GANG_ANNOTATIONS = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name", "pod-group-name")
_MADE_FOR_ANY_POD = ("podgroup-", "pg-")  # Volcano and KAI give every pod a group, named like this
_NOTEBOOK_USER_KEYS = ("hub.jupyter.org/username", "opendatahub.io/username", "notebooks.kubeflow.org/creator")


def user_of(meta: Metadata, settings: Kubernetes) -> str | None:
    # JupyterHub and OpenShift AI escape the name in their labels, so only annotations count for them.
    for key in (*settings.user_keys, *_NOTEBOOK_USER_KEYS, "user"):
        if user := meta.annotations.get(key) or (key not in _NOTEBOOK_USER_KEYS and meta.labels.get(key)):
            return user
    return None


def gang_of(meta: Metadata) -> str:
    """The name of its pod group, or nothing."""
    for key in _GANG_LABELS:
        if key in meta.labels:
            return meta.labels[key]
    return next((meta.annotations[key] for key in _GANG_ANNOTATIONS if key in meta.annotations), "")


def owner_of(meta: Metadata, settings: Kubernetes, gang: str = "") -> Owner | None:
    """The job that a pod is part of. `gang` is the group that its spec names, if any."""
    return owner_with_roles(meta, settings, gang) or _controller(meta, settings)


def owner_with_roles(meta: Metadata, settings: Kubernetes, gang: str = "") -> Owner | None:
    """An owner that labels or a gang show. Only such a one has members without GPUs beside members with them."""
    if not _NAME_LABELS.isdisjoint(meta.labels) and (owner := _by_its_labels(meta, settings)):
        return owner
    gang = gang or gang_of(meta)
    if gang and not gang.startswith(_MADE_FOR_ANY_POD):
        return owner_called("PodGroup", gang, settings)
    return None


def owner_called(kind: str, name: str, settings: Kubernetes, revision: str = "", uid: str = "") -> Owner:
    return _owner(kind, settings.workload_name(name), revision=revision, uid=uid)


def kind_behind(reference: Reference) -> WorkloadKind:
    return kind_called(reference.kind, reference.api_version)


def _by_its_labels(meta: Metadata, settings: Kubernetes) -> Owner | None:
    labels = meta.labels
    candidates = [kind for kind in _LABELLING_KINDS if kind.name_label in labels]
    referred_to = {reference.kind for reference in meta.owner_references}
    for kind in candidates:
        if kind.name in referred_to or kind.recognises(labels):
            name, revision = settings.workload_name(labels[kind.name_label]), labels.get("pod-template-hash", "")
            return _owner(kind.name, name, _role(kind, labels), revision, _uid(candidates, meta))
    return None


def _role(kind: WorkloadKind, labels: Labels) -> str:
    if kind.index_label:
        return "leader" if labels.get(kind.index_label) == "0" else "worker"
    return next((labels[key] for key in kind.role_labels if key in labels), "main")


def _uid(kinds: list[WorkloadKind], meta: Metadata) -> str:
    for kind in kinds:
        if kind.uid_label:
            return meta.labels.get(kind.uid_label, "")
    return next((reference.uid for reference in meta.owner_references if reference.controller), "")


def _controller(meta: Metadata, settings: Kubernetes) -> Owner | None:
    references = sorted(meta.owner_references, key=lambda reference: not reference.controller)
    if not references or references[0].kind == "Node":  # a static pod is its own job
        job = meta.labels.get("batch.kubernetes.io/job-name") or meta.labels.get("job-name")
        return owner_called("Job", job, settings) if job else None
    reference = references[0]
    revision = meta.labels.get("pod-template-hash", "")
    if reference.kind == "ReplicaSet" and revision and reference.name.endswith(f"-{revision}"):
        return owner_called("Deployment", reference.name.removesuffix(f"-{revision}"), settings, revision)
    return owner_called(kind_behind(reference).name or "Job", reference.name, settings, uid=reference.uid)


@lru_cache(maxsize=4096)
def _owner(kind: str, name: str, role: str = "main", revision: str = "", uid: str = "") -> Owner:
    """Cached, so that a job's pods share one."""
    row = kind_called(kind)
    return Owner(
        kind,
        name,
        role,
        revision=revision,
        is_gang=row.is_gang,
        uid=uid,
        keeps_pod_names=row.keeps_pod_names,
        may_restart_jobs=row.may_restart_jobs,
    )
