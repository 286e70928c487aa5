"""Put one node together from its Node object, the pods on it and its DRA devices."""

from collections import Counter
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field

from msgspec import structs

from bot.config import Kubernetes
from bot.model import Holder, Node, Nomination, Pool, State, Taint, Trouble, Unjudged
from bot.model.nodes import HolderStatus
from bot.sources.kubernetes import dra, vendors
from bot.sources.kubernetes.nodes import Closure, Host
from bot.sources.kubernetes.pods import GpuPod, Load, Unbound


@dataclass(slots=True)
class Usage:
    """Running totals of the pods on one node."""

    cpu_milli: int = 0
    memory_bytes: int = 0
    pods: int = 0
    gpu_pods: dict[str, GpuPod] = field(default_factory=dict)
    nominated: dict[str, Unbound] = field(default_factory=dict)

    def add(self, key: str, pod: Load | Unbound, sign: int) -> None:
        """A sign of -1 takes the pod off again."""
        if isinstance(pod, Unbound):
            if sign > 0:
                self.nominated[key] = pod
            else:
                del self.nominated[key]
            return
        self.cpu_milli += sign * pod.cpu_milli
        self.memory_bytes += sign * pod.memory_bytes
        self.pods += sign
        if isinstance(pod, GpuPod):
            if sign > 0:
                self.gpu_pods[key] = pod
            else:
                del self.gpu_pods[key]


@dataclass(frozen=True, slots=True)
class Surroundings:
    """What a node's numbers depend on beyond the node itself."""

    settings: Kubernetes
    common_taints: Set[tuple[str, str]]
    namespace_owners: Mapping[str, str]
    maintenance: Mapping[str, str]
    with_unreadable_work: Set[str]
    pods_known: bool
    claims_known: bool


def assemble(host: Host, usage: Usage, devices: dra.Census | None, around: Surroundings, newcomer: bool) -> Node:
    pools, holders = _count(host, usage, devices, around)
    from_dra = devices is not None and (host.hardware.silent or not host.hardware.pools)
    known = around.pods_known and (around.claims_known or devices is None)
    if not known:
        pools = [structs.replace(pool, free=0, vacant=0, unjudged=Unjudged("usage")) for pool in pools]
    elif host.name in around.with_unreadable_work:
        pools = [structs.replace(pool, unjudged=Unjudged("unreadable_holder")) for pool in pools]

    taints = tuple(
        structs.replace(taint, marks_gpus=True) if (taint.key, taint.value) in around.common_taints else taint
        for taint in host.taints
    )
    closure = host.closure or _reservation(taints)
    state: State = closure.state if closure else "ready"
    reason = closure.reason if closure else None
    if state == "drained" and around.maintenance.get(host.name):
        reason = Trouble("node_maintenance", around.maintenance[host.name])
    if state == "drained" and (holders or not known):
        state = "draining"

    refuses_all = bool(closure and closure.refuses_all)
    device_faults = () if refuses_all else _device_faults(pools, host.hardware.silent and not from_dra)
    return Node(
        name=host.name,
        state=state,
        reason=reason,
        since=closure.since if closure else None,
        refuses_all=refuses_all,
        cards=devices.cards if devices and from_dra else host.hardware.cards,
        pools=tuple(pool.closed() for pool in pools) if closure else tuple(pools),
        holders=tuple(holders),
        cpu_milli=host.cpu_milli,
        cpu_milli_held=usage.cpu_milli,
        memory_bytes=host.memory_bytes,
        memory_bytes_held=usage.memory_bytes,
        slots=None if host.slots is None else host.slots - usage.pods,
        nominations=tuple(_nomination(pod, around.settings) for _, pod in sorted(usage.nominated.items())),
        labels=host.labels,
        taints=taints,
        faults=host.faults + device_faults,
        mig_capable=host.labels.get("nvidia.com/mig.capable") == "true",
        created=host.created,
        quiet_until=host.quiet_until(newcomer),
    )


def _device_faults(pools: list[Pool], none_advertised: bool) -> tuple[Trouble, ...]:
    if none_advertised:
        return (Trouble("gpus_not_advertised"),)
    return tuple(
        Trouble("gpus_withdrawn", count=pool.unhealthy, total=pool.total, kind=pool.kind)
        for pool in pools
        if pool.unhealthy
    )


def _reservation(taints: tuple[Taint, ...]) -> Closure | None:
    keepers = [str(taint) for taint in taints if taint.blocks and not taint.marks_gpus]
    return Closure("reserved", Trouble("kept_by_taints", names=tuple(dict.fromkeys(keepers)))) if keepers else None


def _count(
    host: Host, usage: Usage, devices: dra.Census | None, around: Surroundings
) -> tuple[list[Pool], list[Holder]]:
    pools = {pool.resource: pool for pool in host.hardware.pools}
    claimed = list(_claim_holders(host, usage, devices, around)) if devices else []
    if devices and (host.hardware.silent or not pools):
        # A pod that asks for nvidia.com/gpu here is served by a generated claim, which counts for it.
        return list(devices.pools), claimed

    holders = list(_pod_holders(host, usage, around))
    # Where a device plugin and a DRA driver publish the same cards, what either gave out is gone.
    holders += [structs.replace(holder, resource=next(iter(pools))) for holder in claimed]
    held: Counter[str] = Counter()
    for holder in holders:
        held[holder.resource] += holder.gpus
    for resource, gpus in held.items():
        # Pods outlive a resource that the node no longer advertises.
        pool = pools.get(resource) or Pool(
            resource, vendors.kind_of(resource, around.settings) or "whole", profile=vendors.profile_in(resource)
        )
        pools[resource] = pool.counted(total=pool.total, healthy=pool.total - pool.unhealthy, held=gpus)
    return list(pools.values()), holders


def _pod_holders(host: Host, usage: Usage, around: Surroundings) -> Iterator[Holder]:
    pods = [pod for _, pod in sorted(usage.gpu_pods.items())]
    for pod in pods:
        sharers = [p for p in pods if p.card_group == pod.card_group and not p.gpus] if pod.card_group else []
        # A KAI reservation pod only stands in for those that share its card.
        first, *others = [*sharers, pod]
        for resource, gpus in pod.gpus.items():
            yield _holder(host, first, resource, gpus, (), [(p.namespace, p.name) for p in others], around)


def _claim_holders(host: Host, usage: Usage, devices: dra.Census, around: Surroundings) -> Iterator[Holder]:
    """A claim that several pods share counts once, for the first of them."""
    merged: dict[tuple[str, str, str], tuple[dra.Claim, tuple[str, ...]]] = {}
    for claim, resource, uuids in devices.allocations:
        key = (claim.namespace, claim.pods[0] if claim.pods else claim.name, resource)
        merged[key] = (claim, merged[key][1] + uuids if key in merged else uuids)
    for (namespace, name, resource), (claim, uuids) in sorted(merged.items()):
        status: HolderStatus | None = None if claim.pods else "unused claim"
        pod = usage.gpu_pods.get(f"{namespace}/{name}") or GpuPod(
            host.name, 0, 0, namespace, name, None, {}, claim.created, status, "", None
        )
        yield _holder(host, pod, resource, len(uuids), uuids, [(namespace, p) for p in claim.pods[1:]], around)


def _holder(
    host: Host,
    pod: GpuPod,
    resource: str,
    gpus: int,
    uuids: tuple[str, ...],
    sharers: list[tuple[str, str]],
    around: Surroundings,
) -> Holder:
    return Holder(
        node=host.name,
        name=around.settings.workload_name(pod.name),
        team=pod.namespace,
        user=pod.user or around.namespace_owners.get(pod.namespace),
        resource=resource,
        gpus=gpus,
        since=pod.since,
        status=pod.status,
        devices=tuple(filter(None, uuids)),
        sharers=tuple(f"{namespace}/{around.settings.workload_name(name)}" for namespace, name in sharers),
    )


def _nomination(pod: Unbound, settings: Kubernetes) -> Nomination:
    shape = pod.job.shape
    return Nomination(
        label=f"{pod.job.team}/{settings.workload_name(pod.job.name)}",
        priority=pod.job.priority,
        cpu_milli=shape.cpu_milli_needed,
        memory_bytes=shape.memory_bytes_needed,
        gpus={shape.resource or "": shape.gpus, **dict(shape.other_gpus)},
    )
