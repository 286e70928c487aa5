"""Where each kind of workload keeps its pod templates, and how many pods it makes of each. A new kind is one row."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from bot.languages import tr
from bot.model.text import clip
from bot.sources.kubernetes.objects import Json, at, each

MOST_PODS = 100_000
_NEW = "not-yet-given"  # for a label whose value the controller will choose


class Part(NamedTuple):
    """So many pods of one template."""

    role: str
    count_: int
    template: Json
    labels: Mapping[str, str] = {}  # that its controller adds
    is_complete: bool = True  # the template says all that decides where its pods go
    stage: str = ""  # parts of different stages never run together
    least: int = 1  # where its job may start without all its pods


class Workload(NamedTuple):
    name: str
    spec: Json
    others: Mapping[tuple[str, str], Json]  # the file's objects, by kind and name


def parts_of(item: Json, kind: str, others: Mapping[tuple[str, str], Json]) -> list[Part]:
    name = str(at(item, "metadata").get("name") or at(item, "metadata").get("generateName") or "")
    if kind == "Pod":
        return [Part("main", 1, item)]
    return [part for part in READERS[kind](Workload(name, at(item, "spec"), others)) if part.count_]


def least_pods(item: Json, kind: str, is_in_kueue: bool) -> int | None:
    """How many of its pods are enough for it to start, where that may be fewer than all."""
    spec = at(item, "spec", "jobTemplate", "spec") if kind == "CronJob" else at(item, "spec")
    if is_in_kueue:  # which admits all of it or none, unless it is told otherwise
        return _count(at(item, "metadata", "annotations"), "kueue.x-k8s.io/job-min-parallelism", 0) or None
    if kind in ("Job", "CronJob"):
        is_a_sweep = _count(spec, "completions") > _count(spec, "parallelism")
        return 1 if is_a_sweep else None
    if kind == "VolcanoJob":
        return _count(spec, "minAvailable", _least_of_tasks(spec)) or None
    of_its_gang = _count(at(spec, "runPolicy", "schedulingPolicy"), "minAvailable", 0)
    return of_its_gang or _count(at(spec, "elasticPolicy"), "minReplicas", 0) or None


def full_kind(item: Json) -> str:
    kind = str(item.get("kind", ""))
    return "VolcanoJob" if kind == "Job" and str(item.get("apiVersion")).startswith("batch.volcano.sh") else kind


def _count(tree: Json, key: str, default: int = 1) -> int:
    value = tree.get(key)
    if value is None:
        return default
    if not str(value).isdecimal() or len(str(value)) > 10:
        raise ValueError(tr("{key} must be a whole number, not {value}", key=key, value=clip(str(value), 20)))
    return int(value)


def _with_spec(template: Json, **fields: Any) -> Json:
    return template | {"spec": at(template, "spec") | fields}


def _job(workload: Workload) -> Iterator[Part]:
    spec = workload.spec
    at_once = min(_count(spec, "parallelism"), _count(spec, "completions", MOST_PODS + 1))
    labels = {"job-name": workload.name, "controller-uid": _NEW}
    labels |= {f"batch.kubernetes.io/{key}": value for key, value in labels.items()}
    yield Part("main", max(1, at_once), at(spec, "template"), labels)


def _cron_job(workload: Workload) -> Iterator[Part]:
    return _job(workload._replace(spec=at(workload.spec, "jobTemplate", "spec")))


def _replicas(workload: Workload) -> Iterator[Part]:
    labels = {"pod-template-hash": _NEW, "controller-revision-hash": _NEW}
    template = at(workload.spec, "template")
    if claims := each(workload.spec, "volumeClaimTemplates"):
        names = [at(claim, "metadata").get("name") for claim in claims]
        others = [volume for volume in each(at(template, "spec"), "volumes") if volume.get("name") not in names]
        claimed: list[Json] = [{"name": name, "persistentVolumeClaim": {}} for name in names]
        template = _with_spec(template, volumes=[*others, *claimed])
    yield Part("main", max(1, _count(workload.spec, "replicas")), template, labels)


def _job_set(workload: Workload) -> Iterator[Part]:
    for replicated in each(workload.spec, "replicatedJobs"):
        role, jobs = str(replicated.get("name", "main")), _count(replicated, "replicas")
        (part,) = _job(Workload(f"{workload.name}-{role}-0", at(replicated, "template", "spec"), {}))
        labels = {"jobset.sigs.k8s.io/jobset-name": workload.name, "jobset.sigs.k8s.io/replicatedjob-name": role}
        annotations = at(replicated, "template", "metadata", "annotations")
        is_placed_by_its_controller = "alpha.jobset.sigs.k8s.io/exclusive-topology" in annotations
        if jobs == 1:  # or else each of its Jobs gives its own
            labels |= part.labels
        awaited = [str(it.get("name")) for it in each(replicated, "dependsOn") if it.get("status") == "Complete"]
        yield Part(role, jobs * part.count_, part.template, labels, not is_placed_by_its_controller, ",".join(awaited))


def _leader_worker_set(workload: Workload) -> Iterator[Part]:
    groups, templates = _count(workload.spec, "replicas"), at(workload.spec, "leaderWorkerTemplate")
    labels = {"leaderworkerset.sigs.k8s.io/name": workload.name}
    worker = at(templates, "workerTemplate")
    leader = at(templates, "leaderTemplate") or worker
    for role, per_group, template in (("leader", 1, leader), ("worker", max(0, _count(templates, "size") - 1), worker)):
        annotations = at(template, "metadata", "annotations")
        if groups > 1 and any(key.endswith("required-topology") for key in annotations):  # it binds each group apart
            template = template | {"metadata": at(template, "metadata") | {"annotations": {}}}
            yield Part(role, groups * per_group, template, labels, is_complete=False)
        else:
            yield Part(role, groups * per_group, template, labels)


def _kubeflow(workload: Workload) -> Iterator[Part]:
    queue = at(workload.spec, "runPolicy", "schedulingPolicy").get("queue")
    for key in (key for key in workload.spec if key.endswith("ReplicaSpecs")):
        for role in at(workload.spec, key):
            replicas = at(workload.spec, key, role)
            default = 0 if (key, role) == ("mpiReplicaSpecs", "Worker") else 1
            labels = {"job-name": workload.name, "replica-type": role.lower(), "job-role": role.lower()}
            labels = {f"training.kubeflow.org/{name}": value for name, value in labels.items()}
            labels |= {"volcano.sh/queue-name": str(queue)} if queue else {}
            yield Part(role, _count(replicas, "replicas", default), at(replicas, "template"), labels)


def _train_job(workload: Workload) -> Iterator[Part]:
    """It has no template of its own: it changes its runtime's."""
    reference, trainer = at(workload.spec, "runtimeRef"), at(workload.spec, "trainer")
    runtime_key = str(reference.get("kind", "ClusterTrainingRuntime")), str(reference.get("name"))
    runtime = at(workload.others.get(runtime_key, {}), "spec")
    nodes = _count(trainer, "numNodes", _count(at(runtime, "mlPolicy"), "numNodes"))
    resources = at(trainer, "resourcesPerNode")
    parts = list(_job_set(Workload(workload.name, at(runtime, "template", "spec"), {})))
    if not parts and not resources:
        kind, name = runtime_key
        raise ValueError(tr("add the {kind} {name} to the file: it says how many GPUs", kind=kind, name=name))
    unseen = Part("node", 1, {"spec": {"containers": [{"name": "node"}]}}, is_complete=False)
    is_overridden = any(key.endswith(("Overrides", "Patches")) and value for key, value in workload.spec.items())
    for part in parts or [unseen]:
        part = part._replace(is_complete=part.is_complete and not is_overridden)
        if part.role == "node":
            yield part._replace(count_=nodes, template=_with_resources(part.template, resources))
        elif not part.role.endswith("initializer"):  # those have ended before the training starts
            yield part


def _with_resources(template: Json, resources: Json) -> Json:
    containers = each(at(template, "spec"), "containers")
    if not resources or not containers:
        return template
    trainer = next((container for container in containers if container.get("name") == "node"), containers[0])
    changed = [container | {"resources": resources} if container is trainer else container for container in containers]
    return _with_spec(template, containers=changed)


def _ray(workload: Workload) -> Iterator[Part]:
    if workload.spec.get("clusterSelector"):
        raise ValueError(tr("it runs on a Ray cluster that exists already, so it asks the scheduler for nothing"))
    spec = at(workload.spec, "rayClusterSpec") or at(workload.spec, "rayClusterConfig") or workload.spec
    cluster = {"ray.io/cluster": workload.name}
    if head := at(spec, "headGroupSpec", "template"):
        yield Part("head", 1, head, cluster | {"ray.io/node-type": "head", "ray.io/group": "headgroup"})
    for group in each(spec, "workerGroupSpecs"):
        name = str(group.get("groupName", "worker"))
        wanted = max(_count(group, "replicas", 0), _count(group, "minReplicas", 0))
        replicas = 0 if group.get("suspend") else min(wanted, _count(group, "maxReplicas", wanted))
        labels = cluster | {"ray.io/node-type": "worker", "ray.io/group": name}
        yield Part(name, replicas * _count(group, "numOfHosts"), at(group, "template"), labels)


def _volcano(workload: Workload) -> Iterator[Part]:
    spec = workload.spec
    inherited = {
        "schedulerName": spec.get("schedulerName", "volcano"),
        "priorityClassName": spec.get("priorityClassName"),
    }
    tasks_keep_their_minimums = _count(spec, "minAvailable", MOST_PODS) >= _least_of_tasks(spec)
    for task in each(spec, "tasks"):
        role, template = str(task.get("name", "main")), at(task, "template")
        labels = {"job-name": workload.name, "task-spec": role, "queue-name": str(spec.get("queue", "default"))}
        labels = {f"volcano.sh/{name}": value for name, value in labels.items()}
        template = template | {"spec": inherited | at(template, "spec")}
        policies = [at(spec, "networkTopology"), at(task, "partitionPolicy", "networkTopology")]
        keeps_close = any(policy and policy.get("mode", "hard") == "hard" for policy in policies)
        least = _least_of_task(task) if tasks_keep_their_minimums else 1
        yield Part(role, _count(task, "replicas"), template, labels, is_complete=not keeps_close, least=least)


def _least_of_task(task: Json) -> int:
    return _count(task, "minAvailable", _count(task, "replicas"))


def _least_of_tasks(spec: Json) -> int:
    return sum(map(_least_of_task, each(spec, "tasks")))


def _app_wrapper(workload: Workload) -> Iterator[Part]:
    for component in each(workload.spec, "components"):
        wrapped = at(component, "template")
        if (kind := full_kind(wrapped)) in KINDS and kind != "AppWrapper":
            yield from parts_of(wrapped, kind, workload.others)


def _inference_service(workload: Workload) -> Iterator[Part]:
    """With `model`, its serving runtime supplies the rest of the pod."""
    predictor = at(workload.spec, "predictor")
    containers = each(predictor, "containers") or [at(predictor, "model")]
    template = {"spec": predictor | {"containers": containers}}
    is_complete = "model" not in predictor and "workerSpec" not in predictor
    yield Part("predictor", max(1, _count(predictor, "minReplicas")), template, is_complete=is_complete)


READERS: dict[str, Callable[[Workload], Iterator[Part]]] = {
    "Job": _job,
    "CronJob": _cron_job,
    **dict.fromkeys(("Deployment", "StatefulSet", "ReplicaSet"), _replicas),
    "JobSet": _job_set,
    "LeaderWorkerSet": _leader_worker_set,
    **dict.fromkeys(("PyTorchJob", "TFJob", "MPIJob", "XGBoostJob", "PaddleJob", "JAXJob"), _kubeflow),
    "TrainJob": _train_job,
    **dict.fromkeys(("RayCluster", "RayJob", "RayService"), _ray),
    "VolcanoJob": _volcano,
    "AppWrapper": _app_wrapper,
    "InferenceService": _inference_service,
}
KINDS = ("Pod", *READERS)
