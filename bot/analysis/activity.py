"""Join telemetry to nodes and holders, and find the held GPUs that do nothing."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Literal, NamedTuple

from bot.config import Idle
from bot.model import Device, Holder, Node, Snapshot
from bot.wording import HOUR, natural

Verdict = Literal["idle", "underused", "unknown"]

ENOUGH_COVERAGE = 0.8


class Finding(NamedTuple):
    verdict: Verdict
    node: Node
    holder: Holder
    gpus: int
    seconds: float  # for how long, as far as we know
    devices: Sequence[Device] = ()

    @property
    def hours_lost(self) -> float:
        """Card-hours. A slice or a share counts as its part of the node's cards."""
        pool = self.node.pool(self.holder.resource)
        cards = 1 if pool.kind == "whole" else min(1, self.node.cards / max(1, sum(p.total for p in self.node.pools)))
        unused = 1 if self.verdict == "idle" else 1 - (mean_of(d.mean for d in self.devices) or 0) / 100
        return self.gpus * cards * unused * self.seconds / HOUR


def mean_of(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def averages(devices: Sequence[Device]) -> tuple[float | None, float | None]:
    """Utilisation and memory use, in per cent."""
    return mean_of(d.utilization for d in devices), mean_of(d.memory_percent for d in devices)


class Activity:
    """One cluster's devices, by node. Attribution is worked out only for the nodes that are asked about."""

    def __init__(self, snapshot: Snapshot, devices: Sequence[Device], workload_name: Callable[[str], str]) -> None:
        self._snapshot, self._workload_name = snapshot, workload_name
        self.by_node: dict[str, list[Device]] = defaultdict(list)
        self.unmatched: list[Device] = []
        if not devices:
            return
        names = _spellings(node.name for node in snapshot.nodes)
        pods: dict[tuple[str, str], str] | None = None
        for device in devices:
            name = next(filter(None, map(names.get, device.hosts)), None)
            name = name or next(filter(None, (names.get(_short(host)) for host in device.hosts)), None)
            if name is None:  # the host label may be the exporter pod's name, or localhost
                pods = pods or {(h.team, h.name): h.node for h in snapshot.holders}
                name = next(filter(None, map(pods.get, self._workloads(device))), None)
            (self.by_node[name] if name else self.unmatched).append(device)

    def on(self, node: Node) -> list[tuple[Device, list[Holder]]]:
        devices = sorted(self.by_node.get(node.name, ()), key=lambda d: (natural(d.index), natural(d.instance)))
        # An exporter that names no pods still speaks for a job that has the whole node.
        alone = len(node.holders) == 1 and not any(pool.profile for pool in node.pools)
        if alone and node.holders[0].gpus == len(devices) == sum(pool.total for pool in node.pools):
            return [(device, list(node.holders)) for device in devices]
        return [(device, self._holders(node, device)) for device in devices]

    def of_holder(self, node: Node, holder: Holder) -> list[Device]:
        return [device for device, holders in self.on(node) if holder in holders]

    def findings(self, settings: Idle, now: float) -> list[Finding]:
        """Worst first."""
        found: list[Finding] = []
        for node in self._snapshot.nodes:
            pairs = self.on(node) if node.holders and node.state != "down" and node.name in self.by_node else []
            for holder in node.holders:
                devices = [device for device, holders in pairs if holder in holders]
                found += _judge(node, holder, devices, settings, now)
        return sorted(found, key=lambda finding: -finding.hours_lost if finding.devices else 0)

    def _workloads(self, device: Device) -> list[tuple[str, str]]:
        return [(team, self._workload_name(name)) for team, name in device.workloads]

    def _holders(self, node: Node, device: Device) -> list[Holder]:
        # Scheduler indices count slices where an exporter counts cards, so they match only on whole cards.
        by_index = all(pool.kind != "mig" for pool in node.pools)
        ids = {device.uuid, device.index if by_index else ""} - {""}
        if by_id := [holder for holder in node.holders if ids.intersection(holder.devices)]:
            return by_id
        named = {f"{team}/{name}" for team, name in self._workloads(device)}
        found = [h for h in node.holders if h.label in named or named.intersection(h.sharers)]
        # A whole card's utilisation says nothing of a slice: under MIG it is stuck at 0.
        return [holder for holder in found if device.instance or not node.pool(holder.resource).profile]


def _short(host: str) -> str:
    return host.lower().partition(".")[0]


def _spellings(names: Iterable[str]) -> Mapping[str, str]:
    """Each node under its name, and under its short name where that is unambiguous."""
    exact = {name: name for name in names}
    short: dict[str, str] = {}
    for name in exact:
        short[_short(name)] = "" if _short(name) in short else name
    return short | exact


def _judge(node: Node, holder: Holder, devices: list[Device], settings: Idle, now: float) -> list[Finding]:
    held_for = now - holder.since if holder.since else 0
    if not devices:
        return [Finding("unknown", node, holder, holder.gpus, held_for)]
    groups: dict[Verdict | None, list[Device]] = defaultdict(list)
    for device in devices:
        groups[_verdict(device, held_for, settings)].append(device)
    # Shares put several of a job's units on one device, and a stale label can add a device that isn't its.
    shared = node.pool(holder.resource).kind == "shared"
    if len(devices) > holder.gpus or (shared and len(groups) > 1):
        return [] if None in groups else [Finding("unknown", node, holder, holder.gpus, held_for)]
    findings = []
    if idle := groups["idle"]:
        quiet = now - max(device.quiet_since or now for device in idle)
        seconds = min(held_for, max(settings.window, quiet))
        findings.append(Finding("idle", node, holder, holder.gpus if shared else len(idle), seconds, idle))
    if underused := groups["underused"]:
        gpus = holder.gpus if shared else len(underused)
        findings.append(Finding("underused", node, holder, gpus, settings.window, underused))
    unseen = 0 if shared else holder.gpus - len(devices)
    if unknown := unseen + len(groups["unknown"]):
        findings.append(Finding("unknown", node, holder, unknown, held_for))
    return findings


def _verdict(device: Device, held_for: float, settings: Idle) -> Verdict | None:
    """None for a GPU that is working."""
    if device.peak is None or device.mean is None or device.utilization is None:
        return "unknown"
    if held_for < settings.window or device.coverage < ENOUGH_COVERAGE:
        return None if device.utilization >= settings.underused_utilization else "unknown"
    if max(device.peak, device.utilization) < settings.utilization:
        return "idle"
    memory = device.memory_percent
    light = device.mean < settings.underused_utilization and memory is not None and memory < settings.underused_memory
    return "underused" if light else None


def reserved_but_empty(snapshot: Snapshot) -> list[Node]:
    if snapshot.usage_unknown:
        return []
    return [
        node
        for node in snapshot.nodes
        if node.state == "reserved"
        and not node.in_use
        and not node.in_maintenance
        and any(pool.vacant for pool in node.pools)
    ]
