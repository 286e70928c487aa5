"""When jobs will start: from time limits, from history, or not at all."""

import time
from datetime import datetime
from pathlib import Path

import pytest

from bot.model.job_runs import JobRun
from bot.model.units import HOUR, MINUTE
from tests.support import objects
from tests.support.bots import MONDAY, Upstream
from tests.support.slurm_records import job, node, pending, reservation

NOW = int(time.time())


def running(number, on, gpus, hours_left, **more):
    times = {"start_time": NOW - HOUR, "end_time": NOW + hours_left * HOUR, "time_limit": 60 * (1 + hours_left)}
    return job(number, on, gpus, **times | more)


def waiting(number, gpus, hours, **more):
    return pending(number, f"gres/gpu:{gpus}", **{"time_limit": 60 * hours, "submit_time": NOW - 100 + number} | more)


def hours_until(moment, now=NOW):
    return moment and round((datetime.fromisoformat(moment).timestamp() - now) / HOUR)


@pytest.fixture
def when(slurm):
    def run(words, *jobs, used=4, **more):
        document = slurm(f"when {words} -o json", nodes=[node("g", used)], jobs=jobs, **more).json
        (forecast,) = document["forecasts"]
        return hours_until(forecast["likely"]), forecast["basis"]

    return run


FULL = running(1, "g", 4, 3)
LIMIT_OF_FOUR = [{"account": "lab", "user": "otter", "max": {"tres": {"total": "gres/gpu=4"}}}]


def test_without_history_the_time_limits_speak(when):
    assert when("2", FULL, waiting(2, 4, 2)) == (3, "limits")
    assert when("3", FULL, waiting(2, 4, 2), waiting(3, 4, 1)) == (5, "limits")
    assert when("4 time=1h", FULL, waiting(2, 4, 2), waiting(3, 4, 1)) == (6, "limits")


def test_priority_goes_before_age(when):
    assert when("3", FULL, waiting(2, 4, 2, priority=1), waiting(3, 4, 1, priority=9))[0] == 3


def test_a_short_job_backfills_and_a_long_one_does_not(when):
    ahead = [running(1, "g", 2, 6), running(2, "g", 2, 2), waiting(3, 4, 5)]
    assert when("4", *ahead, waiting(4, 2, 3))[0] == 2
    assert when("4", *ahead, waiting(4, 2, 5))[0] == 11


def test_dependencies_reservations_and_quotas(when, slurm):
    after = {"state_reason": "Dependency", "dependency": "afterok:2(unfulfilled)"}
    assert when("3", FULL, waiting(2, 1, 2), waiting(3, 1, 1, **after))[0] == 5
    window = [reservation("fans", "g", NOW + 4 * HOUR, NOW + 9 * HOUR, "MAINT")]
    assert when("2", FULL, waiting(2, 4, 2), reservations=window)[0] == 9
    jobs = [FULL, waiting(2, 4, 2, state_reason="AssocGrpGRES")]
    reply = {"nodes": [node("g", 4), node("empty")], "jobs": jobs, "associations": LIMIT_OF_FOUR}
    assert hours_until(slurm("when 2 -o json", **reply).json["forecasts"][0]["likely"]) == 3


@pytest.mark.parametrize(
    ("jobs", "basis"),
    [
        ([FULL, waiting(2, 1, 1, state_reason="JobHeldUser")], "held"),
        ([FULL, waiting(2, 9, 1)], "never"),
        ([FULL, waiting(2, 1, 1, state_reason="DependencyNeverSatisfied")], "never"),
        ([FULL, waiting(2, 1, 1, state_reason="Dependency", dependency="afterok:77")], "none"),
        ([job(1, "g", 4, time_limit=None), waiting(2, 1, 1)], "none"),
    ],
)
def test_no_ground_is_no_time(when, jobs, basis):
    assert when("2", *jobs) == (None, basis)


def test_room_that_the_scheduler_has_long_left_unused_is_no_promise(when):
    assert when("2", waiting(2, 1, 1, submit_time=NOW - HOUR), used=0) == (None, "none")


def test_no_time_comes_with_its_true_reason(slurm):
    def said(nodes, *jobs):
        return slurm("when 2", nodes=nodes, jobs=jobs).out

    assert "I see room for it now" in said([node("g")], waiting(2, 1, 1, submit_time=NOW - HOUR))
    assert "when the jobs in its way will end" in said(
        [node("g", 4)], job(1, "g", 4, time_limit=None), waiting(2, 1, 1)
    )
    assert "working nodes won't have room" in said([node("g", 4, ["MIXED", "DRAIN"])], FULL, waiting(2, 1, 1))
    unknown = waiting(2, 1, 1, state_reason="Dependency", dependency="afterok:77")
    assert "jobs in its way" not in said([node("g", 4)], FULL, unknown)


def test_a_job_that_is_kept_from_free_room_starts_in_its_turn(when):
    behind = waiting(3, 1, 1, state_reason="Priority", submit_time=NOW - HOUR, priority=1)
    assert when("3", running(1, "g", 3, 3), waiting(2, 4, 2, priority=9), behind, used=3) == (3, "limits")


@pytest.fixture(params=["played to its end", "too long to play"])
def any_queue(request, monkeypatch):
    if request.param == "too long to play":
        monkeypatch.setattr("bot.forecast.timeline._MOST_EFFORT", 0)


@pytest.mark.slow
@pytest.mark.usefixtures("any_queue")
def test_a_larger_job_waits_for_as_many_nodes_on_slurm(slurm):
    nodes = [node(f"g{n}", 4) for n in range(300)]
    jobs = [running(1000 + n, f"g{n}", 4, 1 + n // 10) for n in range(300)]

    def hours(words, *queue):
        (forecast,) = slurm(f"when {words} -o json", nodes=nodes, jobs=[*jobs, *queue]).json["forecasts"]
        return hours_until(forecast["likely"])

    small, large = waiting(1, 4, 99, node_count=10), waiting(2, 4, 1, node_count=200)
    assert [hours(f"4 nodes={number}", small) for number in (2, 200, 290, 300)] == [2, 21, 30, 100]
    assert hours("2", small, large) == 21


@pytest.mark.slow
@pytest.mark.usefixtures("any_queue")
def test_a_larger_job_waits_for_as_many_nodes_of_its_model_on_kubernetes(ask):
    started = {"status": {"startTime": objects.stamp(NOW)}}
    items = [objects.node(f"a{n}", 8, objects.A100) for n in range(200)]
    for n in range(200):
        deadline = {"activeDeadlineSeconds": (1 + n // 10) * HOUR} if n < 190 else {}
        items += [objects.node(f"h{n}"), objects.pod(f"a/p{n}", f"h{n}", 8, **started, **deadline)]
    items.append(objects.pod("a/waits", None, 8, nodeSelector=objects.H100, activeDeadlineSeconds=HOUR))

    def hours(nodes):
        return hours_until(ask(items, f"when 8 h100 nodes={nodes} -o json").json["forecasts"][0]["likely"])

    assert [hours(nodes) for nodes in (2, 150, 195)] == [1, 15, None]


@pytest.mark.usefixtures("any_queue")
def test_jobs_at_a_quota_follow_each_other_however_much_is_free(slurm):
    jobs = [
        FULL,
        running(9, "h", 1, 1, user_name="lynx"),
        *(waiting(n, 4, 2, state_reason="AssocGrpGRES") for n in (2, 3)),
    ]
    reply = {"nodes": [node("g", 4), node("h", 1), node("empty")], "jobs": jobs, "associations": LIMIT_OF_FOUR}
    forecasts = [slurm(f"when {it} -o json", **reply).json["forecasts"][0] for it in (2, 3, "4 user=otter")]
    assert [hours_until(it["likely"]) for it in forecasts] == [3, 5, 7]


def test_every_task_of_a_large_array_is_ahead(when):
    array = waiting(2, 4, 1, array_job_id=2, array_task_string="1-1000", priority=9)
    assert when("3", FULL, array, waiting(3, 4, 1, priority=1))[0] == 1003


def test_a_long_queue_for_other_nodes_holds_nothing_back(slurm):
    nodes = [node("g", 4), node("h", 4, partitions=["other"])]
    jobs = [job(1, "g", 4, time_limit=None), running(2, "h", 4, 3, partition="other")]
    jobs += [waiting(10 + n, 4, 1, priority=9) for n in range(600)]
    jobs.append(waiting(3, 1, 1, partition="other", priority=1))
    assert hours_until(slurm("when 3 -o json", nodes=nodes, jobs=jobs).json["forecasts"][0]["likely"]) == 3


def test_a_drained_node_is_not_counted_on(slurm):
    reply = {"nodes": [node("g", 4), node("h", 4, ["MIXED", "DRAIN"])], "jobs": [FULL, running(2, "h", 4, 1)]}
    assert hours_until(slurm("when 4 time=1h -o json", **reply).json["forecasts"][0]["likely"]) == 3


def test_every_no_carries_the_same_forecast(slurm):
    reply = {"nodes": [node("g", 4)], "jobs": [FULL, waiting(2, 4, 2)]}
    for words in ("why 2", "queue", "me user=otter", "job 2"):
        assert [hours_until(it["by"]) for it in slurm(f"{words} -o json", **reply).json["forecasts"]] == [3], words
    assert "Submitted now, it should start within about 5 h" in slurm("free 4", **reply).out


def test_a_file_is_asked_about_too(slurm):
    Path("job.sh").write_text("#!/bin/sh\n#SBATCH --gres=gpu:2 --mem=1G -t 60\n")
    document = slurm("when -f job.sh -o json", nodes=[node("g", 4)], jobs=[FULL]).json
    assert hours_until(document["forecasts"][0]["likely"]) == 3


def test_on_kubernetes_only_a_deadline_is_a_limit(ask):
    def likely(*items):
        return hours_until(ask([objects.node("n"), *items], "when 8 -o json").json["forecasts"][0]["likely"])

    started = {"startTime": objects.stamp(NOW - HOUR)}
    assert likely(objects.pod("a/p", "n", 8)) is None
    assert likely(objects.pod("a/p", "n", 8, status=started, activeDeadlineSeconds=3 * HOUR)) == 2
    owned = objects.pod("a/p", "n", 8, meta={"ownerReferences": [{"kind": "Job", "name": "j"}]})
    batch = objects.item("Job", "j", "a", version="batch/v1", spec={"activeDeadlineSeconds": 5 * HOUR}, status=started)
    assert likely(owned, batch) == 4


def past(jobs, run_for, wait):
    """One after another, each with a limit of ten hours."""
    starts = [MONDAY - (jobs - number) * run_for - HOUR for number in range(jobs)]
    return [
        JobRun(
            f"old{n}", start - wait, 4, start, start + run_for, limit=10 * HOUR, line="main", user="otter", name="job"
        )
        for n, start in enumerate(starts)
    ]


@pytest.mark.parametrize(("jobs", "basis"), [(12, "run_times"), (60, "history"), (300, "history")])
async def test_history_shortens_what_limits_would_say(timeline, jobs, basis):
    class WithAccounting(Upstream):
        async def past_jobs(self, wanted):
            return past(jobs, run_for=2 * HOUR, wait=HOUR)

    cluster = WithAccounting()
    times = {"start_time": MONDAY - HOUR, "end_time": MONDAY + 9 * HOUR}
    cluster.slurm = {"nodes": [node("g", 4)], "jobs": [job(1, "g", 4, **times), waiting(2, 4, 10, submit_time=MONDAY)]}
    bot, _ = await timeline(config='[[clusters]]\nname = "hpc"\nkind = "slurm"', upstream=cluster)
    (forecast,) = (await bot.reply("when 2")).json()["forecasts"]
    assert (hours_until(forecast["likely"], MONDAY), forecast["basis"]) == (1, basis)


@pytest.mark.slow
async def test_the_bot_learns_from_what_it_sees_and_scores_itself(timeline):
    bot, cluster = await timeline([objects.node("n")])

    def pod(number, on, created):
        status = {"startTime": objects.stamp(bot.now)} if on else {}
        return objects.pod(
            f"a/train-{number}", on, 8, meta={"creationTimestamp": objects.stamp(created)}, status=status
        )

    queued_at = bot.now
    for number in range(14):
        cluster.put(pod(number, "n", queued_at), pod(number + 1, None, queued_at := bot.now))
        await bot.run(20 * MINUTE, every=2 * MINUTE)
        cluster.remove(f"train-{number}")
        if number == 5:
            bot.restart()
            cluster.put(pod(number, "n", queued_at))
            await bot.check()
            cluster.remove(f"train-{number}")
    scores = (await bot.reply("report 1d")).json()["forecasts"]
    assert scores["jobs"] >= 5 and scores["median_error"] <= 3 * MINUTE


@pytest.mark.slow
def test_a_node_that_slurm_has_booked_is_no_room_for_a_long_job(gpus):
    (forecast,) = gpus("--demo when 1 h200 time=36h cluster=hpc -o json").json["forecasts"]
    assert datetime.fromisoformat(forecast["by"]).timestamp() > time.time() + 30 * MINUTE


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("when 8 h200 time=30d", "allows 3 d at most"),
        ("when job 4200", "ensemble-2 should start"),
        ("when 4200 time=1h", "4200 is a job"),
        ("when 4200 cluster=prod", "I know no GPU job called 4200"),
        ("when ablation", "Also by that name"),
        ("when 4 a100 user=ibis cluster=hpc", "over quota"),
    ],
)
@pytest.mark.slow
def test_what_was_meant(gpus, words, said):
    run = gpus(f"--demo {words}")
    assert said in run.out + run.err
