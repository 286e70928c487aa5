"""Whose GPU a reading is of."""

import pytest

from bot.config import Idle, Kubernetes, Slurm
from bot.model import Device
from bot.sources.slurm import normalise
from bot.sources.slurm.records import Replies
from bot.sources.telemetry import smi
from bot.sources.telemetry.exporters import read_exposition
from bot.status import Activity, Fleet
from tests.support import slurm_records
from tests.support.bots import MONDAY
from tests.support.objects import node, pod, snapshot


def reading(host, index, percent, **more):
    history = {"peak": percent, "mean": percent, "coverage": 1, "quiet_since": MONDAY - 7200}
    return Device((host,), f"GPU-{index}", str(index), utilization=percent, **history, **more)


@pytest.mark.parametrize(
    ("host", "workloads"),
    [
        ("dcgm-exporter-x7", ()),
        ("10.0.0.7", ()),
        ("localhost", (("monitoring", "dcgm-exporter-x7"),)),
        ("some-pod", (("a", "train"),)),
    ],
)
def test_an_exporter_that_does_not_name_its_node(host, workloads):
    exporter = pod("monitoring/dcgm-exporter-x7", "n2", 0, status={"podIP": "10.0.0.7"})
    cluster = snapshot([node("n1", 2), node("n2", 2), exporter, pod("a/train", "n2")])
    devices = [reading(host, 0, 90, workloads=workloads), reading(host, 1, 0)]
    assert Activity(cluster, devices, Kubernetes(name="c"), Idle()).by_node == {"n2": devices}


def idle_jobs(devices, **settings):
    """Slurm gave job 1 its GPU 0, and task 7_3 its GPU 1."""
    running = {"start_time": MONDAY - 9000}
    jobs = [
        slurm_records.job(1, "g", 1, **running),
        slurm_records.job(2, "g", 1, gres_detail=["gpu:a100:1(IDX:1)"], array_job_id=7, array_task_id=3, **running),
    ]
    replies = Replies()
    replies.add_json(slurm_records.as_json(nodes=[slurm_records.node("g", 2, gres="gpu:a100:2")], jobs=jobs))
    hpc = Slurm(name="hpc", **settings)
    cluster = normalise.snapshot_of(replies, hpc, MONDAY)
    return sorted(
        it.holder.name for it in Fleet(Activity(cluster, devices, hpc, Idle())).findings if it.level == "idle"
    )


def test_slurm_s_gpu_numbers_are_not_the_exporter_s():
    labelled = [reading("g", 0, 0, job_ids=("2",)), reading("g", 1, 95, job_ids=("1",))]
    assert idle_jobs(labelled) == idle_jobs(labelled, gpu_order_agrees=True) == ["job-2"]
    unlabelled = [reading("g", 0, 0), reading("g", 1, 95)]
    assert (idle_jobs(unlabelled), idle_jobs(unlabelled, gpu_order_agrees=True)) == ([], ["job-1"])
    assert idle_jobs([reading("g", 0, 0), reading("g", 1, 0)]) == ["job-1", "job-2"]


def test_the_exporters_job_labels_and_amd_s_edge_temperature():
    nvidia, amd = read_exposition(
        'DCGM_FI_DEV_GPU_UTIL{UUID="a",hpc_job="2"} 5\ngpu_edge_temperature{hostname="g",gpu_id="0",job_id="9"} 41\n'
    )
    assert (nvidia.job_ids, amd.job_ids, amd.celsius) == (("2",), ("9",), 41)


async def test_nvidia_smi_still_reports_the_other_cards_when_one_is_lost(program):
    program("nvidia-smi", "echo 'Unable to determine the device handle'; echo 'GPU-b, 1, 50, 1, 2, 3, 4'; exit 15")
    assert [device.uuid for device in await smi.local()] == ["GPU-b"]
