"""Which of a node's pools could serve a shape."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from bot.engine.filters.shares import with_room_for_shares
from bot.model import Node, Pool, Shape, Share, Snapshot
from bot.model.hardware import is_model, same_profile
from bot.model.per_snapshot import once_per_snapshot

_NO_POOL = (Pool("", memory_mib=0),)  # for a member without GPUs
_REQUESTS_KEPT = 16  # for each snapshot


class NodesByGpus(NamedTuple):
    """The nodes that have GPUs of the right kind."""

    with_enough: Sequence[Node]
    with_too_few: Sequence[tuple[Node, Pool]]  # each with its roomiest pool, the roomiest first


def nodes_by_gpus(snapshot: Snapshot, shape: Shape) -> NodesByGpus:
    """Shapes that ask for the same GPUs share one, since on a full cluster it lists nearly every node."""
    if not shape.gpus:
        return NodesByGpus(snapshot.all_nodes, ())
    only_gpus = Shape(
        shape.gpus,
        shape.kind,
        shape.model,
        shape.profile,
        shape.gpu_memory_gb,
        resource=shape.resource,
        share=shape.share,
    )
    return _sorter_for(snapshot)(only_gpus)


@once_per_snapshot
def _sorter_for(snapshot: Snapshot) -> Callable[[Shape], NodesByGpus]:
    return lru_cache(_REQUESTS_KEPT)(partial(_sort_by_gpus, snapshot.nodes))


def _sort_by_gpus(nodes: Sequence[Node], shape: Shape) -> NodesByGpus:
    pools_on = PoolPicker(shape).pools_on
    with_enough, with_too_few = [], []
    for node in nodes:
        pools = pools_on(node)
        if pools and pools[0].vacant >= shape.gpus:
            with_enough.append(node)
        elif pools:
            with_too_few.append((node, pools[0]))
    with_too_few.sort(key=lambda short: -short[1].vacant)
    return NodesByGpus(with_enough, with_too_few)


class PoolPicker:
    """It remembers its choices, since thousands of nodes have the same few kinds of pool."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._names_a_model = bool(shape.model or shape.gpu_memory_gb)
        self._takes_any_of_its_kind = shape.is_typed and not self._names_a_model and not shape.profile
        self._known: dict[tuple[object, ...], bool] = {}

    def pools_on(self, node: Node) -> Sequence[Pool]:
        """The pools that could serve the shape, the roomiest first."""
        if not self._shape.gpus:
            return _NO_POOL
        if len(node.pools) == 1 and not node.pools[0].cards and not self._shape.share:
            return node.pools if self._suits(node.pools[0]) else ()
        pools = [self._as_it_sees(pool) for pool in node.pools if self._suits(pool)]
        pools.sort(key=lambda pool: -pool.vacant)
        none_has_enough = pools and pools[0].vacant < self._shape.gpus
        if none_has_enough and not self._names_a_model and (combined := _combined(pools)):
            return [combined]
        return pools

    def _as_it_sees(self, pool: Pool) -> Pool:
        takes_shares = self._shape.share is not None if pool.kind == "whole" else bool(pool.cards)
        return with_room_for_shares(pool, self._shape) if takes_shares else pool

    def _suits(self, pool: Pool) -> bool:
        if self._shape.resource is not None:  # then it is quicker to ask than to remember
            return _suits(pool, self._shape)
        if self._takes_any_of_its_kind and not pool.cards:
            return pool.kind == self._shape.kind
        key = (pool.resource, pool.kind, pool.model, pool.memory_mib, pool.profile, pool.aliases, bool(pool.cards))
        if (suits := self._known.get(key)) is None:
            suits = self._known[key] = _suits(pool, self._shape)
        return suits


def _suits(pool: Pool, shape: Shape) -> bool:
    if shape.resource is not None:
        return pool.answers_to(shape.resource) and (shape.share is None or _can_be_split(pool, shape.share))
    an_empty_card_would_do = shape.kind == "whole" and bool(pool.cards)
    if pool.kind != shape.kind and not an_empty_card_would_do:
        return False
    if shape.profile and not same_profile(pool.profile, shape.profile):
        return False
    if shape.model and not is_model(pool.model or pool.resource, shape.model):
        return False
    if shape.gpu_memory_gb and pool.nominal_gb:  # where it is unknown, the filter says so
        return pool.nominal_gb >= shape.gpu_memory_gb
    return True


def _can_be_split(pool: Pool, share: Share) -> bool:
    return pool.kind == ("whole" if share.splits_whole_cards else "shared")


def _combined(pools: list[Pool]) -> Pool | None:
    """Whole cards of several models that share a resource name, so that one job may span them."""
    shared_names = pools[0].aliases
    if len(pools) < 2 or not shared_names:
        return None
    if any(pool.kind != "whole" or pool.aliases != shared_names for pool in pools):
        return None
    total = sum(pool.total for pool in pools)
    free = sum(pool.free for pool in pools)
    return Pool(
        resource=shared_names[0],
        total=total,
        held=total - free,
        free=free,
        vacant=sum(pool.vacant for pool in pools),
        aliases=(*shared_names, *(pool.resource for pool in pools)),  # every model's quota applies
        unjudged=pools[0].unjudged,
        withheld=pools[0].withheld,
    )
