"""Twenty people ask a running bot every kind of question about the full cluster, and wait for the whole answers."""

import asyncio
import json
import math
import random
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from benchmarks import full_cluster
from benchmarks.measuring import children_mib, memory_mib, percentile, replay_server, serving, write_kubeconfig
from tests.support.machine import eventually
from tests.support.slack import Slack

PEOPLE = 20
PATIENCE = 10  # seconds, for one answer
_ASKING_FOR = 40  # seconds
_LONGEST_PAUSE = 2  # seconds between an answer and that person's next question
_SLOW = ("when", "impact")
_NO_ANSWERS = ("too many such questions", "Something went wrong", "I stopped early", "too much to work out")
_MIX = (
    *("", "free 4", "free 8 h100 nodes=2", "free 2 cpu=16 mem=64G", "snippet 4 h100", "nodes", "nodes summary"),
    *("busy", "node gpu-0007", "job {job}", "top", "idle", "me", "queue", "why {job}", "quota", "health", "report"),
    *("map", "incidents", "demand", "watch", "help", "when {job}", "when 8 h100", "impact gpu-[0000-0049]"),
)


class Visit(NamedTuple):
    median: float  # in seconds, of all but `when` and `impact`
    quick: float  # their p99
    slow: float  # that of `when` and `impact`, which are so few that it is their slowest
    asked: int
    answered: int
    mib: float
    children_mib: float


async def visit(program: str, scheduler: str, nodes: int, queue: int, folder: Path) -> Visit:
    # Where none waits, people ask about the first job of a node.
    numbers = range(full_cluster.FIRST_WAITING, full_cluster.FIRST_WAITING + queue // 2) or range(1, 4 * nodes, 8)
    jobs = [full_cluster.name_of(number, scheduler) for number in numbers]
    async with replay_server("benchmarks.full_replay", scheduler, nodes, queue) as url:
        config = _config(scheduler, url, folder)
        async with serving(write_kubeconfig(folder, url), config, program=program) as (slack, bot):

            async def shows_activity() -> bool:
                with suppress(TimeoutError):
                    await slack.command("busy gpu-0007 -v")
                await asyncio.sleep(0.2)
                return "90%" in json.dumps(slack.private)

            await eventually(shows_activity, 120)
            by_person = await asyncio.gather(*(_keep_asking(slack, person, jobs) for person in range(PEOPLE)))
            peak, children = memory_mib(bot, "VmHWM"), children_mib(bot.process.pid)
    waits = [wait for own in by_person for wait in own]
    quick = [seconds for question, seconds in waits if not question.startswith(_SLOW)]
    slow = [seconds for question, seconds in waits if question.startswith(_SLOW)]
    answered = sum(math.isfinite(seconds) for _, seconds in waits)
    median = percentile(quick, 0.5)
    return Visit(median, percentile(quick, 0.99), percentile(slow, 0.99), len(waits), answered, peak, children)


def _config(scheduler: str, url: str, folder: Path) -> str:
    """And the file that it needs."""
    (folder / "token").write_text("none")
    config = f'[[clusters]]\nname = "full"\nkind = "{scheduler}"\nprometheus = "{url}"\n'
    return config + f'url = "{url}"\ntoken_file = "{folder}/token"\n' if scheduler == "slurm" else config


async def _keep_asking(slack: Slack, person: int, jobs: Sequence[str]) -> list[tuple[str, float]]:
    """Each question with its seconds. People begin all over the mix, so even a slow bot meets every kind."""
    dice, member = random.Random(person), f"UPERSON{person}"
    await _time_to_answer(slack, f"iam user{person}", member, dice.uniform(0, _LONGEST_PAUSE))
    waits: list[tuple[str, float]] = []
    ends = time.perf_counter() + _ASKING_FOR
    while not waits or time.perf_counter() < ends:
        question = _MIX[(person * len(_MIX) // PEOPLE + len(waits)) % len(_MIX)].format(job=dice.choice(jobs))
        waits.append((question, await _time_to_answer(slack, question, member, dice.uniform(1, _LONGEST_PAUSE))))
    return waits


async def _time_to_answer(slack: Slack, question: str, member: str, pause: float) -> float:
    """Until its last message, for which the asker listens through their pause. A picture doesn't count."""
    channel = f"C{len(slack.member_of)}ASKED"  # its own, so that a late answer isn't taken for the next
    slack.member_of.add(channel)
    private, public = len(slack.private), len(slack.messages)  # going through all would take much of a core
    started, took, heard = time.perf_counter(), math.inf, 0
    with suppress(TimeoutError):
        await slack.command(question, member, channel)
    while True:
        waited = time.perf_counter() - started
        messages = [it for it in (*slack.private[private:], *slack.messages[public:]) if it["channel"] == channel]
        if len(messages) > heard:
            took, heard = waited, len(messages)
            last = json.dumps(messages[-1])
            if any(words in last for words in _NO_ANSWERS):
                return math.inf
        if waited > (took + pause if heard else PATIENCE):
            return took
        await asyncio.sleep(0.02)
