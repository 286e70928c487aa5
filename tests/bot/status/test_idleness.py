import pytest

from bot.config import Idle, Kubernetes
from bot.model import Device
from bot.model.units import MINUTE
from bot.sources.telemetry.window import Window
from bot.status import Activity, Fleet
from tests.support.bots import MONDAY
from tests.support.objects import node, pod, snapshot, stamp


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


def _levels_in_turn(device, *clusters):
    """Of one snapshot after another, on the same readings."""
    devices, activity, levels = [device], None, []
    for cluster in clusters:
        activity = Activity(cluster, devices, Kubernetes(name="prod"), Idle(), activity)
        levels.append([finding.level for finding in Fleet(activity).findings])
    return levels


def test_a_node_that_was_working_is_judged_again_when_its_holder_changes():
    device = Device(("n",), "GPU-0", utilization=90, peak=90, mean=90, coverage=1, workloads=(("a", "p"),))
    clusters = [snapshot([node("n", 2), pod(label, "n")], MONDAY) for label in ("a/p", "a/p", "a/other")]
    assert _levels_in_turn(device, *clusters) == [[], [], ["unknown"]]


def test_a_young_holder_is_judged_again_as_it_ages():
    memory = {"memory_used_mib": 1, "memory_total_mib": 1000}
    device = Device(("n",), "GPU-0", utilization=90, peak=90, mean=6, coverage=1, **memory)
    objects = [node("n", 1), pod("a/p", "n", status={"startTime": stamp(MONDAY)})]
    clusters = [snapshot(objects, MONDAY + minutes * MINUTE) for minutes in (1, 120)]
    assert _levels_in_turn(device, *clusters) == [[], ["underused"]]
