"""How long the engine takes over a job of 512 members."""

import json
import statistics
import time
from typing import Any

from msgspec.structs import replace

from benchmarks.measuring import report
from bot.config import Config, Kubernetes
from bot.engine import judge
from bot.model import Scope
from bot.sources.job_files import read_job_file
from bot.sources.kubernetes.source import KubernetesSource
from tests.support.gangs import HOST, apart
from tests.support.objects import container, item


def _role(replicas: int, gpus: int, **spec: Any) -> dict[str, Any]:
    return {"replicas": replicas, "template": {"spec": {"containers": [container(gpus, 8, 64)], **spec}}}


_ONE_TO_A_NODE = apart(HOST, **{"training.kubeflow.org/job-name": "train"})
_JOBS = {
    "of one shape": {"Master": _role(1, 8), "Worker": _role(511, 8)},
    "one to a node": {"Master": _role(1, 2, affinity=_ONE_TO_A_NODE), "Worker": _role(511, 2, affinity=_ONE_TO_A_NODE)},
    "with a launcher": {"Master": _role(1, 0), "Worker": _role(511, 8)},
}


async def measure(kubeconfig: str) -> None:
    source = KubernetesSource(Kubernetes(name="prod", kubeconfig=kubeconfig), poll_every=1)
    snapshot = await source.fetch(Scope())
    await source.close()
    for what, roles in _JOBS.items():
        manifest = item("PyTorchJob", "train", "team-0", spec={"pytorchReplicaSpecs": roles})
        job = read_job_file("job", json.dumps(manifest).encode(), Config(), None, None)
        seconds = []
        for _ in range(9):
            started = time.perf_counter()
            verdict = judge(replace(snapshot), job).verdict  # a copy, so that nothing is remembered
            seconds.append(time.perf_counter() - started)
        median = statistics.median(seconds)
        report(f"512 members, {what}", f"{verdict} in {median * 1000:.0f} ms", verdict == "fits" and median <= 0.1)
