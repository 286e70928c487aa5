"""Everything that an answer may draw on, and looking up the names that people type."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby
from typing import NamedTuple

import hostlist

from bot.analysis.activity import averages
from bot.analysis.cluster import ClusterView
from bot.answers.document import Action
from bot.commands import Command
from bot.config import Config
from bot.errors import InputError
from bot.model import Device, Holder, Node
from bot.store import Store
from bot.wording import clip, did_you_mean, listing


@dataclass(frozen=True)
class Asker:
    member: str | None = None  # None in the terminal
    channel: str | None = None
    public: bool = False  # others will read the answer
    users: tuple[str, ...] = ()  # their names on the clusters
    teams: tuple[str, ...] = ()


class Located(NamedTuple):
    view: ClusterView
    node: Node


@dataclass(frozen=True)
class Question:
    command: Command
    views: Sequence[ClusterView]  # the clusters that could be read
    clusters: Sequence[str]  # all that were asked
    asker: Asker
    config: Config
    store: Store | None
    now: float

    @property
    def nodes(self) -> Iterator[Located]:
        return (Located(view, node) for view in self.views for node in view.snapshot.nodes)

    @property
    def usage_known(self) -> bool:
        return any(not view.snapshot.usage_unknown for view in self.views)

    def name(self, view: ClusterView, name: str) -> str:
        """With its cluster, when there are several."""
        return f"{name} ({view.name})" if len(self.views) > 1 else name

    def node_name(self, view: ClusterView, name: str) -> str:
        """For rows, where space is short: with its cluster only if another has a node of that name."""
        return self.name(view, name) if sum(name in other.nodes for other in self.views) > 1 else name

    def action(self, label: str, words: str, view: ClusterView | None = None) -> Action:
        cluster = view.name if view else self.command.cluster
        return Action(label, f"{words} cluster={cluster}" if cluster else words)

    def details(self, view: ClusterView, node: Node) -> Action:
        return self.action("Details", f"node {node.name}", view)

    def find_nodes(self, name: str) -> list[Located]:
        """By its full name in any letter case, or by an unambiguous short one. Clusters may share a name."""
        if exact := [Located(view, view.nodes[name]) for view in self.views if name in view.nodes]:
            return exact
        asked, short = name.lower(), name.lower().partition(".")[0]
        found = [it for it in self.nodes if it.node.name.lower() == asked]
        found = found or [it for it in self.nodes if it.node.name.lower().startswith(f"{asked}.")]
        found = found or [it for it in self.nodes if it.node.name.lower() == short]
        if len({it.node.name for it in found}) > 1:
            raise InputError(f"{name} could be {listing([it.node.name for it in found])}. Which one?")
        if not found and not self.has_no_gpus(name):
            hint = did_you_mean(name, (it.node.name for it in self.nodes))
            unread = [cluster for cluster in self.clusters if all(view.name != cluster for view in self.views)]
            caveat = f" I can't read {listing(unread)} just now." if unread else ""
            raise InputError(f"I know no node called {clip(name, 80)}.{hint}{caveat}")
        return found

    def find_node(self, name: str) -> Located:
        found = self.find_nodes(name)
        if not found:
            raise InputError(f"{name} has no GPUs.")
        if len(found) > 1:
            raise InputError(f"Several clusters have a {name}. Add cluster={found[0].view.name}, or another.")
        return found[0]

    def has_no_gpus(self, name: str) -> bool:
        others = (other.lower() for view in self.views for other in view.snapshot.other_nodes)
        return any(name.lower() in (other, other.partition(".")[0]) for other in others)

    def chat_store(self) -> tuple[Store, str]:
        """The store and the member, for the commands that change what the bot remembers."""
        if self.store is None or self.asker.member is None:
            hint = " Here, `gpus --watch free 4` keeps an answer live." if self.command.verb == "watch" else ""
            raise InputError(f"{self.command.verb} works in Slack, where the bot keeps running.{hint}")
        return self.store, self.asker.member


def host_list(name: str) -> list[str]:
    """The hosts of gpu[01-16]. As a pattern, that would match three one-digit names."""
    try:
        return list(hostlist.expand_hostlist(name)) if re.fullmatch(r"[^*?]*\[\d+[-,][\d,-]+\][^*?]*", name) else []
    except hostlist.BadHostlist as error:
        raise InputError(f"That is not a host list: {error}.") from None


def iso(moment: float | None) -> str | None:
    if moment is None or not 0 < moment < 2**37:
        return None
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def percent(value: float | None) -> str:
    return "?" if value is None else f"{value:.0f}%"


def use_of(devices: Sequence[Device]) -> str:
    """Mean utilisation and memory use, as in "85%/60%"."""
    return "/".join(map(percent, averages(devices))) if devices else "?"


def who(holder: Holder) -> str:
    """As in "vision/train #4 (alice, suspended)"."""
    remarks = [holder.user, holder.status, holder.sharers and f"shared with {listing(holder.sharers, 2)}"]
    said = ", ".join(remark for remark in remarks if remark)
    return holder.label + (f" #{holder.id}" if holder.id else "") + (f" ({said})" if said else "")


def indices(holder: Holder) -> str:
    """As in "GPU 0-3,6", where the scheduler numbers them."""
    numbers = [int(device) for device in holder.devices if device.isdecimal()]
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda it: it[1] - it[0])]
    spans = ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"GPU {spans}" if spans else ""


def held(node: Node, holder: Holder) -> str:
    """The count, with its unit unless that is whole cards."""
    pool = node.pool(holder.resource)
    return str(holder.gpus) if pool.kind == "whole" else f"{holder.gpus} {pool.unit}{'s' * (holder.gpus != 1)}"
