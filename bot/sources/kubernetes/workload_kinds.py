"""All that depends on a job's kind. A new kind is one row of `KINDS`, which states only where it isn't usual."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

from bot.model.refusals import Invalid
from bot.sources.kubernetes import kserve, pod_templates, trainer, validation
from bot.sources.kubernetes.objects import Json, at, count, each
from bot.sources.kubernetes.pod_labels import as_labelled
from bot.sources.kubernetes.pod_templates import Part, Workload
from bot.sources.kubernetes.references import NOTHING_ELSE, Referable

Labels = Mapping[str, str]


class WorkloadKind(NamedTuple):
    name: str
    written_as: tuple[str, str] | None = None  # its API group and its `kind`, where another group has that kind too

    # In a file
    parts: Callable[[Workload], Iterator[Part]] | None = pod_templates.replicas  # None if we judge no such file
    spec_at: tuple[str, ...] = ("spec",)  # the way to what `parts`, `least_pods` and `mistakes` are given
    least_pods: Callable[[Json], int] = pod_templates.least_by_policy  # with which it starts; 0 for all
    is_finished_by_a_runtime: bool = False  # so its templates may lack what a pod must have
    may_secure_pods: bool = False  # its controller may be set up to fill in their security contexts

    # What the API server demands of it
    api_version: str = ""  # where only one will do
    longest_name: int = 253
    needs: tuple[str, ...] = ()  # fields of its spec
    mistakes: Callable[[Json], Iterable[Invalid]] = lambda spec: ()

    # The labels that its controller gives its pods. Without any, a pod belongs to its controller.
    name_label: str = ""
    role_labels: tuple[str, ...] = ()  # the first that a pod has counts
    index_label: str = ""  # 0 on a leader, and all others are workers
    uid_label: str = ""  # where its pods have several controllers
    # Where a later row has the same labels: whether a pod with them is of this kind.
    recognises: Callable[[Labels], bool] = lambda labels: True

    # Once it runs
    is_gang: bool = True  # its pods are of use only together
    evicted_pod: Literal["replaced", "stays", "unknown"] = "unknown"  # where it controls the pod itself
    keeps_pod_names: bool = False  # so a pod is replaced only once the old one is gone
    may_restart_jobs: bool = True  # a Job of its own, after that has failed
    stops_its_pods: bool = False  # also when all went well, so their deletion says nothing
    default_priority: str = "train"  # the class that KAI gives it


def parts_of(item: Json, others: Referable = NOTHING_ELSE) -> list[Part]:
    """The pod templates of a workload, each with the labels that its controller will add."""
    kind, meta = kind_of(item), at(item, "metadata")
    name = str(meta.get("name") or meta.get("generateName") or "")
    has_other_rules = pod_templates.is_placed_by_its_controller(at(meta, "annotations"))
    parts = []
    for part in kind.parts(Workload(name, at(item, *kind.spec_at), others)) if kind.parts else ():
        labels = dict.fromkeys(kind.role_labels, part.role.lower())
        if kind.name_label:
            labels[kind.name_label] = name
        if part.pods:
            parts.append(
                part._replace(labels={**labels, **part.labels}, is_complete=part.is_complete and not has_other_rules)
            )
    return as_labelled(kind.name, name, item, parts)


def least_pods(item: Json, is_in_kueue: bool) -> int | None:
    """How many of its pods are enough for it to start, where that may be fewer than all."""
    if is_in_kueue:  # which admits all of it or none, unless it is told otherwise
        return count(at(item, "metadata", "annotations"), "kueue.x-k8s.io/job-min-parallelism", 0) or None
    kind = kind_of(item)
    return kind.least_pods(at(item, *kind.spec_at)) or None


def tasks_in(item: Json) -> int:
    """The pods that a sweep runs in all. Any other workload is one task."""
    kind = kind_of(item)
    spec = at(item, *kind.spec_at)
    is_a_sweep = kind.parts is pod_templates.job and pod_templates.least_of_a_sweep(spec)
    return count(spec, "completions") if is_a_sweep else 1


def mistakes_in_workload(item: Json) -> Iterator[Invalid]:
    """What the API server would refuse in a workload, outside its pod templates."""
    kind = kind_of(item)
    if kind.api_version and item.get("apiVersion") != kind.api_version:
        yield Invalid("not_one_of", "apiVersion", (kind.api_version,))
    yield from validation.in_name(at(item, "metadata"), kind.longest_name)
    yield from validation.in_metadata(at(item, "metadata"))
    for field in kind.needs:
        yield from validation.missing(at(item, "spec"), "spec.", field)
    yield from kind.mistakes(at(item, *kind.spec_at))


def kind_of(item: Json) -> WorkloadKind:
    return kind_called(str(item.get("kind", "")), str(item.get("apiVersion")))


@lru_cache(maxsize=256)
def kind_called(name: str, api_version: str = "") -> WorkloadKind:
    """A kind that has no row has the defaults, but its files aren't judged."""
    group = api_version.partition("/")[0]
    return _AS_WRITTEN.get((group, name)) or KINDS.get(name) or WorkloadKind(name, parts=None)


def _wrapped(workload: Workload) -> Iterator[Part]:
    """An AppWrapper's parts are those of the workloads in it."""
    for component in each(workload.spec, "components"):
        item = at(component, "template")
        if kind_of(item).parts is not _wrapped:
            yield from parts_of(item, workload.others)


def _is_by_the_trainer(labels: Labels) -> bool:
    return any(key.startswith("trainer.kubeflow.org/") for key in labels)


def _kubeflow(name: str, operator: str = "") -> WorkloadKind:
    return WorkloadKind(
        name,
        parts=pod_templates.replica_specs,
        name_label="training.kubeflow.org/job-name",
        role_labels=("training.kubeflow.org/replica-type", "training.kubeflow.org/job-role"),
        recognises=lambda labels: not operator or labels.get("training.kubeflow.org/operator-name") == operator,
        evicted_pod="replaced",
    )


def _with_a_ray_cluster(name: str) -> WorkloadKind:
    return WorkloadKind(
        name,
        parts=pod_templates.ray,
        name_label="ray.io/originated-from-cr-name",
        role_labels=_RAY_ROLES,
        recognises=lambda labels: labels.get("ray.io/originated-from-crd", "RayJob") == name,
        stops_its_pods=True,
    )


_RAY_ROLES = ("ray.io/group", "ray.io/node-type")
_REPLICAS = WorkloadKind("", api_version="apps/v1", mistakes=validation.in_replicas, is_gang=False)
_JOB = WorkloadKind(
    "Job",
    parts=pod_templates.job,
    least_pods=pod_templates.least_of_a_sweep,
    api_version="batch/v1",
    longest_name=63,  # it becomes a label
    mistakes=validation.in_job,
)
_JOB_SET = WorkloadKind(
    "JobSet",
    parts=pod_templates.job_set,
    name_label="jobset.sigs.k8s.io/jobset-name",
    role_labels=("jobset.sigs.k8s.io/replicatedjob-name",),
    uid_label="jobset.sigs.k8s.io/jobset-uid",
)

# A pod with the labels of several belongs to the first, so a kind stands before those that it is made of.
_ROWS = (
    WorkloadKind("Pod", parts=pod_templates.pod, spec_at=(), api_version="v1"),
    _JOB._replace(evicted_pod="replaced", may_restart_jobs=False),
    _JOB._replace(name="CronJob", spec_at=("spec", "jobTemplate", "spec"), longest_name=52, needs=("schedule",)),
    _REPLICAS._replace(name="Deployment", default_priority="inference"),
    _REPLICAS._replace(name="StatefulSet", evicted_pod="replaced", keeps_pod_names=True),
    _REPLICAS._replace(name="ReplicaSet", evicted_pod="replaced"),
    WorkloadKind("AppWrapper", parts=_wrapped, name_label="workload.codeflare.dev/appwrapper"),
    WorkloadKind(
        "InferenceService",
        parts=kserve.inference_service,
        may_secure_pods=True,
        is_finished_by_a_runtime=True,
        name_label="serving.kserve.io/inferenceservice",
        role_labels=("component",),
        is_gang=False,
    ),
    WorkloadKind(
        "LeaderWorkerSet",
        parts=pod_templates.leader_worker_set,
        name_label="leaderworkerset.sigs.k8s.io/name",
        index_label="leaderworkerset.sigs.k8s.io/worker-index",
    ),
    _kubeflow("PyTorchJob", "pytorchjob-controller"),
    _kubeflow("TFJob", "tfjob-controller"),
    _kubeflow("XGBoostJob", "xgboostjob-controller"),
    _kubeflow("PaddleJob", "paddlejob-controller"),
    _kubeflow("JAXJob", "jaxjob-controller"),
    _kubeflow("MXJob", "mxjob-controller"),
    _kubeflow("MPIJob"),  # it has several operators, and its launcher may belong to a plain Job
    _with_a_ray_cluster("RayJob"),
    _with_a_ray_cluster("RayService"),
    WorkloadKind(
        "RayCluster",
        parts=pod_templates.ray,
        name_label="ray.io/cluster",
        role_labels=_RAY_ROLES,
        evicted_pod="replaced",
        stops_its_pods=True,
    ),
    _JOB_SET._replace(
        name="TrainJob", parts=trainer.train_job, is_finished_by_a_runtime=True, recognises=_is_by_the_trainer
    ),
    _JOB_SET._replace(mistakes=validation.in_job_set),
    WorkloadKind(
        "VolcanoJob",
        written_as=("batch.volcano.sh", "Job"),
        parts=pod_templates.volcano,
        least_pods=pod_templates.least_of_volcano,
        name_label="volcano.sh/job-name",
        role_labels=("volcano.sh/task-spec",),
        evicted_pod="replaced",
    ),
    WorkloadKind("HyperPodPyTorchJob", parts=pod_templates.listed_replica_specs),
    WorkloadKind(
        "LLMInferenceService",
        parts=kserve.llm_inference_service,
        is_finished_by_a_runtime=True,
        may_secure_pods=True,
        is_gang=False,
    ),
    WorkloadKind("Notebook", parts=pod_templates.notebook, is_gang=False),
    WorkloadKind(
        "KnativeService",
        written_as=("serving.knative.dev", "Service"),
        parts=pod_templates.knative_service,
        is_finished_by_a_runtime=True,
        may_secure_pods=True,
        is_gang=False,
    ),
    WorkloadKind("ReplicationController", parts=None, is_gang=False, evicted_pod="replaced"),
    WorkloadKind("DaemonSet", parts=None, is_gang=False, evicted_pod="stays"),
    WorkloadKind("Workflow", parts=None, is_gang=False, stops_its_pods=True),
    WorkloadKind("PodGroup", parts=None, may_restart_jobs=False),
    WorkloadKind("Node", parts=None, evicted_pod="stays"),  # it owns the static pods
)
KINDS = {kind.name: kind for kind in _ROWS}
_AS_WRITTEN = {kind.written_as: kind for kind in _ROWS if kind.written_as}
