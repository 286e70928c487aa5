"""Every kind of object that we read. The ClusterRole in manifests/ grants exactly these."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from bot.config import Kubernetes
from bot.model import Topic
from bot.sources.kubernetes import claims, dra, nodes, objects, pods, quotas, waiting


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
    quiet_if_forbidden: bool = False  # an answer that needs it says what it can't judge, so no other need warn

    @property
    def permission(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural

    @property
    def holds_rules(self) -> bool:
        """Without it, we could say yes to a job that the cluster refuses."""
        return self.topic == "quota" and self is not NAMESPACES

    def path(self, version: str) -> str:
        return f"/apis/{self.group}/{version}/{self.plural}" if self.group else f"/api/v1/{self.plural}"

    @property
    def params(self) -> Mapping[str, str]:
        return {"fieldSelector": self.selector} if self.selector else {}


_DRA: dict[str, Any] = {"group": "resource.k8s.io", "versions": ("v1", "v1beta2", "v1beta1")}
_KUEUE: dict[str, Any] = {"group": "kueue.x-k8s.io", "versions": ("v1beta2", "v1beta1")}
UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"

NODES = ObjectKind("Node", "nodes", nodes.NodeObject, nodes.read_node, vital=True)
PODS = ObjectKind("Pod", "pods", pods.PodObject, pods.read_pod, selector=UNFINISHED, vital=True)
# Kubeflow names a namespace's user in this annotation.
NAMESPACES = ObjectKind(
    "Namespace", "namespaces", objects.Named, lambda it, _: it.metadata.annotations.get("owner", ""), "quota"
)
SLICES = ObjectKind("ResourceSlice", "resourceslices", dra.SliceObject, dra.read_slice, vital=True, **_DRA)
CLAIMS = ObjectKind("ResourceClaim", "resourceclaims", claims.ClaimObject, claims.read_claim, vital=True, **_DRA)
CLAIM_TEMPLATES = CLAIMS._replace(
    name="ResourceClaimTemplate", plural="resourceclaimtemplates", topic="queue", vital=False, quiet_if_forbidden=True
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
CLUSTER_QUOTAS = QUOTAS._replace(
    name="ClusterResourceQuota", plural="clusterresourcequotas", group="quota.openshift.io"
)
CLUSTER_QUEUES = ObjectKind(
    "ClusterQueue", "clusterqueues", quotas.QueueObject, quotas.read_cluster_queue, "quota", **_KUEUE
)
LOCAL_QUEUES = ObjectKind("LocalQueue", "localqueues", quotas.QueueObject, lambda it, _: it.spec, "quota", **_KUEUE)
WORKLOADS = ObjectKind("Workload", "workloads", waiting.Workload, waiting.read_workload, "queue", **_KUEUE)
JOBS = ObjectKind("Job", "jobs", waiting.BatchJob, waiting.read_job, "queue", group="batch")
EVENTS = ObjectKind("Event", "events", waiting.Event, waiting.read_event, "queue", selector="reason=FailedCreate")

ALL = (
    *(NODES, PODS, NAMESPACES, MAINTENANCES, SLICES, CLAIMS, CLAIM_TEMPLATES, CLASSES, TAINT_RULES),
    *(QUOTAS, CLUSTER_QUOTAS, CLUSTER_QUEUES, LOCAL_QUEUES, WORKLOADS, JOBS, EVENTS),
)
