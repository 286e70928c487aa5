"""What broke, and what that cost."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from bot.model import Node, Trouble
from bot.model.incidents import NODE_KINDS, Condition, Incident, NoticeKind, Workload
from bot.model.job_runs import Accounts, JobRun, NodeEvent
from bot.model.units import HOUR, MINUTE
from bot.status.node_status import NodeStatus

_SHORTEST = MINUTE  # of accounting's events: a restart of the controller makes shorter ones


class Outage(NamedTuple):
    cluster: str
    condition: Condition  # of a node that is down, drained or faulty
    began: float  # the present, unless it `has_a_known_start`
    ended: float | None
    emptied: float | None = None  # a draining node's GPUs go on working until then
    jobs_lost: tuple[JobRun, ...] = ()  # that were seen to end with it
    times: int = 1
    post: str | None = None  # the key of its notice
    was_there_at_start: bool = False  # of the bot, so it may be older than it seems
    is_gone: bool = False  # it ended because its node left the cluster
    source: Literal["bot", "accounting", "cluster"] = "bot"

    @property
    def node(self) -> str:
        return self.condition.subject

    @property
    def kind(self) -> NoticeKind:
        return self.condition.kind

    @property
    def has_a_known_start(self) -> bool:
        """It has none if there is no record of it, and its cluster doesn't say since when."""
        return self.source != "cluster" or bool(self.condition.since)

    @property
    def work(self) -> tuple[Workload, ...]:
        """The jobs that were on the node when it went down."""
        return self.condition.work if self.kind == "down" else ()

    @property
    def cards_lost(self) -> int:
        condition = self.condition
        if condition.phase == "draining":
            return 0
        if condition.kind != "lost" or any(trouble.code == "no_gpus" for trouble in condition.troubles):
            return condition.cards
        return sum(it.count for it in condition.troubles if it.code == "gpus_withdrawn" and it.kind == "whole")

    @property
    def is_exact(self) -> bool:
        """Its GPU-hours are no mere bound. GPUs may work between relapses, or until a drained node is empty."""
        is_known_to_be_empty = self.kind != "drain" or self.emptied is not None
        return not self.cards_lost or (self.times == 1 and is_known_to_be_empty)

    def overlaps(self, start: float, end: float) -> bool:
        return self.began <= end and (self.ended is None or self.ended >= start)

    def gpu_hours(self, start: float, now: float) -> float:
        lost_from = max(start, self.emptied or self.began)
        return self.cards_lost * max(0, (self.ended or now) - lost_from) / HOUR


def recorded(incidents: Iterable[Incident], however_short: bool = False) -> Iterator[Outage]:
    for incident in incidents:
        if (incident.confirmed or however_short) and incident.condition.kind in NODE_KINDS:
            yield Outage(
                cluster=incident.cluster,
                condition=incident.condition,
                began=incident.began,
                ended=incident.ended,
                emptied=next((event.at for event in incident.events if event.what == "drained"), None),
                times=1 + incident.relapses,
                post=f"{incident.message}/{incident.channel}" if incident.message else None,
                was_there_at_start=incident.at_start,
                is_gone=incident.gone,
            )


def brought_up_to_date(cluster: str, known: Iterable[Outage], nodes: Iterable[NodeStatus], now: float) -> list[Outage]:
    """Records lag. So each open outage takes its node's present state, and a node that has none gets one."""
    present = {}
    for status in nodes:
        if status.node.quiet_until <= now and (condition := status.condition):
            present[cluster, condition.subject, condition.kind] = condition
    outages = []
    for outage in known:
        if outage.ended is None and (condition := present.pop((outage.cluster, outage.node, outage.kind), None)):
            outage = outage._replace(condition=replace(condition, work=outage.condition.work))
        outages.append(outage)
    return outages + [Outage(cluster, it, it.since or now, None, source="cluster") for it in present.values()]


def accounted(cluster: str, accounts: Accounts, nodes: Mapping[str, Node], known: Sequence[Outage]) -> Iterator[Outage]:
    """The outages of GPU nodes that accounting remembers, each only until the bot's own record of it begins."""
    known_by_node = defaultdict(list)
    for outage in known:
        known_by_node[outage.cluster, outage.node].append(outage)
    for event in _joined(event for event in accounts.node_events if event.node in nodes):
        seen = [
            it.began for it in known_by_node[cluster, event.node] if it.overlaps(event.start, event.end or math.inf)
        ]
        end = min(seen) if seen else event.end
        if end is not None and end - event.start < _SHORTEST:
            continue
        troubles = (Trouble("quoted", event.reason) if event.reason else Trouble("no_reason_given"),)
        kind: NoticeKind = "down" if event.is_down else "drain"
        condition = Condition(kind, event.node, troubles=troubles, cards=nodes[event.node].cards)
        yield Outage(cluster, condition, event.start, end, source="accounting")


def _joined(events: Iterable[NodeEvent]) -> list[NodeEvent]:
    """Accounting begins a new event with each change of state or reason."""
    joined: list[NodeEvent] = []
    for event in sorted(events, key=lambda event: (event.node, event.start)):
        last = joined[-1] if joined else None
        is_alike = last and (last.node, last.is_down) == (event.node, event.is_down)
        if last and is_alike and event.start <= (last.end or event.start) + 1:
            joined[-1] = last._replace(end=event.end)
        else:
            joined.append(event)
    return joined
