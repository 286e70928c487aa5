"""The ways in which workloads lay out their pod templates, and how many pods they make of each.

`workload_kinds.py` says which kind has which.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from bot.languages import tr
from bot.sources.kubernetes.objects import Json, at, containers_in, count, each
from bot.sources.kubernetes.references import NOTHING_ELSE, Lack, Referable
from bot.sources.kubernetes.runtimes import patched

FileObjects = Mapping[tuple[str, str], Json]  # by kind and name

MOST_PODS = 100_000
VOLCANO_QUEUE = "volcano.sh/queue-name"
EXCLUSIVE_TOPOLOGY = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_NEW = "not-yet-given"  # for a label whose value the controller will choose


class Part(NamedTuple):
    """So many pods of one template."""

    role: str
    pods: int
    template: Json
    labels: Mapping[str, str] = {}  # that its controller adds, besides those that its kind's row names
    is_complete: bool = True  # the template says all that decides where its pods go
    stage: str = ""  # parts of different stages never run together
    least: int = 1  # where its job may start without all its pods
    lack: Lack | None = None  # of the runtime that should have completed the template
    groups: int = 1  # of equal size: a JobSet's Jobs, or a LeaderWorkerSet's replicas
    alone_in: str = ""  # the node label of which each group gets a value to itself


class Workload(NamedTuple):
    name: str
    spec: Json
    others: Referable = NOTHING_ELSE


def with_spec(template: Json, **fields: Any) -> Json:
    return template | {"spec": at(template, "spec") | fields}


def is_placed_by_its_controller(annotations: Json) -> bool:
    """By rules that we don't follow: KAI's topology, or JobSet's own labels on nodes."""
    return any(
        key.endswith(("/topology-required-placement", "jobset.sigs.k8s.io/node-selector")) for key in annotations
    )


def is_kept_close(topology: Json) -> bool:
    """Whether a `networkTopology` of Volcano's binds."""
    return bool(topology) and topology.get("mode", "hard") == "hard"


def with_claims_mounted(template: Json, claims: Mapping[str, Json]) -> Json:
    """`claims` has a `mounts.NamedClaim` for each volume's name. It replaces any volume of that name."""
    if not claims:
        return template
    others = [it for it in each(at(template, "spec"), "volumes") if str(it.get("name")) not in claims]
    claimed = [{"name": name, "persistentVolumeClaim": claim} for name, claim in claims.items()]
    return with_spec(template, volumes=[*others, *claimed])


def pod(workload: Workload) -> Iterator[Part]:
    """A Pod is its own template."""
    yield Part("main", 1, workload.spec)


def job(workload: Workload) -> Iterator[Part]:
    spec = workload.spec
    at_once = min(count(spec, "parallelism"), count(spec, "completions", MOST_PODS + 1))
    labels = {"job-name": workload.name, "controller-uid": _NEW}
    labels |= {f"batch.kubernetes.io/{key}": value for key, value in labels.items()}
    yield Part("main", max(1, at_once), at(spec, "template"), labels)


def replicas(workload: Workload) -> Iterator[Part]:
    """`replicas` of one `template`."""
    labels = {"pod-template-hash": _NEW, "controller-revision-hash": _NEW}
    first = count(at(workload.spec, "ordinals"), "start", 0)
    claims = _claims_from(each(workload.spec, "volumeClaimTemplates"), workload)
    numbered = {name: claim | {"firstOrdinal": first} for name, claim in claims.items()}
    template = with_claims_mounted(at(workload.spec, "template"), numbered)
    yield Part("main", max(1, count(workload.spec, "replicas")), template, labels)


def _claims_from(templates: list[Json], workload: Workload) -> dict[str, Json]:
    by_name = {str(at(template, "metadata").get("name")): template for template in templates}
    return {name: {"claimName": f"{name}-{workload.name}", "template": it} for name, it in by_name.items()}


def _mounted_by(template: Json, claims: Mapping[str, Json]) -> dict[str, Json]:
    containers = containers_in(at(template, "spec"))
    mounted = {str(mount.get("name")) for container in containers for mount in each(container, "volumeMounts")}
    return {name: claim for name, claim in claims.items() if name in mounted}


def job_set(workload: Workload) -> Iterator[Part]:
    policies = each(workload.spec, "volumeClaimPolicies")
    claims = _claims_from([template for policy in policies for template in each(policy, "templates")], workload)
    stages: dict[str, str] = {}
    for replicated in each(workload.spec, "replicatedJobs"):
        role, jobs = str(replicated.get("name", "main")), count(replicated, "replicas")
        (part,) = job(Workload(f"{workload.name}-{role}-0", at(replicated, "template", "spec")))
        annotations = at(replicated, "template", "metadata", "annotations")
        alone_in = str(annotations.get(EXCLUSIVE_TOPOLOGY, ""))
        is_complete = not is_placed_by_its_controller(annotations)
        awaited = {str(it.get("name")): it.get("status") for it in each(replicated, "dependsOn")}
        after = ",".join(name for name, status in awaited.items() if status == "Complete")
        beside = next(iter(awaited), "")  # one that need only be ready runs on
        stages[role] = after or stages.get(beside, "")
        template = with_claims_mounted(part.template, _mounted_by(part.template, claims)) if claims else part.template
        whole = Part(role, jobs * part.pods, template, is_complete=is_complete, stage=stages[role])
        yield whole._replace(groups=jobs, alone_in=alone_in)


def leader_worker_set(workload: Workload) -> Iterator[Part]:
    groups, templates = count(workload.spec, "replicas"), at(workload.spec, "leaderWorkerTemplate")
    worker = at(templates, "workerTemplate")
    leader = at(templates, "leaderTemplate") or worker
    for role, per_group, template in (("leader", 1, leader), ("worker", max(0, count(templates, "size") - 1), worker)):
        annotations = at(template, "metadata", "annotations")
        binds_each_group_apart = groups > 1 and any(key.endswith("required-topology") for key in annotations)
        if binds_each_group_apart:
            template = template | {"metadata": at(template, "metadata") | {"annotations": {}}}
        yield Part(role, groups * per_group, template, is_complete=not binds_each_group_apart, groups=groups)


def replica_specs(workload: Workload) -> Iterator[Part]:
    """Kubeflow's way: under a key such as pytorchReplicaSpecs, each role has `replicas` of a `template`."""
    queue = at(workload.spec, "runPolicy", "schedulingPolicy").get("queue")
    labels = {VOLCANO_QUEUE: str(queue)} if queue else {}
    for key in (key for key in workload.spec if key.endswith("ReplicaSpecs")):
        for role in at(workload.spec, key):
            of_role = at(workload.spec, key, role)
            default = 0 if (key, role) == ("mpiReplicaSpecs", "Worker") else 1
            yield Part(role, count(of_role, "replicas", default), at(of_role, "template"), labels)


def listed_replica_specs(workload: Workload) -> Iterator[Part]:
    for role in each(workload.spec, "replicaSpecs"):
        pods = count(role, "replicas") + count(role, "spares", 0)
        yield Part(str(role.get("name", "main")), pods, at(role, "template"))


def ray(workload: Workload) -> Iterator[Part]:
    if workload.spec.get("clusterSelector"):
        raise ValueError(tr("it runs on a Ray cluster that exists already, so it asks the scheduler for nothing"))
    spec = at(workload.spec, "rayClusterSpec") or at(workload.spec, "rayClusterConfig") or workload.spec
    cluster = {"ray.io/cluster": workload.name}
    if head := at(spec, "headGroupSpec", "template"):
        if spec.get("enableInTreeAutoscaling"):
            resources = at(spec, "autoscalerOptions", "resources") or {"limits": {"cpu": "500m", "memory": "512Mi"}}
            autoscaler = {"name": "autoscaler", "image": "ray", "resources": resources}
            autoscaler["securityContext"] = at(spec, "autoscalerOptions", "securityContext")
            head = patched(head, {"spec": {"containers": [autoscaler]}})
        yield Part("head", 1, head, cluster | {"ray.io/node-type": "head", "ray.io/group": "headgroup"})
    for group in each(spec, "workerGroupSpecs"):
        name = str(group.get("groupName", "worker"))
        wanted = max(count(group, "replicas", 0), count(group, "minReplicas", 0))
        wanted = 0 if group.get("suspend") else min(wanted, count(group, "maxReplicas", wanted))
        labels = cluster | {"ray.io/node-type": "worker", "ray.io/group": name}
        yield Part(name, wanted * count(group, "numOfHosts"), at(group, "template"), labels)


def volcano(workload: Workload) -> Iterator[Part]:
    spec = workload.spec
    inherited = {
        "schedulerName": spec.get("schedulerName", "volcano"),
        "priorityClassName": spec.get("priorityClassName"),
    }
    labels = {VOLCANO_QUEUE: str(spec.get("queue", "default"))}
    tasks_keep_their_minimums = count(spec, "minAvailable", MOST_PODS) >= _least_of_tasks(spec)
    claims = _claims_of_volcano(workload)
    for task in each(spec, "tasks"):
        role, template = str(task.get("name", "main")), at(task, "template")
        template = with_claims_mounted(template | {"spec": inherited | at(template, "spec")}, claims)
        policies = [at(spec, "networkTopology"), at(task, "partitionPolicy", "networkTopology")]
        keeps_close = any(map(is_kept_close, policies))
        least = _least_of_task(task) if tasks_keep_their_minimums else 1
        yield Part(role, count(task, "replicas"), template, labels, is_complete=not keeps_close, least=least)


def _claims_of_volcano(workload: Workload) -> dict[str, Json]:
    """All its pods share them. Each either names a claim or describes a new one."""
    claims: dict[str, Json] = {}
    for number, volume in enumerate(each(workload.spec, "volumes")):
        name = f"volcano-volume-{number}"
        if existing := volume.get("volumeClaimName"):
            claims[name] = {"claimName": existing}
        elif new := at(volume, "volumeClaim"):
            claims[name] = {"claimName": f"{workload.name}-pvc-{number}", "template": {"spec": new}}
    return claims


def notebook(workload: Workload) -> Iterator[Part]:
    labels = {"notebook-name": workload.name, "statefulset": workload.name}
    yield Part("main", 1, at(workload.spec, "template"), labels)


def knative_service(workload: Workload) -> Iterator[Part]:
    template = at(workload.spec, "template")
    annotations = at(template, "metadata", "annotations")
    scales = ("min-scale", "minScale", "initial-scale", "initialScale")
    pods = max(1, *(count(annotations, f"autoscaling.knative.dev/{scale}") for scale in scales))
    yield Part("main", pods, template, {"serving.knative.dev/service": workload.name})


def least_by_policy(spec: Json) -> int:
    """Kubeflow's way to say that fewer than all its pods will do."""
    of_its_gang = count(at(spec, "runPolicy", "schedulingPolicy"), "minAvailable", 0)
    return of_its_gang or count(at(spec, "elasticPolicy"), "minReplicas", 0)


def least_of_a_sweep(spec: Json) -> int:
    """With more completions than run at once, or with indexes that fail one by one, each pod works alone."""
    most_together = count(spec, "parallelism") if spec.get("backoffLimitPerIndex") is None else 1
    return 1 if count(spec, "completions") > most_together else 0


def least_of_volcano(spec: Json) -> int:
    return count(spec, "minAvailable", _least_of_tasks(spec))


def _least_of_task(task: Json) -> int:
    return count(task, "minAvailable", count(task, "replicas"))


def _least_of_tasks(spec: Json) -> int:
    return sum(map(_least_of_task, each(spec, "tasks")))
