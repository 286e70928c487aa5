"""The demo has a job for each kind of ending, and figures of what its jobs used."""

import json
from typing import get_args

import pytest

from bot.model.endings import EndingCode
from tests.support.bots import demo_with_a_past, load_config

ENDINGS = {
    "train-llm": ("gpu_fault", "cluster"),
    "load-frames": ("out_of_memory", "job"),
    "big-batch": ("out_of_memory", "job"),
    "cache-audio": ("evicted", "cluster"),
    "grasp-eval": ("refused_by_node", "cluster"),
    "align-reads": ("unknown", "unknown"),
    "clip-probe": ("preempted", "cluster"),
    "sweep-7": ("completed", "job"),
    "md-long": ("time_limit", "job"),
    "regrid": ("preempted", "cluster"),
    "quench": ("node_failed", "cluster"),
    "dft-relax": ("cancelled", "cluster"),
    "spin-glass": ("exit", "job"),
}


@pytest.fixture
async def demo(slack, tmp_path):
    bot = await demo_with_a_past(slack, load_config(tmp_path, ""))
    await bot.check()
    yield bot
    await bot.close()


async def answer(demo, words):
    return json.loads(json.dumps((await demo.reply(words)).json()))


@pytest.mark.slow
async def test_each_kind_of_ending_has_a_job(demo):
    ended = {name: (await answer(demo, f"job {name}"))["ended"] for name in ENDINGS}
    assert {name: (it["cause"]["code"], it["whose"]) for name, it in ended.items()} == ENDINGS
    assert {code for code, _ in ENDINGS.values()} == set(get_args(EndingCode))
    assert {name for name, it in ended.items() if "may have" in it["cause"]["text"]} == {"big-batch"}
    assert "speech/finetune-asr" in ended["clip-probe"]["cause"]["text"]
    assert "root" in ended["dft-relax"]["cause"]["text"]


@pytest.mark.slow
def test_the_command_line_knows_of_the_gpu_fault_too(gpus):
    ended = json.loads(gpus("--demo -o json job train-llm").out)["ended"]
    assert (ended["cause"]["code"], ended["member"], ended["node"]) == ("gpu_fault", "train-llm-worker-2", "wrk-13")


async def test_a_crash_loop_gets_a_diagnosis(demo):
    assert "The last time, it ran out of memory." in await demo.ask("job lab-4")


@pytest.mark.slow
async def test_the_visitor_s_last_day(demo):
    ended = (await answer(demo, "me user=otter"))["ended"]
    assert [it["name"] for it in ended] == ["sweep-7", "big-batch", "load-frames", "md-long", "train-llm"]


async def test_what_jobs_used(demo):
    sweep, running, sliced = [(await answer(demo, f"job {it}"))["efficiency"] for it in ("sweep-7", "lattice", "lab-3")]
    assert sweep == {
        "gpu_hours": 24,
        "gpu_busy": pytest.approx(0.86 / 4, abs=0.01),
        "gpus_unused": 3,
        "gpu_memory_peak_mib": 11 * 1024,
        "cpu_busy": pytest.approx(0.62, abs=0.01),
        "memory_peak_mib": 34 * 1024,
    }
    assert None not in running.values()
    assert [key for key, figure in sliced.items() if figure is not None] == ["gpu_hours"]  # its node has no exporter
    assert "would start now instead of in about" in await demo.ask("job sweep-7")
