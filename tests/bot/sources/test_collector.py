import asyncio

from bot.config import Config, Duration, Kubernetes
from bot.errors import UpstreamError
from bot.sources import collector as collecting
from bot.sources.collector import Collector
from tests.support.bots import Measured, Upstream
from tests.support.objects import node


class Rig(Upstream):
    now, fetches = 1000.0, 0

    def __init__(self, timeout=60, telemetry=None):
        super().__init__([node("n")])
        self.clock = lambda: self.now
        self.collector = Collector(
            Kubernetes(name="c", timeout=Duration(timeout)), self, telemetry, Config(), self.clock
        )

    async def fetch(self, scope):
        self.fetches += 1
        return await super().fetch(scope)


async def test_many_askers_share_one_fetch_and_one_giving_up_spoils_nothing():
    rig = Rig()
    rig.gate = asyncio.Event()
    impatient, *others = [asyncio.create_task(rig.collector.read()) for _ in range(50)]
    await asyncio.sleep(0)
    impatient.cancel()
    rig.gate.set()
    assert all(reading.is_current for reading in await asyncio.gather(*others))
    rig.now += 9
    await rig.collector.read()
    assert rig.fetches == 1
    rig.now += 2
    await rig.collector.read()
    assert rig.fetches == 2


async def test_a_failure_serves_the_last_good_snapshot_and_is_cached_too():
    rig = Rig()
    good = await rig.collector.read()
    rig.now, rig.error = 1060, "refused"
    for _ in range(3):
        reading = await rig.collector.read()
    assert (reading.snapshot, reading.error, reading.is_current, rig.fetches) == (good.snapshot, "refused", False, 2)


async def test_a_hung_cluster_meets_its_deadline():
    rig = Rig(timeout=0.01)
    rig.gate = asyncio.Event()
    assert "no answer" in (await rig.collector.read()).error


async def test_an_old_snapshot_is_served_while_a_slow_fetch_goes_on_but_is_not_current(monkeypatch):
    monkeypatch.setattr(collecting, "PATIENCE", 0.01)
    rig = Rig()
    await rig.collector.read()
    rig.now, rig.gate = 2000, asyncio.Event()
    reading = await rig.collector.read()
    assert reading.snapshot and not reading.is_current
    await rig.collector.close()


async def test_telemetry_is_never_waited_for_set_off_by_a_question_or_served_after_it_fails():
    source = Upstream()
    source.devices = []
    rig = Rig(telemetry=Measured(source))
    assert (await rig.collector.read()).telemetry_error == "it has not answered yet"
    await rig.collector.sample()
    assert (await rig.collector.read(None)).devices == []
    rig.now, source.devices = 1100, UpstreamError("down")
    await rig.collector.sample()
    reading = await rig.collector.read()
    assert (reading.is_current, reading.devices, reading.telemetry_error) == (True, None, "down")


async def test_a_snapshot_is_prepared_before_anyone_gets_it():
    rig, prepared = Rig(), []
    rig.collector.prepare = lambda snapshot: prepared.append((snapshot, rig.collector.latest().snapshot))
    reading = await rig.collector.read()
    assert prepared == [(reading.snapshot, None)]
