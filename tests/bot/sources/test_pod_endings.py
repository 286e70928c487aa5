"""How pods and Jobs ended, from the objects that are left."""

import msgspec
import pytest

from bot.config import Kubernetes
from bot.sources.kubernetes import kinds
from bot.sources.kubernetes.inventory import Inventory
from bot.status import ending_of
from tests.support.kubelet import backing_off, ended, running, terminated
from tests.support.objects import container, controller, item, node, pod, snapshot, stamp, workload

T = 1_800_000_000
TORCH = {"training.kubeflow.org/job-name": "train", "training.kubeflow.org/operator-name": "pytorchjob-controller"}
OF_A_JOB = {"ownerReferences": [{"kind": "Job", "name": "train", "uid": "j1", "controller": True}]}


def deleted(at, grace=30):
    return {"deletionTimestamp": stamp(at + grace), "deletionGracePeriodSeconds": grace}


def condition(kind, reason, at, message=""):
    return {"type": kind, "status": "True", "reason": reason, "message": message, "lastTransitionTime": stamp(at)}


def marked(reason, at=T, kind="DisruptionTarget"):
    return {"conditions": [condition(kind, reason, at)]}


def member(status, meta=None, name="train", on="wrk-1", **more):
    return pod(f"ml/{name}", on, meta=meta, status=status, **more)


def batch(*conditions, uid="j1"):
    job = controller("Job", "train", "ml", meta={"uid": uid}, template={"spec": {"containers": [container(2)]}})
    return job | {"status": {"conditions": list(conditions)}}


def event(reason, name, message="", kind="Pod", **more):
    about = {"kind": kind, "name": name, "namespace": "ml"}
    fields = {"involvedObject": about, "reason": reason, "message": message, "lastTimestamp": stamp(T)}
    return item("Event", f"{name}.{reason}", "ml", **fields, **more)


def members_of(*items, settings=None):
    return snapshot([node("wrk-1"), node("wrk-2"), node("dead", ready="Unknown"), *items], T, settings).ended


def ending(*items):
    return ending_of(members_of(*items))


@pytest.mark.parametrize(
    ("status", "meta", "cause"),
    [
        (ended(terminated(0, T + 9), **marked("PreemptionByScheduler")), deleted(T), "preempted"),
        (ended(terminated(143, T + 9), **marked("EvictionByEvictionAPI")), deleted(T, 0), "evicted"),
        (ended(terminated(0, T - 600), **marked("EvictionByEvictionAPI")), deleted(T, 0), "completed"),
        (ended(terminated(1, T - 600), **marked("EvictionByEvictionAPI")), deleted(T, 0), "exit"),
        (ended(terminated(137, T), reason="Terminated", **marked("TerminationByKubelet")), {}, "node_failed"),
        (ended(terminated(137, T), reason="Evicted", **marked("TerminationByKubelet")), {}, "evicted"),
        (ended(terminated(143, T), reason="DeadlineExceeded"), {}, "time_limit"),
        ({"phase": "Failed", **marked("DeletionByPodGC")}, {}, "node_failed"),
        (marked("WorkloadEvictedDueToPreempted", kind="TerminationTarget"), deleted(T), "preempted"),
        (marked("WorkloadEvictedDueToPodsReadyTimeout", kind="TerminationTarget"), deleted(T), "evicted"),
        ({}, deleted(T), "cancelled"),
        ({"phase": "Failed"}, deleted(T, 0), "cancelled"),
        (ended(terminated(0, T)), deleted(T), "cancelled"),
        (ended(terminated(137, T + 30)), deleted(T, 0), "cancelled"),
        (ended(terminated(1, T)), deleted(T, 0), "exit"),
    ],
)
def test_a_pod_that_was_stopped_is_told_from_one_that_was_cleared_away(status, meta, cause):
    assert ending(member(status, meta)).cause == cause


@pytest.mark.parametrize(("code", "signal"), [(1, 0), (128, 0), (134, 6), (137, 9), (139, 11), (170, 0), (255, 0)])
def test_an_exit_code_may_be_a_signal(code, signal):
    found = ending(member(ended(terminated(code, T))))
    assert (found.cause, found.exit_code, found.fatal_signal) == ("exit", code, signal)
    assert (found.node, found.member) == ("wrk-1", "")


def test_only_the_container_that_ended_the_pod_counts():
    def with_a_logger(main, **spec):
        oom = terminated(137, T + 50, "OOMKilled", "logger's words", "logger")
        where = "initContainerStatuses" if "initContainers" in spec else "containerStatuses"
        status = ended(main) | {"phase": "Failed"}
        (found,) = members_of(member(status | {where: [oom, *status.get(where, [])]}, **spec))
        return found.ending.cause, found.ending.at, found.last_words

    both = [container(name="logger"), container(1)]
    sidecar = [container(name="logger", restartPolicy="Always")]
    assert with_a_logger(terminated(1, T, message="no data"), containers=both) == ("exit", T, "no data")
    assert with_a_logger(terminated(1, T), initContainers=sidecar) == ("exit", T, "")
    assert with_a_logger(terminated(0, T), containers=both) == ("out_of_memory", T + 50, "logger's words")


def test_last_words_stay_out_of_the_ending_and_hidden_names_stay_hidden():
    crashed = member(ended(terminated(1, T, message="token=s3cret")))
    assert b"s3cret" not in msgspec.json.encode(ending(crashed))
    preempted = event("Preempted", "other", related={"name": "s3cret", "namespace": "ml"})
    hidden = members_of(crashed, preempted, settings=Kubernetes(name="prod", hide_names=True))
    assert len(hidden) == 2 and "s3cret" not in repr([(it.name, it.ending, it.last_words) for it in hidden])


def test_a_crash_loop_has_its_last_ending():
    status = {"containerStatuses": [backing_off(terminated(137, T, "OOMKilled", "bye"), 4)]}
    (holder,) = snapshot([node("wrk-1"), member(status)]).holders
    last = holder.failure.ending
    assert (last.cause, last.at, last.node, holder.failure.last_words) == ("out_of_memory", T, "wrk-1", "bye")


def test_a_taint_evicts_unless_its_node_is_dead():
    status = marked("DeletionByTaintManager")
    assert ending(member(status, deleted(T), on="dead")).cause == "node_failed"
    found = ending(node("hot", taints=["repair=fan:NoExecute"]), member(status, deleted(T), on="hot"))
    assert found.cause == "evicted" and "repair=fan" in found.message


def test_a_pod_deleted_before_it_had_a_node_lost_none():
    inventory = Inventory(Kubernetes(name="c"))
    for kind, it in ((kinds.NODES, node("wrk-1")), (kinds.PODS, member({"phase": "Failed"}, deleted(T, 0), on=""))):
        keyed = inventory.read(kind, msgspec.Raw(msgspec.json.encode(it)))
        inventory.put(kind, keyed.key, keyed.record)
    inventory.endings.note_dead_nodes({}, [], T)
    assert ending_of(inventory.endings.prepare()()).cause == "cancelled"


def test_a_node_that_was_not_saved_has_not_failed():
    assert members_of(member({}, on="unsaved")) == ()
    assert ending(member({}, deleted(T), on="unsaved")).cause == "cancelled"


@pytest.mark.parametrize(("code", "cause"), [(0, "completed"), (3, "exit")])
def test_workers_that_their_controller_deletes_end_as_their_launcher_did(code, cause):
    launcher = member(ended(terminated(code, T)), {"labels": TORCH}, "train-master-0", "wrk-2", gpus=0)
    (worker,) = members_of(launcher, member({}, {"labels": TORCH} | deleted(T + 1), "train-worker-0"))
    found = worker.ending
    assert (found.cause, found.exit_code, found.member, found.node) == (cause, code, "train-master-0", "wrk-2")


def test_ray_deletes_its_pods_however_it_ends():
    assert ending(member({}, {"labels": {"ray.io/cluster": "train"}} | deleted(T))).cause == "unknown"


def test_a_job_says_why_it_deleted_its_pods():
    stopped = member(ended(terminated(143, T + 5)), OF_A_JOB | deleted(T), "train-bcdfg")
    assert ending(stopped, batch(condition("FailureTarget", "DeadlineExceeded", T))).cause == "time_limit"
    gave_up = batch(condition("Failed", "BackoffLimitExceeded", T))
    assert ending(stopped, gave_up).cause == "cancelled"
    restarted = running(T, restartCount=2, lastState=terminated(7, T - 20)["state"])
    found = ending(member({"containerStatuses": [restarted]}, OF_A_JOB | deleted(T), "train-bcdfg"), gave_up)
    assert (found.cause, found.exit_code, found.reason) == ("exit", 7, "BackoffLimitExceeded")


def test_a_job_outlives_its_pods():
    policy = "Container main for pod ml/train-bcdfg failed with exit code 42 matching FailJob rule at index 0"
    assert ending(batch(condition("Failed", "PodFailurePolicy", T, policy))).exit_code == 42
    assert ending(batch(condition("Failed", "DeadlineExceeded", T))).cause == "time_limit"
    gave_up = batch(condition("Failed", "BackoffLimitExceeded", T))
    assert (ending(gave_up).reason, ending(gave_up).exit_code) == ("BackoffLimitExceeded", None)
    assert ending(gave_up, event("Preempted", "train-0-bcdfg")).cause == "preempted"
    first_try = member(ended(terminated(1, T - 900)), OF_A_JOB, "train-bcdfg")
    assert ending(first_try, batch(condition("Complete", "", T))).cause == "completed"


def test_a_sweep_has_failed_even_if_its_last_task_completed():
    tasks = [member(ended(terminated(code, T - 900 * code)), OF_A_JOB, f"train-{code}") for code in (0, 2)]
    found = ending(*tasks, batch(condition("Failed", "FailedIndexes", T)))
    assert (found.cause, found.exit_code, found.member) == ("exit", 2, "train-2")


def test_events_outlive_pods_and_jobs():
    preempted = event(
        "Preempted", "train", "Preempted by pod 1a on node wrk-1", related={"name": "x", "namespace": "ml"}
    )
    found = ending(preempted, member({}, OF_A_JOB, "x"))
    assert (found.cause, found.by, found.node) == ("preempted", "ml/train", "wrk-1")
    assert ending(event("DeadlineExceeded", "train", kind="Job")).cause == "time_limit"
    assert ending(event("TaintManagerEviction", "train", "Marking for deletion Pod ml/train")).cause == "evicted"
    assert ending(event("TaintManagerEviction", "train", "Cancelling deletion of Pod ml/train")) is None


def test_kueue_says_why_it_suspended_a_job():
    evicted = workload("ml/job-train-1", [(1, 1)], owners=["train"])
    evicted["metadata"]["ownerReferences"] = OF_A_JOB["ownerReferences"]
    message = "Preempted to accommodate a workload (UID: w2, JobUID: j2) due to prioritization in the ClusterQueue"
    evicted["status"]["conditions"].append(condition("Evicted", "Preempted", T, message))
    urgent = member({}, {"ownerReferences": [{"kind": "Job", "name": "urgent", "uid": "j2"}]}, "urgent-bcdfg")
    found = ending(evicted, urgent, member({}, OF_A_JOB | deleted(T + 1), "train-bcdfg"))
    assert (found.cause, found.by) == ("preempted", "ml/urgent")


def test_a_follower_keeps_what_it_saw_first():
    inventory = Inventory(Kubernetes(name="prod"))

    def causes_after(kind, changed, is_gone=False):
        keyed = inventory.read(kind, msgspec.Raw(msgspec.json.encode(changed)))
        inventory.put(kind, keyed.key, None if is_gone else keyed.record)
        return {it.name: it.ending.cause for it in inventory.snapshot(T).ended}

    causes_after(kinds.NODES, node("wrk-1"))
    assert causes_after(kinds.PODS, member({})) == {}
    assert causes_after(kinds.NODES, node("wrk-1"), is_gone=True) == {"train": "node_failed"}
    assert causes_after(kinds.NODES, node("wrk-1")) == {}  # its kubelet has registered it again
    assert causes_after(kinds.PODS, member({}, deleted(T))) == {"train": "cancelled"}
    assert causes_after(kinds.PODS, member(ended(terminated(0, T + 1)), deleted(T + 2, 0))) == {"train": "cancelled"}
    causes_after(kinds.PODS, member(ended(terminated(1, T)), name="b"))
    drained = member(ended(terminated(1, T), **marked("EvictionByEvictionAPI")), deleted(T, 0), "b")
    assert causes_after(kinds.PODS, drained)["b"] == "exit"
