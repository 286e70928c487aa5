"""Slurm's replies, from saved captures and from constructed records."""

import json
import time
from collections import Counter
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from hypothesis import given
from hypothesis import strategies as st

from bot.config import Slurm
from bot.errors import UpstreamError
from bot.model import Scope
from bot.model.arrays import array_size
from bot.sources.slurm import reasons
from bot.sources.slurm.gres import expand_hosts, parse_gres, parse_tres
from bot.sources.slurm.rest import Rest
from bot.wording.statuses import wait_text
from tests.support.slurm_records import job, node, pending, reservation, wrapped

DATA = Path(__file__).parents[2] / "data/slurm-22.05"
CAPTURE = [f"--file={path}" for path in sorted(DATA.glob("*.json")) if "faults" not in path.name]


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("gpu:a100:4", [("gpu:a100", 4)]),
        ("gpu:2", [("gpu", 2)]),
        ("gpu:tesla:2,gpu:kepler:2", [("gpu:tesla", 2), ("gpu:kepler", 2)]),
        ("gpu:h100:8(S:0-1),mps:200,gpufoo:3", [("gpu:h100", 8)]),
        ("gpu:tesla:3(IDX:0,2-3),shard:0", [("gpu:tesla", 3), ("shard", 0)]),
        ("gpu:(null):4(IDX:0-3)", [("gpu", 4)]),
        ("gpu:2080:no_consume:1K", [("gpu:2080", 1024)]),
        ("gpu:titanrtx:0", [("gpu:titanrtx", 0)]),
        ("gres:gpu:2", [("gpu", 2)]),
        ("gres/gpu:2", [("gpu", 2)]),
        ("cpu=4,gres/gpu=2", [("gpu", 2)]),
        ("gres:gpu:a100", [("gpu:a100", 1)]),
        ("(null)", []),
        ("N/A", []),
    ],
)
def test_gres(text, items):
    assert [(gres.resource, gres.count) for gres in parse_gres(text)] == items


@given(st.text("gpushard:/=,()IDX0123456789-K.N²%", max_size=40) | st.text(max_size=20))
def test_no_gres_string_breaks_the_parsers(text):
    assert all(gres.count >= 0 and len(gres.indices) <= 1024 for gres in parse_gres(f"gpu:{text}"))
    assert all(amount >= 0 for amount in parse_tres(f"gres/gpu={text}").values())


@given(
    st.lists(
        st.tuples(st.sampled_from(["", "a100:", "1g.10gb:"]), st.integers(0, 64), st.sampled_from(["", "(S:0,1)"]))
    )
)
def test_gres_counts_survive_any_spelling(items):
    text = ",".join(f"gpu:{model}{count}{detail}" for model, count, detail in items)
    assert [gres.count for gres in parse_gres(text)] == [count for _, count, _ in items]


def test_host_lists_and_arrays():
    assert expand_hosts("r[1-2]n[09-10],x") == ("r1n09", "r1n10", "r2n09", "r2n10", "x")
    assert expand_hosts("n[1-2]-ib") == ("n1-ib", "n2-ib")
    assert [array_size(text) for text in ("2-10%1", "1,3,5-9:2", "")] == [9, 5, 1]


def test_the_captured_cluster_adds_up(gpus):
    nodes = gpus("nodes -o json", *CAPTURE).json["nodes"]
    pools = [pool for found in nodes for pool in found["pools"] if pool["kind"] != "shared"]
    # 20 are allocated, and one more carries shards.
    assert [sum(pool[number] for pool in pools) for number in ("total", "held")] == [53, 21]
    closed = {found["name"]: found["state"] for found in nodes if found["state"] != "ready"}
    assert closed == {"a100-03": "draining", "a100-05": "down", "h100-03": "reserved"}
    by_user = Counter()
    for holder in gpus("busy -o json", *CAPTURE).json["holders"]:
        by_user[holder["user"]] += holder["gpus"] * (holder["resource"] != "shard")
    assert by_user == {"mail": 12, "games": 5, "news": 3}
    waiting = gpus("queue -o json", *CAPTURE).json["waiting"]
    assert (len(waiting), sum(entry["count"] for entry in waiting)) == (7, 15)
    fits = {fit["node"]: fit["free"] for fit in gpus("free -o json", *CAPTURE).json["fits"]}
    assert fits == {"a100-04": 4, "h100-01": 3, "h100-02": 3, "a100-01": 1, "shard-01": 1}


def test_fault_states_and_hidden_jobs(gpus):
    document = gpus("nodes -o json", "--file", DATA / "slurm-nodes-faults.json").json
    states = {found["name"]: found["state"] for found in document["nodes"]}
    assert [states[name] for name in ("a100-01", "mig-01", "plain-01")] == ["reserved", "sleeping", "down"]
    assert "jobs may be hidden from me" in document["sources"][0]["warnings"][0]


def test_text_stands_in_for_json_only_where_names_cannot_forge_it(gpus, tmp_path):
    text = [
        f"--file={DATA / name}" for name in ("slurm-nodes.json", "scontrol-partitions.txt", "scontrol-reservations.txt")
    ]
    assert "allows 7 d at most" in gpus("free time=8d", *text).out
    (tmp_path / "jobs.txt").write_text("JobId=1 JobName=x JobState=RUNNING")
    assert "--json" in gpus("busy --file jobs.txt").err


def test_a_job_with_only_its_total_is_still_counted(slurm):
    running = job(1, "g[1-2]", None, tres_alloc_str="cpu=4,mem=32G,node=2,gres/gpu=3,gres/gpu:a100=3")
    nodes = [node("g1", used=2), node("g2", used=1)]
    holders = slurm("busy -o json", nodes=nodes, jobs=[running]).json["holders"]
    assert [(holder["node"], holder["gpus"]) for holder in holders] == [("g1", 2), ("g2", 1)]


def test_long_host_names_finished_jobs_and_zero_requests(slurm):
    name = "gpu-node-001.example.org"
    jobs = [
        job(1, name, 1),
        job(2, name, 2, job_state=["COMPLETED"]),
        job(3, name, None, tres_per_node="gres:gpu:titanrtx:0"),
    ]
    (pool,) = slurm("nodes -o json", nodes=[node(name, used=1)], jobs=jobs).json["nodes"][0]["pools"]
    assert (pool["total"], pool["held"], pool["free"]) == (4, 1, 3)
    assert slurm("busy -o plain", nodes=[node(name, used=1)], jobs=jobs).out == f"{name}: BUSY 1 lab/job-1\n"


@pytest.mark.parametrize(
    ("used", "shards_held"), [("gpu:t4:0(IDX:N/A),shard:t4:1(IDX:0)", 4), ("gpu:t4:0(IDX:N/A),shard:t4:3(3/4,0/4)", 3)]
)
def test_shards_take_their_card_from_whole_jobs(slurm, used, shards_held):
    sharded = node("s", gres="gpu:t4:2,shard:t4:8", gres_used=used)
    whole, shards = slurm("nodes -o json", nodes=[sharded]).json["nodes"][0]["pools"]
    assert (whole["total"], whole["free"], shards["kind"], shards["held"]) == (2, 1, "shared", shards_held)
    assert slurm("free 5 shards -o json", nodes=[sharded]).json["fits"] == []


def test_a_request_without_a_model_may_span_a_node_s_types(slurm):
    mixed = [node("m", gres="gpu:h100:2,gpu:h200:4", gres_used="")]
    assert "--gres=gpu:6" in slurm("free 6 -o json", nodes=mixed).json["snippet"]
    assert slurm("free 6 h200 -o json", nodes=mixed).json["fits"] == []


@pytest.mark.parametrize(
    ("asked", "gpus_"),
    [
        ({"tres_per_job": "gres/gpu:4"}, 4),
        ({"tres_per_node": "gres:gpu:a100:3", "node_count": wrapped(2)}, 6),
        ({"tres_per_task": "cpu=1,gres/gpu=2", "tasks": wrapped(3)}, 6),
        ({"tres_per_socket": "gres/gpu:2", "sockets_per_node": wrapped(2)}, 4),
        ({"tres_req_str": "cpu=1,gres/gpu=3,gres/gpu:a100=3"}, 3),
    ],
)
def test_what_a_pending_job_asks_for(slurm, asked, gpus_):
    pending = job(1, "", None, job_state=["PENDING"], state_reason="Brand_New", **asked)
    nodes = [node(name, gres="gpu:a100:8") for name in "gh"]
    (entry,) = slurm("queue -o json", nodes=nodes, jobs=[pending]).json["waiting"]
    assert (entry["gpus"], entry["reason"], entry["explanation"]) == (gpus_, "Brand_New", "Brand_New")


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("QOSMaxGRESPerUser", "at the GPU limit per user of its QOS"),
        ("MaxGRESPerAccount", "at the GPU limit per account of its QOS"),
        ("AssocGrpGRESMinutes", "at the GPU-minutes limit of its account"),
        ("QOSGrpGRESRunMinutes", "at the GPU-minutes limit of its QOS"),
        ("AssocMaxGRESPerJob", "asks for more than the GPU limit per job of its account"),
        ("QOSMinGRES", "asks for less than the GPU minimum of its QOS"),
        ("AssocGrpCpuLimit", "at the CPU limit of its account"),
        ("QOSMaxMemoryPerUser", "at the memory limit per user of its QOS"),
        ("QOSMaxJobsPerUserLimit", "at the job limit per user of its QOS"),
        ("AssocMaxJobsLimit", "at the job limit of its account"),
    ],
)
def test_limit_codes_in_plain_words(code, words):
    cause, reason = reasons.read_reason(code)
    assert (cause, wait_text(reason)) == ("quota", words)


def test_a_no_says_when_time_limits_will_free_enough(slurm):
    now = int(time.time())
    jobs = [job(n, "g", 1, end_time=wrapped(now + hours * 3600)) for n, hours in ((1, 50), (2, 30), (3, 90))]
    jobs.append(job(4, "g", 1, time_limit={"set": False, "infinite": True, "number": 0}))
    when = time.strftime("%a %d %b %H:%M", time.localtime(now + 50 * 3600))
    assert f"on g by {when} at the latest" in slurm("free 2 -v", nodes=[node("g", used=4)], jobs=jobs).out
    assert "at the latest" not in slurm("free 4 -v", nodes=[node("g", used=4)], jobs=jobs).out


def test_the_partition_s_qos_overrides_the_job_s_unless_flagged(slurm):
    def fits(flags):
        def qos(name, limit, **more):
            cap = [{"type": "gres", "name": "gpu", "count": limit}]
            return {"name": name, "limits": {"max": {"tres": {"per": {"user": cap}}}}, **more}

        reply = {
            "nodes": [node("g")],
            "partitions": [{"name": "main", "qos": {"assigned": "generous"}}],
            "qos": [qos("generous", 4), qos("normal", 1, flags=flags)],
            "associations": [{"account": "lab", "user": "otter", "qos": ["normal"]}],
        }
        return slurm("free 3 user=otter -o json", **reply).json["snippet"] is not None

    assert fits([])
    assert not fits(["OVERRIDE_PARTITION_QOS"])


def test_closed_partitions_block(slurm):
    reply = {"nodes": [node("g")], "partitions": [{"name": "main", "partition": {"state": ["DRAIN"]}}]}
    assert slurm("free -o json", **reply).json["near_misses"][0]["reasons"] == ["partition main is draining"]
    reply["partitions"] = [{"name": "main", "accounts": {"allowed": "physics"}}]
    assert "closed to lab" in slurm("free account=lab", **reply).out


def test_errors_beside_an_empty_list_are_a_failure(slurm):
    run = slurm("nodes", nodes=[], errors=[{"error": "Protocol authentication error", "error_number": 0}])
    assert run.status == 2 and "Protocol authentication error" in run.err


def test_newer_releases_are_asked_through_scontrol(gpus, program, tmp_path):
    (tmp_path / "nodes").write_text(json.dumps({"nodes": [node("g", used=1)]}))
    (tmp_path / "jobs").write_text(json.dumps({"jobs": [job(7, "g", 1)]}))
    program("sinfo", "echo slurm 24.11.3")
    program("scontrol", '[ "$1 $2 $3 $4" = "-a -d --json show" ] && { cat "$5" 2>/dev/null || echo {}; }')
    assert gpus("busy --slurm -o plain").out == "g: BUSY 1 lab/job-7\n"
    program("scontrol", "echo 'Unable to contact slurm controller' >&2; exit 1")
    run = gpus("busy --slurm")
    assert run.status == 1 and "Unable to contact slurm controller" in run.err


async def test_rest_finds_its_version_and_rereads_the_token(tmp_path):
    async def serve(request):
        if "v0.0.42" not in request.path or "slurmdb" in request.path:
            raise web.HTTPNotFound
        if request.headers["X-SLURM-USER-TOKEN"] != "fresh":
            return web.json_response({"nodes": [], "errors": [{"error": "expired"}]}, status=511)
        return web.json_response({"nodes": [node("g")]} if request.path.endswith("nodes") else {})

    site = web.Application()
    site.router.add_get("/{path:.*}", serve)
    async with TestServer(site, host="127.0.0.1") as server:
        source = Rest(Slurm(name="hpc", url=str(server.make_url("")), user="bot", token_file="token"))
        (tmp_path / "token").write_text("old")
        with pytest.raises(UpstreamError, match="rejected the token"):
            await source.fetch(Scope())
        (tmp_path / "token").write_bytes(b"SLURM_JWT=fresh\r\n")
        snapshot = await source.fetch(Scope())
    assert ([found.name for found in snapshot.nodes], snapshot.gaps) == (["g"], ())


async def test_a_refresh_shares_what_has_not_changed_and_only_that(tmp_path):
    lists = {
        "nodes": [node("calm", 1), node("lively", 2)],
        "jobs": [job(1, "calm", 1), job(2, "lively", 1), job(3, "lively", 1)],
    }
    lists["jobs"] += [pending(4, "gres/gpu:4"), pending(5, "gres/gpu:4")]

    async def serve(request):
        what = request.match_info["what"]
        return web.json_response({what: lists[what]} if what in lists else {})

    site = web.Application()
    site.router.add_get("/{service}/{version}/{what}", serve)
    (tmp_path / "token").write_text("none")
    async with TestServer(site, host="127.0.0.1") as server:
        settings = Slurm(name="hpc", url=str(server.make_url("")), token_file="token")
        source = Rest(settings)
        before = await source.fetch(Scope())
        lists["jobs"][2]["end_time"] = wrapped(2_000_000_000)
        lists["jobs"][4]["state_reason"] = "JobHeldUser"
        after, afresh = await source.fetch(Scope()), await Rest(settings).fetch(Scope())

    def shared(earlier, later):
        return [one is other for one, other in zip(earlier, later, strict=True)]

    assert (after.nodes, after.waiting) == (afresh.nodes, afresh.waiting)
    assert shared(before.nodes, after.nodes) == shared(before.waiting, after.waiting) == [True, False]
    assert shared(before.holders, after.holders) == shared(before.members, after.members) == [True, True, False]


def test_several_nodes_must_share_a_partition_and_the_answer_says_how_long_the_job_may_be(slurm):
    apart = [node("a", partitions=["p1"]), node("b", partitions=["p2"])]
    assert slurm("free 4 nodes=2 -o json", nodes=apart).json["fits"] == []
    soon = reservation("m", "b", int(time.time()) + 1830, int(time.time()) + 9000, "MAINT")
    together = [node("a", partitions=["p1", "both"]), node("b", partitions=["p2", "both"])]
    line = slurm("snippet 4 nodes=2 -o plain", nodes=together, reservations=[soon]).out
    assert "--partition=both" in line and "--time" not in line
    assert "a time limit of 15 min or less" in slurm("snippet 4 nodes=2", nodes=together, reservations=[soon]).out


@pytest.mark.parametrize(
    ("partition", "words"),
    [
        ({"maximums": {"cpus_per_node": wrapped(8)}}, "cpu=16"),
        ({"maximums": {"partition_memory_per_node": wrapped(64000)}}, "mem=100G"),
        ({"maximums": {"nodes": wrapped(1)}}, "nodes=2"),
        ({"minimums": {"nodes": 2}}, ""),
    ],
)
def test_a_partition_s_own_limits_block(slurm, partition, words):
    nodes = [node("a"), node("b")]
    assert slurm(f"free {words} -o json", nodes=nodes).json["fits"]
    assert not slurm(f"free {words} -o json", nodes=nodes, partitions=[{"name": "main", **partition}]).json["fits"]


def test_the_line_names_the_qos_that_gets_in_and_the_answer_its_time_limit(slurm):
    reply = {
        "nodes": [node("g")],
        "partitions": [{"name": "main", "qos": {"allowed": "gpu"}}],
        "qos": [{"name": "gpu", "limits": {"max": {"wall_clock": {"per": {"job": 30}}}}}],
        "associations": [
            {"account": "lab", "user": "otter", "qos": ["normal", "gpu"]},
            {"account": "lab", "user": "lynx", "qos": ["gpu"], "partition": "cpu"},
        ],
    }
    line = slurm("snippet user=otter -o plain", **reply).out
    assert "--qos=gpu" in line and "--account" not in line
    assert "a time limit of 30 min or less" in slurm("snippet user=otter", **reply).out
    for words in ("user=lynx", "user=otter qos=normal", "user=lynx qos=normal"):
        assert slurm(f"free {words} -o json", **reply).json["fits"] == []


def test_no_time_is_promised_that_the_rest_of_the_request_would_not_allow(slurm):
    now = int(time.time())
    reply = {"nodes": [node("g", used=4, alloc_cpus=30)], "jobs": [job(1, "g", 4, end_time=wrapped(now + 3600))]}
    assert "at the latest" in slurm("free 2 -v", **reply).out
    assert "at the latest" not in slurm("free 2 cpu=16 -v", **reply).out
    window = [reservation("m", "g", now + 3700, now + 9000, "MAINT")]
    after_it = time.strftime("%H:%M at the latest", time.localtime(now + 9000))
    assert after_it in slurm("free 2 time=1h -v", **reply, reservations=window).out


def test_why_promises_nothing_about_what_it_did_not_check(slurm):
    def pending(number, **more):
        return job(number, "", None, job_state=["PENDING"], state_reason="Resources", **more)

    jobs = [
        pending(1, tres_per_node="gres/gpu:1", licenses="a|b"),
        pending(2, tres_per_node="gres/gpu:1", features="ib"),
    ]
    jobs.append(pending(3, tres_per_node="gres/gpu:1", excluded_nodes="a,b", array_job_id=3, array_task_string="2-9"))
    for words in ("why 1", "why 2"):
        out = slurm(words, nodes=[node("a"), node("b")], jobs=jobs).out
        assert "I can't check" in out and "never" not in out and "is free now" not in out
    assert "if you let it use any node" in slurm("why 3_5", nodes=[node("a"), node("b")], jobs=jobs).out


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"owner": "lynx"}, "1"),
        ({"state": ["IDLE", "BLOCKED"]}, "1"),
        ({"gres": "gpu:a100:2,mps:200", "gres_used": "gpu:a100:0(IDX:N/A),mps:a100:50(50/100,0/100)"}, "2"),
        ({"gres": "gpu:t4:1,gpu:a100:1,shard:t4:2,shard:a100:10", "gres_used": "gpu:a100:1(IDX:1)"}, "3 shards"),
    ],
)
def test_gpus_that_only_look_free(slurm, changes, words):
    assert slurm(f"free {words} -o json", nodes=[node("g", **changes)]).json["fits"] == []


def test_a_reservation_s_own_users_are_pointed_to_it(slurm):
    course = reservation("course", "g", 1, 2**31) | {"users": "otter"}
    reply = {"nodes": [node("g", state=["IDLE", "RESERVED"])], "reservations": [course]}
    assert "inside the reservation course" in slurm("free user=otter", **reply).out
    assert "inside your" not in slurm("free user=lynx", **reply).out
