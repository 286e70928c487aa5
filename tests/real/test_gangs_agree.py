"""Jobs of several members, and preemptions, against the real kube-scheduler.

Each case has a few nodes and a namespace to itself, so that a hundred can be submitted at once.
"""

import json
import random
import time
from collections import Counter, defaultdict
from itertools import zip_longest

from bot.config import Config
from bot.engine import judge
from bot.sources.job_files import read_job_file
from bot.what_if import preemption_for
from tests.support.gang_controllers import followers_of, waves_of
from tests.support.gangs import HOST, random_cell, random_gang, random_public_case
from tests.support.machine import until
from tests.support.objects import H100, item, node, pod, stamp
from tests.support.oracle import is_judged, settle, snapshot_now
from tests.support.seeds import SHARE, cases

CELLS = 100
PUBLIC_CELLS = 30  # with jobs as people write them
BACKOFF = 4  # seconds in which a pod that had to wait for another is tried again


def as_job(manifest):
    return read_job_file("job", json.dumps(manifest).encode(), Config(), None, None)


def pods_by_namespace(kube):
    found = defaultdict(list)
    for each in kube.items("/api/v1/pods"):
        found[each["metadata"]["namespace"]].append(each)
    return found


def test_no_verdict_on_a_whole_job_is_wrong(kube):
    seen = Counter()
    kube.namespace("neighbours", {"tier": "shared"})
    for seed in cases(5):
        dice = random.Random(seed)
        kube.wipe()
        cells = [f"cell-{number}" for number in range(CELLS)]
        items = [it for cell in cells for it in random_cell(dice, cell)]
        jobs = {cell: random_gang(dice, cell) for cell in cells}
        for cell in (f"public-{number}" for number in range(PUBLIC_CELLS)):
            its_items, jobs[cell] = random_public_case(dice, cell)
            items += its_items
        for cell in jobs:
            kube.namespace(cell)
        kube.create(*items)
        settle(kube)
        snapshot = snapshot_now()
        judgements = {cell: judge(snapshot, as_job(job).submitted_to(snapshot, cell)) for cell, job in jobs.items()}
        for wave in zip_longest(*map(waves_of, jobs.values()), fillvalue=()):
            members = [member for members in wave for member in members]
            dice.shuffle(members)
            kube.create(*members)
        settle(kube)
        pods, nodes = pods_by_namespace(kube), kube.items("/api/v1/nodes")
        kube.create(*(it for cell, job in jobs.items() for it in followers_of(job, pods[cell], nodes)))

        def started():
            pods = pods_by_namespace(kube)
            return {cell for cell, own in pods.items() if all("nodeName" in it["spec"] for it in own)}

        promised = {cell for cell, judgement in judgements.items() if judgement.verdict == "fits"}
        deadline = time.monotonic() + 60
        while not promised <= started() and time.monotonic() < deadline:
            time.sleep(0.5)
        until(lambda: all(map(is_judged, kube.items("/api/v1/pods"))))
        time.sleep(BACKOFF)
        whole = started()
        for cell, judgement in judgements.items():
            verdict = judgement.verdict
            seen[cell.partition("-")[0], verdict] += 1
            if verdict == "unknown":
                assert [cause.code for cause in judgement.causes] == ["placing_order"]
            else:
                assert (cell in whole) == (verdict == "fits"), (seed, verdict, json.dumps(jobs[cell]))
    print(dict(seen))
    # Most of the unknown go both ways when they are repeated, by the order of their pods or the images on the nodes.
    for kind, least_sure, most_unknown in (("cell", 100, 53), ("public", 50, 22)):
        assert min(seen[kind, "fits"], seen[kind, "waits"] + seen[kind, "never"]) >= least_sure * SHARE
        assert seen[kind, "unknown"] <= most_unknown


def crowded_cell(dice, cell):
    items, started = [], iter(dice.sample(range(1_700_000_000, 1_700_100_000), 20))
    for name in (f"{cell}-{letter}" for letter in "abc"):
        items.append(node(name, 8, H100 | {"cell": cell, HOST: name}, cpu=16))
        sizes = dice.choice([[4, 4], [2, 2, 4], [8], [1, 1, 2, 4], [2, 2, 2, 2, 0], [4, 3, 0]])
        for number, gpus in enumerate(sizes):
            spec = {"priorityClassName": dice.choice(["low", "low", "middle", "top"])}
            meta, status = {"labels": {"kept": dice.choice("aab")}}, {"startTime": stamp(next(started))}
            items.append(pod(f"{cell}/{name}-{number}", name, gpus, 3, meta=meta, status=status, **spec))
    if dice.random() < 0.3:
        spec = {"maxUnavailable": 1, "selector": {"matchLabels": {"kept": "b"}}}
        status = {"disruptionsAllowed": dice.randrange(2), "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1}
        items.append(item("PodDisruptionBudget", "kept", cell, version="policy/v1", spec=spec, status=status))
    return items


def test_the_victims_are_the_scheduler_s_own(kube):
    dice, cells = random.Random(0), [f"crowd-{number}" for number in range(CELLS + 40)]
    values = {"low": 1, "middle": 50, "high": 100, "top": 1000}
    kube.create(*(item("PriorityClass", name, version="scheduling.k8s.io/v1", value=it) for name, it in values.items()))
    kube.create(*(it for cell in cells for it in crowded_cell(dice, cell)))
    settle(kube)
    snapshot, urgent, expected = snapshot_now(), [], {}
    for cell in cells:
        spec = {"priorityClassName": dice.choice(["middle", "high", "high"]), "nodeSelector": {"cell": cell}}
        urgent.append(pod(f"{cell}/urgent", None, dice.choice([2, 2, 4, 4, 8]), dice.choice([2, 8]), **spec))
        job = as_job(urgent[-1])
        preemption = preemption_for(snapshot, job, judge(snapshot, job))
        expected[cell] = {victim.name for victim in preemption.victims} if preemption else set()
    kube.create(*urgent)

    def victims():
        pods = pods_by_namespace(kube)
        return {
            cell: {it["metadata"]["name"] for it in pods[cell] if "deletionTimestamp" in it["metadata"]}
            for cell in cells
        }

    until(lambda: all(map(is_judged, kube.items("/api/v1/pods"))))
    deadline = time.monotonic() + 20
    while victims() != expected and time.monotonic() < deadline:
        time.sleep(0.5)
    assert victims() == expected
    print(Counter(map(bool, expected.values())))
    assert sum(map(bool, expected.values())) >= 100
