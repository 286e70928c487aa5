"""What users are told of Kueue's refusals, and the cases that the record of real Kueue lacks."""

import json
from pathlib import Path

import pytest
import yaml

from bot.model import clock
from tests.support.objects import A100, GPU, H100, container, controller, item, node, pod, stamp, workload
from tests.support.queues import KUEUE, free, outcome

PREFIX = "kueue.x-k8s.io/"
RACKS = {"levels": [{"nodeLabel": "block"}, {"nodeLabel": "rack"}]}
IN_ONE_RACK = {f"{PREFIX}podset-required-topology": "rack"}


def kueue(kind, name, namespace=None, **fields):
    return item(kind, name, namespace, version=KUEUE, **fields)


def queue(name="q", gpus=8, used=0, flavors=("f",), pending=0, **spec):
    def each(key, amount):
        return [{"name": flavor, "resources": [{"name": GPU, key: amount}]} for flavor in flavors]

    spec = {"namespaceSelector": {}, "resourceGroups": [{"flavors": each("nominalQuota", gpus)}], **spec}
    status = {"flavorsReservation": each("total", used), "pendingWorkloads": pending}
    local = kueue("LocalQueue", name, "nlp", spec={"clusterQueue": name})
    return [kueue("ClusterQueue", name, spec=spec, status=status), local]


def flavor(name="f", **spec):
    return kueue("ResourceFlavor", name, spec=spec)


def job(gpus=1, pods=1, cpu=None, annotations=None, labels=None):
    template = {"metadata": {"annotations": annotations or {}}, "spec": {"containers": [container(gpus, cpu)]}}
    meta = {"labels": {f"{PREFIX}queue-name": "q", **(labels or {})}}
    return controller("Job", "new", "nlp", meta=meta, parallelism=pods, template=template)


def waiting(name, gpus, to="q", **message):
    found = workload(f"nlp/{name}", [(1, gpus)], **message)
    return found | {"spec": found["spec"] | {"queueName": to}}


def admitted(name, gpus, cpu=None, to="q", hours=None):
    spec = {"podSets": [{"template": {"spec": {"containers": [container(gpus, cpu)]}}}]}
    admission = {"clusterQueue": to, "podSetAssignments": [{"flavors": {GPU: "f"}, "resourceUsage": {GPU: gpus}}]}
    limit = {"status": {"startTime": stamp(clock.now())}, "activeDeadlineSeconds": hours * 3600} if hours else {}
    status = {"admission": admission, "conditions": [{"type": "Admitted", "status": "True"}]}
    owner = {"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": name}]}
    return [
        kueue("Workload", f"pod-{name}", "nlp", meta=owner, spec=spec, status=status),
        pod(f"nlp/{name}", "n", gpus, **limit),
    ]


PLAIN = [node("n"), flavor()]
PLACING = [flavor(topologyName="racks"), kueue("Topology", "racks", spec=RACKS)]
HIGH = kueue("WorkloadPriorityClass", "high", value=10)
URGENT = job(4, labels={f"{PREFIX}priority-class": "high"})
FOR_GOLD = queue(namespaceSelector={"matchLabels": {"tier": "gold"}})
RACK_1 = {block: node(block, labels=H100 | {"block": block, "rack": "1"}) for block in "ab"}


@pytest.mark.parametrize(
    ("items", "manifest", "said"),
    [
        ([*PLAIN, *queue("other")], job(), "Kueue queue nlp/q doesn't exist"),
        ([*PLAIN, *queue()], job(cpu=1), "asks for cpu, and the queue nlp/q has no quota for that"),
        ([*PLAIN, *FOR_GOLD, item("Namespace", "nlp")], job(), "is closed to its namespace"),
        ([*PLAIN, *queue(), HIGH], job(labels={f"{PREFIX}priority-class": "hihg"}), "no WorkloadPriorityClass hihg"),
        ([*PLAIN, *queue()], job(annotations=IN_ONE_RACK), "(a topology), which the queue"),
        (
            [RACK_1["a"], *PLACING, *queue()],
            job(annotations={f"{PREFIX}podset-preferred-topology": "row"}),
            "can't group its nodes by row",
        ),
        (
            [node("n", labels=H100 | {"block": "a", "rack": "1"}, taints=[GPU]), *PLACING, *queue()],
            job(),
            "needs a toleration for nvidia.com/gpu",
        ),
    ],
)
def test_a_refusal_names_its_cause(ask, items, manifest, said):
    answer = free(ask, items, manifest)
    assert answer["verdict"] == "never" and said in answer["causes"][0]["text"]


@pytest.mark.parametrize(
    ("items", "manifest"),
    [
        ([*PLAIN, *FOR_GOLD], job()),
        ([*PLAIN, *queue()], URGENT),
        ([*PLAIN, *queue(admissionChecks=["provision"])], job()),
        ([*PLAIN, *queue(queueingStrategy="StrictFIFO", pending=1)], job()),
        ([RACK_1["a"], PLACING[0], *queue()], job()),
    ],
    ids=["namespace", "priority class", "checks", "line", "topology"],
)
def test_what_we_cannot_see_is_no_yes(ask, items, manifest):
    assert free(ask, items, manifest)["verdict"] == "unknown"


def test_a_resource_that_kueue_was_seen_not_to_count_needs_no_quota(ask):
    assert free(ask, [*PLAIN, *queue(used=1), *admitted("old", 1, cpu=1)], job(cpu=1))["verdict"] == "fits"


def test_only_a_higher_priority_passes_the_head_of_a_strict_queue(ask):
    items = [*PLAIN, *queue(used=2, pending=1, queueingStrategy="StrictFIFO"), waiting("big", 8), HIGH]
    assert outcome(free(ask, items, job())) == ("waits", "behind_in_queue")
    assert "keeps strict order, and nlp/big goes first" in free(ask, items, job(), "text")
    assert free(ask, items, URGENT)["verdict"] == "fits"


@pytest.mark.parametrize(("reclaims", "verdict"), [("Never", "waits"), ("Any", "fits")])
def test_the_head_of_a_strict_queue_keeps_its_quota_from_borrowers(ask, reclaims, verdict):
    policies = {"queueingStrategy": "StrictFIFO", "preemption": {"reclaimWithinCohort": reclaims}}
    lender = queue("lender", used=2, pending=1, cohortName="all", **policies)
    items = [*PLAIN, *lender, *queue(gpus=0, cohortName="all"), waiting("big", 8, "lender")]
    assert free(ask, items, job())["verdict"] == verdict


def test_it_names_whom_kueue_would_preempt(ask):
    own = queue(gpus=4, used=4, preemption={"withinClusterQueue": "LowerPriority"})
    items = [*PLAIN, *own, *admitted("old", 4), HIGH]
    assert "by preempting (stopping) nlp/old" in free(ask, items, URGENT, "text")
    assert free(ask, items, job(4))["preempts"] == []


def test_racks_of_one_name_in_two_blocks_are_two_racks(ask):
    items = [*RACK_1.values(), *PLACING, *queue(gpus=16)]
    assert free(ask, items, job(8, 2, annotations=IN_ONE_RACK))["verdict"] == "never"
    assert free(ask, items, job(4, 2, annotations=IN_ONE_RACK))["verdict"] == "fits"


def test_a_full_flavor_is_no_never_where_its_nodes_look_like_others(ask):
    nodes = [node(name, labels=A100 | {"pool": name}) for name in ("a", "b", "c")]
    items = [*nodes, flavor(nodeLabels={"pool": "c"}), *queue(used=8), pod("nlp/old", "c", 8)]
    assert free(ask, items, job())["verdict"] == "waits"


@pytest.mark.parametrize(
    "queues",
    [
        [*queue(used=2, pending=1, queueingStrategy="StrictFIFO"), waiting("big", 8)],
        [*queue(gpus=0, cohortName="all"), *queue("lender", used=8, cohortName="all")],
    ],
    ids=["its turn", "its cohort"],
)
def test_free_hardware_is_no_promise_of_a_start(ask, queues):
    said = free(ask, [*PLAIN, *queues], job(), "text")
    assert said.startswith("❌") and "should start" not in said


@pytest.mark.parametrize(("quota", "verdict"), [(8, "waits"), (4, "never")])
def test_too_large_for_the_last_flavor_tried_is_not_too_large_for_all(ask, quota, verdict):
    flavors = [*PLACING, flavor("g", topologyName="racks", nodeLabels={"block": "b"})]
    refused = waiting("big", 8, message="insufficient quota in flavor g, request (8) > maximum capacity (4)")
    own, local = queue(gpus=quota, flavors="fg")
    own["spec"]["resourceGroups"][0]["flavors"][1]["resources"][0]["nominalQuota"] = 4
    items = [RACK_1["a"], pod("other/p", "a", 1), *flavors, own, local, refused]
    assert ask(items, "why big -o json").json["verdict"] == verdict


DISK = "ephemeral-storage"
REFUSED = waiting("other", 1, message=f"couldn't assign flavors: resource {DISK} unavailable in ClusterQueue")
FOR_DISK = {"flavors": [{"name": "f", "resources": [{"name": DISK, "nominalQuota": "9Gi"}]}]}


@pytest.mark.parametrize(
    ("signs", "verdict"),
    [([], "unknown"), ([REFUSED], "never"), (queue("other", resourceGroups=[FOR_DISK]), "never")],
    ids=["no sign", "it refused another", "another queue has quota"],
)
def test_kueue_may_be_set_to_ignore_a_resource(ask, signs, verdict):
    answer = free(ask, [node("n", {GPU: 8, DISK: "9Gi"}), flavor(), *queue(), *signs], job({GPU: 1, DISK: "1Gi"}))
    assert answer["verdict"] == verdict and f"no quota for {DISK if verdict == 'unknown' else 'that'}" in str(answer)


@pytest.mark.parametrize("flavors", [[flavor()], PLACING], ids=["the scheduler places", "Kueue places"])
def test_a_host_port_needs_no_quota_but_a_node_for_each_pod(ask, flavors):
    for pods, verdict in ((2, "fits"), (3, "never")):
        manifest = job(1, pods)
        manifest["spec"]["template"]["spec"]["containers"][0]["ports"] = [{"containerPort": 22, "hostPort": 22}]
        assert free(ask, [*RACK_1.values(), *flavors, *queue()], manifest)["verdict"] == verdict


@pytest.mark.parametrize("is_submitted", [False, True])
@pytest.mark.parametrize(("asked", "hours", "said"), [(2, 5, "about 2 h"), (4, 5, "about 5 h"), (4, None, "")])
@pytest.mark.parametrize("holder", ["q", "lender"])
def test_it_starts_when_time_limits_have_freed_its_quota(ask, holder, asked, hours, said, is_submitted):
    queues = queue(holder, gpus=4, used=4, cohortName="all" if holder == "lender" else "")
    queues += queue(gpus=0, cohortName="all") if holder == "lender" else []
    items = [*PLAIN, *queues, *admitted("short", 2, to=holder, hours=2), *admitted("long", 2, to=holder, hours=hours)]
    Path("job.json").write_text(json.dumps(job(asked)))
    if is_submitted:
        answer = ask([*items, waiting("next", asked, message="insufficient unused quota")], "when next").out
    else:
        answer = ask(items, "when -f job.json").out
    headline = answer.splitlines()[0]
    assert said in headline and ("should start" in headline) == bool(said)


@pytest.mark.parametrize(("used", "verdict", "at_once"), [(1, "fits", 3), (4, "waits", 1)])
def test_a_sweep_s_snippet_asks_its_queue_for_no_more_than_it_lets_in(ask, used, verdict, at_once):
    amounts = [{"name": name, "nominalQuota": most} for name, most in {GPU: 4, "cpu": 99, "memory": "1Ti"}.items()]
    queues = queue("default", used=used, resourceGroups=[{"flavors": [{"name": "f", "resources": amounts}]}])
    items = [node("n", labels=H100 | {"pool": "f"}), flavor(nodeLabels={"pool": "f"}), *queues]
    answer = ask([*items, *admitted("old", used, to="default", hours=2)], "snippet tasks=50 ns=nlp -o json").json
    manifest = yaml.safe_load(answer["snippet"])
    assert (answer["verdict"], manifest["spec"]["parallelism"]) == (verdict, at_once)
    assert manifest["metadata"]["labels"] == {f"{PREFIX}queue-name": "default"}
    assert manifest["spec"]["template"]["spec"]["nodeSelector"]["pool"] == "f"
