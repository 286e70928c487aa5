"""Twenty people ask a running bot every kind of question about the full cluster, and wait for the whole answers."""

import asyncio
import json
import math
import random
import sys
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from benchmarks import full_cluster
from benchmarks.measuring import memory_mib, percentile, serving
from tests.support.machine import eventually, free_port
from tests.support.slack import Slack

PEOPLE = 20
PATIENCE = 10  # seconds, for one answer
_ASKING_FOR = 12  # seconds
_LONGEST_PAUSE = 2  # seconds between an answer and that person's next question
_SLOW = ("when", "impact")
_MIX = (
    *("", "free 4", "free 8 h100 nodes=2", "free 2 cpu=16 mem=64G", "snippet 4 h100", "nodes", "nodes summary"),
    *("busy", "node gpu-0007", "job {job}", "top", "idle", "me", "queue", "why {job}", "quota", "health", "report"),
    *("map", "incidents", "demand", "watch", "help", "when {job}", "when 8 h100", "impact gpu-[0000-0049]"),
)


class Visit(NamedTuple):
    quick: float  # the p99, in seconds
    slow: float  # that of `when` and `impact`
    asked: int
    answered: int
    mib: float


async def visit(program: str, scheduler: str, nodes: int, queue: int, folder: Path) -> Visit:
    # Where none waits, people ask about the first job of a node.
    numbers = range(full_cluster.FIRST_WAITING, full_cluster.FIRST_WAITING + queue // 2) or range(1, 4 * nodes, 8)
    jobs = [full_cluster.name_of(number, scheduler) for number in numbers]
    async with _replaying(scheduler, nodes, queue) as url:
        config = _config(scheduler, url, folder)
        async with serving(str(folder / "kubeconfig"), config, program=program) as (slack, bot):

            async def shows_activity() -> bool:
                with suppress(TimeoutError):
                    await slack.command("busy gpu-0007 -v")
                await asyncio.sleep(0.2)
                return "90%" in json.dumps(slack.private)

            await eventually(shows_activity, 120)
            by_person = await asyncio.gather(*(_keep_asking(slack, person, jobs) for person in range(PEOPLE)))
            peak = memory_mib(bot, "VmHWM")
    waits = [wait for own in by_person for wait in own]
    quick = [seconds for question, seconds in waits if not question.startswith(_SLOW)]
    slow = [seconds for question, seconds in waits if question.startswith(_SLOW)]
    answered = sum(math.isfinite(seconds) for _, seconds in waits)
    return Visit(percentile(quick, 0.99), percentile(slow, 0.99), len(waits), answered, peak)


@asynccontextmanager
async def _replaying(scheduler: str, nodes: int, queue: int) -> AsyncIterator[str]:
    port = free_port()
    argv = [sys.executable, "-m", "benchmarks.full_replay", scheduler, *map(str, (nodes, queue, port))]
    server = await asyncio.create_subprocess_exec(*argv, stdout=asyncio.subprocess.PIPE)
    try:
        assert server.stdout and await server.stdout.readline(), "the replay server didn't start"
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        await server.wait()


def _config(scheduler: str, url: str, folder: Path) -> str:
    """And the files that it needs."""
    kubeconfig = {
        "clusters": [{"name": "full", "cluster": {"server": url}}],
        "users": [{"name": "full", "user": {"token": "none"}}],
        "contexts": [{"name": "full", "context": {"cluster": "full", "user": "full"}}],
        "current-context": "full",
    }
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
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
        messages = sum(it["channel"] == channel for it in (*slack.private[private:], *slack.messages[public:]))
        if messages > heard:
            took, heard = waited, messages
        if waited > (took + pause if heard else PATIENCE):
            return took
        await asyncio.sleep(0.02)
