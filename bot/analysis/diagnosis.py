"""Why does a job wait, and what would start it?"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from msgspec import structs

from bot.analysis.placement import Judge, ObstacleKind, Placement, emptied, fits, place
from bot.analysis.tally import Tally
from bot.hardware import is_model
from bot.model import Offer, Pool, Request, Snapshot, Toleration, Waiting
from bot.model.nodes import UNITS
from bot.wording import GIB, agree, count, cpus, duration, size

# A full fit check costs about a microsecond a node; past this many, a queue keeps the scheduler's words.
_NODE_CHECKS_PER_QUEUE = 20_000

_IN_WORDS: dict[ObstacleKind, str] = {
    "gpus": "no node has enough free GPUs",
    "cpu": "the free GPUs have too few CPUs beside them",
    "memory": "the free GPUs have too little memory beside them",
    "selector": "its node selector rules out the free GPUs",
    "closed": "the only free GPUs are on nodes that take no work",
}


class Change(NamedTuple):
    text: str
    offer: Offer


def cause_of(snapshot: Snapshot, request: Request, placement: Placement) -> str:
    if placement.offers:
        unchecked = f" ({', '.join(request.unchecked)})" if request.unchecked else ""
        return f"it fits by our check, so the scheduler is slow or something else holds it{unchecked}"
    if not placement.blocked and not placement.short:
        return f"no node has {request.resource or 'GPUs of that kind'}"
    if not placement.blocked and all(pool.total < request.gpus for _, pool in placement.short):
        return "it asks for more GPUs than any node has"
    judge = Judge(snapshot, request)
    # A node that the job never wanted explains less than a full one that it did want.
    wanted = [miss for miss in placement.blocked if all(o.kind != "selector" for o in miss.obstacles)]
    if open_ones := [miss for miss in wanted if all(o.kind != "closed" for o in miss.obstacles)]:
        obstacle = open_ones[0].obstacles[0]
        if obstacle.kind == "taint":
            return f"it doesn't tolerate the taint {judge.untolerated(open_ones[0].node)[0]}"
        return _IN_WORDS.get(obstacle.kind, obstacle.text)
    for node, pool in placement.short:
        verdict = judge.verdict(node, pool)
        if isinstance(verdict, tuple) and all(o.kind not in ("selector", "closed") for o in verdict):
            return _IN_WORDS["gpus"]
    return _IN_WORDS["closed" if wanted else "selector"]


def explained(snapshot: Snapshot) -> list[Waiting]:
    """The queue, with our own explanation wherever the scheduler's would mislead."""
    common = Counter(entry.request for entry in snapshot.waiting if entry.undiagnosed)
    affordable = common.most_common(max(1, _NODE_CHECKS_PER_QUEUE // max(1, len(snapshot.nodes))))
    causes = {request: cause_of(snapshot, request, place(snapshot, request)) for request, _ in affordable}
    return [
        structs.replace(entry, explanation=causes[entry.request])
        if entry.undiagnosed and entry.request in causes and not snapshot.usage_unknown
        else entry
        for entry in snapshot.waiting
    ]


def could_ever_fit(snapshot: Snapshot, request: Request) -> bool:
    return fits(emptied(snapshot), request)


def smallest_changes(snapshot: Snapshot, request: Request, placement: Placement) -> Iterator[Change]:
    """Single changes that would start the request now, each confirmed by a fit check."""
    for text, changed in _candidates(snapshot, request, placement):
        if offers := place(snapshot, changed).offers:
            yield Change(text, offers[0])


def _candidates(snapshot: Snapshot, request: Request, placement: Placement) -> Iterator[tuple[str, Request]]:
    def blocked_only_by(kind: ObstacleKind) -> list[Offer]:
        misses = (miss for miss in placement.blocked if all(o.kind == kind for o in miss.obstacles))
        return [Offer(miss.node, miss.pool, miss.pool.vacant) for miss in misses]

    if short_of_memory := blocked_only_by("memory"):
        memory = max(offer.node.memory_bytes_free or 0 for offer in short_of_memory) // GIB * GIB
        if memory:
            yield f"with {size(memory)} of memory", structs.replace(request, memory_bytes=memory)
    if short_of_cpus := blocked_only_by("cpu"):
        milli = max(offer.node.cpu_milli_free for offer in short_of_cpus) // 1000 * 1000
        if milli:
            yield f"with {cpus(milli)}", structs.replace(request, cpu_milli=milli)
    if request.model or request.gpu_memory_gb or request.node_choices != ((),):
        anywhere = structs.replace(request, model=None, gpu_memory_gb=None, node_choices=((),))
        yield (
            "with another model" if request.node_choices == ((),) else "without its choice of nodes",
            anywhere,
        )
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
        if seconds := max((_longest_run(snapshot, offer) for offer in offers), default=0) // 60 * 60:
            yield f"with a time limit of {duration(seconds)}", structs.replace(request, seconds=seconds)


def _longest_run(snapshot: Snapshot, offer: Offer) -> float:
    allowed = offer.partition.max_seconds if offer.partition else None
    left = offer.until.start - snapshot.observed_at if offer.until else None
    return min(filter(None, (allowed, left)), default=0)


def _scaled(request: Request, gpus: int) -> Request:
    cpu_milli, memory = (
        n * gpus // request.gpus for n in (request.cpu_milli_needed, request.memory_bytes_needed)
    )
    return structs.replace(request, gpus=gpus, cpu_milli=cpu_milli, memory_bytes=memory)


def _most_that_fit(snapshot: Snapshot, request: Request, resized: Callable[[int], Request]) -> Request | None:
    """The largest smaller request that fits. Fewer GPUs never fit worse, so halving finds it."""
    low, high = 0, min(request.gpus - 1, max((p.vacant for n in snapshot.nodes for p in n.pools), default=0))
    while low < high:
        middle = (low + high + 1) // 2
        if fits(snapshot, resized(middle)):
            low = middle
        else:
            high = middle - 1
    return resized(low) if low else None


def frees_up_by(request: Request, placement: Placement) -> tuple[float, str] | None:
    """When time limits will have freed enough GPUs at the latest, and on which node."""
    times = []
    if placement.excess:
        return None  # hardware is not what it waits for
    for node, pool in placement.short:
        if not node.is_open or (request.partition and request.partition not in (node.partitions or ())):
            continue
        free = pool.vacant
        holders = (
            h
            for h in node.holders
            if h.ends and pool.resource in (h.resource, *node.pool(h.resource).aliases)
        )
        for holder in sorted(holders, key=lambda holder: holder.ends or math.inf):
            free += holder.gpus
            if free >= request.gpus:
                times.append((holder.ends or math.inf, node.name))
                break
    return sorted(times)[request.nodes - 1] if len(times) >= request.nodes else None


def wants(entry: Waiting, pool: Pool) -> bool:
    """Whether a job that waits for hardware could use this pool."""
    request = entry.request
    if entry.cause not in ("resources", "priority"):
        return False
    if request.resource is None:
        return request.kind == pool.kind and (not request.model or is_model(pool.model, request.model))
    labels = dict([pool.selector]) if pool.selector else {}
    return pool.answers_to(request.resource) and any(
        all(rule.met_by(labels) for rule in choice if rule.key in labels) for choice in request.node_choices
    )


def first_claims(snapshot: Snapshot, offer: Offer) -> int:
    """Waiting jobs that the scheduler may be saving this node for. Only queues with partitions do that."""
    partitions = set(offer.node.partitions or ())
    return sum(
        entry.count
        for entry in (snapshot.waiting if partitions else ())
        if wants(entry, offer.pool) and partitions.intersection((entry.request.partition or "").split(","))
    )


def queue_headline(snapshot: Snapshot, rows: Sequence[Tally]) -> str | None:
    """The queue in a sentence, leading with what is surprising."""
    if not snapshot.waiting:
        return None
    jobs = sum(entry.count for entry in snapshot.waiting)
    whole = [row for row in rows if row.kind == "whole"]
    free, most = sum(row.free for row in whole), max((row.most for row in whole), default=0)
    are_free = f"{count(free, 'GPU')} {agree(free, 'is', 'are')} free"

    def wait(number: int) -> str:
        among = f"{number:,} of {count(jobs, 'queued job')}" if number < jobs else count(number, "job")
        return f"{among} {agree(number, 'waits', 'wait')}"

    on_quota = sum(entry.count for entry in snapshot.waiting if entry.cause == "quota")
    for_hardware = [entry for entry in snapshot.waiting if entry.cause == "resources"]
    too_big = [e for e in for_hardware if e.request.kind == "whole" and most < e.request.gpus <= free]
    if on_quota and free and on_quota >= len(too_big):
        return f"{wait(on_quota)} on quota while {are_free}"
    if too_big:
        return f"{wait(len(too_big))}: {are_free}, but no node has {min(e.request.gpus for e in too_big)}"
    return f"{wait(jobs)} for {count(sum(entry.gpus * entry.count for entry in snapshot.waiting), 'GPU')}"
