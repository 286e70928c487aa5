"""What would start a request that doesn't fit now?"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from msgspec import structs

from bot.analysis.access import ObstacleKind
from bot.analysis.judge import Judge
from bot.analysis.limits import identities
from bot.analysis.placement import Miss, Placement, emptied, first_fit, place
from bot.model import Node, Offer, Pool, Request, Snapshot, Toleration
from bot.model.nodes import UNITS
from bot.wording import GIB, MINUTE, count, cpus, duration, size


class Change(NamedTuple):
    text: str
    offer: Offer


def could_ever_fit(snapshot: Snapshot, request: Request) -> bool | None:
    """None when what we can't see could change the answer."""
    if first_fit(emptied(snapshot), request):
        return True
    carvable = any(not pool.total and pool.aliases for node in snapshot.nodes for pool in node.pools)
    return None if request.unchecked or carvable else False


def smallest_changes(snapshot: Snapshot, request: Request, placement: Placement) -> Iterator[Change]:
    """Single changes that would start the request now, each confirmed by a fit check."""
    with_room = tuple(node for node in snapshot.nodes if len(node.pools) > 1 or node.pools[0].vacant)
    snapshot = structs.replace(snapshot, nodes=with_room)
    for text, changed in _candidates(snapshot, request, placement):
        if offer := first_fit(snapshot, changed):
            yield Change(text, offer)
    names = {name for traits in identities(request, snapshot) for name in (traits.get("user"), traits.get("team"))}
    for window in snapshot.reservations:
        if window.start <= snapshot.observed_at and not window.maintenance and names.intersection(window.owners):
            own = (node for node in snapshot.nodes if node.name in window.nodes and node.state == "reserved")
            opened = structs.replace(snapshot, nodes=tuple(structs.replace(node, sealed=False) for node in own))
            if offers := place(opened, request).offers:
                yield Change(f"inside your {window.label}", offers[0])


def _candidates(snapshot: Snapshot, request: Request, placement: Placement) -> Iterator[tuple[str, Request]]:
    def blocked_only_by(kind: ObstacleKind) -> list[Miss]:
        return [miss for miss in placement.blocked if miss.obstacles[0].kind == kind == miss.obstacles[-1].kind]

    if short_of_memory := blocked_only_by("memory"):
        memory = max(miss.node.memory_bytes_free or 0 for miss in short_of_memory) // GIB * GIB
        if memory:
            yield f"with {size(memory)} of memory", structs.replace(request, memory_bytes=memory)
    if short_of_cpus := blocked_only_by("cpu"):
        milli = max(miss.node.cpu_milli_free for miss in short_of_cpus) // 1000 * 1000
        if milli:
            yield f"with {cpus(milli)}", structs.replace(request, cpu_milli=milli)
    if request.model or request.gpu_memory_gb or request.node_choices != ((),):
        resource = None if request.model else request.resource
        anywhere = structs.replace(request, model=None, gpu_memory_gb=None, node_choices=((),), resource=resource)
        yield ("with another model" if request.node_choices == ((),) else "without its choice of nodes", anywhere)
    if fewer := _most_that_fit(snapshot, request, lambda gpus: structs.replace(request, gpus=gpus)):
        yield f"with {count(fewer.gpus, UNITS[request.kind])}", fewer
    elif request.cpu_milli and (smaller := _most_that_fit(snapshot, request, partial(_scaled, request))):
        yield f"with {count(smaller.gpus, UNITS[request.kind])}, and CPUs and memory to match", smaller
    if tainted := blocked_only_by("taint"):
        taints = Judge(snapshot, request).untolerated(tainted[0].node)
        tolerations = (*request.tolerations, *(Toleration(taint.key, taint.value) for taint in taints))
        names = ", ".join(map(str, taints))
        yield f"with a toleration for {names}", structs.replace(request, tolerations=tolerations)
    if request.seconds and blocked_only_by("time"):
        offers = place(snapshot, structs.replace(request, seconds=None)).offers
        if MINUTE <= (seconds := max((o.longest(snapshot.observed_at) for o in offers), default=0)) < math.inf:
            yield f"with a time limit of {duration(seconds)}", structs.replace(request, seconds=seconds)


def _scaled(request: Request, gpus: int) -> Request:
    cpu_milli, memory = (n * gpus // request.gpus for n in (request.cpu_milli_needed, request.memory_bytes_needed))
    return structs.replace(request, gpus=gpus, cpu_milli=cpu_milli, memory_bytes=memory)


def _most_that_fit(snapshot: Snapshot, request: Request, resized: Callable[[int], Request]) -> Request | None:
    """The largest smaller request that fits. Fewer GPUs never fit worse, so halving finds it."""
    low, high = 0, min(request.gpus - 1, max((p.vacant for n in snapshot.nodes for p in n.pools), default=0))
    while low < high:
        middle = (low + high + 1) // 2
        if first_fit(snapshot, resized(middle)):
            low = middle
        else:
            high = middle - 1
    return resized(low) if low else None


def frees_up_by(snapshot: Snapshot, request: Request, placement: Placement) -> tuple[float, str] | None:
    """When time limits will have made room at the latest, and on which node."""
    candidates = [*placement.short, *((miss.node, miss.pool) for miss in placement.blocked)]
    futures = (_once_freed(node, pool, request) for node, pool in candidates if node.partitions and node.is_open)
    judge, found = Judge(snapshot, request), 0
    for moment, node, pool in sorted(filter(None, futures), key=lambda future: future[0]):
        ends = moment + (request.seconds or MINUTE)
        reserved = any(node.name in w.nodes and w.start < ends and moment < w.end for w in snapshot.reservations)
        found += not reserved and isinstance(judge.verdict(node, pool), Offer)
        if found == request.nodes:
            return moment, node.name
    return None


def _once_freed(node: Node, pool: Pool, request: Request) -> tuple[float, Node, Pool] | None:
    """The node as it will be when enough of its holders have ended, if they must."""
    gpus, cpu_milli, memory = pool.vacant, node.cpu_milli_held, node.memory_bytes_held
    ending = [h for h in node.holders if h.ends and pool.answers_to(h.resource)]
    for holder in sorted(ending, key=lambda holder: holder.ends or 0):
        gpus, cpu_milli, memory = (gpus + holder.gpus, cpu_milli - holder.cpu_milli, memory - holder.memory_bytes)
        enough_memory = (node.memory_bytes or math.inf) - memory >= request.memory_bytes_needed
        if gpus >= request.gpus and node.cpu_milli - cpu_milli >= request.cpu_milli_needed and enough_memory:
            later = structs.replace(node, cpu_milli_held=cpu_milli, memory_bytes_held=memory)
            return holder.ends or 0, later, structs.replace(pool, vacant=gpus)
    return None
