"""Which job a pod belongs to: by its framework's labels, else by its gang, else by its controller."""

from functools import lru_cache
from typing import NamedTuple

from bot.config import Kubernetes
from bot.model import Owner
from bot.sources.kubernetes.objects import Metadata


class _Framework(NamedTuple):
    kind: str
    name_label: str
    role_labels: tuple[str, ...] = ()


# The outermost first: a JobSet's pods carry a Job's labels too.
_FRAMEWORKS = (
    _Framework("AppWrapper", "workload.codeflare.dev/appwrapper"),
    _Framework("InferenceService", "serving.kserve.io/inferenceservice", ("component",)),
    _Framework("LeaderWorkerSet", "leaderworkerset.sigs.k8s.io/name"),
    _Framework(
        "", "training.kubeflow.org/job-name", ("training.kubeflow.org/replica-type", "training.kubeflow.org/job-role")
    ),
    _Framework("RayJob", "ray.io/originated-from-cr-name", ("ray.io/group", "ray.io/node-type")),
    _Framework("RayCluster", "ray.io/cluster", ("ray.io/group", "ray.io/node-type")),
    _Framework("JobSet", "jobset.sigs.k8s.io/jobset-name", ("jobset.sigs.k8s.io/replicatedjob-name",)),
    _Framework("VolcanoJob", "volcano.sh/job-name", ("volcano.sh/task-spec",)),
)
_NAME_LABELS = frozenset(framework.name_label for framework in _FRAMEWORKS)
_KUBEFLOW_KINDS = {
    "pytorchjob-controller": "PyTorchJob",
    "tfjob-controller": "TFJob",
    "xgboostjob-controller": "XGBoostJob",
}
_GANG_LABELS = ("kueue.x-k8s.io/pod-group-name", "scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io")
_GANG_ANNOTATIONS = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name", "pod-group-name")
_MADE_FOR_ANY_POD = ("podgroup-", "pg-")  # Volcano and KAI give every pod a group, named like this
# Each of their pods is of use by itself.
_NO_GANGS = (
    "Deployment",
    "ReplicaSet",
    "ReplicationController",
    "StatefulSet",
    "DaemonSet",
    "InferenceService",
    "Workflow",
)


def gang_of(meta: Metadata) -> str:
    """The name of its pod group, or nothing."""
    for key in _GANG_LABELS:
        if key in meta.labels:
            return meta.labels[key]
    return next((meta.annotations[key] for key in _GANG_ANNOTATIONS if key in meta.annotations), "")


def owner_of(meta: Metadata, settings: Kubernetes, gang: str = "") -> Owner | None:
    """`gang` is the name of a group that its spec names."""
    return owner_with_roles(meta, settings, gang) or _controller(meta, settings)


def owner_with_roles(meta: Metadata, settings: Kubernetes, gang: str = "") -> Owner | None:
    """Only such an owner has members without GPUs beside members with them."""
    labels = meta.labels
    if not _NAME_LABELS.isdisjoint(labels):
        framework = next(framework for framework in _FRAMEWORKS if framework.name_label in labels)
        name = settings.workload_name(labels[framework.name_label])
        return _owner(
            _kind(framework, meta), name, _role(framework, meta), labels.get("pod-template-hash", ""), _uid(meta)
        )
    gang = gang or gang_of(meta)
    if gang and not gang.startswith(_MADE_FOR_ANY_POD):
        return _owner("PodGroup", settings.workload_name(gang))
    return None


def owner_called(kind: str, name: str, settings: Kubernetes, revision: str = "", uid: str = "") -> Owner:
    return _owner(kind, settings.workload_name(name), revision=revision, uid=uid)


def _uid(meta: Metadata) -> str:
    """A JobSet's pods belong to several Jobs, so only its own label will do there."""
    if "jobset.sigs.k8s.io/jobset-name" in meta.labels:
        return meta.labels.get("jobset.sigs.k8s.io/jobset-uid", "")
    return next((reference.uid for reference in meta.owner_references if reference.controller), "")


def _kind(framework: _Framework, meta: Metadata) -> str:
    labels = meta.labels
    if framework.kind == "JobSet" and any(key.startswith("trainer.kubeflow.org/") for key in labels):
        return "TrainJob"
    if framework.kind == "RayJob":
        return labels.get("ray.io/originated-from-crd", "RayJob")
    if framework.kind:
        return framework.kind
    # Kubeflow's kinds share their labels, and an MPIJob's launcher belongs to a plain Job.
    named = [it.kind for it in meta.owner_references if it.kind.endswith("Job") and it.kind != "Job"]
    return named[0] if named else _KUBEFLOW_KINDS.get(labels.get("training.kubeflow.org/operator-name", ""), "MPIJob")


def _role(framework: _Framework, meta: Metadata) -> str:
    if framework.kind == "LeaderWorkerSet":
        return "leader" if meta.labels.get("leaderworkerset.sigs.k8s.io/worker-index") == "0" else "worker"
    return next((meta.labels[key] for key in framework.role_labels if key in meta.labels), "main")


def _controller(meta: Metadata, settings: Kubernetes) -> Owner | None:
    references = sorted(meta.owner_references, key=lambda reference: not reference.controller)
    if not references or references[0].kind == "Node":  # a static pod is its own job
        job = meta.labels.get("batch.kubernetes.io/job-name") or meta.labels.get("job-name")
        return owner_called("Job", job, settings) if job else None
    reference = references[0]
    revision = meta.labels.get("pod-template-hash", "")
    if reference.kind == "ReplicaSet" and revision and reference.name.endswith(f"-{revision}"):
        return owner_called("Deployment", reference.name.removesuffix(f"-{revision}"), settings, revision)
    return owner_called(reference.full_kind or "Job", reference.name, settings, uid=reference.uid)


@lru_cache(maxsize=4096)
def _owner(kind: str, name: str, role: str = "main", revision: str = "", uid: str = "") -> Owner:
    """A job's pods share one."""
    return Owner(kind, name, role, revision=revision, is_gang=kind not in _NO_GANGS, uid=uid)
