"""Telemetry that is found through the cluster: exporter pods, and nvidia-smi inside GPU pods."""

import asyncio

from bot.errors import UpstreamError
from bot.model import Device
from bot.sources.kubernetes.api import Api, Refused
from bot.sources.kubernetes.paging import STEADY, decode_reply, pages
from bot.sources.kubernetes.pods import GpuPod, PodObject
from bot.sources.kubernetes.source import KubernetesSource
from bot.sources.telemetry import smi
from bot.sources.telemetry.exporters import Target
from bot.sources.telemetry.window import from_each

_MOST_EXECS = 200  # each one costs the API server and a kubelet a connection
_EXEC_PATIENCE = 10


async def exporter_pods(source: KubernetesSource) -> list[Target]:
    settings = source.api.settings
    params = {"labelSelector": settings.exporter_selector or "", "fieldSelector": "status.phase=Running"}
    targets = []
    async for page in pages(source.api, "/api/v1/pods", params, STEADY):
        for pod in (decode_reply(bytes(raw), PodObject) for raw in page.items or ()):
            if address := pod.status.pod_ip:
                host = f"[{address}]" if ":" in address else address
                targets.append(Target(f"http://{host}:{settings.exporter_port}/metrics", pod.spec.node_name))
    if not targets:
        raise UpstreamError(f"no running pod has the labels {settings.exporter_selector}")
    return targets


async def exec_smi(source: KubernetesSource) -> list[Device]:
    """A container sees only its own cards, renumbered from 0, so the UUID is all that identifies them."""

    async def ask(pod: GpuPod) -> list[Device]:
        try:
            async with asyncio.timeout(_EXEC_PATIENCE):
                output = await _run_smi(source.api, pod)
        except TimeoutError:
            raise UpstreamError("nvidia-smi gave no answer in a pod") from None
        return smi.devices_in(output, pod.node, (pod.team, pod.real_name))

    pods = source.inventory.gpu_pods()
    running = [
        pod
        for pod in pods
        if pod.status is None and not pod.failure and any("nvidia.com/" in name for name, _ in pod.gpus_by_resource)
    ]
    return await from_each(ask, running[:_MOST_EXECS])


async def _run_smi(api: Api, pod: GpuPod) -> bytes:
    try:
        return await api.execute(pod.team, pod.real_name, pod.container, smi.COMMAND)
    except Refused:
        raise
    except UpstreamError:
        on_gke = ["env", *(f"{name}={value}" for name, value in smi.GKE_ENVIRONMENT.items()), *smi.COMMAND]
        return await api.execute(pod.team, pod.real_name, pod.container, on_gke)
