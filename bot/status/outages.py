"""What broke, what that cost, and which nodes keep failing."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from bot.model import Node, Trouble
from bot.model.endings import Ending
from bot.model.hostlist import is_listed
from bot.model.incidents import Condition, Incident, NoticeKind, Workload
from bot.model.job_runs import Accounts, JobRun, NodeEvent
from bot.model.units import HOUR, MINUTE
from bot.status.node_status import NodeStatus

_SHORTEST = MINUTE  # of accounting's events: a restart of the controller makes shorter ones
_LAG = 5 * MINUTE  # between a node's failure and the end of its jobs
_EVICTED_WITHIN = 15 * MINUTE  # of a node's failure, Kubernetes has given up on its pods


class Outage(NamedTuple):
    cluster: str
    condition: Condition  # of a node that is down, drained or faulty
    began: float  # the present, unless it `has_a_known_start`
    ended: float | None
    emptied: float | None = None  # a draining node's GPUs go on working until then
    jobs_lost: tuple[JobRun, ...] = ()  # that were seen to end with it
    times: int = 1
    post: str | None = None  # the key of its notice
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


def recorded(incidents: Iterable[Incident]) -> Iterator[Outage]:
    for incident in incidents:
        if incident.confirmed and incident.condition.kind in ("down", "drain", "lost"):
            yield Outage(
                cluster=incident.cluster,
                condition=incident.condition,
                began=incident.began,
                ended=incident.ended,
                emptied=next((event.at for event in incident.events if event.what == "drained"), None),
                times=1 + incident.relapses,
                post=f"{incident.message}/{incident.channel}" if incident.message else None,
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
    failed = [(run, run.ending) for run in accounts.runs if run.ending and run.ending.how == "NODE_FAIL"]
    for event in _joined(event for event in accounts.node_events if event.node in nodes):
        seen = [
            it.began for it in known_by_node[cluster, event.node] if it.overlaps(event.start, event.end or math.inf)
        ]
        end = min(seen) if seen else event.end
        if end is not None and end - event.start < _SHORTEST:
            continue
        lost = tuple(
            run
            for run, ending in failed
            if abs((ending.at or 0) - event.start) <= _LAG and _ended_on(event.node, ending)
        )
        troubles = (Trouble("quoted", event.reason) if event.reason else Trouble("no_reason_given"),)
        kind: NoticeKind = "down" if event.is_down else "drain"
        condition = Condition(kind, event.node, troubles=troubles, cards=nodes[event.node].cards)
        yield Outage(cluster, condition, event.start, end, jobs_lost=lost, source="accounting")


def with_jobs_lost(outages: Iterable[Outage], runs: Iterable[JobRun], going_on: Container[str]) -> Iterator[Outage]:
    """For one cluster. A job may outlive its node's failure, or be started again: `going_on` has the ids of those."""
    by_name = defaultdict(list)
    for run in runs:
        by_name[run.team, run.name].append(run)
    for outage in outages:
        namesakes = [run for job in outage.work for run in by_name[job.team, job.name]]
        ended = dict.fromkeys([*outage.jobs_lost, *(run for run in namesakes if _ended_with(outage, run))])
        yield outage._replace(jobs_lost=tuple(run for run in ended if run.id not in going_on))


def _ended_with(outage: Outage, run: JobRun) -> bool:
    if not (run.started and run.ended and run.ending) or run.ending.how in ("COMPLETED", "REQUEUED"):
        return False
    if not outage.began - _LAG <= run.ended <= (outage.ended or math.inf) + _LAG:
        return False
    ended_there = _ended_on(outage.node, run.ending)
    if ended_there:
        return True
    place_is_unknown = ended_there is None
    if run.has_own_id:  # then it may only have the same name
        return place_is_unknown and run.ended <= outage.began + _LAG
    return place_is_unknown or run.ended <= outage.began + _EVICTED_WITHIN  # another member may give up first


def _ended_on(node: str, ending: Ending) -> bool | None:
    """None where the ending doesn't say."""
    try:
        return is_listed(node, ending.nodes) if ending.nodes else None
    except ValueError:  # a long list is cut short
        return None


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


class Failures(Struct, frozen=True):
    node: str
    times: int


def failures_in(outages: Sequence[Outage], start: float, end: float) -> list[Failures]:
    """How often each node went down or had a GPU fault, most first. A drain is planned, and so is a reboot in one."""
    drains = defaultdict(list)
    for outage in outages:
        if outage.kind == "drain":
            drains[outage.cluster, outage.node].append(outage)
    times: Counter[tuple[str, str]] = Counter()
    for outage in outages:
        node = outage.cluster, outage.node
        was_drained = any(it.began < outage.began < (it.ended or end) for it in drains[node])
        if outage.kind != "drain" and not was_drained and outage.overlaps(start, end):
            times[node] += outage.times
    return [Failures(name, number) for (_, name), number in times.most_common()]
