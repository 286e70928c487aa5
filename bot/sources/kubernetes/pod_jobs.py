"""A pod spec as the job that the engine judges."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from bot.config import Kubernetes
from bot.model import Job, PodRule, Requirement, Role, Shape, Unjudged
from bot.sources.kubernetes import sharing, vendors
from bot.sources.kubernetes.mounts import mounts_of
from bot.sources.kubernetes.objects import Metadata
from bot.sources.kubernetes.owners import gang_of, owner_of
from bot.sources.kubernetes.pod_requests import Taken, shape_of_containers, taken_by
from bot.sources.kubernetes.pod_rules import rules_of
from bot.sources.kubernetes.pod_templates import VOLCANO_QUEUE
from bot.sources.kubernetes.podspec import Affinity, PodSpec, terms_of, toleration_of

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
_KAI_QUEUE = "kai.scheduler/queue"
_KAI_PRIORITY, _KAI_PREEMPTIBILITY = "priorityClassName", "kai.scheduler/preemptibility"
_KUEUE_PRIORITY = "kueue.x-k8s.io/priority-class"
QUEUE_LABELS = (QUEUE_LABEL, _KUEUE_PRIORITY, VOLCANO_QUEUE, _KAI_QUEUE, _KAI_PRIORITY, _KAI_PREEMPTIBILITY)
_REQUIRED_TOPOLOGY = "kueue.x-k8s.io/podset-required-topology"
_PREFERRED_TOPOLOGY = "kueue.x-k8s.io/podset-preferred-topology"
_ANY_TOPOLOGY = "kueue.x-k8s.io/podset-unconstrained-topology"
_OTHER_TOPOLOGY = ("kueue.x-k8s.io/podset-slice-required-topology", "kueue.x-k8s.io/podset-group-name")
_GPU_OPERATOR_RUNTIME = "nvidia"  # as the operator makes this class, it has no overhead and chooses no nodes
_SCHEDULERS_THAT_WE_JUDGE = ("", "default-scheduler", "hami-scheduler")  # HAMi's is the default one, with an extender


def job_of(meta: Metadata, spec: PodSpec, settings: Kubernetes) -> Job:
    """A job of this one pod. With no GPU resource in the spec it has 0 GPUs: a claim may still ask for some."""
    taken = taken_by(spec, settings)
    owner = owner_of(meta, settings, spec.gang)
    traits = {
        "deadline": str(spec.active_deadline_seconds or ""),
        "best-effort": "" if taken.amounts["cpu"] or taken.amounts["memory"] else "true",
        "priority-class": spec.priority_class_name,
        "queue": f"{meta.namespace}/{meta.labels[QUEUE_LABEL]}" if QUEUE_LABEL in meta.labels else "",
        "queue-priority": meta.labels.get(_KUEUE_PRIORITY, ""),
        "service-account": "" if spec.service_account_name == "default" else spec.service_account_name,
        "gang": spec.gang or gang_of(meta),
        "gang-queue": _gang_queue(meta, spec),
    }
    if traits["gang-queue"].startswith("kai/"):
        traits["gang-priority"] = meta.labels.get(_KAI_PRIORITY) or spec.priority_class_name
        traits["preemptibility"] = meta.labels.get(_KAI_PREEMPTIBILITY, "")
    role = Role(
        shape=_whole_shape(meta, spec, shape_of_containers(spec, settings)),
        name=owner.role if owner else "main",
        same=meta.annotations.get(_REQUIRED_TOPOLOGY),
        prefers=meta.annotations.get(_PREFERRED_TOPOLOGY, "" if _ANY_TOPOLOGY in meta.annotations else None),
        labels=tuple(meta.labels.items()),
        rules=tuple(_rules(meta, spec)) if spec.may_mind_other_pods else (),
    )
    return Job(
        roles=(role,),
        team=meta.namespace or "default",
        owner=owner,
        priority=spec.priority,
        seconds=spec.active_deadline_seconds,
        may_preempt=spec.preemption_policy != "Never",
        traits=tuple((trait, value) for trait, value in traits.items() if value),
        unjudged=tuple(_unjudged(meta, spec, taken)),
    )


def as_one_job(members: Sequence[Job]) -> Job:
    """Join jobs of one role each. The one with most GPUs comes first, and gives the user, priority and queue."""
    members = [replace(it, roles=(replace(it.roles[0], position=number),)) for number, it in enumerate(members)]
    members.sort(key=lambda member: -member.gpus)
    unjudged = dict.fromkeys(doubt for member in members for doubt in member.unjudged)
    return replace(members[0], roles=tuple(member.roles[0] for member in members), unjudged=tuple(unjudged))


def repels(meta: Metadata, spec: PodSpec) -> tuple[PodRule, ...]:
    """The rules by which it keeps others away, once it runs."""
    if spec.affinity is None or spec.affinity.pod_anti_affinity is None:
        return ()
    return tuple(rules_of("apart", spec.affinity.pod_anti_affinity.required, meta.namespace or "default", meta.labels))


def _rules(meta: Metadata, spec: PodSpec) -> Iterator[PodRule]:
    for kind, terms in terms_of(spec).items():
        if all(term.is_judged for term in terms):
            yield from rules_of(kind, terms, meta.namespace or "default", meta.labels)


def _gang_queue(meta: Metadata, spec: PodSpec) -> str:
    if spec.scheduler_name == "volcano":
        named = meta.labels.get(VOLCANO_QUEUE) or meta.annotations.get("scheduling.volcano.sh/queue-name")
        return f"volcano/{named or 'default'}"
    named = meta.labels.get(_KAI_QUEUE) or meta.labels.get("runai/queue")
    named = named or ("default-queue" if spec.scheduler_name == "kai-scheduler" else "")
    return f"kai/{named}" if named and spec.scheduler_name not in _SCHEDULERS_THAT_WE_JUDGE else ""


def _whole_shape(meta: Metadata, spec: PodSpec, shape: Shape) -> Shape:
    """`shape` has only what its containers ask for."""
    if not shape.gpus and (by_annotations := sharing.share_in_annotations(meta)):
        cards, share = by_annotations
        shape = replace(shape, resource=vendors.NVIDIA, gpus=cards, share=share)
    elif not shape.gpus and shape.share:  # HAMi's webhook adds the count
        shape = replace(shape, resource=vendors.NVIDIA, gpus=1)
    return replace(
        shape,
        kind="shared" if shape.share else shape.kind,
        tolerations=tuple(map(toleration_of, spec.tolerations)),
        node_choices=_node_choices(spec),
        mounts=tuple(mounts_of(meta, spec.volumes)),
    )


def _node_choices(spec: PodSpec) -> tuple[tuple[Requirement, ...], ...]:
    always = [Requirement(key, "In", (value,)) for key, value in spec.node_selector.items()]
    if spec.node_name:
        always.append(Requirement("metadata.name", "In", (spec.node_name,)))
    required = spec.affinity.node_affinity.required if spec.affinity else None
    if required is None:
        return (tuple(always),)
    # An empty term matches no node.
    return tuple((*always, *term.requirements) for term in required.node_selector_terms if term.requirements)


def _unjudged_rules(spec: PodSpec) -> Iterator[Unjudged]:
    """The rules about other pods that we can't read, and those that are only preferences."""
    terms, affinity = terms_of(spec), spec.affinity or Affinity()
    if not all(term.is_judged for term in (*terms["near"], *terms["apart"])):
        yield Unjudged("pod_affinity")
    elif any(rule and not rule.required for rule in (affinity.pod_affinity, affinity.pod_anti_affinity)):
        yield Unjudged("pod_affinity", harmless=True)
    if not all(term.is_judged for term in terms["spread"]):
        yield Unjudged("topology_spread")
    elif len(terms["spread"]) < len(spec.topology_spread_constraints):
        yield Unjudged("topology_spread", harmless=True)


def _unjudged(meta: Metadata, spec: PodSpec, taken: Taken) -> Iterator[Unjudged]:
    if spec.may_mind_other_pods:
        yield from _unjudged_rules(spec)
    if spec.scheduling_gates:
        yield Unjudged("scheduling_gates")
    if runtime := spec.runtime_class_name:
        yield Unjudged("runtime_class", runtime, harmless=runtime == _GPU_OPERATOR_RUNTIME)
    if spec.scheduler_name not in _SCHEDULERS_THAT_WE_JUDGE:
        yield Unjudged("other_scheduler", spec.scheduler_name)
    for resource in sorted(taken.wanted.keys() - taken.gpus.keys()):
        if taken.wanted[resource] and resource.startswith(vendors.CLASS_AS_RESOURCE):  # DRA's devices, other than GPUs
            yield Unjudged("quoted", resource)
    if any(key in meta.annotations for key in _OTHER_TOPOLOGY):
        yield Unjudged("queue_rules")
    if spec.gang or gang_of(meta):  # until its group is found, and has all its pods
        yield Unjudged("unseen_pods")
