"""The pods of a Kubeflow TrainJob. It has no template of its own: it changes the JobSet in its runtime."""

from collections.abc import Iterator

from bot.model.refusals import ReferredKind
from bot.sources.kubernetes.objects import Json, Quantities, amounts, at, convert, count, each
from bot.sources.kubernetes.pod_templates import (
    EXCLUSIVE_TOPOLOGY,
    VOLCANO_QUEUE,
    Part,
    Workload,
    is_kept_close,
    is_placed_by_its_controller,
    job_set,
    with_spec,
)
from bot.sources.kubernetes.runtimes import patched

_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"  # the name of the job that trains, and of its container


def train_job(workload: Workload) -> Iterator[Part]:
    reference, trainer = at(workload.spec, "runtimeRef"), at(workload.spec, "trainer")
    kind: ReferredKind = "TrainingRuntime" if reference.get("kind") == "TrainingRuntime" else "ClusterTrainingRuntime"
    name = str(reference.get("name", ""))
    runtime = workload.others.of(kind).get(name)
    if runtime is None:
        pod = {"spec": {"containers": [{"name": _NODE, "resources": at(trainer, "resourcesPerNode")}]}}
        yield Part(_NODE, count(trainer, "numNodes"), pod, lack=workload.others.lack(kind, name))
        return

    template = at(runtime.spec, "template")
    for patch in _patches(workload.spec, template):
        template = patched(template, patch)
    annotations = at(template, "metadata", "annotations")
    queue = annotations.get("scheduling.volcano.sh/queue-name")
    topology = at(runtime.spec, "podGroupPolicy", "volcano", "networkTopology")
    has_other_rules = is_kept_close(topology) or is_placed_by_its_controller(annotations)

    steps = {str(job.get("name")): _step_of(job) for job in each(at(template, "spec"), "replicatedJobs")}
    for part in job_set(Workload(workload.name, at(template, "spec"))):
        step = steps.get(part.role, "")
        if step.endswith("initializer"):  # it has ended before the training starts
            continue
        trains = step == "trainer" or (part.role == _NODE and "trainer" not in steps.values())
        part = _sized(part, trains, trainer, at(runtime.spec, "mlPolicy"))
        yield part._replace(
            labels={**part.labels, VOLCANO_QUEUE: str(queue)} if queue else part.labels,
            is_complete=part.is_complete and not has_other_rules,
            alone_in=part.alone_in or str(annotations.get(EXCLUSIVE_TOPOLOGY, "")),
        )


def _step_of(replicated: Json) -> str:
    return str(at(replicated, "template", "metadata", "labels").get(_STEP) or replicated.get("name"))


def _patches(spec: Json, template: Json) -> Iterator[Json]:
    """Each release has had its own way to change a runtime. All come out as patches of its JobSet."""
    yield {"metadata": {"annotations": at(spec, "annotations")}}
    overrides = [{"targetJobs": it.get("targetJobs"), "spec": it} for it in each(spec, "podSpecOverrides")]
    names = [job.get("name") for job in each(at(template, "spec"), "replicatedJobs")]
    for override in (*overrides, *each(spec, "podTemplateOverrides")):
        pod = {"metadata": at(override, "metadata"), "spec": at(override, "spec")}
        targets = [target["name"] for target in each(override, "targetJobs") if target.get("name") in names]
        jobs = [{"name": name, "template": {"spec": {"template": pod}}} for name in targets]
        yield {"spec": {"replicatedJobs": jobs}}
    for patch in each(spec, "runtimePatches"):
        yield at(patch, "trainingRuntimeSpec", "template")


def _sized(part: Part, trains: bool, trainer: Json, policy: Json) -> Part:
    """With MPI it is the launcher that counts as training, and `numNodes` may include it."""
    is_mpi, is_node = "mpi" in policy, part.role == _NODE
    launcher_is_a_node = bool(at(policy, "mpi").get("runLauncherAsNode"))
    pods = count(policy, "numNodes") if trains else part.pods
    takes_the_count = is_node if is_mpi else trains
    if takes_the_count and trainer.get("numNodes") is not None:
        nodes = count(trainer, "numNodes")
        pods = max(1, nodes - 1) if launcher_is_a_node else nodes
    takes_the_resources = trains or (is_node and launcher_is_a_node)
    resources = at(trainer, "resourcesPerNode") if takes_the_resources else {}
    return _with_resources(part._replace(pods=pods), resources)


def _with_resources(part: Part, resources: Json) -> Part:
    """Newer releases merge them with the runtime's and older ones replace those, so a clash may stop it or not."""
    containers = each(at(part.template, "spec"), "containers")
    if not resources or not containers:
        return part
    main = next((container for container in containers if container.get("name") == _NODE), containers[0])
    merged = patched(at(main, "resources"), resources)
    clashes = _has_a_clash(merged)
    changed = [it | {"resources": resources if clashes else merged} if it is main else it for it in containers]
    template = with_spec(part.template, containers=changed)
    return part._replace(template=template, is_complete=part.is_complete and not clashes)


def _has_a_clash(resources: Json) -> bool:
    requests, limits = (amounts(convert(at(resources, key), Quantities)) for key in ("requests", "limits"))
    both = requests.keys() & limits.keys()
    return any(requests[name] > limits[name] or ("/" in name and requests[name] < limits[name]) for name in both)
