"""Drains, predicted and then carried out through the eviction API, with the real controllers and scheduler.

Each case has a few nodes and a namespace to itself, so that all are drained at once. Pods are evicted in a random
order. A job that is said to race must fare no worse than predicted, and every other job exactly as predicted.
"""

import json
import random
import time
from collections import Counter, defaultdict
from typing import get_args

from bot.what_if import Outcome, drain
from tests.support.control_plane import ApiError
from tests.support.gangs import HOST, apart
from tests.support.objects import A100, GPU, H100, container, item, node, pod
from tests.support.oracle import is_judged, snapshot_now

CELLS, CROWDED_CELLS, CELLS_WITH_PRIORITIES = 125, 30, 30
PRIORITIES = (1, 2, 3, 9)
QUIET = 4  # seconds in which a controller, or the scheduler after its back-off, would have acted
ON_EVICTION = [{"type": "DisruptionTarget"}]


def random_cell(dice, cell):
    names = [f"{cell}-{letter}" for letter in "abcd"[: dice.choice([3, 4, 4])]]
    items = [
        node(name, dice.choice([4, 8, 8]), dice.choice([H100, H100, A100]) | {"cell": cell, HOST: name}, cpu=24)
        for name in names
    ]
    for number in range(dice.randint(2, 5)):
        items += random_workload(dice, cell, f"w{number}")
    if dice.random() < 0.1:
        items.append(budget(cell, "all", {}, minAvailable=dice.choice([1, 3])))
    return items, set(dice.sample(names, dice.choice([1, 1, 2])))


def random_workload(dice, cell, name):
    labels, replicas = {"app": name}, dice.choice([1, 1, 2, 3])
    spec = {"containers": [container(dice.choice([1, 2, 2, 4, 6]), dice.choice([1, 4, 10]))]}
    spec["nodeSelector"] = {"cell": cell} | dice.choice([{}, {}, {}, {f"{GPU}.product": H100[f"{GPU}.product"]}])
    if dice.random() < 0.15:
        spec["affinity"] = apart(HOST, **labels)
    template = {"metadata": {"labels": labels}, "spec": spec}
    kind = dice.choice(["ReplicaSet", "ReplicaSet", "Job", "Job", "Pod"])
    if kind == "Pod":
        yield pod(f"{cell}/{name}", meta={"labels": labels}, **spec)
    elif kind == "Job":
        spec["restartPolicy"] = "Never"
        ignores = {"podFailurePolicy": {"rules": [{"action": "Ignore", "onPodConditions": ON_EVICTION}]}}
        retries = dice.choice([{}, {}, {"backoffLimit": 0}, {"backoffLimit": 0, **ignores}])
        batch = {"parallelism": min(2, replicas), "template": template, **retries}
        yield item(kind, name, cell, version="batch/v1", spec=batch)
    else:
        replica_set = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
        yield item(kind, name, cell, version="apps/v1", spec=replica_set)
    if dice.random() < 0.3:
        limit = dice.choice([{"maxUnavailable": 1}, {"maxUnavailable": 0}, {"minAvailable": 1}])
        yield budget(cell, name, {"matchLabels": labels}, **(limit if kind == "ReplicaSet" else {"minAvailable": 1}))


def replica_set(cell, name, gpus, cpu, replicas=1, **spec):
    spec = {"containers": [container(gpus, cpu)], "nodeSelector": {"cell": cell}} | spec
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": spec}
    wanted = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return item("ReplicaSet", name, cell, version="apps/v1", spec=wanted)


def starting_on(name):
    """Only a preference, so its replacement may go anywhere."""
    there = {"weight": 100, "preference": {"matchExpressions": [{"key": HOST, "operator": "In", "values": [name]}]}}
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [there]}}


def crowded_cell(dice, cell):
    """Pods without GPUs leave the drained node too, and may take the processors of the only other."""
    a, b = f"{cell}-a", f"{cell}-b"
    items = [node(name, 8, H100 | {"cell": cell, HOST: name}, cpu=cpu) for name, cpu in ((a, 64), (b, 16))]
    items.append(replica_set(cell, "w0", dice.choice([2, 8]), dice.choice([4, 8]), affinity=starting_on(a)))
    items.append(replica_set(cell, "plain", 0, dice.choice([1, 4, 7]), dice.choice([2, 3]), affinity=starting_on(a)))
    return items, {a}


def cell_with_priorities(dice, cell):
    """The drained job outranks those on the other nodes, each of which has a priority of its own."""
    names = [f"{cell}-{letter}" for letter in "abcd"]
    items = [
        node(name, gpus, H100 | {"cell": cell, HOST: name}) for name, gpus in zip(names, (8, 8, 8, 4), strict=True)
    ]
    items.append(replica_set(cell, "w0", 8, 1, priorityClassName="p9", affinity=starting_on(names[0])))
    for name, priority in zip(names[1:3], dice.sample(PRIORITIES[:3], 2), strict=True):
        gpus, spec = dice.choice([2, 4, 6]), {"priorityClassName": f"p{priority}", "affinity": starting_on(name)}
        if dice.random() < 0.3:
            labels = {"labels": {"app": f"w{priority}"}}
            items.append(pod(f"{cell}/w{priority}", None, gpus, meta=labels, nodeSelector={"cell": cell}, **spec))
        else:
            items.append(replica_set(cell, f"w{priority}", gpus, 1, **spec))
    return items, {names[0]}


def budget(cell, name, selector, **limit):
    return item("PodDisruptionBudget", name, cell, version="policy/v1", spec={"selector": selector, **limit})


def job_of(each):
    return each["metadata"]["namespace"], each["metadata"]["labels"]["app"]


def play_the_kubelets(kube):
    """Returns the pods that are at rest, and whether all are."""
    resting = []
    pods = kube.items("/api/v1/pods?labelSelector=app")
    for each in pods:
        path = f"/api/v1/namespaces/{job_of(each)[0]}/pods/{each['metadata']['name']}"
        try:
            if "deletionTimestamp" in each["metadata"]:
                kube.call("PATCH", f"{path}/status", {"status": {"phase": "Failed"}})
                kube.call("DELETE", f"{path}?gracePeriodSeconds=0")
            elif "nodeName" in each["spec"] and each["status"]["phase"] == "Pending":
                ready = [{"type": "Ready", "status": "True"}]
                kube.call("PATCH", f"{path}/status", {"status": {"phase": "Running", "conditions": ready}})
            elif is_judged(each) and ("nodeName" in each["spec"] or not each["status"].get("nominatedNodeName")):
                resting.append(each)
        except ApiError as error:
            assert " 404 " in str(error)
    return resting, len(resting) == len(pods)


def until_quiet(kube, step=lambda pods: False):
    """`step` returns whether it did something, or expects more to happen."""
    deadline, last_change = time.monotonic() + 300, time.monotonic()
    while True:
        pods, at_rest = play_the_kubelets(kube)
        if step(pods) or not at_rest:
            last_change = time.monotonic()
        if time.monotonic() - last_change > QUIET or time.monotonic() > deadline:
            return pods
        time.sleep(0.3)


def evict(kube, cell, name):
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name, "namespace": cell}}
    try:
        kube.call("POST", f"/api/v1/namespaces/{cell}/pods/{name}/eviction", body)
    except ApiError as error:
        assert any(sign in str(error) for sign in (" 429 ", " 404 ", " 409 ", "more than one PodDisruptionBudget"))
        return " 404 " in str(error)
    return True


class Drainer:
    def __init__(self, kube, drained, pods):
        self.kube, self.before = kube, pods
        on_them = [it for it in pods if it["spec"].get("nodeName") in drained[job_of(it)[0]]]
        self.to_evict = [(job_of(it)[0], it["metadata"]["name"]) for it in on_them]
        random.Random(0).shuffle(self.to_evict)

    def step(self, pods):
        refused = [(cell, name) for cell, name in self.to_evict if not evict(self.kube, cell, name)]
        has_acted, self.to_evict = refused != self.to_evict, refused
        replaced = Counter(job_of(it) for it in self.before if "ownerReferences" in it["metadata"])
        missing = replaced - Counter(map(job_of, pods))
        return has_acted or bool(missing.keys() - self.failed_jobs())

    def failed_jobs(self):
        jobs = [it for it in self.kube.items("/apis/batch/v1/jobs") if it["status"].get("conditions")]
        return {(it["metadata"]["namespace"], it["metadata"]["name"]) for it in jobs}


def outcomes(before, after, drained, failed_jobs):
    def running(pods, where=lambda cell, name: True):
        bound = [it for it in pods if "nodeName" in it["spec"]]
        return Counter(job_of(it) for it in bound if where(job_of(it)[0], it["spec"]["nodeName"]))

    def is_drained(cell, name):
        return name in drained[cell]

    found = defaultdict(dict)
    left, stuck, fewer = set(map(job_of, after)), running(after, is_drained), running(before) - running(after)
    names = {(job_of(it), it["metadata"]["name"]) for it in after}
    gone = {
        job_of(it) for it in before if "nodeName" in it["spec"] and (job_of(it), it["metadata"]["name"]) not in names
    }
    for job in {job for job in (*running(before, is_drained), *gone) if job[1] != "plain"}:
        is_lost = job in failed_jobs or job not in left
        found[job[0]][job[1]] = "blocks" if job in stuck else "lost" if is_lost else "waits" if fewer[job] else "moves"
    return found


def agrees(prediction, real):
    rank = get_args(Outcome).index
    if real.keys() != {fate.job.name for fate in prediction.fates}:
        return False
    pairs = [(fate, real[fate.job.name]) for fate in prediction.fates]
    return all(rank(it) >= rank(fate.outcome) if fate.is_a_race else it == fate.outcome for fate, it in pairs)


def test_every_outcome_agrees(kube):
    dice = random.Random(0)
    makers = [random_cell] * CELLS + [crowded_cell] * CROWDED_CELLS + [cell_with_priorities] * CELLS_WITH_PRIORITIES
    cells = {f"drain-{number}": make(dice, f"drain-{number}") for number, make in enumerate(makers)}
    drained = {cell: names for cell, (_, names) in cells.items()}
    classes = [item("PriorityClass", f"p{value}", version="scheduling.k8s.io/v1", value=value) for value in PRIORITIES]
    kube.create(*classes)
    try:
        with kube.controllers("replicaset-controller", "disruption-controller"):
            for is_a_node in (True, False):
                kube.create(*(it for items, _ in cells.values() for it in items if (it["kind"] == "Node") == is_a_node))
            before, snapshot = until_quiet(kube), snapshot_now()
            predictions = {cell: drain(snapshot, names) for cell, names in drained.items()}

            drainer = Drainer(kube, drained, before)
            for name in set().union(*drained.values()):
                kube.call("PATCH", f"/api/v1/nodes/{name}", {"spec": {"unschedulable": True}})
            time.sleep(1)  # for the scheduler to see the nodes as they now are
            real = outcomes(before, until_quiet(kube, drainer.step), drained, drainer.failed_jobs())
    finally:
        for each in classes:
            kube.delete(each)

    predicted = {
        cell: {it.job.name: (it.outcome, it.is_a_race) for it in each.fates} for cell, each in predictions.items()
    }
    wrong = [cell for cell in cells if not agrees(predictions[cell], real[cell])]
    assert not wrong, [(it, predicted[it], real[it], json.dumps(cells[it][0])) for it in wrong[:3]]

    fates = [fate for each in predictions.values() for fate in each.fates]
    exact = Counter(fate.outcome for fate in fates if not fate.is_a_race)
    victims = Counter(fate.outcome for fate in fates if fate.preempted_by and not fate.is_a_race)
    crowded = list(cells)[CELLS : CELLS + CROWDED_CELLS]
    beside_plain_pods = Counter((*predicted[cell]["w0"], real[cell]["w0"]) for cell in crowded if predicted[cell])
    drains, races = sum(map(bool, predicted.values())), sum(each.is_a_race for each in predictions.values())
    print(drains, "drains of", len(fates), "jobs,", races, "races;", exact, victims, beside_plain_pods)
    assert drains >= 150 and races <= drains // 6
    assert min(exact[outcome] for outcome in ("moves", "waits", "lost", "blocks")) >= 15
    assert victims.keys() == {"moves", "waits", "lost"}
    assert beside_plain_pods["moves", False, "moves"] and beside_plain_pods["waits", True, "waits"]
