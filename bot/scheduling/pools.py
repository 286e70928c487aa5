"""Which of a node's pools could serve a shape."""

from collections.abc import Sequence

from bot.model import Node, Pool, Shape
from bot.model.hardware import is_model, nominal_gb, same_profile


class PoolPicker:
    """It remembers its choices, since thousands of nodes have the same few kinds of pool."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._names_a_model = bool(shape.model or shape.gpu_memory_gb)
        self._takes_any_of_its_kind = shape.is_typed and not self._names_a_model and not shape.profile
        self._known: dict[tuple[object, ...], bool] = {}

    def pools_on(self, node: Node) -> Sequence[Pool]:
        """Those that could serve, the roomiest first."""
        if len(node.pools) == 1:
            return node.pools if self._suits(node.pools[0]) else ()
        pools = sorted((pool for pool in node.pools if self._suits(pool)), key=lambda pool: -pool.vacant)
        none_has_enough = pools and pools[0].vacant < self._shape.gpus
        if none_has_enough and not self._names_a_model and (combined := _combined(pools)):
            return [combined]
        return pools

    def _suits(self, pool: Pool) -> bool:
        if self._takes_any_of_its_kind:
            return pool.kind == self._shape.kind
        key = (pool.resource, pool.kind, pool.model, pool.memory_mib, pool.profile, pool.aliases)
        if (suits := self._known.get(key)) is None:
            suits = self._known[key] = _suits(pool, self._shape)
        return suits


def _suits(pool: Pool, shape: Shape) -> bool:
    if shape.resource is not None:
        return pool.answers_to(shape.resource)
    if pool.kind != shape.kind:
        return False
    if shape.profile and not same_profile(pool.profile, shape.profile):
        return False
    if shape.model and not is_model(pool.model or pool.resource, shape.model):
        return False
    if shape.gpu_memory_gb and pool.memory_mib:  # where it is unknown, the filter says so
        return nominal_gb(pool.memory_mib) >= shape.gpu_memory_gb
    return True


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
