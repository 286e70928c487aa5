"""A cluster whose GPUs are 97% held, with a long queue of many shapes, for either scheduler.

python -m benchmarks.full_cluster FOLDER NODES WAITING    saves it as files
"""

import random
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from benchmarks.fleet import TEAMS, Json, host_name
from tests.support import objects, slurm_records

PRIORITIES = {"low": 0, "normal": 100, "high": 1000, "urgent": 10_000}
FIRST_WAITING = 1_000_000  # on Slurm, its id
_MODELS = {"h100": objects.H100, "a100": objects.A100}
_HOUR = 3600


class Work(NamedTuple):
    number: int
    gpus: int  # of each member
    cpus: int
    gib: int
    hours: int  # its limit
    priority: str
    since: int
    members: int = 1
    model: str | None = None
    node: str | None = None  # where it runs

    @property
    def team(self) -> str:
        return f"team-{self.number % TEAMS}"

    @property
    def user(self) -> str:
        return f"user{self.number % 500}"


def name_of(number: int, scheduler: str) -> str:
    """What people call that job."""
    return str(number) if scheduler == "slurm" else f"job-{number}"


def model_of(index: int) -> str:
    return "a100" if index % 3 == 0 else "h100"


def running_on(index: int, now: int) -> Iterator[Work]:
    dice = random.Random(index)
    left = dice.choices((8, 7, 6), weights=(82, 12, 6))[0]
    for slot in range(left):
        if not left:
            return
        gpus = dice.choice([size for size in (1, 2, 4, 8) if size <= left])
        left -= gpus
        hours, priority = dice.choice((4, 12, 24, 72)), dice.choice(("low", "normal", "normal", "high"))
        since = now - dice.randrange(hours * _HOUR)
        number, model = 1 + 8 * index + slot, model_of(index)
        yield Work(number, gpus, 8 * gpus, 64 * gpus, hours, priority, since, model=model, node=host_name(index))


def waiting(place: int, now: int) -> Work:
    """None fits: no node has more than two GPUs free."""
    dice = random.Random(-1 - place)
    gpus = dice.choice((3, 4, 4, 6, 8, 8))
    return Work(
        number=FIRST_WAITING + place,
        gpus=gpus,
        cpus=gpus * dice.choice((2, 4, 6, 8, 12)),
        gib=gpus * dice.choice((16, 32, 48, 64, 96)),
        hours=dice.choice((1, 2, 4, 8, 12, 24, 48, 72)),
        priority=dice.choices(list(PRIORITIES), weights=(30, 50, 15, 5))[0],
        since=now - dice.randrange(6 * _HOUR),
        members=dice.choice((2, 4, 8, 16)) if dice.random() < 0.15 else 1,
        model=dice.choice((None, "h100", "h100", "a100")),
    )


def kubernetes_pods(work: Work) -> Iterator[Json]:
    name, since = f"job-{work.number}", objects.stamp(work.since)
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": name, "controller": True}
    labels = {"scheduling.x-k8s.io/pod-group": name} if work.members > 1 else {}
    meta = {"creationTimestamp": since, "labels": labels, "ownerReferences": [owner]}
    unschedulable = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "lastTransitionTime": since}
    unschedulable["message"] = "0/5000 nodes are available: 5000 Insufficient nvidia.com/gpu."
    product = f"{objects.GPU}.product"
    for member in range(work.members):
        yield objects.pod(
            f"{work.team}/{name}-{member}",
            work.node,
            work.gpus,
            work.cpus,
            work.gib,
            user=work.user,
            meta=meta,
            status={"startTime": since} if work.node else {"conditions": [unschedulable]},
            priorityClassName=work.priority,
            priority=PRIORITIES[work.priority],
            activeDeadlineSeconds=work.hours * _HOUR,
            nodeSelector={product: _MODELS[work.model][product]} if work.model else {},
        )


def kubernetes_objects(nodes: int, queue: int, now: int) -> Iterator[Json]:
    for name, value in PRIORITIES.items():
        yield objects.item("PriorityClass", name, version="scheduling.k8s.io/v1", value=value)
    for index in range(nodes):
        name = host_name(index)
        yield objects.node(name, 8, _MODELS[model_of(index)] | {"kubernetes.io/hostname": name}, cpu=128, gib=1024)
        for work in running_on(index, now):
            yield from kubernetes_pods(work)
    for place in range(queue):
        yield from kubernetes_pods(waiting(place, now))


def slurm_replies(nodes: int, queue: int, now: int) -> dict[str, list[Json]]:
    listed, jobs = [], []
    for index in range(nodes):
        model, used = model_of(index), 0
        for work in running_on(index, now):
            held = f"gpu:{model}:{work.gpus}(IDX:{used}-{used + work.gpus - 1})"
            times = {"start_time": work.since, "end_time": work.since + work.hours * _HOUR}
            jobs.append(slurm_records.job(work.number, work.node, 0, gres_detail=[held], **times, **_slurm_job(work)))
            used += work.gpus
        size = {"cpus": 128, "real_memory": 1024**2, "alloc_cpus": 8 * used, "alloc_memory": 64 * 1024 * used}
        gres = {"gres": f"gpu:{model}:8", "gres_used": f"gpu:{model}:{used}(IDX:0-{used - 1})"}
        listed.append(slurm_records.node(host_name(index), used, ["MIXED"], **size, **gres))
    for place in range(queue):
        work = waiting(place, now)
        gres_asked = ":".join(filter(None, ["gres/gpu", work.model, str(work.gpus)]))
        jobs.append(slurm_records.pending(work.number, gres_asked, state_reason="Priority", **_slurm_job(work)))
    return {"nodes": listed, "jobs": jobs, "partitions": [{"name": "main", "state": "UP", "flags": []}]}


def _slurm_job(work: Work) -> Json:
    return {
        "account": work.team,
        "user_name": work.user,
        "submit_time": work.since,
        "priority": 1 + PRIORITIES[work.priority],
        "time_limit": 60 * work.hours,
        "node_count": work.members,
        "cpus": work.cpus * work.members,
        "memory_per_node": 1024 * work.gib,
    }


def save(folder: Path, nodes: int, queue: int) -> None:
    now = int(time.time())
    everything = {"apiVersion": "v1", "kind": "List", "items": list(kubernetes_objects(nodes, queue, now))}
    (folder / "kubernetes.json").write_bytes(msgspec.json.encode(everything))
    (folder / "slurm.json").write_bytes(msgspec.json.encode(slurm_replies(nodes, queue, now)))


if __name__ == "__main__":
    save(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
