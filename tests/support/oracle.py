"""Ask the real kube-scheduler where a pod fits, by submitting one copy for each node."""

import asyncio
import copy
import itertools
import time

from bot.config import Kubernetes
from bot.model import Scope
from bot.sources.kubernetes.source import KubernetesSource
from tests.support.control_plane import ApiError
from tests.support.machine import until
from tests.support.objects import DRIVER, claim, item

_serial = itertools.count()


def snapshot_now():
    async def fetch():
        source = KubernetesSource(Kubernetes(name="lab"), 1)
        try:
            return await source.fetch(Scope())
        finally:
            await source.close()

    return asyncio.run(fetch())


def is_judged(pod):
    refused = any(condition.get("reason") == "Unschedulable" for condition in pod["status"].get("conditions", []))
    return "nodeName" in pod["spec"] or refused


def pinned(pod, name):
    """Pinned by affinity, so that it still goes through the scheduler."""
    pod = copy.deepcopy(pod)
    affinity = pod["spec"].setdefault("affinity", {}).setdefault("nodeAffinity", {})
    required = affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {"nodeSelectorTerms": [{}]})
    for term in required["nodeSelectorTerms"]:
        term["matchFields"] = [{"key": "metadata.name", "operator": "In", "values": [name]}]
    return pod


def where_it_binds(kube, probes):
    """`probes` holds, by node, the pod to try there and how many DRA devices it claims."""
    claims, pods = [], []
    for name, (pod, devices) in probes.items():
        pod = pinned(pod, name)
        pod["metadata"] = {"name": f"probe-{next(_serial)}", "namespace": "probes"}
        if devices:
            claims.append(claim(f"probes/{pod['metadata']['name']}", devices))
            pod["spec"]["resourceClaims"] = [{"name": "gpus", "resourceClaimName": pod["metadata"]["name"]}]
        pods.append(pod)
    kube.create(*claims)
    kube.create(*pods)

    def verdicts():
        found = kube.items("/api/v1/namespaces/probes/pods")
        # The scheduler may see a pod a moment before its claim, or a freed device; it then tries again.
        early = [
            it for it in found if "nodeName" not in it["spec"] and "could not find ResourceClaim" in str(it["status"])
        ]
        return [found] if all(map(is_judged, found)) and not early else None

    bound = {pod["spec"].get("nodeName") for pod in until(verdicts)[0]} - {None}
    kube.clear("probes")
    settle(kube)
    return bound


def settle(kube):
    """Wait until the scheduler has seen every change to pods so far: it handles them in order."""
    marker = item("Pod", f"marker-{next(_serial)}", "probes", spec={"nodeSelector": {"no": "where"}})
    marker["spec"]["containers"] = [{"name": "c", "image": "i"}]
    kube.create(marker)
    until(lambda: is_judged(kube.call("GET", kube.path(marker))))
    kube.delete(marker)
    time.sleep(0.05)  # its other informers have no such marker


def quota_admits(kube, namespace, pod, devices):
    objects = [pod | {"metadata": {"name": "dry-run", "namespace": namespace}}]
    objects += [claim(f"{namespace}/dry-run", devices)] if devices else []
    try:
        for each in objects:
            kube.call("POST", kube.path(each, named=False) + "?dryRun=All", each)
    except ApiError as error:
        assert "exceeded quota" in str(error)
        return False
    return True


def device_class():
    selectors = [{"cel": {"expression": f'device.driver == "{DRIVER}"'}}]
    return item("DeviceClass", DRIVER, version="resource.k8s.io/v1", spec={"selectors": selectors})
