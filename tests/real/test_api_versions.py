"""Older releases of Kueue and Karpenter serve their kinds under other versions."""

import json
from pathlib import Path

import pytest

from tests.support.control_plane import ControlPlane
from tests.support.objects import GPU, item, node, pod
from tests.support.queues import G5, node_pool

KUEUE = "kueue.x-k8s.io/v1beta1"


def definition(example):
    group, version = example["apiVersion"].split("/")
    plural = example["kind"].lower() + "s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "names": {"kind": example["kind"], "plural": plural},
        "scope": "Namespaced" if "namespace" in example["metadata"] else "Cluster",
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    return item("CustomResourceDefinition", f"{plural}.{group}", version="apiextensions.k8s.io/v1", spec=spec)


@pytest.fixture
def own_cluster(kube, tmp_path_factory, monkeypatch):
    """Its definitions must not reach other tests. `kube` is for its marks and its tools."""
    with ControlPlane(tmp_path_factory.mktemp("cluster"), schedule=False) as cluster:
        monkeypatch.setenv("KUBECONFIG", cluster.kubeconfig)
        yield cluster


def test_a_cohort_in_alpha_and_a_node_pool_in_beta_are_read(own_cluster, gpus):
    def quota_of(number):
        return {"resourceGroups": [{"flavors": [{"name": "f", "resources": [{"name": GPU, "nominalQuota": number}]}]}]}

    pool = node_pool(G5) | {"apiVersion": "karpenter.sh/v1beta1"}
    del pool["status"]
    objects = [
        pool,
        item("ResourceFlavor", "f", version=KUEUE, spec={}),
        item("LocalQueue", "q", "nlp", version=KUEUE, spec={"clusterQueue": "own"}),
        item("ClusterQueue", "own", version=KUEUE, spec=quota_of(1) | {"cohort": "lab", "namespaceSelector": {}}),
        item("Cohort", "lab", version="kueue.x-k8s.io/v1alpha1", spec=quota_of(3)),
    ]
    own_cluster.create(node("a", 4), *map(definition, objects))
    own_cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    own_cluster.create(*objects)

    queued = pod("nlp/p", None, 4, None, None, meta={"labels": {"kueue.x-k8s.io/queue-name": "q"}})
    Path("job.json").write_text(json.dumps(queued))
    assert gpus("free -f job.json -o json").json["verdict"] == "fits"
    assert gpus("free 8 -o json").json["causes"][0]["code"] == "may_grow"
