"""Where would the scheduler start this request now, and what stops it elsewhere?"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from msgspec import structs

from bot.analysis.limits import Excess, traits_of, worst_excess
from bot.hardware import is_model, nominal_gb, same_profile
from bot.model import Node, Offer, Partition, Pool, Request, Reservation, Snapshot, Taint, satisfies
from bot.wording import GIB, count, cpus, duration, size

ObstacleKind = Literal["gpus", "cpu", "memory", "taint", "selector", "closed", "quota", "time", "other"]


class Obstacle(NamedTuple):
    kind: ObstacleKind
    text: str


class Miss(NamedTuple):
    node: Node
    pool: Pool
    obstacles: tuple[Obstacle, ...]


class Placement(NamedTuple):
    offers: list[Offer]  # best first
    blocked: list[Miss]  # these have the GPUs, but something else is in the way
    short: list[tuple[Node, Pool]]  # these have GPUs of the right kind, but too few free
    excess: Excess | None  # set when quota alone blocked some node


def place(snapshot: Snapshot, request: Request, utilization: Mapping[str, float] | None = None) -> Placement:
    judge = Judge(snapshot, request)
    offers, blocked, short = [], [], []
    for node in snapshot.nodes:
        if (pool := judge.pool_on(node)) is None:
            continue
        if pool.vacant < request.gpus:
            short.append((node, pool))
        elif isinstance(verdict := judge.verdict(node, pool), Offer):
            offers.append(verdict)
        else:
            blocked.append(Miss(node, pool, verdict))

    if request.nodes > 1:
        alike = Counter(offer.pool.label for offer in offers)
        for offer in (offer for offer in offers if alike[offer.pool.label] < request.nodes):
            text = (
                f"only {count(alike[offer.pool.label], 'node')} of this model would fit, not {request.nodes}"
            )
            blocked.append(Miss(offer.node, offer.pool, (Obstacle("other", text),)))
        offers = [offer for offer in offers if alike[offer.pool.label] >= request.nodes]

    sign, busy = 1 if request.pack else -1, utilization or {}
    offers.sort(
        key=lambda o: (
            sign * o.free,
            sign * (o.node.memory_bytes_free or 0),
            busy.get(o.node.name, 0),
            o.node.name,
        )
    )
    blocked.sort(key=lambda miss: (miss.node.sealed, len(miss.obstacles), -miss.pool.vacant))
    return Placement(offers, blocked, short, judge.excess)


def fits(snapshot: Snapshot, request: Request) -> bool:
    """`place`, stopping at the first node that will do."""
    if request.nodes > 1:
        return bool(place(snapshot, request).offers)
    judge = Judge(snapshot, request)
    return any(
        (pool := judge.pool_on(node))
        and pool.vacant >= request.gpus
        and isinstance(judge.verdict(node, pool), Offer)
        for node in snapshot.nodes
    )


def room_for(request: Request, offer: Offer) -> int:
    """How many copies of a request its node could take."""
    node = offer.node
    amounts = [
        (offer.free, request.gpus),
        (node.cpu_milli_free, request.cpu_milli_needed),
        (node.memory_bytes_free, request.memory_bytes_needed),
        (node.slots, 1),
    ]
    return min(free // each for free, each in amounts if free is not None and each)


def usable(node: Node, pool: Pool, snapshot: Snapshot) -> int:
    """The most GPUs of this pool that an ordinary job could start on now: `place`, solved for the count."""
    if not pool.free or pool.doubt or (node.slots is not None and node.slots <= len(node.promises)):
        return 0
    if node.partitions is not None and all(_partition(snapshot, name).closed for name in node.partitions):
        return 0
    gpus, cpu_milli, memory = min(pool.free, pool.vacant), node.cpu_milli_free, node.memory_bytes_free
    for promise in node.promises:
        if promise.priority >= 0:
            gpus -= sum(n for resource, n in promise.gpus.items() if pool.answers_to(resource))
            cpu_milli -= promise.cpu_milli
            memory = memory and memory - promise.memory_bytes
    return max(0, min(gpus, cpu_milli // 1000, gpus if memory is None else memory // GIB))


def combined(pools: list[Pool]) -> Pool | None:
    """Whole cards of several models on one node, where a request without a model may span them."""
    if len(pools) < 2 or not all(
        p.kind == "whole" and p.aliases and p.aliases == pools[0].aliases for p in pools
    ):
        return None
    total, free, vacant = (
        sum(getattr(pool, number) for pool in pools) for number in ("total", "free", "vacant")
    )
    aliases = pools[0].aliases
    return Pool(aliases[0], total=total, held=total - free, free=free, vacant=vacant, aliases=aliases)


def _partition(snapshot: Snapshot, name: str) -> Partition:
    return snapshot.partitions.get(name) or Partition(name)


class Judge:
    """One request against one snapshot. It remembers what thousands of nodes have in common."""

    def __init__(self, snapshot: Snapshot, request: Request) -> None:
        self.snapshot, self.request = snapshot, request
        self.excess: Excess | None = None
        self._cpu_milli, self._memory = request.cpu_milli_needed, request.memory_bytes_needed
        self._selects = request.node_choices != ((),)
        self._traits = traits_of(request, snapshot)
        self._upcoming = [window for window in snapshot.reservations if window.start > snapshot.observed_at]
        self._suits: dict[tuple[object, ...], bool] = {}
        self._entries: dict[tuple[object, ...], tuple[Partition | None, Obstacle | Excess | None]] = {}

    def pool_on(self, node: Node) -> Pool | None:
        """The node's pool that best serves the request, if it has GPUs of that kind at all."""
        if len(node.pools) == 1:
            return node.pools[0] if self._suitable(node.pools[0]) else None
        pools = [pool for pool in node.pools if self._suitable(pool)]
        best = max(pools, key=lambda pool: pool.vacant, default=None)
        if best and best.vacant < self.request.gpus and not self.request.gpu_memory_gb:
            return combined(pools) or best
        return best

    def _suitable(self, pool: Pool) -> bool:
        key = (pool.resource, pool.kind, pool.model, pool.memory_mib, pool.profile, pool.aliases)
        if (known := self._suits.get(key)) is None:
            known = self._suits[key] = self._is_suitable(pool)
        return known

    def _is_suitable(self, pool: Pool) -> bool:
        request = self.request
        if request.resource is not None:
            return pool.answers_to(request.resource)
        gb = nominal_gb(pool.memory_mib) if pool.memory_mib else None
        return (
            pool.kind == request.kind
            and (not request.profile or same_profile(pool.profile, request.profile))
            and (not request.model or is_model(pool.model, request.model))
            and (not request.gpu_memory_gb or gb is None or gb >= request.gpu_memory_gb)
        )

    def verdict(self, node: Node, pool: Pool) -> Offer | tuple[Obstacle, ...]:
        request = self.request
        obstacles = list(self._admission(node, pool)) if self._may_refuse(node, pool) else []
        free = self._capacity(node, pool, obstacles)
        until = self._next_window(node) if self._upcoming else None
        if until and request.seconds and self.snapshot.observed_at + request.seconds > until.start:
            left = duration(until.start - self.snapshot.observed_at)
            obstacles.append(Obstacle("time", f"{until.label} starts in {left}, before the job would end"))
        partition, refusal = self._entry(node, pool)
        if isinstance(refusal, Excess):
            self.excess = self.excess or (None if obstacles else refusal)
            obstacles.append(Obstacle("quota", f"{refusal.briefly} ({refusal.quota.name})"))
        elif refusal:
            obstacles.append(refusal)
        return tuple(obstacles) or Offer(node, pool, free, partition, until)

    def untolerated(self, node: Node) -> list[Taint]:
        request = self.request
        return [
            taint
            for taint in node.taints
            if taint.blocks
            and not (taint.marks_gpus and request.resource is None)
            and not any(toleration.covers(taint) for toleration in request.tolerations)
        ]

    def _may_refuse(self, node: Node, pool: Pool) -> bool:
        return bool(node.sealed or node.taints or self._selects or pool.doubt or pool.memory_mib is None)

    def _admission(self, node: Node, pool: Pool) -> Iterator[Obstacle]:
        request = self.request
        taints = [] if node.sealed else self.untolerated(node)
        if node.sealed or (taints and node.state in ("draining", "drained")):
            yield Obstacle(
                "closed", f"{node.reason}" if node.state == "reserved" else f"{node.state}: {node.reason}"
            )
        else:
            for taint in {str(taint): taint for taint in taints}.values():
                needs = f"needs tolerate={taint}" if request.resource is None else "needs a toleration for it"
                yield Obstacle("taint", f"{'tainted' if taint.marks_gpus else 'kept for'} {taint} ({needs})")
        if not any(satisfies(node.labels, choice) for choice in request.node_choices):
            unmet = [
                str(rule)
                for choice in request.node_choices
                for rule in choice
                if not rule.met_by(node.labels)
            ]
            yield Obstacle("selector", f"doesn't match {unmet[0] if unmet else 'the node affinity'}")
        if pool.doubt:
            yield Obstacle("other", f"no promise: {pool.doubt}")
        if request.gpu_memory_gb and pool.memory_mib is None:
            yield Obstacle("other", "its GPU memory is unknown")

    def _capacity(self, node: Node, pool: Pool, obstacles: list[Obstacle]) -> int:
        """Add what the node is short of to `obstacles`, and return the GPUs that it has for us."""
        request = self.request
        gpus, cpu_milli, memory, slots = pool.vacant, node.cpu_milli_free, node.memory_bytes_free, node.slots
        promised = ""
        for promise in node.promises:
            if promise.priority >= request.priority:
                gpus -= sum(n for resource, n in promise.gpus.items() if pool.answers_to(resource))
                cpu_milli = max(0, cpu_milli - promise.cpu_milli)
                memory = memory and max(0, memory - promise.memory_bytes)
                slots = slots and slots - 1
                promised = f" after what is promised to {promise.label}"
        if gpus < request.gpus:
            obstacles.append(Obstacle("gpus", f"only {count(max(0, gpus), pool.unit)} free{promised}"))
        for resource, wanted in request.other_gpus:
            if node.pool(resource).vacant < wanted:
                obstacles.append(Obstacle("gpus", f"too few of {resource} free"))
        if cpu_milli < self._cpu_milli:
            left = f"only {cpus(cpu_milli)}" if cpu_milli >= 100 else "no CPUs"
            obstacles.append(Obstacle("cpu", f"{left} left{promised}"))
        if memory is not None and memory < self._memory:
            left = f"only {size(memory)} of memory" if memory else "no memory"
            obstacles.append(Obstacle("memory", f"{left} left{promised}"))
        if slots is not None and slots < 1:
            obstacles.append(Obstacle("other", f"no pod slots left{promised}"))
        return gpus

    def _next_window(self, node: Node) -> Reservation | None:
        return next((window for window in self._upcoming if node.name in window.nodes), None)

    def _entry(self, node: Node, pool: Pool) -> tuple[Partition | None, Obstacle | Excess | None]:
        """The partition through which the request could reach this pool, or why there is none."""
        key = (node.partitions, pool.resource, pool.aliases)
        if (known := self._entries.get(key)) is None:
            known = self._entries[key] = self._find_entry(node.partitions, pool)
        return known

    def _find_entry(
        self, names: tuple[str, ...] | None, pool: Pool
    ) -> tuple[Partition | None, Obstacle | Excess | None]:
        asked = self.request.partition
        if names is None and not asked:
            return None, worst_excess(self.snapshot.quotas, self._traits, self.request, pool)
        partitions = [_partition(self.snapshot, n) for n in names or () if not asked or n in asked.split(",")]
        if not partitions:
            return None, Obstacle("selector", f"not in partition {asked}" if asked else "in no partition")
        # Those open to all come first, since we can't always tell whom the others admit.
        partitions.sort(key=lambda partition: bool(partition.admits or partition.caveat))
        entries = [(partition, self._refusal(partition, pool)) for partition in partitions]
        return next((entry for entry in entries if entry[1] is None), entries[0])

    def _refusal(self, partition: Partition, pool: Pool) -> Obstacle | Excess | None:
        request, traits = self.request, self._traits | {"partition": partition.name}
        if partition.closed:
            return Obstacle("closed", f"partition {partition.name} is {partition.closed}")
        if request.seconds and partition.max_seconds and request.seconds > partition.max_seconds:
            return Obstacle(
                "time", f"partition {partition.name} allows {duration(partition.max_seconds)} at most"
            )
        for rule in partition.admits:
            if rule.key in traits and not rule.met_by(traits):
                return Obstacle("other", f"partition {partition.name} is closed to {traits[rule.key]}")
        return worst_excess(self.snapshot.quotas, traits, request, pool)


def emptied(snapshot: Snapshot) -> Snapshot:
    """The same cluster with every job finished and every node repaired."""

    def empty(node: Node) -> Node:
        return structs.replace(
            node,
            pools=tuple(structs.replace(pool, vacant=max(pool.total, pool.vacant)) for pool in node.pools),
            taints=node.taints if node.state in ("ready", "reserved") else (),
            sealed=False,
            cpu_milli_held=0,
            memory_bytes_held=0,
            slots=None,
            promises=(),
        )

    quotas = tuple(structs.replace(quota, used={}) for quota in snapshot.quotas)
    return structs.replace(snapshot, nodes=tuple(map(empty, snapshot.nodes)), quotas=quotas, reservations=())
