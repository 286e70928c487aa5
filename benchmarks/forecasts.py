"""`when` on a full Slurm cluster of 5,000 nodes, with 10,000 jobs waiting."""

import asyncio
import json
import os
import random
import time
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.test_utils import TestServer

from benchmarks.measuring import TOKEN, latencies, memory_mib, percentile, report, serving
from tests.support import slurm_records
from tests.support.machine import eventually

NODES, WAITING = 5000, 10_000
_FIRST_WAITING = 100_000
_HOUR = 3600


def _replies() -> dict[str, bytes]:
    dice, now = random.Random(0), int(time.time())
    nodes, jobs = [], []
    for index in range(NODES):
        name, used = f"n{index:04}", dice.choice([3] + [4] * 19)
        nodes.append(slurm_records.node(name, used, ["MIXED"]))
        for slot, gpus in enumerate((2, used - 2)):
            started = now - dice.randrange(10 * _HOUR)
            times = {"submit_time": started - _HOUR, "start_time": started, "end_time": started + 10 * _HOUR}
            jobs.append(slurm_records.job(2 * index + slot + 1, name, gpus, user_name=f"user{index % 500}", **times))
    for number in range(WAITING):
        size = {"node_count": dice.choice([1] * 9 + [4]), "time_limit": dice.choice([600, 1440, 2880])}
        own = {"user_name": f"user{number % 500}", "submit_time": now - _HOUR, "priority": WAITING - number}
        gres = f"gres/gpu:{dice.choice([2, 2, 4])}"
        jobs.append(slurm_records.pending(_FIRST_WAITING + number, gres, state_reason="Priority", **size, **own))
    partitions = [{"name": "main", "state": "UP", "flags": []}]
    lists = {"nodes": nodes, "jobs": jobs, "partitions": partitions, "past": [_past(dice, now, n) for n in range(4000)]}
    return {name: json.dumps({"jobs" if name == "past" else name: items}).encode() for name, items in lists.items()}


def _past(dice: random.Random, now: int, number: int) -> dict[str, Any]:
    submitted = now - 24 * _HOUR + 10 * number
    started = submitted + dice.randrange(_HOUR)
    times = {"submission": submitted, "start": started, "end": started + dice.randrange(_HOUR), "limit": 600}
    tres = {"allocated": [{"type": "gres", "name": "gpu", "count": 2}]}
    return {"job_id": 10**6 + number, "user": f"user{number % 500}", "partition": "main", "time": times, "tres": tres}


async def measure(folder: Path, program: str) -> None:
    replies = _replies()

    async def serve(request: web.Request) -> web.Response:
        service, what = request.match_info["service"], request.match_info["what"]
        return web.Response(body=replies.get("past" if (service, what) == ("slurmdb", "jobs") else what, b"{}"))

    site = web.Application()
    site.router.add_get("/{service}/{version}/{what}", serve)
    (folder / "token").write_text("none")
    async with TestServer(site, host="127.0.0.1") as server:
        config = (
            f'[[clusters]]\nname = "hpc"\nkind = "slurm"\nurl = "{server.make_url("")}"\ntoken_file = "{folder}/token"'
        )
        async with serving(os.devnull, config, program=program) as (slack, bot):

            async def has_a_plan() -> bool:
                """One that has learned from past waits. The JSON says so alike in every release."""
                as_a_script = {"Authorization": f"Bearer {TOKEN}"}
                _, answer = await bot.request(f"/v1/ask?q=when+{_FIRST_WAITING}", headers=as_a_script)
                await asyncio.sleep(0.2)  # to stay within the token's rate
                return '"history"' in answer

            await eventually(has_a_plan, 300)
            questions = {
                "a waiting job": [f"when {_FIRST_WAITING + 47 * n}" for n in range(200)],
                "a new job": [f"when {2 + n % 3} time={1 + n // 3}h" for n in range(200)],
            }
            for what, asked in questions.items():
                seconds = await latencies(slack, len(asked), 0.1, asked)
                p50, p95 = (1000 * percentile(seconds, fraction) for fraction in (0.5, 0.95))
                report(f"`when`, for {what}", f"p50 {p50:.0f} ms, p95 {p95:.0f} ms", p95 < 50)
            peak = memory_mib(bot, "VmHWM")
            report("peak memory with forecasts", f"{peak:.0f} MiB", peak <= 250)
