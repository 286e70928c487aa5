"""Kueue's flavors and cohorts, Volcano's and KAI's queues, and autoscalers, on objects built from their schemas."""

import json
from pathlib import Path

import pytest
import yaml

from tests.support.objects import A100, GPU, H100, container, item, node, pod

KUEUE, VOLCANO = "kueue.x-k8s.io/v1beta2", "scheduling.volcano.sh/v1beta1"


def judged(ask, items, manifest):
    Path("job.json").write_text(json.dumps(manifest))
    return ask(items, "free -f job.json -o json").json


def cluster_queue(name, quotas, used=None, cohort="", **limits):
    def flavors(amounts, key, **more):
        return [{"name": it, "resources": [{"name": GPU, key: n, **more}]} for it, n in amounts.items()]

    groups = [{"flavors": flavors(quotas, "nominalQuota", **limits)}]
    spec = {"namespaceSelector": {}, "cohortName": cohort, "resourceGroups": groups}
    return item(
        "ClusterQueue", name, version=KUEUE, spec=spec, status={"flavorsReservation": flavors(used or {}, "total")}
    )


FLEET = [
    node("h", labels=H100 | {"kind": "h"}),
    node("a", labels=A100 | {"kind": "a"}, taints=["spot=yes"]),
    item("ResourceFlavor", "h", version=KUEUE, spec={"nodeLabels": {"kind": "h"}}),
    item(
        "ResourceFlavor",
        "a",
        version=KUEUE,
        spec={"nodeLabels": {"kind": "a"}, "tolerations": [{"operator": "Exists"}]},
    ),
    item("LocalQueue", "q", "nlp", version=KUEUE, spec={"clusterQueue": "own"}),
]


def queued(gpus, **spec):
    return pod("nlp/p", None, gpus, None, None, meta={"labels": {"kueue.x-k8s.io/queue-name": "q"}}, **spec)


@pytest.mark.parametrize(
    ("queues", "manifest", "verdict", "nodes"),
    [
        ([cluster_queue("own", {"h": 4, "a": 8})], queued(4), "fits", ["h"]),
        ([cluster_queue("own", {"h": 4, "a": 8})], queued(6), "fits", ["a"]),
        ([cluster_queue("own", {"h": 4, "a": 4})], queued(6), "never", []),
        ([cluster_queue("own", {"h": 4, "a": 8}, {"h": 2})], queued(4, nodeSelector={"kind": "h"}), "waits", []),
        ([cluster_queue("own", {"h": 4})], queued(1, nodeSelector={"kind": "a"}), "never", []),
        (
            [cluster_queue("own", {"h": 2}, cohort="c"), cluster_queue("x", {"h": 4}, cohort="c")],
            queued(6),
            "fits",
            ["h"],
        ),
        (
            [cluster_queue("own", {"h": 2}, cohort="c"), cluster_queue("x", {"h": 4}, {"h": 1}, "c")],
            queued(6),
            "waits",
            [],
        ),
        (
            [cluster_queue("own", {"h": 2}, cohort="c"), cluster_queue("x", {"h": 4}, cohort="c", lendingLimit=1)],
            queued(4),
            "never",
            [],
        ),
        ([], queued(1), "unknown", []),
    ],
)
def test_kueue_s_flavors_and_cohorts(ask, queues, manifest, verdict, nodes):
    document = judged(ask, [*FLEET, *queues], manifest)
    assert (document["verdict"], [row["node"] for row in document["placement"]]) == (verdict, nodes)


def test_quota_shows_each_flavor_beside_the_released_rows(ask):
    document = ask([*FLEET, cluster_queue("own", {"h": 4, "a": 8}, {"h": 1})], "quota -o json").json
    assert [(row["limit"], row["used"]) for row in document["quotas"]] == [(12, 1)]
    assert {row["name"]: row["headroom"] for row in document["details"]} == {
        "queue own, flavor h": 3,
        "queue own, flavor a": 8,
    }


def volcano_job(replicas, gpus, **more):
    task = {"name": "w", "replicas": replicas, "template": {"spec": {"containers": [container(gpus)]}}}
    return item(
        "Job", "train", "nlp", version="batch.volcano.sh/v1alpha1", spec={"queue": "q", "tasks": [task]}, **more
    )


@pytest.mark.parametrize(
    ("status", "replicas", "verdict"),
    [({}, 2, "fits"), ({"allocated": {GPU: 6}}, 2, "waits"), ({"state": "Closed"}, 1, "waits"), ({}, 4, "never")],
)
def test_a_volcano_job_meets_its_queue_s_cap(ask, status, replicas, verdict):
    queue = item("Queue", "q", version=VOLCANO, spec={"capability": {GPU: 12}}, status=status)
    assert judged(ask, [node("a"), node("b"), queue], volcano_job(replicas, 4))["verdict"] == verdict


def test_a_volcano_gang_without_pods_is_one_job_in_the_queue(ask):
    owner = {"ownerReferences": [{"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "name": "train"}]}
    refused = {"type": "Unschedulable", "status": "True", "message": "queue resource quota insufficient"}
    spec, status = {"minMember": 2, "minResources": {GPU: 16}}, {"phase": "Pending", "conditions": [refused]}
    group = item("PodGroup", "train-1f", "nlp", version=VOLCANO, meta=owner, spec=spec, status=status)
    for items in ([group], [group, volcano_job(2, 8)]):
        (job,) = ask([node("a"), node("b"), *items], "queue -o json").json["jobs"]
        assert (job["name"], job["members"], job["gpus"], job["state"]) == ("train", 2, 16, "waiting")
        assert "its queue is at its limit" in ask([node("a"), node("b"), *items], "why train").out


def test_kai_s_limit_holds_for_the_queues_under_it(ask):
    def queue(name, limit, **spec):
        return item(
            "Queue", name, version="scheduling.run.ai/v2", spec={"resources": {"gpu": {"limit": limit}}, **spec}
        )

    items = [node("a"), queue("department", 4), queue("team", -1, parentQueue="department")]
    pods = [pod("a/p", None, n, meta={"labels": {"kai.scheduler/queue": "team"}}, schedulerName="kai") for n in (4, 5)]
    assert [judged(ask, items, it)["verdict"] for it in pods] == ["unknown", "never"]


def autoscaler(name, target, most, registered, status="NoActivity"):
    health = {"cloudProviderTarget": target, "maxSize": most, "nodeCounts": {"registered": {"total": registered}}}
    text = yaml.safe_dump({"nodeGroups": [{"name": name, "health": health, "scaleUp": {"status": status}}]})
    return item("ConfigMap", "cluster-autoscaler-status", "kube-system", data={"status": text})


def node_pool(limit, used=0):
    types = {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["p5.48xlarge"]}
    spec = {"template": {"spec": {"requirements": [types]}}, "limits": {GPU: limit}}
    return item("NodePool", "h100", version="karpenter.sh/v1", spec=spec, status={"resources": {GPU: used}})


FULL = [node("n", labels=H100 | {"eks.amazonaws.com/nodegroup": "gpu"}), pod("a/p", "n", 8)]
NO_GPUS = [node("cpu", {}, {})]
LABELS = {"labels": {"karpenter.sh/nodepool": "h100", "node.kubernetes.io/instance-type": "p5.48xlarge"}}
CLAIM = item("NodeClaim", "c", version="karpenter.sh/v1", meta=LABELS)


@pytest.mark.parametrize(
    ("items", "words", "verdict", "said"),
    [
        ([*FULL, autoscaler("eks-gpu-1f", 1, 3, 1)], "8", "waits", "ool gpu may grow by 16 × H100 80GB"),
        ([*FULL, autoscaler("eks-gpu-1f", 2, 2, 1, "InProgress")], "8", "waits", "1 node for pool gpu is on its way"),
        ([*FULL, autoscaler("eks-gpu-1f", 1, 3, 1)], "8 nodes=3", "waits", "may grow"),
        ([*FULL, autoscaler("eks-gpu-1f", 1, 3, 1)], "8 nodes=4", "never", "never"),
        ([*NO_GPUS, autoscaler("eks-gpu-1f", 0, 3, 0)], "8", "unknown", "has no nodes now"),
        ([*NO_GPUS, node_pool(16)], "8 h100", "waits", "may grow by 16 × H100 80GB"),
        ([*NO_GPUS, node_pool(16)], "8 a100", "never", "never"),
        ([*NO_GPUS, node_pool(8, used=8), CLAIM], "8 h100", "waits", "is on its way"),
    ],
)
def test_autoscalers(ask, items, words, verdict, said):
    assert ask(items, f"free {words} -o json").json["verdict"] == verdict
    assert said in ask(items, f"free {words}").out


@pytest.mark.parametrize(("label", "verdict"), [("kubernetes.io/arch", "waits"), ("example.com/room", "never")])
def test_karpenter_makes_a_node_with_the_well_known_labels_that_a_pod_asks_for(ask, label, verdict):
    wanted = pod("a/p", None, 8, nodeSelector={label: "amd64"})
    assert judged(ask, [*NO_GPUS, node_pool(16)], wanted)["verdict"] == verdict
