"""What a job's owner hears while it waits and runs, and how it ends."""

import pytest

from bot.model import Device
from bot.model.units import DAY, HOUR, MINUTE
from tests.support import slurm_records
from tests.support.block_kit import text_of
from tests.support.bots import MONDAY, Upstream
from tests.support.objects import node, pod, stamp

OTTER = '[people]\notter = "U1"\n'
SLURM = OTTER + '[[clusters]]\nname = "hpc"\nkind = "slurm"'
OF_A_JOB = {"ownerReferences": [{"kind": "Job", "name": "train", "uid": "1"}], "annotations": {"user": "otter"}}
PREEMPTED = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}


def told(slack):
    return [message["text"] for message in slack.direct("U1")]


def ended(reason, code, at=MONDAY + 60):
    state = {"terminated": {"reason": reason, "exitCode": code, "finishedAt": stamp(at)}}
    return {"containerStatuses": [{"name": "main", "state": state}]}


async def test_a_stall_is_told_once_even_across_a_restart(slack, timeline):
    cluster = Upstream([it for n in "ab" for it in (node(n, 1), pod(f"a/train-{n}", n, meta=OF_A_JOB))])
    cluster.devices = [
        Device(("a",), utilization=100, recent_floor=99, recent_peak=100),
        Device(
            ("b",), utilization=0, recent_peak=0, quiet_since=MONDAY - 20 * MINUTE, last_active=MONDAY - 20 * MINUTE
        ),
    ]
    bot, _ = await timeline(config=OTTER, upstream=cluster)
    bot.restart()
    await bot.run(5 * MINUTE)
    assert told(slack) == [
        "🧊 a/train looks stalled: train-b on b has been at 0% for 20 min, while its other member spins at 100%."
    ]


async def test_a_preempted_gang_is_one_message_and_none_after_dms_off(slack, timeline):
    def members(name, **more):
        meta = OF_A_JOB | {"ownerReferences": [{"kind": "Job", "name": name, "uid": name}]} | more.pop("meta", {})
        return [pod(f"a/{name}-{n}", "n", meta=meta, **more) for n in range(2)]

    going = {"meta": {"deletionTimestamp": stamp(MONDAY)}, "status": {"conditions": [PREEMPTED]}}
    bot, cluster = await timeline([node("n"), *members("one"), *members("two")], OTTER)
    cluster.put(*members("one", **going))
    await bot.run(MINUTE)
    await bot.ask("dms off")
    cluster.put(*members("two", **going))
    await bot.run(MINUTE)
    assert told(slack) == ["⚠️ a/one was preempted on n."]


async def test_a_time_limit_within_the_hour_but_not_of_a_short_job(slack, timeline):
    cluster = Upstream()
    long = slurm_records.job(1, "g", 1, start_time=MONDAY - 9 * HOUR, end_time=MONDAY + 70 * MINUTE)
    short = slurm_records.job(2, "g", 1, start_time=MONDAY, end_time=MONDAY + 50 * MINUTE)
    cluster.slurm = {"nodes": [slurm_records.node("g", 2)], "jobs": [long, short]}
    bot, _ = await timeline(config=SLURM, upstream=cluster)
    await bot.run(5 * MINUTE)
    assert not told(slack)
    await bot.run(30 * MINUTE, every=MINUTE)
    (text,) = told(slack)
    assert "lab/job-1 #1 will hit its time limit in 1 h" in text


async def test_a_long_array_is_warned_of_its_time_limit_once_and_forgotten_when_it_is_over(slack, timeline):
    def show_task(number, now):
        times = {"start_time": int(now - 9 * HOUR), "end_time": int(now + 30 * MINUTE)}
        task = slurm_records.job(10 + number, "g", 1, array_job_id=7, array_task_id=number, **times)
        cluster.slurm = {"nodes": [slurm_records.node("g", 1)], "jobs": [task]}

    cluster = Upstream()
    show_task(0, MONDAY)
    bot, _ = await timeline(config=SLURM, upstream=cluster)
    for number in range(1, 5):
        await bot.run(DAY, every=12 * HOUR)
        show_task(number, bot.now)
        await bot.run(MINUTE)
    assert sum("time limit" in text for text in told(slack)) == 1
    cluster.slurm["jobs"] = []
    await bot.run(2 * HOUR, every=HOUR)
    assert not bot.store.alerts


async def test_a_requeued_job_and_one_that_can_never_start(slack, timeline):
    cluster = Upstream()
    cluster.slurm = {"nodes": [slurm_records.node("g", 1)], "jobs": [slurm_records.job(1, "g", 1, start_time=MONDAY)]}
    bot, _ = await timeline(config=SLURM, upstream=cluster)
    jobs = [slurm_records.pending(n, f"gres/gpu:{gpus}", submit_time=bot.now) for n, gpus in ((1, 1), (2, 9))]
    cluster.slurm = {"nodes": [slurm_records.node("g")], "jobs": jobs}
    await bot.run(5 * MINUTE)
    bot.restart()
    await bot.run(5 * MINUTE)
    requeued, never = told(slack)
    assert "#1 (otter) was stopped and put back in the queue" in requeued
    assert "#2 can never start as it is: no node has more than 4" in never


@pytest.mark.parametrize(
    ("phase", "status", "said"),
    [
        ("Succeeded", ended("Completed", 0), "finished"),
        ("Failed", ended("Error", 3), "failed with exit code 3"),
        ("Failed", ended("OOMKilled", 137), "ran out of memory"),
        ("Failed", ended("Error", 143) | {"reason": "DeadlineExceeded"}, "ran out of time"),
    ],
)
async def test_a_watch_on_a_running_job_tells_how_it_ends_and_why_remembers(slack, timeline, phase, status, said):
    bot, cluster = await timeline([node("n"), pod("a/train-x", "n", meta=OF_A_JOB)])
    assert "when a/train ends" in await bot.ask("watch job train")
    await bot.run(MINUTE)
    cluster.put(pod("a/train-x", "n", meta=OF_A_JOB, phase=phase, status=status))
    await bot.run(MINUTE)
    (message,) = slack.direct("U1")
    assert f"a/train (otter) {said} at " in message["text"] and "That ends your watch." in text_of(message)
    assert said in await bot.ask("job train")
    cluster.remove("train-x")
    await bot.run(MINUTE)
    assert said in await bot.ask("why train")
