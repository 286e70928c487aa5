"""Jobs of several members: seen as one, and judged as one."""

import json
import random
from collections import Counter
from pathlib import Path

import pytest
import yaml

from bot.config import Config
from bot.engine import judge
from bot.engine.placement.orders import try_every_order
from bot.engine.survey import survey_roles
from bot.sources.job_files import read_job_file
from tests.support.gangs import HOST, apart, near, random_cell, random_gang, spread
from tests.support.objects import GPU, H100, container, controller, item, node, pod, snapshot

BLOCK = "cloud.google.com/gce-topology-block"


def template(gpus, labels=None, **spec):
    return {"metadata": {"labels": labels or {}}, "spec": {"containers": [container(gpus, 1, 1)], **spec}}


def replicas(number, gpus):
    return {"replicas": number, "template": template(gpus)}


def in_blocks(**blocks):
    names = [(f"{block}{n}", block) for block, size in blocks.items() for n in range(size)]
    return [node(name, labels=H100 | {BLOCK: block, HOST: name}) for name, block in names]


@pytest.fixture
def judged(ask):
    def run(items, *documents, words=""):
        Path("job.yaml").write_text(yaml.safe_dump_all(documents))
        return ask(items, f"free {words} -f job.yaml -o json").json

    return run


def workload(kind, version="v1", **spec):
    if kind in ("Job", "Deployment", "StatefulSet") and version == "v1":
        return controller(kind, "train", "nlp", **spec)
    return item(kind, "train", "nlp", version=version, spec=spec)


BATCH = {"parallelism": 2, "template": template(2)}
RAY = {
    "headGroupSpec": {"template": template(0)},
    "workerGroupSpecs": [{"groupName": "g", "replicas": 9, "maxReplicas": 2, "numOfHosts": 2, "template": template(1)}],
}
RUNTIME = item(
    "ClusterTrainingRuntime",
    "torch",
    spec={
        "template": {"spec": {"replicatedJobs": [{"name": "node", "template": {"spec": {"template": template(1)}}}]}}
    },
)
TRAINER = {"numNodes": 3, "resourcesPerNode": container(2)["resources"]}


@pytest.mark.parametrize(
    ("documents", "pods", "cards"),
    [
        ([workload("JobSet", replicatedJobs=[{"name": "w", "replicas": 2, "template": {"spec": BATCH}}])], 4, 8),
        (
            [workload("LeaderWorkerSet", replicas=2, leaderWorkerTemplate={"size": 3, "workerTemplate": template(1)})],
            6,
            6,
        ),
        (
            [
                workload(
                    "PyTorchJob", pytorchReplicaSpecs={"Master": {"template": template(1)}, "Worker": replicas(3, 2)}
                )
            ],
            4,
            7,
        ),
        ([workload("MPIJob", mpiReplicaSpecs={"Launcher": replicas(1, 0), "Worker": replicas(2, 8)})], 3, 16),
        ([workload("TrainJob", runtimeRef={"name": "torch"}, trainer=TRAINER), RUNTIME], 3, 6),
        ([workload("RayCluster", **RAY)], 5, 4),
        ([workload("RayJob", rayClusterSpec=RAY)], 5, 4),
        ([workload("AppWrapper", components=[{"template": workload("Job", **BATCH)}])], 2, 4),
        ([workload("InferenceService", predictor={"minReplicas": 2, "containers": [container(1)]})], 2, 2),
        ([workload("Job", **BATCH), item("Service", "s"), workload("StatefulSet", **replicas(3, 1))], 5, 7),
    ],
)
def test_each_kind_of_workload_is_judged_whole(judged, documents, pods, cards):
    document = judged([node("a"), node("b")], *documents)
    assert (document["verdict"], document["copies"], document["gpus"]) == ("fits", pods, cards)
    assert sum(row["members"] for row in document["placement"]) == pods
    assert judged([node("a", cards - 1)], *documents)["verdict"] == "never"


BY_OPERATOR = apart(HOST, **{"training.kubeflow.org/operator-name": "pytorchjob-controller"})


def test_a_rule_on_a_label_that_its_operator_adds_is_judged(judged):
    workers = {"replicas": 2, "template": template(1, affinity=BY_OPERATOR)}
    job = workload("PyTorchJob", pytorchReplicaSpecs={"Worker": workers})
    assert [judged(in_blocks(a=nodes), job)["verdict"] for nodes in (2, 1)] == ["fits", "never"]


def test_a_file_copied_out_of_a_chat_reads_the_same(ask):
    Path("job.yaml").write_text("```yaml\n" + yaml.safe_dump(workload("Job", **BATCH)).replace(" ", "\xa0") + "```\n")
    assert ask([node("a")], "free -f job.yaml -o json").json["gpus"] == 4


def test_stages_of_a_job_set_are_not_added_up(judged):
    after = [{"name": "train", "status": "Complete"}]
    stages = [
        {"name": "train", "template": {"spec": BATCH}},
        {"name": "eval", "template": {"spec": BATCH}, "dependsOn": after},
    ]
    assert judged([node("a", 4)], workload("JobSet", replicatedJobs=stages))["verdict"] == "fits"


def test_a_job_that_can_never_start_whole_is_told_how_many_workers_would(judged):
    job = workload("PyTorchJob", pytorchReplicaSpecs={"Master": replicas(1, 1), "Worker": replicas(4, 1)})
    document = judged([node("n", 4)], job)
    assert document["verdict"] == "never" and "with 3 Worker pods" in document["remedies"][0]["text"]


def test_a_member_without_gpus_needs_a_place_too(judged):
    launcher = {"template": template(0, nodeSelector={"pool": "cpu"})}
    job = workload("MPIJob", mpiReplicaSpecs={"Launcher": launcher, "Worker": replicas(1, 8)})
    assert judged([node("a")], job)["verdict"] == "never"
    placement = judged([node("a"), node("c", {}, {"pool": "cpu"})], job)["placement"]
    assert {(row["role"], row["node"]) for row in placement} == {("Worker", "a"), ("Launcher", "c")}


def batch(pods, gpus, annotations=None, **spec):
    own = template(gpus, {"app": "x"}, **spec)
    own["metadata"]["annotations"] = annotations or {}
    return workload("Job", parallelism=pods, template=own)


@pytest.mark.parametrize(
    ("blocks", "job", "verdict"),
    [
        ({"a": 3, "b": 3}, batch(4, 8, affinity=near(BLOCK, app="x")), "never"),
        ({"a": 4, "b": 4}, batch(4, 8, affinity=near(BLOCK, app="x")), "fits"),
        ({"a": 4, "b": 3}, batch(4, 8, affinity=near(BLOCK, app="x")), "unknown"),  # its first pod may land in b
        ({"a": 4, "b": 3}, batch(4, 8, {"kueue.x-k8s.io/podset-required-topology": BLOCK}), "fits"),
        ({"a": 2}, batch(3, 1, affinity=apart(HOST, app="x")), "never"),
        ({"a": 2}, batch(1, 1, affinity=near(BLOCK, app="db")), "waits"),
        ({"a": 3, "b": 1}, batch(3, 8, topologySpreadConstraints=[spread(BLOCK, app="x")]), "fits"),
        ({"a": 3, "b": 1}, batch(4, 8, topologySpreadConstraints=[spread(BLOCK, app="x")]), "never"),
    ],
)
def test_affinity_and_spread(judged, blocks, job, verdict):
    assert judged(in_blocks(**blocks), job)["verdict"] == verdict


@pytest.mark.slow
def test_the_short_cuts_agree_with_trying_every_order():
    seen = Counter()
    for seed in range(400):
        dice = random.Random(seed)
        cluster = snapshot(random_cell(dice, "c"))
        job = read_job_file("job", json.dumps(random_gang(dice, "c")).encode(), Config(), None, None)
        offers = [survey.offers for survey in survey_roles(cluster, job)]
        tried = try_every_order(cluster, job, offers)
        verdict = judge(cluster, job).verdict
        if tried.all_were_tried:
            expected = ["waits", "never"] if not tried.complete else ["unknown" if tried.can_get_stuck else "fits"]
            assert verdict in expected, seed
            seen[verdict] += 1
    assert len(seen) == 4 and min(seen.values()) >= 10, seen


def test_same_keeps_to_one_block_and_a_no_names_what_is_in_the_way(ask):
    items = [*in_blocks(a=2, b=3), pod("vision/pully", "b2")]
    assert (
        "In block b, it still needs b2, where vision/pully holds 1 GPU."
        in ask(items, "free 8 nodes=3 same=block -v").out
    )
    assert "across 2 blocks" in ask(items, "free 8 nodes=3").out
    assert "all in block a" in ask(items, "free 8 nodes=2").out
    pinned = yaml.safe_load(ask(items[:-1], "snippet 8 nodes=3 same=block -o plain").out)
    assert pinned["spec"]["template"]["spec"]["nodeSelector"][BLOCK] == "b"
    assert "block b" in ask(items, "node b1").out
    assert "No GPU node says which zone" in ask(items, "free 8 nodes=2 same=zone").err


def test_too_many_for_one_node_are_offered_across_nodes(ask):
    document = ask(in_blocks(a=4), "free 32 h100 -o json").json
    assert (document["verdict"], document["remedies"][0]["command"]) == ("never", "free 8 h100 nodes=4")
    busy = [*in_blocks(a=2), pod("a/p", "a0", 8)]
    assert "Ask for 2 nodes with 8 GPUs each instead, and it could start later" in ask(busy, "free 16").out


def owned(label, on, gpus=8, labels=None, kind="Job", owner="train"):
    references = [{"kind": kind, "name": owner, "controller": True}] if owner else []
    return pod(label, on, gpus, meta={"labels": labels or {}, "ownerReferences": references})


@pytest.mark.parametrize(
    ("how", "kind"),
    [
        ({}, "Job"),
        ({"kind": "Sweep"}, "Sweep"),
        ({"labels": {"jobset.sigs.k8s.io/jobset-name": "train"}, "owner": "train-w-0"}, "JobSet"),
        ({"labels": {"leaderworkerset.sigs.k8s.io/name": "train"}, "kind": "StatefulSet"}, "LeaderWorkerSet"),
        ({"labels": {"training.kubeflow.org/job-name": "train"}, "kind": "TFJob"}, "TFJob"),
        ({"labels": {"ray.io/cluster": "train"}, "kind": "RayCluster"}, "RayCluster"),
        ({"labels": {"volcano.sh/job-name": "train"}}, "VolcanoJob"),
        ({"labels": {"kueue.x-k8s.io/pod-group-name": "train"}, "owner": None}, "PodGroup"),
        ({"labels": {"pod-template-hash": "5d"}, "kind": "ReplicaSet", "owner": "train-5d"}, "Deployment"),
    ],
)
def test_pods_are_grouped_by_their_outermost_owner(ask, how, kind):
    items = [*in_blocks(a=2), owned("nlp/p", "a0", **how), owned("nlp/q", "a1", **how)]
    for words in ("busy", "job train", "job q", "why nlp/train"):
        (job,) = ask(items, f"{words} -o json").json["jobs"]
        assert [job[key] for key in ("name", "kind", "state", "members", "gpus")] == ["train", kind, "running", 2, 16]


def half_started(name, nodes, waiting=1):
    return [owned(f"nlp/{name}-{n}", on, owner=name) for n, on in enumerate([*nodes, *[None] * waiting])]


def test_a_half_started_job_is_a_state_of_its_own(ask):
    items = [*in_blocks(a=4), *half_started("train", ["a0", "a1", "a2"]), pod("a/other", "a3")]
    for words in ("job train", "why train-3", "queue", "busy"):
        assert "3 of 4 members run, holding 24 GPUs, and the last can't be placed" in ask(items, words).out, words
    document = ask(items, "job train -o json").json
    assert [member["node"] for member in document["members"]] == ["a0", "a1", "a2", None]
    assert (document["verdict"], document["jobs"][0]["state"], document["gpus"]) == ("waits", "half-started", 32)
    assert ask(items[:3] + items[4:-1], "why train -o json").json["verdict"] == "never"


def test_jobs_that_starve_each_other_are_a_deadlock_unless_other_work_will_end_it(ask):
    gangs = [*half_started("x", ["a0", "a1"]), *half_started("y", ["a2", "a3"])]
    cause = ask([*in_blocks(a=4), *gangs], "why x -o json").json["causes"][0]
    assert (cause["code"], cause["rivals"]) == ("deadlock", ["nlp/y"])
    assert "deadlock" in ask([*in_blocks(a=4), *gangs], "queue").out
    assert "deadlock" not in ask([*in_blocks(a=5), *gangs, pod("a/other", "a4")], "why x").out


def test_a_rolling_update_that_waits_for_its_own_old_pod(ask):
    pods = [
        owned(f"a/web-{revision}-1", on, 1, {"pod-template-hash": revision}, "ReplicaSet", f"web-{revision}")
        for revision, on in (("old", "n"), ("new", None))
    ]
    out = " ".join(ask([node("n", 1), *pods], "why web-new-1").out.split())
    assert "its own old pod web-old-1" in out and "maxSurge: 0" in out and "once there is room" not in out


def test_a_gang_is_one_job_in_the_queue_and_is_judged_whole(ask):
    gang = [owned(f"nlp/w{n}", None, labels={"scheduling.x-k8s.io/pod-group": "g"}, owner=None) for n in range(2)]
    document = ask([node("n"), *gang], "queue -o json").json
    assert (len(document["waiting"]), [job["members"] for job in document["jobs"]]) == (2, [2])
    assert "1 job waits" in ask([node("n"), *gang], "queue").out
    assert ask([node("n"), *gang], "why w0 -o json").json["verdict"] == "never"
    for least, verdict in ((2, "fits"), (3, "unknown")):
        group = item("PodGroup", "g", "nlp", version="scheduling.x-k8s.io/v1alpha1", spec={"minMember": least})
        assert ask([*in_blocks(a=2), *gang, group], "why g -o json").json["verdict"] == verdict


def test_pods_that_a_quota_refuses_to_a_deployment_are_in_the_queue(ask):
    message = f"Error creating: exceeded quota: gpus, requested: requests.{GPU}=2, used: 4"
    refused = {"kind": "ReplicaSet", "name": "web-5d"}
    event = item("Event", "e", "a", involvedObject=refused, reason="FailedCreate", message=message)
    spec = {"replicas": 3, "template": template(2, {"pod-template-hash": "5d"})}
    for made, expected in ((1, [("web", "Deployment", 4)]), (3, [])):
        replica_set = item("ReplicaSet", "web-5d", "a", version="apps/v1", spec=spec, status={"replicas": made})
        jobs = ask([node("n"), event, replica_set], "queue -o json").json["jobs"]
        assert [(job["name"], job["kind"], job["gpus"]) for job in jobs] == expected


def test_priority_says_whom_it_would_preempt_and_job_who_could_preempt_it(ask):
    classes = [
        item("PriorityClass", "high", value=10),
        item("PriorityClass", "polite", value=10, preemptionPolicy="Never"),
    ]
    items = [node("n"), *classes, pod("a/small", "n", 2), pod("a/kept", "n", 2, priority=10), pod("a/big", "n", 4)]
    document = ask(items, "free 4 priority=high -o json").json
    assert (document["verdict"], [victim["name"] for victim in document["preempts"]]) == ("waits", ["big"])
    for words in ("4", "4 priority=polite", "7 priority=high"):
        assert ask(items, f"free {words} -o json").json["preempts"] == []
    assert "Did you mean high" in ask(items, "free priority=hihg").err
    assert [ask(items, f"job {it} -o json").json["could_be_preempted_by"] for it in ("big", "kept")] == [["high"], []]


async def test_a_watch_fires_for_the_whole_job_and_for_no_namesake(slack, timeline):
    bot, cluster = await timeline([*in_blocks(a=3), *half_started("train", [], waiting=2)])
    await bot.ask("watch job train")
    for change, messages in (
        (owned("bio/t", "a2"), 0),
        (owned("nlp/train-0", "a0"), 0),
        (owned("nlp/train-1", "a1"), 1),
    ):
        cluster.put(change)
        await bot.run(60)
        assert len(slack.direct("U1")) == messages


async def test_a_down_notice_counts_the_gpus_stranded_elsewhere(slack, timeline):
    bot, cluster = await timeline([*in_blocks(a=3), *half_started("train", ["a0", "a1", "a2"], waiting=0)])
    cluster.put(node("a0", ready="Unknown"))
    await bot.run(120)
    assert "running nlp/train. That leaves 16 more GPUs waiting on other nodes." in json.dumps(slack.parents()[0])
