"""A week on the full cluster, on virtual time: do the bot's memory and its state file level off?

python -m benchmarks.week [--nodes N] [--rounds N] [--days N]

The real source, monitor, store and delivery run against `week_replay`, which has a process of its own.
Rounds are hours apart. In the half hour before each, a job ends every second for each 5,000 nodes, and otherwise the
cluster stands still. So `--rounds 48` leaves out no job, and fewer rounds leave out their share.
"""

import argparse
import asyncio
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import aiohttp

from benchmarks.measuring import process_mib, replay_server, report, write_kubeconfig
from bot.config import Config
from bot.model import clock
from bot.model.units import DAY, MIB, MINUTE
from bot.sources.collector import Collector
from bot.sources.connect import source_for, telemetry_for
from handlers.server import tuning
from tests.support.bots import MONDAY, Timeline, load_config
from tests.support.machine import eventually

NODES, ROUNDS, DAYS = 5000, 8, 7
_WAITING_PER_NODE = 0.4
_CHURN = 30 * MINUTE  # in a longer time, more pods would end than the source remembers
_MOST_MIB = 350
_LEVEL = 1.02  # the most that the last day may be of the one before
_QUESTIONS = ("when {job}", "why {job}", "me", "job {job}", "report", "demand", "impact gpu-[0000-0049]")


class Day(NamedTuple):
    resident: float  # MiB, like the others
    peak: float
    state: float


class Bot(Timeline):
    def __init__(self, url: str, config: Config) -> None:
        self._url = url
        slack = {"SLACK_BOT_TOKEN": "xoxb-none", "SLACK_APP_TOKEN": "xapp-none", "SLACK_API_URL": f"{url}/slack"}
        super().__init__(SimpleNamespace(environment=slack), config)

    def collectors(self) -> list[Collector]:
        (cluster,) = self.config.clusters
        self.source = source_for(cluster, self.config)
        telemetry = telemetry_for(cluster, self.source, self.config.idle)
        return [Collector(cluster, self.source, telemetry, self.config, self.clock)]

    async def catch_up(self, jobs: int) -> None:
        """Has so many jobs turn over, and waits for all that a bot on real time would have by now."""
        (collector,) = self.dispatcher.collectors
        churn = {"jobs": jobs, "since": int(self.now - _CHURN), "now": int(self.now)}
        async with aiohttp.request("POST", f"{self._url}/churn", params=churn) as response:
            newest = await response.text()
        await eventually(lambda: newest in self.source.inventory.records["Pod"], 300)
        await collector.snapshots.get(None)
        await collector.devices.get(None)
        reading = collector.latest()
        assert reading.is_current and reading.devices, reading.error or reading.telemetry_error

    async def be_asked(self) -> None:
        job = self.dispatcher.collectors[0].latest().snapshot.waiting[-1]
        for question in _QUESTIONS:
            await self.ask(question.format(job=job.owner.name), f"U{job.user.upper()}")


def _config(folder: Path, url: str, rounds: int) -> Config:
    text = f"""
        slack.email_domain = "example.com"
        notices = {{channel = "CNOTICES", check_every = "{DAY // rounds}s"}}
        [[clusters]]
        name = "full"
        kind = "kubernetes"
        kubeconfig = "{write_kubeconfig(folder, url)}"
        prometheus = "{url}"
    """
    return load_config(folder, text)


async def _live(bot: Bot, nodes: int, rounds: int, days: int) -> None:
    jobs = int(_CHURN * nodes / NODES)
    report("a week of churn", f"{nodes:,} nodes, {rounds} rounds and {rounds * jobs:,} jobs a day")
    bot.source.follow()
    await bot.catch_up(jobs=0)
    await bot.check()
    seen = []
    for number in range(1, days + 1):
        for _ in range(rounds):
            bot.now += DAY // rounds
            await bot.catch_up(jobs)
            await bot.check()
            await bot.sender.deliver(await bot.monitor.posts())
        await bot.be_asked()
        resident, peak = (process_mib(os.getpid(), field) for field in ("VmRSS", "VmHWM"))
        seen.append(day := Day(resident, peak, _state_mib(Path(bot.config.state))))
        store = bot.store
        kept = f"{len(store.alerts):,} alerts, {len(store.incidents):,} incidents, {len(store.deliveries):,} deliveries"
        report(f"day {number}", f"{day.resident:.0f} MiB resident, {day.state:.1f} MiB of state, with {kept}")
    *_, before, last = seen
    report("peak memory", f"{last.peak:.0f} MiB", last.peak <= _MOST_MIB)
    for what, old, new in (("memory", before.resident, last.resident), ("state", before.state, last.state)):
        report(f"{what} on the last day", f"{new - old:+.1f} MiB", new <= _LEVEL * old)


def _state_mib(state: Path) -> float:
    """With its write-ahead log."""
    return sum(file.stat().st_size for file in state.parent.glob(f"{state.name}*")) / MIB


async def _week(nodes: int, rounds: int, days: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        async with replay_server("benchmarks.week_replay", nodes, int(nodes * _WAITING_PER_NODE), MONDAY) as url:
            bot = Bot(url, _config(Path(folder), url, rounds))
            try:
                with patch.object(clock, "now", bot.clock):  # which sources read for themselves
                    await _live(bot, nodes, rounds, days)
            finally:
                await bot.dispatcher.close()
                await bot.close()


def _as_a_server(nodes: int, rounds: int, days: int) -> None:
    tuning.for_little_memory()
    tuning.for_quick_answers()
    asyncio.run(_week(nodes, rounds, days))


def measure(nodes: int = NODES, rounds: int = ROUNDS, days: int = DAYS) -> None:
    """In a fresh process, so that the caller's memory doesn't count."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(_as_a_server, nodes, rounds, days).result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=NODES, help="100 or more")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="in a day, up to 48")
    parser.add_argument("--days", type=int, default=DAYS, help="2 or more")
    measure(**vars(parser.parse_args()))
