import pytest

from bot.config import Idle, Kubernetes
from bot.model import Device
from bot.model.units import MINUTE
from bot.sources.telemetry.window import Window
from bot.status import Activity, Fleet
from tests.support.bots import MONDAY
from tests.support.objects import node, pod, snapshot


@pytest.mark.parametrize(("burst", "levels"), [(4, ["idle"]), (100, [])])
def test_one_busy_minute_in_the_hour_is_not_idle(burst, levels):
    window = Window(Idle())
    for minutes_ago in range(70, -1, -1):
        sample = Device(("n",), "GPU-0", utilization=burst if minutes_ago == 32 else 0)
        (device,) = window.record([sample], MONDAY - minutes_ago * MINUTE)
    assert device.mean < Idle().utilization and device.peak == burst
    cluster = snapshot([node("n", 1), pod("a/p", "n")], MONDAY)
    fleet = Fleet(Activity(cluster, [device], Kubernetes(name="prod"), Idle()))
    assert [finding.level for finding in fleet.findings] == levels
