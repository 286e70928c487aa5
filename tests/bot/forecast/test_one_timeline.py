"""Answers about one job agree on its times, its verdict and its remedies."""

import json
import random
import re
import time
from datetime import datetime
from pathlib import Path

import pytest

from bot.model.job_runs import JobRun
from bot.model.units import HOUR, MINUTE
from bot.wording.document import Moment, spans
from tests.support import objects, queues
from tests.support.accounted import Accounted
from tests.support.bots import MONDAY
from tests.support.slurm_records import job, node, pending, reservation

NOW = int(time.time())


def clock(moment):
    return time.strftime("%H:%M", time.localtime(moment))


def times_in(text):
    return re.findall(r"by (?:\w+ \d+ \w+ )?(\d\d:\d\d)", text)


def test_a_node_that_a_reservation_frees_first_gives_both_times(slurm):
    free_at = NOW + HOUR + 7 * MINUTE
    reply = {
        "nodes": [node("g", 0, ["IDLE", "RESERVED"]), node("h", 4)],
        "jobs": [job(1, "h", 4, start_time=NOW - HOUR, end_time=NOW + 10 * HOUR)],
        "reservations": [reservation("class", "g", NOW - HOUR, free_at)],
    }
    out = slurm("free 4 -v", **reply).out
    assert times_in(out) == [clock(free_at)] and "room on g by" in out


def test_at_the_latest_is_after_the_jobs_ahead(slurm):
    jobs = [job(1, "g", 4, end_time=NOW + HOUR), pending(2, "gres/gpu:4", time_limit=9 * 60)]
    for question in ("free 4", "when 4"):
        assert times_in(slurm(f"{question} -v", nodes=[node("g", 4)], jobs=jobs).out) == [clock(NOW + 10 * HOUR)]


@pytest.mark.parametrize(("hours", "is_promised"), [(3, False), (5, True)])
def test_there_is_no_at_the_latest_for_a_job_that_backfills(slurm, hours, is_promised):
    """If job 1 ends early, job 3 takes the GPUs of job 2."""
    jobs = [job(1, "g", 2, end_time=NOW + 6 * HOUR), job(2, "g", 2, end_time=NOW + 2 * HOUR)]
    jobs.append(pending(3, "gres/gpu:4", time_limit=5 * 60))
    out = slurm(f"when 2 time={hours}h -v", nodes=[node("g", 4)], jobs=jobs).out
    assert "should start within" in out and ("at the latest" in out) == is_promised


@pytest.mark.parametrize(
    "others",
    [
        pytest.param([], id="hidden jobs"),
        pytest.param([job(2, "g", 2, time_limit=None), pending(3, "gres/gpu:4")], id="one ahead awaits an endless job"),
        pytest.param([job(2, "g", 2, start_time=NOW - 2 * HOUR, end_time=NOW - HOUR)], id="one has overrun its limit"),
    ],
)
def test_there_is_no_at_the_latest_where_limits_do_not_bound_the_wait(slurm, others):
    jobs = [job(1, "g", 2, end_time=NOW + 2 * HOUR), *others]
    out = slurm("when 2 time=1h -v", nodes=[node("g", 4)], jobs=jobs).out
    assert "should start" in out and "at the latest" not in out


def test_a_held_job_that_could_never_fit_has_one_basis(slurm):
    reply = {"nodes": [node("g")], "jobs": [pending(2, "gres/gpu:9", state_reason="JobHeldUser")]}
    for words in ("when 2", "queue"):
        assert [it["basis"] for it in slurm(f"{words} -o json", **reply).json["forecasts"]] == ["never"], words


def history(dice, limit, longest_wait):
    """Each ran alone, after a wait that no job in the log explains."""
    runs = []
    for number in range(dice.choice([0, 12, 60])):
        submitted = MONDAY - (70 - number) * 48 * HOUR
        started = submitted + 2 * MINUTE + dice.randrange(longest_wait)
        own = {"limit": limit, "line": "main", "user": "otter", "name": "job"}
        runs.append(JobRun(f"old{number}", submitted, 4, started, started + dice.randint(1, 9) * HOUR, **own))
    return runs


def seconds(stamp):
    return datetime.fromisoformat(stamp).timestamp()


@pytest.mark.parametrize("seed", range(24))
async def test_times_are_in_order_and_the_same_in_every_answer(seed):
    dice = random.Random(seed)
    past = history(dice, 10 * HOUR, dice.choice([MINUTE, 30 * HOUR]))
    ends = {name: MONDAY + dice.randrange(10 * MINUTE, 9 * HOUR) for name in "abc"}
    jobs = [job(1 + n, name, 4, start_time=end - 10 * HOUR, end_time=end) for n, (name, end) in enumerate(ends.items())]
    for number in range(10, dice.randint(11, 15)):
        size = {"time_limit": dice.choice([60, 600]), "node_count": dice.choice([1, 1, 2]), "submit_time": MONDAY}
        jobs.append(pending(number, f"gres/gpu:{dice.choice([1, 4])}", **size))
    bot = Accounted(past, nodes=[node(name, 4) for name in ends], jobs=jobs)
    await bot.reply("when 4")  # the others don't wait long for the first plan
    for subject, verbs in ((number, ("when", "why", "job")), ("4 time=2h", ("when", "free"))):
        replies = [await bot.reply(f"{verb} {subject}") for verb in verbs]
        ((likely, by),) = {(it["likely"], it["by"]) for reply in replies for it in reply.json()["forecasts"]}
        assert likely <= by
        latest = replies[0].result.advice.forecast.at_the_latest
        assert latest is None or seconds(by) <= latest.at
    emptying = (await bot.reply("impact a")).json()
    assert seconds(emptying["likely_empty_at"] or emptying["empty_at"]) <= seconds(emptying["empty_at"]) == ends["a"]


async def test_there_is_no_at_the_latest_where_past_waits_outlast_the_limits():
    running = job(1, "g", 4, start_time=MONDAY - 9 * HOUR, end_time=MONDAY + HOUR)
    past = history(random.Random(5), 10 * HOUR, longest_wait=30 * HOUR)
    bot = Accounted(past, nodes=[node("g", 4)], jobs=[running])
    (forecast,) = (await bot.reply("when 4")).json()["forecasts"]
    assert forecast["basis"] == "history" and seconds(forecast["by"]) > MONDAY + HOUR
    assert "at the latest" not in str((await bot.reply("when 4")).document)


async def test_a_guessed_length_is_no_time_limit():
    running = job(1, "g", 4, start_time=MONDAY - MINUTE, time_limit=None)
    past = history(random.Random(7), None, longest_wait=MINUTE)
    bot = Accounted(past, nodes=[node("g", 4)], jobs=[running])
    said = str((await bot.reply("when 4")).document)
    assert "how long jobs usually run" in said and "at the latest" not in said


async def test_a_likely_wait_is_not_rounded_past_the_limit():
    running = job(1, "g", 4, start_time=MONDAY - MINUTE, end_time=MONDAY + 170 * MINUTE)
    past = [JobRun(str(n), n * HOUR, 4, n * HOUR, (n + 1) * HOUR, limit=HOUR, line="main") for n in range(12)]
    reply = await Accounted(past, nodes=[node("g", 4)], jobs=[running]).reply("when 4")
    times = [span.at for span in spans(reply.document.headline) if isinstance(span, Moment)]
    assert times and all(MONDAY + 2 * HOUR <= at <= MONDAY + 170 * MINUTE for at in times)


@pytest.mark.slow
def test_room_that_others_wait_for_has_one_verdict_and_one_time(gpus):
    free, when = (gpus(f"--demo {verb} 3 h200 -v").out for verb in ("free", "when"))
    assert all(re.search(r"a time limit of 33 h: H200 141GB on gpu08", text) for text in (free, when))
    assert re.findall(r"around [^,.]+", free) == re.findall(r"around [^,.]+", when)[:1] != []


def test_a_job_that_partly_runs_and_never_ends_leaves_others_their_times(ask):
    own = {"meta": {"ownerReferences": [{"kind": "StatefulSet", "name": "s"}]}}
    limited = {"activeDeadlineSeconds": HOUR, "status": {"startTime": objects.stamp(NOW)}}
    pods = [
        objects.pod("a/s-0", "n", 1, **own),
        objects.pod("a/s-1", None, 1, **own),
        objects.pod("a/p", "n", 7, **limited),
    ]
    assert f"{clock(NOW + HOUR)} at the latest" in ask([objects.node("n"), *pods], "free 6 -v").out


def test_a_launcher_ends_with_its_workers(ask):
    own = {"meta": {"ownerReferences": [{"kind": "Job", "name": "j"}]}, "status": {"startTime": objects.stamp(NOW)}}
    pods = [objects.pod(f"a/p{gpus}", "n", gpus, activeDeadlineSeconds=HOUR, **own) for gpus in (0, 8)]
    assert f"{clock(NOW + HOUR)} at the latest" in ask([objects.node("n"), *pods], "free 8 -v").out


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("4200", ["fewer_gpus"]),
        ("4203", ["shorter_time", "another_partition"]),
        ("train-42", ["any_node", "fewer_gpus"]),
    ],
)
@pytest.mark.slow
def test_why_and_when_offer_the_same_remedies(gpus, name, changes):
    why, when = (gpus(f"--demo {verb} {name} -o json").json for verb in ("why", "when"))
    assert [it["change"] for it in when["sooner"]] == changes
    commands = [it["command"] and it["command"].replace("when", "free", 1) for it in when["sooner"]]
    assert commands == [it["command"] for it in why["remedies"]]
    for command in filter(None, commands):
        assert gpus(f"--demo {command} -o json").json["verdict"] == "fits"


def test_a_change_that_only_starts_it_sooner_is_in_both(slurm):
    jobs = [job(1, "g", 2, end_time=NOW + HOUR), job(2, "g", 2, end_time=NOW + 9 * HOUR)]
    jobs.append(pending(3, "gres/gpu:4", submit_time=NOW, time_limit=60))
    for verb in ("why", "when"):
        assert "sooner with 2 GPUs: within about 1 h" in slurm(f"{verb} 3", nodes=[node("g", 4)], jobs=jobs).out


def test_a_job_that_may_fit_gets_no_wait(ask):
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]
    Path("job.json").write_text(json.dumps(objects.pod("a/new", None, 8, volumes=volumes)))
    free, when = (ask([objects.node("n")], f"{verb} -f job.json").out.splitlines()[0] for verb in ("free", "when"))
    assert "may fit now on n" in free and "may fit now on n" in when
    (forecast,) = ask([objects.node("n")], "when -f job.json -o json").json["forecasts"]
    assert (forecast["basis"], forecast["likely"]) == ("none", None)


@pytest.mark.parametrize("subject", ["1", "waits"])
def test_a_job_that_needs_a_new_node_does_not_blame_time_limits(ask, subject):
    items = [*queues.SMALL_NODE, queues.node_pool(queues.G5), objects.pod("a/waits", None, 1)]
    out = ask(items, f"when {subject}").out
    assert "should start once a new node is up: pool gpu may grow" in out and "time limits" not in out
