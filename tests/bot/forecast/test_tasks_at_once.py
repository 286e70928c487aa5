"""A sweep: how many of its tasks run at once, what caps that, and when the last ends."""

import json
import time
from datetime import datetime
from pathlib import Path

import pytest

from bot.forecast import Places, last_end
from tests.bot.engine.test_kueue import flavor, queue
from tests.support import slurm_records as records
from tests.support.objects import GPU, container, controller, node, pod, quota, stamp

HOUR = 3600
TWO_NODES = [node("a"), node("b")]


def hours_left(tasks):
    return round((datetime.fromisoformat(tasks["last_ends"]).timestamp() - time.time()) / HOUR, 1)


def manifest(parallelism, completions, **spec):
    template = {"metadata": {"labels": {"app": "s"}}, "spec": {"containers": [container(1)], **spec}}
    job = controller("Job", "s", "lab", template=template, parallelism=parallelism, completions=completions)
    Path("job.json").write_text(json.dumps(job))
    return "-f job.json"


@pytest.mark.parametrize("verb", ["free", "when"])
@pytest.mark.parametrize(
    ("words", "at_once", "hours"),
    [
        ("1 tasks=200 time=4h", 16, 52),
        ("1 tasks=10 time=4h", 10, 4),
        ("3 tasks=9 time=1h", 4, 3),
        ("1 cpu=20 tasks=7 time=1h", 6, 2),
        ("4 nodes=2 tasks=5 time=1h", 2, 3),
        ("1 tasks=100000 time=6m", 16, 625),
    ],
)
def test_the_room_caps_it(ask, verb, words, at_once, hours):
    tasks = ask(TWO_NODES, f"{verb} {words} -o json").json["tasks"]
    assert (tasks["at_once"], hours_left(tasks)) == (at_once, hours)


def test_with_no_length_there_is_no_end(ask):
    assert ask(TWO_NODES, "free 1 tasks=50 -o json").json["tasks"] == {"total": 50, "at_once": 16, "last_ends": None}
    assert "can't say when the last ends" in ask(TWO_NODES, "when 1 tasks=50").out


def test_one_job_is_no_sweep(ask):
    assert ask(TWO_NODES, "free 1 -o json").json["tasks"] is None
    assert ask(TWO_NODES, f"free {manifest(4, 4)} -o json").json["tasks"] is None


def test_a_quota_caps_it(ask):
    cluster = [*TWO_NODES, quota("lab", {f"requests.{GPU}": 7}, {f"requests.{GPU}": 2}), pod("lab/other", "a", 2)]
    assert ask(cluster, "free 2 tasks=9 ns=lab -o json").json["tasks"]["at_once"] == 2
    assert "allows 7 GPUs, with 2" in ask(cluster, "when 2 tasks=9 ns=lab").out


def test_a_queue_lets_in_only_what_it_has_and_may_borrow(ask):
    cluster = [*TWO_NODES, flavor(), *queue("default", 3, cohortName="all"), *queue("lender", 2, cohortName="all")]
    assert ask(cluster, "free 1 tasks=20 ns=nlp -o json").json["tasks"]["at_once"] == 5


def test_a_quota_that_shuts_some_nodes_is_named(ask):
    cluster = [node("a"), node("amd", {"amd.com/gpu": 2}, labels={}), quota("lab", {f"requests.{GPU}": 0})]
    assert "2 of its 9 tasks would run at once: lab/gpus allows 0" in ask(cluster, "when 1 tasks=9 ns=lab").out


def test_on_a_full_cluster_it_says_how_many_run_later(slurm):
    now = int(time.time())
    times = {"start_time": records.wrapped(now - 8 * HOUR), "end_time": records.wrapped(now + 2 * HOUR)}
    reply = {"nodes": [records.node("a", 4, ("MIXED",))], "jobs": [records.job(1, "a", 4, **times)]}
    tasks = slurm("free 1 tasks=8 time=1h -o json", **reply).json["tasks"]
    assert (tasks["at_once"], hours_left(tasks)) == (0, 4)
    assert "Then up to 4 of its 8 tasks" in slurm("free 1 tasks=8 time=1h", **reply).out


def test_the_verdict_is_that_of_its_first_task(ask):
    for cluster, words, verdict in (([node("a"), pod("x/hog", "a", 8)], "1", "waits"), (TWO_NODES, "9", "never")):
        answer = ask(cluster, f"free {words} tasks=5 time=1h -o json").json
        assert (answer["verdict"], answer["tasks"]) == (verdict, {"total": 5, "at_once": 0, "last_ends": None})


def test_a_job_runs_as_many_pods_as_its_parallelism_and_its_rules_allow(ask):
    tasks = ask(TWO_NODES, f"when {manifest(4, 10, activeDeadlineSeconds=HOUR)} -o json").json["tasks"]
    assert (tasks["total"], tasks["at_once"], hours_left(tasks)) == (10, 4, 3)

    term = {"labelSelector": {"matchLabels": {"app": "s"}}, "topologyKey": "host"}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    hosts = [node(name, labels={"host": name}) for name in "ab"]
    tasks = ask(hosts, f"when {manifest(4, 10, affinity=apart, activeDeadlineSeconds=HOUR)} -o json").json["tasks"]
    assert (tasks["at_once"], hours_left(tasks)) == (2, 5)


@pytest.mark.parametrize(
    ("options", "at_once", "hours"),
    [("--array=1-12%2", 2, 6), ("--array=1-12", 4, 3), ("--array=1-3 --exclusive", 1, 3), ("--array=1-20", 4, 4)],
)
def test_an_array_spreads_as_other_jobs_end(slurm, options, at_once, hours):
    """The second node comes free in two hours."""
    now = int(time.time())
    times = {"start_time": records.wrapped(now - 8 * HOUR), "end_time": records.wrapped(now + 2 * HOUR)}
    nodes = [records.node("a"), records.node("b", 4, ("MIXED",))]
    Path("job.sh").write_text(f"#!/bin/sh\n#SBATCH --gres=gpu:1 -c1 --mem=1G -t60 -p main {options}\n")
    tasks = slurm("when -f job.sh -o json", nodes=nodes, jobs=[records.job(1, "b", 4, **times)]).json["tasks"]
    assert (tasks["at_once"], hours_left(tasks)) == (at_once, hours)


def test_the_tasks_that_wait_follow_those_that_run_under_a_throttle(slurm):
    now, wrapped = int(time.time()), records.wrapped
    array = {"array_job_id": wrapped(7), "name": "s", "time_limit": wrapped(60)}
    running = []
    for task, left in enumerate((600, 3000)):
        times = {"start_time": wrapped(now + left - HOUR), "end_time": wrapped(now + left)}
        running.append(records.job(8 + task, "a", 1, array_task_id=wrapped(task), **times, **array))
    rest = records.pending(7, "gres/gpu:1", array_task_string="2-5%2", state_reason="JobArrayTaskLimit", **array)
    reply = {"nodes": [records.node("a", 2, ("MIXED",))], "jobs": [*running, rest]}
    tasks = slurm("when 7 -o json", **reply).json["tasks"]
    assert (tasks["total"], tasks["at_once"], hours_left(tasks)) == (6, 2, 2.8)
    assert "2 tasks run at once: it asks for no more" in slurm("when 7", **reply).out


def test_a_job_under_way_ends_once_the_rest_have_followed_its_pods(ask):
    template = {"spec": {"containers": [container(1)], "activeDeadlineSeconds": HOUR}}
    job = controller("Job", "s", "lab", template=template, parallelism=2, completions=10)
    owned = {"ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": "s", "controller": True}]}
    started = {"startTime": stamp(time.time() - HOUR / 2)}
    pods = [pod(f"lab/s-{it}", "a", meta=owned, status=started, activeDeadlineSeconds=HOUR) for it in "xy"]
    cluster = [*TWO_NODES, job | {"status": {"active": 2, "succeeded": 4}}, *pods]
    tasks = ask(cluster, "job s -o json").json["tasks"]
    assert (tasks["total"], tasks["at_once"], hours_left(tasks)) == (10, 2, 2.5)


def test_a_place_that_opens_too_late_takes_no_task():
    assert last_end([Places(0, 2), Places(25, 10)], tasks=6, length=10) == 30
    assert last_end([Places(0, 2), Places(5, 4)], tasks=6, length=10) == 20
    assert last_end([Places(0, 0)], tasks=6, length=10) is None
