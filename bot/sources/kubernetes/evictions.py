"""What an eviction would do to a pod: whether anything replaces it, and where that could go."""

from functools import lru_cache
from typing import NamedTuple, Self

from msgspec.structs import astuple, replace

from bot.config import Kubernetes
from bot.model import Job, Owner, Requirement, Shape, Taint, Unjudged
from bot.model.amounts import NOTHING
from bot.model.interning import interner
from bot.model.nodes import Eviction
from bot.sources.kubernetes.mounts import without_claim_names
from bot.sources.kubernetes.objects import Reference
from bot.sources.kubernetes.owners import kind_behind
from bot.sources.kubernetes.pod_jobs import job_of
from bot.sources.kubernetes.podspec import PodSpec, Template, TolerationSpec, toleration_of

_CORDON = Taint("node.kubernetes.io/unschedulable")
_SETTLED_ONCE_IT_RUNS = ("unseen_pods", "scheduling_gates")
_interned = interner()


def eviction_of(pod: Template, settings: Kubernetes, owner: Owner | None, is_pending: bool, is_ready: bool) -> Eviction:
    """Only a pod that may be a member of a job with GPUs has an `owner`."""
    meta = pod.metadata
    controller = next(filter(_controls, meta.owner_references), None)
    is_static = "kubernetes.io/config.mirror" in meta.annotations
    if controller is None:
        return _interned(Eviction(None, is_static, is_pending, is_ready))
    kind = kind_behind(controller)
    if is_static or kind.evicted_pod == "stays":
        return _interned(Eviction(None, True, is_pending, is_ready))
    doubts = () if kind.evicted_pod == "replaced" else (Unjudged("other_controller", kind.name),)
    if owner is None and not pod.spec.may_mind_other_pods:
        return _of_a_plain_pod(_PlainPod.of(pod.spec), doubts, is_pending, is_ready)
    is_a_part = kind.name == "Job" and owner is not None and owner.kind != "Job"
    batch_job = settings.workload_name(controller.name) if is_a_part else ""
    return _interned(Eviction(_replacement(pod, doubts, settings), False, is_pending, is_ready, batch_job))


def _controls(reference: Reference) -> bool:
    return reference.controller or kind_behind(reference).evicted_pod == "replaced"


def _replacement(pod: Template, doubts: tuple[Unjudged, ...], settings: Kubernetes) -> Job:
    """The pod that its controller would make next. It has no name, labels or amounts, so that pods alike share one."""
    job = job_of(pod.metadata, replace(pod.spec, node_name=""), settings)
    unjudged = [doubt for doubt in job.unjudged if doubt.code not in _SETTLED_ONCE_IT_RUNS]
    unjudged += doubts
    if any(toleration.covers(_CORDON) for toleration in job.shape.tolerations):
        unjudged.append(Unjudged("tolerates_cordon"))
    limits = tuple((resource, 0) for resource, _ in job.shape.limits)
    shape = replace(without_claim_names(job.shape), amounts=NOTHING, limits=limits)
    return Job(
        roles=(replace(job.roles[0], shape=shape, labels=()),),
        priority=job.priority,
        may_preempt=job.may_preempt,
        already_admitted=True,  # it takes the old pod's place in every quota
        unjudged=tuple(unjudged),
    )


class _PlainPod(NamedTuple):
    """What places a pod without GPUs or affinity, besides its size. There are too many for `job_of` to read each."""

    node_selector: tuple[tuple[str, str], ...]
    tolerations: tuple[tuple[str, str, str, str], ...]
    priority: int
    may_preempt: bool

    @classmethod
    def of(cls, spec: PodSpec) -> Self:
        return cls(
            tuple(spec.node_selector.items()),
            tuple(map(astuple, spec.tolerations)),
            spec.priority,
            spec.preemption_policy != "Never",
        )


@lru_cache(maxsize=4096)
def _of_a_plain_pod(pod: _PlainPod, doubts: tuple[Unjudged, ...], is_pending: bool, is_ready: bool) -> Eviction:
    shape = Shape(
        gpus=0,
        resource="",
        tolerations=tuple(toleration_of(TolerationSpec(*fields)) for fields in pod.tolerations),
        node_choices=(tuple(Requirement(key, "In", (value,)) for key, value in pod.node_selector),),
    )
    job = replace(Job.of(shape), priority=pod.priority, may_preempt=pod.may_preempt, unjudged=doubts)
    return Eviction(replace(job, already_admitted=True), False, is_pending, is_ready)
