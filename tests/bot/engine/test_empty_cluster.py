"""The short ways to "would it fit on the empty cluster?" give what asking about every node would."""

import random

import pytest
from msgspec.structs import replace

from bot.config import Slurm
from bot.engine import empty_node, find_placement, from_the_start, judge, which_fit_when_empty
from bot.engine.filters.node_filter import NodeFilter
from bot.forecast import Experience, outlook_of
from bot.model import Quota
from bot.model.grouping import Jobs
from bot.sources.slurm.normalise import snapshot_of
from bot.sources.slurm.records import Replies
from bot.sources.slurm.script import read_script
from tests.support import slurm_records
from tests.support.objects import A100, H100, node, pod, snapshot, stamp

NOW = 1_800_000_000
GANG = "scheduling.x-k8s.io/pod-group"
HOST = "kubernetes.io/hostname"


def _node(number, labels, gpus=8, mib=512 * 1024, **more):
    built = node(f"n{number}", gpus, labels | {HOST: f"n{number}"}, **more)
    built["status"]["allocatable"]["memory"] = f"{mib}Mi"
    return built


def _rule(kind, gang, key):
    term = {"labelSelector": {"matchLabels": {GANG: gang}}, "topologyKey": key}
    if kind == "spread":
        return {"topologySpreadConstraints": [term | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]}
    return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}} if kind else {}


def _gang(name, members, **spec):
    return [pod(f"a/{name}-{member}", meta={"labels": {GANG: name}}, **spec) for member in range(members)]


def _random_cluster(dice):
    objects = []
    for number in range(dice.choice([3, 12, 40])):
        labels = dice.choice([H100, H100, A100]) | {"zone": f"z{dice.randrange(4)}"}
        size = {"gpus": dice.choice([8, 8, 8, 2]), "mib": 512 * 1024 + dice.choice([-900, -1, 0, 1100])}
        objects.append(_node(number, labels, **size, taints=["kept=x"] if dice.random() < 0.1 else ()))
    for number in range(20):
        name, kind = f"job{number}", dice.choice(["", "", "podAffinity", "podAntiAffinity", "spread"])
        rule = _rule(kind, dice.choice([name, name, name, "another"]), dice.choice(["zone", HOST]))
        size = {"gpus": dice.choice([4, 8]), "cpu": dice.choice([1, 64, 65]), "gib": dice.choice([1, 256, 512, 513])}
        selector = dice.choice([{}, {}, {"zone": "z1"}])
        objects += _gang(name, dice.choice([1, 1, 3, 6]), **size, **rule, nodeSelector=selector)
    return snapshot(objects, NOW)


def _fits_on_every_node(cluster, job):
    empty, job = from_the_start(cluster, job)
    return find_placement(replace(empty, nodes=tuple(map(empty_node, cluster.nodes))), job) is not None


@pytest.mark.parametrize("seed", range(40))
def test_a_queue_is_judged_as_each_of_its_jobs_would_be_on_every_node(seed):
    cluster = _random_cluster(random.Random(seed))
    jobs = list(Jobs(cluster).waiting.values())
    assert which_fit_when_empty(cluster, jobs) == [_fits_on_every_node(cluster, job) for job in jobs]


def test_a_larger_job_says_nothing_of_one_that_is_below_a_minimum():
    jobs = [slurm_records.pending(cpus, "gres/gpu:1", tres_req_str=f"cpu={cpus}") for cpus in (2, 8)]
    replies = Replies()
    replies.add_json(slurm_records.as_json(nodes=[slurm_records.node("g")], jobs=jobs))
    cluster = snapshot_of(replies, Slurm(name="c"), NOW)
    assert which_fit_when_empty(cluster, cluster.waiting) == [True, True]
    with_a_minimum = replace(cluster, quotas=(Quota("least", "cpu", 4000, per="job", is_minimum=True),))
    assert which_fit_when_empty(with_a_minimum, cluster.waiting) == [False, True]


def test_a_range_of_nodes_is_held_to_its_limit_on_all_that_it_would_get():
    replies = Replies()
    nodes = [slurm_records.node(f"n{n}", real_memory=mib) for n, mib in enumerate([256_000, 255_900, 256_000])]
    replies.add_json(slurm_records.as_json(nodes=nodes, jobs=[]))
    cluster = replace(snapshot_of(replies, Slurm(name="c"), NOW), quotas=(Quota("own", "gpu", 4, per="job"),))
    job = read_script("#!/bin/sh\n#SBATCH -p main -t 60 -N 1-2 --gpus-per-node=4 --mem=256000M\n")
    assert judge(cluster, job).verdict == "never"


@pytest.mark.parametrize("effort", [-1, 10**6], ids=["counted by GPUs", "played"])
@pytest.mark.parametrize("rule", ["", "podAntiAffinity"])
def test_a_plan_asks_no_more_where_there_are_more_nodes_and_no_two_have_the_same_memory(rule, effort, monkeypatch):
    asked = []
    for method in ("check", "would_let_in"):
        real = getattr(NodeFilter, method)
        monkeypatch.setattr(NodeFilter, method, lambda *given, real=real: asked.append(1) or real(*given))
    monkeypatch.setattr("bot.forecast.timeline._MOST_EFFORT", effort)

    def times_asked(nodes):
        objects = [_node(number, H100, mib=512 * 1024 + number) for number in range(nodes)]
        limited = {"activeDeadlineSeconds": 3600, "status": {"startTime": stamp(NOW)}}
        objects += [pod(f"a/runs-{number}", f"n{number}", 8, **limited) for number in range(nodes)]
        for number in range(10):
            objects += _gang(f"job{number}", 2, gpus=8, cpu=1 + number, **_rule(rule, f"job{number}", HOST))
        cluster = snapshot(objects, NOW)
        jobs = list(Jobs(cluster).waiting.values())
        asked.clear()
        outlook = outlook_of(cluster, jobs, Experience())
        assert [outlook.start_by_limits(job) for job in jobs] == [NOW + 3600] * 10
        return len(asked)

    assert times_asked(200) == times_asked(600)
