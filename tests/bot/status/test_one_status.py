"""Every answer and message that mentions a job says the same of it."""

import gc
import weakref

import pytest

from bot.config import Idle, Kubernetes
from bot.model import Device
from bot.model.units import HOUR, MINUTE
from bot.status import Activity, Work
from tests.support import slurm_records
from tests.support.bots import MONDAY, Upstream
from tests.support.objects import GPU, node, pod, quota, snapshot, stamp
from tests.support.slurm_records import pending, wrapped

OTTER = '[people]\notter = "U1"\n'
SLURM = OTTER + '[[clusters]]\nname = "hpc"\nkind = "slurm"'
QUIET = {"quiet_since": MONDAY - 20 * MINUTE, "last_active": MONDAY - 20 * MINUTE}
RESTS = {"utilization": 0, "recent_peak": 0, **QUIET}
SPINS = {"utilization": 100, "recent_floor": 99, "recent_peak": 100, "recent_watts": 80}
IDLE_FOR_HOURS = {"utilization": 0, "peak": 0, "mean": 0, "coverage": 1, "quiet_since": MONDAY - 3 * HOUR}
CRASHING = {
    "containerStatuses": [{"name": "main", "restartCount": 7, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]
}
ABOUT_WHAT_RUNS = ("me", "home", "busy", "idle", "job train", "why train")


def member(name, on=None, gpus=1, of="train", kind="Job", waited=HOUR, **more):
    meta = {"creationTimestamp": stamp(MONDAY - waited)}
    meta |= {"ownerReferences": [{"kind": kind, "name": of, "uid": of}]} if of else {}
    return pod(f"a/{name}", on, gpus, user="otter", meta=meta, **more)


def pair(first, second, kind="Job", **more):
    """Two members, and what their GPUs do."""
    members = [member("train-a", "a", kind=kind), member("train-b", "b", kind=kind, **more)]
    cluster = Upstream([node("a", 1), node("b", 1), *members])
    cluster.devices = [Device(("a",), **first), Device(("b",), **second)]
    return cluster


def on_slurm(nodes, jobs):
    cluster = Upstream()
    cluster.slurm = {"nodes": nodes, "jobs": jobs}
    return cluster


def told(slack):
    return " ".join(message["text"] for message in slack.direct("U1"))


async def said(bot, words):
    return " ".join((await bot.ask(words)).split())


async def json_of(bot, words):
    return (await bot.reply(words)).json()


@pytest.mark.parametrize(
    ("second", "evidence", "stalled"),
    [
        (RESTS, "train-b on b has been at 0%", ["train-b"]),
        (SPINS, "all its GPUs have been pinned at 100% while drawing 80 W", ["train-a", "train-b"]),
    ],
)
async def test_a_stall_shows_wherever_its_job_does(slack, timeline, second, evidence, stalled):
    bot, _ = await timeline(config=OTTER, upstream=pair(SPINS, second))
    assert evidence in told(slack)
    for words in (*ABOUT_WHAT_RUNS, "node b"):
        answer = await said(bot, words)
        assert "stalled" in answer and (evidence in answer or words in ("busy", "node b")), words
    assert "✅" not in await said(bot, "idle")
    for words in ("me", "busy"):
        assert [it["name"] for it in (await json_of(bot, words))["holders"] if it["status"] == "stalled"] == stalled
    assert [it["name"] for it in (await json_of(bot, "job train"))["members"] if it["activity"] == "stalled"] == stalled


async def test_replicas_wait_for_nobody_so_none_is_stalled(slack, timeline):
    bot, _ = await timeline(config=OTTER, upstream=pair(SPINS, RESTS, kind="StatefulSet"))
    assert not told(slack)
    for words in ABOUT_WHAT_RUNS:
        assert "stalled" not in await said(bot, words), words


async def test_one_task_of_an_array_stalls_by_itself(slack, timeline):
    def task(number, on):
        return slurm_records.job(number, on, 4, start_time=MONDAY - 9 * HOUR, array_job_id=7, array_task_id=number)

    cluster = on_slurm([slurm_records.node("g", 4), slurm_records.node("h", 4)], [task(1, "g"), task(2, "h")])
    cluster.devices = [Device(("g",), f"g{n}", str(n), **SPINS) for n in range(4)]
    cluster.devices += [Device(("h",), f"h{n}", str(n), **SPINS | {"recent_watts": 380}) for n in range(4)]
    bot, _ = await timeline(config=SLURM, upstream=cluster)
    assert "looks stalled" in told(slack) and "looks stalled" in await said(bot, "me")
    members = (await json_of(bot, "job 7"))["members"]
    assert {it["name"]: it["activity"] for it in members} == {"7_1": "stalled", "7_2": "busy"}


async def test_a_crashing_member_shows_wherever_its_job_does(slack, timeline):
    bot, _ = await timeline(config=OTTER, upstream=pair(SPINS, RESTS, status=CRASHING))
    assert "stalled" not in told(slack)
    for words in ABOUT_WHAT_RUNS:
        answer = await said(bot, words)
        assert "crashing again and again" in answer and "stalled" not in answer, words
        assert "but train-b on b is crashing" in answer or words == "busy", words


async def test_gpus_that_idle_lists_are_idle_in_job_and_me_though_no_label_says_whose_they_are(timeline):
    cluster = Upstream([node("n", 2), member("train", "n", of=None), pod("b/other", "n")])
    cluster.devices = [Device(("n",), f"GPU-{n}", str(n), **IDLE_FOR_HOURS) for n in range(2)]
    bot, _ = await timeline(config=OTTER, upstream=cluster)
    assert [it["name"] for it in (await json_of(bot, "idle user=otter"))["idle"]] == ["train"]
    assert [it["activity"] for it in (await json_of(bot, "job train"))["members"]] == ["idle"]
    assert "a/train on n: idle for 3 h" in await said(bot, "me")


FULL = [node("n"), pod("b/big", "n", 8)]
GATED = {"schedulingGates": [{"name": "approval"}]}
A_CLAIM = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
RIVAL = [member("rival-0", "m", 8, of="rival"), member("rival-1", None, 8, of="rival")]
HALF = [member("train-0", "n", 8), member("train-1", None, 8)]
OF_A_SET = {"labels": {"jobset.sigs.k8s.io/jobset-name": "train"}}
A_FULL_NODE = [slurm_records.node("g", 4)]
RUNS = slurm_records.job(1, "g", 4, user_name="tern")
TOO_LARGE = "it asks for more GPUs than any node has"


def slurm_job(gpus, **more):
    return on_slurm(
        A_FULL_NODE, [RUNS, pending(2, f"gres/gpu:{gpus}", name="train", submit_time=MONDAY - HOUR, **more)]
    )


WAITS = {
    "for room": (Upstream([*FULL, member("train-0")]), "waiting", "no node has enough free GPUs"),
    "at a gate": (Upstream([*FULL, member("train-0", **GATED)]), "waiting", "approval"),
    "for what we can't judge": (
        Upstream([node("n"), member("train-0", **A_CLAIM)]),
        "waiting",
        "hasn't found it a node",
    ),
    "in a deadlock": (Upstream([node("n"), node("m"), *HALF, *RIVAL]), "half-started", "deadlock with a/rival"),
    "for its launcher": (
        Upstream(
            [
                node("n"),
                pod("a/train-0", "n", 8, user="otter", meta=OF_A_SET),
                pod("a/train-launcher", None, 0, meta=OF_A_SET, **GATED),
            ]
        ),
        "half-started",
        "approval",
    ),
    "too large": (Upstream([*FULL, member("train-0", None, 9)]), "waiting", TOO_LARGE),
    "too large, at a gate": (Upstream([*FULL, member("train-0", None, 9, **GATED)]), "waiting", TOO_LARGE),
    "on Slurm": (slurm_job(4), "waiting", "next in line"),
    "too large, on Slurm": (slurm_job(9, state_reason="Priority"), "waiting", TOO_LARGE),
    "too large, and held": (slurm_job(9, state_reason="JobHeldUser"), "waiting", TOO_LARGE),
}


@pytest.mark.parametrize("case", WAITS)
async def test_a_waiting_job_has_one_state_and_one_reason(slack, timeline, case):
    cluster, state, reason = WAITS[case]
    bot, _ = await timeline(config=SLURM if cluster.slurm else OTTER, upstream=cluster)
    never = reason == TOO_LARGE
    in_full = "no node has more than" if never else reason
    assert (f"can never start as it is: {in_full}" in told(slack)) == never

    for words in ("queue", "me", "home", "job train", "why train"):
        answer = await said(bot, words)
        assert (in_full if "train" in words else reason) in answer, words
        assert ("can never" in answer) == never, words
    for words in ("queue", "job train", "why train"):
        assert [it["state"] for it in (await json_of(bot, words))["jobs"] if it["name"] == "train"] == [state], words
    for words in ("queue", "me", "job train", "why train"):
        rows = [it for it in (await json_of(bot, words))["waiting"] if it["name"].startswith("train")]
        assert all(reason in it["explanation"] for it in rows) and (rows or case == "for its launcher"), words
    waiting = len((await json_of(bot, "queue"))["jobs"])
    assert f"{waiting} job" in (await bot.reply("queue")).document.headline


@pytest.mark.slow
async def test_a_queue_too_varied_to_check_says_so_and_ones_own_jobs_are_still_checked(timeline):
    nodes = [node(f"n{number}", 4) for number in range(101)]
    others = [
        pod(f"b/other-{n}", None, 5, cpu=1 + n, meta={"creationTimestamp": stamp(MONDAY - 9 * HOUR)}) for n in range(99)
    ]
    bot, _ = await timeline([*nodes, *others, member("train", None, 6, of=None)], OTTER)
    assert "For 1 job this is only the scheduler's reason" in await said(bot, "queue")
    for words in ("me", "queue user=otter", "why train"):
        assert [it["explanation"] for it in (await json_of(bot, words))["waiting"]] == [TOO_LARGE], words
        assert "only the scheduler's reason" not in await said(bot, words)


OF_HIGH_PRIORITY = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]}


@pytest.mark.parametrize(
    ("waiting", "scope", "used", "counted"),
    [
        ([member("one", None, 4)], {}, 12, 4),
        ([member("one", None, 4), member("two", None, 2, **GATED)], {}, 14, 6),
        ([pod("b/elsewhere", None, 4)], {}, 8, 0),
        ([member("slice", None, {"nvidia.com/mig-1g.10gb": 1})], {}, 8, 0),
        ([member("one", None, 4)], {"scopeSelector": OF_HIGH_PRIORITY}, 8, 0),
        ([member("one", None, 4, priorityClassName="high")], {"scopeSelector": OF_HIGH_PRIORITY}, 12, 4),
    ],
)
async def test_a_quota_s_use_is_what_top_shows_and_the_pods_that_it_says_wait(timeline, waiting, scope, used, counted):
    limit = quota("a", {f"requests.{GPU}": 40}, {f"requests.{GPU}": used}, **scope)
    bot, _ = await timeline(
        [node("n"), member("runs", "n", 8, of=None, priorityClassName="high"), limit, *waiting], OTTER
    )
    (held,) = (await json_of(bot, "top"))["groups"]
    assert held["gpus"] + counted == (await json_of(bot, "quota"))["quotas"][0]["used"]
    for words in ("quota", "quota a", "me"):
        answer = await said(bot, words)
        assert ("Pods that wait count as used" in answer) == (f"{counted} under a/gpus" in answer) == bool(counted)


async def test_demand_counts_or_names_every_job_in_the_queue(timeline):
    def waits(number, gpus, hours, **more):
        return pending(number, f"gres/gpu:{gpus}", submit_time=wrapped(MONDAY - hours * HOUR), **more)

    sweep = waits(5, 1, 4, array_job_id=5, array_task_string="1-3")
    jobs = [RUNS, waits(2, 9, 9), waits(3, 1, 8, state_reason="Dependency"), waits(4, 2, 2), sweep]
    bot, cluster = await timeline(config=SLURM, upstream=on_slurm(A_FULL_NODE, jobs))
    cluster.slurm = cluster.slurm | {"jobs": [*jobs, waits(6, 4, 1)]}  # which the history has yet to see
    bot.restart()
    assert [it["id"] for it in (await json_of(bot, "queue"))["jobs"]] == ["2", "3", "5", "4", "6"]
    answer = await said(bot, "demand -v")
    assert "no node could ever take such a job: lab/job-2 (9 h" in answer
    assert "waiting for another job: lab/job-3 (8 h" in answer
    (model,) = (await json_of(bot, "demand"))["models"]
    assert model["jobs"] == 4  # with the one that runs
    assert model["gpu_hours_waited"]["hardware"] == pytest.approx(1 * 4 + 2 * 2 + 4 * 1, abs=0.3)


async def test_a_job_that_has_ended_has_the_ending_of_the_member_that_brought_it_down(timeline):
    def stopped(name, reason, code, at):
        state = {"terminated": {"reason": reason, "exitCode": code, "finishedAt": stamp(MONDAY - at)}}
        return member(name, "n", phase="Failed", status={"containerStatuses": [{"name": "main", "state": state}]})

    bot, _ = await timeline([node("n"), stopped("train-0", "Error", 1, 60), stopped("train-1", "OOMKilled", 137, 70)])
    reply = await bot.reply("job train")
    (cluster,) = reply.cached.context.clusters
    assert {cluster.work.status_of(part).job.ending.how for part in cluster.snapshot.ended} == {"OUT_OF_MEMORY"}
    assert reply.json()["ended"]["state"] == "OUT_OF_MEMORY"


def test_statuses_go_with_their_snapshot_without_a_garbage_collection():
    cluster = snapshot([node("n"), node("m"), *HALF, *RIVAL], MONDAY)
    work = Work(Activity(cluster, None, Kubernetes(name="prod"), Idle()))
    gc.disable()
    try:
        assert [why.reason.rivals for _, why in work.queue(work.waiting_jobs.values())] == [("a/train",), ("a/rival",)]
        kept = weakref.ref(cluster)
        del cluster, work
        assert kept() is None
    finally:
        gc.enable()
