"""What a drain would do, in the cases that the real control plane's seeded drains don't reach."""

import random
import time
from functools import cache

import pytest
from msgspec.structs import replace

from bot.engine import copies, judge
from bot.model.allowance import Allowance
from bot.model.grouping import Jobs
from bot.model.node_groups import NodeGroup
from bot.what_if import drain, left_without_hardware
from bot.what_if.preemption import preemption_for
from bot.what_if.shortlists import Shortlist
from tests.support import slurm_records
from tests.support.gangs import HOST, apart
from tests.support.objects import A100, GPU, H100, LONG_AGO, container, item, node, pod, quota, snapshot, stamp


def owned(label, on, gpus, kind="ReplicaSet", owner=None, labels=None, **spec):
    name = owner or label.partition("/")[2]
    meta = {"ownerReferences": [{"kind": kind, "name": name, "controller": True}], "labels": labels or {"app": name}}
    return pod(label, on, gpus, meta=meta, **spec)


def budget(name, selector, allowed=0, **spec):
    status = {"disruptionsAllowed": allowed, "currentHealthy": 0, "desiredHealthy": 1}
    return item("PodDisruptionBudget", name, "a", spec={"selector": selector, **spec}, status=status)


def outcomes(ask, items, words="n1"):
    return {row["name"]: row["outcome"] for row in ask(items, f"impact {words} -o json").json["jobs"]}


def fates(ask, items, words="n1"):
    return {row["name"]: (row["outcome"], row["race"]) for row in ask(items, f"impact {words} -o json").json["jobs"]}


def batch_job(name, team="a", **spec):
    return item("Job", name, team, spec={"template": {"spec": {"containers": [container(1)]}}, **spec})


SEEN = [batch_job("other"), budget("other", None)]  # so that no kind of object is missing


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
    assert answer["race"] and [(row["outcome"], row["race"]) for row in answer["jobs"]] == [("waits", True)] * 2
    assert "2 jobs stop and may have to wait" in ask(items, "impact n1").out
    assert not ask([*items, node("n3")], "impact n1 -o json").json["race"]


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize("pools", ["xyy", "xxy"])
def test_a_job_is_stranded_by_the_loss_of_the_only_node_that_it_selects_among_nodes_alike(ask, pools, place):
    items = [node(f"n{(place + n) % 3}", 8, H100 | {"pool": pool}) for n, pool in enumerate(pools)]
    items.append(pod("a/waits", None, 4, nodeSelector={"pool": "x"}))
    stranded = [job["name"] for job in ask(items, f"impact n{place} -o json").json["never_start"]]
    assert stranded == (["waits"] if pools == "xyy" else [])


def test_patterns_host_lists_and_jobs_left_without_hardware(ask):
    wants_a100 = {"nodeSelector": {f"{GPU}.product": A100[f"{GPU}.product"]}}
    items = [node("n1", 4, A100), node("n2", 4, A100), node("m1", 8, H100), owned("a/runs", "n1", 4, **wants_a100)]
    assert outcomes(ask, items) == {"runs": "moves"}
    items += [pod("a/waits", None, 4, **wants_a100), pod("a/hopeless", None, 64)]
    assert fates(ask, items) == {"runs": ("waits", True)}  # the waiting pod may take n2
    for words in ("n*", "n[1-2]", "n1,n2", "n2 n1"):
        answer = ask(items, f"impact {words} -o json").json
        assert [job["name"] for job in answer["never_start"]] == ["waits"] and answer["jobs"][0]["outcome"] == "waits"
    assert ask(items, "impact n9").status == ask(items, "impact").status == 2


@pytest.mark.parametrize(
    ("victim", "more", "outcome"),
    [
        (pod("b/low", "n2", 4), [], "lost"),
        (owned("b/low", "n2", 4), [], "waits"),
        (owned("b/low", "n2", 4), [node("n3", 4)], "moves"),
        (owned("b/low", "n2", 4, "Job"), [node("n3", 4), batch_job("low", "b", backoffLimit=0)], "lost"),
    ],
)
def test_the_victim_of_a_preemption_is_among_the_jobs(ask, victim, more, outcome):
    items = [node("n1"), node("n2"), owned("a/high", "n1", 8, priority=10), victim, *more, *SEEN]
    answer = ask(items, "impact n1 -o json").json
    rows = {row["name"]: (row["outcome"], row["gpus"], row["preempts"], row["preempted_by"]) for row in answer["jobs"]}
    assert rows == {"high": ("moves", 8, ["b/low"], []), "low": (outcome, 4, [], ["a/high"])}
    assert not answer["safe"] and not answer["race"]
    assert "2 jobs with 12 GPUs" in ask(items, "impact n1 -v").out


def test_pods_alike_preempt_the_least_harmful_first_and_may_return_to_a_node():
    items = [node("n0"), *(owned(f"a/high-{n}", "n0", 2, owner="high", priority=10) for n in range(4))]
    for name, priorities in {"n1": (4, 5), "n2": (1, 3), "n3": (3, 9), "n4": (2, 9)}.items():
        items += [node(name, 4), *(pod(f"b/{name}-{it}", name, 2, priority=it) for it in priorities)]
    (high,) = [fate for fate in drain(snapshot(items), {"n0"}).fates if fate.preempts]
    assert [victim.name for victim in high.preempts] == ["n2-1", "n4-2", "n2-3", "n3-3"]


def test_a_victim_preempts_in_its_turn_and_a_pod_without_gpus_may_start_it_all(ask):
    items = [node(name, cpu=8) for name in ("n1", "n2", "n3")]
    items += [owned("a/dns", "n1", 0, cpu=6, priority=9, nodeSelector={"dns": "yes"})]
    items += [owned("a/mid", "n2", 8, cpu=6, priority=5), owned("a/low", "n3", 8, cpu=6)]
    items[1]["metadata"]["labels"]["dns"] = "yes"
    assert outcomes(ask, items) == {"mid": "moves", "low": "waits"}


@pytest.mark.parametrize(
    ("plain", "other_node", "fate"),
    [
        ({"cpu": 6}, {}, ("waits", True)),
        ({"gib": 250}, {}, ("waits", True)),
        ({}, {"slots": 2}, ("waits", True)),
        ({"cpu": 4}, {}, ("moves", False)),
        ({"cpu": 6, "nodeSelector": {"pool": "cpu"}}, {}, ("moves", False)),
        ({"cpu": 6, "kind": "DaemonSet"}, {}, ("moves", False)),
    ],
)
def test_displaced_pods_without_gpus_take_room_too(ask, plain, other_node, fate):
    items = [node("n1", gib=1024), node("n2", cpu=16, **other_node), owned("a/train", "n1", 8, cpu=8, gib=64), *SEEN]
    items += [owned(f"a/web-{n}", "n1", 0, owner="web", **plain) for n in range(2)]
    assert fates(ask, items) == {"train": fate}
    assert ask(items, "impact n1 -o json").json["safe"] == (fate[0] == "moves")


def test_a_taint_keeps_pods_without_gpus_out_of_the_race_and_their_anti_affinity_does_not(ask):
    train = owned("a/train", "n1", 8, cpu=8, tolerations=[{"key": GPU, "operator": "Exists"}])
    tainted = node("n2", cpu=16, taints=[f"{GPU}=present"])
    assert outcomes(ask, [node("n1"), tainted, train, owned("a/web", "n1", 0, cpu=12)]) == {"train": "moves"}
    shy = owned("a/web", "n1", 0, affinity=apart(HOST, app="train"))
    assert fates(ask, [node("n1"), node("n2", 8, H100 | {HOST: "n2"}), train, shy]) == {"train": ("waits", True)}


def test_ordinary_drains_are_no_race(ask):
    plain = [owned(f"a/web-{n}", "n1", 0, owner="web") for n in range(25)]
    for sizes, free in [([4, 1, 1, 1, 1], [8]), ([1] * 8, [5, 3]), ([4, 4], [4, 4]), ([4, 2, 2], [8, 1])]:
        items = [node("n1"), *(node(f"m{n}", gpus) for n, gpus in enumerate(free)), *plain, *SEEN]
        items += [owned(f"a/job{n}", "n1", gpus, cpu=2 * gpus) for n, gpus in enumerate(sizes)]
        assert ask(items, "impact n1 -o json").json["safe"], (sizes, free)


def test_a_drain_of_several_nodes_is_a_race_only_once_room_is_short(ask):
    """Their GPUs, CPUs and memory run out together, and that is one shortage."""
    items = [node(f"n{n}", cpu=128, gib=1024) for n in range(4)]
    items += [owned(f"a/job{n}", f"n{n // 4}", 2, cpu=28, gib=240) for n in range(16)]
    items += [owned(f"a/web-{n}", f"n{n // 5}", 0, owner="web") for n in range(20)]
    for spare_nodes, fate in [(5, ("moves", False)), (3, ("waits", True))]:
        spare = [node(f"m{n}", cpu=128, gib=1024) for n in range(spare_nodes)]
        assert set(fates(ask, [*items, *spare], "n[0-3]").values()) == {fate}


def starters_in_every_order(sizes, rooms):
    """The pods that find room whichever comes next, and whichever node it takes."""

    @cache
    def may_be_left_out(waiting, rooms):
        left_out = set()
        for it in waiting:
            after = [(gpus - sizes[it][0], cpu - sizes[it][1]) for gpus, cpu in rooms]
            fitting = [n for n, room in enumerate(after) if min(room) >= 0]
            left_out |= set() if fitting else {it}
            for n in fitting:
                left_out |= may_be_left_out(waiting - {it}, (*rooms[:n], after[n], *rooms[n + 1 :]))
        return left_out

    return set(range(len(sizes))) - may_be_left_out(frozenset(range(len(sizes))), tuple(rooms))


@pytest.mark.slow
def test_what_moves_does_so_in_every_order():
    dice, said, true = random.Random(0), 0, 0
    for _ in range(400):
        sizes = [(dice.choice([0, 0, 1, 2, 4, 6]), dice.choice([1, 2, 4, 10])) for _ in range(dice.randint(2, 6))]
        rooms = [(dice.choice([2, 4, 8]), dice.choice([8, 16, 32])) for _ in range(dice.randint(1, 3))]
        items = [node("n1", 64), *(node(f"m{n}", gpus, cpu=cpu) for n, (gpus, cpu) in enumerate(rooms))]
        items += [owned(f"a/{n}", "n1", gpus, cpu=cpu) for n, (gpus, cpu) in enumerate(sizes)]
        moving = {int(it.job.name) for it in drain(snapshot(items), {"n1"}).fates if it.outcome == "moves"}
        sure = {n for n in starters_in_every_order(sizes, rooms) if sizes[n][0]}
        assert moving <= sure, (sizes, rooms)
        said, true = said + len(moving), true + len(sure)
    assert said > 0.85 * true  # the rest compete, and get by only because of how their sizes add up


def test_a_shared_budget_is_a_race_only_if_it_can_run_out(ask):
    items = [node("n1"), node("n2"), budget("all", {}, allowed=1), owned("a/api", "n1", 1)]
    assert fates(ask, [*items, owned("a/web", "n1", 1)]) == {"api": ("moves", False), "web": ("moves", False)}
    for never_comes_back in (pod("a/bare", "n1", 1), pod("a/bare", "n1", 0)):
        assert fates(ask, [*items, never_comes_back])["api"] == ("blocks", True)


def test_a_budget_of_pods_without_gpus_is_earned_back_if_they_have_room(ask):
    items = [node("n1"), budget("db", {"matchLabels": {"app": "db"}}, allowed=1)]
    items += [owned(f"a/db-{n}", "n1", 0, owner="db") for n in range(2)]
    assert ask(items, "impact n1 -o json").json["other_blockers"]
    assert ask([*items, node("n2")], "impact n1 -o json").json["safe"]


def test_a_job_that_fails_inside_a_jobset_is_not_said_to_move(ask):
    member = owned("a/x", "n1", 1, "Job", "set-0", {"jobset.sigs.k8s.io/jobset-name": "set"})
    items = [node("n1"), node("n2"), member]
    assert outcomes(ask, [*items, batch_job("set-0")]) == {"set": "moves"}
    assert outcomes(ask, [*items, batch_job("set-0", backoffLimit=0)]) == {"set": "lost"}
    assert "unless its JobSet restarts it" in ask([*items, batch_job("set-0", backoffLimit=0)], "impact n1").out


def test_an_autoscaler_s_nodes_count():
    cluster = snapshot([node("n1"), owned("a/one", "n1", 4), owned("a/two", "n1", 4), pod("a/waits", None, 8)])
    waiting = Jobs(cluster).waiting.values()
    for more, waits_for, hopeless in [(2, "a new node", 0), (0, "these nodes", 1)]:
        scaled = replace(cluster, node_groups=(NodeGroup("gpus", cluster.nodes[0], more=more),))
        assert [(it.outcome, it.waits_for) for it in drain(scaled, {"n1"}).fates] == [("waits", waits_for)] * 2
        assert len(left_without_hardware(scaled, {"n1"}, waiting)) == hopeless


def test_cards_slices_and_shares_are_never_added(ask):
    mig, shared = "nvidia.com/mig-1g.10gb", f"{GPU}.shared"
    items = [node("n1", {GPU: 4, mig: 7, shared: 8}), owned("a/whole", "n1", 2), owned("a/slices", "n1", {mig: 3})]
    items += [owned("a/shares", "n1", {shared: 4}), owned("a/both", "n1", {GPU: 1, mig: 2})]
    assert "4 jobs with 3 GPUs, 5 slices and 4 shares" in ask(items, "impact n1 -v").out
    rows = {row["name"]: (row["gpus"], row["gpus_by_kind"]) for row in ask(items, "impact n1 -o json").json["jobs"]}
    assert rows["both"] == (1, {"whole": 1, "mig": 2}) and rows["slices"] == (3, {"mig": 3})


@pytest.mark.parametrize("verb", ["impact", "busy", "nodes", "node", "incidents"])
@pytest.mark.parametrize(
    ("names", "missing"),
    [
        ("n[1,99]", "n99"),
        ("N[1,3-4]", "n[3-4]"),
        ("n[1-2],m7", "m7"),
        ("n1,n99", "n99"),
        ("n[1,3-99999999999]", "n[3-"),
    ],
)
def test_a_name_that_is_no_node_is_named(ask, verb, names, missing):
    run = ask([node("n1"), node("n2.example.org"), node("cpu-1", {}, {})], f"{verb} {names}")
    assert run.status == 2 and missing in run.err


def test_a_range_may_have_gaps_and_they_are_named(ask):
    items = [node("n1"), node("n3")]
    assert ask(items, "impact n[1-5] -o json").json["missing_nodes"] == ["n2", "n4", "n5"]
    for verb in ("impact", "busy", "nodes", "incidents"):
        run = ask(items, f"{verb} n[1-5]")
        assert run.status == 0 and "I know no node called n[2,4-5]." in run.out + run.err, verb


def test_a_host_list_may_name_nodes_without_gpus(ask, slurm):
    assert outcomes(ask, [node("n1"), node("n2", {}, {}), pod("a/p", "n1")], "n[1-2]") == {"p": "lost"}
    nodes = [slurm_records.node("g1"), slurm_records.node("g2", gres="", gres_used="")]
    assert "I leave out g2" in slurm("impact g[1-2]", nodes=nodes).out
    assert slurm("impact g[1-2] -o json", nodes=nodes).json["empty_at"] is None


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


@pytest.mark.parametrize(
    ("resource", "outcome"), [(GPU, "waits"), ("cpu", "waits"), ("nvidia.com/mig-1g.10gb", "moves")]
)
def test_an_exceeded_quota_holds_back_only_those_who_ask_for_its_resource(ask, resource, outcome):
    exceeded = quota("a", {f"requests.{resource}": 1}, {f"requests.{resource}": 4})
    assert outcomes(ask, [node("n1"), node("n2"), owned("a/api", "n1", 4), exceeded]) == {"api": outcome}


@pytest.mark.parametrize(("on", "held"), [("g1", 2), ("g1", 0), ("g2", 0)])
def test_a_slurm_node_is_not_empty_while_work_there_is_overdue_or_hidden(slurm, on, held):
    nodes = [slurm_records.node("g1", held, ["MIXED"], alloc_cpus=4), slurm_records.node("g2")]
    jobs = [slurm_records.job(1, on, held, end_time=slurm_records.wrapped(int(time.time()) - 3600))]
    assert slurm("impact g1 -o json", nodes=nodes, jobs=jobs).json["empty_at"] is None
    assert "I can't tell when it would be empty" in slurm("impact g1", nodes=nodes, jobs=jobs).out


def test_a_drain_that_is_stopped_midway_tells_the_worst_and_is_never_safe(ask, monkeypatch):
    items = [node("n1"), node("n2"), *SEEN, owned("a/api", "n1", 1)]
    answer = ask(items, "impact n1 -o json").json
    assert answer["safe"] and answer["complete"]

    monkeypatch.setattr(Allowance.__init__, "__defaults__", (0,))
    answer = ask(items, "impact n1 -o json").json
    assert not answer["safe"] and not answer["complete"]
    items += [pod("a/bare", "n1", 1), owned("a/db", "n1", 1), budget("db", {"matchLabels": {"app": "db"}})]
    assert fates(ask, items) == {"api": ("waits", True), "bare": ("lost", False), "db": ("blocks", True)}
    assert "Ask about fewer nodes" in ask(items, "impact n1").out

    unchecked = ask([node("n1"), node("n2"), *SEEN, pod("a/waits", None, 8)], "impact n1 -o json").json
    assert not unchecked["safe"] and not unchecked["complete"]


@pytest.mark.parametrize("seed", range(8))
def test_a_shortlist_finds_the_victims_that_a_look_at_every_node_finds(seed):
    dice = random.Random(seed)
    items = [node(f"n{n}") for n in range(40)]
    for n in range(40):
        for slot, gpus in enumerate(dice.choice([(8,), (4, 4), (4, 2, 1), (2, 2, 2, 2)])):
            started = {"startTime": stamp(1_700_000_000 + dice.randrange(20))}
            items.append(pod(f"a/p{n}-{slot}", f"n{n}", gpus, priority=dice.choice((0, 1, 9)), status=started))
    cluster = snapshot([*items, pod("a/new", None, dice.choice((2, 4, 8)), priority=5)])
    (job,) = cluster.waiting
    shortlist = Shortlist(cluster, job)
    for _ in range(4):
        best = shortlist.narrow()
        victims = preemption_for(best, job, judge(best, job)).victims
        assert victims == preemption_for(cluster, job, judge(cluster, job)).victims
        cluster = copies.without_nodes(cluster, {victims[0].node})
        shortlist.update(cluster.plain_nodes)


def test_a_gang_is_left_without_hardware_once_too_few_of_its_nodes_stay():
    nodes = [node(f"a{n}", 8, A100) for n in range(3)] + [node(f"h{n}", 8, H100) for n in range(3)]
    cluster = snapshot([*nodes, pod("a/waits", None, 8, nodeSelector={f"{GPU}.product": A100[f"{GPU}.product"]})])
    (alone,) = cluster.waiting
    gang = alone.with_members(2)
    for names, stranded in [({"a0", "h0", "h1"}, []), ({"a0", "a1"}, [gang]), ({"a0", "a1", "a2"}, [alone, gang])]:
        assert left_without_hardware(cluster, names, [alone, gang]) == stranded
