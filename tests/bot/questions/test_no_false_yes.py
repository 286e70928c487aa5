"""Jobs that look as if they fit and don't, and those that look as if they don't and do."""

import json
import time

import pytest
import yaml

from tests.support.objects import GPU, H100, container, item, node, pod, quota, stamp

HOUR = 3600
SHARED = {f"{GPU}.product": "NVIDIA-L4-SHARED", f"{GPU}.count": "2", f"{GPU}.replicas": "10"}
MPS = SHARED | {f"{GPU}.sharing-strategy": "mps"}
TIME_SLICED = SHARED | {f"{GPU}.sharing-strategy": "time-slicing"}
ON_GKE = {"cloud.google.com/gke-accelerator": "nvidia-l4", "cloud.google.com/gke-max-shared-clients-per-gpu": "10"}
GPU_IS_LOST = "Pod was rejected: Allocate failed due to device plugin GetPreferredAllocation rpc failed: GPU is lost"


@pytest.fixture
def judge(ask, tmp_path):
    def run(items, *manifests, words="free", output="json"):
        (tmp_path / "job.yaml").write_text(yaml.safe_dump_all(manifests))
        answer = ask(items, f"{words} -f job.yaml -o {output} --width 300")
        return answer.json if output == "json" else answer.out

    return run


def batch_job(gpus=1, meta=None, **spec):
    template = {"spec": {"restartPolicy": "Never", "containers": [container(gpus)]}}
    return item("Job", "train", "nlp", version="batch/v1", meta=meta, spec={"template": template, **spec})


def codes(answer):
    return [cause["code"] for cause in answer["causes"]]


def test_without_saved_pods_usage_is_unknown_but_an_empty_list_of_them_is_an_empty_cluster(gpus, tmp_path):
    (tmp_path / "nodes.json").write_text(json.dumps({"kind": "List", "items": [node("wrk-1")]}))
    unknown = gpus("free 1 --file nodes.json -o json").json
    assert (unknown["verdict"], unknown["fits"]) == ("unknown", [])
    assert "no pods were saved" in unknown["sources"][0]["error"]
    (row,) = gpus("nodes --file nodes.json -o json").json["nodes"]
    assert (row["usage_known"], row["pools"][0]["free"]) == (False, 0)

    for empty, verdict in [("PodList", "fits"), ("List", "unknown"), ("ResourceQuotaList", "unknown")]:
        (tmp_path / "more.json").write_text(json.dumps({"kind": empty, "apiVersion": "v1", "items": []}))
        assert gpus("free 1 --file nodes.json --file more.json -o json").json["verdict"] == verdict


def test_nodes_that_would_take_only_a_member_are_near_misses(ask, judge):
    cluster = [node("wrk-1"), node("wrk-2"), node("wrk-3"), node("wrk-4"), pod("a/b", "wrk-3"), pod("a/c", "wrk-4")]
    in_doubt = pod("nlp/train", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    for answer in [
        ask(cluster, "free 8 nodes=4 -o json").json,
        judge(cluster, batch_job(8, parallelism=4)),
        judge(cluster[:2], in_doubt),
    ]:
        assert answer["verdict"] != "fits" and answer["fits"] == []
        assert {"wrk-1", "wrk-2"} <= {miss["node"] for miss in answer["near_misses"] if miss["reasons"]}
    assert len(ask(cluster, "free 8 nodes=2 -o json").json["fits"]) == 2


def test_saved_namespaces_tell_a_misspelt_one(judge):
    cluster = [node("wrk-1"), item("Namespace", "nlp-team"), pod("vision/a", "wrk-1")]
    (cause,) = judge(cluster, pod("nlp-taem/train"))["causes"]
    assert (cause["code"], cause["near"]) == ("no_such_object", ["nlp-team"])
    assert [judge(cluster, pod(f"{team}/train"))["verdict"] for team in ("nlp-team", "vision", "default")] == [
        "fits"
    ] * 3


def test_a_mistake_is_named_without_its_value_and_a_placeholder_is_none(judge, tmp_path, ask):
    manifest = pod("nlp/train")
    manifest["spec"]["containers"][0]["env"] = [{"name": "PIN", "value": 24681357}]
    assert "24681357" not in json.dumps(judge([node("wrk-1")], manifest))

    manifest["metadata"]["name"] = "train-${USER}"
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(manifest).replace("24681357", "12:00:00"))
    assert ask([node("wrk-1")], "free -f job.yaml -o json").json["verdict"] == "fits"


def test_a_default_of_a_limit_range_can_make_a_job_wait(judge):
    limits = item(
        "LimitRange", "limits", "nlp", spec={"limits": [{"type": "Container", "default": {"memory": "200Gi"}}]}
    )
    cluster = [node("wrk-1"), pod("a/hog", "wrk-1", gib=400)]
    for answer in (judge([*cluster, limits], batch_job()), judge(cluster, limits, batch_job())):
        assert (answer["verdict"], codes(answer)) == ("waits", ["too_little"])
    assert judge([*cluster, limits], batch_job(), words="free ns=vision")["verdict"] == "fits"


@pytest.mark.parametrize("labels", [MPS, ON_GKE | {"cloud.google.com/gke-gpu-sharing-strategy": "time-sharing"}])
def test_a_container_gets_only_one_share_where_the_kubelet_refuses_more(ask, judge, labels):
    cluster = [node("shared", 20, labels), node("whole", {"amd.com/gpu": 1}, {})]
    for answer in (ask(cluster, "free 10 shared -o json").json, judge(cluster, batch_job(10))):
        assert (answer["verdict"], codes(answer)) == ("never", ["one_share_each"])
        remedies = " ".join(remedy["text"] for remedy in answer["remedies"])
        assert "with 1 " in remedies and "with a whole GPU" in remedies
    one_each = pod("nlp/train", containers=[container(1, name="a"), container(1, name="b")])
    assert judge(cluster, one_each)["verdict"] == "fits"


def refused(number, on, ago=60, reason="UnexpectedAdmissionError", message=GPU_IS_LOST):
    when = stamp(time.time() - ago)
    status = {"reason": reason, "message": message, "startTime": when}
    return pod(f"nlp/try-{number}", on, phase="Failed", meta={"creationTimestamp": when}, status=status)


def test_several_time_slices_are_promised_only_where_the_node_has_shown_that_it_gives_them(ask):
    too_many = (
        "Allocate failed due to rpc error: invalid request: maximum request size for shared resources is 1; found 2"
    )
    for pods, verdict in [
        ([], "unknown"),
        ([pod("a/b", "n", 3)], "fits"),
        ([refused(1, "n", message=too_many)], "never"),
    ]:
        cluster = [node("n", 20, TIME_SLICED), *pods]
        assert ask(cluster, "free 2 shared -o json").json["verdict"] == verdict
        assert ask(cluster, "free 1 shared -o json").json["verdict"] == "fits"
        assert "no faster than one share" in ask(cluster, "free 2 shared --width 300").out or verdict != "fits"


def test_a_node_that_kills_its_pods_is_faulty_and_never_offered(ask, judge):
    killer = [node("wrk-1"), *(refused(number, "wrk-1") for number in range(12))]
    cluster = [*killer, node("wrk-2"), pod("a/b", "wrk-2", 4)]
    answer = ask(cluster, "free 1 -o json").json
    assert [offer["node"] for offer in answer["fits"]] == ["wrk-2"]
    (term,) = yaml.safe_load(answer["snippet"])["spec"]["affinity"]["nodeAffinity"].popitem()[1]["nodeSelectorTerms"]
    assert term == {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["wrk-1"]}]}
    assert "may still choose wrk-1" in judge(cluster, batch_job(), output="plain")

    assert ask(killer, "free 1 -o json").json["verdict"] == "waits"
    (row,) = ask(killer, "nodes -o json").json["nodes"]
    assert "GPU is lost" in row["faults"][0] and row["pools"][0]["free"] == 0


@pytest.mark.parametrize(
    ("ready_for", "pods"),
    [
        (99 * HOUR, lambda: [refused(1, "n")]),
        (99 * HOUR, lambda: [refused(number, "n", ago=48 * HOUR) for number in range(5)]),
        (99 * HOUR, lambda: [refused(number, "n", reason="OutOfcpu") for number in range(5)]),
        (10, lambda: [refused(number, "n") for number in range(5)]),
        (
            99 * HOUR,
            lambda: [*(refused(n, "n") for n in range(5)), pod("a/b", "n", status={"startTime": stamp(time.time())})],
        ),
    ],
    ids=["one", "long ago", "not by its devices", "before a restart", "before a pod that runs"],
)
def test_refusals_that_show_no_fault(ask, ready_for, pods):
    (row,) = ask([node("n", since=time.time() - ready_for), *pods()], "nodes -o json").json["nodes"]
    assert row["faults"] == []


async def test_a_node_that_kills_its_pods_makes_a_notice(slack, timeline):
    bot, cluster = await timeline([node("wrk-1")])
    for number in range(3):
        cluster.put(refused(number, "wrk-1", ago=time.time() - cluster.clock()))
    await bot.run(120)
    (notice,) = slack.parents()
    assert "pods sent to it fail at once" in json.dumps(notice)


def test_a_pod_that_its_kubelet_refused_has_that_reason_and_no_exit_code(ask):
    unknown = {"name": "main", "state": {"terminated": {"reason": "ContainerStatusUnknown", "exitCode": 137}}}
    for containers in ([], [unknown]):
        failed = refused(1, "n")
        failed["status"]["containerStatuses"] = containers
        ended = ask([node("n"), failed], "job try-1 -o json").json["ended"]
        assert (ended["exit_code"], ended["cause"]["code"]) == (None, "refused_by_node") and ended["at"]
        assert "UnexpectedAdmissionError" in ended["cause"]["text"] and "GPU is lost" in ended["cause"]["text"]


@pytest.mark.parametrize(
    ("labels", "running", "resource", "verdict"),
    [
        ({"cloud.google.com/gke-nodepool": "gpus"}, [], GPU, "fits"),
        ({"eks.amazonaws.com/nodegroup": "gpus"}, [], GPU, "fits"),
        ({"eks.amazonaws.com/nodegroup": "gpus"}, [], "nvidia.com/mig-1g.10gb", "never"),
        ({"eks.amazonaws.com/nodegroup": "gpus"}, [[{"operator": "Exists"}]], GPU, "never"),
        ({}, [], GPU, "never"),
        ({}, [[{"key": GPU, "operator": "Exists", "effect": "NoSchedule"}]], GPU, "unknown"),
    ],
)
def test_a_missing_toleration_is_no_obstacle_where_the_cluster_adds_it(judge, labels, running, resource, verdict):
    tainted = node("n", {resource: 8}, H100 | labels, taints=[GPU])
    pods = [pod("a/b", "n", tolerations=tolerations) for tolerations in running]
    assert judge([tainted, *pods], batch_job({resource: 1}))["verdict"] == verdict


@pytest.mark.parametrize("advertised", [{"gpus": {}}, {"gpus": 0}, {"gpus": 8, "healthy": 0}])
def test_a_job_waits_for_a_bad_mig_layout_to_be_mended(ask, judge, advertised):
    labels = {f"{GPU}.product": "NVIDIA-A100-SXM4-40GB-MIG-INVALID", f"{GPU}.count": "0", f"{GPU}.memory": "0"}
    cluster = [node("n", labels=labels, **advertised)]
    (row,) = ask(cluster, "nodes -o json").json["nodes"]
    (fault,) = row["faults"]
    assert "MIG layout, which doesn't suit the “single” strategy" in fault
    for answer in (ask(cluster, "free 1 a100 -o json").json, judge(cluster, batch_job())):
        assert answer["verdict"] == "waits" and "MIG layout" in answer["causes"][0]["text"]


def test_a_sweep_starts_with_as_many_pods_as_have_room(judge):
    cluster = [*(node(f"wrk-{number}") for number in range(8)), quota("nlp", {f"requests.{GPU}": 18})]
    sweep = batch_job(completionMode="Indexed", completions=200, parallelism=50)
    answer = judge(cluster, sweep)
    assert (answer["verdict"], answer["room"], answer["copies"]) == ("fits", 18, 50)
    assert sum(place["members"] for place in answer["placement"]) == 18
    for words in ("free", "when"):
        assert "18 of its 50 pods would start now" in judge(cluster, sweep, words=words, output="plain")

    assert judge(cluster, batch_job(completionMode="Indexed", completions=50, parallelism=50))["verdict"] == "never"
    queued = batch_job(completions=200, parallelism=50, meta={"labels": {"kueue.x-k8s.io/queue-name": "main"}})
    assert judge(cluster, queued)["verdict"] == "never"
    used_up = [*cluster[:-1], quota("nlp", {f"requests.{GPU}": 18}, {f"requests.{GPU}": 18})]
    assert judge(used_up, sweep)["verdict"] == "waits"


@pytest.mark.parametrize(("free", "verdict", "room"), [(8, "fits", 8), (6, "fits", 6), (4, "fits", 4), (3, "waits", 3)])
def test_a_gang_starts_with_its_minimum(judge, free, verdict, room):
    queue = item("Queue", "default", version="scheduling.volcano.sh/v1beta1", spec={})
    cluster = [node("n", 16), pod("a/b", "n", 16 - free), queue]
    task = {"name": "worker", "replicas": 8, "template": {"spec": {"containers": [container(1)]}}}
    gang = item("Job", "gang", "nlp", version="batch.volcano.sh/v1alpha1", spec={"minAvailable": 4, "tasks": [task]})
    answer = judge(cluster, gang)
    assert (answer["verdict"], answer["room"], answer["copies"]) == (verdict, room, 8)


def test_a_sweep_that_its_quota_holds_back_runs_and_is_not_hopeless(ask):
    owner = {"ownerReferences": [{"kind": "Job", "name": "train", "controller": True}]}
    running = [pod(f"nlp/train-{number}", "n", meta=owner) for number in range(4)]
    message = f"Error creating: exceeded quota: gpus, requested: requests.{GPU}=1, used"
    refusal = item("Event", "e", "nlp", reason="FailedCreate", message=message)
    refusal["involvedObject"] = {"kind": "Job", "name": "train"}
    cluster = [node("n", 64), quota("nlp", {f"requests.{GPU}": 4}, {f"requests.{GPU}": 4}), *running, refusal]
    for completions, state, verdict in [(200, "running", "waits"), (50, "half-started", "never")]:
        job = batch_job(completions=completions, parallelism=50) | {"status": {"active": 4}}
        answer = ask([*cluster, job], "job train -o json").json
        assert (answer["jobs"][0]["state"], answer["verdict"]) == (state, verdict)


@pytest.mark.parametrize(("minimum", "state", "verdict"), [(4, "running", "waits"), (8, "half-started", "never")])
def test_a_gang_that_has_its_minimum_runs(ask, minimum, state, verdict):
    meta = {"labels": {"scheduling.x-k8s.io/pod-group": "gang"}}
    pods = [pod(f"nlp/gang-{number}", "n" if number < 6 else None, meta=meta) for number in range(8)]
    group = item("PodGroup", "gang", "nlp", version="scheduling.x-k8s.io/v1alpha1", spec={"minMember": minimum})
    answer = ask([node("n", 6), group, *pods], "job gang -o json").json
    assert (answer["jobs"][0]["state"], answer["verdict"]) == (state, verdict)


def test_a_task_keeps_its_own_minimum(judge):
    queue = item("Queue", "default", version="scheduling.volcano.sh/v1beta1", spec={})
    workers = {"name": "w", "replicas": 4, "minAvailable": 3, "template": {"spec": {"containers": [container(4)]}}}
    servers = {"name": "ps", "replicas": 4, "minAvailable": 1, "template": {"spec": {"containers": [container(0)]}}}
    gang = item("Job", "gang", "nlp", version="batch.volcano.sh/v1alpha1", spec={"tasks": [workers, servers]})
    assert [judge([node("n", gpus), queue], gang)["verdict"] for gpus in (8, 12)] == ["never", "fits"]


def test_a_file_is_read_as_kubectl_reads_it(ask, tmp_path):
    def answer(manifest, old="", new=""):
        (tmp_path / "job.yaml").write_text(yaml.safe_dump(manifest).replace(old, new))
        return ask([node("n"), item("Namespace", "nlp")], "free -f job.yaml --width 300")

    with_a_rate = pod("nlp/train", containers=[container(1, args=["--lr", "RATE"])])
    assert "args takes only text" in answer(with_a_rate, "RATE", "1e-4").out
    assert "fits now" in answer(with_a_rate, "RATE", "'1e-4'").out
    assert "fill in metadata.namespace" in answer(pod("nlp/train"), "nlp", "${NAMESPACE}").err
    jobs = [{"name": "w", "template": {"spec": batch_job(paralelism=40)["spec"]}}]
    assert "should be parallelism" in answer(item("JobSet", "train", "nlp", spec={"replicatedJobs": jobs})).out
