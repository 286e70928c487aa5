"""Idle GPUs, from hours of history in a real Prometheus."""

import json
import re
import socket
import time
from collections import defaultdict

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from bot import config
from bot.sources.telemetry.prometheus import Prometheus
from tests.support import slurm_records
from tests.support.machine import free_port
from tests.support.objects import GPU, H100, node, pod, stamp
from tests.support.prometheus import running_prometheus

UTIL, ENGINE = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
SLICE, SENTINEL = "nvidia.com/mig-3g.40gb", 9223372036854775792


def history(now):
    """Each series is a function of minutes ago; None leaves a gap."""
    series = defaultdict(list)

    def gpu(host, workload, activity, index=0, *, metric=UTIL, memory=0.9, host_label="Hostname", **labels):
        labels = {"UUID": f"GPU-{host}-{index}", "gpu": index, host_label: host, "site": "here", **labels}
        labels = ({"namespace": "a", "pod": workload} if workload else {}) | labels
        text = ",".join(f'{name}="{value}"' for name, value in labels.items())
        values = {metric: activity, "DCGM_FI_DEV_FB_USED": lambda _: 80_000 * memory}
        values |= {"DCGM_FI_DEV_FB_FREE": lambda _: 80_000 * (1 - memory), "DCGM_FI_DEV_XID_ERRORS": lambda _: 31}
        for name, value in values.items():
            samples = [(ago, value(ago)) for ago in range(240, -1, -1) if activity(ago) is not None]
            series[name, text] = [f"{name}{{{text}}} {number} {now - 60 * ago}" for ago, number in samples]

    gpu("forgotten", "forgotten", lambda ago: 80 if ago > 180 else 0)
    gpu("paused", "paused", lambda ago: 0 if ago < 20 else 95)
    # One busy minute in the hour: its mean would count as idle, but its peak does not.
    gpu("bursty", "bursty", lambda ago: 100 if ago == 30 else 0)
    gpu("bursty-sentinel", "bursty-sentinel", lambda ago: {30: 100, 10: SENTINEL}.get(ago, 0))
    gpu("young", "young", lambda _: 0)
    gpu("gap", "gap", lambda ago: None if 10 < ago < 45 else 0)
    gpu("light", "light", lambda _: 12, memory=0.2)
    gpu("lowercase", "lowercase", lambda _: 0, host_label="hostname")
    gpu("sentinel", "sentinel", lambda ago: SENTINEL if ago % 7 == 3 else 0)
    gpu("only-sentinels", "only-sentinels", lambda _: SENTINEL)
    gpu("stuck", "stuck", lambda _: 0, metric=ENGINE)
    gpu("stuck", "stuck", lambda _: 90)
    for index in range(8):
        gpu("one-of-eight", "one-of-eight", lambda _, index=index: 0 if index else 97, index)
    for number, (name, engine) in enumerate([("mig-busy", 0.7), ("mig-idle", 0), ("mig-blind", None)]):
        gpu("mig", name, lambda _: 0, GPU_I_ID=number, GPU_I_PROFILE="3g.40gb")
        if engine is not None:
            gpu("mig", name, lambda _, engine=engine: engine, metric=ENGINE, GPU_I_ID=number, GPU_I_PROFILE="3g.40gb")
    exporter = {"namespace": "monitoring", "pod": "dcgm-exporter-x", "exported_namespace": "a"}
    for name, first, last in [("earlier", 240, 200), ("exported", 199, 0)]:
        gpu(
            "dcgm-exporter-x",
            None,
            lambda ago, a=first, b=last: 0 if a >= ago >= b else None,
            exported_pod=name,
            **exporter,
        )
    gpu("sliced", None, lambda _: 0)
    gpu("forgotten", "forgotten", lambda _: 99, site="elsewhere")
    for index in range(4):
        gpu("g1.hpc.example", None, lambda _, index=index: 90 if index == 1 else 0, index)
    amd = 'hostname="amd",gpu_id="0",namespace="a",pod="amd",site="here"'
    series["gpu_gfx_activity", amd] = [f"gpu_gfx_activity{{{amd}}} 0 {now - 60 * ago}" for ago in range(240, -1, -1)]
    return "\n".join([*(line for _, lines in sorted(series.items()) for line in lines), "# EOF\n"])


def cluster():
    simple = ["forgotten", "paused", "gap", "light", "lowercase", "sentinel", "only-sentinels", "stuck", "exported"]
    simple += ["bursty", "bursty-sentinel"]
    return [
        *(node(name, 2) for name in [*simple, "young"]),
        *(pod(f"a/{name}", name) for name in simple),
        pod("a/young", "young", status={"startTime": stamp(time.time() - 600)}),
        *(node("one-of-eight"), pod("a/one-of-eight", "one-of-eight", 8)),
        *(node("amd", {"amd.com/gpu": 2}, {}), pod("a/amd", "amd", {"amd.com/gpu": 1})),
        node("mig", {SLICE: 4}),
        *(pod(f"a/{name}", "mig", {SLICE: 1}) for name in ("mig-busy", "mig-idle", "mig-blind")),
        node("sliced", {GPU: 0, f"{GPU}.shared": 8}, H100),
        pod("a/sharer", "sliced", {f"{GPU}.shared": 1}),
        pod("b/hungry", None, 8),
    ]


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    with running_prometheus(tmp_path_factory.mktemp("prometheus"), history(int(time.time()))) as url:
        yield f"""prometheus = {{url = "{url}", selector = 'site="here"'}}"""


def test_idle_underused_and_unknown(prometheus, ask):
    document = ask(cluster(), "idle -o json", config=prometheus).json
    found = {
        verdict: {row["name"]: row["gpus"] for row in document[verdict]} for verdict in ("idle", "underused", "unknown")
    }
    assert found == {
        "idle": {"one-of-eight": 7}
        | dict.fromkeys(["forgotten", "lowercase", "sentinel", "mig-idle", "exported", "amd"], 1),
        "underused": {"light": 1},
        "unknown": dict.fromkeys(["young", "gap", "only-sentinels", "mig-blind", "sharer"], 1),
    }
    assert document["idle"][0]["name"] == "one-of-eight"
    forgotten = next(row for row in document["idle"] if row["name"] == "forgotten")
    assert forgotten["gpu_hours"] == pytest.approx(3, abs=0.2)
    assert "1 job waits for H100 80GB" in ask(cluster(), "idle", config=prometheus).out


def test_a_node_has_one_row_for_each_card_and_an_old_xid_is_only_history(prometheus, ask):
    out = ask(cluster(), "node exported", config=prometheus).out
    assert out.partition("Activity")[2].count("a/exported") == 1 and "earlier" not in out
    assert "may be long past: XID 31" in out
    assert ask(cluster(), "health -o json", config=prometheus).json["out"] == []


def test_idle_gpus_are_never_free_and_ties_go_to_the_quieter_node(prometheus, ask):
    fits = [fit["node"] for fit in ask(cluster(), "free h100 -o json", config=prometheus).json["fits"]]
    assert "one-of-eight" not in fits and fits[-2:] == ["light", "stuck"]


@pytest.mark.parametrize(("setting", "idle"), [("", []), ("gpu_order_agrees = true", ["job-2"])])
def test_slurm_jobs_join_by_index_only_where_the_orders_agree(setting, idle, prometheus, gpus, tmp_path):
    start = slurm_records.wrapped(int(time.time()) - 7200)
    jobs = [slurm_records.job(n, "g1", 1, gres_detail=[f"gpu:a100:1(IDX:{n})"], start_time=start) for n in (1, 2)]
    (tmp_path / "slurm.json").write_text(json.dumps({"nodes": [slurm_records.node("g1", used=2)], "jobs": jobs}))
    (tmp_path / "c.toml").write_text(f'[[clusters]]\nname = "hpc"\nkind = "slurm"\n{setting}\n{prometheus}')
    assert [row["name"] for row in gpus("idle -o json --file slurm.json --config c.toml").json["idle"]] == idle


async def test_no_query_matches_names_by_pattern_as_google_s_service_refuses_that(prometheus):
    upstream = re.search(r'url = "([^"]+)"', prometheus)[1]

    async def relay(request):
        query = {**request.query, **await request.post()}["query"]
        if re.search(r"__name__\s*(=~|!~|!=)", query):
            return web.json_response({"error": "=~ is an unsupported matchtype for the __name__ label"}, status=400)
        async with aiohttp.request("POST", upstream + request.path, data={"query": query}) as reply:
            return web.Response(status=reply.status, body=await reply.read())

    site = web.Application()
    site.router.add_route("*", "/api/v1/query", relay)
    async with TestServer(site, host="127.0.0.1") as proxy:
        for selector in ('site="here"', f'site=~"here|{"elsewhere-too|" * 30}"'):  # the second is too long for a URL
            settings = config.Prometheus(url=str(proxy.make_url("")), selector=selector)
            devices = await Prometheus(settings, config.Idle(), config.Kubernetes(name="prod")).fetch()
            light = next(it for it in devices if it.hosts == ("light",))
            assert (light.utilization, light.peak, light.memory_total_mib, light.last_xid) == (12, 12, 80_000, 31)


def test_the_doctor_sees_when_no_host_label_matches(prometheus, ask):
    assert "FAIL  prod telemetry labels: no host label" in ask([node("stranger")], "doctor", config=prometheus).out


def test_telemetry_that_hangs_or_is_down_is_named_and_breaks_nothing(ask):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hung = ask(cluster(), "busy", config=f'prometheus = "http://127.0.0.1:{silent.getsockname()[1]}"')
    assert hung.status == 0 and "telemetry is missing: it has not answered yet" in hung.out
    down = ask(cluster(), "idle -o json", config=f'prometheus = "http://127.0.0.1:{free_port()}"').json
    assert not down["idle"] and down["unknown"] and "can't connect" in down["sources"][0]["warnings"][0]
