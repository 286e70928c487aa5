"""A node, as several questions publish and mention it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Self

import msgspec
from msgspec import Struct

from bot.languages import tr, tr_n
from bot.model import Kind, Node, State
from bot.questions.cluster import ClusterView, NodeIn
from bot.questions.context import Context
from bot.questions.published import Words
from bot.status import Failures
from bot.status.tally import SIZES, Sizes
from bot.wording.amounts import listing
from bot.wording.document import Line
from bot.wording.nodes import fault_sentence, shaky_text
from bot.wording.statuses import trouble_text

_MOST_FAULT_LINES = 3
_MOST_SHAKY_NAMES = 8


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
    shaky: bool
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
            faults=[Words(trouble_text, fault) for fault in cluster.fleet.faults.get(node.name, ())],
            shaky=node.name in cluster.shaky,
            usage_known=not cluster.snapshot.usage_unknown,
            pools=[msgspec.convert(pool, PoolRow, from_attributes=True) for pool in node.pools if pool.total],
        )


def faults_among(nodes: Iterable[tuple[ClusterView, Node]]) -> Iterator[Line]:
    """The warnings for any answer that names these nodes."""
    faulty = {}
    for cluster, node in nodes:
        if faults := cluster.fleet.faults.get(node.name):
            faulty[cluster, node.name] = faults
    for (_, name), faults in list(faulty.items())[:_MOST_FAULT_LINES]:
        yield Line("⚠️ " + fault_sentence(name, faults))
    if (more := len(faulty) - _MOST_FAULT_LINES) > 0:
        # Translators: health is a command.
        yield Line(
            tr_n("{n} more node has a GPU fault: see health.", "{n} more nodes have GPU faults: see health.", more)
        )


def shakiest(nodes: Iterable[NodeIn]) -> list[NodeIn]:
    """Those of them that are shaky, the shakiest first."""
    shaky = [found for found in nodes if found.node.name in found.cluster.shaky]
    return sorted(shaky, key=lambda found: -found.cluster.shaky[found.node.name].score)


def offender_rows(shaky: Iterable[NodeIn]) -> list[Failures]:
    return [Failures(node.name, cluster.shaky[node.name].faults) for cluster, node in shaky]


def shaky_lines(shaky: Sequence[NodeIn], context: Context) -> Iterator[Line]:
    """Why the first is shaky, and the names of the rest."""
    if not shaky:
        return
    name, *others = [context.short_name(cluster, node) for cluster, node in shaky]
    cluster, node = shaky[0]
    why = shaky_text(name, cluster.shaky[node.name], context.now)
    if others:
        # Translators: of nodes that are likely to fail again.
        yield Line(tr("Shaky: {reason}. Also {nodes}.", reason=why, nodes=listing(others, _MOST_SHAKY_NAMES)))
    else:
        yield Line(tr("Shaky: {reason}.", reason=why))


def fits_now(sizes: Sizes) -> dict[str, bool]:
    return {str(size): sizes.get(size, False) for size in SIZES}
