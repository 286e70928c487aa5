"""Who hears of an ending, and how often."""

import pytest

from bot.errors import InputError
from bot.model import Device
from bot.model.efficiency import Efficiency
from bot.model.units import DAY, HOUR, MINUTE
from tests.support import slurm_records
from tests.support.block_kit import text_of
from tests.support.bots import MONDAY, Measured, Upstream
from tests.support.objects import node, pod, stamp

OTTER = '[people]\notter = "U1"\n'
SLURM = OTTER + '[[clusters]]\nname = "hpc"\nkind = "slurm"\n'
BYSTANDER = [node("other"), pod("b/other", "other")]


def running(number, hours=2, gpus=1, **more):
    start = int(MONDAY - hours * HOUR)
    times = {"submit_time": start, "start_time": start, "tres_per_node": f"gres/gpu:{gpus}"}
    return slurm_records.job(number, "g", gpus, **times | more)


def over(job, at, state="FAILED"):
    code = {"exit_code": {"return_code": 3}} if state == "FAILED" else {}
    return job | {"job_state": [state], "end_time": int(at)} | code


def tasks(number, **more):
    return [running(100 + n, name="scan", array_job_id=7, array_task_id=n, **more) for n in range(number)]


def show(cluster, jobs, state="MIXED"):
    cluster.slurm = {"nodes": [slurm_records.node("g", 0, [state], gres="gpu:a100:2000")], "jobs": jobs}


async def on_slurm(timeline, jobs, config=SLURM, devices=None):
    cluster = Upstream()
    cluster.devices = devices
    show(cluster, jobs)
    bot, _ = await timeline(config=config, upstream=cluster)
    return bot, cluster


def training(at=None):
    began = stamp(MONDAY - 2 * HOUR)
    state = {"terminated": {"reason": "Error", "exitCode": 3, "finishedAt": stamp(at or 0), "message": "hunter2"}}
    ending = {"containerStatuses": [{"name": "main", "state": state}]} if at else {}
    more = {
        "meta": {"creationTimestamp": began, "annotations": {"user": "otter"}},
        "phase": "Failed" if at else "Running",
    }
    return pod("a/train", "n", status={"startTime": began} | ending, **more)


def commands(message):
    return [it["value"] for block in message["blocks"] if block["type"] == "actions" for it in block["elements"]]


@pytest.mark.parametrize(
    ("minutes", "state", "messages"),
    [(11, "FAILED", 1), (5, "FAILED", 0), (2, "PREEMPTED", 1), (60, "COMPLETED", 0), (60, "CANCELLED", 0)],
)
async def test_only_a_failure_after_ten_minutes_or_a_preemption_is_told(slack, timeline, minutes, state, messages):
    job = running(1, minutes / 60)
    bot, cluster = await on_slurm(timeline, [job])
    show(cluster, [over(job, bot.now, state)])
    await bot.run(MINUTE)
    assert len(slack.direct("U1")) == messages


@pytest.mark.parametrize(("state", "kept"), [("FAILED", 0), ("PREEMPTED", 1)])
async def test_a_message_is_soon_forgotten_unless_its_job_may_be_stopped_again(slack, timeline, state, kept):
    bot, cluster = await on_slurm(timeline, [running(1)])
    show(cluster, [over(running(1), bot.now, state)])
    await bot.run(MINUTE)
    await bot.run(3 * DAY, every=6 * HOUR)
    assert len(slack.direct("U1")) == 1
    assert len(bot.store.alerts) == kept and not bot.store.deliveries


async def test_it_is_the_account_that_job_gives_and_neither_time_nor_a_restart_changes_it(slack, timeline):
    bot, cluster = await on_slurm(timeline, [running(1)])
    show(cluster, [over(running(1), bot.now)])
    await bot.run(MINUTE)
    (message,) = slack.direct("U1")
    assert "exit code 3" in message["text"] and "exit code 3" in await bot.ask(commands(message)[-2])
    await bot.run(30 * MINUTE, every=5 * MINUTE)
    bot.restart()
    await bot.run(2 * HOUR, every=30 * MINUTE)
    assert [it["edits"] for it in slack.direct("U1")] == [0]


async def test_nothing_old_is_told_at_a_first_start_or_after_a_long_absence(slack, timeline):
    bot, cluster = await on_slurm(timeline, [over(running(1), MONDAY - MINUTE, "PREEMPTED"), running(2)])
    show(cluster, [over(running(2), bot.now)])
    bot.now += 3 * HOUR
    bot.restart()
    await bot.run(MINUTE)
    assert not slack.direct("U1")


@pytest.mark.slow
async def test_an_array_has_one_message_and_few_edits(slack, timeline):
    jobs = tasks(40)
    bot, cluster = await on_slurm(timeline, jobs)
    for number, job in enumerate(jobs):
        jobs[number] = over(job, bot.now, "FAILED" if number else "OUT_OF_MEMORY")
        show(cluster, jobs)
        await bot.run(15)
    await bot.run(20 * MINUTE, every=5 * MINUTE)
    (message,) = slack.direct("U1")
    assert "40 jobs ended badly: lab/scan #7." in message["text"] and message["edits"] <= 7
    assert "Exited with an error: 39; out of memory: 1." in text_of(message)
    assert "(and 38 more like it)" in await bot.ask("me")


@pytest.mark.parametrize(
    ("names", "messages"),
    [
        (["lr0.01-bs32", "lr0.1-bs64", "lr1e-4-bs8"], 1),
        (["tune-x7k2p", "tune-bqzvw"], 1),
        (["train-llm", "train-vision"], 2),
        ([f"run-{a}{b}" for a in "ghijk" for b in "ghijk"], 5),
    ],
)
async def test_jobs_that_end_together_give_few_messages(slack, timeline, names, messages):
    jobs = [running(number + 1, name=name) for number, name in enumerate(names)]
    bot, cluster = await on_slurm(timeline, jobs)
    show(cluster, [over(job, bot.now) for job in jobs])
    await bot.run(MINUTE)
    assert len(slack.direct("U1")) == messages


async def test_a_second_try_that_fails_is_news_again(slack, timeline):
    job = running(1, name="train")
    bot, cluster = await on_slurm(timeline, [job])
    for number in (2, 3):
        again = running(number, (MONDAY - bot.now - 1) / HOUR, name="train")
        show(cluster, [over(job, bot.now), again])
        await bot.run(15 * MINUTE, every=3 * MINUTE)
        job = again
    assert len(slack.direct("U1")) == 2


@pytest.mark.parametrize("requeued", [False, True])
async def test_an_ending_that_comes_first_replaces_the_message_about_its_node(slack, timeline, requeued):
    bot, cluster = await on_slurm(timeline, [running(1)])
    after = slurm_records.pending(1, "gres/gpu:1") if requeued else over(running(1), bot.now, "NODE_FAIL")
    show(cluster, [after], "DOWN")
    await bot.run(10 * MINUTE, every=30)
    (message,) = slack.direct("U1")
    assert "job-1" in message["text"] and " g " in text_of(message) and len(slack.parents()) == 1


async def test_a_message_about_its_node_that_comes_first_becomes_the_ending(slack, timeline):
    bot, cluster = await timeline([node("n"), training(), *BYSTANDER], OTTER)
    cluster.put(node("n", ready="Unknown"))
    await bot.run(6 * MINUTE, every=30)
    assert "n went down while running a/train" in slack.direct("U1")[0]["text"]
    cluster.remove("train")
    await bot.run(MINUTE)
    cluster.put(node("n"))
    await bot.run(HOUR, every=5 * MINUTE)
    (message,) = slack.direct("U1")
    assert commands(message)[-1] == "dms off stopped" and message["edits"] == 1


@pytest.mark.parametrize("restarts", [False, True])
async def test_wasted_gpus_are_measured_a_few_at_a_time_kept_and_told_once(slack, timeline, monkeypatch, restarts):
    asked = []

    async def efficiency_of(_, run):
        asked.append(run.id)
        busy = run.id == "1"
        return Efficiency(24, 0.9 if busy else 0.2, 0 if busy else 3, 11_000, 0.5, 900)

    monkeypatch.setattr(Measured, "efficiency_of", efficiency_of)
    jobs = [running(1, 6, 4, name="good"), *tasks(25, hours=6, gpus=4)]
    bot, cluster = await on_slurm(timeline, jobs, devices=[Device(("g",), utilization=50)])
    show(cluster, [over(job, bot.now, "COMPLETED") for job in jobs])
    await bot.check()
    assert len(asked) == 10
    if restarts:
        bot.restart()
    await bot.run(3 * MINUTE)
    (message,) = slack.direct("U1")
    assert "25 jobs left their GPUs mostly unused: lab/scan #7." in message["text"] and len(asked) == 26
    assert bot.store.records().ended_called("hpc", "1")[0].efficiency.gpu_busy == 0.9


async def test_a_follower_gets_the_same_account_an_owner_who_follows_gets_one_and_no_secret_leaks(slack, timeline):
    bot, cluster = await timeline([node("n"), training(), *BYSTANDER], OTTER)
    for member in ("U1", "U2"):
        await bot.ask("watch job train", member)
    cluster.put(training(at=bot.now))
    await bot.run(2 * MINUTE)
    bot.restart()
    await bot.ask("dms off failed")
    await bot.run(MINUTE)
    bot.now += 24 * HOUR - 4 * MINUTE
    await bot.run(2 * MINUTE)
    (owners,), (followers,) = slack.direct("U1"), slack.direct("U2")
    assert owners["text"] == followers["text"] and "exit code 3" in owners["text"]
    assert "hunter2" not in repr([slack.messages, bot.store.alerts.all(), bot.store.watches.all()])


async def test_a_restricted_cluster_s_ending_reaches_only_its_members(slack, timeline):
    bot, cluster = await on_slurm(timeline, [running(1)], SLURM + 'members = ["U2"]')
    show(cluster, [over(running(1), bot.now)])
    await bot.run(MINUTE)
    assert not slack.messages


async def test_the_button_turns_off_only_its_own_kind(slack, timeline):
    jobs = [running(number, name=name) for number, name in enumerate(["one", "two", "three"], 1)]
    bot, cluster = await on_slurm(timeline, jobs)
    show(cluster, [over(jobs[0], bot.now), *jobs[1:]])
    await bot.run(MINUTE)
    assert "I won't tell you when your job fails" in await bot.ask(commands(slack.direct("U1")[0])[-1])
    show(cluster, [over(jobs[1], bot.now), over(jobs[2], bot.now, "PREEMPTED")])
    await bot.run(MINUTE)
    _, second = slack.direct("U1")
    assert "three" in second["text"] and "preempted" in second["text"]


async def test_dms_takes_all_kinds_or_one(timeline):
    bot, _ = await timeline(BYSTANDER)
    for words, wanted in [
        ("off idle", [False, True]),
        ("off", [False, False]),
        ("IDLE on", [True, False]),
        ("on all", [True, True]),
    ]:
        await bot.ask(f"dms {words}")
        assert [bot.store.wants_messages("U1", kind) for kind in ("idle", "failed")] == wanted
    with pytest.raises(InputError, match=r"no kind of message called faild.*failed"):
        await bot.ask("dms off faild")
    with pytest.raises(InputError, match="Say dms on, or dms off"):
        await bot.ask("dms on off")


async def test_me_and_home_list_only_my_endings_of_the_last_day(timeline):
    jobs = [running(1), running(2, user_name="lynx")]
    bot, cluster = await on_slurm(timeline, jobs)
    show(cluster, [over(job, bot.now, "OUT_OF_MEMORY") for job in jobs])
    at = stamp(bot.now)
    await bot.run(MINUTE)
    show(cluster, [])
    await bot.run(MINUTE)
    (row,) = (await bot.reply("me")).json()["ended"]
    assert row.pop("cause")["code"] == "out_of_memory"
    assert row == {"cluster": "hpc", "team": "lab", "name": "job-1", "id": "1", "state": "OUT_OF_MEMORY", "at": at}
    assert "job-1 #1 ran out of memory" in await bot.ask("home")
    bot.now += 24 * HOUR
    assert (await bot.reply("me")).json()["ended"] == []
