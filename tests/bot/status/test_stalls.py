"""Which jobs look stalled, from the readings that the bot takes itself."""

from collections import defaultdict

import pytest

from bot.config import Idle, Kubernetes
from bot.model import Device
from bot.sources.telemetry.window import Window
from bot.status.activity import GpuReadings, by_host_labels
from bot.status.work import Work
from tests.support.bots import MONDAY
from tests.support.objects import snapshot
from tests.support.stall_stories import STORIES, objects_of, readings_of, stalled_members_of


@pytest.mark.parametrize("name", STORIES)
def test_stalls_and_only_stalls(name):
    samples = defaultdict(list)
    for member, at, percent, watts in readings_of(name, MONDAY):
        samples[at].append(Device((member,), f"GPU-{member}", utilization=percent, watts=watts))
    window = Window(Idle())
    for at in sorted(samples):
        devices = window.record(samples[at], at)
    cluster = snapshot(objects_of(name, MONDAY), MONDAY)
    work = Work(cluster, GpuReadings(cluster, Kubernetes(name="prod"), Idle(), True, lambda: by_host_labels(devices)))

    expected = stalled_members_of(name)
    assert [status.job.name for status in work.stalled(cluster.holders)] == ([name] if expected else [])
    assert [holder.name for holder in cluster.holders if work.is_stalled(holder)] == expected
