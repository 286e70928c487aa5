"""On request only: learn an unlabelled node's GPU model from a short-lived pod."""

import asyncio
import hashlib
import logging
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from bot.config import Kubernetes, Probe
from bot.errors import UpstreamError
from bot.model import Node, Snapshot
from bot.sources.kubernetes import kubeconfig
from bot.sources.kubernetes.api import Api, Refused
from bot.sources.kubernetes.inventory import Inventory
from bot.sources.kubernetes.vendors import NVIDIA
from bot.sources.telemetry.smi import GKE_ENVIRONMENT, number_in

log = logging.getLogger(__name__)

Findings = dict[str, tuple[str, int]]  # by node UID, so that a rebuilt machine is probed again

_AT_ONCE = 4
_POLL = 0.5


async def enrich(api: Api, inventory: Inventory, snapshot: Snapshot, memory_file: str) -> None:
    path = Path(memory_file)
    findings: Findings = {}
    with suppress(OSError, ValueError):  # only a cache: without it we probe again
        findings = msgspec.json.decode(path.read_bytes(), type=Findings)
    uids = {node.name: inventory.records["Node"][node.name].uid for node in snapshot.nodes}
    turns = asyncio.Semaphore(_AT_ONCE)

    async def learn(node: Node) -> None:
        try:
            async with turns:
                findings[uids[node.name]] = await _probe(api, node, api.settings.probe)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(msgspec.json.encode(findings))
        except (UpstreamError, OSError) as error:
            log.warning("Probing %s failed: %s", node.name, error)

    unknown = [node for node in snapshot.nodes if uids[node.name] not in findings and _needs_probe(node)]
    async with asyncio.TaskGroup() as probes:  # if cancelled, it still waits for each clean-up
        for node in unknown:
            probes.create_task(learn(node))
    inventory.remember_probes(findings)


def namespace_for(settings: Kubernetes) -> str:
    """Unless the config says: the one that the manifests make, or the kubeconfig context's own."""
    context = kubeconfig.find_context(settings.kubeconfig, settings.context)
    return settings.probe.namespace or (context.namespace if context.name else "gpus-probe")


def _needs_probe(node: Node) -> bool:
    pool = node.pool(NVIDIA)
    return pool.model is None and pool.free > 0 and not node.nominees


async def _probe(api: Api, node: Node, settings: Probe) -> tuple[str, int]:
    pods = f"/api/v1/namespaces/{namespace_for(api.settings)}/pods"
    # A fixed name lets the next run clear away a pod that a killed process left.
    name = f"gpus-probe-{hashlib.sha256(node.name.encode()).hexdigest()[:12]}"
    try:
        async with asyncio.timeout(settings.deadline):
            await _delete(api, f"{pods}/{name}")
            await api.send("POST", pods, json=_pod(name, node, settings))
            while True:
                status = msgspec.json.decode(await api.send("GET", f"{pods}/{name}")).get("status", {})
                if status.get("phase") in ("Succeeded", "Failed"):
                    return _finding(status)
                await asyncio.sleep(_POLL)
    except TimeoutError:
        raise UpstreamError("the probe pod did not finish before its deadline") from None
    finally:
        await _delete(api, f"{pods}/{name}")


async def _delete(api: Api, path: str) -> None:
    try:
        await api.send("DELETE", path, params={"gracePeriodSeconds": "0"})
    except Refused as error:
        if error.status != 404:
            raise


def _finding(status: dict[str, Any]) -> tuple[str, int]:
    containers = status.get("containerStatuses") or [{}]
    message = containers[0].get("state", {}).get("terminated", {}).get("message", "")
    model, _, memory = message.strip().partition("\n")[0].rpartition(",")
    if status["phase"] != "Succeeded" or not model or model.startswith("["):
        raise UpstreamError(f"the probe pod said {message.strip()[:200] or status.get('reason', 'nothing')!r}")
    return model.strip(), int(number_in(memory) or 0)


def _pod(name: str, node: Node, settings: Probe) -> dict[str, Any]:
    this_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.name]}]}
    container = {
        "name": "probe",
        "image": settings.image,
        # The answer comes back in the pod's status, which needs no right to read logs.
        "command": ["nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader,nounits"],
        "args": ["--filename=/dev/termination-log"],
        "env": [{"name": name, "value": value} for name, value in GKE_ENVIRONMENT.items()],
        "resources": {"limits": {NVIDIA: 1, "cpu": "100m", "memory": "128Mi"}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    spec = {
        "restartPolicy": "Never",
        "activeDeadlineSeconds": math.ceil(settings.deadline),
        "automountServiceAccountToken": False,
        "securityContext": {"runAsNonRoot": True, "runAsUser": 65534, "seccompProfile": {"type": "RuntimeDefault"}},
        # Through the scheduler rather than by nodeName, so that it can't take a GPU promised to another pod.
        "affinity": {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [this_node]}}
        },
        "tolerations": [{"key": taint.key, "operator": "Exists"} for taint in node.taints if taint.marks_gpus],
        "containers": [container],
    }
    return {"metadata": {"name": name, "labels": {"app.kubernetes.io/name": "gpus-probe"}}, "spec": spec}
