"""The full cluster on loopback, as Kubernetes, Slurm and Prometheus show it. Jobs start and end every second.

python -m benchmarks.full_replay SCHEDULER NODES WAITING PORT
"""

import asyncio
import sys
import time
from collections import deque
from contextlib import suppress

from aiohttp import web
from msgspec import json

from benchmarks import full_cluster
from benchmarks.fleet import Json
from benchmarks.full_cluster import Work
from benchmarks.replay import Prometheus

_FIRST_NEW = 2 * full_cluster.FIRST_WAITING
_KINDS = {"nodes": "Node", "pods": "Pod", "priorityclasses": "PriorityClass"}


class FullReplay:
    def __init__(self, scheduler: str, nodes: int, queue: int) -> None:
        self._now = int(time.time())
        self._is_slurm = scheduler == "slurm"
        self._lists: dict[str, list[Json]]
        if self._is_slurm:
            self._lists = full_cluster.slurm_replies(nodes, queue, self._now)
            self._slurm_jobs = {job["job_id"]: job for job in self._lists["jobs"]}
        else:
            objects = list(full_cluster.kubernetes_objects(nodes, queue, self._now))
            self._lists = {name: [it for it in objects if it["kind"] == kind] for name, kind in _KINDS.items()}
        # Only the second halves change, so that questions can name the jobs of the first.
        running = [work for index in range(nodes // 2, nodes) for work in full_cluster.running_on(index, self._now)]
        waiting = [full_cluster.waiting(place, self._now) for place in range(queue // 2, queue)]
        self._lines = [deque(line) for line in (running, waiting) if line]
        self._serial = _FIRST_NEW

    def _turn_over(self) -> list[tuple[Work, Work]]:
        """A job that runs and one that waits each give way to a new one like it, so the cluster stays as full."""
        pairs = []
        for line in self._lines:
            self._serial += 1
            old = line.popleft()
            line.append(old._replace(number=self._serial, since=int(time.time())))
            pairs.append((old, line[-1]))
        return pairs

    async def slurm(self, request: web.Request) -> web.Response:
        what = request.match_info["what"]
        if what != "jobs":
            return web.Response(body=json.encode({what: self._lists.get(what, [])}))
        return web.Response(body=json.encode({what: list(self._slurm_jobs.values())}))

    async def change_slurm_jobs(self) -> None:
        while self._is_slurm:
            await asyncio.sleep(1)
            for old, new in self._turn_over():
                own = {"job_id": new.number, "name": f"job-{new.number}", "submit_time": new.since}
                times = {"start_time": new.since, "end_time": new.since + 3600 * new.hours} if new.node else {}
                self._slurm_jobs[new.number] = self._slurm_jobs.pop(old.number) | own | times

    async def kubernetes(self, request: web.Request) -> web.StreamResponse:
        kind = request.match_info["kind"]
        if "watch" in request.query:
            with suppress(ConnectionResetError):
                return await self._watch(request, kind)
            return web.Response()
        items, start = self._lists.get(kind, []), int(request.query.get("continue", 0))
        stop = start + int(request.query["limit"])
        metadata = {"resourceVersion": "1", "continue": str(stop) if stop < len(items) else ""}
        return web.Response(body=json.encode({"metadata": metadata, "items": items[start:stop]}))

    async def _watch(self, request: web.Request, kind: str) -> web.StreamResponse:
        response = web.StreamResponse()
        await response.prepare(request)
        for _ in range(int(request.query["timeoutSeconds"])):
            await asyncio.sleep(1)
            for old, new in self._turn_over() if kind == "pods" else ():
                events = [{"type": "DELETED", "object": pod} for pod in full_cluster.kubernetes_pods(old)]
                events += [{"type": "ADDED", "object": pod} for pod in full_cluster.kubernetes_pods(new)]
                await response.write(json.Encoder().encode_lines(events))
        return response

    def users_on(self, index: int) -> list[Json]:
        users: list[Json] = []
        for work in full_cluster.running_on(index, self._now):
            pod = {"exported_namespace": work.team, "exported_pod": f"job-{work.number}-0"}
            users += [{"hpc_job": str(work.number)} if self._is_slurm else pod] * work.gpus
        return users


async def main(scheduler: str, nodes: str, queue: str, port: str) -> None:
    replay, site = FullReplay(scheduler, int(nodes), int(queue)), web.Application()
    site.add_routes(
        [
            web.route("*", "/api/v1/query", Prometheus(int(nodes), replay.users_on).answer),
            web.get("/api/v1/{kind}", replay.kubernetes),
            web.get("/apis/scheduling.k8s.io/v1/{kind:priorityclasses}", replay.kubernetes),
            web.get("/slurm/{version}/{what}", replay.slurm),
        ]
    )
    runner = web.AppRunner(site, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", int(port)).start()
    print("listening", flush=True)
    await replay.change_slurm_jobs()
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
