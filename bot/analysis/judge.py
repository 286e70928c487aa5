"""The scheduler's filters, for one node at a time."""

from collections.abc import Iterator

from bot.analysis.access import Obstacle, find_entry
from bot.hardware import is_model, nominal_gb, same_profile
from bot.model import Entry, Node, Offer, Pool, Request, Reservation, Snapshot, Taint, satisfies
from bot.wording import count, cpus, duration, size


def combined(pools: list[Pool]) -> Pool | None:
    """Whole cards of several models on one node, where a request without a model may span them."""
    if len(pools) < 2 or not all(p.kind == "whole" and p.aliases and p.aliases == pools[0].aliases for p in pools):
        return None
    total, free, vacant = (sum(getattr(pool, number) for pool in pools) for number in ("total", "free", "vacant"))
    aliases = (*pools[0].aliases, *(pool.resource for pool in pools))  # every type's quota applies
    return Pool(aliases[0], total=total, held=total - free, free=free, vacant=vacant, aliases=aliases)


class Judge:
    """One request against one snapshot. It remembers what thousands of nodes have in common."""

    def __init__(self, snapshot: Snapshot, request: Request) -> None:
        self.snapshot, self.request = snapshot, request
        self._cpu_milli, self._memory = request.cpu_milli_needed, request.memory_bytes_needed
        self._any_of_its_kind = request.resource is None and not (
            request.model or request.profile or request.gpu_memory_gb
        )
        self._selects = request.node_choices != ((),)
        self._upcoming = [window for window in snapshot.reservations if window.start > snapshot.observed_at]
        self._suits: dict[tuple[object, ...], bool] = {}
        self._entries: dict[tuple[object, ...], Entry | Obstacle] = {}

    def pool_on(self, node: Node) -> Pool | None:
        """The node's pool that best serves the request, if it has GPUs of that kind at all."""
        if len(node.pools) == 1:
            return node.pools[0] if self._suitable(node.pools[0]) else None
        pools = [pool for pool in node.pools if self._suitable(pool)]
        best = max(pools, key=lambda pool: pool.vacant, default=None)
        if best and best.vacant < self.request.gpus and not (self.request.gpu_memory_gb or self.request.model):
            return combined(pools) or best
        return best

    def _suitable(self, pool: Pool) -> bool:
        if self._any_of_its_kind:
            return pool.kind == self.request.kind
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
            and (not request.model or is_model(pool.model or pool.resource, request.model))
            and (not request.gpu_memory_gb or gb is None or gb >= request.gpu_memory_gb)
        )

    def verdict(self, node: Node, pool: Pool) -> Offer | tuple[Obstacle, ...]:
        request = self.request
        may_refuse = node.sealed or node.taints or self._selects or pool.doubt or pool.memory_mib is None
        obstacles = list(self._admission(node, pool)) if may_refuse else []
        free = self._capacity(node, pool, obstacles)
        until = self._next_window(node) if self._upcoming else None
        if until and request.seconds and self.snapshot.observed_at + request.seconds > until.start:
            left = duration(until.start - self.snapshot.observed_at)
            obstacles.append(Obstacle("time", f"{until.label} starts in {left}, before the job would end"))
        entry = self._entry(node, pool)
        if isinstance(entry, Obstacle):
            return (*obstacles, entry)
        return tuple(obstacles) or Offer(node, pool, free, entry, until)

    def has_room(self, node: Node, pool: Pool) -> bool:
        """A cheap first test: without it, `verdict` is a no."""
        memory = node.memory_bytes_free
        return (
            pool.vacant >= self.request.gpus
            and node.cpu_milli_free >= self._cpu_milli
            and (memory is None or memory >= self._memory)
        )

    def untolerated(self, node: Node) -> list[Taint]:
        request = self.request
        return [
            taint
            for taint in node.taints
            if taint.blocks
            and not (taint.marks_gpus and request.resource is None)
            and not any(toleration.covers(taint) for toleration in request.tolerations)
        ]

    def _admission(self, node: Node, pool: Pool) -> Iterator[Obstacle]:
        request = self.request
        taints = [] if node.sealed else self.untolerated(node)
        if node.sealed or (taints and node.state in ("draining", "drained")):
            yield Obstacle("closed", f"{node.reason}" if node.state == "reserved" else f"{node.state}: {node.reason}")
        else:
            for taint in {str(taint): taint for taint in taints}.values():
                needs = f"needs tolerate={taint}" if request.resource is None else "needs a toleration for it"
                yield Obstacle("taint", f"{'tainted' if taint.marks_gpus else 'kept for'} {taint} ({needs})")
        if self._selects and not any(satisfies(node.labels, choice) for choice in request.node_choices):
            unmet = [str(rule) for choice in request.node_choices for rule in choice if not rule.met_by(node.labels)]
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
                gpus -= promise.gpus_from(pool)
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

    def _entry(self, node: Node, pool: Pool) -> Entry | Obstacle:
        key = (node.partitions, pool.resource, pool.aliases)
        if (known := self._entries.get(key)) is None:
            known = self._entries[key] = find_entry(self.snapshot, self.request, node.partitions, pool)
        return known
