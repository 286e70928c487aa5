"""Put one node together from its Node object, the pods on it and its DRA devices."""

from collections import Counter
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from msgspec import structs

from bot.config import Kubernetes
from bot.model import Member, Node, Pool, State, Taint, Trouble, Unjudged
from bot.model.hardware import supports_mig
from bot.model.interning import interner
from bot.sources.kubernetes import dra
from bot.sources.kubernetes.holdings import Holdings
from bot.sources.kubernetes.nodes import Closure, Host
from bot.sources.kubernetes.pods import Exporter, GpuPod, Unbound

_BY_NAME = attrgetter("name", "team")
_interned = interner(1024)


@dataclass(slots=True)
class Usage:
    """Running totals of the pods on one node."""

    held: Counter[str] = field(default_factory=Counter)
    members: list[Member] = field(default_factory=list)
    gpu_pods: dict[str, GpuPod] = field(default_factory=dict)
    nominated: dict[str, Unbound] = field(default_factory=dict)

    def add(self, key: str, pod: Member | Unbound, sign: int) -> None:
        """A sign of -1 takes the pod off again."""
        if isinstance(pod, Unbound):
            file_or_remove(self.nominated, key, pod, sign)
            return
        for resource, amount in pod.amounts.items():
            self.held[resource] += sign * amount
            if not self.held[resource]:  # or every port that was ever held would stay
                del self.held[resource]
        if sign > 0:
            self.members.append(pod)
        else:
            self.members.remove(pod)
        if isinstance(pod, GpuPod):
            file_or_remove(self.gpu_pods, key, pod, sign)


def file_or_remove(records: dict[str, Any], key: str, record: Any, sign: int) -> None:
    if sign > 0:
        records[key] = record
    else:
        del records[key]


@dataclass(frozen=True, slots=True)
class Surroundings:
    """What a node's numbers depend on beyond the node itself."""

    settings: Kubernetes
    common_taints: Set[tuple[str, str]]  # every GPU node has these, so they reserve none
    namespace_owners: Mapping[str, str]
    maintenance: Mapping[str, str]  # its reason, by node
    with_unreadable_work: Set[str]  # the nodes of malformed pods
    pods_known: bool
    claims_known: bool


def assemble(host: Host, usage: Usage, devices: dra.Census | None, around: Surroundings, newcomer: bool) -> Node:
    pools, holders = Holdings(host, usage.gpu_pods, around.settings, around.namespace_owners).count(devices)
    from_dra = devices is not None and (host.hardware.silent or not host.hardware.pools)
    known = around.pods_known and (around.claims_known or devices is None)
    if not known:
        pools = [structs.replace(pool, free=0, vacant=0, cards=(), unjudged=Unjudged("usage")) for pool in pools]
    elif host.name in around.with_unreadable_work:
        pools = [structs.replace(pool, unjudged=Unjudged("unreadable", about="holder")) for pool in pools]

    if any(pod.has_several_in_a_container and pod.status is None for pod in usage.gpu_pods.values()):
        pools = [structs.replace(pool, gives_several=True) for pool in pools]  # as this node has just shown

    taints = tuple(
        structs.replace(taint, marks_gpus=True) if (taint.key, taint.value) in around.common_taints else taint
        for taint in host.taints
    )
    closure = host.closure or _reservation(taints)
    state: State = closure.state if closure else "ready"
    reason = closure.reason if closure else None
    if state == "drained" and around.maintenance.get(host.name):
        reason = Trouble("maintenance", around.maintenance[host.name], about="node")
    if state == "drained" and (holders or not known):
        state = "draining"

    members = tuple(sorted(usage.members, key=_BY_NAME))
    refuses_all = bool(closure and closure.refuses_all)
    device_faults = () if refuses_all else _device_faults(pools, host.hardware.silent and not from_dra)
    return Node(
        name=host.name,
        state=state,
        reason=reason,
        since=closure.since if closure else None,
        refuses_all=refuses_all,
        cards=devices.cards if devices and from_dra else host.hardware.cards,
        pools=_interned(tuple(pool.closed() for pool in pools) if closure else tuple(pools)),
        holders=tuple(holders),
        allocatable=host.allocatable,
        spare=_interned(host.allocatable.plus(usage.held, -1)),
        members=members,
        repels=tuple(rule for pod in members for rule in pod.repels),
        nominees=tuple(_nominee(pod, around.settings) for _, pod in sorted(usage.nominated.items())),
        labels=host.labels,
        aliases=(*host.addresses, *(name for pod in members if isinstance(pod, Exporter) for name in pod.names)),
        taints=taints,
        faults=host.faults + device_faults,
        mig_capable=_is_mig_capable(host),
        created=host.created,
        quiet_until=host.quiet_until(newcomer),
    )


def _is_mig_capable(host: Host) -> bool:
    if label := host.labels.get("nvidia.com/mig.capable"):
        return label == "true"
    return any(supports_mig(pool.model) for pool in host.hardware.pools)


def _device_faults(pools: list[Pool], none_advertised: bool) -> tuple[Trouble, ...]:
    if none_advertised:
        return (Trouble("no_gpus", about="not_advertised"),)
    if pools and pools[0].withheld:
        return (pools[0].withheld,)
    return tuple(
        Trouble("gpus_withdrawn", count=pool.unhealthy, total=pool.total, kind=pool.kind)
        for pool in pools
        if pool.unhealthy
    )


def _reservation(taints: tuple[Taint, ...]) -> Closure | None:
    keepers = [str(taint) for taint in taints if taint.blocks and not taint.marks_gpus]
    if not keepers:
        return None
    return Closure("reserved", Trouble("kept_for", names=tuple(dict.fromkeys(keepers)), about="taints"))


def _nominee(pod: Unbound, settings: Kubernetes) -> Member:
    """A pod that the scheduler has promised room on the node, as the member that it will be."""
    job, shape = pod.job, pod.job.shape
    return Member(
        node=pod.node,
        team=job.team or "",
        name=settings.workload_name(job.name),
        owner=job.owner,
        priority=job.priority,
        resource=shape.resource or "",
        gpus=shape.gpus,
        other_gpus=shape.other_gpus,
        amounts=shape.needs,
    )
