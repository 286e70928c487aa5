"""How long someone else's acknowledgement waits while the bot does its costliest work."""

import asyncio
import sqlite3
import time
from collections.abc import Awaitable
from contextlib import closing
from pathlib import Path

from benchmarks import fleet
from benchmarks.measuring import report, serving
from bot.model.job_runs import JobRun
from bot.model.records import Sample
from bot.model.units import DAY
from bot.questions.parsing.grammar import MAX_LENGTH
from bot.store import Store, history, job_runs
from tests.support.machine import eventually
from tests.support.slack import Slack

DOWN_NODES = 2000
_CONFIG = """
[notices]
channel = "CNOTICES"
admins = ["U1"]
confirm_after = "1s"
check_every = "3s"
[[clusters]]
name = "prod"
kind = "kubernetes"
"""
# A beginning, and what is repeated after it up to the limit of length.
_LONG_QUESTIONS = [
    ("busy", " gpu-[{}-9999]"),
    ("busy", " *{}*?*"),
    ("busy", " gpx-{}"),
    ("nodes *", "{}*"),
    ("free 8 nodes=4000", " tolerate=k{}"),
    ("why ", "job-{}"),
]


async def during(what: str, slack: Slack, work: Awaitable[object]) -> None:
    task = asyncio.ensure_future(work)
    waits: list[float] = []
    while not task.done():
        answer = await slack.command("help", user=f"UBYSTANDER{len(waits) % 50}")
        waits.append(answer["took"])
        await asyncio.sleep(0.01)
    await task
    report(f"a bystander during {what}", f"{max(waits) * 1000:.0f} ms at worst, of {len(waits)}", max(waits) <= 0.05)


async def asking(slack: Slack, question: str, seconds: float) -> None:
    for _ in range(int(seconds)):
        await slack.command(question)
        await asyncio.sleep(1)


async def measure(kubeconfig: str, folder: Path) -> None:
    state = folder / "history.db"
    await _write_history(state)
    async with serving(kubeconfig, _CONFIG, state) as (slack, bot):
        await eventually(lambda: slack.messages, 120)
        await during("a mute on 2,000 down nodes", slack, _mute_the_notice(slack))
        await during("the longest questions", slack, _ask_the_longest(slack))
        await during("report 90d", slack, _ask_for_a_picture(slack, "report 90d"))
        await during("map", slack, _ask_for_a_picture(slack, "map"))
        await during("demand 90d", slack, asking(slack, "demand 90d", seconds=4))
        await during("a locked state file", slack, _write_while_locked(slack, bot.config.with_name("state.db")))


async def _write_history(path: Path) -> None:
    sample: Sample = {(category, "", f"team-{n}"): 100 for n in range(fleet.TEAMS) for category in ("used", "idle")}
    with closing(Store.open(str(path))) as store:
        await store.save(history.add("prod", time.time() - 90 * DAY, time.time(), sample))
        await store.save(job_runs.put("prod", list(map(_past_job, range(job_runs.MOST_ENDED)))))


def _past_job(number: int) -> JobRun:
    submitted = time.time() - DAY - number * 150
    started = submitted + number % 40 * 100
    return JobRun(f"team-0/job-{number}", submitted, 4, started, started + 3600, model="H100 80GB", cause="resources")


async def _mute_the_notice(slack: Slack) -> None:
    await slack.click(slack.messages[0], "Mute 4 h")
    await asyncio.sleep(10)  # the rounds that follow must look the mute up for every node
    assert f"({DOWN_NODES:,} in all)" in str(await slack.command("mute"))


async def _ask_the_longest(slack: Slack) -> None:
    for beginning, repeated in _LONG_QUESTIONS:
        pieces = [beginning]
        while len("".join(pieces)) < MAX_LENGTH - 20:
            pieces.append(repeated.format(len(pieces)))
        await slack.command("".join(pieces))
        await asyncio.sleep(1)


async def _ask_for_a_picture(slack: Slack, question: str) -> None:
    earlier = len(slack.uploads)
    await slack.command(question)
    await eventually(lambda: len(slack.uploads) > earlier, 60)


async def _write_while_locked(slack: Slack, path: Path) -> None:
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("BEGIN IMMEDIATE")
        await asking(slack, "mute gpu-4000 1h", seconds=4)
