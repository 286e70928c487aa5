"""Why jobs ended, on a real control plane. The test writes only what a kubelet would."""

import asyncio
import time
from contextlib import closing

import pytest

from bot.store import Store
from tests.support import kubelet
from tests.support.bots import Installed
from tests.support.machine import eventually, until
from tests.support.objects import container, controller, item, node, pod, stamp, taint

QUICK = 'cache_ttl = "100ms"\n[notices]\nchannel = "CNOTICES"\ncheck_every = "300ms"\n'
PODS, JOBS = "/api/v1/namespaces/ends/pods", "/apis/batch/v1/namespaces/ends/jobs"
IMPATIENT = {
    "key": "node.kubernetes.io/unreachable",
    "operator": "Exists",
    "effect": "NoExecute",
    "tolerationSeconds": 0,
}
NO_HEARTBEATS = "--node-monitor-grace-period 1h --node-monitor-period 500ms"
CAUSES = {  # each job runs on a node of its own name
    "victim": "preempted",
    "drained": "evicted",
    "tainted": "evicted",
    "squeezed": "evicted",
    "orphan": "node_failed",
    "unreachable": "node_failed",
    "late": "time_limit",
    "retried": "exit",
    "looping": "out_of_memory",
    "dropped": "cancelled",
    "done": "completed",
}


def job(name, *, restarts="Never", **spec):
    template = {"spec": {"containers": [container(4)], "nodeName": name, "restartPolicy": restarts}}
    return controller("Job", name, "ends", template=template, **{"backoffLimit": 0} | spec)


def pods_on(kube, name):
    pods = [it for it in kube.items(f"{PODS}?fieldSelector=spec.nodeName={name}") if it["metadata"]["name"] != "urgent"]
    return sorted(pods, key=lambda it: it["metadata"]["name"])


def report(kube, found, status):
    kube.call("PATCH", f"{PODS}/{found['metadata']['name']}/status", {"status": status})


def remove(kube, found):
    kube.call("DELETE", f"{PODS}/{found['metadata']['name']}?gracePeriodSeconds=0")


def start_all(kube):
    kube.create(*map(node, CAUSES))
    kube.create(
        *(pod(f"ends/{name}", name, 8) for name in ("victim", "tainted", "squeezed", "orphan", "dropped")),
        pod("ends/unreachable", "unreachable", 8, tolerations=[IMPATIENT]),
        job("drained"),
        job("late"),
        job("done"),
        job("looping", restarts="OnFailure", backoffLimit=2),
        job("retried", parallelism=2, completions=2, completionMode="Indexed"),
    )
    until(lambda: len(kube.items(PODS)) == len(CAUSES) + 1)
    now = time.time()
    for found in kube.items(PODS):
        report(kube, found, {"phase": "Running", "startTime": stamp(now), "containerStatuses": [kubelet.running(now)]})


def end_all(kube):
    def set_spec(path, **spec):
        kube.call("PATCH", path, {"spec": spec})

    def first(name):
        return pods_on(kube, name)[0]

    kube.create(pod("ends/urgent", gpus=8, priorityClassName="ends-urgent", affinity=_only_on("victim")))
    name = first("drained")["metadata"]["name"]
    kube.call("POST", f"{PODS}/{name}/eviction", item("Eviction", name, "ends", version="policy/v1"))
    set_spec("/api/v1/nodes/tainted", taints=[taint("repair=fan:NoExecute")])
    kube.call("DELETE", "/api/v1/nodes/orphan")
    kube.update(node("unreachable", ready="Unknown"))
    set_spec(f"{JOBS}/late", activeDeadlineSeconds=1)
    kube.call("DELETE", f"{PODS}/dropped")

    now = time.time()
    low = "The node was low on resource: ephemeral-storage."
    report(kube, first("squeezed"), kubelet.ended(kubelet.terminated(137, now), reason="Evicted", message=low))
    report(kube, first("done"), kubelet.ended(kubelet.terminated(0, now)))
    report(kube, pods_on(kube, "retried")[1], kubelet.ended(kubelet.terminated(139, now)))
    crashing = kubelet.backing_off(kubelet.terminated(137, now, "OOMKilled"), restarts=2)
    report(kube, first("looping"), {"containerStatuses": [crashing]})

    for name in ("victim", "drained", "tainted", "late", "dropped", "retried", "looping", "unreachable"):
        until(lambda name=name: "deletionTimestamp" in first(name)["metadata"])
        if name not in ("unreachable", "looping"):  # one exits 0 when it is told to stop, as if it had finished
            report(kube, first(name), kubelet.ended(kubelet.terminated(0 if name == "victim" else 143, time.time())))
    report(kube, first("looping"), {"phase": "Failed"})


def _only_on(name):
    terms = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


def remove_all(kube):
    for found in kube.items(PODS):
        if found["metadata"]["name"] != "urgent":
            remove(kube, found)
    until(lambda: len(kube.items(PODS)) == 1)


@pytest.fixture
def cluster(kube):
    urgent = item("PriorityClass", "ends-urgent", version="scheduling.k8s.io/v1", value=1000)
    kube.create(urgent)
    with kube.controllers("taint-eviction-controller", "node-lifecycle-controller", options=NO_HEARTBEATS):
        start_all(kube)
        yield kube
    kube.delete(urgent)


async def test_each_ending_gets_its_cause_and_keeps_it(cluster, gpus, slack, tmp_path):
    async def endings(names, *options):
        replies = {name: await asyncio.to_thread(gpus, f"job {name} -o json", *options) for name in names}
        return {name: reply.json.get("ended") if reply.out else None for name, reply in replies.items()}

    def check(ended):
        assert {name: it and it["cause"]["code"] for name, it in ended.items()} == {
            name: CAUSES[name] for name in ended
        }
        assert "ends/urgent" in ended["victim"]["cause"]["text"] and ended["victim"]["whose"] == "cluster"

    def check_the_first_to_stop(retried):
        assert retried["member"].startswith("retried-1-")
        assert (retried["node"], retried["exit_code"], retried["signal"], retried["whose"]) == (
            "retried",
            139,
            11,
            "job",
        )

    def recorded(has_ended):
        with closing(Store.read_only(str(tmp_path / "state.db"))) as store:
            runs = [*store.unfinished_runs("lab"), *store.records().ended_since("lab", 0, 100)]
        return {run.name for run in runs if bool(run.ended) == has_ended} >= CAUSES.keys()

    environment = slack.environment | {"KUBECONFIG": cluster.kubeconfig}
    async with Installed(tmp_path, QUICK, environment):
        await eventually(lambda: recorded(has_ended=False))
        await asyncio.to_thread(end_all, cluster)
        from_pods = await endings(CAUSES.keys() - {"unreachable"})  # whose pod still holds its GPUs
        await asyncio.to_thread(remove_all, cluster)
        await eventually(lambda: recorded(has_ended=True))
    check(from_pods)
    check_the_first_to_stop(from_pods["retried"])
    check(await endings(["victim", "tainted", "late", "done"]))  # from events and Jobs alone

    async with Installed(tmp_path, QUICK, environment) as bot:
        remembered = await endings(CAUSES, "--config", bot.config)
    check(remembered)
    check_the_first_to_stop(remembered["retried"])
