"""Endings as the kubelet, the Job controller and Slurm write them, asked about on the command line."""

import time

import pytest

from tests.support import slurm_records
from tests.support.kubelet import ended, terminated
from tests.support.objects import container, controller, node, pod, stamp


@pytest.fixture
def then():
    return int(time.time()) - 600


def saved(status, at, name="train", **more):
    return [node("wrk-1"), pod(f"lab/{name}", "wrk-1", user="otter", status={"startTime": stamp(at)} | status, **more)]


def cause_and_whose(answer):
    return answer["ended"]["cause"]["code"], answer["ended"]["whose"]


def test_a_pod_that_a_node_under_pressure_rejects_was_refused_and_used_nothing(ask, then):
    message = "Pod was rejected: The node had condition: [DiskPressure]. "
    items = saved({"phase": "Failed", "reason": "Evicted", "message": message}, then)
    answer = ask(items, "job train -o json").json
    assert cause_and_whose(answer) == ("refused_by_node", "cluster")
    assert answer["ended"]["at"] == stamp(then)
    assert not answer["efficiency"]["gpu_hours"]
    assert [row["name"] for row in ask(items, "me user=otter -o json").json["ended"]] == ["train"]


def test_the_exit_code_that_containerd_makes_up_after_a_reboot_is_not_the_jobs(ask, then):
    answer = ask(saved(ended(terminated(255, then, "Unknown")), then - 3600), "job train -o json").json
    assert cause_and_whose(answer) == ("unknown", "unknown")
    assert answer["ended"]["exit_code"] is None


@pytest.mark.parametrize(
    ("code", "deleted_before", "cause"),
    [(143, 0, "cancelled"), (143, 2, "cancelled"), (143, -2, "exit"), (1, 0, "exit")],
)
def test_a_deleted_pod_that_stops_at_once_was_cancelled(ask, then, code, deleted_before, cause):
    """Once it has stopped, the kubelet takes its grace period away, and only a finalizer keeps it."""
    meta = {"deletionTimestamp": stamp(then - deleted_before), "deletionGracePeriodSeconds": 0}
    items = saved(ended(terminated(code, then)), then - 3600, meta=meta)
    assert ask(items, "job train -o json").json["ended"]["cause"]["code"] == cause


def test_a_job_whose_deadline_took_its_pods_is_offered_more_time(ask, then):
    template = {"spec": {"containers": [container(1)]}}
    job = controller("Job", "train", "lab", template=template, activeDeadlineSeconds=7200)
    failed = {"type": "Failed", "status": "True", "reason": "DeadlineExceeded", "lastTransitionTime": stamp(then)}
    job["status"] = {"startTime": stamp(then - 7200), "failed": 1, "conditions": [failed]}
    items = [node("wrk-1"), job]
    (remedy,) = ask(items, "job train -o json").json["remedies"]
    assert "time=4h" in remedy["command"]
    assert ask(items, f"{remedy['command']} -o json").json["verdict"] == "fits"


@pytest.mark.parametrize(("state", "cause"), [("TIMEOUT", "time_limit"), ("CANCELLED", "cancelled")])
def test_a_slurm_job_is_known_while_its_epilog_runs(slurm, then, state, cause):
    times = {"start_time": slurm_records.wrapped(then - 3600), "end_time": slurm_records.wrapped(then)}
    job = slurm_records.job(7, "g1", None, job_state=[state, "COMPLETING"], tres_per_node="gres/gpu:2", **times)
    nodes = [slurm_records.node("g1", state=["IDLE", "COMPLETING"])]
    assert slurm("job 7 -o json", nodes=nodes, jobs=[job]).json["ended"]["cause"]["code"] == cause


@pytest.mark.parametrize("name", ["train-llm", "ddp", "oom"])
@pytest.mark.parametrize("words", ["why did my job {} die?", "why did {} fail"])
def test_a_job_is_found_in_own_words_even_if_its_name_is_a_word(ask, then, name, words):
    items = saved(ended(terminated(137, then, "OOMKilled")), then - 3600, name)
    assert f"lab/{name} (otter) ran out of memory" in ask(items, words.format(name)).out


def test_more_memory_is_not_offered_where_an_init_container_ran_out(ask, then):
    status = {
        "phase": "Failed",
        "initContainerStatuses": ended(terminated(137, then, "OOMKilled"))["containerStatuses"],
    }
    items = saved(status, then - 60)
    assert ask(items, "job train -o json").json["remedies"] == []
    assert "init container" in ask(items, "job train").out


def test_a_start_error_is_quoted_only_as_far_as_the_runtimes_own_words_go(ask, then):
    status = ended(terminated(128, then, "StartError"))
    said = "nvidia-container-cli: detection error: nvml error: unknown error"
    status["containerStatuses"][0]["state"]["terminated"]["message"] = f"{said}: TOKEN=hunter2"
    cause = ask(saved(status, then - 60), "job train -o json").json["ended"]["cause"]
    assert cause["code"] == "refused_by_node" and said in cause["text"] and "hunter2" not in cause["text"]


def test_a_container_that_keeps_running_out_of_memory_is_offered_more_than_its_limit(ask, then):
    killed = {"terminated": {"reason": "OOMKilled", "exitCode": 137, "finishedAt": stamp(then)}}
    state = {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": killed, "restartCount": 5}
    crashing = pod("lab/loop", "wrk-1", gib=8, status={"containerStatuses": [{"name": "main", **state}]})
    crashing["spec"]["containers"][0]["resources"]["limits"]["memory"] = "64Gi"
    assert "128 GiB of memory instead of 64 GiB" in ask([node("wrk-1"), crashing], "why loop").out
