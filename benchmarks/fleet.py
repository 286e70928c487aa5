"""The benchmark cluster: every node has 8 GPUs and 30 running pods of about 6 kB each."""

import random
import uuid
from collections.abc import Iterator
from typing import Any

from tests.support import objects

Json = dict[str, Any]

PODS_PER_NODE, TEAMS = 30, 40
CLAIMS_PER_NODE = 4
_ZONE = {"topology.kubernetes.io/zone": "zone-a"}


def node(name: str) -> Json:
    labels = {f"feature.node.kubernetes.io/cpu-cpuid.F{n}": "true" for n in range(70)} | _ZONE
    built: Json = objects.node(name, 8, labels | objects.H100 | {"kubernetes.io/hostname": name}, cpu=128, gib=1024)
    built["status"]["images"] = [{"names": [f"registry.example/image-{n}@sha256:{n:064x}"]} for n in range(30)]
    return built


def pod(team: str, name: str, host: str, gpus: int) -> Json:
    container = objects.container(gpus, 8 * gpus or "250m", 64 * gpus or 1) | {
        "args": [f"--option-{n}=value-{n}" for n in range(8)],
        "env": [{"name": f"SETTING_{n}", "value": f"value-of-setting-{n}"} for n in range(14)],
        "volumeMounts": [{"name": f"volume-{n}", "mountPath": f"/mnt/volume-{n}"} for n in range(4)],
    }
    conditions = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": name, "controller": True}
    running = {"running": {"startedAt": objects.LONG_AGO}}
    built: Json = objects.pod(
        f"{team}/{name}",
        host,
        meta={"labels": {"app": name, "tier": "batch"}, "ownerReferences": [owner]},
        containers=[container],
        volumes=[{"name": f"volume-{n}", "configMap": {"name": f"config-{n}"}} for n in range(4)],
        status={
            "conditions": [{"type": c, "status": "True", "lastTransitionTime": objects.LONG_AGO} for c in conditions],
            "containerStatuses": [{"name": "main", "image": "image", "ready": True, "state": running}],
        },
    )
    return built


def claim_of(pod_name: str) -> str | None:
    _, _, slot = pod_name.rpartition("-")
    return f"data-{pod_name}" if pod_name.startswith("job-") and int(slot) < CLAIMS_PER_NODE else None


def claim_and_volume(team: str, claim: str) -> tuple[Json, Json]:
    """A zonal disk, as a cloud's driver makes one."""
    name, bound = f"pvc-{uuid.uuid5(uuid.NAMESPACE_DNS, claim)}", {"status": {"phase": "Bound"}}
    zone = {key: [value] for key, value in _ZONE.items()}
    volume = objects.volume(name, "disks", on=zone, claimRef={"namespace": team, "name": claim})
    return objects.volume_claim(f"{team}/{claim}", "disks", volumeName=name) | bound, volume | bound


def host_name(index: int) -> str:
    return f"gpu-{index:04}"


def pods_on(index: int) -> Iterator[tuple[str, str, str, int]]:
    """The arguments of `pod`, the same on every run."""
    dice = random.Random(index)
    left = dice.choice((0, 4, 6, 7, 8, 8, 8, 8))
    for slot in range(PODS_PER_NODE):
        gpus = dice.choice([size for size in (1, 2, 4, 8) if size <= left] or [0])
        left -= gpus
        yield f"team-{dice.randrange(TEAMS)}", f"job-{index}-{slot}", host_name(index), gpus
