"""Where Slurm's nodes sit: on which leaf switch, or in which block."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

from bot.sources.slurm.gres import expand_hosts
from bot.sources.slurm.records import Tree


def places(records: Sequence[Tree]) -> dict[str, dict[str, str]]:
    """The labels of each node."""
    labels: dict[str, dict[str, str]] = defaultdict(dict)
    for record in records:
        with suppress(ValueError):
            for node in expand_hosts(record["nodes"]):
                labels[node].setdefault(record["level"], record["name"])
    return labels


def levels(labels: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    """A cluster has switches or blocks, and people may call either by any of these words."""
    keys = {key for place in labels.values() for key in place}
    if "block" in keys:
        return dict.fromkeys(("block", "rack", "nvlink"), "block")
    return dict.fromkeys(("switch", "rack", "block"), "switch") if keys else {}
