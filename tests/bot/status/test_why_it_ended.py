"""One cause for each ending, and a fault only where it was the job's own, at its own time."""

from dataclasses import replace

import msgspec
import pytest

from bot.model import Device, Role, Shape
from bot.model.amounts import Amounts
from bot.model.efficiency import Efficiency, Xid
from bot.model.endings import Ending
from bot.model.job_runs import JobRun, Seat
from bot.model.units import GIB, HOUR, MINUTE
from bot.questions.parsing.grammar import parse
from bot.status import diagnose
from bot.wording.endings import cause_text
from tests.support import slurm_records
from tests.support.bots import MONDAY, Upstream
from tests.support.objects import node, pod, snapshot, stamp

UP, DOWN, OTHER = node("wrk-1"), node("wrk-1", ready="Unknown"), node("wrk-2")
TRAIN, NEIGHBOUR = pod("a/train", "wrk-1", user="ann"), pod("b/other", "wrk-1")
SLURM = '[[clusters]]\nname = "hpc"\nkind = "slurm"'
SECRET = "token=hunter2"


def exited(running, at, code=1, reason="Error", message=""):
    state = {"terminated": {"reason": reason, "exitCode": code, "finishedAt": stamp(at), "message": message}}
    status = {"phase": "Failed", "containerStatuses": [{"name": "main", "state": state}]}
    return running | {"status": running["status"] | status}


def worker(number, on, created=MONDAY - HOUR):
    labels = {"training.kubeflow.org/job-name": "llm", "training.kubeflow.org/replica-type": "worker"}
    owner = {"kind": "PyTorchJob", "name": "llm", "controller": True}
    meta = {"labels": labels, "ownerReferences": [owner], "creationTimestamp": stamp(created)}
    return pod(f"a/llm-worker-{number}", on, 2, meta=meta)


def gpus(*faulty, holders=(("a", "train"), ("b", "other")), xid=48):
    return [
        Device(
            ("wrk-1",),
            index=str(index),
            workloads=holders[index : index + 1],
            utilization=90,
            new_xids=(xid,) if index in faulty else (),
        )
        for index in range(8)
    ]


async def measured(timeline, *items):
    cluster = Upstream([UP, OTHER, *items])
    cluster.devices = gpus()
    bot, _ = await timeline(upstream=cluster)
    await bot.run(2 * MINUTE)
    return bot, cluster


async def ended(bot, name="train"):
    row = (await bot.reply(f"job {name}")).json()["ended"]
    assert row == (await bot.reply(f"why {name}")).json()["ended"]
    return row


async def verdict(bot, name="train"):
    row = await ended(bot, name)
    return row["cause"]["code"], row["whose"], row["cause"]["sure"]


ITS_OWN, A_GPU_S, PERHAPS_A_GPU_S = (
    ("exit", "job", True),
    ("gpu_fault", "cluster", True),
    ("gpu_fault", "unknown", False),
)


@pytest.mark.parametrize(
    ("gpu", "xid", "after", "expected"),
    [
        (0, 48, -MINUTE, A_GPU_S),
        (0, 48, MINUTE, A_GPU_S),
        (0, 48, -25 * MINUTE, PERHAPS_A_GPU_S),
        (0, 48, -50 * MINUTE, ITS_OWN),
        (0, 48, 8 * MINUTE, ITS_OWN),
        (0, 48, HOUR, ITS_OWN),
        (0, 31, -MINUTE, ITS_OWN),  # which an application causes
        (1, 48, -MINUTE, ITS_OWN),
        (5, 48, MINUTE, ITS_OWN),
    ],
)
async def test_a_gpu_fault_is_a_cause_only_on_its_own_gpu_at_its_own_time(timeline, gpu, xid, after, expected):
    bot, cluster = await measured(timeline, TRAIN, NEIGHBOUR)
    if after < 0:
        cluster.devices = gpus(gpu, xid=xid)
        await bot.run(-after, every=-after / 3)
    cluster.put(exited(TRAIN, bot.now))
    if after > 0:
        cluster.devices = gpus(holders=())
        await bot.run(after, every=after / 3)
        cluster.devices = gpus(gpu, holders=(), xid=xid)
    await bot.run(MINUTE)
    assert await verdict(bot) == expected

    cluster.remove("train")
    cluster.devices = gpus(holders=())
    await bot.run(2 * HOUR, every=20 * MINUTE)
    bot.restart()
    assert await verdict(bot) == expected
    assert ("may have" in await bot.ask("job train")) == (expected == PERHAPS_A_GPU_S)


async def test_a_neighbour_s_fault_doesn_t_lend_its_time_to_a_later_one(timeline):
    bot, cluster = await measured(timeline, TRAIN, NEIGHBOUR)
    cluster.devices = gpus(1)
    cluster.put(exited(TRAIN, bot.now))
    await bot.run(30 * MINUTE, every=5 * MINUTE)
    cluster.devices = gpus(0, 1)
    await bot.run(5 * MINUTE, every=MINUTE)
    assert await verdict(bot) == ITS_OWN


async def test_running_out_of_memory_is_no_gpu_s_fault(timeline):
    bot, cluster = await measured(timeline, TRAIN)
    cluster.devices = gpus(0)
    cluster.put(exited(TRAIN, bot.now, 137, "OOMKilled"))
    await bot.run(MINUTE)
    assert await verdict(bot) == ("out_of_memory", "job", True)


@pytest.mark.parametrize(("failed", "code"), [("wrk-1", "node_failed"), ("wrk-3", "exit")])
async def test_a_node_that_was_down_too_briefly_for_an_incident_is_still_the_cause(timeline, failed, code):
    workers = [worker(0, "wrk-2"), worker(1, "wrk-1")]
    bot, cluster = await timeline([UP, OTHER, node("wrk-3"), *workers])
    cluster.put(node(failed, ready="Unknown"))
    await bot.run(30)
    cluster.put(node(failed), exited(workers[0], bot.now - 5), exited(workers[1], bot.now, 255))
    await bot.run(MINUTE)
    assert not any(incident.confirmed for incident in bot.store.incidents.values())
    for each in workers:
        cluster.remove(each["metadata"]["name"])
    await bot.run(3 * HOUR, every=HOUR)
    bot.restart()
    row = await ended(bot, "llm")
    first = ("llm-worker-1", "wrk-1") if code == "node_failed" else ("llm-worker-0", "wrk-2")
    assert (row["cause"]["code"], row["member"], row["node"]) == (code, *first)
    assert await ended(bot, "llm-worker-0") == row


async def test_a_node_that_fails_later_is_no_cause(timeline):
    bot, cluster = await timeline([UP, TRAIN])
    cluster.put(exited(TRAIN, bot.now))
    await bot.run(8 * MINUTE, every=MINUTE)
    cluster.put(node("wrk-1", ready="Unknown", since=bot.now))
    await bot.run(5 * MINUTE, every=MINUTE)
    assert await verdict(bot) == ITS_OWN


async def test_a_node_that_was_mended_before_it_started_is_no_cause(timeline):
    bot, cluster = await timeline([DOWN])
    await bot.run(5 * MINUTE, every=MINUTE)
    train = pod("a/train", "wrk-1", status={"startTime": stamp(bot.now - 5)})
    cluster.put(UP, train)
    await bot.run(MINUTE)
    cluster.put(exited(train, bot.now))
    await bot.run(MINUTE)
    assert await verdict(bot) == ITS_OWN


async def test_the_member_that_stopped_first_is_the_cause_however_long_the_rest_waited(timeline):
    echoes = [exited(worker(number, "wrk-1"), MONDAY - 60) for number in (0, 1, 3)]
    first = exited(worker(2, "wrk-2"), MONDAY - 11 * MINUTE, 139)
    earlier_try = exited(worker(9, "wrk-2", MONDAY - 3 * HOUR), MONDAY - 2 * HOUR, 137, "OOMKilled")
    bot, _ = await timeline([UP, OTHER, *echoes, first, earlier_try])
    for name in ("llm", "llm-worker-0"):
        row = await ended(bot, name)
        assert (row["member"], row["node"], row["exit_code"], row["signal"]) == ("llm-worker-2", "wrk-2", 139, 11)
    said = await bot.ask("job llm")
    assert "a/llm crashed with a segmentation fault (SIGSEGV, exit code 139)" in said
    assert "llm-worker-2 stopped first, and the other 3 followed." in said
    assert await verdict(bot, "llm-worker-9") == ("out_of_memory", "job", True)


async def test_the_history_keeps_what_it_asked_for_and_where_it_last_sat_in_little_room(timeline):
    bot, cluster = await timeline([UP, OTHER, worker(0, "wrk-1"), worker(1, "wrk-1")])
    cluster.put(worker(1, "wrk-2"))
    await bot.run(MINUTE)
    cluster.put(exited(worker(1, "wrk-2"), bot.now))
    await bot.run(MINUTE)
    cluster.put(exited(worker(0, "wrk-1"), bot.now))
    await bot.run(MINUTE)
    bot.restart()
    (run,) = bot.store.records().ended_called("prod", "llm")
    assert run.seats == (Seat("llm-worker-0", "wrk-1", 2), Seat("llm-worker-1", "wrk-2", 2))
    assert run.asked == Role(Shape(2, model="h100", amounts=Amounts(cpu=1000, memory=GIB)), 2)
    assert run.asked.shape.amounts["pods"] == 0 and len(msgspec.json.encode(run)) < 600


async def test_a_job_that_came_and_went_between_two_readings_is_kept_once(timeline):
    bot, cluster = await timeline([UP])
    quick = pod("a/train", "wrk-1", meta={"creationTimestamp": stamp(bot.now - 5)})
    cluster.put(exited(quick, bot.now - 2, 3))
    await bot.run(20 * MINUTE, every=MINUTE)
    cluster.remove("train")
    await bot.run(MINUTE)
    assert len(bot.store.records().ended_called("prod", "train")) == 1 and (await ended(bot))["exit_code"] == 3


async def test_of_two_slurm_jobs_of_one_name_on_one_node_only_the_one_on_that_gpu_is_its_victim(timeline):
    def devices(*faulty, jobs=("1", "2")):
        return [
            Device(("g1",), index=str(n), job_ids=jobs[n : n + 1], utilization=90, new_xids=(79,) * (n in faulty))
            for n in (0, 1)
        ]

    cluster = Upstream()
    alike = {"name": "run", "submit_time": MONDAY - HOUR, "start_time": MONDAY - HOUR}
    jobs = [slurm_records.job(n, "g1", 1, **alike) for n in (1, 2)]
    cluster.slurm, cluster.devices = {"nodes": [slurm_records.node("g1", 2, ["MIXED"])], "jobs": jobs}, devices()
    bot, _ = await timeline(config=SLURM, upstream=cluster)
    await bot.run(2 * MINUTE)
    failed = {"job_state": ["FAILED"], "exit_code": 256, "end_time": int(bot.now), "tres_per_node": "gres/gpu:1"}
    cluster.slurm["jobs"] = [slurm_records.job(n, "g1", 1, **alike, **failed) for n in (1, 2)]
    cluster.devices = devices(1, jobs=())
    await bot.run(2 * MINUTE)
    assert [await verdict(bot, name) for name in "12"] == [ITS_OWN, A_GPU_S]


def crashing(message=""):
    last = {"terminated": {"reason": "Error", "exitCode": 139, "finishedAt": stamp(MONDAY), "message": message}}
    state = {"name": "main", "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": last, "restartCount": 5}
    return pod("a/train", "wrk-1", user="ann", status={"containerStatuses": [state]})


@pytest.mark.parametrize(("gpu", "said"), [(0, "may have been stopped by a GPU fault"), (1, "crashed with a segm")])
async def test_a_crash_loop_gets_the_same_diagnosis(timeline, gpu, said):
    bot, cluster = await measured(timeline, crashing(), NEIGHBOUR)
    await bot.run(HOUR, every=20 * MINUTE)
    cluster.devices = gpus(gpu)
    await bot.run(2 * MINUTE)
    for verb in ("why", "job"):
        assert f"The last time, it {said}" in await bot.ask(f"{verb} train")
        assert (await bot.reply(f"{verb} train")).json()["last_crash"]["signal"] == 11


@pytest.mark.parametrize("in_a_loop", [False, True])
async def test_only_its_verified_owner_reads_its_last_words_and_only_in_private(slack, timeline, in_a_loop):
    bot, cluster = await timeline([UP, TRAIN], config='[people]\nann = "U1"\nbob = "U2"')
    await bot.ask("watch job train", "U2")
    cluster.put(crashing(SECRET) if in_a_loop else exited(TRAIN, bot.now, message=SECRET))
    await bot.run(5 * MINUTE)
    await bot.ask("iam ann", "U3")

    async def is_shown(asker):
        reply = await bot.dispatcher.ask(parse("why train"), asker)
        assert SECRET not in str(reply.json())
        return SECRET in str(reply.document.in_detail())

    owner = await bot.people.asker("U1", "C1")
    assert await is_shown(owner) and await is_shown(replace(owner, users=(), sees_last_words="any"))
    assert not await is_shown(await bot.people.asker("U1", "C1", public=True))
    assert not await is_shown(await bot.people.asker("U2", "C1"))
    assert not await is_shown(await bot.people.asker("U3", "C1"))
    assert SECRET not in str([slack.direct(member) for member in ("U1", "U2")])
    assert SECRET not in str([*bot.store.records().job_runs("prod", 0, 10, list), *bot.store.alerts.values()])


@pytest.mark.parametrize(
    ("ending", "used", "whose", "text"),
    [
        (Ending("FAILED", 9, 1), Efficiency(gpu_memory_peak_mib=81_000), "job", "may have run out of GPU memory"),
        (Ending("FAILED", 9, 1), Efficiency(gpu_memory_peak_mib=73_000), "job", "failed with exit code 1"),
        (Ending("FAILED", 9, 2), Efficiency(gpu_memory_peak_mib=81_000), "job", "failed with exit code 2"),
        (Ending("COMPLETED", 9, 0), Efficiency(gpu_memory_peak_mib=81_000), "job", "finished"),
        (Ending("FAILED", 9, signal=9), Efficiency(memory_peak_mib=1020), "job", "may have run out of memory"),
        (Ending("FAILED", 9, 137), Efficiency(), "job", "was killed (SIGKILL, exit code 137)"),
        (Ending("FAILED", 9, signal=6), Efficiency(), "job", "aborted (SIGABRT)"),
        (Ending("FAILED", 9, 255), Efficiency(), "job", "failed with exit code 255"),
        (Ending("CANCELLED", 9, by="ann"), Efficiency(), "job", "was cancelled by ann"),
        (Ending("CANCELLED", 9, by="root"), Efficiency(), "cluster", "was cancelled by root"),
        (Ending("CANCELLED", 9), Efficiency(), "unknown", "was cancelled"),
        (Ending("PREEMPTED", 9, by="b/urgent"), Efficiency(), "cluster", "was preempted by b/urgent"),
        (Ending("EVICTED", 9, message="The node was low on resource: memory."), Efficiency(), "cluster", "was evicted"),
        (
            Ending("EVICTED", 9, message='Usage of EmptyDir volume "x" exceeds the limit'),
            Efficiency(),
            "job",
            "was evicted",
        ),
        (Ending("GONE", 9), Efficiency(), "unknown", "ended, or was removed"),
    ],
)
def test_each_ending_has_one_cause_and_an_owner(ending, used, whose, text):
    asked = Role(Shape(amounts=Amounts(memory=GIB)))
    run = JobRun("a/train", 0, 1, 1, 9, user="ann", asked=asked, seats=(Seat("train", "wrk-1", 1),), ending=ending)
    diagnosis = diagnose(run, used, {it.name: it for it in snapshot([UP]).nodes})
    assert (diagnosis.whose, cause_text(diagnosis), diagnosis.is_sure) == (whose, text, "may have" not in text)


@pytest.mark.parametrize(
    ("ending", "code"), [(Ending("FAILED", 9, 1), "gpu_fault"), (Ending("PREEMPTED", 9), "preempted")]
)
def test_an_xid_explains_only_an_ending_that_has_no_other_cause(ending, code):
    """It may have been measured before its cause showed."""
    run = JobRun("a/train", 0, 1, 1, 9, ending=ending)
    assert diagnose(run, Efficiency(xids=(Xid(code=48, node="wrk-1", gpu="0"),)), {}).code == code
