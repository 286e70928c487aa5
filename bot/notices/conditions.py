"""What is newsworthy in one reading, and about what it can say nothing."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime

from bot.analysis.activity import Finding, reserved_but_empty
from bot.analysis.cluster import ClusterView
from bot.analysis.tally import hardware_of
from bot.collector import Reading
from bot.config import NoticeKind
from bot.model import Holder, Node
from bot.store import Condition
from bot.wording import DAY, WEEK, listing

Key = tuple[NoticeKind, str]
_MOST_OWNERS = 50


@dataclass
class Observation:
    present: dict[Key, Condition] = field(default_factory=dict)
    unknown: set[Key] = field(default_factory=set)
    unknown_kinds: set[NoticeKind] = field(default_factory=set)
    subjects: set[str] = field(default_factory=set)  # all that still exist, troubled or not

    def add(self, condition: Condition) -> None:
        self.present[condition.kind, condition.subject] = condition

    def is_clear(self, key: Key) -> bool:
        """Missing data is never a recovery."""
        return key not in self.present and key not in self.unknown and key[0] not in self.unknown_kinds


def observe(
    reading: Reading, view: ClusterView | None, earlier: Mapping[str, Node], ongoing: Set[Key], now: float
) -> Observation:
    """`earlier` has the nodes of the last current reading, and `ongoing` the keys of unresolved incidents."""
    seen = Observation(subjects={reading.name})
    if view is None or not reading.is_current:
        seen.add(Condition("blind", reading.name, reason=reading.error or "nothing new has arrived from it"))
        seen.unknown_kinds = {"down", "drain", "lost", "idle", "maintenance"}
        return seen
    snapshot = view.snapshot
    seen.subjects |= {*view.nodes, *snapshot.other_nodes}
    for node in snapshot.nodes:
        if node.faults or not node.is_open:
            before = earlier.get(node.name)
            # Slurm kills a failed node's jobs at once, so only the reading before knows whose they were.
            holders = node.holders or (before.holders if before and before.is_open and node.state == "down" else ())
            _observe_node(seen, node, holders, not snapshot.usage_unknown, now)
    for name in snapshot.other_nodes & {*earlier, *(subject for _, subject in ongoing)}:
        _observe_vanished_gpus(seen, name, earlier.get(name), ongoing, now)
    for node in reserved_but_empty(snapshot):
        demand = view.demand.get(node.pools[0].label, "")
        seen.add(Condition("idle", node.name, "empty", node.reason or "", gpus=hardware_of(node), demand=demand))
    _observe_workloads(seen, view)
    for condition in _maintenance(view, now):
        seen.add(condition)
    if any(gap.blinds for gap in snapshot.gaps):
        seen.unknown_kinds |= {"idle", "maintenance"}
    if snapshot.usage_unknown:
        seen.unknown_kinds.add("idle")
    return seen


def _observe_vanished_gpus(seen: Observation, name: str, before: Node | None, ongoing: Set[Key], now: float) -> None:
    """Without labels it now looks like any node without GPUs, whose state we don't keep. It is no better."""
    seen.unknown |= {(kind, name) for kind in ("down", "drain", "idle")}
    if ("lost", name) in ongoing or (before and before.is_open and before.quiet_until <= now):
        seen.add(Condition("lost", name, reason="it no longer advertises any GPUs", gpus="no GPUs"))


def _observe_node(seen: Observation, node: Node, holders: Sequence[Holder], usage_known: bool, now: float) -> None:
    def condition(kind: NoticeKind, phase: str, reason: str) -> Condition:
        work = tuple(dict.fromkeys(_work(holder) for holder in holders))[:_MOST_OWNERS]
        since = None if kind == "lost" else node.since
        owners = _owners(holders) if kind != "lost" else ()
        return Condition(kind, node.name, phase, reason, since, None, hardware_of(node), (), work, owners)

    if node.quiet_until > now:
        seen.unknown |= {(kind, node.name) for kind in ("down", "drain", "lost", "idle")}
    elif node.state == "down":
        seen.add(condition("down", "down", node.reason or ""))
        seen.unknown |= {(kind, node.name) for kind in ("drain", "lost", "idle")}
    elif node.state in ("draining", "drained"):
        seen.add(condition("drain", node.state if usage_known else "closed", node.reason or ""))
        seen.unknown |= {("lost", node.name), ("idle", node.name)}  # a driver upgrade withdraws them all
    elif node.faults:
        seen.add(condition("lost", "", "; ".join(node.faults)))


def _work(holder: Holder) -> str:
    return f"{holder.label} ({holder.user})" if holder.user else holder.label


def _owners(holders: Sequence[Holder]) -> tuple[tuple[str | None, str, str], ...]:
    return tuple(dict.fromkeys((holder.user, holder.team, holder.label) for holder in holders))[:_MOST_OWNERS]


def _subject(holder: Holder) -> str:
    return f"{holder.team}/{holder.id}" if holder.id else holder.label


def _observe_workloads(seen: Observation, view: ClusterView) -> None:
    subjects = {_subject(holder) for holder in view.snapshot.holders}
    seen.subjects |= subjects
    if not view.has_telemetry:
        seen.unknown |= {("idle", subject) for subject in subjects}
        return
    idle: dict[str, list[Finding]] = defaultdict(list)
    for finding in view.findings:
        if finding.verdict == "idle":
            idle[_subject(finding.holder)].append(finding)
        elif finding.verdict == "unknown":
            seen.unknown.add(("idle", _subject(finding.holder)))
    for subject, findings in idle.items():
        first = findings[0]
        label = first.node.pool(first.holder.resource).label
        peak = max(device.peak or 0 for finding in findings for device in finding.devices)
        nodes = tuple(dict.fromkeys(finding.node.name for finding in findings))
        seen.add(
            Condition(
                kind="idle",
                subject=subject,
                phase="idle",
                reason=f"activity peaked at {peak:.0f}% on {listing(nodes)}",
                since=view.snapshot.observed_at - min(finding.seconds for finding in findings),
                gpus=f"{sum(finding.gpus for finding in findings)} × {label}",
                nodes=nodes,
                work=(_work(first.holder),),
                owners=_owners([first.holder]),
                demand=view.demand.get(label, ""),
            )
        )


def _maintenance(view: ClusterView, now: float) -> Iterator[Condition]:
    for window in view.snapshot.reservations:
        wait = window.start - now
        nodes = [view.nodes[name] for name in window.nodes if name in view.nodes] if window.maintenance else []
        if nodes and wait <= WEEK:
            phase = "under way" if wait <= 0 else "within a day" if wait <= DAY else "within a week"
            cards = sum(node.cards for node in nodes)
            until = min(window.end, window.start + 365 * DAY)
            # With its date, because a recurring window keeps its name.
            subject = f"{window.name} ({datetime.fromtimestamp(window.start):%d %b})"
            yield Condition("maintenance", subject, phase, window.hosts, window.start, until, f"{cards:,}")
