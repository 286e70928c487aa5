"""What a pod spec asks of the scheduler, whether it stands in a Pod or in a template."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from msgspec import field
from msgspec.structs import replace

from bot.config import Kubernetes
from bot.model import Job, PodRule, Requirement, Role, Shape, Toleration, Unjudged
from bot.model.amounts import LIMIT, Amounts
from bot.sources.kubernetes import sharing, vendors
from bot.sources.kubernetes.mounts import PodVolume, mounts_of
from bot.sources.kubernetes.objects import (
    Metadata,
    Named,
    NodeSelector,
    Object,
    Quantities,
    amount,
    amounts,
    convert,
)
from bot.sources.kubernetes.owners import gang_of, owner_of
from bot.sources.kubernetes.pod_rules import PodAffinity, Term, rules_of
from bot.sources.kubernetes.pod_templates import VOLCANO_QUEUE, Part
from bot.sources.kubernetes.resources import Port, host_ports, others_in

Requests = dict[str, int]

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


class Resources(Object):
    requests: Quantities = {}
    limits: Quantities = {}


class Container(Object):
    name: str = ""
    resources: Resources = field(default_factory=Resources)
    restart_policy: str = ""
    ports: list[Port] = []


class TolerationSpec(Object):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class NodeAffinity(Object):
    required: NodeSelector | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")


class Affinity(Object):
    node_affinity: NodeAffinity = field(default_factory=NodeAffinity)
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class ClaimUse(Object):
    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class Gate(Object):
    name: str = ""


class GangName(Object):
    name: str = ""
    pod_group_name: str = ""


class PodSpec(Object):
    node_name: str = ""
    host_network: bool = False
    containers: list[Container] = []
    init_containers: list[Container] = []
    overhead: Quantities = {}
    resources: Resources | None = None
    resource_claims: list[ClaimUse] = []
    priority: int = 0
    priority_class_name: str = ""
    service_account_name: str = ""
    runtime_class_name: str = ""
    scheduler_name: str = ""
    active_deadline_seconds: int | None = None
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: list[TolerationSpec] = []
    topology_spread_constraints: list[Term] = []
    scheduling_gates: list[Gate] = []
    volumes: list[PodVolume] = []
    preemption_policy: str = ""
    workload_ref: GangName | None = None  # Kubernetes 1.35
    scheduling_group: GangName | None = None  # 1.36

    @property
    def all_containers(self) -> list[Container]:
        return [*self.init_containers, *self.containers]

    @property
    def gang(self) -> str:
        named = self.scheduling_group or self.workload_ref
        return named.pod_group_name or named.name if named else ""


class Template(Named):
    spec: PodSpec = field(default_factory=PodSpec)


def requested(spec: PodSpec, resized: Mapping[str, Requests] | None = None, *, limits: bool = False) -> Requests:
    """The scheduler's sum: the running phase or the hungriest init step, plus overhead."""

    def of(resources: Resources) -> Requests:
        # The API server copies limits to missing requests on Pods, but not on templates.
        return amounts(resources.limits if limits else resources.limits | resources.requests)

    def of_container(container: Container) -> Requests:
        return of(container.resources) | (resized.get(container.name, {}) if resized else {})

    total: Requests = {}
    init_peak: Requests = {}
    for container in spec.init_containers:
        step = _added(total, of_container(container))
        if container.restart_policy == "Always":  # a sidecar runs beside everything after it
            total = step
        init_peak = _larger(init_peak, step)
    for container in spec.containers:
        total = _added(total, of_container(container))
    total = _larger(total, init_peak)
    if spec.resources:
        stated = spec.resources.limits if limits else spec.resources.requests
        for name, value in of(spec.resources).items():
            if name.startswith("hugepages-") or (name in ("cpu", "memory") and (name in stated or name not in total)):
                total[name] = value
    if not spec.overhead:
        return total
    # Where there is no limit, overhead makes none.
    return _added(total, {name: n for name, n in amounts(spec.overhead).items() if not limits or total.get(name)})


def others_taken(spec: PodSpec, wanted: Requests, settings: Kubernetes) -> Requests:
    """What it takes of its node besides GPUs, CPU and memory. An init step that ends holds no port."""
    ports = []
    for container in spec.containers:
        ports += container.ports
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            ports += container.ports
    others = others_in(wanted, settings)
    return others | host_ports(ports, spec.host_network) if ports else others


def _added(one: Requests, other: Requests) -> Requests:
    return one | {name: one.get(name, 0) + value for name, value in other.items()} if one else other


def _larger(one: Requests, other: Requests) -> Requests:
    return one | {name: max(one.get(name, 0), value) for name, value in other.items()} if other else one


def gpus_in(wanted: Requests, settings: Kubernetes) -> Requests:
    return {name: n for name, n in wanted.items() if n and "/" in name and vendors.kind_of(name, settings)}


def job_of(meta: Metadata, spec: PodSpec, settings: Kubernetes) -> Job:
    """A job of this one pod. With no GPU resource in the spec it has 0 GPUs: a claim may still ask for some."""
    wanted = requested(spec)
    owner = owner_of(meta, settings, spec.gang)
    traits = {
        "deadline": str(spec.active_deadline_seconds or ""),
        "best-effort": "" if wanted.get("cpu") or wanted.get("memory") else "true",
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
        shape=_whole_shape(meta, spec, wanted, settings),
        name=owner.role if owner else "main",
        same=meta.annotations.get(_REQUIRED_TOPOLOGY),
        prefers=meta.annotations.get(_PREFERRED_TOPOLOGY, "" if _ANY_TOPOLOGY in meta.annotations else None),
        labels=tuple(meta.labels.items()),
        rules=tuple(_rules(meta, spec)),
    )
    return Job(
        roles=(role,),
        team=meta.namespace or "default",
        owner=owner,
        priority=spec.priority,
        seconds=spec.active_deadline_seconds,
        may_preempt=spec.preemption_policy != "Never",
        traits=tuple((trait, value) for trait, value in traits.items() if value),
        unjudged=tuple(_unjudged(meta, spec, wanted, settings)),
    )


def pod_of(part: Part, namespace: str) -> Template:
    """The pod that a controller would make of this part of its workload."""
    pod = convert(part.template, Template)
    pod.metadata.namespace = namespace
    pod.metadata.labels = {**part.labels, **pod.metadata.labels}
    return pod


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


def terms_of(spec: PodSpec) -> dict[Literal["near", "apart", "spread"], list[Term]]:
    affinity = spec.affinity or Affinity()
    return {
        "near": affinity.pod_affinity.required if affinity.pod_affinity else [],
        "apart": affinity.pod_anti_affinity.required if affinity.pod_anti_affinity else [],
        "spread": [it for it in spec.topology_spread_constraints if it.when_unsatisfiable != "ScheduleAnyway"],
    }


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


def shape_of(wanted: Requests, settings: Kubernetes) -> Shape:
    """Only its GPUs, CPU and memory."""
    (resource, gpus), *other_gpus = sorted(gpus_in(wanted, settings).items()) or [("", 0)]
    return Shape(
        gpus=gpus,
        kind=vendors.kind_of(resource, settings) or "whole",
        profile=vendors.profile_in(resource),
        resource=resource,
        other_gpus=tuple(other_gpus),
        amounts=Amounts(cpu=wanted.get("cpu", 0), memory=wanted.get("memory", 0)),
    )


def _whole_shape(meta: Metadata, spec: PodSpec, wanted: Requests, settings: Kubernetes) -> Shape:
    shape = shape_of(wanted, settings).asking(**others_taken(spec, wanted, settings))
    share = sharing.share_in_resources(wanted)
    if not shape.gpus and (by_annotations := sharing.share_in_annotations(meta)):
        cards, share = by_annotations
        shape = replace(shape, resource=vendors.NVIDIA, gpus=cards)
    elif not shape.gpus and share:  # HAMi's webhook adds the count
        shape = replace(shape, resource=vendors.NVIDIA, gpus=1)
    return replace(
        shape,
        share=share,
        kind="shared" if share else shape.kind,
        tolerations=tuple(map(toleration_of, spec.tolerations)),
        node_choices=_node_choices(spec),
        mounts=tuple(mounts_of(meta, spec.volumes)),
        limits=tuple(_only_for_quotas(spec, wanted)),
        unstated=tuple(_unstated(spec)),
        gpus_in_a_container=most_in_a_container(spec, shape.resource or "") if shape.gpus > 1 else None,
    )


def _only_for_quotas(spec: PodSpec, wanted: Requests) -> Iterator[tuple[str, int]]:
    limits = requested(spec, limits=True)
    for resource in ("cpu", "memory"):
        yield resource + LIMIT, limits.get(resource, 0)
    for resource, number in wanted.items():
        if resource == "ephemeral-storage":
            yield resource + LIMIT, limits.get(resource, 0)
        elif resource in sharing.AMOUNTS_ON_A_CARD:
            yield resource, number


def most_in_a_container(spec: PodSpec, resource: str) -> int:
    stated = [container.resources.limits | container.resources.requests for container in spec.all_containers]
    return max((amount(quantities.get(resource, 0)) for quantities in stated), default=0)


def _unstated(spec: PodSpec) -> Iterator[str]:
    """What a quota may demand of every container, and one of them leaves out."""
    if spec.resources and (spec.resources.requests or spec.resources.limits):
        return  # the pod's own amounts excuse its containers
    stated = [container.resources for container in spec.all_containers]
    for resource in ("cpu", "memory"):
        if any(resource not in it.requests and resource not in it.limits for it in stated):
            yield resource
        if any(resource not in it.limits for it in stated):
            yield f"{resource} limit"


def toleration_of(spec: TolerationSpec) -> Toleration:
    value = None if spec.operator == "Exists" else spec.value
    operator = spec.operator if spec.operator in ("Gt", "Lt") else "In"
    return Toleration(spec.key or None, value, spec.effect or None, operator)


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


def _unjudged(meta: Metadata, spec: PodSpec, wanted: Requests, settings: Kubernetes) -> Iterator[Unjudged]:
    yield from _unjudged_rules(spec)
    if spec.scheduling_gates:
        yield Unjudged("scheduling_gates")
    if runtime := spec.runtime_class_name:
        yield Unjudged("runtime_class", runtime, harmless=runtime == _GPU_OPERATOR_RUNTIME)
    if spec.scheduler_name not in _SCHEDULERS_THAT_WE_JUDGE:
        yield Unjudged("other_scheduler", spec.scheduler_name)
    for resource in sorted(wanted.keys() - gpus_in(wanted, settings).keys()):
        if wanted[resource] and resource.startswith(vendors.CLASS_AS_RESOURCE):  # DRA's devices, other than GPUs
            yield Unjudged("quoted", resource)
    if any(key in meta.annotations for key in _OTHER_TOPOLOGY):
        yield Unjudged("queue_rules")
    if spec.gang or gang_of(meta):  # until its group is found, and has all its pods
        yield Unjudged("unseen_pods")
