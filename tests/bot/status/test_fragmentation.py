"""`queue` and `demand` agree on which jobs wait only because the free GPUs are scattered."""

import pytest

from tests.support import slurm_records
from tests.support.objects import A100, H100, node, pod

NO_ROOM = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}


@pytest.mark.parametrize(("labels", "is_scattered"), [(H100, True), (A100, False)])
async def test_only_the_gpus_that_a_job_could_use_count(timeline, labels, is_scattered):
    no_room = NO_ROOM | {"message": "0/3 nodes are available: 3 Insufficient nvidia.com/gpu."}
    half_empty = [node("a", labels=labels), pod("t/on-a", "a", 4), node("b", labels=labels), pod("t/on-b", "b", 4)]
    full = [node("c"), pod("t/on-c", "c", 8)]
    waiting = pod("t/large", None, 8, nodeSelector=H100, status={"conditions": [no_room]})
    bot, _ = await timeline([*half_empty, *full, waiting])
    await bot.run(3600, every=600)

    assert ("1 is too big for now: 8 GPUs are free, but no node has 8" in await bot.ask("queue")) == is_scattered
    (row,) = [row for row in (await bot.reply("demand")).json()["models"] if row["hours_with_a_queue"]]
    shortages = {shortage for shortage, gpu_hours in row["gpu_hours_waited"].items() if gpu_hours}
    assert shortages == {"fragmentation" if is_scattered else "hardware"}


@pytest.mark.parametrize(("partition", "is_scattered"), [("main", True), ("other", False)])
def test_only_those_in_its_partition_count(slurm, partition, is_scattered):
    half_empty = [slurm_records.node(name, 2, partitions=[partition]) for name in "ab"]
    cluster = {"nodes": [*half_empty, slurm_records.node("c", 4)], "jobs": [slurm_records.pending(1, "gres/gpu:4")]}
    assert ("too big for now" in slurm("queue", **cluster).out) == is_scattered
