"""GPU faults from a real Prometheus's history, and the dashboard's queries on what it scrapes from the bot."""

import json
import time
from itertools import chain
from pathlib import Path

import aiohttp

from tests.support.bots import Installed
from tests.support.machine import eventually
from tests.support.objects import node, pod
from tests.support.prometheus import running_prometheus

DASHBOARD = json.loads((Path(__file__).parents[2] / "manifests/grafana-dashboard.json").read_text())
XID, BLANK = "DCGM_FI_DEV_XID_ERRORS", 9223372036854775792
# By node: a metric, as a function of minutes ago. None leaves a gap.
FAULTY = {
    "ecc": ("DCGM_FI_DEV_ECC_DBE_VOL_TOTAL", lambda _: 2),
    "remap": ("DCGM_FI_DEV_ROW_REMAP_FAILURE", lambda _: 1),
    "new-xid": (XID, lambda ago: 79 if ago < 10 else 0),
    "just-now": (XID, lambda ago: 79 if ago < 1 else 0),
    "first-xid": (XID, lambda ago: 48 if ago < 10 else None),
    "after-another": (XID, lambda ago: 79 if ago < 10 else 13),
    "hot": ("DCGM_FI_DEV_CLOCK_THROTTLE_REASONS", lambda _: 0x48),
    "slowed": ("DCGM_FI_DEV_THERMAL_VIOLATION", lambda ago: 10**6 * max(1, 20 - ago)),
    "amd": ("gpu_health", lambda _: 0),
}
SOUND = {
    "old-xid": (XID, lambda ago: 79 if ago < 150 else 0),
    "application": (XID, lambda ago: 31 if ago < 10 else 0),
    "cleared": (XID, lambda ago: 79 if 5 < ago < 20 else 0),
    "blank": ("DCGM_FI_DEV_ECC_DBE_VOL_TOTAL", lambda _: BLANK),
    "power-capped": ("DCGM_FI_DEV_CLOCK_THROTTLE_REASONS", lambda _: 0x4),
    "once-hot": ("DCGM_FI_DEV_THERMAL_VIOLATION", lambda ago: 5000 if ago < 100 else 0),
    "well": ("gpu_health", lambda _: 1),
}


def history(now):
    lines = []
    for host, (metric, value) in (FAULTY | SOUND).items():
        labels = f'UUID="GPU-{host}",gpu="0",Hostname="{host}",namespace="a",pod="on-{host}"'
        for name, at in ((metric, value), ("DCGM_FI_DEV_GPU_UTIL", lambda _: 50)):
            samples = [(ago, at(ago)) for ago in range(180, -1, -1)]
            lines += [
                (name, host, f"{name}{{{labels}}} {it} {now - 60 * ago}") for ago, it in samples if it is not None
            ]
    return "\n".join([*(line for *_, line in sorted(lines, key=lambda it: it[:2])), "# EOF\n"])


def test_faults_are_told_from_history(tmp_path, ask):
    cluster = [it for host in FAULTY | SOUND for it in (node(host, 2), pod(f"a/on-{host}", host))]
    (tmp_path / "prometheus").mkdir()
    with running_prometheus(tmp_path / "prometheus", history(int(time.time()))) as url:
        config = f'prometheus = "{url}"'
        out = {row["node"]: row["reason"] for row in ask(cluster, "health -o json", config=config).json["out"]}
        offers = ask(cluster, "free 1 -o json", config=config).json["fits"]
        assert "old-xid: XID 79" in ask(cluster, "health", config=config).out
    assert out.keys() == FAULTY.keys() == {offer["node"] for offer in offers if offer["faults"]}
    assert out["new-xid"] == "GPU 0 reported driver error XID 79, and is used by a/on-new-xid"


async def test_every_query_of_the_dashboard_has_an_answer(tmp_path, slack):
    async def results(url, query):
        for variable, value in (("$cluster", "prod|hpc"), ("$__rate_interval", "1m")):
            query = query.replace(variable, value)
        async with aiohttp.request("GET", f"{url}/api/v1/query", params={"query": query}) as response:
            assert response.status == 200, query
            return [float(row["value"][1]) for row in (await response.json())["data"]["result"]]

    queries = {panel["title"]: [target["expr"] for target in panel["targets"]] for panel in DASHBOARD["panels"]}
    (variable,) = (it["definition"] for it in DASHBOARD["templating"]["list"] if it["type"] == "query")
    every_query = [variable.removeprefix("label_values(").partition(",")[0], *chain(*queries.values())]
    (tmp_path / "prometheus").mkdir()
    Path("token").write_text("secret")
    config = 'api.tokens = [{name = "prometheus", token_file = "token"}]'
    async with Installed(tmp_path, config, slack.environment, "--demo") as bot:
        job = {"job_name": "gpus", "scrape_interval": "1s", "static_configs": [{"targets": [f"127.0.0.1:{bot.port}"]}]}
        job["authorization"] = {"credentials": "secret"}
        with running_prometheus(tmp_path / "prometheus", "# EOF\n", json.dumps({"scrape_configs": [job]})) as url:
            for query in every_query:
                await eventually(lambda query=query: results(url, query), 60)
            idle, waiting = [await results(url, queries[title][0]) for title in ("Held idle", "Waiting jobs")]
            largest = await results(url, 'gpus_largest_job{model="L40S 48GB"}')
    assert (idle, largest) == ([8], [3]) and waiting == [11]
