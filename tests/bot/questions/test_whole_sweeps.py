"""An array, a Job whose pods work alone, and the jobs of a pattern, each shown as one thing."""

import time
from datetime import datetime

import pytest

from bot.model.units import HOUR
from tests.support import slurm_records
from tests.support.bots import MONDAY, Upstream
from tests.support.objects import container, controller, node, pod, stamp
from tests.support.slurm_records import pending, wrapped

COUNTS = ("total", "done", "failed", "running", "waiting")


def counts(answer):
    return tuple(answer["tasks"][key] for key in COUNTS)


def task(index, state="RUNNING", now=None, **more):
    now = now or time.time()
    record = slurm_records.job(100 + index, "a", 1 if state == "RUNNING" else None, job_state=[state], name="scan")
    record |= {"array_job_id": wrapped(7), "array_task_id": wrapped(index), "tres_per_node": "gres/gpu:1"}
    ends = now + HOUR if state == "RUNNING" else now - 60 + index
    times = {"submit_time": now - 2 * HOUR, "start_time": now - HOUR, "end_time": ends}
    return record | {key: wrapped(int(at)) for key, at in times.items()} | {"time_limit": wrapped(120)} | more


def rest(indices, now=None):
    more = {"array_job_id": wrapped(7), "array_task_string": indices, "state_reason": "JobArrayTaskLimit"}
    submitted = wrapped(int((now or time.time()) - 2 * HOUR))
    return pending(7, "gres/gpu:1", name="scan", submit_time=submitted, time_limit=wrapped(120), **more)


def cluster(*jobs):
    return {"nodes": [slurm_records.node("a", sum(job["job_state"] == ["RUNNING"] for job in jobs))], "jobs": jobs}


@pytest.mark.parametrize("words", ["job 7", "why 7", "when 7", "job scan", "why lab/scan", "job sc*", "when sc*"])
def test_an_array_under_way(slurm, words):
    reply = cluster(task(0, "COMPLETED"), task(1, "COMPLETED"), task(2, "TIMEOUT"), task(3), rest("4-9%1"))
    answer = slurm(f"{words} -o json", **reply).json
    assert counts(answer) == (10, 2, 1, 1, 6)
    assert (answer["tasks"]["at_once"], answer["tasks"]["may_be_short"]) == (1, False)
    assert answer["tasks"]["last_ends"]
    said = " ".join(slurm(f"{words} -v", **reply).out.split())
    assert "has 10 tasks: 2 done, 1 failed, 1 running and 6 waiting." in said
    assert "#7_2 (otter) ran out of time" in said
    assert said.count("The last task should end") == 1


def test_one_task_is_not_the_sweep(slurm):
    answer = slurm("job 7_0 -o json", **cluster(task(0, "TIMEOUT"), task(1), rest("2-9%1"))).json
    assert "tasks" not in answer
    assert answer["ended"]["state"] == "TIMEOUT"


def test_an_array_that_has_ended(slurm):
    reply = cluster(task(0, "TIMEOUT"), task(1, "COMPLETED"), task(2, "COMPLETED"), task(3, "CANCELLED"))
    answer = slurm("job 7 -o json", **reply).json
    assert (counts(answer), answer["tasks"]["cancelled"]) == ((4, 2, 1, 0, 0), 1)
    assert answer["ended"]["state"] == "TIMEOUT"
    assert "has ended. Of its 4 tasks: 2 done, 1 failed and 1 cancelled." in slurm("why scan", **reply).out


def test_a_count_that_may_be_short_says_so(slurm):
    assert "The counts may be short" in slurm("job 7", **cluster(task(3), rest("4-9%1"))).out


async def test_tasks_that_the_controller_has_forgotten_come_from_the_store(timeline):
    hpc = Upstream()
    hpc.slurm = cluster(task(0, now=MONDAY), task(1, now=MONDAY), rest("2-3%2", MONDAY))
    bot, _ = await timeline(config='[[clusters]]\nname = "hpc"\nkind = "slurm"', upstream=hpc)
    await bot.run(120)
    later = [task(index, now=MONDAY, start_time=wrapped(MONDAY + 140)) for index in (2, 3)]
    ended = {"now": MONDAY, "end_time": wrapped(MONDAY + 120)}
    hpc.slurm = cluster(task(0, "COMPLETED", **ended), task(1, "TIMEOUT", **ended), *later)
    await bot.run(120)
    hpc.slurm = cluster(*later)
    await bot.run(120)
    assert counts((await bot.reply("job 7")).json()) == (4, 1, 1, 2, 0)

    hpc.slurm = cluster(task(2, "COMPLETED", **ended), task(3, "COMPLETED", **ended))
    await bot.run(120)
    hpc.slurm = cluster()
    await bot.run(120)
    for words in ("job 7", "why scan", "job s*"):
        assert counts((await bot.reply(words)).json()) == (4, 3, 1, 0, 0)


def batch_job(status, **spec):
    template = {"spec": {"containers": [container(1, 1, 1)]}}
    return controller("Job", "scan", "a", template=template, completions=10, parallelism=2, **spec) | {"status": status}


def its_pod(name, on="n", **more):
    return pod(f"a/{name}", on, meta={"ownerReferences": [{"kind": "Job", "name": "scan"}]}, **more)


def test_a_jobs_controller_counts_the_pods_that_are_gone(ask):
    status = {"active": 2, "succeeded": 3, "failed": 2, "failedIndexes": "1-2"}
    items = [node("n", 4), batch_job(status, backoffLimitPerIndex=0), its_pod("scan-5"), its_pod("scan-6")]
    assert counts(ask(items, "job scan -o json").json) == (10, 3, 2, 2, 3)
    assert counts(ask(items, "why scan -o json").json) == (10, 3, 2, 2, 3)
    assert "tasks" not in ask(items, "job scan-5 -o json").json


def test_pods_that_are_done_tell_when_the_last_ends(ask):
    now = int(time.time())
    exited = {"terminated": {"exitCode": 0, "startedAt": stamp(now - 2 * HOUR), "finishedAt": stamp(now - HOUR)}}
    status = {"startTime": stamp(now - 2 * HOUR), "containerStatuses": [{"name": "main", "state": exited}]}
    running = [its_pod(name, status={"startTime": stamp(now)}) for name in ("scan-4", "scan-5")]
    done = its_pod("scan-0", phase="Succeeded", status=status)
    tasks = ask([node("n", 4), batch_job({"active": 2, "succeeded": 4}), done, *running], "job scan -o json").json[
        "tasks"
    ]
    assert datetime.fromisoformat(tasks["last_ends"]).timestamp() == pytest.approx(now + 3 * HOUR, abs=120)


def test_a_job_between_two_pods_has_not_ended(ask):
    items = [node("n", 4), batch_job({"succeeded": 3}), its_pod("scan-2", phase="Succeeded")]
    answer = ask(items, "job scan -o json").json
    assert counts(answer) == (10, 3, 0, 0, 7)
    assert "ended" not in answer
    assert ask(items, "job scan").out.startswith("a/scan has 10 tasks: 3 done and 7 waiting.")


def test_a_job_that_gave_up(ask):
    failed = {"type": "Failed", "status": "True", "reason": "BackoffLimitExceeded", "lastTransitionTime": stamp(MONDAY)}
    items = [node("n", 4), batch_job({"succeeded": 3, "failed": 1, "conditions": [failed]})]
    assert "Of its 10 tasks: 3 done, 1 failed and 6 cancelled." in ask(items, "job scan").out


@pytest.mark.parametrize("verb", ["job", "why", "when"])
@pytest.mark.slow
def test_a_pattern_names_jobs_that_wait_and_that_have_ended(gpus, verb):
    answer = gpus(f"--demo {verb} ablation-* -o json").json
    assert counts(answer) == (5, 1, 1, 0, 3)
    assert [job["state"] for job in answer["jobs"]] == ["waiting"] * 3 + ["ended"] * 2


@pytest.mark.slow
def test_a_pattern_keeps_to_its_team(gpus):
    assert "no GPU job that matches vision/ablation-*" in gpus("--demo job vision/ablation-*").err
