"""The backtest: it knows nothing early, and it scores what `when` says."""

import random
from datetime import datetime
from pathlib import Path

import pytest

from bot.forecast import Replay, learn
from bot.model.job_runs import JobRun
from bot.model.units import HOUR, MINUTE
from bot.sources.demo import history
from tests.support.accounted import Accounted
from tests.support.bots import MONDAY
from tests.support.slurm_records import job, node, pending


def swf(dice, jobs=900):
    """First come, first served, on 16 processors."""
    rows, ends, started, submitted = [], [], 0, 0
    for number in range(1, jobs + 1):
        submitted += dice.randrange(1500)
        user = dice.randrange(5)
        size, run = dice.choice([1, 2, 4, 8]), int(dice.uniform(0.8, 1.2) * 800 * (1 + user))
        started = max(started, submitted)
        while sum(held for end, held in ends if end > started) + size > 16:
            started = min(end for end, _ in ends if end > started)
        ends = [*ends[-40:], (started + run, size)]
        rows.append([number, submitted, started - submitted, run, size, -1, -1, size, 30_000, -1, 1, user, *[-1] * 6])
    return rows


def backtest(gpus, rows):
    Path("log.swf").write_text("; A log\n" + "\n".join(" ".join(map(str, row)) for row in rows))
    return gpus("backtest log.swf -o json").json


@pytest.mark.slow
def test_the_backtest_beats_the_time_limits(gpus):
    rows = swf(random.Random(0))
    document = backtest(gpus, rows)
    assert [(it["id"], it["asked_at"]) for it in document["forecasts"]] == [
        (r[0], r[1] + 60) for r in rows if r[2] > 60
    ]
    assert document["scores"]["ratio"] < 0.3 and 0.7 < document["scores"]["ours"]["by_held"] < 0.92


@pytest.mark.slow
def test_changing_the_log_after_a_moment_changes_no_forecast_before_it(gpus):
    dice = random.Random(1)
    rows = swf(dice)
    moment, changed = rows[750][1], []
    for row in map(list, rows):
        if row[1] > moment:
            row[4] = 64
        if row[1] + row[2] > moment:
            row[2] += dice.randrange(9000)
        if row[1] + row[2] + row[3] > moment:
            row[3] += dice.randrange(9000)
        changed.append(row)
    one, other = (backtest(gpus, log)["forecasts"] for log in (rows, changed[:800]))
    before = [forecast for forecast in one if forecast["asked_at"] <= moment]
    assert len(before) > 250  # so the trees are at work
    assert other[: len(before)] == before and other != one[: len(other)]


def test_a_job_that_can_never_start_and_a_lost_end_leave_the_replay_alone():
    def forecasts(*odd):
        jobs = [JobRun(str(n), 600 * n, 8, n * HOUR, (n + 1) * HOUR, limit=HOUR) for n in range(15)]
        return [(it.job.id, it.likely) for it in Replay([*odd, *jobs]).forecasts() if it.job.id != "odd"]

    assert forecasts(JobRun("odd", -100, 64, limit=48 * HOUR)) == forecasts()
    assert forecasts(JobRun("odd", -240 * HOUR, 8, -240 * HOUR, limit=HOUR)) == forecasts()


def test_the_work_of_a_very_long_queue_still_counts():
    queue = [JobRun(str(n), 1, 8, limit=HOUR, eligible=2 * MINUTE) for n in range(400)]
    jobs = [JobRun("runs", 0, 8, 0, limit=HOUR), *queue, JobRun("last", 3 * MINUTE, 8, limit=HOUR)]
    *_, last = Replay(jobs).forecasts()
    assert (last.job.id, last.by) == ("last", 401 * HOUR)


def busy_pool(dice):
    """Sixteen GPUs that were all in use once. Some jobs have ended, some run, and the last has waited a minute."""

    def run(submitted, gpus, **more):
        own = {"line": "main", "user": dice.choice(["otter", "lynx"]), "name": "job"}
        return JobRun(str(len(runs) + 1), submitted, gpus, limit=dice.randint(2, 12) * HOUR, **own, **more)

    runs = []
    for day in range(-dice.choice([2, 14]), -1):
        started = MONDAY + 24 * HOUR * day
        runs.append(run(started, 16, started=started, ended=started + dice.randint(10, 110) * MINUTE))
    for gpus in dice.sample([1, 2, 3, 4, 6], 4):
        started = MONDAY - dice.randint(10, 100) * MINUTE
        runs.append(run(started, gpus, started=started))
    for seconds_ago in range(MINUTE + dice.randint(1, 6), MINUTE - 1, -1):
        runs.append(run(MONDAY - seconds_ago, dice.choice([1, 2, 4, 8, 16])))
    return runs


def as_slurm_shows(runs):
    jobs, held = [], 0
    for run in runs:
        own = {"name": run.name, "user_name": run.user, "submit_time": run.submitted, "time_limit": run.limit // MINUTE}
        if run.started is None:
            jobs.append(pending(int(run.id), f"gres/gpu:{run.gpus}", **own))
        elif run.ended is None:
            jobs.append(
                job(int(run.id), "g", run.gpus, start_time=run.started, end_time=run.started + run.limit, **own)
            )
            held += run.gpus
    return {"nodes": [node("g", held, gres="gpu:a100:16")], "jobs": jobs}


@pytest.mark.parametrize("seed", range(25))
async def test_the_backtest_forecasts_what_when_says_of_the_same_cluster(seed):
    runs = busy_pool(random.Random(seed))
    bot = Accounted(runs, **as_slurm_shows(runs))
    (said,) = (await bot.reply(f"when job {runs[-1].id}")).json()["forecasts"]
    *_, replayed = Replay(runs).forecasts()
    times = [datetime.fromisoformat(said[key]).timestamp() for key in ("likely", "by")]
    assert times == pytest.approx([replayed.likely, replayed.by], abs=1)


def test_by_holds_about_four_times_in_five_on_the_demo_s_history():
    forecasts = [it for past in (history.prod, history.hpc) for it in Replay(past(MONDAY)).forecasts()]
    held = [it.job.started <= it.by for it in forecasts if it.basis == "history"]
    assert len(held) > 50 and 0.75 <= sum(held) / len(held) <= 0.9


def test_learning_skips_no_forecast_that_would_teach():
    dice, runs = random.Random(2), []
    for number, submitted, wait, length, gpus, *_ in swf(dice, 150):
        started = submitted + wait
        times = {"ended": started} if dice.random() < 0.2 else {"started": started, "ended": started + length}
        runs.append(JobRun(str(number), submitted, gpus, limit=30_000, **times))
    replay = Replay(runs)
    assert any(asked.basis == "history" and asked.job.started is None for asked in list(replay.forecasts()))
    assert learn(runs) == replay.experience
