"""Drains, predicted and then carried out through the eviction API, with the real controllers and scheduler.

Each case has a few nodes and a namespace to itself, so that all are drained at once. Where the prediction says that
jobs race, taints steer each replacement to its predicted node, which shows that the outcome is a possible one.
"""

import json
import random
import time
from collections import Counter, defaultdict

from bot.scheduling.draining import drain
from tests.support.control_plane import ApiError
from tests.support.gangs import HOST, apart
from tests.support.objects import A100, GPU, H100, container, item, node, pod
from tests.support.oracle import is_judged, snapshot_now

CELLS = 125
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
            elif is_judged(each):
                resting.append(each)
        except ApiError as error:
            assert " 404 " in str(error)
    return resting, len(resting) == len(pods)


def until_quiet(kube, step=lambda pods: False):
    """`step` returns whether it did something, or expects more to happen."""
    deadline, last_change = time.monotonic() + 180, time.monotonic()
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
    def __init__(self, kube, drained, predictions, pods):
        self.kube, self.before = kube, pods
        self.old_pods = {(job_of(it)[0], it["metadata"]["name"]) for it in pods}
        self.racing = {cell for cell, prediction in predictions.items() if prediction.is_a_race}
        self.to_evict, self.homes = defaultdict(list), defaultdict(list)
        for cell, prediction in predictions.items():
            for fate in prediction.fates:
                here = [it.name for it in fate.job.holders if it.node in drained[cell]]
                self.to_evict[cell] += sorted(here, key=lambda name: name not in fate.moves_to)
                self.homes[cell, fate.job.name] = list(fate.moves_to.values())
            if cell in self.racing:
                blocked = {name for fate in prediction.fates for name in fate.blocked}
                self.to_evict[cell].sort(key=blocked.__contains__)
            else:
                random.Random(cell).shuffle(self.to_evict[cell])

    def steer(self, on):
        for each in self.kube.items("/api/v1/nodes"):
            name = each["metadata"]["name"]
            if each["metadata"]["labels"]["cell"] in self.racing:
                taints = [{"key": "steer", "value": name, "effect": "NoSchedule"}] if on else None
                self.kube.call("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": taints}})
        self.is_steering = on

    def step(self, pods):
        has_acted = False
        for cell, names in self.to_evict.items():
            for name in list(names):
                if evict(self.kube, cell, name):
                    names.remove(name)
                    has_acted = True
                elif cell in self.racing and self.is_steering:
                    break  # they go in the predicted order
        for each in pods:
            cell, name = job_of(each)[0], each["metadata"]["name"]
            if cell in self.racing and (cell, name) not in self.old_pods and self.homes[job_of(each)]:
                self.old_pods.add((cell, name))
                toleration = {"key": "steer", "value": self.homes[job_of(each)].pop(0)}
                tolerations = [*each["spec"].get("tolerations", ()), toleration]
                self.kube.call(
                    "PATCH", f"/api/v1/namespaces/{cell}/pods/{name}", {"spec": {"tolerations": tolerations}}
                )
                has_acted = True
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
    for job in running(before, is_drained):
        is_lost = job in failed_jobs or job not in left
        found[job[0]][job[1]] = "blocks" if job in stuck else "lost" if is_lost else "waits" if fewer[job] else "moves"
    return found


def test_every_outcome_agrees(kube):
    dice = random.Random(0)
    cells = {f"drain-{number}": random_cell(dice, f"drain-{number}") for number in range(CELLS)}
    drained = {cell: names for cell, (_, names) in cells.items()}
    with kube.controllers("replicaset-controller", "disruption-controller"):
        for is_a_node in (True, False):
            kube.create(*(it for items, _ in cells.values() for it in items if (it["kind"] == "Node") == is_a_node))
        before, snapshot = until_quiet(kube), snapshot_now()
        predictions = {cell: drain(snapshot, names) for cell, names in drained.items()}

        drainer = Drainer(kube, drained, predictions, before)
        for name in set().union(*drained.values()):
            kube.call("PATCH", f"/api/v1/nodes/{name}", {"spec": {"unschedulable": True}})
        for steering in (True, False):
            drainer.steer(steering)
            time.sleep(1)  # for the scheduler to see the nodes as they now are
            after = until_quiet(kube, drainer.step)
        real = outcomes(before, after, drained, drainer.failed_jobs())

    predicted = {cell: {it.job.name: it.outcome for it in each.fates} for cell, each in predictions.items()}
    wrong = [cell for cell in cells if predicted[cell] != real[cell]]
    assert not wrong, [
        (it, predicted[it], real[it], it in drainer.racing, json.dumps(cells[it][0])) for it in wrong[:2]
    ]
    seen = Counter(outcome for jobs in predicted.values() for outcome in jobs.values())
    print(dict(seen), sum(map(bool, predicted.values())), "drains,", len(drainer.racing), "races")
    assert sum(map(bool, predicted.values())) >= 100 and len(drainer.racing) <= 45
    assert min(seen[outcome] for outcome in ("moves", "waits", "lost", "blocks")) >= 15
