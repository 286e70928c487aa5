"""GPUs that are free only until maintenance, or until a waiting job is due: every answer says the same of them."""

import time

import pytest

from bot.model.units import HOUR
from tests.support.slurm_records import job, node, pending, reservation, wrapped


def before_maintenance():
    now = int(time.time())
    return {
        "nodes": [node("g1", 2), node("g2")],
        "jobs": [job(1, "g1", 2, start_time=now - HOUR, end_time=now + HOUR)],
        "reservations": [reservation("patching", "g[1-2]", now + 6 * HOUR, now + 9 * HOUR, "MAINT")],
    }


@pytest.mark.parametrize("verb", ["free", "when", "snippet"])
def test_a_yes_says_until_when(slurm, verb):
    assert "g2: only until maintenance" in slurm(f"{verb} 4 a100", **before_maintenance()).out


@pytest.mark.parametrize("words", ["4 a100 time=12h", "4 a100 nodes=2 time=330m"])
def test_a_job_that_starts_after_maintenance_waits_for_that(slurm, words):
    assert "It waits for maintenance to end." in slurm(f"when {words} -v", **before_maintenance()).out
    assert slurm(f"when {words} -o json", **before_maintenance()).json["forecasts"][0]["waits_for"] == []


def test_maintenance_is_the_cause_where_there_is_room(slurm):
    (forecast,) = slurm("when 4 a100 time=12h -o json", **before_maintenance()).json["forecasts"]
    assert forecast["cause"]["code"] == "runs_into_reservation"


def test_maintenance_that_is_long_over_by_then_is_not_awaited(slurm):
    two_days = pending(2, "gres/gpu:4", node_count=wrapped(2), cpus=wrapped(2), time_limit=wrapped(48 * 60))
    cluster = before_maintenance()
    cluster["jobs"].append(two_days)
    out = slurm("when 4 a100 time=12h -v", **cluster).out
    assert "within about 2 d" in out and "It waits for maintenance" not in out


@pytest.mark.parametrize("words", ["", "me user=otter"])
def test_behind_a_queue_a_short_job_could_start(slurm, words):
    now = int(time.time())
    both_nodes = pending(2, "gres/gpu:4", node_count=wrapped(2), cpus=wrapped(2), priority=wrapped(900))
    cluster = {
        "nodes": [node("g1", 2), node("g2")],
        "jobs": [job(1, "g1", 2, start_time=now - HOUR, end_time=now + HOUR), both_nodes],
    }
    assert slurm("free 4 time=30m -o json", **cluster).json["verdict"] == "fits"
    assert "Only a short job could start now." in slurm(words, **cluster).out


def test_when_sees_no_room_that_why_cannot_vouch_for(slurm):
    now = int(time.time())
    cluster = {
        "nodes": [node("g1", 0, ["IDLE", "RESERVED"]), node("g2")],
        "jobs": [pending(2, "gres/gpu:4", resv_name="class", submit_time=wrapped(now - HOUR))],
        "reservations": [reservation("class", "g1", now - HOUR, now + 9 * HOUR) | {"users": "otter"}],
    }
    for verb in ("why", "when"):
        out = slurm(f"{verb} 2", **cluster).out
        assert "I can't check its reservation" in out and "I see room" not in out
