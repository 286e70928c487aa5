"""What a job is told to ask for next time. Each command is typed back, and must be allowed."""

import pytest
from msgspec.structs import replace

from bot.model import Role, Shape
from bot.model.amounts import Amounts
from bot.model.efficiency import Efficiency
from bot.model.endings import Ending
from bot.model.job_runs import JobRun, Seat
from bot.model.units import GIB, HOUR
from bot.questions.resubmitting import Resubmission
from bot.status import Diagnosis, diagnose
from bot.store import Store
from bot.what_if import is_wasteful
from bot.wording.efficiency import efficiency_facts, efficiency_lines
from tests.support import slurm_records
from tests.support.bots import MONDAY, Timeline, Upstream, load_config
from tests.support.objects import A100, GPU, H100, node, pod, quota
from tests.support.slurm_records import wrapped

NOTHING = Efficiency()
ONE_OF_FOUR = Efficiency(24, 0.22, 3, 11 * 1024)
SLICED = node("m", {"nvidia.com/mig-1g.10gb": 4, "nvidia.com/mig-3g.40gb": 1}, H100)


def ran(how="COMPLETED", gpus=4, gib=64, hours=6, limit=None, on=("a",), **more):
    """With no `how`, it still runs."""
    return JobRun(
        id="lab/train",
        submitted=MONDAY - hours * HOUR,
        gpus=gpus * len(on),
        started=MONDAY - hours * HOUR,
        ended=MONDAY if how else None,
        limit=limit and limit * HOUR,
        team="lab",
        asked=Role(Shape(gpus, amounts=Amounts(memory=gib * GIB)), len(on)),
        seats=tuple(Seat("", name, gpus) for name in on),
        ending=Ending(how, MONDAY, node=on[0]) if how else None,
        **more,
    )


def on_slurm(*nodes, jobs=(), **hours_allowed):
    upstream = Upstream()
    partitions = [
        {"name": name, "state": "UP", "maximums": {"time": wrapped(hours * 60)}}
        for name, hours in hours_allowed.items()
    ]
    upstream.slurm = {"nodes": list(nodes), "jobs": list(jobs), "partitions": partitions}
    return upstream


@pytest.fixture
def advised(slack, tmp_path):
    """The commands, the line that is shown, and the buttons' commands."""

    async def advise(cluster, run, efficiency=NOTHING, diagnosis=None):
        upstream = cluster if isinstance(cluster, Upstream) else Upstream(cluster)
        config = load_config(tmp_path, '[[clusters]]\nname = "hpc"\nkind = "slurm"' if upstream.slurm else "")
        bot = Timeline(slack, config, upstream, open_store=Store.in_memory)
        context = (await bot.reply("when 4")).cached.context
        diagnosis = diagnosis or (run.ending and diagnose(run, efficiency, context.clusters[0].nodes))
        advice = Resubmission(context, context.clusters[0], run, diagnosis, efficiency)
        commands = [row.command for row in advice.rows()]
        for command in filter(None, commands):
            assert (await bot.reply(command)).json()["verdict"] in ("fits", "waits"), command
        await bot.close()
        return commands, " ".join(line.text for line in advice.lines()), [it.command for it in advice.actions()]

    return advise


@pytest.mark.parametrize(
    ("cluster", "size"),
    [([node("a")], 128), ([node("a", gib=100)], 96), ([node("a"), quota("lab", {"requests.memory": "90Gi"})], 80)],
)
async def test_more_memory_is_only_what_the_cluster_allows(advised, cluster, size):
    words = f"4 h100 mem={size}G ns=lab"
    line = f"Ask for {size} GiB of memory instead of 64 GiB. That would start now."
    assert await advised(cluster, ran("OUT_OF_MEMORY")) == ([f"free {words}"], line, [f"snippet {words}"])


async def test_where_no_node_has_more_memory_it_says_so(advised):
    commands, line, _ = await advised([node("a", gib=65)], ran("OUT_OF_MEMORY"))
    assert not commands and line.startswith("It can't have much more memory here: ")


async def test_a_job_keeps_the_toleration_that_its_node_needs(advised):
    commands, _, _ = await advised([node("a", taints=["team=lab"]), node("b", 8, A100)], ran("OUT_OF_MEMORY"))
    assert commands == ["free 4 h100 mem=128G tolerate=team=lab ns=lab"]


async def test_members_that_shared_a_node_are_judged_as_such_and_get_no_command(advised):
    commands, line, _ = await advised([node("a")], ran("OUT_OF_MEMORY", on="aa"))
    assert commands == [None] and line.startswith("Ask for 128 GiB of memory")


async def test_a_full_gpu_calls_for_a_larger_card_of_the_same_maker(advised):
    run = ran("FAILED")
    full = Diagnosis("out_of_memory", "job", run.ending, is_sure=False, is_gpu_memory=True)
    other_maker = node("c", {"amd.com/gpu": 8}, {"amd.com/gpu.product-name": "MI210", "amd.com/gpu.vram": "64G"})
    commands, _, _ = await advised([node("a", 8, A100), node("b"), other_maker], run, diagnosis=full)
    assert commands == ["free 4 h100 mem=64G ns=lab"]


@pytest.mark.parametrize(
    ("allowed", "advice"),
    [
        ({"main": 48}, "Ask for a time limit of 12 h instead of 6 h."),
        ({"main": 7}, "Ask for a time limit of 7 h instead of 6 h."),
        ({"main": 6, "long": 72}, "Ask for 12 h in partition long."),
        ({"main": 6}, "It can't have more time here: partition main allows 6 h at most."),
    ],
)
async def test_more_time_is_only_what_a_partition_allows(advised, allowed, advice):
    cluster = on_slurm(slurm_records.node("a", partitions=list(allowed)), **allowed)
    _, line, _ = await advised(cluster, ran("TIMEOUT", limit=6, line="main"))
    assert line.startswith(advice)


@pytest.mark.parametrize(
    ("cluster", "commands"),
    [
        ([node("a"), node("b")], ["free 4 h100 mem=64G exclude=a ns=lab"]),
        ([node("a", cordoned=True), node("b")], []),
        ([node("a")], []),
        ([node("b")], []),
    ],
)
async def test_a_node_is_left_out_only_if_it_takes_jobs_and_another_could(advised, cluster, commands):
    assert (await advised(cluster, ran("NODE_FAIL")))[0] == commands


async def test_fewer_gpus_and_the_wait_that_they_save(advised):
    times = {"start_time": wrapped(MONDAY - HOUR), "end_time": wrapped(MONDAY + 3 * HOUR), "time_limit": wrapped(240)}
    other = slurm_records.job(1, "a", 2, tres_alloc_str="cpu=2,mem=1G,node=1", **times)
    cluster = on_slurm(slurm_records.node("a", 2, ["MIXED"], alloc_cpus=2), jobs=[other], main=48)
    commands, line, _ = await advised(cluster, ran(limit=8, line="main"), ONE_OF_FOUR)
    assert commands == ["free a100 mem=64G partition=main time=8h ns=lab"]
    assert line == "1 A100 would do. That would start now instead of in about 3 h."


@pytest.mark.parametrize(
    ("efficiency", "words"),
    [
        (Efficiency(6, 0.1, 0, 5 * 1024), "h100 1g.10gb"),
        (Efficiency(6, 0.1, 0, 9 * 1024), "h100 3g.40gb"),  # no room to spare on the smallest
        (Efficiency(6, 0.2, 0, 5 * 1024), "h100 3g.40gb"),  # too busy for a seventh
        (Efficiency(6, 0.9, 0, 5 * 1024), None),
        (Efficiency(6, 0.1, 0, None), None),
        (Efficiency(6, None, 0, 5 * 1024), None),
        (Efficiency(6, 0, 1, 300), None),  # it may never have reached its work
    ],
)
async def test_a_slice_needs_room_to_spare_in_memory_and_in_speed(advised, efficiency, words):
    commands, _, _ = await advised([node("a"), SLICED], ran(gpus=1), efficiency)
    assert commands == ([f"free {words} mem=64G ns=lab"] if words else [])


async def test_a_smaller_card_is_not_worth_a_wait(advised):
    cluster = [node("a"), node("b", 1, A100), pod("x/p", "b", {GPU: 1})]
    assert (await advised(cluster, ran(gpus=1), Efficiency(6, 0.1, 0, 5 * 1024)))[0] == []


async def test_less_memory_and_a_shorter_limit(advised):
    cluster = on_slurm(slurm_records.node("a"), main=48)
    commands, _, _ = await advised(cluster, ran(limit=48, line="main"), Efficiency(memory_peak_mib=10 * 1024))
    assert commands == [
        "free 4 a100 mem=15G partition=main time=2d ns=lab",
        "free 4 a100 mem=64G partition=main time=9h ns=lab",
    ]


@pytest.mark.parametrize(
    ("run", "is_advised"),
    [
        (ran(None, hours=2), True),
        (ran(None, hours=0.7), False),
        (ran("CANCELLED", hours=2), True),
        (ran(hours=0.2), False),
        (ran("FAILED"), False),
        (ran("PREEMPTED"), False),
    ],
)
async def test_a_short_run_or_one_that_died_is_no_evidence(advised, run, is_advised):
    assert bool((await advised([node("a")], run, ONE_OF_FOUR))[0]) == is_advised


async def test_nothing_follows_from_what_was_not_measured(advised):
    assert await advised([node("a"), SLICED], ran(), Efficiency(24)) == ([], "", [])
    assert efficiency_lines(ran(), Efficiency(24)) == []
    facts = [value for _, value in efficiency_facts(ran(), Efficiency(24, 0)).items]
    assert facts == ["24", "0%", *["not measured"] * 4]


@pytest.mark.parametrize(
    ("efficiency", "wasted"),
    [(ONE_OF_FOUR, True), (Efficiency(24, 0.6, 0), False), (Efficiency(1, 0, 4), False), (Efficiency(24), False)],
)
def test_waste_is_most_of_several_measured_gpu_hours(efficiency, wasted):
    assert is_wasteful(ran(), efficiency) == wasted


class Measuring(Upstream):
    async def efficiency_of(self, run):
        return Efficiency(gpu_busy=0.22, gpus_unused=3, gpu_memory_peak_mib=11 * 1024)


async def test_a_running_job_tells_what_it_has_used_and_what_would_do(slack, tmp_path):
    upstream = Measuring()
    times = {"start_time": wrapped(MONDAY - 6 * HOUR), "end_time": wrapped(MONDAY + 4 * HOUR)}
    job = slurm_records.job(7, "a", 4, tres_alloc_str="cpu=4,mem=8G,node=1", **times)
    nodes = [slurm_records.node("a", 4, ["MIXED"], alloc_cpus=4), slurm_records.node("b", gres="gpu:a100:1")]
    upstream.slurm = on_slurm(*nodes, jobs=[job], main=48).slurm
    config = load_config(tmp_path, '[[clusters]]\nname = "hpc"\nkind = "slurm"')
    bot = Timeline(slack, config, upstream, open_store=Store.in_memory)
    answer, text = (await bot.reply("job 7")).json(), await bot.ask("job 7")
    await bot.close()
    assert answer["efficiency"] == {
        "gpu_hours": 24,
        "gpu_busy": 0.22,
        "gpus_unused": 3,
        "gpu_memory_peak_mib": 11 * 1024,
        "cpu_busy": None,
        "memory_peak_mib": None,
    }
    assert [it["command"] for it in answer["remedies"]] == ["free a100 cpu=4 mem=8G partition=main time=10h ns=lab"]
    assert "So far it has used 1 of its 4 GPUs. GPU memory peaked at 11 GB." in text
    assert "Next time, 1 A100 may do. That would start now instead of in about 4 h." in text


async def test_more_memory_is_counted_from_a_pod_s_limit(advised):
    shape = Shape(4, amounts=Amounts(memory=8 * GIB), limits=(("memory limit", 32 * GIB),))
    _, line, _ = await advised([node("a")], replace(ran("OUT_OF_MEMORY"), asked=Role(shape)))
    assert line.startswith("Ask for 64 GiB of memory instead of 32 GiB.")
