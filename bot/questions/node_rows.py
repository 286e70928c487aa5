"""A node, as several questions publish it."""

from typing import Self

import msgspec
from msgspec import Struct

from bot.model import Kind, Node, State
from bot.questions.cluster import ClusterView
from bot.questions.published import Words
from bot.status.tally import SIZES, Sizes
from bot.wording.statuses import trouble_text


class PoolRow(Struct):
    resource: str
    kind: Kind
    model: str | None
    memory_mib: int | None
    total: int
    held: int
    free: int
    unavailable: int
    unhealthy: int
    profile: str | None


class NodeRow(Struct):
    cluster: ClusterView
    name: str
    state: State
    reason: Words | None
    cards: int
    faults: list[Words]
    usage_known: bool
    pools: list[PoolRow]

    @classmethod
    def of(cls, cluster: ClusterView, node: Node) -> Self:
        return cls(
            cluster=cluster,
            name=node.name,
            state=node.state,
            reason=Words(trouble_text, node.reason) if node.reason else None,
            cards=node.cards,
            faults=[Words(trouble_text, fault) for fault in node.faults],
            usage_known=not cluster.snapshot.usage_unknown,
            pools=[msgspec.convert(pool, PoolRow, from_attributes=True) for pool in node.pools if pool.total],
        )


def fits_now(sizes: Sizes) -> dict[str, bool]:
    return {str(size): sizes.get(size, False) for size in SIZES}
