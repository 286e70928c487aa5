"""What a node's pools are, on every kind of cluster."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.engine import judge
from bot.model import Job, Shape
from bot.wording.statuses import trouble_text
from tests.support.objects import (
    A100,
    DRIVER,
    GPU,
    H100,
    claim,
    container,
    device,
    item,
    node,
    pod,
    resource_slice,
    snapshot,
)

SLICE = "nvidia.com/mig-1g.10gb"


def fits(items, **shape):
    return judge(snapshot(items), Job.of(Shape(**shape))).verdict == "fits"


def pools(*items):
    """For the one GPU node: kind, total, held, free and unavailable, by resource."""
    (only,) = snapshot(items).nodes
    return {p.resource: (p.kind, p.total, p.held, p.free, p.unavailable) for p in only.pools if p.total}


@pytest.mark.parametrize(
    ("holder", "held"),
    [
        (pod("a/no-image", "n", 8, phase="Pending"), 8),
        (pod("a/done", "n", 1, phase="Succeeded"), 0),
        (pod("a/failed", "n", 1, phase="Failed"), 0),
        (pod("a/lost", "n", 2, phase="Unknown"), 2),
        (pod("a/leaving", "n", 2, meta={"deletionTimestamp": "2026-01-02T00:00:00Z"}), 2),
        (pod("a/unbound", None, 4), 0),
        (pod("a/milli", "n", {GPU: "3000m"}), 3),
        (pod("a/init", "n", 1, initContainers=[container(4, name="i")]), 4),
        (pod("a/sidecar", "n", 1, initContainers=[container(2, name="s", restartPolicy="Always")]), 3),
        (pod("a/both", "n", 1, initContainers=[container(2, restartPolicy="Always"), container(3, name="i")]), 5),
        (pod("a/later", "n", 1, initContainers=[container(3, name="i"), container(1, restartPolicy="Always")]), 3),
    ],
    ids=lambda value: value["metadata"]["name"] if isinstance(value, dict) else None,
)
def test_pods_hold_what_the_scheduler_says(holder, held):
    assert pools(node("n"), holder) == {GPU: ("whole", 8, held, 8 - held, 0)}


def test_a_holder_that_has_not_started_says_so(ask):
    assert "a/no-image (not started)" in ask([node("n"), pod("a/no-image", "n", phase="Pending")], "busy").out


def test_cpu_counts_overhead_pod_level_requests_and_resizes():
    def resizing(name, **status):
        sizes = {"name": "main", "resources": {"requests": {"cpu": "6"}}, "allocatedResources": {"cpu": "6"}}
        return pod(name, "n", 0, cpu=20 if status else 2, status={"containerStatuses": [sizes], **status})

    infeasible = [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]
    items = [
        pod("a/overhead", "n", 0, cpu=1, overhead={"cpu": "250m"}),
        pod("a/pod-level", "n", 0, cpu=1, resources={"requests": {"cpu": "4"}}),
        resizing("a/shrinking"),
        resizing("a/infeasible", conditions=infeasible),
    ]
    assert snapshot([node("n"), *items]).nodes[0].held_of("cpu") == 1250 + 4000 + 6000 + 6000


def test_withdrawn_gpus_are_unhealthy_whether_held_or_not():
    assert pools(node("n", healthy=5)) == {GPU: ("whole", 8, 0, 5, 3)}
    overdrawn = snapshot([node("n", healthy=5), pod("a/p", "n", 7)]).nodes[0].pools[0]
    assert (overdrawn.held, overdrawn.free, overdrawn.unavailable, overdrawn.unhealthy) == (7, 0, 1, 3)


def test_nodes_that_are_not_ready_offer_nothing(ask):
    nodes = [node(f"n{n}", ready="True" if n > 1 else "False") for n in range(8)]
    (row,) = ask(nodes, "-o json").json["models"]
    assert (row["total"], row["unavailable"], row["free"]) == (64, 16, 48)


def test_a_gpu_node_that_advertises_none_is_flagged(ask):
    items = [node("n", 0, H100 | {f"{GPU}.count": "8"})]
    assert ask(items, "free -o json").json["fits"] == []
    assert "should have GPUs but offers none" in ask(items, "health").out
    assert ask(items, "busy all -o plain").out == "n: UNAVAILABLE\n"


def test_mixed_mig_keeps_slices_apart_from_cards(ask):
    items = [node("n", {GPU: 6, SLICE: 14}, H100 | {f"{GPU}.count": "8", "nvidia.com/mig.strategy": "mixed"})]
    assert pools(*items) == {GPU: ("whole", 6, 0, 6, 0), SLICE: ("mig", 14, 0, 14, 0)}
    assert snapshot(items).nodes[0].cards == 8
    assert ask(items, "free 8 -o json").json["fits"] == []
    assert ask(items, "free 8 1g.10gb -o json").json["fits"][0]["free"] == 14


def test_retired_and_look_alike_resources_are_ignored():
    others = {
        "cerit.io/gpu-count": 2,
        "cerit.io/gpu-mem": 0,
        "nvidia.com/gpumem": 9,
        "gpu.intel.com/i915_monitoring": 1,
    }
    advertised = {GPU: 2, SLICE: 6, "nvidia.com/mig-2g.20gb": 4, "nvidia.com/mig-3g.40gb": 0, **others}
    assert set(pools(node("n", advertised))) == {GPU, SLICE, "nvidia.com/mig-2g.20gb"}


def gfd(product, **labels):
    return {f"{GPU}.product": product, **{f"{GPU}.{key}": str(value) for key, value in labels.items()}}


GKE, AWS = "cloud.google.com/gke-", "karpenter.k8s.aws/instance-gpu-"
T4_ON_GKE = {f"{GKE}accelerator": "nvidia-tesla-t4"}
SHARED_ON_GKE = {f"{GKE}gpu-sharing-strategy": "time-sharing", f"{GKE}max-shared-clients-per-gpu": "3"}


@pytest.mark.parametrize(
    ("advertised", "labels", "kind", "cards", "label"),
    [
        (8, H100 | {"nvidia.com/mig.strategy": "single"}, "whole", 8, "H100 80GB"),
        (14, gfd("A100-SXM4-40GB-MIG-1g.5gb", count=14, memory=4864), "mig", 2, "A100 1g.5gb"),
        (8, gfd("A100-SXM4-80GB-MIG-1g.20gb", count=8), "mig", 2, "A100 1g.20gb"),
        (28, gfd("A100-SXM4-40GB-MIG-1g.5gb-SHARED", count=7, replicas=4), "shared", 1, "A100 1g.5gb shared"),
        (8, gfd("Tesla-T4-SHARED", count=2, replicas=4, memory=15360), "shared", 2, "T4 16GB shared"),
        ({GPU: 0, f"{GPU}.shared": 8}, gfd("Tesla-T4", count=2, replicas=4), "shared", 2, "T4 shared"),
        (5, gfd("NVIDIA-DGX-Display", count=1), "whole", 5, "DGX DISPLAY"),
        (8, {f"{GKE}accelerator": "nvidia-h100-80gb"}, "whole", 8, "H100 80GB"),
        (6, T4_ON_GKE | SHARED_ON_GKE, "shared", 2, "T4 shared"),
        (7, {f"{GKE}accelerator": "nvidia-tesla-a100", f"{GKE}gpu-partition-size": "1g.5gb"}, "mig", 1, "A100 1g.5gb"),
        (4, {f"{AWS}name": "l40s", f"{AWS}memory": "45776", f"{AWS}count": "4"}, "whole", 4, "L40S 48GB"),
        (4, {f"{AWS}name": "t4", f"{AWS}count": "1"}, "shared", 1, "T4 shared"),
        (2, {"karpenter.azure.com/sku-gpu-name": "A100"}, "whole", 2, "A100"),
        (8, {"gpu.nvidia.com/class": "H100_NVLINK_80GB", "gpu.nvidia.com/vram": "80"}, "whole", 8, "H100 NVLINK 80GB"),
        (
            {"amd.com/gpu": 8},
            {"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM", "amd.com/gpu.vram": "192G"},
            "whole",
            8,
            "MI300X 192GB",
        ),
        ({"amd.com/gpu": 2}, {"beta.amd.com/gpu.vram.16G": "2"}, "whole", 2, "GPU 16GB"),
        ({"amd.com/cpx_nps4": 64}, {}, "mig", 8, "MIG cpx_nps4"),
        ({"gpu.intel.com/xe": 20}, {"gpu.intel.com/cards": "card0.card1"}, "shared", 2, "GPU shared"),
        ({"gpu.intel.com/i915": 1}, {}, "whole", 1, "GPU"),
        ({"habana.ai/gaudi": 8}, {}, "whole", 8, "GPU"),
    ],
)
def test_labels_say_what_the_devices_are(advertised, labels, kind, cards, label):
    (only,) = snapshot([node("n", advertised, labels)]).nodes
    assert [(pool.kind, pool.label) for pool in only.pools] == [(kind, label)]
    assert only.cards == cards


def test_empty_labels_make_no_gpu_node():
    assert snapshot([node("n", {}, {"gpu.nvidia.com/class": "", "gpu.nvidia.com/count": ""})]).nodes == ()


def test_config_adds_resources_labels_and_user_keys(ask):
    items = [
        node("n", {"acme.example/npu": 4}, {"acme/model": "X9", "acme/mem": "64Gi"}),
        pod("a/p", "n", {"acme.example/npu": 1}, meta={"labels": {"acme/who": "lynx"}}),
    ]
    config = 'resources = {"acme.example/npu" = "whole"}\nmodel_labels = ["acme/model"]\n'
    config += 'memory_labels = ["acme/mem"]\nuser_keys = ["acme/who"]'
    pool = ask(items, "nodes -o json", config=config).json["nodes"][0]["pools"][0]
    assert (pool["model"], pool["memory_mib"], pool["free"]) == ("X9", 65536, 3)
    assert ask(items, "busy -o json", config=config).json["holders"][0]["user"] == "lynx"


def test_users_come_from_annotations_and_never_from_escaped_labels():
    hub = {"hub.jupyter.org/username": "a.b"}
    items = [
        node("n"),
        item("Namespace", "kf", meta={"annotations": {"owner": "tern@example.org"}}),
        pod("a/hub", "n", meta={"annotations": hub, "labels": dict.fromkeys(hub, "a-2eb")}),
        pod("a/label-only", "n", meta={"labels": dict.fromkeys(hub, "a-2eb")}),
        pod("a/odh", "n", meta={"annotations": {"opendatahub.io/username": "ibis"}}),
        pod("kf/notebook", "n"),
    ]
    assert [holder.user for holder in snapshot(items).holders] == ["a.b", None, "ibis", "tern@example.org"]


@pytest.mark.parametrize(
    "register",
    [json.dumps([{"id": "GPU-0", "devmem": 24576, "type": "NVIDIA A10"}]), "GPU-0,100,24576,100,NVIDIA A10,0,true:"],
)
def test_hami_slots_promise_nothing(ask, register):
    items = [node("n", 100, {}, annotations={"hami.io/node-nvidia-register": register}), pod("a/p", "n", 2)]
    assert pools(*items) == {GPU: ("shared", 100, 2, 98, 0)}
    assert snapshot(items).nodes[0].cards == 1
    assert ask(items, "free 2 -o json").json["fits"] == ask(items, "free 2 shared -o json").json["fits"] == []


def test_kai_fractions_count_their_card_once():
    group = {"labels": {"runai-gpu-group": "g"}}
    sharers = [pod(f"a/half-{n}", "n", 0, meta=group | {"annotations": {"gpu-fraction": "0.5"}}) for n in (1, 2)]
    items = [node("n", 2), pod("kai-resource-reservation/gpu-reservation-1", "n", meta=group), *sharers]
    assert pools(*items) == {GPU: ("whole", 2, 1, 1, 0)}
    assert [(h.label, h.gpus, h.sharers[0]) for h in snapshot(items).holders] == [("a/half-1", 1, "a/half-2")]


class TestDra:
    bare = node("n", {}, {})
    cards = resource_slice("n", [device(f"gpu-{n}") for n in range(4)])

    def test_only_the_newest_generation_of_a_gpu_driver_counts(self):
        newer = resource_slice("n", [device("gpu-0"), device("gpu-1"), device("vfio-0", "vfio")], generation=2)
        channels = resource_slice("n", [device("channel-0")], driver="compute-domain.nvidia.com")
        assert pools(self.bare, self.cards, newer, channels) == {DRIVER: ("whole", 2, 0, 2, 0)}

    def test_a_shared_claim_counts_once_and_admin_access_not_at_all(self):
        shared = claim("a/shared", on="n", devices=["gpu-0", "gpu-1"], pods=["p1", "p2"])
        admin = claim("a/admin", on="n", devices=["gpu-2"], adminAccess=True)
        assert pools(self.bare, self.cards, shared, admin) == {DRIVER: ("whole", 4, 2, 2, 0)}
        holders = snapshot([self.bare, self.cards, shared, admin]).holders
        assert [(holder.name, holder.gpus, holder.sharers) for holder in holders] == [("p1", 2, ("a/p2",))]

    def test_the_extended_resource_mapping_counts_once(self):
        mapping = item("DeviceClass", DRIVER, spec={"extendedResourceName": GPU})
        items = [node("n", 0), self.cards, pod("a/p", "n", 1), claim("a/c", on="n", devices=["gpu-0"], pods=["p"])]
        assert pools(*items, mapping) == {DRIVER: ("whole", 4, 1, 3, 0)}
        assert fits([*items, mapping], gpus=3, resource=GPU)
        assert not fits(items, gpus=3, resource=GPU)

    def test_cards_published_both_ways_count_once(self):
        items = [node("n", 4), self.cards, pod("a/p", "n", 1), claim("a/c", on="n", devices=["gpu-3"])]
        assert pools(*items) == {GPU: ("whole", 4, 2, 2, 0)}

    def test_only_blocking_device_taints_withdraw(self):
        devices = [
            device(f"gpu-{effect}", taints=[{"key": "x", "effect": effect}]) for effect in ("None", "NoSchedule")
        ]
        assert pools(self.bare, resource_slice("n", devices)) == {DRIVER: ("whole", 2, 0, 1, 1)}

    def test_partitionable_cards_are_never_summed_with_their_placements(self):
        def counters(*slices):
            return {f"memory-slice-{n}": {"value": "1"} for n in slices}

        def uses(card, *slices):
            return {"consumesCounters": [{"counterSet": f"set-{card}", "counters": counters(*slices)}]}

        devices = [device(f"gpu-{card}", **uses(card, 0, 1)) for card in (0, 1)]
        half = {"profile": "3g.40gb"}
        devices += [device(f"mig-{c}-{n}", "mig", attributes=half, **uses(c, n)) for c in (0, 1) for n in (0, 1)]
        sets = [{"name": f"set-{card}", "counters": counters(0, 1)} for card in (0, 1)]
        items = [self.bare, resource_slice("n", devices, sharedCounters=sets)]
        assert pools(*items) == {DRIVER: ("whole", 2, 0, 2, 0)}

        items.append(claim("a/c", on="n", devices=["mig-0-0"]))
        assert pools(*items) == {DRIVER: ("whole", 1, 0, 1, 0), "mig.nvidia.com/3g.40gb": ("mig", 1, 1, 0, 0)}
        assert snapshot(items).nodes[0].cards == 2
        assert fits(items, gpus=3, kind="mig", profile="3g.40gb")
        assert not fits(items, gpus=4, kind="mig", profile="3g.40gb")


MACHINE_CONFIG = "machineconfiguration.openshift.io/"


@pytest.mark.parametrize(
    ("changes", "state", "reason"),
    [
        ({"taints": [GPU, "sku=gpu", f"{GPU}.product=x", "team=a:PreferNoSchedule"]}, "ready", None),
        ({"taints": ["DeletionCandidateOfClusterAutoscaler:PreferNoSchedule"]}, "ready", None),
        ({"taints": ["team=vision"]}, "reserved", "kept for team=vision"),
        ({"ready": "Unknown", "cordoned": True}, "down", "it stopped responding"),
        ({"taints": ["node.kubernetes.io/out-of-service=x:NoExecute"]}, "down", "marked out of service"),
        ({"cordoned": True}, "drained", "cordoned"),
        ({"taints": ["node.kubernetes.io/disk-pressure"]}, "drained", "short of disk"),
        (
            {"cordoned": True, "annotations": {f"{MACHINE_CONFIG}state": "Working"}},
            "drained",
            "OpenShift machine config",
        ),
        ({"cordoned": True, "annotations": {"weave.works/kured-reboot-in-progress": "x"}}, "drained", "kured"),
        (
            {"cordoned": True, "labels": {"nvidia.com/gpu-driver-upgrade-state": "drain-required"}},
            "drained",
            "driver upgrade",
        ),
        ({"labels": H100 | {f"{GPU}.workload.config": "vm-passthrough"}}, "reserved", "virtual machines"),
    ],
)
def test_states_and_reasons(changes, state, reason):
    found = snapshot([node("a", **changes), node("b")]).nodes[0]
    assert found.state == state
    assert found.reason is None if reason is None else reason in trouble_text(found.reason)


def test_a_node_maintenance_gives_its_reason():
    maintenance = item("NodeMaintenance", "m", spec={"nodeName": "n", "reason": "new fans"})
    found = snapshot([node("n", cordoned=True), pod("a/p", "n"), maintenance]).nodes[0]
    assert (found.state, trouble_text(found.reason)) == ("draining", "node maintenance: new fans")


def test_a_site_taint_reserves_nothing_only_if_every_gpu_node_has_it():
    def states(*taints):
        nodes = [node(f"n{n}", taints=[taint]) for n, taint in enumerate(taints)]
        return [found.state for found in snapshot([*nodes, node("cpu", {}, {})]).nodes]

    assert states("dedicated=gpu", "dedicated=gpu") == ["ready", "ready"]
    assert states("team=a", "team=b") == ["reserved", "reserved"]
    assert states(*["node.kubernetes.io/unschedulable"] * 2) == ["drained", "drained"]


def test_one_malformed_object_costs_only_itself(ask):
    broken_node = node("broken") | {"status": {"capacity": ["not", "a", "map"]}}
    items = [node("n"), pod("a/good", "n", 2), pod("a/bad", "n", {GPU: "lots"}), broken_node, 17]
    document = ask(items, "nodes -o json").json
    assert [(found["name"], found["pools"][0]["held"]) for found in document["nodes"]] == [("n", 2)]
    warnings = " ".join(document["sources"][0]["warnings"])
    assert "Pod a/bad" in warnings and "Node broken" in warnings and "no kind" in warnings
    assert "counts may be off" in ask(items, "free").out


junk = st.recursive(
    st.none() | st.booleans() | st.integers(-5, 10**18) | st.sampled_from(["", "x", "-1", "1e400", "NaN", "3Ki"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", GPU]), inner, max_size=2),
    max_leaves=4,
)
amounts = st.dictionaries(st.sampled_from([GPU, SLICE, f"{GPU}.shared", "amd.com/gpu"]), st.integers(0, 12))
labels = st.dictionaries(
    st.sampled_from([*A100, f"{GPU}.count", f"{GPU}.replicas", f"{GKE}gpu-partition-size", f"{AWS}count"]),
    st.sampled_from(["", "0", "4", "-1", "²", "A30-MIG-1g.6gb", "X-MIG-INVALID", "T4-SHARED", "9g.0gb"]),
)


@st.composite
def clusters(draw):
    more = {
        "healthy": draw(st.none() | st.integers(0, 12)),
        "cpu": draw(st.integers(0, 12)),
        "slots": draw(st.integers(0, 4)),
    }
    items = [node("n", draw(amounts), draw(labels), cordoned=draw(st.booleans()), **more), node("sound")]
    items += [pod(f"a/p{n}", "n", wanted) for n, wanted in enumerate(draw(st.lists(amounts, max_size=3)))]
    if draw(st.booleans()):
        items.append(pod("a/next", None, draw(amounts), status={"nominatedNodeName": "n"}))
    if draw(st.booleans()):
        section = draw(st.sampled_from([items[0], items[-1]]))[draw(st.sampled_from(["spec", "status"]))]
        section[draw(st.sampled_from(sorted(section)))] = draw(junk)
    return items


@pytest.mark.slow
@given(clusters())
def test_pools_always_add_up(items):
    cluster = snapshot(items)
    for found in cluster.nodes:
        for pool in found.pools:
            assert min(pool.held, pool.free, pool.unavailable, pool.unhealthy) >= 0
            assert pool.held == sum(holder.gpus for holder in found.holders if holder.resource == pool.resource)
            assert found.is_open or not pool.free
