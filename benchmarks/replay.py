"""A loopback server for sizes that the real ones can't reach here. It repeats objects that they produced.

python -m benchmarks.replay TEMPLATES NODES PORT
"""

import asyncio
import json
import re
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import msgspec
from aiohttp import web

from benchmarks import fleet
from benchmarks.fleet import Json

_CAPTURE = Path(__file__).parents[1] / "tests/data/slurm-22.05"
_SHORT_LIVED = 1000  # pods that the events keep creating and deleting
_STORAGE = ("persistentvolumeclaims", "persistentvolumes")
_EXPORTER_LABELS = {
    "DCGM_FI_DRIVER_VERSION": "570.86.15",
    "modelName": "NVIDIA H100 80GB HBM3",
    "pci_bus_id": "00000000:18:00.0",
    "container": "nvidia-dcgm-exporter",
    "job": "nvidia-dcgm-exporter",
    "namespace": "gpu-operator",
    "pod": "nvidia-dcgm-exporter-x7k2p",
}
_READINGS = {
    "DCGM_FI_DEV_GPU_UTIL": 90,
    "DCGM_FI_PROF_GR_ENGINE_ACTIVE": 0.9,
    "DCGM_FI_DEV_FB_USED": 60_000,
    "DCGM_FI_DEV_FB_FREE": 21_000,
    "DCGM_FI_DEV_GPU_TEMP": 60,
    "DCGM_FI_DEV_POWER_USAGE": 500,
    "DCGM_FI_DEV_XID_ERRORS": 0,
}
_STATISTICS = {"peak": 99, "mean": 90, "coverage": 1, "recent_peak": 99, "recent_floor": 80, "recent_watts": 600}
_STATISTICS |= {"active": int(time.time()), "first": int(time.time()) - 24 * 3600}


def slurm_replies(nodes: int) -> dict[str, bytes]:
    """Ten jobs a node: six running on one GPU each, and four pending."""
    node = json.loads((_CAPTURE / "slurm-nodes.json").read_bytes())["nodes"][0]
    captured = json.loads((_CAPTURE / "slurm-jobs.json").read_bytes())["jobs"]
    hardware = {"gres": "gpu:h100:8(S:0-1)", "gres_used": "gpu:h100:6(IDX:0-5)"}
    jobs = []
    for number in range(10 * nodes):
        index, slot = divmod(number, 10)
        placed = {"nodes": fleet.host_name(index), "gres_detail": [f"gpu:h100:1(IDX:{slot})"]}
        own = {"job_id": number + 1, "name": f"job-{number}", "user_name": f"user{number % 500}"}
        jobs.append((captured[0] | placed if slot < 6 else captured[10]) | own)
    listed = [node | hardware | {"name": fleet.host_name(index)} for index in range(nodes)]
    return {"nodes": json.dumps({"nodes": listed}).encode(), "jobs": json.dumps({"jobs": jobs}).encode()}


def _pods_using(index: int) -> list[Json]:
    pods = fleet.pods_on(index)
    return [{"exported_namespace": team, "exported_pod": name} for team, name, _, gpus in pods for _ in range(gpus)]


def prometheus_results(query: str, nodes: int, users_on: Callable[[int], list[Json]]) -> Iterator[Json]:
    """dcgm-exporter's series for every GPU, or each statistic that the query asks for. `users_on` labels held GPUs."""
    tags = re.findall(r'"statistic", "([^"]+)"', query)
    statistics = [tag for tag in tags if tag.split()[0] in _STATISTICS]
    if tags and not statistics:  # it asks for cards with faults, and none has any
        return
    for index in range(nodes):
        users = users_on(index)
        for gpu in range(8):
            device = {"UUID": f"GPU-{index:08x}-0000-0000-0000-{gpu:012x}", "Hostname": fleet.host_name(index)}
            device["gpu"] = str(gpu)
            for statistic in statistics:
                value = _STATISTICS[statistic.split()[0]]
                yield {"metric": device | {"statistic": statistic}, "value": [0, str(value)]}
            if statistics:
                continue
            labels = device | _EXPORTER_LABELS
            if gpu < len(users):
                labels |= users[gpu]
            for name, value in _READINGS.items():
                yield {"metric": labels | {"__name__": name, "metric": name}, "value": [0, str(value)]}


class Prometheus:
    def __init__(self, nodes: int, users_on: Callable[[int], list[Json]] = _pods_using) -> None:
        self._nodes, self._users_on = nodes, users_on
        self._replies: dict[str, bytes] = {}  # by query

    async def answer(self, request: web.Request) -> web.Response:
        form = {**request.query, **await request.post()}
        if "time" in form:  # it is about a job that has ended, and we keep no past
            return web.json_response({"status": "success", "data": {"result": []}})
        query = str(form["query"])
        if query not in self._replies:
            results = await asyncio.to_thread(list, prometheus_results(query, self._nodes, self._users_on))
            self._replies[query] = msgspec.json.encode({"status": "success", "data": {"result": results}})
        return web.Response(body=self._replies[query])


class Replay:
    def __init__(self, templates: dict[str, str], nodes: int) -> None:
        self._templates = {name: text.encode() for name, text in templates.items()}
        self._nodes = nodes
        self._pods = [pod for index in range(nodes) for pod in fleet.pods_on(index)]
        self._claims = [(team, claim) for team, name, _, _ in self._pods if (claim := fleet.claim_of(name))]
        self._alive: deque[tuple[str, str, str, int]] = deque()
        self._state = {"rate": 0, "backlog": 0, "expire": 0, "sent": 0, "requests": 0, "pod_lists": 0, "down": 0}
        self._state["claims"] = 0  # whether the cluster has any

    @cached_property
    def _slurm(self) -> dict[str, bytes]:
        return slurm_replies(self._nodes)

    def _pod(self, team: str, name: str, host: str, gpus: int) -> bytes:
        text = self._templates[str(gpus)].replace(b"THE-TEAM", team.encode())
        if self._state["claims"] and (claim := fleet.claim_of(name)):
            mounted = b'"persistentVolumeClaim":{"claimName":"%b"}' % claim.encode()
            text = re.sub(rb'"configMap":\{"name":"config-0"[^}]*\}', mounted, text)
        return text.replace(b"THE-POD", name.encode()).replace(b"THE-NODE", host.encode())

    def _node(self, index: int) -> bytes:
        text = self._templates["node"].replace(b"THE-NODE", fleet.host_name(index).encode())
        is_down = index < self._state["down"]
        return text.replace(b'"status":"True"', b'"status":"False"') if is_down else text

    async def control(self, request: web.Request) -> web.Response:
        self._state |= {name: int(value) for name, value in request.query.items()}
        return web.json_response(self._state)

    async def slurm(self, request: web.Request) -> web.Response:
        return web.Response(body=self._slurm.get(request.match_info["what"], b"{}"))

    async def kubernetes(self, request: web.Request) -> web.StreamResponse:
        kind = request.match_info["kind"]
        if "watch" in request.query:
            with suppress(ConnectionResetError):
                return await self._watch(request, kind)
            return web.Response()
        self._state["requests"] += 1
        start = int(request.query.get("continue", 0))
        claims = dict.fromkeys(_STORAGE, len(self._claims) * self._state["claims"])
        total = {"nodes": self._nodes, "pods": len(self._pods), **claims}.get(kind, 0)
        span = range(start, min(total, start + int(request.query["limit"])))
        if kind == "pods":
            items = [self._pod(*self._pods[n]) for n in span]
            self._state["pod_lists"] += span.stop == total
        elif kind in _STORAGE:
            pairs = [fleet.claim_and_volume(*self._claims[n]) for n in span]
            items = [msgspec.json.encode(pair[_STORAGE.index(kind)]) for pair in pairs]
        else:
            items = [self._node(n) for n in span]
        metadata = json.dumps({"resourceVersion": "1", "continue": str(span.stop) if span.stop < total else ""})
        return web.Response(body=b'{"metadata":%b,"items":[%b]}' % (metadata.encode(), b",".join(items)))

    async def _watch(self, request: web.Request, kind: str) -> web.StreamResponse:
        response, state, loop = web.StreamResponse(), self._state, asyncio.get_running_loop()
        await response.prepare(request)
        ends, last = loop.time() + int(request.query["timeoutSeconds"]), loop.time()
        while loop.time() < ends:
            await asyncio.sleep(0 if kind == "pods" and state["backlog"] else 0.05 if kind == "pods" else 1)
            if kind != "pods":
                continue
            if state["expire"]:
                state["expire"] = 0
                await response.write(b'{"type":"ERROR","object":{"code":410}}\n')
                break
            hurried = min(200, state["backlog"])
            state["backlog"] -= hurried
            due, last = round((loop.time() - last) * state["rate"]), loop.time()
            await response.write(b"".join(self._event() for _ in range(hurried + due)))
        return response

    def _event(self) -> bytes:
        """Each one changes a node's totals: none is of the cheap kind that changes nothing."""
        number = self._state["sent"] = self._state["sent"] + 1
        if len(self._alive) >= _SHORT_LIVED:
            return b'{"type":"DELETED","object":%b}\n' % self._pod(*self._alive.popleft())
        self._alive.append(("team-0", f"new-{number}", fleet.host_name(number * 7 % self._nodes), int(number % 5 == 0)))
        return b'{"type":"ADDED","object":%b}\n' % self._pod(*self._alive[-1])


def main(templates: str, nodes: str, port: str) -> None:
    replay, site = Replay(json.loads(Path(templates).read_text()), int(nodes)), web.Application()
    site.add_routes(
        [
            web.get("/control", replay.control),
            web.route("*", "/api/v1/query", Prometheus(int(nodes)).answer),
            web.get("/api/v1/{kind}", replay.kubernetes),
            web.get("/slurm/v0.0.38/{what}", replay.slurm),
        ]
    )
    web.run_app(site, host="127.0.0.1", port=int(port), print=None, access_log=None, shutdown_timeout=0.1)


if __name__ == "__main__":
    main(*sys.argv[1:])
