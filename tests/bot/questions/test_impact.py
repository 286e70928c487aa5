"""What a drain would do, in the cases that the real control plane's seeded drains don't reach."""

import time

import pytest

from tests.support import slurm_records
from tests.support.objects import A100, GPU, H100, LONG_AGO, container, item, node, pod, quota


def owned(label, on, gpus, kind="ReplicaSet", owner=None, labels=None, **spec):
    name = owner or label.partition("/")[2]
    meta = {"ownerReferences": [{"kind": kind, "name": name, "controller": True}], "labels": labels or {"app": name}}
    return pod(label, on, gpus, meta=meta, **spec)


def budget(name, selector, allowed=0, **spec):
    status = {"disruptionsAllowed": allowed, "currentHealthy": 0, "desiredHealthy": 1}
    return item("PodDisruptionBudget", name, "a", spec={"selector": selector, **spec}, status=status)


def outcomes(ask, items, words="n1"):
    return {row["name"]: row["outcome"] for row in ask(items, f"impact {words} -o json").json["jobs"]}


def test_a_gang_counts_whole_and_replicas_do_not(ask):
    member = {"training.kubeflow.org/job-name": "gang"}
    items = [node("n1"), node("n2"), node("n3")]
    items += [owned(f"a/gang-{n}", n, 4, "PyTorchJob", "gang", member, user="otter") for n in ("n1", "n2")]
    items += [owned(f"a/api-{n}", n, 2, owner="api") for n in ("n1", "n2")]
    rows = {row["name"]: row for row in ask(items, "impact n1 -o json").json["jobs"]}
    assert (rows["gang"]["gpus"], rows["gang"]["gpus_elsewhere"], rows["api"]["gpus"]) == (8, 4, 2)
    assert "a/gang (otter)" in ask(items, "impact n1").out


def test_a_launcher_s_node_takes_its_gang(ask):
    member = {"training.kubeflow.org/job-name": "gang"}
    items = [node("n1"), node("cpu-1", {}, {}), owned("a/worker", "n1", 8, "MPIJob", "gang", member)]
    items.append(owned("a/launcher", "cpu-1", 0, "MPIJob", "gang", member))
    (row,) = ask(items, "impact cpu-1 -o json").json["jobs"]
    assert (row["gpus"], row["outcome"], row["moves_to"]) == (8, "moves", {"launcher": "n1"})


def test_a_race_is_named_only_where_there_is_one(ask):
    items = [node("n1"), node("n2", 4), owned("a/one", "n1", 4), owned("a/two", "n1", 4)]
    answer = ask(items, "impact n1 -o json").json
    assert answer["race"] and sorted(row["outcome"] for row in answer["jobs"]) == ["moves", "waits"]
    assert "one possible outcome" in ask(items, "impact n1").out
    assert not ask([*items, node("n3")], "impact n1 -o json").json["race"]


def test_patterns_host_lists_and_jobs_left_without_hardware(ask):
    wants_a100 = {"nodeSelector": {f"{GPU}.product": A100[f"{GPU}.product"]}}
    items = [node("n1", 4, A100), node("n2", 4, A100), node("m1", 8, H100), owned("a/runs", "n1", 4, **wants_a100)]
    items += [pod("a/waits", None, 4, **wants_a100), pod("a/hopeless", None, 64)]
    assert outcomes(ask, items) == {"runs": "moves"}
    for words in ("n*", "n[1-2]", "n1,n2", "n2 n1"):
        answer = ask(items, f"impact {words} -o json").json
        assert [job["name"] for job in answer["never_start"]] == ["waits"] and answer["jobs"][0]["outcome"] == "waits"
    assert ask(items, "impact n9").status == ask(items, "impact").status == 2


def test_a_higher_priority_preempts(ask):
    items = [node("n1"), node("n2"), owned("a/high", "n1", 8, priority=10), pod("b/low", "n2", 8)]
    (row,) = ask(items, "impact n1 -o json").json["jobs"]
    assert (row["outcome"], row["preempts"]) == ("moves", ["b/low"])


UNREADY = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}


@pytest.mark.parametrize(
    ("state", "budgets", "outcome"),
    [
        ({}, [budget("all", {})], "blocks"),
        ({}, [budget("none", None)], "moves"),
        ({"phase": "Pending"}, [budget("all", {})], "moves"),
        (UNREADY, [budget("all", {})], "blocks"),
        (UNREADY, [budget("all", {}, unhealthyPodEvictionPolicy="AlwaysAllow")], "moves"),
        ({}, [budget("one", {}, 5), budget("two", {}, 5)], "blocks"),
    ],
)
def test_budgets(ask, state, budgets, outcome):
    assert outcomes(ask, [node("n1"), node("n2"), owned("a/api", "n1", 1, **state), *budgets]) == {"api": outcome}


def test_what_is_no_plain_yes(ask):
    nodes = [node("n1"), node("n2")]
    assert outcomes(ask, [*nodes, owned("a/agent", "n1", 1, "DaemonSet")]) == {}
    template = {"spec": {"containers": [container(1)]}}
    batch = item("Job", "once", "a", spec={"backoffLimit": 1, "template": template}, status={"active": 1, "failed": 1})
    assert outcomes(ask, [*nodes, batch, owned("a/once", "n1", 1, "Job")]) == {"once": "lost"}

    seen = [*nodes, batch, budget("db", {"matchLabels": {"app": "db"}}, allowed=1)]
    api = owned("a/api", "n1", 8)
    assert ask([*seen, api], "impact n1 -o json").json["safe"]
    for items in (
        [*nodes, api],  # no Jobs and no budgets were saved
        [*seen, owned("a/db-0", "n1", 0, owner="db"), owned("a/db-1", "n1", 0, owner="db")],
        [*seen, owned("a/x", "n1", 1, "Workflow")],
        [*seen, owned("a/x", "n1", 1, volumes=[{"persistentVolumeClaim": {"claimName": "local"}}])],
        [*seen, owned("a/x", "n1", 1, tolerations=[{"operator": "Exists"}])],
        [*seen, owned("a/x", "n1", 1, "Job", "once", {"jobset.sigs.k8s.io/jobset-name": "set"})],
        [*seen, pod("a/stuck", "n1", meta={"deletionTimestamp": LONG_AGO})],
        [*seen, api, pod("b/ahead", None, 8, priority=9)],
        [*seen, api, quota("a", {f"requests.{GPU}": 4}, {f"requests.{GPU}": 8})],
        [node("n1", ready="Unknown"), *seen[1:], api],
    ):
        assert not ask(items, "impact n1 -o json").json["safe"], items[-1]


def test_a_gang_keeps_to_one_rack(ask):
    gang = [owned(f"a/w{n}", "n1", 4, "Job", "gang") for n in range(2)]
    for member in gang:
        member["metadata"]["annotations"] = {"kueue.x-k8s.io/podset-required-topology": "rack"}
    nodes = [node(f"n{n}", gpus, H100 | {"rack": rack}) for n, gpus, rack in [(1, 8, "a"), (2, 4, "b"), (3, 4, "c")]]
    assert outcomes(ask, [*nodes, *gang]) == {"gang": "waits"}
    (row,) = ask([*nodes, node("n4", 4, H100 | {"rack": "c"}), *gang], "impact n1 -o json").json["jobs"]
    assert sorted(row["moves_to"].values()) == ["n3", "n4"]


def test_a_slurm_node_is_empty_when_its_last_job_ends_with_gpus_or_not(slurm):
    soon, later = (slurm_records.wrapped(int(time.time()) + hours * 3600) for hours in (1, 5))
    nodes = [slurm_records.node("g1", 2, ["MIXED"]), slurm_records.node("g2", 2, ["MIXED"])]
    gang = slurm_records.job(1, "g[1-2]", 2, gres_detail=["gpu:a100:2(IDX:0-1)"] * 2, end_time=soon)
    alone = slurm("impact g1 -o json", nodes=nodes, jobs=[gang]).json
    assert [(it["outcome"], it["gpus"]) for it in alone["jobs"]] == [("finishes", 4)]
    without_gpus = slurm_records.job(2, "g1", 0, end_time=later)
    assert slurm("impact g1 -o json", nodes=nodes, jobs=[gang, without_gpus]).json["empty_at"] > alone["empty_at"]
    endless = slurm_records.job(2, "g1", 0, time_limit={"set": False, "infinite": True, "number": 0})
    assert slurm("impact g1 -o json", nodes=nodes, jobs=[gang, endless]).json["empty_at"] is None
