"""A job has ended, or started, only when it was seen to; and only a fault is a failure."""

import pytest

from bot.model.units import HOUR, MINUTE
from tests.support import slurm_records
from tests.support.bots import MONDAY, Upstream
from tests.support.objects import container, item, node, pod

UP, DOWN, OTHER = node("wrk-1"), node("wrk-1", ready="Unknown"), node("wrk-2", 16)
TRAIN, BYSTANDER = pod("a/train", "wrk-1", 8), pod("b/other", "wrk-2")
LONG_LIST = f"g[1,{','.join(map(str, range(3, 99, 2)))}]"
SLURM = '[[clusters]]\nname = "hpc"\nkind = "slurm"'


def of_a_job(name, on):
    return pod(f"a/{name}", on, 8, meta={"ownerReferences": [{"kind": "Job", "name": "train", "controller": True}]})


async def jobs_lost(bot):
    return [row["jobs_lost"] for row in (await bot.reply("incidents")).json()["incidents"]]


@pytest.mark.parametrize(("phase", "lost"), [("Running", []), ("Succeeded", []), ("Failed", ["a/train"])])
async def test_a_job_is_lost_only_if_it_ends_badly_with_its_node(timeline, phase, lost):
    bot, cluster = await timeline([UP, TRAIN])
    cluster.put(DOWN)
    await bot.run(5 * MINUTE)
    assert await jobs_lost(bot) == [[]] and "job lost" not in await bot.ask("incidents")
    cluster.put(UP, pod("a/train", "wrk-1", 8, phase=phase))
    await bot.run(10 * MINUTE)
    assert await jobs_lost(bot) == [lost]


@pytest.mark.slow
async def test_a_job_that_is_removed_long_after_the_repair_was_not_lost(timeline):
    bot, cluster = await timeline([UP, OTHER, BYSTANDER, TRAIN])
    for state in (DOWN, UP):
        cluster.put(state)
        await bot.run(HOUR, every=60)
    cluster.remove("train")
    await bot.run(MINUTE)
    assert await jobs_lost(bot) == [[]]


async def test_a_job_is_lost_when_its_pod_goes_and_not_once_its_controller_brings_it_back(timeline):
    bot, cluster = await timeline([UP, OTHER, BYSTANDER, of_a_job("train-1", "wrk-1")])
    cluster.put(DOWN)
    await bot.run(5 * MINUTE)
    cluster.remove("train-1")
    await bot.run(MINUTE)
    assert "1 job lost" in await bot.ask("incidents") and await jobs_lost(bot) == [["a/train"]]
    cluster.put(of_a_job("train-2", "wrk-2"))
    await bot.run(MINUTE)
    assert await jobs_lost(bot) == [[]]


@pytest.mark.parametrize(("requeued", "nodes", "lost"), [(False, "g1", 1), (False, LONG_LIST, 1), (True, "", 0)])
async def test_on_slurm_neither_a_requeued_job_nor_a_namesake_is_lost(timeline, requeued, nodes, lost):
    cluster = Upstream()
    jobs = [slurm_records.job(n, f"g{n}", 2, name="run", submit_time=MONDAY - HOUR) for n in (1, 2)]
    cluster.slurm = {"nodes": [slurm_records.node(name, 2, ["MIXED"]) for name in ("g1", "g2")], "jobs": jobs}
    bot, _ = await timeline(config=SLURM, upstream=cluster)
    ended = {"name": "run", "end_time": MONDAY + 30, "tres_per_node": "gres/gpu:2", "submit_time": MONDAY - HOUR}
    first = slurm_records.job(1, nodes, 2, job_state=["NODE_FAIL"], **ended)
    cluster.slurm["nodes"] = [slurm_records.node("g1", 0, ["DOWN"]), slurm_records.node("g2", 0, ["IDLE"])]
    cluster.slurm["jobs"] = [
        slurm_records.pending(1, "gres/gpu:2", name="run") if requeued else first,
        slurm_records.job(2, "g2", 2, job_state=["FAILED"], **ended),
    ]
    await bot.run(5 * MINUTE)
    assert [len(jobs) for jobs in await jobs_lost(bot)] == [lost]


async def test_a_job_has_not_ended_while_its_launcher_waits_for_new_workers(slack, timeline):
    def member(role, gpus):
        labels = {"training.kubeflow.org/job-name": "train", "training.kubeflow.org/replica-type": role}
        owner = {"kind": "PyTorchJob", "name": "train", "controller": True}
        return pod(f"a/train-{role}", "wrk-1", gpus, meta={"labels": labels, "ownerReferences": [owner]})

    bot, cluster = await timeline([UP, OTHER, BYSTANDER, member("master", 0), member("worker", 8)])
    await bot.ask("watch job train")
    cluster.remove("train-worker")
    await bot.run(3 * MINUTE)
    assert not slack.direct("U1") and not bot.store.records().ended_called("prod", "train")
    cluster.remove("train-master")
    await bot.run(MINUTE)
    assert "a/train ended, or was removed" in slack.direct("U1")[0]["text"]


async def test_a_job_has_not_ended_between_two_tries(slack, timeline):
    def batch_job(**status):
        return item("Job", "train", "a", spec={"template": {"spec": {"containers": [container(8)]}}}, status=status)

    first_try = of_a_job("train-1", "wrk-1")
    bot, cluster = await timeline([UP, batch_job(active=1), first_try])
    await bot.ask("watch job train")
    cluster.put(batch_job(failed=1), first_try | {"status": {"phase": "Failed"}})
    await bot.run(3 * MINUTE)
    assert not slack.direct("U1") and not bot.store.records().ended_called("prod", "train")
    cluster.put(batch_job(failed=1, conditions=[{"type": "Failed", "status": "True"}]))
    await bot.run(MINUTE)
    assert "a/train failed" in slack.direct("U1")[0]["text"]


async def test_a_job_has_not_ended_because_its_pod_became_unreadable(timeline):
    bot, cluster = await timeline([UP, TRAIN])
    cluster.put(pod("a/train", "wrk-1", 8, containers=[]))
    await bot.run(MINUTE)
    assert not bot.store.records().ended_called("prod", "train")


@pytest.mark.parametrize(
    ("phase", "promise", "messages"), [("Running", "ends", 0), ("Unknown", "ends", 0), ("Pending", "starts", 1)]
)
async def test_mending_a_node_starts_only_a_job_that_had_not_run(slack, timeline, phase, promise, messages):
    bot, cluster = await timeline([DOWN, pod("a/train", "wrk-1", 8, phase=phase)])
    (button,) = (await bot.reply("job train")).document.actions
    assert button.label.endswith(promise) and f"a/train {promise}" in await bot.ask(button.command)
    cluster.put(UP, TRAIN)
    await bot.run(5 * MINUTE)
    assert len(slack.direct("U1")) == messages


@pytest.mark.slow
async def test_neither_a_drain_nor_a_reboot_in_it_is_an_offence(timeline):
    bot, cluster = await timeline([UP, OTHER])
    drained, rebooting = node("wrk-1", cordoned=True), node("wrk-1", cordoned=True, ready="False")
    for states in [[drained], [rebooting, node("wrk-2", ready="False")], [drained], [UP, OTHER]] * 3:
        cluster.put(*states)
        await bot.run(30 * MINUTE, every=120)
    assert (await bot.reply("incidents")).json()["repeat_offenders"] == [{"node": "wrk-2", "times": 3}]
    assert "Shaky: wrk-2 failed 3 times this week." in await bot.ask("health")
    assert "most: wrk-2 (3 times)." in await bot.ask("report")


async def test_a_sliced_node_s_outage_costs_its_cards(timeline):
    labels = {"nvidia.com/gpu.product": "NVIDIA-A100-SXM4-80GB", "nvidia.com/gpu.count": "2"}
    bot, cluster = await timeline([node("mig", {"nvidia.com/mig-1g.10gb": 14}, labels)])
    cluster.put(node("mig", {"nvidia.com/mig-1g.10gb": 14}, labels, ready="Unknown"))
    await bot.run(HOUR, every=60)
    assert [row["gpu_hours"] for row in (await bot.reply("incidents")).json()["incidents"]] == [2]
