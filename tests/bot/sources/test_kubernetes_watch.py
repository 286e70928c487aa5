"""The list and watch protocol's failures, scripted on a loopback server."""

import asyncio
import json
from collections import Counter

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from bot.config import Idle, Kubernetes
from bot.engine import judge
from bot.errors import UpstreamError
from bot.model import Job, Role, Scope, Shape
from bot.model.volumes import Mount, StorageClass, VolumeClaim
from bot.sources.connect import telemetry_for
from bot.sources.kubernetes import credentials, watch
from bot.sources.kubernetes.source import KubernetesSource
from bot.wording.statuses import gaps_text
from tests.support.machine import eventually
from tests.support.objects import node, pod


class Server:
    def __init__(self):
        self.nodes, self.pods, self.token = [node("n")], [pod("a/one", "n")], "first"
        self.failures = []  # replies to give to the next requests for pods
        self.may_watch, self.failing_watches = True, set()
        self.groups, self.failing_lists = {}, {}  # each group's version, and each kind's status
        self.events = asyncio.Queue()
        self.requests, self.versions, self.commands = Counter(), [], []

    async def handle(self, request):
        if request.headers.get("Authorization") != f"Bearer {self.token}":
            self.requests["unauthorised"] += 1
            raise web.HTTPUnauthorized
        kind, watching = request.path.rpartition("/")[2], "watch" in request.query
        self.requests[kind, "watch" if watching else "list"] += 1
        if kind == "apis":
            return web.json_response(
                {"groups": [{"name": k, "versions": [{"version": v}]} for k, v in self.groups.items()]}
            )
        if kind == "exec":
            return await self.execute(request)
        if watching:
            return await self.watch(request, kind)
        if kind in self.failing_lists:
            return web.json_response({"message": "no"}, status=self.failing_lists[kind])
        start, items = (int(request.query.get("continue", 0)), {"nodes": self.nodes, "pods": self.pods}.get(kind, []))
        if kind == "pods" and self.failures and (failure := self.failures.pop(0)):
            return failure
        more = str(start + 1) if start + 1 < len(items) else ""
        return web.json_response(
            {"items": items[start : start + 1], "metadata": {"resourceVersion": "1", "continue": more}}
        )

    async def watch(self, request, kind):
        if not self.may_watch:
            raise web.HTTPForbidden
        if kind in self.failing_watches:
            raise web.HTTPInternalServerError
        response = web.StreamResponse()
        await response.prepare(request)
        if kind != "pods":
            await asyncio.Future()
        self.versions.append(request.query["resourceVersion"])
        while event := await self.events.get():
            line = json.dumps({"type": event[0], "object": event[1]}).encode() + b"\n"
            await response.write(event if isinstance(event, bytes) else line)
        return response

    async def execute(self, request):
        socket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
        await socket.prepare(request)
        assert socket.ws_protocol == "v4.channel.k8s.io"
        self.commands.append((request.query["container"], request.query.getall("command")))
        frames = [
            b"\x01",
            b"\x01GPU-abc, 0, 87, [Insufficient ",
            b"\x01Permissions], 81559, 61, [N/A]\n",
            b'\x03{"status":"Success"}',
        ]
        failure = [b'\x03{"status":"Failure","message":"executable file not found"}']
        for frame in failure if "/bare/" in request.path else frames:
            await socket.send_bytes(frame)
        await socket.close()
        return socket


@pytest.fixture
async def cluster(tmp_path):
    server, site = Server(), web.Application()
    site.router.add_get("/{path:.*}", server.handle)
    async with TestServer(site, host="127.0.0.1") as running:
        (tmp_path / "token").write_text("first")
        content = {
            "current-context": "c",
            "clusters": [{"name": "c", "cluster": {"server": str(running.make_url(""))}}],
            "users": [{"name": "c", "user": {"tokenFile": str(tmp_path / "token")}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(content))
        settings = Kubernetes(name="c", kubeconfig=str(tmp_path / "kubeconfig"), client="builtin", nvidia_smi="exec")
        source = KubernetesSource(settings, poll_every=0.05)
        yield server, source
        await source.close()


async def names(source):
    return [holder.name for holder in (await source.fetch(Scope())).holders]


async def sees(source, *expected):
    async def matches():
        try:
            return await names(source) == list(expected)
        except UpstreamError:
            return False

    await eventually(matches)


async def test_an_expired_continue_token_restarts_the_list(cluster):
    server, source = cluster
    server.pods.append(pod("a/two", "n"))
    server.failures = [None, web.json_response({"metadata": {"continue": "inconsistent"}}, status=410)]
    assert await names(source) == ["one", "two"]
    assert server.requests["pods", "list"] == 4


async def test_a_list_that_keeps_expiring_is_given_up(cluster):
    server, source = cluster
    server.failing_lists = {"pods": 410}
    with pytest.raises(UpstreamError, match="kept outlasting"):
        await names(source)
    assert server.requests["pods", "list"] == 3


async def test_throttling_without_end_is_given_up(cluster):
    server, source = cluster
    server.failures = [web.Response(status=429, text="slow down", headers={"Retry-After": "0"}) for _ in range(9)]
    with pytest.raises(UpstreamError, match="429: slow down"):
        await names(source)
    assert server.requests["pods", "list"] == 5


@pytest.mark.slow
async def test_a_followed_cluster_is_read_again_after_failures(cluster):
    server, source = cluster
    server.failures = [web.Response(status=500), web.Response(status=500)]
    source.follow()
    with pytest.raises(UpstreamError, match="500"):
        await names(source)
    await sees(source, "one")


async def test_throttling_is_waited_out(cluster):
    server, source = cluster
    server.failures = [web.Response(status=429, text="slow down", headers={"Retry-After": "0"})]
    assert await names(source) == ["one"]


async def test_a_reply_that_is_no_list_is_never_an_empty_cluster(cluster):
    server, source = cluster
    server.failures = [web.json_response({"login": "required"})]
    with pytest.raises(UpstreamError, match="not Kubernetes JSON"):
        await names(source)


async def test_a_rotated_token_is_reread(cluster, tmp_path):
    server, source = cluster
    await names(source)
    server.token = "second"
    with pytest.raises(UpstreamError, match="401"):
        await names(source)
    (tmp_path / "token").write_text("second\n")
    assert await names(source) == ["one"]


async def test_events_of_any_size_apply_and_questions_cost_no_request(cluster):
    server, source = cluster
    source.follow()
    await sees(source, "one")
    await server.events.put(("ADDED", pod("a/huge", "n", meta={"annotations": {"blob": "x" * 3_000_000}})))
    await server.events.put(("DELETED", server.pods[0]))
    await sees(source, "huge")
    assert server.requests["pods", "list"] == server.requests["pods", "watch"] == 1


async def test_an_event_that_changes_nothing_we_keep_rebuilds_nothing(cluster):
    server, source = cluster
    server.nodes.append(node("other"))
    source.follow()
    before = (await source.fetch(Scope())).nodes[0]
    await server.events.put(("MODIFIED", pod("a/one", "n", meta={"annotations": {"new": "note"}})))
    await server.events.put(("ADDED", pod("a/two", "other")))
    await sees(source, "one", "two")
    assert (await source.fetch(Scope())).nodes[0] is before


@pytest.mark.slow
async def test_a_watch_resumes_from_its_bookmark(cluster):
    server, source = cluster
    source.follow()
    await server.events.put(("BOOKMARK", {"metadata": {"resourceVersion": "77"}}))
    await server.events.put(None)
    await eventually(lambda: server.versions == ["1", "77"])
    assert server.requests["pods", "list"] == 1


@pytest.mark.slow
async def test_a_410_in_the_stream_relists_and_replaces(cluster):
    server, source = cluster
    source.follow()
    await sees(source, "one")
    server.pods = [pod("a/two", "n")]
    await server.events.put(("ERROR", {"kind": "Status", "code": 410}))
    await sees(source, "two")


@pytest.mark.slow
async def test_a_silent_watch_ages_and_is_then_reopened(cluster, monkeypatch):
    server, source = cluster
    monkeypatch.setattr(watch, "VITAL_WATCH", 1)
    monkeypatch.setattr(watch, "GRACE", 1)
    source.follow()
    await eventually(lambda: server.versions)
    await asyncio.sleep(0.2)
    first = await source.fetch(Scope())
    await asyncio.sleep(0.1)
    assert (await source.fetch(Scope())).observed_at == first.observed_at
    await eventually(lambda: len(server.versions) > 1)


@pytest.mark.parametrize(
    "garbage", [b'{"type": "DELETED", "obj', b"<html>Sign in</html>", b'{"type": "?", "object": {}}\n']
)
@pytest.mark.slow
async def test_a_watch_that_sends_garbage_is_not_trusted(cluster, garbage):
    server, source = cluster
    source.follow()
    await sees(source, "one")
    server.pods = [pod("a/two", "n")]
    await server.events.put(garbage)
    await server.events.put(None)
    await sees(source, "two")


@pytest.mark.slow
async def test_a_watch_that_ends_at_once_and_empty_is_no_contact(cluster):
    server, source = cluster
    source.follow()
    await sees(source, "one")
    pods = next(follower for follower in source._followers if follower.kind.name == "Pod")
    listed_at = pods.heard_at
    await server.events.put(None)
    await eventually(lambda: len(server.versions) > 1)
    assert pods.heard_at == listed_at


async def test_a_failing_watch_on_quotas_is_shown_as_stale(cluster):
    server, source = cluster
    server.failing_watches = {"resourcequotas"}
    source.follow()

    async def gaps():
        return (await source.fetch(Scope())).gaps

    (gap,) = await eventually(gaps)
    assert (gap.topic, gap.code, gap.kind, gap.hides_rules) == ("quota", "stale", "resourcequotas", True)


def in_class(name):
    return Job.of(Shape()).with_trait("priority-class", name)


@pytest.mark.parametrize("status", [403, 500])
@pytest.mark.parametrize(
    ("kind", "group", "job", "otherwise"),
    [
        ("priorityclasses", {"scheduling.k8s.io": "v1"}, in_class("high"), "fits"),
        ("nodepools", {"karpenter.sh": "v1"}, Job.of(Shape(16)), "never"),
        ("configmaps", {}, Job.of(Shape(16)), "never"),
        ("limitranges", {}, Job((Role(Shape()),), team="a"), "fits"),
        ("serviceaccounts", {}, Job.of(Shape()).with_trait("service-account", "trainer"), "fits"),
    ],
)
async def test_what_depends_on_a_kind_that_cannot_be_listed_is_unknown(cluster, status, kind, group, job, otherwise):
    server, source = cluster
    server.groups, server.failing_lists = group, {kind: status}
    snapshot = await source.fetch(Scope())
    assert (judge(snapshot, job).verdict, judge(snapshot, Job.of(Shape())).verdict) == ("unknown", "fits")
    (warning,) = gaps_text(snapshot.gaps)
    assert kind in warning

    server.failing_lists = {kind: 404}
    snapshot = await source.fetch(Scope())
    assert (judge(snapshot, job).verdict, snapshot.gaps) == (otherwise, ())


@pytest.mark.parametrize(("kind", "group"), [("jobs", "batch"), ("replicasets", "apps")])
async def test_a_refused_kind_of_job_may_hide_one(cluster, kind, group):
    server, source = cluster
    server.groups, server.failing_lists = {group: "v1"}, {kind: 403}
    assert (await source.fetch(Scope())).may_hide_jobs


@pytest.mark.parametrize("kind", ["persistentvolumeclaims", "persistentvolumes", "storageclasses"])
async def test_without_a_right_to_storage_only_a_job_with_a_claim_is_unknown(cluster, kind):
    server, source = cluster
    server.groups, server.failing_lists = {"storage.k8s.io": "v1"}, {kind: 403}
    snapshot = await source.fetch(Scope())
    its_class = StorageClass("disks", makes_volumes=True, waits_for_a_pod=False)
    mount = Mount("a", "data", VolumeClaim(1, ("ReadWriteOnce",), "disks"), new_classes=(its_class,))
    judgement = judge(snapshot, Job.of(Shape(mounts=(mount,))))
    assert (judgement.verdict, judgement.causes[-1].name) == ("unknown", kind)
    assert judge(snapshot, Job.of(Shape())).verdict == "fits"


async def test_refusals_share_one_warning_that_begins_with_what_the_counts_need(cluster):
    server, source = cluster
    server.groups = {"resource.k8s.io": "v1"}
    server.failing_lists = dict.fromkeys(["configmaps", "limitranges", "resourceclaims", "resourcequotas"], 403)
    snapshot = await source.fetch(Scope())
    assert gaps_text(snapshot.gaps) == [
        "not allowed to list resourceclaims, resourcequotas, limitranges and 1 more; `gpus doctor` has the fix"
    ]


async def test_disruption_budgets_whose_watch_fails_are_not_taken_as_fresh(cluster):
    server, source = cluster
    server.groups, server.failing_watches = {"policy": "v1", "batch": "v1"}, {"poddisruptionbudgets"}
    source.follow()

    async def once_stale():
        snapshot = await source.fetch(Scope())
        return snapshot if snapshot.gaps else None

    snapshot = await eventually(once_stale)
    assert snapshot.unseen_by_drains == ("PodDisruptionBudget",)
    assert "its poddisruptionbudgets are stale" in gaps_text(snapshot.gaps)[0]


async def test_a_token_file_is_reread_without_waiting_for_a_401(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "_TOKEN_FILE_LASTS", 0)
    server, source = cluster
    await names(source)
    server.token = "second"
    (tmp_path / "token").write_text("second")
    await names(source)
    assert not server.requests["unauthorised"]


async def test_without_the_right_to_watch_it_polls(cluster):
    server, source = cluster
    server.may_watch = False
    source.follow()
    await sees(source, "one")
    server.pods = []
    await sees(source)


async def test_nvidia_smi_by_exec_keeps_the_uuid_and_calls_brackets_unknown(cluster):
    server, source = cluster
    server.pods += [pod("a/bare", "n"), pod("a/cpu", "n", 0), pod("a/starting", "n", phase="Pending")]
    await names(source)
    (device,) = await telemetry_for(source.api.settings, source, Idle()).fetch()
    assert (device.uuid, device.index, device.workloads) == ("GPU-abc", "", (("a", "one"),))
    assert (device.utilization, device.memory_used_mib, device.celsius, device.watts) == (87, None, 61, None)
    *plain, (_, where_gke_mounts_it) = server.commands
    assert [(container, argv[0]) for container, argv in plain] == [("main", "nvidia-smi")] * 2
    assert where_gke_mounts_it[1].startswith("PATH=/usr/local/nvidia/bin:")


async def test_each_page_is_asked_for_once_and_an_odd_item_spoils_no_other(cluster):
    server, source = cluster
    server.pods += [pod("a/odd", "elsewhere") | {"spec": 7}, pod("a/two", "n")]
    assert await names(source) == ["one", "two"]
    assert server.requests["pods", "list"] == 3
