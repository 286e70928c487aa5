"""Which nodes a pool can give."""

import pytest
import yaml

from bot.config import Kubernetes
from tests.support.objects import GPU, H100, item, node, pod, snapshot
from tests.support.queues import AWS, CPU_ONLY, G5, SMALL_NODE, TYPE, free, node_pool, outcome, rule

GROWS = ("waits", "may_grow")


@pytest.mark.parametrize(
    ("rules", "largest"),
    [
        ([G5], 8),
        ([], 8),
        ([rule("category", "In", "g"), rule("generation", "Gt", 4)], 8),
        ([rule("category", "In", "c", "m", "r")], 1),
        ([rule("gpu-name", "In", "a10g")], 8),
        ([rule("gpu-count", "Exists")], 8),
        ([rule("gpu-count", "DoesNotExist"), rule("accelerator-count", "DoesNotExist")], 1),
        ([G5, rule("size", "In", "xlarge", "2xlarge")], 1),
        ([G5, rule("size", "NotIn", "48xlarge")], 4),
        ([G5, rule("gpu-count", "Lt", 8)], 4),
        ([G5, rule("gpu-count", "Lte", 4)], 4),
        ([G5, rule("gpu-count", "Gte", 8)], 8),
        ([G5, rule("cpu", "Lt", 48)], 1),
        ([G5, rule("memory", "Lt", 200_000)], 4),
        ([rule(TYPE, "In", "g5.xlarge", "g5.12xlarge")], 4),
        ([G5, rule(TYPE, "NotIn", "g5.48xlarge")], 4),
        ([rule("family", "In", "g5", "g5g"), rule("kubernetes.io/arch", "In", "arm64")], 2),
        ([rule("eks.amazonaws.com/instance-family", "In", "g4ad")], 4),
    ],
)
def test_a_pool_with_a_small_node_gives_the_largest_that_its_requirements_allow(ask, rules, largest):
    items = [*SMALL_NODE, node_pool(*rules)]
    if largest > 1:
        assert outcome(free(ask, items, str(largest))) == GROWS
    assert free(ask, items, str(17 if largest == 8 else largest + 1))["verdict"] == "never"


@pytest.mark.parametrize(
    "pool",
    [
        node_pool(G5, limits={"cpu": 100}),
        node_pool(G5, limits={"memory": "500Gi"}),
        node_pool(G5, limits={GPU: 4}),
        node_pool(G5, limits={"nodes": 0}),
        node_pool(G5, ready="False"),
        node_pool(G5, replicas=1),
        node_pool(G5, taints=["team=vision"]),
        node_pool(G5, meta={"deletionTimestamp": "2026-01-01T00:00:00Z"}),
    ],
)
def test_a_pool_that_can_t_give_the_node(ask, pool):
    assert free(ask, [*SMALL_NODE, pool], "8")["verdict"] == "never"


@pytest.mark.parametrize(("resource", "limit", "used"), [("cpu", 192, 4), (GPU, 8, 1), ("nodes", 1, 1)])
def test_a_limit_that_the_pool_s_own_nodes_use_up_is_a_wait(ask, resource, limit, used):
    document = free(ask, [*SMALL_NODE, node_pool(G5, limits={resource: limit}, used={resource: used})], "8")
    assert outcome(document) == ("waits", "cannot_grow")
    assert f"too near its {resource} limit" in document["causes"][0]["text"]


@pytest.mark.parametrize(
    ("job", "verdict"),
    [
        ("8 nodes=2", "waits"),
        ("8 nodes=3", "never"),
        ("1 cpu=90", "waits"),
        ("1 cpu=192", "never"),
        ("1 mem=900G", "never"),
        ("1 h100", "never"),
        (pod("a/p", None, 8, nodeSelector={f"{AWS}gpu-name": "a10g"}), "waits"),
        (pod("a/p", None, 8, nodeSelector={TYPE: "g5.12xlarge"}), "never"),
        (pod("a/p", None, 8, nodeSelector={"example.com/team": "a"}), "waits"),
        (pod("a/p", None, 8, nodeSelector={"example.com/team": "c"}), "never"),
        (pod("a/p", None, 8, nodeSelector={"karpenter.sh/capacity-type": "on-demand"}), "waits"),
        (pod("a/p", None, 8, nodeSelector={"karpenter.sh/capacity-type": "spot"}), "never"),
    ],
)
def test_what_a_job_may_ask_of_a_new_node(ask, job, verdict):
    rules = G5, rule("example.com/team", "In", "a", "b"), rule("karpenter.sh/capacity-type", "NotIn", "spot")
    assert free(ask, [*CPU_ONLY, node_pool(*rules, limits={"cpu": 400})], job)["verdict"] == verdict


def test_two_pools_may_each_give_a_part(ask):
    pools = [node_pool(G5, name=name, limits={GPU: 8}) for name in "ab"]
    assert outcome(free(ask, [*CPU_ONLY, *pools], "8 nodes=2")) == GROWS


@pytest.mark.parametrize(
    ("pool", "verdict"),
    [
        (node_pool(rule("family", "In", "p9")), "unknown"),
        (node_pool(rule("karpenter.azure.com/sku-family", "In", "N"), node_class="AKSNodeClass"), "unknown"),
        (node_pool(rule("karpenter.azure.com/sku-family", "In", "D"), node_class="AKSNodeClass"), "never"),
        (node_pool(rule(TYPE, "In", "Standard_ND96isr_H100_v5"), node_class="AKSNodeClass"), "waits"),
        (node_pool(rule(TYPE, "In", "Standard_NC24ads_A100_v4"), node_class="AKSNodeClass"), "never"),
    ],
)
def test_types_beyond_the_list_of_aws(ask, pool, verdict):
    assert free(ask, [*CPU_ONLY, pool], "8")["verdict"] == verdict


def test_a_pending_pod_waits_for_the_larger_node(ask):
    items = [*SMALL_NODE, node_pool(G5), pod("a/big", None, 4)]
    assert outcome(ask(items, "why big -o json").json) == GROWS
    assert "may grow" in ask(items, "queue").out


def test_cluster_autoscaler_s_status_from_before_it_was_yaml(ask):
    text = """Cluster-autoscaler status at 2026-01-01 00:00:00 +0000 UTC:
Cluster-wide:
  Health:      Healthy (ready=1 unready=0 notStarted=0 longNotStarted=0 registered=1 longUnregistered=0)

NodeGroups:
  Name:        eks-gpu-1f
  Health:      Healthy (ready=1 notStarted=0 registered=1 cloudProviderTarget=1 (minSize=0, maxSize=3))
  ScaleUp:     NoActivity (ready=1 cloudProviderTarget=1)
"""
    status = item("ConfigMap", "cluster-autoscaler-status", "kube-system", data={"status": text})
    items = [node("n", labels=H100 | {"eks.amazonaws.com/nodegroup": "gpu"}), pod("a/p", "n", 8), status]
    assert [free(ask, items, f"8 nodes={n}")["verdict"] for n in (3, 4)] == ["waits", "never"]


@pytest.mark.parametrize(
    ("pool", "said"),
    [
        (node_pool(G5, limits={"cpu": 100}), "the limit of pool gpu on cpu is too low"),
        (node_pool(G5, ready="False"), "pool gpu is not ready"),
        (node_pool(G5, replicas=1), "pool gpu has a fixed number of nodes"),
        (node_pool(G5, taints=["team=vision"]), "toleration for team=vision to use pool gpu"),
        (node_pool(G5, rule("size", "In", "xlarge")), "pool gpu can't add a suitable node"),
    ],
)
def test_a_never_says_why_the_pool_is_no_help(ask, pool, said):
    assert any(said in cause["text"] for cause in free(ask, [*SMALL_NODE, pool], "8")["causes"])


@pytest.mark.parametrize(
    ("pool", "job"),
    [
        (node_pool(G5, rule("local-nvme", "Gt", 5000)), "8"),
        (node_pool(G5, limits={"ephemeral-storage": "1Ti"}), "8"),
        (node_pool(G5, ready="Unknown"), "8"),
        (node_pool(G5, replicas=2), "8"),
        (node_pool(G5, rule(TYPE, "Exists", minValues=2)), "8"),
        (node_pool(G5), pod("a/p", None, 8, nodeSelector={f"{AWS}cpu-manufacturer": "intel"})),
        (node_pool(rule(TYPE, "In", "Standard_ND96isr_H100_v5"), node_class="AKSNodeClass"), "8 cpu=90"),
    ],
)
def test_what_can_t_be_told_of_a_pool_is_unknown(ask, pool, job):
    assert outcome(free(ask, [*SMALL_NODE, pool], job)) == ("unknown", "new_nodes")


def test_a_pool_whose_gpus_are_ignored_offers_no_node():
    pool = node_pool(rule(TYPE, "In", "Standard_ND96isr_H100_v5"), node_class="AKSNodeClass")
    assert any(group.has_gpus for group in snapshot([*CPU_ONLY, pool]).node_groups)
    ignoring = snapshot([*CPU_ONLY, pool], settings=Kubernetes(name="prod", resources={GPU: "ignore"}))
    assert not any(group.has_gpus for group in ignoring.node_groups)


@pytest.mark.parametrize("words", ["8", "8 nodes=2"])
def test_a_snippet_for_a_node_yet_to_come_makes_the_pool_grow(ask, words):
    items = [*CPU_ONLY, node_pool(G5, taints=[GPU])]
    manifest = yaml.safe_load(ask(items, f"snippet {words} -o plain").out)
    assert outcome(free(ask, items, manifest)) == GROWS
