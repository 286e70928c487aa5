"""What an autoscaler could add."""

from collections.abc import Mapping

from msgspec import Struct

from bot.model.nodes import Node
from bot.model.reasons import CannotGrow
from bot.model.selectors import Requirement


class NodeGroup(Struct, frozen=True):
    """Nodes of one type that an autoscaler can add. A pool of several types is several groups of one name."""

    name: str
    node: Node | None  # one like those that it makes; None if nothing tells what they have
    coming: int = 0
    more: int | None = None  # besides those; None if there is no limit
    is_sure: bool = True  # that the pool allows this type
    may_have_more: bool = False  # than `node`, of disk, EFA and the like: what we don't read decides

    # Where a pool may trade the nodes that it has for others
    own_nodes: frozenset[str] = frozenset()
    most_in_all: int = 0  # the most of this type, once those have gone
    held_by: CannotGrow | None = None  # what keeps it from `more` still

    # The labels that `node` doesn't settle
    label_choices: Mapping[str, tuple[Requirement, ...]] = {}  # a job may have any value that meets these
    untold_labels: frozenset[str] = frozenset()  # they depend on the type, and we don't know them
    variety: Mapping[str, int] = {}  # by label: the fewest values that the types which suit a job must have

    @property
    def has_gpus(self) -> bool:
        """Or might have. The others are only for a launcher or a head."""
        return self.node is None or bool(self.node.pools)
