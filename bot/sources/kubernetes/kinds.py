"""Every kind of object that we read. The ClusterRole in manifests/ grants exactly these."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

from bot.config import Kubernetes
from bot.model import Gap, Quota, Topic
from bot.model.snapshot import GapCode, Need
from bot.model.volumes import StorageLimit
from bot.sources.kubernetes import (
    autoscalers,
    claims,
    controllers,
    dra,
    ending_events,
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
    runtimes,
    volumes,
)

_CORE = ("", "v1")
_APPS = ("apps", "v1")
_BATCH = ("batch", "v1")
_POLICY = ("policy", "v1")
_SCHEDULING = ("scheduling.k8s.io", "v1")
_STORAGE = ("storage.k8s.io", "v1")
_NATIVE_GANGS = ("scheduling.k8s.io", "v1beta1", "v1alpha3", "v1alpha2")
_DRA = ("resource.k8s.io", "v1", "v1beta2", "v1beta1")
_DRA_TAINTS = ("resource.k8s.io", "v1", "v1beta2", "v1alpha3")
_KUEUE = ("kueue.x-k8s.io", "v1beta2", "v1beta1")
_COHORTS = (*_KUEUE, "v1alpha1")
_VOLCANO = ("scheduling.volcano.sh", "v1beta1")
_VOLCANO_BATCH = ("batch.volcano.sh", "v1alpha1")
_KAI_GANGS = ("scheduling.run.ai", "v2alpha2")
_KAI_QUEUES = ("scheduling.run.ai", "v2")
_COSCHEDULING = ("scheduling.x-k8s.io", "v1alpha1")
_NODE = ("node.k8s.io", "v1")
_TRAINER = ("trainer.kubeflow.org", "v1alpha1")
_KSERVE = ("serving.kserve.io", "v1alpha1")
_KARPENTER = ("karpenter.sh", "v1", "v1beta1")
_OPENSHIFT_QUOTA = ("quota.openshift.io", "v1")
_MEDIK8S = ("nodemaintenance.medik8s.io", "v1beta1")


class ObjectKind(NamedTuple):
    name: str  # its own word for its kind, after a vendor's name where several groups use that word
    plural: str
    api: tuple[str, ...]  # its group, and then its versions, the best first
    shape: type[objects.Named]
    read: Callable[[Any, Kubernetes], Any]  # gives the record to keep, or None
    topic: Topic = "counts"
    needed_for: Need | None = None  # where only some jobs or answers depend on it
    vital: bool = False  # a stale copy could call a held GPU free
    selector: str = ""
    namespace: str = ""  # where we read only one

    @property
    def group(self) -> str:
        return self.api[0]

    @property
    def versions(self) -> tuple[str, ...]:
        return self.api[1:]

    @property
    def permission(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def gap(self, code: GapCode, why: str) -> Gap:
        could_refuse_any_job = self.topic == "quota" and not self.needed_for
        return Gap(
            self.topic, code, (why,), hides_rules=could_refuse_any_job, kind=self.plural, needed_for=self.needed_for
        )

    def path(self, version: str) -> str:
        base = f"/apis/{self.group}/{version}" if self.group else "/api/v1"
        return f"{base}/namespaces/{self.namespace}/{self.plural}" if self.namespace else f"{base}/{self.plural}"

    @property
    def params(self) -> Mapping[str, str]:
        return {"fieldSelector": self.selector} if self.selector else {}


def _its_spec(item: Any, _: Kubernetes) -> Any:
    return item.spec


def _its_name(item: objects.Named, _: Kubernetes) -> tuple[str]:
    return (item.metadata.name,)


def _its_limits(quota: quotas.QuotaObject, settings: Kubernetes) -> tuple[Quota | StorageLimit, ...]:
    return *quotas.read_quota(quota, settings), *volumes.limits_in(quota)


# Who holds what.
NODES = ObjectKind("Node", "nodes", _CORE, nodes.NodeObject, nodes.read_node, vital=True)
PODS = ObjectKind("Pod", "pods", _CORE, pods.PodObject, pods.read_pod, vital=True)
MAINTENANCES = ObjectKind("NodeMaintenance", "nodemaintenances", _MEDIK8S, nodes.Maintenance, _its_spec)
SLICES = ObjectKind("ResourceSlice", "resourceslices", _DRA, dra.SliceObject, dra.read_slice, vital=True)
CLAIMS = ObjectKind("ResourceClaim", "resourceclaims", _DRA, claims.ClaimObject, claims.read_claim, vital=True)
CLASSES = ObjectKind("DeviceClass", "deviceclasses", _DRA, claims.ClassObject, claims.read_class)
TAINT_RULES = ObjectKind("DeviceTaintRule", "devicetaintrules", _DRA_TAINTS, dra.TaintRule, dra.read_taint_rule)

# Who waits.
CLAIM_TEMPLATES = CLAIMS._replace(
    name="ResourceClaimTemplate", plural="resourceclaimtemplates", topic="queue", vital=False
)
WORKLOADS = ObjectKind(
    "Workload", "workloads", _KUEUE, kueue_workloads.Workload, kueue_workloads.read_workload, "queue"
)
JOBS = ObjectKind("Job", "jobs", _BATCH, controllers.Controller, controllers.read_job, "queue")
EVENTS = ObjectKind(
    "Event", "events", _CORE, controllers.Event, controllers.read_event, "queue", selector="reason=FailedCreate"
)
REPLICA_SETS = ObjectKind(
    "ReplicaSet", "replicasets", _APPS, controllers.Controller, controllers.read_replica_set, "queue"
)
STATEFUL_SETS = REPLICA_SETS._replace(name="StatefulSet", plural="statefulsets", read=controllers.read_stateful_set)
VOLCANO_JOBS = ObjectKind(
    "Volcano Job", "jobs", _VOLCANO_BATCH, gangs.VolcanoJob, gangs.read_volcano_job, "queue", "gang-queue"
)
NATIVE_GANGS = ObjectKind(
    "native PodGroup", "podgroups", _NATIVE_GANGS, gangs.PodGroup, gangs.read_gang, "queue", "gang-queue"
)
GANGS = (
    NATIVE_GANGS._replace(name="Volcano PodGroup", api=_VOLCANO),
    NATIVE_GANGS._replace(name="KAI PodGroup", api=_KAI_GANGS),
    NATIVE_GANGS._replace(name="coscheduling PodGroup", api=_COSCHEDULING),
    NATIVE_GANGS,
)

# What may run.
NAMESPACES = ObjectKind("Namespace", "namespaces", _CORE, objects.Named, namespaces.read_namespace, "quota", "manifest")
LIMIT_RANGES = ObjectKind(
    "LimitRange", "limitranges", _CORE, namespaces.LimitRangeObject, namespaces.read_limit_range, "quota"
)
SERVICE_ACCOUNTS = ObjectKind(
    "ServiceAccount", "serviceaccounts", _CORE, objects.Named, _its_name, "quota", "service-account"
)
QUOTAS = ObjectKind("ResourceQuota", "resourcequotas", _CORE, quotas.QuotaObject, _its_limits, "quota")
CLUSTER_QUOTAS = QUOTAS._replace(name="ClusterResourceQuota", plural="clusterresourcequotas", api=_OPENSHIFT_QUOTA)
CLUSTER_QUEUES = ObjectKind(
    "ClusterQueue", "clusterqueues", _KUEUE, kueue.QueueObject, kueue.read_cluster_queue, "quota"
)
LOCAL_QUEUES = ObjectKind("LocalQueue", "localqueues", _KUEUE, kueue.QueueObject, _its_spec, "quota")
COHORTS = CLUSTER_QUEUES._replace(name="Cohort", plural="cohorts", api=_COHORTS, needed_for="queue")
FLAVORS = ObjectKind(
    "ResourceFlavor", "resourceflavors", _KUEUE, kueue.FlavorObject, kueue.read_flavor, "quota", "queue"
)
TOPOLOGIES = COHORTS._replace(
    name="Topology", plural="topologies", shape=kueue.TopologyObject, read=kueue.read_topology, needed_for="topology"
)
QUEUE_PRIORITIES = ObjectKind(
    "WorkloadPriorityClass",
    "workloadpriorityclasses",
    _KUEUE,
    priorities.PriorityClass,
    kueue.read_priority,
    "quota",
    "queue-priority",
)
_VOLCANO_QUEUES = ObjectKind(
    "Volcano Queue", "queues", _VOLCANO, gang_queues.QueueObject, gang_queues.read_volcano_queue, "quota", "gang-queue"
)
GANG_QUEUES = {
    "Volcano": _VOLCANO_QUEUES,
    "KAI": _VOLCANO_QUEUES._replace(name="KAI Queue", api=_KAI_QUEUES, read=gang_queues.read_kai_queue),
}
PRIORITIES = ObjectKind(
    "PriorityClass",
    "priorityclasses",
    _SCHEDULING,
    priorities.PriorityClass,
    priorities.read_priority,
    "quota",
    "priority-class",
)
BUDGETS = ObjectKind(
    "PodDisruptionBudget",
    "poddisruptionbudgets",
    _POLICY,
    priorities.BudgetObject,
    priorities.read_budget,
    "quota",
    "evictions",
)

# What a job's file may refer to.
RUNTIME_CLASSES = ObjectKind(
    "RuntimeClass",
    "runtimeclasses",
    _NODE,
    runtimes.RuntimeClassObject,
    runtimes.read_runtime_class,
    "quota",
    "runtime",
)
RUNTIMES = tuple(
    ObjectKind(name, f"{name.lower()}s", api, runtimes.RuntimeObject, runtimes.read_runtime, "quota", "runtime")
    for name, api in [
        ("TrainingRuntime", _TRAINER),
        ("ClusterTrainingRuntime", _TRAINER),
        ("ServingRuntime", _KSERVE),
        ("ClusterServingRuntime", _KSERVE),
    ]
)

# Where a pod's volumes can be.
VOLUME_CLAIMS = ObjectKind(
    "PersistentVolumeClaim",
    "persistentvolumeclaims",
    _CORE,
    volumes.ClaimObject,
    volumes.read_claim,
    "quota",
    "volumes",
)
VOLUMES = ObjectKind(
    "PersistentVolume", "persistentvolumes", _CORE, volumes.VolumeObject, volumes.read_volume, "quota", "volumes"
)
STORAGE_CLASSES = ObjectKind(
    "StorageClass", "storageclasses", _STORAGE, volumes.ClassObject, volumes.read_class, "quota", "volumes"
)
STORAGE_ROOMS = STORAGE_CLASSES._replace(
    name="CSIStorageCapacity", plural="csistoragecapacities", shape=volumes.CapacityObject, read=volumes.read_capacity
)
CSI_NODES = STORAGE_CLASSES._replace(
    name="CSINode", plural="csinodes", shape=volumes.CsiNodeObject, read=volumes.read_csi_node
)
STORAGE = (VOLUME_CLAIMS, VOLUMES, STORAGE_CLASSES, STORAGE_ROOMS)

# What an autoscaler could add.
NODE_POOLS = ObjectKind(
    "NodePool", "nodepools", _KARPENTER, karpenter.NodePool, karpenter.read_node_pool, "quota", "growth"
)
NODE_CLAIMS = ObjectKind(
    "NodeClaim", "nodeclaims", _KARPENTER, karpenter.NodeClaim, karpenter.read_node_claim, "quota", "growth"
)
AUTOSCALER = ObjectKind(
    "ConfigMap",
    "configmaps",
    _CORE,
    autoscalers.StatusMap,
    autoscalers.read_status,
    "quota",
    "growth",
    selector=f"metadata.name={autoscalers.STATUS_NAME}",
    namespace="kube-system",
)

# A warning names only the first few that are refused, so those that the counts rest on lead.
ALL = (
    *(NODES, PODS, SLICES, CLAIMS, CLASSES, TAINT_RULES, MAINTENANCES),
    *(WORKLOADS, JOBS, EVENTS, CLAIM_TEMPLATES, REPLICA_SETS, STATEFUL_SETS, VOLCANO_JOBS, *GANGS),
    *(QUOTAS, CLUSTER_QUOTAS, NAMESPACES, LIMIT_RANGES, SERVICE_ACCOUNTS, PRIORITIES, BUDGETS),
    *(CLUSTER_QUEUES, LOCAL_QUEUES, COHORTS, FLAVORS, TOPOLOGIES, QUEUE_PRIORITIES, *GANG_QUEUES.values()),
    *(RUNTIME_CLASSES, *RUNTIMES),
    *(*STORAGE, CSI_NODES),
    *(NODE_POOLS, NODE_CLAIMS, AUTOSCALER),
)
# These only add to an ending, so no answer warns of their absence. A question about one job asks for more of them.
ENDING_EVENTS = EVENTS._replace(
    name="ending Event", shape=ending_events.Event, read=ending_events.read_event, selector="reason=Preempted"
)
FOLLOWED = (*ALL, ENDING_EVENTS)
KUEUE_RULES = (NAMESPACES, *(kind for kind in ALL if kind.group == _KUEUE[0]))  # all that its queues rest on
REFERABLE = (RUNTIME_CLASSES, *RUNTIMES, CLAIM_TEMPLATES, CLASSES, *KUEUE_RULES)


@cache
def kind_called(called: str, api_version: str) -> ObjectKind | None:
    """Of a saved object. One from a typed list may name no group."""
    namesakes = [kind for kind in ALL if kind.name.rpartition(" ")[2] == called]
    in_its_group = [kind for kind in namesakes if kind.group == api_version.rpartition("/")[0]]
    if in_its_group or "/" in api_version:
        return next(iter(in_its_group), None)
    return next(iter(namesakes), None)
