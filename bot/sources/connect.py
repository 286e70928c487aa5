"""From settings to sources. Imports are late, so that a question loads only the clients it uses."""

import re
import shutil
from functools import partial

from bot import config
from bot.config import Cluster, Config, Kubernetes, Slurm
from bot.errors import InputError, UpstreamError, did_you_mean
from bot.languages import tr
from bot.model import Device
from bot.sources.base import Source, Telemetry
from bot.sources.kubernetes import kubeconfig


def from_context(context: str | None) -> Kubernetes:
    names = kubeconfig.context_names(None)
    if context and context not in names:
        problem = tr("The kubeconfig has no context {context}.", context=context)
        raise InputError(problem + did_you_mean(context, names))
    name = kubeconfig.find_context(None, context).name or "kubernetes"
    return Kubernetes(name=re.sub(r"[^\w.:@/-]", "-", name), context=context)


def whatever_is_here() -> Kubernetes | Slurm:
    if kubeconfig.in_cluster():
        return Kubernetes(name="kubernetes")
    if kubeconfig.existing_files(None):
        return from_context(None)
    if shutil.which("sinfo"):
        return Slurm(name="slurm")
    raise UpstreamError("Found no kubeconfig and no Slurm commands. Try --demo, --file or --config.")


def source_for(cluster: Kubernetes | Slurm, settings: Config) -> Source:
    if isinstance(cluster, Kubernetes):
        from bot.sources.kubernetes.source import KubernetesSource

        return KubernetesSource(cluster, poll_every=settings.cache_ttl)
    from bot.sources.slurm.commands import Commands
    from bot.sources.slurm.rest import Rest

    return (Rest if cluster.url else Commands)(cluster, settings.cache_ttl)


def telemetry_for(cluster: Cluster, source: Source, idle: config.Idle) -> Telemetry | None:
    """The first that is configured of Prometheus, exporters and nvidia-smi."""
    selector = cluster.exporter_selector if isinstance(cluster, Kubernetes) else None
    if not (cluster.prometheus or cluster.exporters or selector or cluster.nvidia_smi != "off"):
        return None
    from bot.sources.telemetry import exporters, prometheus, smi, window

    if server := cluster.prometheus:
        settings = config.Prometheus(url=server) if isinstance(server, str) else server
        return prometheus.Prometheus(settings, idle, cluster)
    if cluster.exporters:
        return window.Windowed(partial(exporters.scrape, [*map(exporters.Target, cluster.exporters)]), idle, cluster)
    if cluster.nvidia_smi == "local" and not selector:
        return window.Windowed(smi.local, idle, cluster)
    from bot.sources.kubernetes import samplers
    from bot.sources.kubernetes.source import KubernetesSource

    if not isinstance(source, KubernetesSource):
        return None  # a saved cluster has no pods to reach

    async def sample() -> list[Device]:
        if selector:
            return await exporters.scrape(await samplers.exporter_pods(source))
        return await samplers.exec_smi(source)

    return window.Windowed(sample, idle, cluster)
