"""Why does work wait?"""

from collections import Counter
from collections.abc import Sequence

from msgspec import structs

from bot.analysis.access import ObstacleKind
from bot.analysis.judge import Judge
from bot.analysis.placement import Placement, place
from bot.analysis.tally import Tally
from bot.model import Offer, Pool, Request, Snapshot, Waiting
from bot.model.nodes import UNITS
from bot.wording import agree, count, listing

# A full fit check costs about a microsecond a node; past this many, a queue keeps the scheduler's words.
_NODE_CHECKS_PER_QUEUE = 20_000

_IN_WORDS: dict[ObstacleKind, str] = {
    "gpus": "no node has enough free GPUs",
    "cpu": "the free GPUs have too few CPUs beside them",
    "memory": "the free GPUs have too little memory beside them",
    "selector": "its node selector rules out the free GPUs",
    "closed": "the only free GPUs are on nodes that take no work",
}


def cause_of(snapshot: Snapshot, request: Request, placement: Placement) -> str:
    if placement.offers:
        unchecked = f" ({', '.join(request.unchecked)})" if request.unchecked else ""
        return f"it fits by our check, so the scheduler is slow or something else holds it{unchecked}"
    if not placement.blocked and not placement.short:
        return f"no node has {request.resource or 'GPUs of that kind'}"
    if not placement.blocked and all(0 < pool.total < request.gpus for _, pool in placement.short):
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


def wants(entry: Waiting, pool: Pool) -> bool:
    """Whether a job that waits for hardware could use this pool."""
    request = entry.request
    if entry.cause not in ("resources", "priority"):
        return False
    labels = dict([pool.selector]) if pool.selector else {}
    return pool.answers_to(request.resource or "") and any(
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
    free, most = sum(row.free for row in whole), max((row.roomiest for row in whole), default=0)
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
    wanted: Counter[str] = Counter()
    for entry in snapshot.waiting:
        wanted[UNITS[entry.request.kind]] += entry.gpus * entry.count
    return f"{wait(jobs)} for {listing([count(number, unit) for unit, number in wanted.items()])}"
