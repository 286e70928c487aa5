"""What a job used is measured seldom, a few at a time, and never in a question's way."""

import asyncio

import pytest
from msgspec.structs import replace

from bot.config import Config, Idle, Kubernetes
from bot.errors import UpstreamError
from bot.model import Device
from bot.model.efficiency import Efficiency, Xid
from bot.model.job_runs import JobRun, Seat
from bot.questions import dispatcher as dispatching
from bot.questions.asker import Asker
from bot.questions.parsing.grammar import parse
from bot.sources import efficiencies
from bot.sources.base import Telemetry
from bot.sources.collector import Collector
from bot.sources.telemetry.own_gpus import OwnGpus
from bot.sources.telemetry.tallies import Tallies
from tests.support.bots import MONDAY, Upstream
from tests.support.objects import node, pod

CLUSTER = Kubernetes(name="c")


class Rig(Telemetry):
    now, error, xids = MONDAY, None, ()

    def __init__(self):
        self.asked, self.gate = [], asyncio.Event()
        self.gate.set()
        self.upstream = Upstream([node("n"), pod("a/train", "n")])
        self.upstream.settings, self.upstream.clock = CLUSTER, lambda: self.now
        self.collector = Collector(CLUSTER, self.upstream, self, Config(), self.upstream.clock)
        self.dispatcher = dispatching.Dispatcher(Config(), [self.collector], None, self.upstream.clock)

    async def efficiency_of(self, run):
        self.asked.append(run.id)
        if run.ended or self.error == "slow":
            await self.gate.wait()
        if self.error == "down":
            raise UpstreamError("refused")
        return Efficiency(gpu_busy=0.5, xids=self.xids)

    async def busy_as_told_to(self, member):
        reply = await self.dispatcher.ask(parse("job train"), Asker(frozenset("c"), member))
        return reply.json()["efficiency"]["gpu_busy"]


def ended(name="a/done", **more):
    return JobRun(name, MONDAY - 9000, 2, MONDAY - 7200, MONDAY - 3600, **more)


async def test_an_ended_job_is_measured_once_and_a_running_one_every_minute():
    rig, running = Rig(), replace(ended("a/on"), ended=None)
    for rig.now in (MONDAY, MONDAY + 30, MONDAY + 86_400):
        found = await asyncio.gather(*map(rig.collector.efficiency_of, [ended(), ended(), running]))
        assert found[:2] == [Efficiency(gpu_hours=2, gpu_busy=0.5)] * 2
    assert sorted(rig.asked) == ["a/done", "a/on", "a/on"]


async def test_the_json_has_only_the_figures():
    rig = Rig()
    rig.xids = (Xid("n", "0", 48),)
    reply = await rig.dispatcher.ask(parse("job train"), Asker(frozenset("c"), None))
    keys = ["gpu_hours", "gpu_busy", "gpus_unused", "gpu_memory_peak_mib", "cpu_busy", "memory_peak_mib"]
    assert list(reply.json()["efficiency"]) == keys


async def test_a_failure_is_not_measured_and_is_tried_again_later():
    rig = Rig()
    rig.error = "down"
    await rig.collector.efficiency_of(ended())
    rig.error = None
    assert await rig.collector.efficiency_of(ended()) == Efficiency(gpu_hours=2)
    rig.now += 61
    assert (await rig.collector.efficiency_of(ended())).gpu_busy == 0.5
    assert (await rig.collector.efficiency_of(ended("a/kept", efficiency=Efficiency(gpu_busy=0.1)))).gpu_busy == 0.1
    assert rig.asked == ["a/done"] * 2


async def test_a_thousand_endings_go_two_at_a_time_and_hold_up_no_answer(monkeypatch):
    monkeypatch.setattr(efficiencies, "_MOST_KEPT", 100)
    rig = Rig()
    rig.gate.clear()
    endings = asyncio.gather(*(rig.collector.efficiency_of(ended(f"a/{number}")) for number in range(1000)))
    assert await rig.busy_as_told_to("U1") == 0.5
    assert rig.asked == ["a/0", "a/1", "a/train"]
    rig.gate.set()
    assert {it.gpu_busy for it in await endings} == {0.5}
    assert len(rig.collector.efficiencies.known.by_run) == 100


async def test_slack_answers_without_slow_figures_and_the_terminal_waits_for_them(monkeypatch):
    monkeypatch.setattr(dispatching, "PATIENCE", 0.01)
    rig = Rig()
    rig.error = "slow"
    rig.gate.clear()
    in_the_terminal = asyncio.create_task(rig.busy_as_told_to(None))
    assert await rig.busy_as_told_to("U1") is None
    rig.gate.set()
    assert await in_the_terminal == 0.5
    assert await rig.busy_as_told_to("U1") == 0.5  # though the answer without them was still fresh
    assert rig.asked == ["a/train"]


@pytest.mark.parametrize(
    ("name", "start", "end", "expected"),
    [
        ("first", 0, 20, (0.9, 0, 70_000)),
        ("second", 20, 40, (0, 1, 10)),
        ("first", -60, 20, (None, None, None)),  # most of it was before the first sample
        ("first", 10, 20, (None, None, None)),  # the samples are partly a namesake's
        ("unseen", 0, 20, (None, None, None)),
    ],
)
def test_a_sampler_tells_only_of_a_job_that_it_watched(name, start, end, expected):
    tallies = Tallies(CLUSTER, Idle())
    for minute in range(40):
        holder = "first" if minute < 20 else "second"
        level, memory = (90, 70_000) if minute <= 20 else (0, 10)
        device = Device(("n",), "GPU-1", workloads=(("a", holder),), utilization=level, memory_used_mib=memory)
        tallies.record([device], MONDAY + 60 * minute)
    run = JobRun(f"a/{name}", 0, 1, MONDAY + 60 * start, MONDAY + 60 * end, team="a", seats=(Seat(name, "n", 1),))
    found = tallies.efficiency_of(OwnGpus(run, None, CLUSTER))
    assert (found.gpu_busy, found.gpus_unused, found.gpu_memory_peak_mib) == expected
