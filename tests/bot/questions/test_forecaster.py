"""When plans are made, and what they wait for."""

import asyncio
import os
import time

import pytest

from bot.config import Config, Kubernetes
from bot.forecast import outlook_of
from bot.model.records import Records
from bot.model.units import DAY
from bot.questions import forecaster
from bot.questions.cluster import ClusterView
from bot.sources.collector import Reading
from handlers.cli.command_line import main
from tests.support import objects
from tests.support.bots import MONDAY, Upstream
from tests.support.machine import eventually
from tests.support.slurm_records import as_json, job, node, pending


@pytest.mark.parametrize(("age", "plans"), [(0, 1), (3600, 0)])
def test_a_saved_file_is_planned_once_and_only_while_it_is_recent(tmp_path, monkeypatch, capsys, age, plans):
    saved_at = int(time.time()) - age
    jobs = [job(1, "g", 4, start_time=saved_at, end_time=saved_at + 7200), pending(2, "gres/gpu:2")]
    path = tmp_path / "slurm.json"
    path.write_bytes(as_json(nodes=[node("g", 4)], jobs=jobs))
    os.utime(path, (saved_at, saved_at))
    made = []

    def counted(*arguments):
        made.append(outlook_of(*arguments))
        return made[-1]

    monkeypatch.setattr(forecaster, "outlook_of", counted)
    main(["--file", str(path), "when", "2"])
    assert len(made) == plans
    assert ("should start" in capsys.readouterr().out) == bool(plans)


class SlowAccounting(Upstream):
    now = MONDAY

    async def past_jobs(self, wanted):
        await self.gate.wait()
        self.now += 20
        return []


async def test_only_the_first_plan_waits_for_a_slow_learning():
    source = SlowAccounting()
    source.gate = asyncio.Event()
    planner = forecaster.Forecaster("c", source, Records(), lambda: source.now)

    async def has_a_plan_within(patience):
        snapshot = objects.snapshot([objects.node("n")], source.now)
        await planner.refresh(ClusterView(Reading(Kubernetes(name="c"), snapshot), snapshot, Config().idle), patience)
        return planner.outlook is not None

    assert not await has_a_plan_within(0.05)
    source.gate.set()
    assert await has_a_plan_within(30)
    source.gate.clear()
    source.now += DAY
    assert await has_a_plan_within(30)
    await planner.close()


async def test_a_bot_plans_in_the_first_round_that_sees_a_queue(timeline):
    bot, cluster = await timeline([objects.node("n", 1), objects.pod("a/runs", "n")])
    plans = bot.dispatcher.forecasters["prod"]
    assert plans.outlook is None
    cluster.put(objects.pod("a/waits"))
    await bot.check()
    await eventually(lambda: plans.outlook)
