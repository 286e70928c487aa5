"""What keeps a job in a queue of Kueue, Volcano or KAI, and that each answer names it."""

import pytest

from tests.support.objects import GPU, H100, container, controller, item, node, pod, taint, workload
from tests.support.queues import KUEUE, free, kai_pod, kai_queue, outcome, volcano_gang, volcano_job, volcano_queue

NODES = [node("a", labels=H100 | {"kind": "h"}), node("b", labels=H100 | {"kind": "h"}), pod("sys/dns", "a", 0)]


def quotas(kind, name, gpus, version=KUEUE, used=0, limits=None, **spec):
    def flavors(**amounts):
        return [{"name": "spot", "resources": [{"name": GPU, **amounts}]}]

    spec |= {"namespaceSelector": {}, "resourceGroups": [{"flavors": flavors(nominalQuota=gpus, **(limits or {}))}]}
    return item(kind, name, version=version, spec=spec, status={"flavorsReservation": flavors(total=used)})


def kueue(*others, taints=(), gpus=8, **spec):
    flavor = {"nodeLabels": {"kind": "h"}, "nodeTaints": [*map(taint, taints)]}
    return [
        *NODES,
        item("ResourceFlavor", "spot", version=KUEUE, spec=flavor),
        item("LocalQueue", "q", "nlp", version=KUEUE, spec={"clusterQueue": "own"}),
        quotas("ClusterQueue", "own", gpus, **spec),
        *others,
    ]


def queued(gpus, **spec):
    return pod("nlp/p", None, gpus, None, None, meta={"labels": {"kueue.x-k8s.io/queue-name": "q"}}, **spec)


def test_a_flavor_s_taint_is_named(ask):
    waiting = workload("nlp/train", [(1, 1)], "untolerated taint {cheap yes NoSchedule <nil>} in flavor spot")
    waiting["spec"]["queueName"] = "q"
    items = kueue(waiting, taints=["cheap=yes"])
    said = "“spot” needs a toleration for cheap=yes"
    for document in (free(ask, items, queued(1)), ask(items, "why train -o json").json):
        assert outcome(document) == ("never", "no_flavor")
        assert said in document["causes"][0]["text"]
        assert "with a toleration for cheap=yes" in document["remedies"][0]["text"]
    assert said in ask(items, "queue -o json").json["waiting"][0]["explanation"]
    assert free(ask, items, queued(1, tolerations=[{"key": "cheap", "operator": "Exists"}]))["verdict"] == "fits"


def test_a_flavor_that_the_selector_rules_out_is_named(ask):
    document = free(ask, kueue(), queued(1, nodeSelector={"kind": "a"}))
    assert "“spot” doesn't match kind=a" in document["causes"][0]["text"]


@pytest.mark.parametrize(("version", "parent"), [("v1alpha1", "parent"), ("v1beta1", "parentName")])
@pytest.mark.parametrize(
    ("used", "limits", "asked", "verdict"),
    [(0, {}, 7, "fits"), (0, {}, 8, "never"), (2, {}, 7, "waits"), (0, {"borrowingLimit": 1}, 5, "never")],
)
def test_a_queue_borrows_through_the_tree_of_cohorts(ask, version, parent, used, limits, asked, verdict):
    cohort = quotas("Cohort", "lab", 2, f"kueue.x-k8s.io/{version}", limits=limits, **{parent: "all"})
    cousin = quotas("ClusterQueue", "other", 4, used=used, cohort="all")
    assert free(ask, kueue(cohort, cousin, gpus=1, cohort="lab"), queued(asked))["verdict"] == verdict


@pytest.mark.parametrize("queue", [volcano_queue(), volcano_queue(capability={GPU: 16})])
def test_a_gang_that_was_let_in_and_can_never_run_is_named(ask, queue):
    items = [*NODES, queue, *volcano_gang("huge", 1, 16, "Inqueue"), *volcano_gang("tiny", 1, 1, "Pending")]
    said = "Volcano has set 16 GPUs aside for nlp/huge"
    assert ask(items, "why tiny -o json").json["verdict"] == "waits"
    assert ask(items, "why huge -o json").json["verdict"] == "never"
    assert outcome(free(ask, items, volcano_job("new", 1, 1))) == ("waits", "set_aside")
    for text in (ask(items, "why tiny").out, free(ask, items, volcano_job("new", 1, 1), "text")):
        assert said in " ".join(text.split())
        assert "nlp/huge can never start" in text
    assert any(said in row["explanation"] for row in ask(items, "queue -o json").json["waiting"])


def test_what_is_set_aside_counts_against_the_queue_s_cap(ask):
    items = [*NODES, volcano_queue(capability={GPU: 16}), *volcano_gang("huge", 1, 12, "Inqueue")]
    assert [(row["used"], row["headroom"]) for row in ask(items, "quota -o json").json["quotas"]] == [(12, 4)]
    assert [outcome(free(ask, items, volcano_job("new", 1, n)))[1] for n in (4, 5)] == ["other_scheduler", "set_aside"]


def test_a_gang_of_another_queue_blocks_only_once_the_cluster_is_overcommitted(ask):
    items = [*NODES, volcano_queue(), volcano_queue("other"), *volcano_gang("huge", 1, 16, "Inqueue", "other")]
    assert [outcome(free(ask, items, volcano_job("new", 1, n)))[1] for n in (3, 4)] == ["other_scheduler", "set_aside"]


def test_another_queue_s_guarantee_leaves_a_fit_in_doubt(ask):
    items = [*NODES, volcano_queue(), volcano_queue("other", guarantee={"resource": {GPU: 12}})]
    assert [free(ask, items, volcano_job("new", 1, n))["verdict"] for n in (4, 5)] == ["fits", "unknown"]


def deployment(gpus):
    template = {"spec": {"schedulerName": "kai-scheduler", "containers": [container(gpus)]}}
    meta = {"labels": {"kai.scheduler/queue": "team"}}
    return controller("Deployment", "serve", "nlp", meta=meta, template=template)


@pytest.mark.parametrize(
    ("job", "verdict"),
    [
        (kai_pod(2, priorityClassName="build"), "waits"),
        (kai_pod(1, priorityClassName="build"), "fits"),
        (kai_pod(5, priorityClassName="build"), "never"),
        (kai_pod(2, {"priorityClassName": "inference"}), "waits"),
        (kai_pod(2, {"kai.scheduler/preemptibility": "non-preemptible"}), "waits"),
        (kai_pod(2, {"kai.scheduler/preemptibility": "preemptible"}, priorityClassName="build"), "fits"),
        (kai_pod(2, priorityClassName="our-own"), "unknown"),
        (kai_pod(8), "fits"),
        (deployment(2), "waits"),
    ],
)
@pytest.mark.parametrize("holder", ["team", "department"])
def test_kai_keeps_work_that_can_t_be_preempted_within_the_quota(ask, holder, job, verdict):
    share = {"team": {}, "department": {}, holder: {"quota": 4, "for_good": 3}}
    queues = [
        kai_queue("team", parentQueue="department", **share["team"]),
        kai_queue("department", **share["department"]),
    ]
    assert free(ask, [*NODES, *queues], job)["verdict"] == verdict


@pytest.mark.parametrize("words", ["quota", "quota team"])
def test_quota_shows_kai_s_quota(ask, words):
    (row,) = ask([*NODES, kai_queue("team", 4, for_good=3)], f"{words} -o json").json["quotas"]
    assert (row["name"], row["limit"], row["used"]) == ("non-preemptible quota of KAI queue team", 4, 3)


@pytest.mark.parametrize("has_its_group", [False, True])
def test_a_pod_over_kai_s_quota_is_told_of_a_preemptible_priority(ask, has_its_group):
    status = {"schedulingConditions": [{"reasons": [{"reason": "NonPreemptibleOverQuota"}]}]}
    spec = {"minMember": 1, "queue": "team", "priorityClassName": "build"}
    group = item("PodGroup", "pg-p", "nlp", version="scheduling.run.ai/v2alpha2", spec=spec, status=status)
    waiting = kai_pod(2, annotations={"pod-group-name": "pg-p"} if has_its_group else {}, priorityClassName="build")
    items = [*NODES, kai_queue("team", 4, for_good=3), waiting, *([group] if has_its_group else [])]
    for document in (ask(items, "why p -o json").json, free(ask, items, kai_pod(2, priorityClassName="build"))):
        assert document["verdict"] == "waits"
        assert "over_quota" in [cause["code"] for cause in document["causes"]]
        assert "with the preemptible priority class train" in document["remedies"][0]["text"]
    assert "non-preemptible quota" in ask(items, "queue -o json").json["waiting"][0]["explanation"]


def test_a_job_that_its_queue_holds_back_is_not_forecast_to_start_at_once(ask):
    volcano = [volcano_queue(), *volcano_gang("huge", 1, 16, "Inqueue"), *volcano_gang("p", 1, 1, "Pending")]
    kai = [kai_queue("team", 4, for_good=3), kai_pod(2, priorityClassName="build")]
    for items in (volcano, kai):
        (forecast,) = ask([*NODES, *items], "why p -o json").json["forecasts"]
        assert forecast["likely"] is None
