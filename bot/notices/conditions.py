"""What is newsworthy in one reading, and about what it can say nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from msgspec.structs import replace

from bot.config import Prices
from bot.model import GpuCount, Member, Node, Reservation, Trouble
from bot.model.incidents import Condition, NoticeKind, Phase, Workload
from bot.model.pace import give_way
from bot.model.units import DAY, WEEK
from bot.questions.cluster import ClusterView
from bot.sources.collector import Reading
from bot.status import Finding, NodeStatus, cost_of, driver_of

Key = tuple[NoticeKind, str]  # and the subject
Ongoing = Mapping[Key, Condition]  # of the unresolved incidents
MOST_OWNERS = 50
# What we can't tell of a node while it has one trouble. A driver upgrade, say, withdraws all of a drained node's GPUs.
_HIDDEN_BY: dict[NoticeKind, tuple[NoticeKind, ...]] = {
    "down": ("drain", "lost", "idle"),
    "drain": ("lost", "idle"),
    "lost": (),
}


@dataclass
class Observation:
    """The conditions that one reading shows, and those that it can neither show nor rule out."""

    present: dict[Key, Condition] = field(default_factory=dict)
    unknown: set[Key] = field(default_factory=set)
    unknown_kinds: set[NoticeKind] = field(default_factory=set)
    subjects: set[str] = field(default_factory=set)  # all that still exist, troubled or not

    def add(self, condition: Condition) -> None:
        self.present[condition.kind, condition.subject] = condition

    def cannot_tell(self, subject: str, *kinds: NoticeKind) -> None:
        self.unknown.update((kind, subject) for kind in kinds)

    def is_clear(self, key: Key) -> bool:
        """Missing data is never a recovery."""
        kind, _ = key
        return key not in self.present and key not in self.unknown and kind not in self.unknown_kinds


def observe(
    reading: Reading,
    cluster: ClusterView | None,
    earlier: Mapping[str, Node],
    ongoing: Ongoing,
    prices: Prices,
    now: float,
) -> Observation:
    """`earlier` has the nodes of the last current reading."""
    seen = Observation(subjects={reading.name})
    if cluster is None or not reading.is_current:
        why = Trouble("quoted", reading.error) if reading.error else Trouble("no_news")
        seen.add(Condition("blind", reading.name, troubles=(why,)))
        seen.unknown_kinds = {"down", "drain", "lost", "idle", "maintenance"}
        return seen

    snapshot = cluster.snapshot
    seen.subjects |= {*cluster.nodes, *snapshot.other_nodes}
    for status in cluster.fleet.out_or_faulty:
        _observe_node(seen, status, earlier.get(status.node.name), now)
    _add_stranded_gpus(seen, cluster, ongoing)
    _add_what_nodes_share(seen, cluster, ongoing)
    for (kind, name), condition in ongoing.items():
        if name in cluster.nodes and cluster.fleet.cannot_see_if_repaired(condition):
            seen.cannot_tell(name, kind)
    had_gpus = {*earlier, *(subject for _, subject in ongoing)}
    for name in snapshot.other_nodes & had_gpus:
        _observe_vanished_gpus(seen, name, earlier.get(name), ongoing, now)
    for node in cluster.fleet.reserved_but_empty:
        demand = cluster.work.demand.get(node.pools[0].label)
        kept_for = cluster.fleet.nodes[node.name].why_closed
        seen.add(Condition("idle", node.name, "empty", kept_for, gpus=node.hardware, demand=demand))
    _observe_workloads(seen, cluster, ongoing, prices)
    for condition in _maintenance(cluster, now):
        seen.add(condition)

    if any(gap.hides_rules and gap.topic == "counts" for gap in snapshot.gaps):  # reservations among them
        seen.unknown_kinds |= {"idle", "maintenance"}
    if snapshot.usage_unknown:
        seen.unknown_kinds.add("idle")
    return seen


def _holders_hit(node: Node, before: Node | None) -> Sequence[Member]:
    """Slurm kills a failed node's jobs at once, so only the reading before knows whose they were."""
    if node.holders or node.state != "down" or before is None:
        return node.holders
    return before.holders if before.is_open else ()


def _observe_node(seen: Observation, status: NodeStatus, before: Node | None, now: float) -> None:
    node, condition = status.node, status.condition
    if node.quiet_until > now:
        seen.cannot_tell(node.name, "down", "drain", "lost", "idle")
    elif condition:
        work = _workloads(_holders_hit(node, before))
        seen.add(replace(condition, work=work, owners=() if condition.kind == "lost" else work))
        seen.cannot_tell(node.name, *_HIDDEN_BY[condition.kind])


def _observe_vanished_gpus(seen: Observation, name: str, before: Node | None, ongoing: Ongoing, now: float) -> None:
    """Without labels it now looks like any node without GPUs, whose state we don't keep. It is no better."""
    seen.cannot_tell(name, "down", "drain", "idle")
    was_in_service = before is not None and before.is_open and before.quiet_until <= now
    if was_in_service or ("lost", name) in ongoing:
        seen.add(Condition("lost", name, troubles=(Trouble("no_gpus", about="vanished"),)))


def _add_stranded_gpus(seen: Observation, cluster: ClusterView, ongoing: Ongoing) -> None:
    """What the jobs of each node that is down still hold elsewhere, also once its pods have been evicted."""
    for key, condition in list(seen.present.items()):
        if condition.kind == "down":
            work = ongoing.get(key, condition).work or condition.work
            stranded = {job.label: gpus for job in work if (gpus := cluster.work.held_in_vain[job.label])}
            seen.add(replace(condition, stranded_by_job=stranded))


def _add_what_nodes_share(seen: Observation, cluster: ClusterView, ongoing: Ongoing) -> None:
    """It is kept as it first was, so most rounds look at no other node."""
    new = []
    for key, condition in list(seen.present.items()):
        if old := ongoing.get(key):
            seen.add(replace(condition, places=old.places, driver=old.driver, drained_for=old.drained_for))
        else:
            new.append(condition)
    if not new:
        return
    nodes, devices = cluster.nodes, cluster.activity.by_node
    drivers = {name: driver_of(node, devices.get(name, ())) for name, node in nodes.items()}
    drivers_differ = len(set(drivers.values()) - {""}) > 1
    levels = {
        level: label
        for level, label in cluster.snapshot.topology.items()
        if len({node.labels.get(label) for node in nodes.values()}) > 1
    }
    for condition in new:
        name = condition.subject
        labels = nodes[name].labels
        places = {level: labels[label] for level, label in levels.items() if label in labels}
        driver = drivers[name] if drivers_differ else ""
        drain = ongoing.get(("drain", name)) if condition.kind == "down" else None
        seen.add(replace(condition, places=places, driver=driver, drained_for=drain.troubles if drain else ()))


def _workloads(holders: Sequence[Member]) -> tuple[Workload, ...]:
    return tuple(dict.fromkeys(Workload(holder.team, holder.job_name, holder.user) for holder in holders))[:MOST_OWNERS]


def _subject(holder: Member, ongoing: Ongoing) -> str:
    """The name of its job. An incident that an earlier release opened about the pod alone goes on as that."""
    if holder.id:
        return f"{holder.team}/{holder.id}"
    return holder.label if ("idle", holder.label) in ongoing else f"{holder.team}/{holder.job_name}"


def _observe_workloads(seen: Observation, cluster: ClusterView, ongoing: Ongoing, prices: Prices) -> None:
    subjects: Counter[str] = Counter()  # each with the GPUs that it holds
    for holder in cluster.snapshot.holders:
        give_way()
        subjects[_subject(holder, ongoing)] += holder.gpus
    seen.subjects.update(subjects)
    if not cluster.has_telemetry:
        seen.unknown |= {("idle", subject) for subject in subjects}
        return
    idle: dict[str, list[Finding]] = defaultdict(list)
    for finding in cluster.fleet.findings:
        if finding.level == "idle":
            idle[_subject(finding.holder, ongoing)].append(finding)
        elif finding.level == "unknown":
            seen.cannot_tell(_subject(finding.holder, ongoing), "idle")
    for subject, findings in idle.items():
        seen.add(_idle_job(cluster, subject, findings, subjects[subject], prices))


def _idle_job(cluster: ClusterView, subject: str, findings: Sequence[Finding], held: int, prices: Prices) -> Condition:
    idle = sum(finding.gpus for finding in findings)
    model = findings[0].pool.label
    work = _workloads([findings[0].holder])
    return Condition(
        kind="idle",
        subject=subject,
        phase="idle",
        since=cluster.snapshot.observed_at - min(finding.seconds for finding in findings),
        gpus=(GpuCount(idle, model),),
        held=held if held > idle else 0,
        work=work,
        owners=work,
        nodes=tuple(dict.fromkeys(finding.node.name for finding in findings)),
        peak_percent=max(device.peak or 0 for finding in findings for device in finding.devices),
        demand=cluster.work.demand.get(model),
        hourly_cost=cost_of(prices, [(finding.pool.label, finding.gpus) for finding in findings]),
    )


def _maintenance(cluster: ClusterView, now: float) -> Iterator[Condition]:
    for window in cluster.fleet.maintenance:
        nodes = [cluster.nodes[name] for name in window.nodes if name in cluster.nodes]
        phase = _maintenance_phase(window, now)
        if nodes and phase:
            yield Condition(
                kind="maintenance",
                # With its date, because a recurring window keeps its name.
                subject=f"{window.name} ({datetime.fromtimestamp(window.start):%d %b})",
                phase=phase,
                since=window.start,
                gpus=(GpuCount(sum(node.cards for node in nodes)),),
                hosts=window.hosts,
                until=min(window.end, window.start + 365 * DAY),
            )


def _maintenance_phase(window: Reservation, now: float) -> Phase | None:
    starts_in = window.start - now
    if starts_in <= 0:
        return "under way"
    if starts_in <= DAY:
        return "within a day"
    return "within a week" if starts_in <= WEEK else None
