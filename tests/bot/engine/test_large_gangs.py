"""Ordinary large jobs on clusters that have just enough room, and rules on the labels that controllers add."""

import json
import random
from collections import Counter

import pytest

from bot.config import Config
from bot.engine import judge
from bot.engine.placement.orders import try_every_order
from bot.engine.survey import survey_roles
from bot.sources.job_files import read_job_file
from tests.support.gangs import (
    GROUP_KEY,
    HOST,
    JOB_KEY,
    REQUIRED,
    any_with,
    apart,
    job_set,
    leader_worker_set,
    mpi_job,
    near,
    ray_cluster,
    spread,
    term,
    with_the_same,
)
from tests.support.objects import H100, container, item, node, pod, snapshot

OWN = {"training.kubeflow.org/job-name": "train"}
PLAIN = node("plain", {}, {HOST: "plain", "block": "b0"}, cpu=8)


def template(gpus, cpu=1, **spec):
    return {"spec": {"containers": [container(gpus, cpu, 1)], **spec}}


def nodes(number, per_block=10_000):
    """No two have quite the same memory, as in a real cluster."""
    labels = [H100 | {HOST: f"n{n}", "block": f"b{n // per_block}"} for n in range(number)]
    return [node(it[HOST], 8, it, cpu=96, gib=500 + n) for n, it in enumerate(labels)]


def verdict(items, workload):
    cluster = snapshot(items)
    job = read_job_file("job", json.dumps(workload).encode(), Config(), None, None)
    judgement = judge(cluster, job.submitted_to(cluster, "nlp"))
    if judgement.verdict == "fits":
        assert judgement.placement.members == job.members
    return judgement.verdict


@pytest.mark.parametrize("workers", [2, pytest.param(512, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("cpu", "rules", "others"),
    [
        (90, {}, []),
        (96, {}, [PLAIN]),
        (90, {"affinity": apart(HOST, **OWN)}, [PLAIN]),
        (90, {"affinity": near("block", **OWN)}, []),
        (90, {"topologySpreadConstraints": [spread(HOST, **OWN)]}, []),
    ],
)
def test_a_launcher_and_workers_of_whole_nodes(workers, cpu, rules, others):
    job = mpi_job("nlp", template(0, 4, **rules), workers, template(8, cpu, **rules))
    assert verdict([*nodes(workers), *others], job) == "fits"
    assert verdict([*nodes(workers - 1), *others], job) == "never"


@pytest.mark.parametrize("size", [1, pytest.param(256, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("large", "small"), [((8, 80), (1, 4)), ((4, 40), (4, 8)), ((4, 40), (2, 20))])
def test_a_ray_head_and_two_groups_that_take_every_gpu(size, large, small):
    groups = [(size * 8 // gpus, template(gpus, cpu)) for gpus, cpu in (large, small)]
    job = ray_cluster("nlp", template(0, 8), *groups)
    assert verdict(nodes(2 * size), job) == "fits"
    assert verdict(nodes(2 * size - 1), job) == "never"


@pytest.mark.slow
def test_the_bounds_on_crowding_agree_with_trying_every_order():
    dice, seen = random.Random(0), Counter()
    for _ in range(300):
        cluster = snapshot([node(f"n{n}", dice.choice([4, 8, 8]), cpu=dice.choice([12, 16])) for n in range(3)])
        groups = [(dice.randint(1, 3), template(dice.choice([1, 2, 4, 4, 8]), dice.choice([2, 4, 7]))) for _ in "ab"]
        workload = ray_cluster("nlp", template(0, dice.choice([1, 2, 6])), *groups)
        job = read_job_file("job", json.dumps(workload).encode(), Config(), None, None)
        tried = try_every_order(cluster, job, [survey.offers for survey in survey_roles(cluster, job)])
        expected = "never" if tried.is_hopeless else "fits" if tried.is_sure else "unknown"
        assert judge(cluster, job).verdict == expected, workload
        seen[expected] += 1
    assert len(seen) == 3, seen


def test_pods_that_come_first_may_take_the_place_of_those_after_them():
    small_first = ray_cluster("nlp", template(0), (8, template(1)), (1, template(8)))
    assert verdict(nodes(2), small_first) == "unknown"
    whole_nodes = (2, template(8, 96))
    assert verdict([*nodes(2), PLAIN], ray_cluster("nlp", template(0), whole_nodes)) == "unknown"
    pinned = template(0, nodeSelector={HOST: "plain"})
    assert verdict([*nodes(2), PLAIN], ray_cluster("nlp", pinned, whole_nodes)) == "fits"


@pytest.mark.parametrize(
    "job",
    [
        job_set("nlp", 12, 4, template(8), exclusive="block"),
        leader_worker_set("nlp", 12, 4, template(8, 2), template(8), exclusive="block"),
    ],
)
def test_each_group_takes_a_domain_to_itself(job):
    assert verdict(nodes(48, per_block=4), job) == "fits"
    assert verdict(nodes(88, per_block=8), job) == "never"
    assert verdict(nodes(49, per_block=4), job) == "unknown"  # a leader may land in the block of one node
    held = pod("nlp/old", "n0", 0, meta={"labels": {JOB_KEY: "old", GROUP_KEY: "old"}})
    assert verdict([*nodes(48, per_block=4), held], job) == "waits"


def test_a_running_exclusive_job_set_keeps_a_plain_one_out():
    others = any_with(JOB_KEY, "block", namespaceSelector={}, mismatchLabelKeys=[JOB_KEY])
    others["labelSelector"]["matchLabels"] = {"jobset.sigs.k8s.io/priority": "0"}
    leader = pod("a/old", "n0", meta={"labels": {JOB_KEY: "old"}}, affinity={"podAntiAffinity": {REQUIRED: [others]}})
    assert verdict([*nodes(2), leader], job_set("nlp", 2, 1, template(1))) == "waits"


def test_pods_that_a_running_pod_draws_need_not_stay_in_one_domain():
    rules = {"affinity": near("block", **OWN)}
    running = [pod(f"nlp/old-{n}", f"n{n}", 0, meta={"labels": OWN}) for n in range(2)]
    job = mpi_job("nlp", template(0, **rules), 2, template(8, **rules))
    assert verdict([*nodes(2, per_block=1), *running], job) == "fits"


def test_a_rule_holds_within_each_job_of_a_job_set():
    affinity = {"podAntiAffinity": {REQUIRED: [with_the_same("job-name", HOST)]}}
    assert verdict(nodes(2), job_set("nlp", 3, 2, template(1, affinity=affinity))) == "fits"
    assert verdict(nodes(2), job_set("nlp", 2, 3, template(1, affinity=affinity))) == "never"


@pytest.mark.parametrize(("tier", "expected"), [("shared", "waits"), ("own", "fits"), (None, "unknown")])
def test_namespaces_are_selected_by_their_labels(tier, expected):
    rule = term(HOST, app="db") | {"namespaceSelector": {"matchLabels": {"tier": "shared"}}}
    job = job_set("nlp", 1, 1, template(1, affinity={"podAntiAffinity": {REQUIRED: [rule]}}))
    namespaces = [item("Namespace", "nlp"), item("Namespace", "a", meta={"labels": {"tier": tier}})] if tier else []
    assert verdict([*nodes(1), *namespaces, pod("a/db", "n0", meta={"labels": {"app": "db"}})], job) == expected


def test_a_selector_that_only_excludes_namespaces_is_no_yes():
    others = {"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["shared"]}]}
    affinity = {"podAntiAffinity": {REQUIRED: [term(HOST, app="db") | {"namespaceSelector": others}]}}
    assert (
        verdict([*nodes(1), item("Namespace", "nlp")], job_set("nlp", 1, 1, template(1, affinity=affinity)))
        == "unknown"
    )


def test_a_label_whose_value_we_cannot_foresee_is_no_yes():
    affinity = apart(HOST, **{"jobset.sigs.k8s.io/global-replicas": "1"})
    assert verdict(nodes(1), job_set("nlp", 1, 2, template(1, affinity=affinity))) == "unknown"
