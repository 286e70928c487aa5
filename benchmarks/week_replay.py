"""The full cluster on loopback, as Kubernetes and Prometheus show it, and a Slack that keeps nothing.

python -m benchmarks.week_replay NODES WAITING NOW PORT

It changes only when told to, at times of the caller's choosing: see `Replay.churn`.
"""

import asyncio
import itertools
import random
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from aiohttp import web
from msgspec import json

from benchmarks import full_cluster
from benchmarks.fleet import Json, host_name
from benchmarks.full_cluster import Work
from benchmarks.replay import prometheus_results
from bot.model.units import DAY, HOUR
from tests.support import objects

_FAILING = 0.1  # of the jobs that end
_CANCELLING = 0.05  # waiting jobs, for each that ends
_FAULTS_A_DAY = 0.005  # for each node, as in the trace of `fault_year`
_REPAIR = 8 * HOUR
_NEWCOMERS_A_DAY = 20  # users, and as many leave
_IDLE_NODE_IN = 100  # whatever runs there leaves its GPUs idle
_SHOW_WORK = {"peak", "mean", "recent_peak", "recent_floor", "active"}
_SHOW_WORK |= {"DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_PROF_GR_ENGINE_ACTIVE"}


class Cluster:
    """It stays as full, since each job that ends gives way to one with as many GPUs."""

    def __init__(self, nodes: int, queue: int, now: int) -> None:
        self.events: dict[str, list[bytes]] = defaultdict(list)  # by kind, until they are watched
        self.running = [work for index in range(nodes) for work in full_cluster.running_on(index, now)]
        self.pods: dict[int, list[Json]] = {}  # by job
        self._waiting = [full_cluster.waiting(place, now) for place in range(queue)]
        for work in (*self.running, *self._waiting):
            self.pods[work.number] = list(full_cluster.kubernetes_pods(work))
        others = list(full_cluster.kubernetes_objects(nodes, 0, now))
        self.nodes = {it["metadata"]["name"]: it for it in others if it["kind"] == "Node"}
        self.priorities = [it for it in others if it["kind"] == "PriorityClass"]
        self._began = now
        self._down_since: dict[str, int] = {}
        self._dice = random.Random(0)
        self._places = itertools.count(queue)

    def turn_over(self, now: int) -> None:
        slot, place = self._dice.randrange(len(self.running)), self._dice.randrange(len(self._waiting))
        ending, waiting = self.running[slot], self._waiting[place]
        if ending.node in self._down_since:
            return
        self._end(ending, now)
        fits = (waiting.gpus, waiting.members) == (ending.gpus, 1) and waiting.model in (None, ending.model)
        if fits:
            self.running[slot] = self._start(waiting, ending, now)
            self._waiting[place] = self._submit(now)
            return
        self.running[slot] = self._start(self._submit(now, like=ending), ending, now)
        if self._dice.random() < _CANCELLING:
            self._tell("pods", "DELETED", self.pods.pop(waiting.number))
            self._waiting[place] = self._submit(now)

    def fail_and_repair(self, seconds: float, now: int) -> None:
        for name in self.nodes:
            if name in self._down_since and now - self._down_since[name] >= _REPAIR:
                del self._down_since[name]
                self._set_ready(name, "True", now)
            elif name not in self._down_since and self._dice.random() < _FAULTS_A_DAY * seconds / DAY:
                self._down_since[name] = now
                self._set_ready(name, "False", now)

    def _set_ready(self, name: str, status: str, now: int) -> None:
        self.nodes[name]["status"]["conditions"][0] |= {"status": status, "lastTransitionTime": objects.stamp(now)}
        self._tell("nodes", "MODIFIED", [self.nodes[name]])

    def _submit(self, now: int, like: Work | None = None) -> Work:
        work = full_cluster.waiting(next(self._places), now)._replace(since=now, hours=self._dice.randint(1, 72))
        if like:
            work = work._replace(gpus=like.gpus, members=1, model=like.model)
        work = work._replace(cpus=work.gpus * self._dice.randint(2, 15), gib=work.gpus * self._dice.randint(16, 120))
        user = work.number % 500 + _NEWCOMERS_A_DAY * ((now - self._began) // DAY)
        self.pods[work.number] = list(full_cluster.kubernetes_pods(work))
        for pod in self.pods[work.number]:
            pod["metadata"]["annotations"] = {"user": f"user{user}"}
        self._tell("pods", "ADDED", self.pods[work.number])
        return work

    def _start(self, work: Work, after: Work, now: int) -> Work:
        (pod,) = self.pods[work.number]
        pod["spec"]["nodeName"] = after.node
        pod["status"] = {"phase": "Running", "startTime": objects.stamp(now)}
        self._tell("pods", "MODIFIED", [pod])
        return work._replace(node=after.node, model=after.model)

    def _end(self, work: Work, now: int) -> None:
        (pod,) = self.pods.pop(work.number)
        has_failed = self._dice.random() < _FAILING
        state = {"terminated": {"exitCode": int(has_failed), "finishedAt": objects.stamp(now)}}
        pod["status"]["phase"] = "Failed" if has_failed else "Succeeded"
        pod["status"]["containerStatuses"] = [{"name": "main", "state": state}]
        self._tell("pods", "MODIFIED", [pod])
        self._tell("pods", "DELETED", [pod])

    def _tell(self, kind: str, change: str, items: list[Json]) -> None:
        self.events[kind] += [json.encode({"type": change, "object": item}) + b"\n" for item in items]


class Replay:
    def __init__(self, nodes: int, queue: int, now: int) -> None:
        self._cluster = Cluster(nodes, queue, now)
        self._now = now
        self._listed: dict[str, list[Json]] = {}
        self._statistics: dict[str, bytes] = {}  # by query. They name no job, so they never change
        self._serial = itertools.count(1)

    async def churn(self, request: web.Request) -> web.Response:
        """Turns over so many `jobs` between `since` and `now`. It answers with the pod that will be heard of last."""
        jobs, since, now = (int(request.query[name]) for name in ("jobs", "since", "now"))
        cluster = self._cluster
        cluster.fail_and_repair(now - self._now, now)
        for turn in range(jobs):
            cluster.turn_over(since + (now - since) * turn // jobs)
        self._now = now
        bookmark = json.encode({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "1"}}}) + b"\n"
        for events in cluster.events.values():
            events.append(bookmark)
        newest = cluster.pods[max(cluster.pods)][-1]["metadata"]
        return web.Response(text=f"{newest['namespace']}/{newest['name']}")

    async def kubernetes(self, request: web.Request) -> web.StreamResponse:
        kind, cluster = request.match_info["kind"], self._cluster
        if "watch" in request.query:
            with suppress(ConnectionResetError):
                return await self._watch(request, cluster.events[kind])
            return web.Response()
        start = int(request.query.get("continue", 0))
        if not start:
            pods = itertools.chain.from_iterable(cluster.pods.values())
            kinds = {"pods": pods, "nodes": cluster.nodes.values(), "priorityclasses": cluster.priorities}
            self._listed[kind] = list(kinds.get(kind, ()))
        items, stop = self._listed[kind], start + int(request.query["limit"])
        metadata = {"resourceVersion": "1", "continue": str(stop) if stop < len(items) else ""}
        return web.Response(body=json.encode({"metadata": metadata, "items": items[start:stop]}))

    async def _watch(self, request: web.Request, events: list[bytes]) -> web.StreamResponse:
        response, loop = web.StreamResponse(), asyncio.get_running_loop()
        await response.prepare(request)
        ends = loop.time() + int(request.query["timeoutSeconds"])
        while loop.time() < ends:
            lines = b"".join(events)
            events.clear()
            await (response.write(lines) if lines else asyncio.sleep(0.05))
        return response

    async def prometheus(self, request: web.Request) -> web.Response:
        form = {**request.query, **await request.post()}
        query = str(form["query"])
        if query in self._statistics:
            return web.Response(body=self._statistics[query])
        results = [] if "time" in form else list(self._results(query))  # with a time, it is about the past
        reply = json.encode({"status": "success", "data": {"result": results}})
        if results and "statistic" in query:
            self._statistics[query] = reply
        return web.Response(body=reply)

    def _results(self, query: str) -> Iterator[Json]:
        users: dict[str | None, list[Json]] = defaultdict(list)
        for work in self._cluster.running:
            users[work.node] += [{"exported_namespace": work.team, "exported_pod": f"job-{work.number}-0"}] * work.gpus
        nodes = len(self._cluster.nodes)
        idle = {host_name(index) for index in range(0, nodes, _IDLE_NODE_IN)}
        for result in prometheus_results(query, nodes, lambda index: users[host_name(index)]):
            labels = result["metric"]
            what = labels.get("__name__") or labels["statistic"].split()[0]
            if what == "first":
                result["value"] = [0, str(self._now - DAY)]
            if labels["Hostname"] in idle and what in _SHOW_WORK:
                result["value"] = [0, "0"]
            yield result

    async def slack(self, request: web.Request) -> web.Response:
        """One reply serves every method."""
        asked = {**request.query, **await request.post()}
        member = asked.get("user") or "U" + str(asked.get("email")).partition("@")[0].upper()
        user = {"id": member, "profile": {"email": f"{str(member)[1:].lower()}@example.com"}}
        channel = {"id": f"D{asked.get('users')}"}
        return web.json_response(
            {"ok": True, "user": user, "channel": channel, "ts": f"{self._now}.{next(self._serial):06}"}
        )


async def main(nodes: int, queue: int, now: int, port: int) -> None:
    replay, site = Replay(nodes, queue, now), web.Application()
    site.add_routes(
        [
            web.post("/churn", replay.churn),
            web.route("*", "/slack/{method}", replay.slack),
            web.route("*", "/api/v1/query", replay.prometheus),
            web.get("/api/v1/{kind}", replay.kubernetes),
            web.get("/apis/scheduling.k8s.io/v1/{kind:priorityclasses}", replay.kubernetes),
        ]
    )
    runner = web.AppRunner(site, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    print("listening", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
