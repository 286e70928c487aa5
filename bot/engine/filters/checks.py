"""The filters that a `Profile` can name. Each is made once for a role, and is None if it could refuse no node."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from bot.engine.filters.pools import PoolPicker
from bot.model import Node, Pool, Role, Shape, Snapshot, Taint, Unjudged
from bot.model.cuda import cuda_on, is_of_another_maker, supports
from bot.model.jobs import ANY_NODE
from bot.model.narrowing import cuda_for, with_cuda
from bot.model.profile import Filter
from bot.model.reasons import (
    GpusWithheld,
    LacksCuda,
    NodeClosed,
    NotInTopology,
    OneShareEach,
    Reason,
    SelectorMismatch,
    Untolerated,
)

Check = Callable[[Node, Pool], Sequence[Reason]]
"""Why this node, with this pool, won't take a member."""


def checks_for(snapshot: Snapshot, role: Role) -> list[Check]:
    checks = [_FILTERS[name](snapshot, role) for name in snapshot.profile.filters]
    checks.append(_has_its_cuda(snapshot, role))  # which no scheduler knows of
    return [check for check in checks if check]


def untolerated_by(shape: Shape) -> Callable[[tuple[Taint, ...]], list[Taint]]:
    """`Shape.untolerated` with a memory, since thousands of nodes have the same taints."""
    known: dict[tuple[Taint, ...], list[Taint]] = {}  # a plan makes thousands of these, and `cache` is slow to set up

    def untolerated(taints: tuple[Taint, ...]) -> list[Taint]:
        if (found := known.get(taints)) is None:
            # One toleration covers a taint that stands twice, with both effects.
            found = known[taints] = list({(it.key, it.value): it for it in shape.untolerated(taints)}.values())
        return found

    return untolerated


def _is_open_to_it(snapshot: Snapshot, role: Role) -> Check:
    untolerated = untolerated_by(role.shape)

    def check(node: Node, pool: Pool) -> Sequence[Reason]:
        if not node.refuses_all and not node.taints:
            return ()
        taints = untolerated(node.taints)
        if node.refuses_all or any(taint.temporary for taint in taints):
            return [NodeClosed(node.state, node.reason)]
        return [Untolerated(taint, role.shape.is_typed) for taint in taints]

    return check


def _is_selected(snapshot: Snapshot, role: Role) -> Check | None:
    shape = with_cuda(role.shape, "")
    rules = [rule for choice in shape.node_choices for rule in choice]

    def check(node: Node, pool: Pool) -> Sequence[Reason]:
        if shape.selects(node):
            return ()
        return [SelectorMismatch(next((rule for rule in rules if not rule.met_by(node.labels)), None))]

    return None if shape.node_choices == ANY_NODE else check


def _has_its_cuda(snapshot: Snapshot, role: Role) -> Check | None:
    needed = cuda_for(role.shape)
    if not needed:
        return None
    pools_on = PoolPicker(role.shape).pools_on

    @cache
    def newest() -> str | None:
        too_old = [node for node in snapshot.nodes if supports(node.labels, needed) is False and pools_on(node)]
        versions = [cuda for node in too_old if (cuda := cuda_on(node.labels))]
        return str(max(versions)) if versions else None

    def check(node: Node, pool: Pool) -> Sequence[Reason]:
        if is_of_another_maker(pool.resource, pool.model):
            return [LacksCuda(needed, None, newest())]
        is_supported = supports(node.labels, needed)
        if is_supported is None:
            return [Unjudged("driver", needed)]
        return () if is_supported else [LacksCuda(needed, str(cuda_on(node.labels)), newest())]

    return check


def _gives_out_its_gpus(snapshot: Snapshot, role: Role) -> Check:
    def check(node: Node, pool: Pool) -> Sequence[Reason]:
        is_ordinary = pool.gives_several and pool.memory_mib is not None and not (pool.unjudged or pool.withheld)
        return () if is_ordinary else list(_gpus_in_doubt(role.shape, pool))

    return check


def _gpus_in_doubt(shape: Shape, pool: Pool) -> Iterator[Reason]:
    if pool.withheld:
        yield GpusWithheld(pool.withheld)
    if pool.unjudged:
        yield pool.unjudged
    if shape.gpu_memory_gb and pool.memory_mib is None:
        yield Unjudged("gpu_memory")
    in_a_container = min(shape.gpus, shape.gpus_in_a_container or shape.gpus)
    if in_a_container > 1 and not pool.gives_several:
        yield Unjudged("several_shares") if pool.gives_several is None else OneShareEach()


def _is_in_the_topology(snapshot: Snapshot, role: Role) -> Check | None:
    if not role.same:
        return None
    label, outside = snapshot.label_for(role.same), [NotInTopology(role.same)]
    return lambda node, pool: () if label in node.labels else outside


def _reaches_its_volumes(snapshot: Snapshot, role: Role) -> Check | None:
    ties = role.shape.ties
    if not ties:
        return None
    return lambda node, pool: [tie.elsewhere for tie in ties if not tie.members_on(node.labels, 1)]


_FILTERS: dict[Filter, Callable[[Snapshot, Role], Check | None]] = {
    "open": _is_open_to_it,
    "selected": _is_selected,
    "gives out its gpus": _gives_out_its_gpus,
    "in the topology": _is_in_the_topology,
    "reaches its volumes": _reaches_its_volumes,
}
