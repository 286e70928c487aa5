"""What is kept while the bot has no Slack, and what is said once it has."""

import pytest

from bot.model import Device
from bot.model.units import DAY, HOUR, MINUTE
from bot.notices.monitor import Monitor
from bot.status.outages import recorded
from tests.support import slurm_records
from tests.support.block_kit import text_of
from tests.support.bots import MONDAY, Upstream
from tests.support.objects import node, pod

OTTER = '[people]\notter = "U1"\n'
HEALTHY = [node("wrk-1"), node("wrk-2"), node("wrk-3"), pod("vision/train", "wrk-1", 4, user="otter")]


def down(name):
    return node(name, ready="Unknown")


def drop_slack(bot):
    bot.restart()
    bot.monitor = Monitor(bot.dispatcher, bot.store, None)


async def record(bot, seconds, every=60):
    for _ in range(int(seconds // every)):
        await bot.check()
        bot.now += every


async def add_slack(bot):
    bot.restart()
    await bot.run(5 * MINUTE, every=60)


@pytest.mark.slow
async def test_what_is_open_gets_one_summary_and_nothing_old_is_posted(slack, timeline):
    bot, cluster = await timeline(HEALTHY, OTTER + '[digest]\nchannel = "C2"\nhour = 1')
    await bot.ask("watch 8 nodes=3 for=30m")
    drop_slack(bot)
    for change in (down("wrk-3"), node("wrk-3"), down("wrk-1"), node("wrk-2", cordoned=True)):
        cluster.put(change)
        await record(bot, 20 * MINUTE)
    await add_slack(bot)
    (summary,) = slack.messages
    assert "2 things need attention" in summary["text"] and "wrk-3" not in text_of(summary)
    outages = {it.node: it for it in recorded(bot.store.incidents.all())}
    assert len(outages) == 3 and not any(it.was_there_at_start for it in outages.values())

    cluster.put(down("wrk-3"))
    await bot.run(3 * MINUTE, every=60)
    assert "wrk-3 is down" in slack.parents()[-1]["text"]
    bot.now = MONDAY + 7 * DAY + HOUR
    await bot.run(MINUTE, every=60)
    assert len(slack.parents("C2")) == 1


async def test_the_history_knows_when_a_drained_node_was_empty(timeline):
    bot, cluster = await timeline(HEALTHY)
    drop_slack(bot)
    cluster.put(node("wrk-1", cordoned=True))
    await record(bot, 5 * MINUTE)
    cluster.remove("train")
    emptied = bot.now
    await record(bot, 5 * MINUTE)
    cluster.put(node("wrk-1"))
    await record(bot, 5 * MINUTE)
    (outage,) = recorded(bot.store.incidents.all())
    assert (outage.emptied, outage.ended) == (emptied, emptied + 5 * MINUTE)


@pytest.mark.parametrize("days", [0, 3, 100])
@pytest.mark.parametrize("relapses", [False, True])
async def test_no_message_says_down_for_ever(slack, timeline, days, relapses):
    bot, cluster = await timeline(HEALTHY, OTTER)
    cluster.put(down("wrk-1"))
    await bot.run(3 * MINUTE, every=60)
    assert len(slack.messages) == 2 and all("down" in it["text"] for it in slack.messages)
    drop_slack(bot)
    for state in [node("wrk-1"), *([down("wrk-1"), node("wrk-1")] if relapses else [])]:
        cluster.put(state)
        await record(bot, 5 * MINUTE)
    bot.now += days * DAY
    await record(bot, MINUTE)
    bot.now += days * HOUR
    await add_slack(bot)
    assert len(slack.messages) == 2 and all("is back" in it["text"] for it in slack.messages)


async def test_a_thread_goes_on_once_slack_is_back(slack, timeline):
    bot, cluster = await timeline(HEALTHY)
    cluster.put(down("wrk-2"))
    await bot.run(3 * MINUTE, every=60)
    drop_slack(bot)
    await record(bot, 5 * MINUTE)
    await add_slack(bot)
    (parent,) = slack.messages
    cluster.put(node("wrk-2"))
    await bot.run(5 * MINUTE, every=60)
    assert ["is back" in it["text"] for it in slack.thread(parent)] == [True]


async def test_an_ending_is_recorded_but_only_a_later_one_is_told(slack, timeline):
    start = MONDAY - 2 * HOUR
    more = {"submit_time": start, "start_time": start, "tres_per_node": "gres/gpu:1"}
    jobs = [slurm_records.job(n, "g", 1, name=name, **more) for n, name in enumerate(["early", "late"], 1)]
    cluster = Upstream()
    cluster.slurm = {"nodes": [slurm_records.node("g", 0, ["MIXED"], gres="gpu:a100:8")], "jobs": jobs}
    bot, _ = await timeline(config=OTTER + '[[clusters]]\nname = "hpc"\nkind = "slurm"\n', upstream=cluster)

    def fail(job):
        job |= {"job_state": ["FAILED"], "end_time": int(bot.now), "exit_code": {"return_code": 3}}

    drop_slack(bot)
    fail(jobs[0])
    await record(bot, 2 * MINUTE)
    await add_slack(bot)
    assert not slack.messages
    (run,) = bot.store.records().ended_since("hpc", 0, 9)
    assert (run.name, run.ending.how) == ("early", "FAILED")
    fail(jobs[1])
    await bot.run(2 * MINUTE, every=60)
    (told,) = slack.messages
    assert "late" in told["text"]


async def test_the_owner_of_idle_gpus_still_hears_before_the_channel(slack, timeline):
    def measured(peak):
        sample = {"workloads": (("vision", "train"),), "utilization": peak, "peak": peak, "mean": peak, "coverage": 1}
        return [Device(("wrk-1",), f"GPU-{n}", str(n), **sample) for n in range(4)]

    cluster = Upstream(HEALTHY)
    cluster.devices = measured(90)
    bot, _ = await timeline(config=OTTER, upstream=cluster)
    drop_slack(bot)
    cluster.devices = measured(0)
    await record(bot, DAY, every=2 * HOUR)
    await record(bot, MINUTE)
    await add_slack(bot)
    assert [it["channel"] for it in slack.messages] == ["DU1"]
