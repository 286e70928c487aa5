"""How close some nodes are to each other in the topology."""

from collections.abc import Sequence
from typing import NamedTuple

from bot.model import Node, Snapshot


class Closeness(NamedTuple):
    level: str
    domains: tuple[str, ...]


def closeness(snapshot: Snapshot, nodes: Sequence[Node], asked: str | None = None) -> Closeness | None:
    """The narrowest level at which they share a domain; or if there is none, their domains at the widest."""
    found = None
    for level in [asked] if asked else snapshot.topology:
        key = snapshot.label_for(level)
        if all(key in node.labels for node in nodes):
            found = Closeness(level, tuple(dict.fromkeys(node.labels[key] for node in nodes)))
            if len(found.domains) == 1:
                break
    return found
