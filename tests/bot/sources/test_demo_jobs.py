"""Jobs that a visitor starts and ends on the simulated clusters, as the real parsers read them."""

import random
from contextlib import suppress

import pytest

from bot.config import Idle
from bot.errors import InputError
from bot.model import Scope
from bot.sources.demo import scheduler, simulation
from bot.sources.demo.story import Changes, Moment
from tests.support.bots import MONDAY

JOBS = {job.name: job for job in scheduler.JOBS}


class Demo:
    def __init__(self, changes=None):
        self.changes = changes or Changes()
        self.clusters = simulation.clusters(Idle(), lambda: MONDAY, lambda: self.changes)

    def start(self, name):
        self.changes = scheduler.start(JOBS[name], Moment(MONDAY, MONDAY, self.changes))

    def end(self, name, how="COMPLETED"):
        self.changes = scheduler.end(JOBS[name], how, Moment(MONDAY, MONDAY, self.changes))

    async def read(self, part):
        return [it for _, source, _ in self.clusters for it in getattr(await source.fetch(Scope()), part)]

    async def named(self, part):
        return {it.name: it for it in await self.read(part)}


@pytest.mark.parametrize("how", scheduler.ENDINGS)
@pytest.mark.parametrize("name", ["train-vit", "md-run"])
async def test_a_job_ends_and_only_its_gpus_are_freed(name, how):
    demo = Demo()
    others = await demo.named("holders")
    node = others.pop(name).node
    demo.end(name, how)
    assert await demo.named("holders") == others
    endings = [
        (job.ending.how, job.ending.at, job.ending.nodes) for job in await demo.read("ended") if job.name == name
    ]
    assert endings == [(how, MONDAY, node)]


async def test_a_started_job_keeps_its_number_and_takes_free_gpus():
    demo = Demo()
    demo.start("md-sweep")
    job = (await demo.named("holders"))["md-sweep"]
    assert (job.id, job.node, job.devices) == ("4203", "gpu08", ("5", "6"))
    assert (job.submitted, job.since) == (MONDAY - 20 * 60, MONDAY)
    assert "md-sweep" not in await demo.named("waiting")


@pytest.mark.parametrize(
    ("name", "refusal", "in_the_way", "node"),
    [
        ("train-42", "no room for train-42. End chat-api-0 first", "chat-api-0", "wrk-16"),
        ("ensemble-2", "no room for ensemble-2. End downscale first", "downscale", "gpu07"),
        ("lattice-3", "at its limit", "lattice-2", "gpu02"),
        ("md-analyse", "waits for md-run", "md-run", "gpu03"),
    ],
)
async def test_a_job_starts_only_once_its_way_is_clear(name, refusal, in_the_way, node):
    demo = Demo()
    with pytest.raises(InputError, match=refusal):
        demo.start(name)
    demo.end(in_the_way)
    demo.start(name)
    assert (await demo.named("holders"))[name].node == node


@pytest.mark.parametrize("trouble", ["down", "drained"])
def test_no_job_starts_on_a_node_that_is_out_of_service(trouble):
    demo = Demo(Changes(**{trouble: {"wrk-16": MONDAY}}))
    demo.end("chat-api-0")
    with pytest.raises(InputError, match=r"no room for train-42\. End chat-api-1 first"):
        demo.start("train-42")


async def test_what_cannot_happen_is_refused():
    demo = Demo()
    demo.end("md-run", "FAILED")
    demo.end("md-sweep", "CANCELLED")
    assert (await demo.named("ended"))["md-sweep"].ending.how == "CANCELLED"
    for act, name, refusal in (
        (demo.start, "md-analyse", "needed md-run to complete"),
        (demo.start, "world-model", "No node in service can give it 16 GPUs"),
        (demo.start, "train-vit", "running already"),
        (demo.start, "md-sweep", "ended already"),
        (demo.end, "md-run", "ended already"),
        (demo.end, "train-42", "hasn't started"),
    ):
        with pytest.raises(InputError, match=refusal):
            act(name)


@pytest.mark.parametrize("seed", range(3))
async def test_no_gpu_is_ever_given_twice(seed):
    demo, dice = Demo(), random.Random(seed)
    for name in dice.sample(sorted(JOBS), 16):
        with suppress(InputError):
            demo.end(name)
        for waiting in JOBS:
            with suppress(InputError):
                demo.start(waiting)
    assert len(demo.changes.started) > 1
    devices = [device for _, _, exporter in demo.clusters for device in await exporter.fetch()]
    measured = [device.hosts[0] for device in devices if device.memory_used_mib]
    held = [it.node for it in await demo.read("holders") if it.node not in ("wrk-21", "wrk-22") for _ in range(it.gpus)]
    assert sorted(measured) == sorted(held)
