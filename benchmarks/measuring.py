"""Timing processes and slash commands, and printing results."""

import asyncio
import itertools
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from tests.support.bots import Installed
from tests.support.machine import GPUS, eventually, free_port, isolated_environment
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
    return process_mib(bot.process.pid, field)


def process_mib(process: int, field: str) -> float:
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next((int(line.split()[1]) for line in lines if line.startswith(field)), 0) / 1024


def children_mib(process: int) -> float:
    """The peaks of those that run now: the painter, and the learner."""
    total = 0.0
    for children in Path(f"/proc/{process}/task").glob("*/children"):
        with suppress(OSError):  # it has just ended
            total += sum(process_mib(int(child), "VmHWM") for child in children.read_text().split())
    return total


@asynccontextmanager
async def replay_server(module: str, *arguments: object) -> AsyncIterator[str]:
    """Its URL. The module takes a port after these arguments, and prints a line once it listens."""
    port = free_port()
    argv = [sys.executable, "-m", module, *map(str, arguments), str(port)]
    server = await asyncio.create_subprocess_exec(*argv, stdout=asyncio.subprocess.PIPE)
    try:
        assert server.stdout and await server.stdout.readline(), "the replay server didn't start"
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        await server.wait()


def write_kubeconfig(folder: Path, url: str) -> str:
    kubeconfig = {
        "clusters": [{"name": "full", "cluster": {"server": url}}],
        "users": [{"name": "full", "user": {"token": "none"}}],
        "contexts": [{"name": "full", "context": {"cluster": "full", "user": "full"}}],
        "current-context": "full",
    }
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    return str(folder / "kubeconfig")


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
