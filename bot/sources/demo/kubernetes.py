"""The simulated Kubernetes cluster, as the objects that its API server would send."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from bot.model.units import DAY, MINUTE
from bot.sources.demo import last_day
from bot.sources.demo.pod_statuses import last_status, running_status, timestamp
from bot.sources.demo.story import (
    ITS_TASKS,
    KUBERNETES_JOBS,
    NODE_SHORT_OF_A_GPU,
    ON_KUBERNETES,
    SWEEP,
    TASKS_DONE,
    UPGRADING_NODE,
    DemoJob,
    End,
    Moment,
)

Json = dict[str, Any]
GPU = "nvidia.com/gpu"
BLOCK = "cloud.google.com/gce-topology-block"
_GRACE_PERIOD = 30
_IN_BLOCK_A = ("wrk-1", "wrk-2", "wrk-3", "wrk-4", "wrk-5", "wrk-10", "wrk-11", "wrk-16", "wrk-17", "wrk-18")


class Machine(NamedTuple):
    model: str
    gpu_mib: int
    cards: int
    cpus: int
    gib: int


H100 = Machine("NVIDIA-H100-80GB-HBM3", 81559, 8, 96, 1024)
A100 = Machine("NVIDIA-A100-SXM4-40GB", 40960, 4, 48, 384)
L40S = Machine("NVIDIA-L40S", 46068, 4, 64, 256)
T4 = Machine("Tesla-T4", 15360, 2, 32, 128)
MACHINES = {
    **{f"wrk-{n}": H100 for n in range(1, 10)},
    **{f"wrk-{n}": A100 for n in range(10, 16)},
    **{f"wrk-{n}": L40S for n in range(16, 21)},
    "wrk-21": Machine("NVIDIA-A100-SXM4-80GB", 81920, 2, 48, 384),
    "wrk-22": T4,
    "wrk-23": Machine("AMD_Instinct_MI300X_OAM", 196608, 8, 128, 2048),
    "wrk-24": T4,
}
_ADVERTISED = {
    "wrk-21": {GPU: 1, "nvidia.com/mig-1g.10gb": 4, "nvidia.com/mig-3g.40gb": 1},
    "wrk-22": {GPU: 8},
    "wrk-23": {"amd.com/gpu": 8},
}
_LABELS = {
    UPGRADING_NODE: {"nvidia.com/gpu-driver-upgrade-state": "drain-required"},
    "wrk-22": {f"{GPU}.product": "Tesla-T4-SHARED", f"{GPU}.replicas": "4"},
}


def objects(moment: Moment) -> Iterator[Json]:
    yield from (_node(name, machine, moment) for name, machine in MACHINES.items())
    for job in moment.running(ON_KUBERNETES):
        yield _pod(job, running_status(job, moment), moment)
    for job, end in moment.ended(ON_KUBERNETES) + last_day.ended(last_day.PODS, moment):
        yield from _what_is_left(job, end, moment)
    message = "0/24 nodes are available: 24 Insufficient nvidia.com/gpu."
    unschedulable = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    for job in moment.waiting(ON_KUBERNETES):
        yield _pod(job, {"phase": "Pending", "conditions": [unschedulable]}, moment)
    yield from _waiting_gang(moment, unschedulable)
    for team, limit in (("nlp", 20), ("vision", 40)):
        at_first = sum(job.gpus for job in KUBERNETES_JOBS if job.team == team and not job.resource)
        counted = [job for job in ON_KUBERNETES if job.team == team and job.name not in moment.changes.ended]
        used = sum(job.gpus for job in counted if not job.resource)
        status = {"hard": {f"requests.{GPU}": max(limit, at_first)}, "used": {f"requests.{GPU}": used}}
        yield {"kind": "ResourceQuota", "metadata": {"name": "gpus", "namespace": team}, "status": status}
    yield {
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "embeddings", "namespace": "serving"},
        "spec": {"selector": {"matchLabels": {"app": "embeddings"}}},
        "status": {"disruptionsAllowed": 0, "currentHealthy": 1, "desiredHealthy": 1},
    }
    for job in (job for job in KUBERNETES_JOBS if job.controller == "Job"):
        yield _batch_job(job)
    for number in range(1, 4):
        ablation = _pod(DemoJob("", "nlp", f"ablation-{number}", "", 2, number * 25 * MINUTE), {}, moment)
        yield {"kind": "Job", "metadata": ablation["metadata"], "spec": {"template": {"spec": ablation["spec"]}}}
        refusal = f"Error creating: pods is forbidden: exceeded quota: gpus, requested: requests.{GPU}=2, used: …"
        yield {
            "kind": "Event",
            "metadata": {"name": f"ablation-{number}.1", "namespace": "nlp"},
            "involvedObject": {"kind": "Job", "namespace": "nlp", "name": f"ablation-{number}"},
            "reason": "FailedCreate",
            "message": refusal,
            "firstTimestamp": timestamp(moment.began - number * 25 * MINUTE),
        }


def _batch_job(job: DemoJob) -> Json:
    batch = {"kind": "Job", "metadata": {"name": job.name, "namespace": job.team}, "status": {"active": 1}}
    if job.name != SWEEP:
        return batch
    return batch | {"spec": {"completions": ITS_TASKS}, "status": {"active": 1, "succeeded": TASKS_DONE}}


def _what_is_left(job: DemoJob, end: End, moment: Moment) -> Iterator[Json]:
    pod = _pod(job, last_status(job, end, moment), moment)
    if end.how == "CANCELLED":  # to cancel a pod is to delete it
        gone = end.at + _GRACE_PERIOD
        if not job.node or moment.now >= gone:
            return
        pod["metadata"] |= {"deletionTimestamp": timestamp(gone), "deletionGracePeriodSeconds": _GRACE_PERIOD}
    yield pod
    if end.how == "PREEMPTED" and end.by:
        yield _preemption(job, end)


def _preemption(job: DemoJob, end: End) -> Json:
    """Only the scheduler's event names the preemptor."""
    team, _, name = end.by.partition("/")
    return {
        "kind": "Event",
        "metadata": {"name": f"{job.name}.1", "namespace": job.team},
        "involvedObject": {"kind": "Pod", "namespace": job.team, "name": job.name},
        "related": {"kind": "Pod", "namespace": team, "name": name},
        "reason": "Preempted",
        "message": f"Preempted by a pod on node {job.node}",
        "eventTime": timestamp(end.at),
    }


def _waiting_gang(moment: Moment, unschedulable: Json) -> Iterator[Json]:
    """Two whole H100 nodes in one block."""
    gang = {"scheduling.x-k8s.io/pod-group": "whisper-xl"}
    together = {"labelSelector": {"matchLabels": gang}, "topologyKey": BLOCK}
    for number in range(2):
        job = DemoJob("", "speech", f"whisper-xl-{number}", "lynx", 8, 35 * MINUTE, wants=H100.model)
        pod = _pod(job, {"phase": "Pending", "conditions": [unschedulable]}, moment)
        pod["metadata"]["labels"] = gang
        pod["spec"]["affinity"] = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [together]}}
        yield pod
    metadata = {"name": "whisper-xl", "namespace": "speech"}
    yield {
        "apiVersion": "scheduling.x-k8s.io/v1alpha1",
        "kind": "PodGroup",
        "metadata": metadata,
        "spec": {"minMember": 2},
    }


def _node(name: str, machine: Machine, moment: Moment) -> Json:
    labels = {
        f"{GPU}.product": machine.model,
        f"{GPU}.memory": str(machine.gpu_mib),
        f"{GPU}.count": str(machine.cards),
    }
    labels["nvidia.com/mig.capable"] = str("100" in machine.model).lower()
    if machine.model.startswith("AMD"):
        labels = {"amd.com/gpu.product-name": machine.model, "amd.com/gpu.vram": "192G"}
    labels[BLOCK] = "a" if name in _IN_BLOCK_A else "b"
    capacity = {"cpu": machine.cpus, "memory": f"{machine.gib}Gi", "pods": 110} | _ADVERTISED.get(
        name, {GPU: machine.cards}
    )
    ready = {"type": "Ready", "status": "True"}
    if (down := moment.down_since(name)) is not None:
        ready |= {"status": "Unknown", "lastTransitionTime": timestamp(down)}
    taints = [{"key": GPU, "effect": "NoSchedule"}]
    if name == "wrk-5":
        taints.append({"key": "team", "value": "vision", "effect": "NoSchedule"})
    if (drained := moment.drained_since(name)) is not None:
        taints.append(
            {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule", "timeAdded": timestamp(drained)}
        )
    return {
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": labels | _LABELS.get(name, {}),
            "creationTimestamp": timestamp(moment.began - 200 * DAY),
        },
        "spec": {"taints": taints},
        "status": {
            "capacity": capacity,
            "allocatable": capacity | ({GPU: 3} if name == NODE_SHORT_OF_A_GPU else {}),
            "conditions": [ready],
        },
    }


def _owned(job: DemoJob) -> Json:
    """A pod of a plain controller has its name as a label, for a disruption budget."""
    if not job.part_of and not job.controller:
        return {}
    reference = {"kind": job.controller or "PyTorchJob", "name": job.part_of or job.name, "controller": True}
    return {"ownerReferences": [reference]} | ({} if job.part_of else {"labels": {"app": job.name}})


def _pod(job: DemoJob, status: Json, moment: Moment) -> Json:
    limits = {job.resource or GPU: job.gpus, "cpu": job.cpus_held, "memory": f"{job.gib_held}Gi"}
    metadata = {"name": job.name, "namespace": job.team, "creationTimestamp": timestamp(moment.submitted(job))}
    framework = {"job-name": job.part_of, "replica-type": "worker", "operator-name": "pytorchjob-controller"}
    labels = {f"training.kubeflow.org/{key}": value for key, value in framework.items() if job.part_of}
    return {
        "kind": "Pod",
        "metadata": metadata | {"annotations": {"user": job.user}, "labels": labels} | _owned(job),
        "spec": {
            "nodeName": job.node,
            "nodeSelector": {f"{GPU}.product": job.wants} if job.wants else {},
            "containers": [{"name": "main", "resources": {"limits": limits}}],
            "tolerations": [{"key": GPU, "operator": "Exists"}],
        },
        "status": status,
    }
