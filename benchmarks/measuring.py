"""Timing processes and slash commands, and printing results."""

import asyncio
import itertools
import shutil
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from tests.support.bots import Installed
from tests.support.machine import GPUS, eventually, isolated_environment
from tests.support.slack import Slack

QUESTIONS = ("", "free 4", "busy", "free 8 h100", "nodes", "health", "top", "queue", "free 2 pack", "busy gpu-0007")
TOKEN = "benchmark"
_SCOPES = {"commands", "chat:write", "channels:history", "files:read", "files:write", "im:write", "users:read"}


class Run(NamedTuple):
    seconds: float
    mib: float
    output: bytes


def report(what: str, figure: str, met: bool | None = None) -> None:
    print(f"{ {True: 'met', False: 'MISSED', None: ''}[met]:7}{what}: {figure}", flush=True)


def run(command: str, kubeconfig: str) -> Run:
    """Memory is that of the largest process. GNU time asks for it, so that ours isn't inherited."""
    with tempfile.NamedTemporaryFile("r") as peak:
        argv = ["time", "-f", "%M", "-o", peak.name, "bash", "-o", "pipefail", "-c", command]
        started = time.perf_counter()
        output = subprocess.check_output(argv, env=isolated_environment() | {"KUBECONFIG": kubeconfig})
        return Run(time.perf_counter() - started, int(peak.read()) / 1024, output)


def median(runs: Sequence[Run]) -> Run:
    return sorted(runs)[len(runs) // 2]


def percentile(values: Sequence[float], fraction: float) -> float:
    return sorted(values)[min(len(values) - 1, int(len(values) * fraction))]


def memory_mib(bot: Installed, field: str) -> float:
    lines = Path(f"/proc/{bot.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


@asynccontextmanager
async def serving(
    kubeconfig: str, config: str = "", state: Path | None = None, program: str = GPUS
) -> AsyncIterator[tuple[Slack, Installed]]:
    async with Slack(_SCOPES) as slack:
        with tempfile.TemporaryDirectory() as folder:
            if state:
                shutil.copy(state, f"{folder}/state.db")
            Path(folder, "token").write_text(TOKEN)
            config += f'\n[[api.tokens]]\nname = "benchmark"\ntoken_file = "{folder}/token"\n'
            environment = slack.environment | {"KUBECONFIG": kubeconfig}
            async with Installed(folder, config, environment, program=program) as bot:

                async def has_read_it() -> bool:
                    with suppress(TimeoutError):
                        await slack.command("")
                    return "GPUs are free" in str(slack.private)  # a busy bot answers after its acknowledgement

                await eventually(has_read_it, timeout=600)
                slack.private.clear()
                yield slack, bot


async def latencies(slack: Slack, number: int, pause: float, questions: Sequence[str] = QUESTIONS) -> list[float]:
    """From sending each command to its acknowledgement, which must hold the answer itself."""
    seconds = []
    for serial, question in zip(range(number), itertools.cycle(questions), strict=False):
        answer = await slack.command(question, user=f"U{serial % 50}")
        assert "blocks" in answer, answer
        seconds.append(answer["took"])
        await asyncio.sleep(pause)
    slack.forget()
    return seconds
