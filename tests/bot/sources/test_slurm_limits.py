"""Limits, billing, holds and whole nodes, in the forms of releases that we can't run."""

import time
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from bot.config import Slurm
from bot.engine import judge
from bot.model import Job, Scope, Shape
from bot.model.units import HOUR
from bot.sources.slurm import text
from bot.sources.slurm.normalise import snapshot_of
from bot.sources.slurm.records import Replies
from bot.sources.slurm.rest import Rest
from tests.support.objects import stamp
from tests.support.slurm_records import as_json, job, node, pending, wrapped

OTTER = [{"account": "lab", "user": "otter", "qos": ["normal"]}]


def nested(path, value):
    for key in reversed(path.split("/")):
        value = {key: value}
    return value


def tres(kind, count):
    kind, _, name = kind.partition("/")
    return [{"type": kind, "name": name, "count": count}]


def limited(path, value):
    return [{"name": "normal", **nested(f"limits/max/{path}", value)}]


def quotas_of(**reply):
    replies = Replies()
    replies.add_json(as_json(nodes=[node("g")], **reply))
    return snapshot_of(replies, Slurm(name="c"), 0, saved=True).quotas


def row(fields, **values):
    return "|".join(values.get(field, "") for field in fields.split(","))


TRES, COUNT, WALL = ("gres/gpu=7", tres("gres/gpu", 7)), ("7", wrapped(7)), ("00:07:00", wrapped(7))
QOS_PATHS = {
    "grptres": ("tres/total", TRES),
    "maxtrespu": ("tres/per/user", TRES),
    "maxtrespa": ("tres/per/account", TRES),
    "maxtres": ("tres/per/job", TRES),
    "maxtrespernode": ("tres/per/node", TRES),
    "grptresmins": ("tres/minutes/total", TRES),
    "grptresrunmins": ("tres/minutes/per/qos", TRES),
    "maxtresmins": ("tres/minutes/per/job", TRES),
    "maxtresrunminspu": ("tres/minutes/per/user", TRES),
    "maxtresrunminspa": ("tres/minutes/per/account", TRES),
    "grpjobs": ("active_jobs/count", COUNT),
    "maxjobspu": ("jobs/active_jobs/per/user", COUNT),
    "maxjobspa": ("jobs/active_jobs/per/account", COUNT),
    "grpsubmit": ("jobs/count", COUNT),
    "maxsubmitpu": ("jobs/per/user", COUNT),
    "maxsubmitpa": ("jobs/per/account", COUNT),
    "maxwall": ("wall_clock/per/job", WALL),
    "grpwall": ("wall_clock/per/qos", WALL),
}
ASSOCIATION_PATHS = {
    "grptres": ("tres/total", TRES),
    "maxtres": ("tres/per/job", TRES),
    "maxtrespernode": ("tres/per/node", TRES),
    "grptresmins": ("tres/group/minutes", TRES),
    "grptresrunmins": ("tres/group/active", TRES),
    "maxtresmins": ("tres/minutes/per/job", TRES),
    "grpjobs": ("jobs/per/count", COUNT),
    "maxjobs": ("jobs/active", COUNT),
    "grpsubmit": ("jobs/per/submitted", COUNT),
    "maxsubmit": ("jobs/total", COUNT),
    "maxwall": ("jobs/per/wall_clock", WALL),
    "grpwall": ("per/account/wall_clock", WALL),
}


@pytest.mark.parametrize("column", QOS_PATHS)
def test_a_qos_reads_alike_from_sacctmgr_and_from_json(column):
    path, (as_text, in_json) = QOS_PATHS[column]
    (quota,) = quotas_of(qos=text.qos(row(text.QOS_FIELDS, name="normal", **{column: as_text})))
    assert quotas_of(qos=limited(path, in_json)) == (quota,)


@pytest.mark.parametrize("column", ASSOCIATION_PATHS)
def test_an_association_reads_alike_from_sacctmgr_and_from_json(column):
    path, (as_text, in_json) = ASSOCIATION_PATHS[column]
    line = row(text.ASSOCIATION_FIELDS, account="lab", user="otter", **{column: as_text})
    (quota,) = quotas_of(associations=text.associations(line, ""))
    assert quotas_of(associations=[OTTER[0] | nested(f"max/{path}", in_json)]) == (quota,)


@pytest.mark.parametrize(
    ("weights", "whole_partition", "limit", "verdict"),
    [
        ("", "", 8, "fits"),
        ("", "", 7, "never"),
        ("CPU=1.0,Mem=0.25G,GRES/gpu=10", "cpu=32,mem=256G,billing=136,gres/gpu=4", 36, "fits"),
        ("CPU=1.0,Mem=0.25G,GRES/gpu=10", "cpu=32,mem=256G,billing=136,gres/gpu=4", 35, "never"),
        ("CPU=1.0,Mem=0.25G,GRES/gpu=10", "cpu=32,mem=256G,billing=64,gres/gpu=4", 20, "fits"),  # MAX_TRES
        ("CPU=1.0,Mem=0.25G,GRES/gpu=10", "cpu=32,mem=256G,billing=104,gres/gpu=4", 28, "fits"),  # MAX_TRES_GRES
        ("CPU=1.0,Mem=0.25G,GRES/gpu=10", "cpu=32,mem=256G,billing=104,gres/gpu=4", 27, "never"),
        ("CPU=1.0,Mem=0.25G,GRES/gpu=10", "", 30, "unknown"),  # nothing shows the rule, and it matters
        ("CPU=1.0,Mem=0.25G,GRES/gpu=10", "", 36, "fits"),
        ("CPU=1.0,Mem=0.25G,GRES/gpu=10", "", 19, "never"),
        ("mem=.5", "", 16383, "never"),
        ("Mem=1024T", "", 32, "fits"),
        ("gres/gpu:A100=5,gres/gpu:h100=50", "", 10, "fits"),
        ("gres/gpu:A100=5,gres/gpu:h100=50", "", 9, "never"),
    ],
)
def test_billing(slurm, weights, whole_partition, limit, verdict):
    reply = {"nodes": [node("g")], "qos": limited("tres/per/job", tres("billing", limit)), "associations": OTTER}
    reply["partitions"] = [
        {"name": "main", "state": "UP", "tres": {"billing_weights": weights, "configured": whole_partition}}
    ]
    assert slurm("free 2 cpu=8 mem=32G user=otter -o json", **reply).json["verdict"] == verdict


def test_billing_without_the_partitions_is_unknown(slurm):
    reply = {"nodes": [node("g")], "qos": limited("tres/per/job", tres("billing", 99)), "associations": OTTER}
    assert "I can't see how Slurm would bill" in slurm("free user=otter", **reply).out


def test_waiting_jobs_count_against_a_limit_on_submitted_jobs(slurm):
    held = pending(1, "gres/gpu:1", qos="normal", state_reason="JobHeldUser", array_job_id=1, array_task_string="1-2")
    reply = {"nodes": [node("g")], "jobs": [held], "qos": limited("jobs/per/user", 2), "associations": OTTER}
    assert "allows 2 submitted jobs per user" in slurm("free user=otter", **reply).out
    assert "submitted" not in slurm("why 1", **reply).out


def test_a_budget_that_json_leaves_out_shows_in_the_jobs_that_wait_at_it(slurm):
    stopped = pending(1, "gres/gpu:1", qos="normal", state_reason="QOSGrpBillingMinutes")
    reply = {"nodes": [node("g")], "jobs": [stopped], "qos": [{"name": "normal"}], "associations": OTTER}
    assert slurm("free user=otter -o json", **reply).json["verdict"] == "unknown"


@asynccontextmanager
async def slurmrestd(version, asked=None, **replies):
    async def reply(request):
        if request.match_info["version"] != version:
            raise web.HTTPNotFound
        if asked is not None:
            asked.update(request.query)
        what = request.match_info["what"].replace("conf", "slurm_conf")
        return web.json_response({what: replies.get(what, [])})

    app = web.Application()
    app.router.add_get("/{service}/{version}/{what}", reply)
    async with TestServer(app, host="127.0.0.1") as server:
        yield Rest(Slurm(name="c", url=str(server.make_url("")), token_file="token"))


@pytest.fixture
def _token(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("token").write_text("secret")


@pytest.mark.usefixtures("_token")
@pytest.mark.parametrize(
    ("version", "more", "verdict"),
    [
        ("v0.0.44", {}, "unknown"),
        ("v0.0.44", {"nodes": [node("g", 4)]}, "waits"),
        ("v0.0.44", {"jobs": [pending(1, None, state_reason="AssocGrpCpuLimit")]}, "never"),
        ("v0.0.45", {"slurm_conf": {"AccountingStorageEnforce": ["associations", "limits"]}}, "never"),
        ("v0.0.45", {"slurm_conf": {"AccountingStorageEnforce": ["associations"]}}, "fits"),
        ("v0.0.45", {"slurm_conf": {"AccountingStorageEnforce": []}}, "fits"),
    ],
)
async def test_a_stored_limit_refuses_only_where_limits_are_seen_to_bind(version, more, verdict):
    replies = {"nodes": [node("g")], "qos": limited("tres/per/user", tres("gres/gpu", 1)), "associations": OTTER}
    async with slurmrestd(version, **replies | more) as source:
        snapshot = await source.fetch(Scope())
    assert judge(snapshot, Job(Job.of(Shape(gpus=2)).roles, user="otter")).verdict == verdict


@pytest.mark.parametrize(("enforced", "allowed"), [("limits,qos", ["normal"]), ("limits", ["normal", "high"])])
def test_any_qos_is_open_unless_slurm_enforces_them(enforced, allowed):
    replies = Replies(config={"AccountingStorageEnforce": enforced})
    replies.add_json(as_json(nodes=[node("g")], qos=[{"name": "high"}, {"name": "normal"}], associations=OTTER))
    assert [traits["qos"] for traits in snapshot_of(replies, Slurm(name="c"), 0).users["otter"]] == allowed


@pytest.mark.usefixtures("_token")
@pytest.mark.parametrize(
    ("version", "flags"),
    [("v0.0.39", {"skip_steps"}), ("v0.0.40", {"skip_steps", "disable_truncate_usage_time", "scheduler_unset"})],
)
async def test_past_jobs_are_asked_for_whole(version, flags):
    asked = {}
    async with slurmrestd(version, asked) as source:
        await source.past_jobs(1)
    assert {name for name, value in asked.items() if value == "true"} == flags


@pytest.mark.parametrize(
    ("settings", "verdict"),
    [
        ("Exclusive=NODE OverSubscribe=NO", "waits"),
        ("Exclusive=TOPO OverSubscribe=NO", "waits"),
        ("Exclusive=USER OverSubscribe=NO", "waits"),
        ("Exclusive=NO OverSubscribe=NO", "fits"),
        ("ExclusiveUser=NO ExclusiveTopo=YES OverSubscribe=NO", "waits"),
        ({"partition": {"state": ["UP"], "exclusive": "NODE"}}, "waits"),
        ({"partition": {"state": ["UP"], "exclusive": "NO"}, "maximums": {"oversubscribe": {"jobs": 0}}}, "fits"),
    ],
)
def test_exclusive_partitions(gpus, settings, verdict):
    Path("nodes").write_bytes(as_json(nodes=[node("g", 1, alloc_cpus=1)], jobs=[job(1, "g", 1)]))
    if isinstance(settings, str):
        Path("partitions").write_text(f"PartitionName=main State=UP {settings}")
    else:
        Path("partitions").write_bytes(as_json(partitions=[{"name": "main", **settings}]))
    assert gpus("free user=lynx -o json --file nodes --file partitions").json["verdict"] == verdict


@pytest.mark.parametrize(
    ("state", "reason", "description", "words"),
    [
        ("PENDING", "JobHeldUser", "", "paused by its owner"),
        ("PENDING", "JobHeldUser", "launch failed requeued held", "after it failed to launch; use scontrol release"),
        ("PENDING", "JobHeldUser", "user env retrieval failed requeued held", "after it failed to launch"),
        ("REQUEUE_HOLD", "JobHeldUser", "job requeued in held state", "and paused; use scontrol release"),
        ("SPECIAL_EXIT", "JobHeldUser", "job requeued in special exit state", "back in the queue and paused"),
        ("PENDING", "JobHoldMaxRequeue", "launch failure limit exceeded requeued held", "restarts; ask an admin"),
        ("PENDING", "JobHeldAdmin", "", "paused by an admin"),
        ("PENDING", "JobHeldAdmin", "License request 'x' is no longer valid, holding job", "paused after an error"),
        ("RESV_DEL_HOLD", "ReservationDeleted", "Reservation r was deleted", "was deleted; use scontrol release"),
        ("PENDING", "ReservationInvalid", "", "give it another"),
        ("PENDING", "BurstBufferOperation", "stage_in: failed", "burst buffer failed"),
    ],
)
def test_holds(slurm, state, reason, description, words):
    held = pending(1, "gres/gpu:1", state_reason=reason, state_description=description) | {"job_state": state}
    (waiting,) = slurm("why 1 -o json", nodes=[node("g")], jobs=[held]).json["waiting"]
    assert waiting["cause"] == "held" and words in waiting["explanation"]


@pytest.mark.parametrize(
    ("request_", "on_the_node", "partition", "hours"),
    [
        ("cpu=2", {}, {}, 1),
        ("cpu=12", {}, {}, 5),  # the job with GPUs has 16 CPUs a node on average, but 2 here
        ("cpu=2 mem=100G", {}, {}, 5),
        ("cpu=2", {"owner": "otter"}, {}, 5),
        ("cpu=2", {}, {"maximums": {"over_time_limit": wrapped(60)}}, 2),
        ("cpu=2", {}, {"maximums": {"over_time_limit": {"infinite": True}}}, None),
    ],
)
def test_at_the_latest_counts_every_job_on_the_node(slurm, request_, on_the_node, partition, hours):
    now = int(time.time())
    wide = job(1, "g,h", 4, end_time=now + HOUR, tres_alloc_str="cpu=32,mem=2G,node=2")
    wide["gres_detail"] *= 2
    jobs = [wide, job(2, "g", 0, end_time=now + 5 * HOUR, tres_alloc_str="cpu=30,mem=200G,node=1")]
    nodes = [node("g", 4, alloc_cpus=32, alloc_memory=201 * 1024, **on_the_node), node("h", 4, ["DRAIN"])]
    partitions = [{"name": "main", "state": "UP", **partition}]
    out = slurm(f"free 2 {request_} -v", nodes=nodes, jobs=jobs, partitions=partitions).out
    if hours:
        assert time.strftime("%H:%M at the latest", time.localtime(now + hours * HOUR)) in out
        answer = slurm(f"when 2 {request_} -o json", nodes=nodes, jobs=jobs, partitions=partitions).json
        assert on_the_node or answer["forecasts"][0]["by"] == stamp(now + hours * HOUR)
    else:
        assert "at the latest" not in out


@pytest.mark.parametrize(
    ("model", "is_capable"),
    [
        *[(it, True) for it in ("a100", "nvidia_a100-sxm4-80gb", "H200", "h100nvl", "gh200", "a30", "b200")],
        *[(it, False) for it in ("a10", "a1000", "rtx_a3000", "l40s", "v100", "mi300a")],
    ],
)
def test_cards_that_could_be_sliced(slurm, model, is_capable):
    assert ("possible" in slurm("nodes", nodes=[node("g", gres=f"gpu:{model}:4", gres_used="")]).out) == is_capable


def test_a_partition_that_runs_ordinary_jobs_is_known_to_be_open(slurm):
    reply = {"nodes": [node("g", 1)], "partitions": [{"name": "main", "state": "UP"}]}
    assert "only for root" in slurm("free", **reply, jobs=[job(1, "g", 1, resv_name="course")]).out
    assert "only for root" not in slurm("free", **reply, jobs=[job(1, "g", 1)]).out


@pytest.mark.parametrize(("plugin", "preempts"), [("preempt/none", False), ("preempt/qos", True)])
def test_stored_preemption_counts_only_under_its_plugin(plugin, preempts):
    replies = Replies(config={"PreemptType": plugin})
    replies.add_json(as_json(nodes=[node("g")], qos=[{"name": "high", "preempt": {"list": ["low"]}}]))
    assert bool(snapshot_of(replies, Slurm(name="c"), 0).preemptors) == preempts
