"""Telemetry without Prometheus: exporters and nvidia-smi, with our own window."""

import socket

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from bot.config import Idle
from bot.errors import UpstreamError
from bot.model import Device
from bot.sources.telemetry.exporters import Target, read_exposition, scrape
from bot.sources.telemetry.metrics import shared
from bot.sources.telemetry.window import Window
from tests.support.machine import free_port
from tests.support.objects import node, pod


def test_amd_metrics_with_either_prefix():
    labels = '{hostname="n",gpu_id="3",pod="p",namespace="a"}'
    (device,) = read_exposition(
        f"amd_gpu_gfx_activity{labels} 40\ngpu_used_vram{labels} 50\ngpu_total_vram{labels} 200"
    )
    assert (device.hosts, device.index, device.utilization, device.memory_percent) == (("n",), "3", 40, 25)


def test_one_device_that_reads_minus_zero_passes_it_to_no_other():
    shared.cache_clear()
    assert [str(shared(reading)) for reading in (-0.0, 0.0)] == ["0.0", "0.0"]


async def test_one_dead_exporter_costs_only_its_own_devices():
    async def metrics(_):
        return web.Response(text='# HELP x\nDCGM_FI_DEV_GPU_UTIL{gpu="0",UUID="u",Hostname="exporter-pod"} 9\n')

    site, dead = web.Application(), Target(f"http://127.0.0.1:{free_port()}")
    site.router.add_get("/metrics", metrics)
    async with TestServer(site, host="127.0.0.1") as server:
        (device,) = await scrape([dead, Target(str(server.make_url("")), host="wrk-1")])
    assert (device.hosts[0], device.utilization) == ("wrk-1", 9)
    with pytest.raises(UpstreamError, match="can't connect"):
        await scrape([dead])


def test_the_window_fills_forgets_and_shows_gaps():
    window = Window(Idle())

    def at(minute, utilization=0):
        return window.record([Device(("n",), "u", utilization=utilization)], minute * 60)[0]

    assert at(0, 90).coverage == 0
    after_an_hour = [at(minute) for minute in range(1, 61)][-1]
    assert (after_an_hour.coverage, after_an_hour.peak) == (1, 90)
    later = [at(minute) for minute in range(61, 70)][-1]
    assert (later.peak, later.quiet_since) == (0, 0)
    assert at(110).coverage < 0.5


def test_local_nvidia_smi_runs_only_when_configured(ask, program, tmp_path):
    program(
        "nvidia-smi",
        "touch ran; echo 'GPU-1, 0, 73, 40960, 81920, 55, 301.52'\necho 'GPU-2, 1, [N/A], [N/A], [N/A], 30, [N/A]'",
    )
    host = socket.gethostname().lower()
    items = [node(host, 2), pod("a/p", host, 2)]
    assert "Activity" not in ask(items, f"node {host}").out
    assert not (tmp_path / "ran").exists()
    rows = [line.split() for line in ask(items, f"node {host}", config='nvidia_smi = "local"').out.splitlines()]
    assert ["0", "████░", "73%", "40/80", "55", "302", "a/p"] in rows
    assert ["1", "?", "?/?", "30", "?", "a/p"] in rows
