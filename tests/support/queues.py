"""The objects of Karpenter, Kueue, Volcano and KAI, as their controllers write them."""

import json
from pathlib import Path

from tests.support.objects import GPU, container, item, node, pod, taint

AWS, TYPE = "karpenter.k8s.aws/instance-", "node.kubernetes.io/instance-type"
KUEUE, VOLCANO = "kueue.x-k8s.io/v1beta2", "scheduling.volcano.sh/v1beta1"


def free(ask, items, job, output="json"):
    """`job` is typed words or a manifest."""
    if not isinstance(job, str):
        Path("job.json").write_text(json.dumps(job))
        job = "-f job.json"
    return ask(items, f"free {job} -o json").json if output == "json" else ask(items, f"free {job}").out


def outcome(document):
    return document["verdict"], document["causes"][0]["code"] if document["causes"] else None


def rule(key, operator, *values, **more):
    return {"key": key if "/" in key else AWS + key, "operator": operator, "values": [*map(str, values)], **more}


def node_pool(*rules, name="gpu", ready="True", used=None, taints=(), node_class="EC2NodeClass", meta=None, **spec):
    template = {"requirements": rules, "taints": [*map(taint, taints)], "nodeClassRef": {"kind": node_class}}
    status = {"conditions": [{"type": "Ready", "status": ready}], "resources": used or {}}
    spec = {"template": {"spec": template}, **spec}
    return item("NodePool", name, version="karpenter.sh/v1", meta=meta, spec=spec, status=status)


CPU_ONLY = [node("cpu", {}, {}), pod("sys/dns", "cpu", 0)]
SMALL_NODE = [
    node("small", 1, {"karpenter.sh/nodepool": "gpu", TYPE: "g5.xlarge", f"{AWS}gpu-name": "a10g"}, cpu=4, gib=14),
    pod("a/first", "small", 1),
]
G5 = rule("family", "In", "g5")


def kai_queue(name, quota=-1, limit=-1, for_good=0, **spec):
    unlimited = {"quota": -1, "limit": -1}
    resources = {"gpu": {"quota": quota, "limit": limit}, "cpu": unlimited, "memory": unlimited}
    status = {"allocated": {GPU: for_good}, "allocatedNonPreemptible": {GPU: for_good}}
    return item("Queue", name, version="scheduling.run.ai/v2", spec={"resources": resources, **spec}, status=status)


def kai_pod(gpus, labels=None, annotations=None, **spec):
    meta = {"labels": {"kai.scheduler/queue": "team", **(labels or {})}, "annotations": annotations or {}}
    return pod("nlp/p", None, gpus, meta=meta, schedulerName="kai-scheduler", **spec)


def volcano_gang(name, members, gpus, phase, queue="q"):
    """Its Job and its group, and its pods once it has been let in."""
    owner = {"ownerReferences": [{"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "name": name}]}
    spec = {"minMember": members, "minResources": {GPU: members * gpus}, "queue": queue}
    unschedulable = {"type": "Unschedulable", "status": "True", "reason": "NotEnoughResources"}
    status = {"phase": phase, "conditions": [unschedulable] if phase == "Inqueue" else []}
    group = item("PodGroup", f"{name}-1f", "nlp", version=VOLCANO, meta=owner, spec=spec, status=status)
    meta = {"labels": {"volcano.sh/job-name": name}, "annotations": {"scheduling.k8s.io/group-name": f"{name}-1f"}}
    pods = [pod(f"nlp/{name}-{n}", None, gpus, meta=meta, schedulerName="volcano") for n in range(members)]
    return [volcano_job(name, members, gpus, queue), group, *(pods if phase == "Inqueue" else ())]


def volcano_job(name, members, gpus, queue="q"):
    task = {"name": "w", "replicas": members, "template": {"spec": {"containers": [container(gpus)]}}}
    return item("Job", name, "nlp", version="batch.volcano.sh/v1alpha1", spec={"queue": queue, "tasks": [task]})


def volcano_queue(name="q", allocated=0, **spec):
    return item("Queue", name, version=VOLCANO, spec=spec, status={"state": "Open", "allocated": {GPU: allocated}})
