"""Every kind of object that we read. The ClusterRole in manifests/ grants exactly these."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

from bot.config import Kubernetes
from bot.languages import mark
from bot.model import Gap, Topic
from bot.model.snapshot import GapCode, Need
from bot.sources.kubernetes import (
    autoscalers,
    claims,
    controllers,
    dra,
    gang_queues,
    gangs,
    karpenter,
    kueue,
    kueue_workloads,
    namespaces,
    nodes,
    objects,
    pods,
    priorities,
    quotas,
)

_GIVES: dict[Need | None, str] = {
    "refused pods": mark("Then I could see whether a quota still refuses their pods."),
    "gang-queue": mark("Then I could see gangs that wait, and their queues' caps."),
    "queue": mark("Then I could see whether Kueue admits a job."),
    "priority-class": mark("Then I could see preemption."),
    "evictions": mark("Then I could see whom a preemption spares."),
    "service-account": mark("Then I could see whether a job's service account exists."),
    "growth": mark("Then I could see what an autoscaler can add."),
}


class ObjectKind(NamedTuple):
    name: str
    plural: str
    shape: type[objects.Named]
    read: Callable[[Any, Kubernetes], Any]  # gives the record to keep, or None
    topic: Topic = "counts"
    group: str = ""
    versions: tuple[str, ...] = ("v1",)  # best first
    selector: str = ""
    vital: bool = False  # a stale copy could call a held GPU free
    needed_for: Need | None = None
    called: str = ""  # its own word for its kind, where several groups use that
    namespace: str = ""  # where we read only one

    @property
    def permission(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural

    @property
    def gives(self) -> str:
        """A sentence for `doctor`, for a kind that only some answers need."""
        return _GIVES.get(self.needed_for, "")

    @property
    def holds_rules(self) -> bool:
        """Without it, we could say yes to a job that the cluster refuses."""
        return self.topic == "quota" and self is not NAMESPACES and not self.gives

    def gap(self, code: GapCode, why: str) -> Gap:
        return Gap(self.topic, code, (why,), hides_rules=self.holds_rules, kind=self.plural, needed_for=self.needed_for)

    def path(self, version: str) -> str:
        base = f"/apis/{self.group}/{version}" if self.group else "/api/v1"
        return f"{base}/namespaces/{self.namespace}/{self.plural}" if self.namespace else f"{base}/{self.plural}"

    @property
    def params(self) -> Mapping[str, str]:
        return {"fieldSelector": self.selector} if self.selector else {}


_DRA: dict[str, Any] = {"group": "resource.k8s.io", "versions": ("v1", "v1beta2", "v1beta1")}
_KUEUE: dict[str, Any] = {"group": "kueue.x-k8s.io", "versions": ("v1beta2", "v1beta1")}

NODES = ObjectKind("Node", "nodes", nodes.NodeObject, nodes.read_node, vital=True)
PODS = ObjectKind("Pod", "pods", pods.PodObject, pods.read_pod, vital=True)
NAMESPACES = ObjectKind(
    "Namespace", "namespaces", objects.Named, namespaces.read_namespace, "quota", needed_for="manifest"
)
SLICES = ObjectKind("ResourceSlice", "resourceslices", dra.SliceObject, dra.read_slice, vital=True, **_DRA)
CLAIMS = ObjectKind("ResourceClaim", "resourceclaims", claims.ClaimObject, claims.read_claim, vital=True, **_DRA)
CLAIM_TEMPLATES = CLAIMS._replace(
    name="ResourceClaimTemplate", plural="resourceclaimtemplates", topic="queue", vital=False
)
CLASSES = ObjectKind("DeviceClass", "deviceclasses", claims.ClassObject, claims.read_class, **_DRA)
TAINT_RULES = ObjectKind(
    "DeviceTaintRule",
    "devicetaintrules",
    dra.TaintRule,
    dra.read_taint_rule,
    group="resource.k8s.io",
    versions=("v1", "v1beta2", "v1alpha3"),
)
MAINTENANCES = ObjectKind(
    "NodeMaintenance",
    "nodemaintenances",
    nodes.Maintenance,
    lambda it, _: it.spec,
    group="nodemaintenance.medik8s.io",
    versions=("v1beta1",),
)
QUOTAS = ObjectKind("ResourceQuota", "resourcequotas", quotas.QuotaObject, quotas.read_quota, "quota")
LIMIT_RANGES = ObjectKind(
    "LimitRange", "limitranges", namespaces.LimitRangeObject, namespaces.read_limit_range, "quota"
)
CLUSTER_QUOTAS = QUOTAS._replace(
    name="ClusterResourceQuota", plural="clusterresourcequotas", group="quota.openshift.io"
)
CLUSTER_QUEUES = ObjectKind(
    "ClusterQueue", "clusterqueues", kueue.QueueObject, kueue.read_cluster_queue, "quota", **_KUEUE
)
LOCAL_QUEUES = ObjectKind("LocalQueue", "localqueues", kueue.QueueObject, lambda it, _: it.spec, "quota", **_KUEUE)
WORKLOADS = ObjectKind(
    "Workload", "workloads", kueue_workloads.Workload, kueue_workloads.read_workload, "queue", **_KUEUE
)
JOBS = ObjectKind("Job", "jobs", controllers.Controller, controllers.read_job, "queue", group="batch")
EVENTS = ObjectKind(
    "Event", "events", controllers.Event, controllers.read_event, "queue", selector="reason=FailedCreate"
)


def _extra(
    name: str, plural: str, shape: type[objects.Named], read: Any, topic: Topic, api: str, needed_for: Need
) -> ObjectKind:
    """One that a bot may well not be allowed to read. `api` is its group and its versions, as in "apps/v1"."""
    group, *versions = api.split("/")
    called = name.rpartition(" ")[2] if " " in name else ""
    return ObjectKind(name, plural, shape, read, topic, group, tuple(versions), needed_for=needed_for, called=called)


_VOLCANO, _KUEUE_API = "scheduling.volcano.sh/v1beta1", "kueue.x-k8s.io/v1beta2/v1beta1"
_NATIVE, _COSCHEDULING = "scheduling.k8s.io/v1beta1/v1alpha3/v1alpha2", "scheduling.x-k8s.io/v1alpha1"

REPLICA_SETS = _extra(
    "ReplicaSet",
    "replicasets",
    controllers.Controller,
    controllers.read_replica_set,
    "queue",
    "apps/v1",
    "refused pods",
)
STATEFUL_SETS = REPLICA_SETS._replace(name="StatefulSet", plural="statefulsets", read=controllers.read_stateful_set)
VOLCANO_JOBS = _extra(
    "Volcano Job", "jobs", gangs.VolcanoJob, gangs.read_volcano_job, "queue", "batch.volcano.sh/v1alpha1", "gang-queue"
)
NATIVE_GANGS = _extra("native PodGroup", "podgroups", gangs.PodGroup, gangs.read_gang, "queue", _NATIVE, "gang-queue")
GANGS = (
    _extra("Volcano PodGroup", "podgroups", gangs.PodGroup, gangs.read_gang, "queue", _VOLCANO, "gang-queue"),
    _extra(
        "KAI PodGroup",
        "podgroups",
        gangs.PodGroup,
        gangs.read_gang,
        "queue",
        "scheduling.run.ai/v2alpha2",
        "gang-queue",
    ),
    _extra("coscheduling PodGroup", "podgroups", gangs.PodGroup, gangs.read_gang, "queue", _COSCHEDULING, "gang-queue"),
    NATIVE_GANGS,
)
GANG_QUEUES = {
    "Volcano": _extra(
        "Volcano Queue",
        "queues",
        gang_queues.QueueObject,
        gang_queues.read_volcano_queue,
        "quota",
        _VOLCANO,
        "gang-queue",
    ),
    "KAI": _extra(
        "KAI Queue",
        "queues",
        gang_queues.QueueObject,
        gang_queues.read_kai_queue,
        "quota",
        "scheduling.run.ai/v2",
        "gang-queue",
    ),
}
FLAVORS = _extra(
    "ResourceFlavor",
    "resourceflavors",
    kueue.FlavorObject,
    kueue.read_flavor,
    "quota",
    _KUEUE_API,
    "queue",
)
COHORTS = FLAVORS._replace(
    name="Cohort",
    plural="cohorts",
    shape=kueue.QueueObject,
    read=kueue.read_cluster_queue,
    versions=(*FLAVORS.versions, "v1alpha1"),
)
PRIORITIES = _extra(
    "PriorityClass",
    "priorityclasses",
    priorities.PriorityClass,
    priorities.read_priority,
    "quota",
    "scheduling.k8s.io/v1",
    "priority-class",
)
BUDGETS = _extra(
    "PodDisruptionBudget",
    "poddisruptionbudgets",
    priorities.BudgetObject,
    priorities.read_budget,
    "quota",
    "policy/v1",
    "evictions",
)
SERVICE_ACCOUNTS = _extra(
    "ServiceAccount",
    "serviceaccounts",
    objects.Named,
    lambda it, _: (it.metadata.name,),
    "quota",
    "/v1",
    "service-account",
)
NODE_POOLS = _extra(
    "NodePool",
    "nodepools",
    karpenter.NodePool,
    karpenter.read_node_pool,
    "quota",
    "karpenter.sh/v1/v1beta1",
    "growth",
)
NODE_CLAIMS = NODE_POOLS._replace(
    name="NodeClaim", plural="nodeclaims", shape=karpenter.NodeClaim, read=karpenter.read_node_claim
)
AUTOSCALER = _extra(
    "ConfigMap",
    "configmaps",
    autoscalers.StatusMap,
    autoscalers.read_status,
    "quota",
    "/v1",
    "growth",
)._replace(namespace="kube-system", selector=f"metadata.name={autoscalers.STATUS_NAME}")

ALL = (
    *(NODES, PODS, NAMESPACES, MAINTENANCES, SLICES, CLAIMS, CLAIM_TEMPLATES, CLASSES, TAINT_RULES),
    *(LIMIT_RANGES, SERVICE_ACCOUNTS, QUOTAS, CLUSTER_QUOTAS, CLUSTER_QUEUES, LOCAL_QUEUES, WORKLOADS, JOBS, EVENTS),
    *(REPLICA_SETS, STATEFUL_SETS, VOLCANO_JOBS, *GANGS, *GANG_QUEUES.values(), FLAVORS, COHORTS),
    *(PRIORITIES, BUDGETS, NODE_POOLS, NODE_CLAIMS, AUTOSCALER),
)


@cache
def kind_called(called: str, api_version: str) -> ObjectKind | None:
    """Of a saved object. One from a typed list may name no group."""
    namesakes = [kind for kind in ALL if (kind.called or kind.name) == called]
    in_its_group = [kind for kind in namesakes if kind.group == api_version.rpartition("/")[0]]
    if in_its_group or "/" in api_version:
        return next(iter(in_its_group), None)
    return next(iter(namesakes), None)
