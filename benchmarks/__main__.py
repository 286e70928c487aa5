"""Baselines and product in one run. It needs what .ci/run installs, jq and GNU time, and half an hour.

python -m benchmarks [PATH-OF-ANOTHER-gpus]    that release is measured too, wherever its command alone is needed
"""

import asyncio
import compileall
import io
import json
import os
import re
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import aiohttp

from benchmarks import bystanders, drains, fleet, forecasts, own_words, when_full, whole_jobs
from benchmarks.measuring import QUESTIONS, TOKEN, Run, latencies, median, memory_mib, percentile, report, run, serving
from benchmarks.replay import slurm_replies
from bot.config import Slurm
from bot.model import Scope
from bot.sources.kubernetes.paging import HURRIED
from bot.sources.slurm.rest import Rest
from tests.support.control_plane import TOOLS, ControlPlane
from tests.support.machine import GPUS, eventually, free_port

REAL_NODES, LARGEST = 1000, 5000
COLD_RUNS = 15  # the API server's own garbage collections make single runs differ by a third
COLD = f"{GPUS} nodes -o json 2>/dev/null"
HELD = '[.items[].spec.containers[].resources.limits["nvidia.com/gpu"] // "0" | tonumber] | add'


def held_in(answer: Run) -> int:
    return sum(pool["held"] for node in json.loads(answer.output)["nodes"] for pool in node["pools"])


def populate(plane: ControlPlane) -> dict[str, str]:
    """Returns objects as this server sends them, with placeholders for their names."""
    templates = {}
    for index in range(REAL_NODES):
        plane.create(fleet.node(fleet.host_name(index)), *(fleet.pod(*pod) for pod in fleet.pods_on(index)))
        for team, name, host, gpus in fleet.pods_on(index):
            if str(gpus) not in templates:
                text = plane.raw("GET", f"/api/v1/namespaces/{team}/pods/{name}").decode().strip()
                templates[str(gpus)] = text.replace(name, "THE-POD").replace(team, "THE-TEAM").replace(host, "THE-NODE")
    node = plane.raw("GET", "/api/v1/nodes/gpu-0000").decode().strip()
    return templates | {"node": node.replace("gpu-0000", "THE-NODE")}


def download(plane: ControlPlane) -> Run:
    """The same pages, uncompressed and unparsed."""
    started, size = time.perf_counter(), 0
    for kind in ("nodes", "pods"):
        token: bytes | None = b""
        while token is not None:
            page = plane.raw("GET", f"/api/v1/{kind}?limit={HURRIED.page_size}&continue={token.decode()}")
            size += len(page)
            token = found[1] if (found := re.search(rb'"continue":"([^"]+)"', page[:1000])) else None
    return Run(time.perf_counter() - started, size / 2**20, b"")


async def on_the_real_server(plane: ControlPlane, beside: str | None) -> Run:
    commands = [COLD, COLD.replace(GPUS, beside)] if beside else [COLD]
    turns = [(download(plane), *(run(it, plane.kubeconfig) for it in commands)) for _ in range(COLD_RUNS)]
    bare, ours, *others = map(median, zip(*turns, strict=True))
    kubectl = f"{TOOLS}/kubectl --cache-dir {plane.folder}/cache get pods -A -o json"
    pipeline = run(f"{kubectl} | jq '{HELD}'", plane.kubeconfig)
    assert int(pipeline.output) == held_in(ours)
    report("kubectl | jq", f"{pipeline.seconds:.1f} s, {pipeline.mib:,.0f} MiB")
    report("bare download", f"{bare.seconds:.2f} s for {bare.mib:.0f} MiB")
    faster, overhead = pipeline.seconds / ours.seconds, ours.seconds / bare.seconds
    report("cold `gpus nodes`", f"{ours.seconds:.2f} s, {faster:.1f} times faster than the pipeline", faster >= 6)
    report("cold `gpus nodes` over the download", f"{overhead:.2f} times", overhead <= 1.2)
    report("cold `gpus nodes` memory", f"{ours.mib:.0f} MiB", ours.mib <= 150)
    for other in others:
        report("the other release's", f"{other.seconds / bare.seconds:.2f} times the download, {other.mib:.0f} MiB")

    def reads() -> int:
        counts = re.findall(
            rb'(?m)^apiserver_request_total\{.*resource="(?:pods|nodes)".*verb="(?:LIST|GET)".* (\d+)$',
            plane.raw("GET", "/metrics"),
        )
        return sum(map(int, counts))

    async with serving(plane.kubeconfig) as (slack, bot):
        remote = f"GPUS_TOKEN={TOKEN} {GPUS} --server http://127.0.0.1:{bot.port} free 4"
        seconds = median([await asyncio.to_thread(run, remote, os.devnull) for _ in range(9)]).seconds
        faster = pipeline.seconds / seconds
        report("`gpus --server`", f"{seconds:.2f} s, {faster:.0f} times faster than the pipeline", faster >= 150)
        before = reads()
        p95 = percentile(await latencies(slack, 1000, 0.03), 0.95)
        faster, requests = pipeline.seconds / p95, reads() - before
    report("slash command, p95", f"{p95 * 1000:.1f} ms, {faster:,.0f} times faster than the pipeline", faster >= 2000)
    report("API requests for 1,000 questions", str(requests), before > 0 and not requests)
    return ours


class Replayed(NamedTuple):
    url: str
    kubeconfig: str

    async def control(self, **changes: int) -> dict[str, int]:
        with suppress(aiohttp.ClientConnectionError):
            async with aiohttp.request("GET", f"{self.url}/control", params=changes) as response:
                return dict(await response.json())
        return {}


@asynccontextmanager
async def replaying(plane: ControlPlane, nodes: int) -> AsyncIterator[Replayed]:
    url = f"http://127.0.0.1:{(port := free_port())}"
    replay = Replayed(url, plane.write_kubeconfig("replay", {"token": "none"}, server=url))
    argv = [sys.executable, "-m", "benchmarks.replay", str(plane.folder / "templates"), str(nodes), str(port)]
    with subprocess.Popen(argv) as server:
        try:
            await eventually(replay.control)
            yield replay
        finally:
            server.kill()


async def scaling(plane: ControlPlane, real: Run) -> None:
    runs = {}
    for nodes in (REAL_NODES, LARGEST // 10, LARGEST):
        async with replaying(plane, nodes) as replay:
            runs[nodes] = median([run(COLD, replay.kubeconfig) for _ in range(3)])
    same = json.loads(runs[REAL_NODES].output)["nodes"] == json.loads(real.output)["nodes"]
    report("replay server against the real one", f"the same answer, {runs[REAL_NODES].mib:.0f} MiB", same)
    small, large = runs[LARGEST // 10], runs[LARGEST]
    for what, one, other in (("time", small.seconds, large.seconds), ("memory", small.mib, large.mib)):
        report(
            f"ten times the cluster, {what}", f"{one:.1f} to {other:.1f}: {other / one:.1f} times", other <= 12 * one
        )


async def at_the_largest_size(replay: Replayed, program: str) -> None:
    async with serving(replay.kubeconfig, program=program) as (slack, bot):
        await replay.control(rate=100)
        seconds = await latencies(slack, 1500, 0.04)
        p50, p99 = (1000 * percentile(seconds, fraction) for fraction in (0.5, 0.99))
        report("slash command at 5,000 nodes", f"p50 {p50:.1f} ms, p99 {p99:.1f} ms", p99 < 50)
        # With requests that all differ, no answer is ever reused.
        seconds = await latencies(slack, 400, 0.04, [f"free {1 + n % 8} cpu={1 + n // 8}" for n in range(400)])
        p50, p99 = (1000 * percentile(seconds, fraction) for fraction in (0.5, 0.99))
        report("the same, never a repeated question", f"p50 {p50:.1f} ms, p99 {p99:.1f} ms", p99 < 50)

        lists = (await replay.control(expire=1))["pod_lists"]
        await asyncio.sleep(1.5)
        started = time.perf_counter()
        burst = (slack.command(QUESTIONS[n % len(QUESTIONS)], user=f"U{n}") for n in range(500))
        await asyncio.gather(*burst)
        slowest = time.perf_counter() - started
        await eventually(lambda: sum("blocks" in message for message in slack.private) == 500)
        during = (await replay.control())["pod_lists"] == lists
        figure = f"slowest acknowledgement {slowest:.2f} s, all answered in {time.perf_counter() - started:.1f} s"
        report("500 commands at once during a relist", figure, during and slowest < 3)

        async def relisted() -> bool:
            return (await replay.control())["pod_lists"] > lists

        async def caught_up() -> bool:
            await asyncio.sleep(0.5)
            return not (await replay.control())["backlog"]

        await eventually(relisted, 300)
        samples = []
        for _ in range(5):
            await replay.control(backlog=100_000)
            await eventually(caught_up, 300)
            await latencies(slack, 10, 0)
            samples.append(memory_mib(bot, "VmRSS"))
        peak = memory_mib(bot, "VmHWM")
        report("peak memory, through a relist", f"{peak:.0f} MiB", peak <= 250)
        report(
            "after each 100,000 events",
            ", ".join(f"{mib:.0f}" for mib in samples) + " MiB",
            samples[-1] <= 1.03 * samples[0],
        )


async def with_prometheus(replay: Replayed, program: str) -> None:
    """And with 20,000 volume claims, so that its memory is the most that a cluster of this size takes."""
    await replay.control(claims=1)
    config = f'[[clusters]]\nname = "prod"\nkind = "kubernetes"\nprometheus = "{replay.url}"'
    async with serving(replay.kubeconfig, config, program=program) as (slack, bot):
        await replay.control(rate=100)

        async def shows_activity() -> bool:
            return "90%" in json.dumps(await slack.command("busy gpu-0007 -v"))

        await eventually(shows_activity, 300)
        seconds = await latencies(slack, 1500, 0.04)
        p50, p99 = (1000 * percentile(seconds, fraction) for fraction in (0.5, 0.99))
        report("slash command with Prometheus", f"p50 {p50:.1f} ms, p99 {p99:.1f} ms", p99 < 50)
        peak = memory_mib(bot, "VmHWM")
        report("peak memory with Prometheus and 20,000 claims", f"{peak:.0f} MiB", peak <= 350)
    await replay.control(claims=0)


async def slurm_refresh(replay: Replayed, token: Path) -> None:
    replies = slurm_replies(LARGEST)
    source = Rest(Slurm(name="hpc", url=replay.url, token_file=str(token)))
    ratios = []
    for _ in range(5):
        started = time.perf_counter()
        for reply in replies.values():
            json.loads(reply)
        between = time.perf_counter()
        await source.fetch(Scope())
        ratios.append(((time.perf_counter() - between) / (between - started), between - started))
    ratio, baseline = sorted(ratios)[2]
    size = sum(map(len, replies.values())) / 2**20
    report(
        "Slurm refresh", f"{ratio:.2f} times json.loads, which takes {baseline:.2f} s for {size:.0f} MiB", ratio <= 3
    )


async def across_slurm_refreshes(replay: Replayed, token: Path, program: str) -> None:
    config = f'[[clusters]]\nname = "hpc"\nkind = "slurm"\nurl = "{replay.url}"\ntoken_file = "{token}"'
    async with serving(os.devnull, config, program=program) as (slack, bot):
        seconds = await latencies(slack, 500, 0.06)
        report("questions across Slurm refreshes", f"p50 {percentile(seconds, 0.5) * 1000:.1f} ms")
        await bystanders.during("Slurm refreshes", slack, bystanders.asking(slack, "free 4", seconds=30))
        peak = memory_mib(bot, "VmHWM")
        report("peak memory with that Slurm", f"{peak:.0f} MiB", peak <= 300)


async def main(beside: str | None = None) -> None:
    async def with_each_release(measure: Callable[[str], Awaitable[None]]) -> None:
        await measure(GPUS)
        if beside:
            with redirect_stdout(io.StringIO()) as lines:
                await measure(beside)
            print(textwrap.indent(lines.getvalue(), "       the other release: "), end="")

    for package in ("bot", "handlers"):
        compileall.compile_dir(package, quiet=1)  # as an install does
    await own_words.measure()
    await when_full.measure(beside=beside)
    with tempfile.TemporaryDirectory() as folder:
        with ControlPlane(folder, schedule=False) as plane:
            (plane.folder / "templates").write_text(json.dumps(populate(plane)))
            real = await on_the_real_server(plane, beside)
        await scaling(plane, real)
        async with replaying(plane, LARGEST) as replay:
            await whole_jobs.measure(replay.kubeconfig)
            await with_each_release(partial(drains.measure, replay.kubeconfig))
            await with_each_release(partial(forecasts.measure, Path(folder)))
            await with_each_release(partial(at_the_largest_size, replay))
            await with_each_release(partial(with_prometheus, replay))
            await replay.control(rate=0)
            token = Path(folder, "token")
            token.write_text("none")
            await slurm_refresh(replay, token)
            await with_each_release(partial(across_slurm_refreshes, replay, token))
            await replay.control(down=bystanders.DOWN_NODES)
            await bystanders.measure(replay.kubeconfig, Path(folder))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
