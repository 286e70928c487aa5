"""Every resource is counted alike, a host port among them, and a no names the one that is short."""

import json
from pathlib import Path

import pytest

from bot.model import clock
from tests.support.objects import GPU, container, controller, item, node, pod, quota, snapshot, stamp
from tests.support.queues import CPU_ONLY, G5, node_pool, rule, volcano_queue

DISK, PAGES, EFA = "ephemeral-storage", "hugepages-2Mi", "vpc.amazonaws.com/efa"


def spec(asked=None, gpus=1, port=None, **more):
    ports = [{"containerPort": 29500, **port}] if port is not None else []
    return {"containers": [container({GPU: gpus, **(asked or {})}, 1, 1, ports=ports)], **more}


def on_the_host(gpus=1, **port):
    return spec(gpus=gpus, port=port, hostNetwork=True)


def job(pod_spec, pods=1):
    return controller("Job", "train", "nlp", parallelism=pods, template={"spec": pod_spec})


def mpi_job(launcher, worker):
    roles = {"Launcher": {"template": {"spec": launcher}}, "Worker": {"replicas": 1, "template": {"spec": worker}}}
    return item("MPIJob", "train", "nlp", version="kubeflow.org/v2beta1", spec={"mpiReplicaSpecs": roles})


def having(name, others, gpus=8, **more):
    return node(name, {GPU: gpus, **others}, **more)


def owned_by(kind):
    return {"ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": "owner", "controller": True}]}


@pytest.fixture
def judged(ask):
    def run(items, document):
        Path("job.json").write_text(json.dumps(document))
        answer = ask(items, "free -f job.json -o json").json
        return answer["verdict"], [cause["text"] for cause in answer["causes"]]

    return run


@pytest.mark.parametrize(
    ("resource", "whole", "half", "asked", "words"),
    [
        (DISK, "100Gi", "50Gi", "60Gi", ("60 GiB of ephemeral-storage", "50 GiB")),
        (PAGES, "1Gi", "512Mi", "600Mi", ("600 MiB of hugepages-2Mi", "512 MiB")),
        (EFA, 4, 2, 3, (f"3 of {EFA}", "2")),
    ],
)
def test_a_resource_is_there_held_too_small_or_missing(judged, resource, whole, half, asked, words):
    wanted, nearest = job(spec({resource: asked})), f"it asks for {words[0]}, and the best node for it has"
    holder = pod("other/holder", "n", {resource: half})
    assert judged([having("n", {resource: whole})], wanted) == ("fits", [])
    assert judged([having("n", {resource: whole}), holder], wanted) == ("waits", [f"{nearest} only {words[1]} free"])
    assert judged([having("n", {resource: half})], wanted) == ("never", [f"{nearest} only {words[1]}"])
    assert judged([node("n")], wanted) == ("never", [f"{nearest} none"])


def test_the_full_node_that_has_it_explains_more_than_the_empty_ones_that_lack_it(judged):
    items = [*(node(f"n{n}", 4) for n in range(101)), having("efa", {EFA: 4}), pod("a/p", "efa", 8)]
    verdict, causes = judged(items, job(spec({EFA: 4}, 8)))
    assert verdict == "waits" and EFA not in causes[0]


@pytest.mark.parametrize(
    ("pod_spec", "cause"),
    [
        (spec({EFA: 3}), f"there is too little {EFA} for all of its pods"),
        (on_the_host(), "only one pod on each node can have host port 29500"),
    ],
)
def test_members_share_what_a_node_has(judged, pod_spec, cause):
    items = [having("a", {EFA: 4}), having("b", {EFA: 4})]
    assert judged(items, job(pod_spec, 2)) == ("fits", [])
    assert judged(items, job(pod_spec, 3)) == ("never", ["even the empty cluster has room for 2 of its 3 pods", cause])


def test_a_node_that_would_take_several_members_says_what_it_lacks(judged):
    verdict, causes = judged([having("a", {EFA: 4}, 4), node("b")], job(spec({EFA: 1}, 2), 6))
    assert verdict == "never" and EFA in causes[1]


def test_roles_exclude_each_other_by_a_port(judged):
    both = mpi_job(on_the_host(0), on_the_host(8))
    assert judged([node("n")], both) == ("never", ["only one pod on each node can have host port 29500"])
    assert judged([node("n"), node("plain", {}, {})], both) == ("fits", [])


@pytest.mark.parametrize(
    ("held", "asked", "clashes"),
    [
        ({}, {}, True),
        ({"protocol": "UDP"}, {"protocol": "TCP"}, False),
        ({"hostIP": "127.0.0.1"}, {"hostIP": "0.0.0.0"}, True),
        ({}, {"hostIP": "127.0.0.1"}, True),
        ({"hostIP": "127.0.0.1"}, {"hostIP": "127.0.0.1"}, True),
        ({"hostIP": "127.0.0.1"}, {"hostIP": "127.0.0.2"}, False),
    ],
)
def test_a_daemon_holds_its_port(judged, held, asked, clashes):
    daemon = pod("system/agent", "n", meta=owned_by("DaemonSet"), **spec(gpus=0, port={"hostPort": 29500, **held}))
    verdict, causes = judged([node("n"), daemon], job(on_the_host(**asked)))
    assert verdict == ("waits" if clashes else "fits")
    assert all("29500 is taken" in cause for cause in causes)


def test_a_port_is_promised_with_the_node(judged):
    nominee = pod("a/next", status={"nominatedNodeName": "n"}, **on_the_host())
    verdict, causes = judged([node("n"), nominee], job(on_the_host()))
    assert verdict == "waits" and "29500" in causes[0] and "a/next" in causes[0]


@pytest.mark.parametrize("pod_spec", [spec({EFA: 4}), on_the_host()])
def test_a_waiting_pod_preempts_or_waits_for_whoever_holds_it(ask, pod_spec):
    holder = pod("a/holder", "n", activeDeadlineSeconds=10**9, **pod_spec)
    items = [having("n", {EFA: 4}), holder, pod("a/bystander", "n")]
    waits = ask([*items, pod("b/next", **pod_spec)], "why next").out
    assert EFA in waits or "29500" in waits
    preempts = ask([*items, pod("b/next", priority=10, **pod_spec)], "why next").out
    assert "a/holder" in preempts and "bystander" not in preempts


def fate_in_a_drain(ask, items):
    (row,) = ask(items, "impact old -o json").json["jobs"]
    return row["outcome"], row["race"]


def replica(name, pod_spec):
    return pod(f"{name}/p", "old", meta=owned_by("ReplicaSet"), **pod_spec)


@pytest.mark.parametrize(
    ("disk", "rivals", "fate"),
    [("80Gi", 0, ("moves", False)), ("40Gi", 0, ("waits", False)), ("80Gi", 1, ("waits", True))],
)
def test_a_drained_pod_needs_its_disk_elsewhere_and_a_pod_without_gpus_may_take_it(ask, disk, rivals, fate):
    items = [having("old", {DISK: "200Gi"}), having("new", {DISK: disk}), replica("train", spec({DISK: "50Gi"}))]
    assert fate_in_a_drain(ask, items + [replica("web", spec({DISK: "50Gi"}, 0))] * rivals) == fate


def test_a_drained_pod_needs_its_port_elsewhere(ask):
    items = [node("old"), node("new"), replica("train", on_the_host())]
    assert fate_in_a_drain(ask, items) == ("moves", False)
    assert fate_in_a_drain(ask, [*items, pod("system/agent", "new", **on_the_host(0))]) == ("waits", False)
    assert fate_in_a_drain(ask, [*items, pod("b/next", **on_the_host())]) == ("waits", True)


@pytest.mark.parametrize("pod_spec", [spec({EFA: 4}), on_the_host()])
@pytest.mark.parametrize(("hours", "words"), [(5, "within about 5 h"), (24 * 900, "can't say when")])
def test_the_timeline_frees_it_when_its_holder_ends(ask, pod_spec, hours, words):
    holder = pod("a/p", "n", status={"startTime": stamp(clock.now())}, activeDeadlineSeconds=hours * 3600, **pod_spec)
    Path("job.json").write_text(json.dumps(job(pod_spec)))
    assert words in ask([having("n", {EFA: 4}), holder], "when -f job.json").out


@pytest.mark.parametrize(
    ("asked", "verdict"), [({DISK: "10Gi"}, "waits"), ({DISK: "500Gi"}, "unknown"), ({EFA: 1}, "unknown")]
)
def test_a_new_node_s_disk_and_network_are_its_node_class_s_to_say(judged, asked, verdict):
    assert judged([*CPU_ONLY, node_pool(G5)], job(spec(asked)))[0] == verdict


def test_a_gang_queue_caps_it_too(judged):
    items = [having("n", {EFA: 8}), volcano_queue("default", capability={EFA: 2})]
    verdict, causes = judged(items, job(spec({EFA: 4}, schedulerName="volcano")))
    assert verdict == "never" and f"allows 2 of {EFA}" in causes[0]


@pytest.mark.parametrize(
    ("key", "hard", "words"),
    [
        ("requests.ephemeral-storage", "8Gi", "allows 8 GiB of ephemeral-storage"),
        ("limits.ephemeral-storage", "8Gi", "allows 8 GiB of ephemeral-storage"),
        (DISK, "8Gi", "allows 8 GiB of ephemeral-storage"),
        (PAGES, "1Gi", "allows 1 GiB of hugepages-2Mi"),
        (f"requests.{EFA}", 1, f"allows 1 of {EFA}"),
    ],
)
def test_a_quota_counts_it_and_takes_it_for_no_gpu(judged, ask, key, hard, words):
    asked = {DISK: "10Gi", PAGES: "2Gi", EFA: 2}
    items = [having("n", asked), quota("nlp", {key: hard})]
    verdict, (cause,) = judged(items, job(spec(asked)))
    assert verdict == "never" and cause.endswith(words)
    assert judged(items, job(spec())) == ("fits", [])
    table = ask(items, "quota ns=nlp").out
    assert words.split()[-1] in table and "more GPU" not in table and "more of" not in table


def test_a_typed_request_is_given_the_default_disk(ask):
    defaults = item("LimitRange", "r", "nlp", spec={"limits": [{"type": "Container", "default": {DISK: "50Gi"}}]})
    items = [having("large", {DISK: "80Gi"}), having("small", {DISK: "40Gi"}), defaults]
    assert [fit["node"] for fit in ask(items, "free 1 ns=nlp -o json").json["fits"]] == ["large"]


def test_a_launcher_uses_the_nodes_without_gpus(judged, ask):
    worker = spec(gpus=8, tolerations=[{"key": GPU, "operator": "Exists"}])
    both, marked = mpi_job(spec({DISK: "9Gi"}, 0), worker), having("n", {DISK: "9Gi"}, taints=[GPU])
    assert judged([marked, node("plain", {DISK: "9Gi"}, {})], both) == ("fits", [])
    for plain, word in [
        (node("plain", {DISK: "8Gi"}, {}), DISK),
        (node("plain", {DISK: "9Gi"}, {}, taints=["team=a"]), "team=a"),
        (node("plain", {DISK: "9Gi"}, {}, cpu="500m"), "CPU"),
    ]:
        verdict, causes = judged([marked, plain], both)
        assert verdict == "never" and word in causes[0]
        assert "Launcher, which has no GPU" in ask([marked, plain], "free -f job.json").out


def plain_group(most):
    health = {"cloudProviderTarget": 1, "maxSize": most, "nodeCounts": {"registered": {"total": 1}}}
    status = json.dumps({"nodeGroups": [{"name": "eks-plain-1f", "health": health}]})
    return [
        item("ConfigMap", "cluster-autoscaler-status", "kube-system", data={"status": status}),
        node("plain", {}, {"eks.amazonaws.com/nodegroup": "plain"}, cpu=1),
    ]


@pytest.mark.parametrize(
    ("items", "verdict", "said"),
    [
        (plain_group(2), "waits", "pool plain may add a node for its pods without GPUs"),
        (plain_group(1), "never", ""),
        ([node_pool(rule("category", "In", "m"), name="plain")], "unknown", "that pool plain may start"),
        ([node_pool(rule("category", "In", "m"), taints=["team=a"])], "never", ""),
        ([node_pool(rule("category", "In", "m"), limits={"cpu": 0})], "never", ""),
    ],
)
def test_an_autoscaler_may_add_a_node_for_launchers(judged, items, verdict, said):
    both = mpi_job(spec(gpus=0), spec(gpus=8, tolerations=[{"key": GPU, "operator": "Exists"}]))
    both["spec"]["mpiReplicaSpecs"]["Launcher"]["replicas"] = 2
    answer, causes = judged([node("n", taints=[GPU]), *items], both)
    assert answer == verdict and said in causes[0]
    assert judged([node("n", 4), *items], both)[0] == "never"


def test_members_alike_share_their_amounts():
    pods = [pod(f"a/p{n}", "n", **spec({DISK: "1Gi"}, 0, {"hostPort": 80})) for n in range(2)]
    first, second = snapshot([node("n"), *pods]).members
    assert first.amounts is second.amounts and first.amounts[DISK] == 2**30
