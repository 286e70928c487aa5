"""What controllers add to the pods of a template: labels, some different on each pod, and rules of their own."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from bot.model.refusals import Invalid
from bot.sources.kubernetes.objects import Json, at, convert, each
from bot.sources.kubernetes.pod_rules import REQUIRED, Term
from bot.sources.kubernetes.pod_templates import MOST_PODS, Part

Labels = Mapping[str, str]

_JOB_SET, _LWS, _KUBEFLOW = "jobset.sigs.k8s.io/", "leaderworkerset.sigs.k8s.io/", "training.kubeflow.org/"
_UNREAD_ANNOTATIONS = (f"alpha.{_JOB_SET}node-selector", f"{_LWS}subgroup-exclusive-topology")
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_MOST_PARTS = 64
_NEW = "not-yet-given"  # for a value that the controller will choose


class _Pod(NamedTuple):
    kind: str
    api_version: str
    workload: str
    role: str
    group: int = 0  # a JobSet's Job, or a LeaderWorkerSet's leader with its workers
    number: int = 0  # in its group


def _of_a_job(pod: _Pod) -> Labels:
    return {"batch.kubernetes.io/job-completion-index": str(pod.number)}


def _of_a_stateful_set(pod: _Pod) -> Labels:
    name = f"{pod.workload}-{pod.number}"
    return {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": str(pod.number)}


def _of_a_job_set(pod: _Pod) -> Labels:
    job = f"{pod.workload}-{pod.role}-{pod.group}"
    of_its_job = {"job-name": job, "controller-uid": f"{_NEW}-{job}"}
    labels = {f"batch.kubernetes.io/{key}": value for key, value in of_its_job.items()}
    labels |= {f"{_JOB_SET}job-index": str(pod.group), f"{_JOB_SET}job-key": f"{_NEW}-{job}"}
    labels |= {f"{_JOB_SET}jobset-uid": f"{_NEW}-{pod.workload}", f"{_JOB_SET}restart-attempt": "0"}
    return {**labels, **of_its_job, **_of_a_job(pod)}


def _of_a_leader_worker_set(pod: _Pod) -> Labels:
    return {
        f"{_LWS}group-index": str(pod.group),
        f"{_LWS}group-key": f"{_NEW}-{pod.workload}-{pod.group}",
        f"{_LWS}worker-index": "0" if pod.role == "leader" else str(pod.number + 1),
        f"{_LWS}template-revision-hash": _NEW,
    }


def _of_kubeflow(pod: _Pod) -> Labels:
    is_by_the_mpi_operator = pod.kind == "MPIJob" and pod.api_version != "kubeflow.org/v1"
    operator = "mpi-operator" if is_by_the_mpi_operator else f"{pod.kind.lower()}-controller"
    labels = {f"{_KUBEFLOW}operator-name": operator, f"{_KUBEFLOW}replica-index": str(pod.number)}
    if is_by_the_mpi_operator and pod.role == "Launcher":  # which is a Job
        labels |= dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), f"{pod.workload}-launcher")
    return labels


def _of_ray(pod: _Pod) -> Labels:
    cluster = pod.workload if pod.kind == "RayCluster" else f"{pod.workload}-{_NEW}"
    return {
        "ray.io/cluster": cluster,
        "ray.io/identifier": f"{cluster}-{'head' if pod.role == 'head' else 'worker'}",
        "ray.io/is-ray-node": "yes",
        "app.kubernetes.io/name": "kuberay",
        "app.kubernetes.io/created-by": "kuberay-operator",
    }


def _of_volcano(pod: _Pod) -> Labels:
    return {"volcano.sh/task-index": str(pod.number)}


class _Controller(NamedTuple):
    labels_of: Callable[[_Pod], Labels] = lambda pod: {}
    prefix: str = ""  # of all its labels, some of which we may not know
    exclusive: str = ""  # the annotation by which each group gets a domain to itself
    group_label: str = ""
    exclusive_of: Json = {}  # whom that keeps out, as a term says it; by default, those of its namespace


_JOB_SETS = _Controller(
    _of_a_job_set, _JOB_SET, f"alpha.{_JOB_SET}exclusive-topology", f"{_JOB_SET}job-key", {"namespaceSelector": {}}
)
_KUBEFLOW_KINDS = ("PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob", "MXJob", "MPIJob")
_RAY_KINDS = ("RayCluster", "RayJob", "RayService")
_CONTROLLERS = {
    "Job": _Controller(_of_a_job),
    "CronJob": _Controller(_of_a_job),
    "StatefulSet": _Controller(_of_a_stateful_set),
    "JobSet": _JOB_SETS,
    "TrainJob": _JOB_SETS,
    "LeaderWorkerSet": _Controller(_of_a_leader_worker_set, _LWS, f"{_LWS}exclusive-topology", f"{_LWS}group-key"),
    "VolcanoJob": _Controller(_of_volcano, "volcano.sh/"),
    "InferenceService": _Controller(prefix="serving.k"),  # KServe's and Knative's
    **dict.fromkeys(_KUBEFLOW_KINDS, _Controller(_of_kubeflow, _KUBEFLOW)),
    **dict.fromkeys(_RAY_KINDS, _Controller(_of_ray, "ray.io/")),
}


def turn_in(kind: str, number: int, role: str) -> int:
    """KubeRay makes its head and then each group, and an MPIJob its launcher last. Other kinds keep no order."""
    if kind in _RAY_KINDS:
        return number
    return int(kind == "MPIJob" and role == "Launcher")


def as_labelled(kind: str, name: str, item: Json, parts: Sequence[Part]) -> list[Part]:
    """A workload's parts, split wherever one of its rules can tell their pods apart."""
    controller = _CONTROLLERS.get(kind)
    if controller is None:
        return list(parts)
    annotations, version = at(item, "metadata", "annotations"), str(item.get("apiVersion"))
    if any(key in annotations for key in _UNREAD_ANNOTATIONS):
        parts = [part._replace(is_complete=False, alone_in="") for part in parts]
    else:
        parts = [_kept_alone(part, annotations.get(controller.exclusive), controller) for part in parts]
    terms = [term for part in parts for term in _terms_in(part.template)]
    split: list[Part] = []
    for part in parts:
        split += _split(part, _Pod(kind, version, name, part.role), controller, terms)

    given = {key for part in split for key in (*part.labels, *at(part.template, "metadata", "labels"))}
    unforeseen = {key for term in terms for key in term.label_keys} - given
    minds_the_unforeseen = controller.prefix and any(key.startswith(controller.prefix) for key in unforeseen)
    if minds_the_unforeseen or len(split) > max(_MOST_PARTS, len(parts)):
        return [_without_pod_rules(part) for part in parts]
    return split


def _split(part: Part, first: _Pod, controller: _Controller, terms: Sequence[Term]) -> Iterator[Part]:
    labels = controller.labels_of(first)
    if part.pods > MOST_PODS or not any(key in labels for term in terms for key in term.label_keys):
        yield part._replace(labels={**part.labels, **labels})
        return
    pods: Counter[tuple[Hashable, ...]] = Counter()
    examples: dict[tuple[Hashable, ...], Labels] = {}
    for position in range(part.pods):
        group, index = divmod(position, max(1, part.pods // part.groups))
        labels = controller.labels_of(first._replace(group=group, number=index))
        look = tuple(term.view_of(labels) for term in terms)
        pods[look] += 1
        examples.setdefault(look, labels)
    for look, labels in examples.items():
        yield part._replace(pods=pods[look], labels={**part.labels, **labels})


def mistakes_in_rules(part: Part) -> Iterator[Invalid]:
    """A rule that it merely prefers is refused like any other."""
    spec = at(part.template, "spec")
    terms = list(each(spec, "topologySpreadConstraints"))
    for rules in (at(spec, "affinity", "podAffinity"), at(spec, "affinity", "podAntiAffinity")):
        terms += [*each(rules, REQUIRED), *(at(it, "podAffinityTerm") for it in each(rules, _PREFERRED))]
    for term in terms:
        yield from convert(term, Term).mistakes({**at(part.template, "metadata", "labels"), **part.labels})


def _terms_in(template: Json) -> list[Term]:
    spec = at(template, "spec")
    terms = [
        *each(at(spec, "affinity", "podAffinity"), REQUIRED),
        *each(at(spec, "affinity", "podAntiAffinity"), REQUIRED),
    ]
    terms += [it for it in each(spec, "topologySpreadConstraints") if it.get("whenUnsatisfiable") != "ScheduleAnyway"]
    return [convert(term, Term) for term in terms]


def _kept_alone(part: Part, workloads_key: str | None, controller: _Controller) -> Part:
    """The webhook gives these rules to a group's first pod and has the others follow it, which comes to the same."""
    key, label = part.alone_in or workloads_key, controller.group_label
    if not key or not label:
        return part
    in_any_group = {"matchExpressions": [{"key": label, "operator": "Exists"}]}
    with_its_own = {"labelSelector": {}, "matchLabelKeys": [label]}
    from_the_others = {"labelSelector": in_any_group, "mismatchLabelKeys": [label]}
    affinity = dict(at(part.template, "spec", "affinity"))
    for field, whom in (("podAffinity", with_its_own), ("podAntiAffinity", from_the_others)):
        term = {"topologyKey": key, **whom, **controller.exclusive_of}
        affinity[field] = at(affinity, field) | {REQUIRED: [*each(at(affinity, field), REQUIRED), term]}
    return _with_spec(part, affinity=affinity)


def _without_pod_rules(part: Part) -> Part:
    of_nodes = {"nodeAffinity": at(part.template, "spec", "affinity", "nodeAffinity")}
    return _with_spec(part, affinity=of_nodes, topologySpreadConstraints=[])._replace(is_complete=False)


def _with_spec(part: Part, **fields: object) -> Part:
    return part._replace(template=part.template | {"spec": at(part.template, "spec") | fields})
