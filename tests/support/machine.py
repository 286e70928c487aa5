"""Ports, waiting, and an environment that reaches nothing."""

import asyncio
import inspect
import os
import socket
import sys
import time
from pathlib import Path

GPUS = str(Path(sys.executable).with_name("gpus"))


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


async def eventually(check, timeout=30):
    """The first truthy result. The timeout only keeps a failure from hanging."""
    deadline = time.monotonic() + timeout
    while True:
        result = check()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        assert time.monotonic() < deadline, f"never came true: {inspect.getsource(check).strip()}"
        await asyncio.sleep(0.02)


def until(check, timeout=60):
    deadline, pause = time.monotonic() + timeout, 0.02
    while not (result := check()):
        assert time.monotonic() < deadline, f"never came true: {inspect.getsource(check).strip()}"
        time.sleep(pause := min(0.25, pause * 1.5))  # a check may start a process
    return result


def isolated_environment():
    """Nothing in it can lead a client to a real cluster, to Slack or to a proxy."""
    risky = ("SLACK_", "KUBE", "SLURM_", "PG", "GPUS_CONFIG", "GPUS_SERVER", "GPUS_TOKEN")
    kept = {k: v for k, v in os.environ.items() if not k.startswith(risky) and not k.lower().endswith("_proxy")}
    nowhere = {"KUBECONFIG": "/nonexistent", "SLURM_CONF": os.devnull, "SLACK_API_URL": "http://127.0.0.1:9/api/"}
    return kept | nowhere
