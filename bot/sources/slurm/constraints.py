"""Which nodes a job will take: by their features, and by their names."""

import re
import sys
from functools import lru_cache

from bot.model import Requirement, Shape
from bot.model.hostlist import HostList
from bot.sources.slurm.records import NodeRecord, words

Choices = tuple[tuple[Requirement, ...], ...]

_FEATURE = r"[\w.:=-]+"
_GROUP = rf"(?:{_FEATURE}|\({_FEATURE}(?:[&,]{_FEATURE})*\)|\({_FEATURE}(?:\|{_FEATURE})*\))"
_MOST_CHOICES = 64
SOCKETS, CORES, THREADS = "sockets", "cores per socket", "threads per core"  # labels
_HAS = "feature "  # before a name, in its label


def labels_of(record: NodeRecord) -> dict[str, str]:
    features = {_HAS + name: "" for name in words(record.active_features or record.features)}
    counts = {SOCKETS: record.sockets, CORES: record.cores, THREADS: record.threads}
    return {"node": record.name, **features} | {label: sys.intern(str(n)) for label, n in counts.items() if n > 1}


def features_in(shape: Shape) -> list[str]:
    return [
        rule.key.removeprefix(_HAS) for choice in shape.node_choices for rule in choice if rule.operator == "Exists"
    ]


@lru_cache(maxsize=1024)
def node_choices(constraint: str, nodes: int) -> Choices | None:
    """None for a constraint that speaks of the nodes together, as a*2 and [a|b] do. Slurm reads from left to right."""
    if nodes == 1:
        constraint = re.sub(r"\*1\b", "", constraint.removeprefix("[").removesuffix("]"))
    if not re.fullmatch(rf"{_GROUP}(?:[&,|]{_GROUP})*", constraint):
        return None
    choices: Choices = ((),)
    for operator, group in re.findall(rf"([&,|]?)({_GROUP})", constraint):
        alternatives = [re.split("[&,]", each) for each in group.strip("()").split("|")]
        more = tuple(tuple(Requirement(_HAS + name, "Exists") for name in names) for names in alternatives)
        choices = choices + more if operator == "|" else tuple(one + other for one in choices for other in more)
        if len(choices) > _MOST_CHOICES:
            return None
    return choices


@lru_cache(maxsize=1024)
def named_nodes(required: str | None, excluded: str | None, nodes: int) -> tuple[Requirement, ...]:
    """The lists stay as they were written: thousands of jobs may each exclude thousands of nodes."""
    rules = []
    if required and HostList(required).size >= nodes:  # a shorter list leaves Slurm to pick the rest
        rules.append(Requirement("node", "InHosts", (required,)))
    if excluded and HostList(excluded).size:
        rules.append(Requirement("node", "NotInHosts", (excluded,)))
    return tuple(rules)
