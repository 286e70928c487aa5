"""What an autoscaler could add."""

from collections.abc import Mapping

from msgspec import Struct

from bot.model.nodes import Node


class NodeGroup(Struct, frozen=True):
    """Nodes that an autoscaler can add."""

    name: str
    node: Node | None  # one like those that it makes; None if nothing tells what they have
    coming: int = 0
    more: int | None = None  # besides those; None if there is no limit
    label_choices: Mapping[str, tuple[str, ...]] = {}  # a job may have any of these values, or any at all if none
