"""On seeded random clusters, all that mention a job give it the same state, counts, verdict, remedies and times."""

import random
from collections import Counter

import pytest

from bot.errors import InputError
from bot.model.units import MINUTE
from bot.store import Store
from tests.support.answers import Answers
from tests.support.block_kit import text_of
from tests.support.bots import Timeline, load_config
from tests.support.random_clusters import USERS, RandomKubernetes, RandomSlurm

SEEDS = 14


def rows_about(job, answers, key):
    """From every answer that has such rows, each with the words that were asked."""
    found = []
    for words, answer in answers.json.items():
        rows = answer.get(key) if isinstance(answer.get(key), list) else []
        found += [(words, row) for row in rows if (row.get("name") or "").partition("-")[0] == job.name]
    return found


def the_one(values):
    first, *others = values
    assert all(other == first for other in others), values
    return first


def check_state_and_counts(job, answers):
    rows = [row for words, row in rows_about(job, answers, "jobs") if not words.startswith("impact")]
    assert len(rows) >= 2
    row = the_one(rows)
    members = len(job.nodes) + job.members_waiting
    assert row["state"] == (job.state if job.members_waiting else "running")
    assert (row["members"], row["running"], row["gpus"]) == (members, len(job.nodes), members * job.gpus_each)
    assert (row["team"], row["user"], row["nodes"]) == (job.team, job.user, job.nodes)

    for node in job.nodes:
        holders = [row for _, row in rows_about(job, answers, "holders") if row["node"] == node]
        assert len(holders) >= 4  # busy, busy all, me and its node
        assert the_one(holders)["gpus"] == job.gpus_each
        (fate,) = answers.rows(f"impact {node}", "jobs", job.name)
        assert fate["gpus"] == fate["gpus_elsewhere"] + job.gpus_each == job.gpus_each * len(job.nodes)


async def check_watch(bot, job, answers):
    """It awaits a start exactly if some of the job waits, and is refused exactly if `why` says never."""
    is_hopeless = not job.nodes and answers.json[f"why {job.name}"]["verdict"] == "never"
    if is_hopeless:
        with pytest.raises(InputError, match="can never start"):
            await bot.reply(f"watch job {job.name}")
        return
    (saved,) = (await bot.reply(f"watch job {job.name}")).result.changes()
    assert saved.record.awaits == ("start" if job.members_waiting else "end")
    await bot.reply("unwatch")


def check_stall(job, answers, cluster, slack):
    """Returns whether it is stalled. One with a member on a dead node is broken instead."""
    is_stalled = any(row["status"] == "stalled" for _, row in rows_about(job, answers, "holders"))
    is_whole = all(cluster.nodes[node].trouble != "down" for node in job.nodes)
    if is_whole:
        assert is_stalled == (job.state == "stalled")
    for verb in ("job", "why"):
        assert ("stalled" in answers.text[f"{verb} {job.name}"]) == is_stalled, verb
    told = [text_of(message) for message in slack.direct(USERS[job.user])]
    assert any(job.name in text and "stalled" in text for text in told) == is_stalled
    return is_stalled


def check_wait(job, answers):
    why, about, when = (answers.json[f"{verb} {job.name}"] for verb in ("why", "job", "when"))
    for key in ("verdict", "causes", "remedies", "preempts", "placement"):
        assert why[key] == about[key], key
    waiting = [row for _, row in rows_about(job, answers, "waiting")]
    assert len(waiting) >= 4  # queue, me, why and job
    the_one([(row["explanation"], row["cause"], row["gpus"]) for row in waiting])

    offered = {it["command"] and it["command"].replace("when", "free", 1) for it in when["sooner"]}
    assert {remedy["command"] for remedy in why["remedies"]} <= offered
    (forecast,) = when["forecasts"]
    assert (forecast["basis"] == "never") == (why["verdict"] == "never")
    if forecast["basis"] == "none" and forecast["cause"]:
        assert forecast["cause"]["text"] in [cause["text"] for cause in why["causes"]] + [waiting[0]["explanation"]]
    likely, by = the_one([(row["likely"], row["by"]) for _, row in rows_about(job, answers, "forecasts")])
    assert likely is None or by is None or likely <= by
    return [why["verdict"], *["remedy"] * len(why["remedies"]), *["forecast"] * bool(likely)]


def check_teams(answers, cluster):
    held = Counter()
    for job in cluster.jobs:
        held[job.team] += job.gpus_each * len(job.nodes)
    assert {row["name"]: row["gpus"] for row in answers.json["top"]["groups"]} == +held


@pytest.mark.parametrize("scheduler", [RandomKubernetes, RandomSlurm])
@pytest.mark.slow
async def test_all_that_mention_a_job_agree(scheduler, slack, tmp_path, caplog):
    seen = Counter()
    for seed in range(SEEDS):
        print("seed", seed)
        slack.forget()
        cluster = scheduler(random.Random(seed))
        config = load_config(tmp_path, f'[notices]\nchannel = "CNOTICES"\n{cluster.config}')
        bot = Timeline(slack, config, cluster.upstream, open_store=Store.in_memory)
        await bot.run(5 * MINUTE, every=MINUTE)
        answers = await Answers().gather(bot, cluster)
        for job in cluster.jobs:
            check_state_and_counts(job, answers)
            await check_watch(bot, job, answers)
            seen["stalled"] += check_stall(job, answers, cluster, slack)
            if job.members_waiting:
                seen.update(check_wait(job, answers))
        check_teams(answers, cluster)
        await bot.close()
        assert not [record for record in caplog.records if record.exc_info]  # as a failed forecast is only logged
    assert min(seen[it] for it in ("stalled", "waits", "remedy")) >= 2, seen
