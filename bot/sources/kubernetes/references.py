"""The objects that a workload refers to by name, such as its runtime."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from bot.errors import near_names
from bot.model import Unjudged
from bot.model.refusals import NoSuchObject, ReferredKind
from bot.model.text import clip

Lack = NoSuchObject | Unjudged


class Referable(NamedTuple):
    """What the workloads of one namespace can refer to: the objects in their file, and then the cluster's."""

    records: Mapping[str, Mapping[str, Any]] = {}  # by kind and name
    listed: Collection[str] = ()  # the kinds of which these are all

    def of(self, kind: str) -> Mapping[str, Any]:
        return self.records.get(kind, {})

    def lack(self, kind: ReferredKind, name: str) -> Lack:
        """Of one that isn't among them: either there is none, or we can't see it."""
        return no_such(kind, name, self.of(kind)) if kind in self.listed else unseen(kind)


NOTHING_ELSE = Referable()


def no_such(kind: ReferredKind, name: str, existing: Collection[str]) -> NoSuchObject:
    return NoSuchObject(kind, clip(name, 80), tuple(near_names(name, sorted(existing))))


def unseen(kind: str) -> Unjudged:
    return Unjudged("unreadable", f"{kind.lower()}s", about="kind")
