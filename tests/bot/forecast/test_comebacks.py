"""Jobs that wait for a node that is out."""

import pytest
from msgspec.structs import replace

from bot.forecast import Experience, outlook_of
from bot.model import Job, Shape
from bot.model.track_record import Back, TrackRecord
from bot.model.units import HOUR
from tests.support import objects, slurm_records
from tests.support.bots import MONDAY, Upstream
from tests.support.objects import node, pod

DOWN = node("out", ready="False", taints=["node.kubernetes.io/not-ready:NoSchedule"])
EIGHT = Job.of(Shape(8))


def running(on, hours):
    return pod(f"a/on-{on}", on, 8, status={"startTime": objects.stamp(MONDAY)}, activeDeadlineSeconds=hours * HOUR)


def forecast(items, job=EIGHT, back=("out",)):
    """The nodes are likely back in 2 h, and by 6 h."""
    record = TrackRecord(back=dict.fromkeys(back, Back(MONDAY + 2 * HOUR, MONDAY + 6 * HOUR)))
    snapshot = replace(objects.snapshot(items, MONDAY), track_record=record)
    return outlook_of(snapshot, snapshot.waiting, Experience()).of_new(snapshot, job)


def hours(found):
    times = found.likely, found.by, found.at_the_latest and found.at_the_latest.at
    return found.basis, *(at and (at - MONDAY) / HOUR for at in times)


@pytest.mark.parametrize(
    "items",
    [[DOWN], [DOWN, pod("a/lost", "out", 8)], [node("out", cordoned=True)], [node("out", healthy=7)]],
    ids=["down", "down with a pod", "drained", "a GPU short"],
)
def test_a_job_starts_once_its_node_is_back(items):
    assert hours(forecast(items)) == ("repairs", 2, 6, None)
    assert hours(forecast(items, back=())) == ("none", None, None, None)


def test_at_the_latest_never_counts_on_a_repair():
    assert hours(forecast([DOWN, node("up"), running("up", 30)])) == ("repairs", 2, 6, 30)
    assert hours(forecast([DOWN, node("up"), running("up", 3)])) == ("repairs", 2, 3, 3)
    assert hours(forecast([DOWN, node("up"), running("up", 1)])) == ("limits", 1, 1, 1)


def test_a_draining_nodes_jobs_must_still_end():
    assert hours(forecast([node("out", cordoned=True), running("out", 9)])) == ("repairs", 9, 9, None)
    assert forecast([node("out", cordoned=True), pod("a/endless", "out", 8)]).likely is None


def test_the_jobs_ahead_get_the_node_first():
    assert hours(forecast([DOWN, pod("a/ahead", None, 8, activeDeadlineSeconds=3 * HOUR)])) == ("repairs", 5, 9, None)


@pytest.mark.parametrize("size", [2, 150])
def test_a_job_needs_all_of_its_nodes_back(size):
    names = [f"n{n}" for n in range(size)]
    items, job = [node(name, cordoned=True) for name in names], EIGHT.with_members(size)
    assert hours(forecast(items, job, back=names)) == ("repairs", 2, 6, None)
    assert forecast(items, job, back=names[1:]).likely is None


async def test_the_bot_learns_from_the_repairs_that_it_sees(timeline):
    def is_now(*state, jobs=()):
        cluster.slurm = {"nodes": [slurm_records.node("g", state=state)], "jobs": jobs}

    cluster = Upstream()
    is_now("IDLE")
    bot, _ = await timeline(config='[[clusters]]\nname = "hpc"\nkind = "slurm"', upstream=cluster)
    for out_for in (1, 2, 3, 4, 5):
        is_now("DOWN")
        await bot.run(out_for * HOUR, every=HOUR / 2)
        is_now("IDLE")
        await bot.run(3 * HOUR, every=HOUR)
    waits = slurm_records.pending(2, "gres/gpu:4", state_reason="ReqNodeNotAvail", submit_time=int(bot.now))
    is_now("DOWN", jobs=[waits])
    await bot.run(60)
    for question in ("when 2", "why 2"):
        assert "in about 3 h, and probably within 4 h, once g is back." in await bot.ask(question), question
    assert "in about 13 h, and probably within 14 h, once g is back." in await bot.ask("free 4")
    assert (await bot.reply("when 2")).json()["forecasts"][0]["basis"] == "repairs"
