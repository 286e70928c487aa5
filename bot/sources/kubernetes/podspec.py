"""A pod spec, whether it stands in a Pod or in a template, trimmed to what the scheduler reads."""

from typing import Literal

from msgspec import field

from bot.model import Toleration
from bot.sources.kubernetes.mounts import PodVolume
from bot.sources.kubernetes.objects import Named, NodeSelector, Object, Quantities, convert
from bot.sources.kubernetes.pod_rules import PodAffinity, Term
from bot.sources.kubernetes.pod_templates import Part
from bot.sources.kubernetes.resources import Port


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
    def may_mind_other_pods(self) -> bool:
        return bool(self.affinity or self.topology_spread_constraints)

    @property
    def gang(self) -> str:
        named = self.scheduling_group or self.workload_ref
        return named.pod_group_name or named.name if named else ""


class Template(Named):
    spec: PodSpec = field(default_factory=PodSpec)


def pod_of(part: Part, namespace: str) -> Template:
    """The pod that a controller would make of this part of its workload."""
    pod = convert(part.template, Template)
    pod.metadata.namespace = namespace
    pod.metadata.labels = {**part.labels, **pod.metadata.labels}
    return pod


def terms_of(spec: PodSpec) -> dict[Literal["near", "apart", "spread"], list[Term]]:
    affinity = spec.affinity or Affinity()
    return {
        "near": affinity.pod_affinity.required if affinity.pod_affinity else [],
        "apart": affinity.pod_anti_affinity.required if affinity.pod_anti_affinity else [],
        "spread": [it for it in spec.topology_spread_constraints if it.when_unsatisfiable != "ScheduleAnyway"],
    }


def toleration_of(spec: TolerationSpec) -> Toleration:
    value = None if spec.operator == "Exists" else spec.value
    operator = spec.operator if spec.operator in ("Gt", "Lt") else "In"
    return Toleration(spec.key or None, value, spec.effect or None, operator)
