"""A request behind Slurm's queue. tests/real/test_backfill_agrees.py holds these rules against the real thing."""

import time
from pathlib import Path

import pytest

from bot.forecast import bookings
from bot.model.units import HOUR
from tests.support.slurm_records import job, node, pending, reservation, wrapped


def after(hours):
    return wrapped(int(time.time() + hours * HOUR))


def cluster(*waiting, ends=(4,), held=2, **more):
    """Nodes g0, g1 and so on, each with one job that ends after so many hours."""
    nodes = [node(f"g{at}", held, state=["MIXED"], alloc_cpus=2) for at in range(len(ends))]
    running = [
        job(100 + at, f"g{at}", held, end_time=after(hours), tres_alloc_str="cpu=2,node=1")
        for at, hours in enumerate(ends)
    ]
    return {"nodes": nodes, "jobs": [*running, *waiting], **more}


def whole_node(number=1, **more):
    return pending(number, "gres/gpu:4", **more)


@pytest.fixture
def verdict(slurm):
    return lambda words, reply: slurm(f"free {words} -o json", **reply).json["verdict"]


@pytest.fixture
def open_nodes(slurm):
    def run(words, reply):
        return sorted(row["node"] for row in slurm(f"free {words} -o json", **reply).json["fits"] if not row["doubts"])

    return run


@pytest.mark.parametrize("told", [{}, {"start_time": 4}, {"start_time": 4, "scheduled_nodes": "g0"}])
def test_a_job_starts_only_if_it_ends_before_the_one_ahead_is_due(slurm, verdict, told):
    reply = cluster(whole_node(**told | ({"start_time": after(4)} if told else {})))
    assert [verdict(words, reply) for words in ("time=3h55m", "time=4h", "1")] == ["fits", "waits", "waits"]
    document = slurm("free time=12h -o json", **reply).json
    assert [remedy["command"] for remedy in document["remedies"]] == ["free 1 time=3h30m"]
    assert "It would start now with a time limit of 3 h 30 min" in slurm("free", **reply).out.replace("\n", " ")


@pytest.mark.parametrize(
    "reason", ["JobHeldUser", "Dependency", "BeginTime", "QOSMaxGRESPerUser", "JobArrayTaskLimit", "PartitionTimeLimit"]
)
def test_a_job_that_waits_for_more_than_room_claims_nothing(verdict, reason):
    assert verdict("time=12h", cluster(whole_node(state_reason=reason, start_time=after(4)))) == "fits"


def test_a_job_of_a_whole_node_is_booked_although_its_extra_gpus_break_a_limit(verdict):
    waiting = pending(1, None, state_reason="AssocGrpGRES", shared="none", start_time=after(4))
    assert verdict("time=12h", cluster(waiting)) == "waits"


def test_each_waiting_job_books_a_whole_node(open_nodes):
    halves = [pending(number, "gres/gpu:2") for number in (1, 2)]
    assert open_nodes("time=30h", cluster(*halves, ends=(2, 5, 20), held=3)) == ["g2"]


def test_the_scheduler_s_own_choice_holds(open_nodes, verdict):
    ends = (4, 4)
    assert open_nodes("time=12h", cluster(whole_node(start_time=after(4), scheduled_nodes="g0"), ends=ends)) == ["g1"]
    assert verdict("time=12h", cluster(whole_node(), ends=ends)) == "unknown"
    assert verdict("time=12h", cluster(whole_node(1), whole_node(2), ends=ends)) == "waits"


def test_a_job_may_follow_another_on_its_node_and_leave_the_next_one_open(verdict):
    first = whole_node(1, time_limit=wrapped(60), start_time=after(2))
    second = whole_node(2, start_time=after(9))
    assert verdict("time=30h", cluster(first, second, ends=(2, 5))) == "unknown"


def test_a_job_that_backfill_has_passed_over_settles_no_other_s_choice(verdict):
    assert verdict("time=30h", cluster(whole_node(1, start_time=after(4)), whole_node(2), ends=(4, 4))) == "unknown"


@pytest.mark.parametrize(("tasks", "left"), [("1-2", ["g2"]), ("1-3", []), ("1-9%2", ["g2"])])
def test_an_array_books_a_node_for_each_task_that_may_run(open_nodes, tasks, left):
    array = whole_node(array_job_id=wrapped(1), array_task_string=tasks, time_limit=wrapped(6000))
    assert open_nodes("time=50h", cluster(array, ends=(2, 5, 20))) == left


def test_an_older_release_books_tasks_past_the_throttle(open_nodes):
    array = whole_node(
        array_job_id=wrapped(1), array_task_string="1-3%1", time_limit=wrapped(6000), start_time=after(20)
    )
    assert open_nodes("time=50h", cluster(array, ends=(2, 5, 20))) == []


def test_a_job_is_booked_in_each_of_its_partitions(open_nodes):
    reply = cluster(whole_node(partition="main,other", start_time=after(2), scheduled_nodes="g0"), ends=(2, 5, 20))
    reply["nodes"][1]["partitions"] = ["other"]
    assert open_nodes("time=50h", reply) == ["g2"]


def test_a_job_without_gpus_books_a_node_with_them(verdict):
    reply = cluster(pending(1, None, tres_req_str="cpu=32,node=1"))
    assert [verdict(words, reply) for words in ("time=3h", "time=5h")] == ["fits", "waits"]
    reply["nodes"].append(node("plain", gres="", gres_used=""))
    assert [verdict(words, reply) for words in ("time=3h", "time=5h")] == ["fits", "unknown"]


def test_a_higher_tier_goes_first(verdict):
    partitions = [{"name": name, "state": "UP", "priority": {"tier": tier}} for name, tier in [("main", 1), ("vip", 2)]]
    for waits_in, verdicts in [("main", ["waits", "fits"]), ("vip", ["waits", "waits"])]:
        reply = cluster(whole_node(partition=waits_in), partitions=partitions)
        reply["nodes"][0]["partitions"] = ["main", "vip"]
        assert [verdict(f"time=12h partition={name}", reply) for name in ("main", "vip")] == verdicts


def test_a_partition_s_default_limit_counts_for_a_request_without_one(verdict):
    partitions = [{"name": "main", "state": "UP", "defaults": {"time": wrapped(60)}}]
    assert verdict("1", cluster(whole_node(), partitions=partitions)) == "fits"


@pytest.mark.parametrize(
    ("settings", "verdicts"),
    [
        ({"SchedulerParameters": ""}, ["fits", "fits"]),
        ({"SchedulerParameters": "bf_continue,bf_window=4320"}, ["fits", "waits"]),
        ({"SchedulerParameters": "bf_max_job_test=1"}, ["unknown", "unknown"]),
        ({"SchedulerType": "sched/builtin"}, ["waits", "waits"]),
        ({}, ["fits", "waits"]),
    ],
)
def test_backfill_s_settings_are_followed(verdict, settings, verdicts):
    reply = cluster(whole_node(), ends=(30,), slurm_conf=settings)
    assert [verdict(words, reply) for words in ("time=1h", "time=40h")] == verdicts


def test_nothing_is_booked_behind_a_job_without_a_limit(verdict):
    reply = cluster(whole_node())
    reply["jobs"][0]["time_limit"] = {"set": False, "infinite": True, "number": 0}
    assert verdict("time=40h", reply) == "fits"


def test_a_waiting_job_is_booked_around_a_reservation(open_nodes):
    window = reservation("m", "g0", after(13)["number"], after(40)["number"], "MAINT")
    assert open_nodes("time=12h", cluster(whole_node(), ends=(4, 9), reservations=[window])) == ["g0"]


def test_a_job_that_is_about_to_start_takes_its_gpus(slurm, verdict):
    reply = cluster(pending(1, "gres/gpu:2", state_reason="None"))
    assert "A waiting job is about to take the free GPUs" in slurm("free time=1h", **reply).out
    assert verdict("time=1h", cluster(pending(1, "gres/gpu:1", state_reason="None"))) == "unknown"


def test_a_job_that_is_about_to_start_takes_only_one_of_the_nodes_alike(verdict):
    reply = {"nodes": [node("a"), node("b")], "jobs": [whole_node(state_reason="None")]}
    assert [verdict(words, reply) for words in ("4 time=1h", "4 nodes=2 time=1h")] == ["fits", "waits"]


def test_a_job_that_backfill_has_passed_over_leaves_a_doubt(verdict):
    reply = cluster(whole_node(1, start_time=after(2)), whole_node(2), ends=(2, 5))
    assert [verdict(words, reply) for words in ("time=4h", "time=6h")] == ["fits", "unknown"]


def test_a_snippet_gets_the_limit_that_starts_it_unless_one_was_asked_for(slurm):
    reply = cluster(whole_node())
    assert "--time=3:30:00" in slurm("snippet 2 -o plain", **reply).out
    assert "I added a time limit of 3 h 30 min" in slurm("snippet 2", **reply).out
    assert "--time=5:00:00" in slurm("snippet 2 time=5h -o plain", **reply).out


def test_a_start_that_has_passed_leaves_a_doubt(verdict):
    assert verdict("time=1h", cluster(whole_node(start_time=after(-1), scheduled_nodes="g0"))) == "unknown"


def test_a_node_that_slurm_plans_for_an_unseen_job_is_in_doubt(verdict):
    assert verdict("time=1h", {"nodes": [node("g", state=["IDLE", "PLANNED"])]}) == "unknown"


def test_a_waiting_job_minds_only_those_ahead(slurm):
    first, second = whole_node(1, priority=wrapped(9)), pending(2, "gres/gpu:1", state_reason="Priority")
    (shorter, *_) = slurm("when 2 -o json", **cluster(first, second)).json["sooner"]
    assert shorter["update"] == "scontrol update JobId=2 TimeLimit=3:30:00"
    assert "planned" not in slurm("why 1", **cluster(first, second)).out


def test_the_forecast_waits_for_a_booked_job_without_gpus(slurm):
    reply = cluster(pending(1, None, tres_req_str="cpu=32,node=1"))
    assert "at any moment" not in slurm("when 1 a100 time=12h", **reply).out


def test_past_its_effort_the_rest_of_the_queue_leaves_only_short_jobs_sure(verdict, monkeypatch):
    monkeypatch.setattr(bookings, "_MOST_EFFORT", 0)
    reply = cluster(whole_node(1), whole_node(2), ends=(2, 5, 20))
    assert [verdict(words, reply) for words in ("time=1h", "time=3h")] == ["fits", "unknown"]


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ("", "fits"),
        ("bf_max_job_user=2", "unknown"),
        ("bf_max_job_user=3", "fits"),
        ("bf_max_job_part=2", "unknown"),
        ("bf_resolution=600", "waits"),
    ],
)
def test_backfill_may_never_try_a_short_job(verdict, parameters, expected):
    reply = cluster(whole_node(1), whole_node(2), slurm_conf={"SchedulerParameters": parameters})
    assert verdict("time=3h55m user=otter", reply) == expected


@pytest.mark.parametrize(
    ("settings", "hours_waited", "expected"),
    [
        ({"PriorityType": "priority/basic"}, 0, "waits"),
        ({"PriorityWeightQOS": 0}, 0, "waits"),
        ({}, 1, "unknown"),
        ({}, 20, "waits"),
    ],
)
def test_a_new_job_may_outrank_one_that_waits(verdict, settings, hours_waited, expected):
    weights = {"PriorityWeightQOS": 1000, "PriorityWeightAge": 1000, "PriorityMaxAge": "1-00:00:00"}
    reply = cluster(
        whole_node(qos="low", submit_time=after(-hours_waited)),
        slurm_conf={"PriorityType": "priority/multifactor", "AccountingStorageEnforce": "qos"} | weights | settings,
        qos=[{"name": "low", "priority": wrapped(5)}, {"name": "normal", "priority": wrapped(10)}],
        associations=[{"account": "lab", "user": "heron", "qos": ["normal"]}],
    )
    assert verdict("time=12h user=heron", reply) == expected


def test_a_user_whose_job_has_passed_another_may_pass_it_again(verdict):
    passed = whole_node(1, priority=wrapped(5), submit_time=after(-2))
    later = pending(2, "gres/gpu:8", user_name="heron", priority=wrapped(9), submit_time=after(-1))
    assert [verdict(f"time=12h user={it}", cluster(passed, later)) for it in ("otter", "heron")] == ["waits", "unknown"]


def test_a_script_may_wait_behind_the_other_jobs_of_its_reservation(verdict):
    window = reservation("course", "g0", after(-1)["number"], after(40)["number"]) | {"users": "otter"}
    reply = cluster(whole_node(resv_name="course"), reservations=[window])
    reply["nodes"][0]["state"] = ["MIXED", "RESERVED"]
    for hours, expected in ((1, "fits"), (12, "unknown")):
        Path("job.sh").write_text(f"#!/bin/sh\n#SBATCH -G1 --mem=1G --reservation=course -t {hours}:00:00\n")
        assert verdict("-f job.sh user=otter", reply) == expected
