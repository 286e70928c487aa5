"""Which GPUs were a job's own, and what their readings add up to."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from bot.config import Cluster
from bot.model import Node, Snapshot
from bot.model.efficiency import Efficiency
from bot.model.job_runs import JobRun, Seat
from bot.model.node_names import short_host
from bot.model.per_snapshot import nodes_by_name, once_per_snapshot
from bot.model.statuses import Kind
from bot.model.units import MINUTE

ENOUGH_COVERAGE = 0.8  # of a job's time. With less, the gaps may hide another job altogether
ECHO_LASTS = MINUTE  # an exporter repeats a reading until its next, so a job's first may be of the job before


class GpuUse(NamedTuple):
    """One GPU's activity, or its memory, over one job's time."""

    coverage: float  # the share of that time that has samples
    mean: float
    peak: float


class OwnGpus:
    """What an exporter may call one run, and where the run's GPUs were."""

    def __init__(self, run: JobRun, snapshot: Snapshot | None, settings: Cluster) -> None:
        self.run, self._snapshot, self._settings = run, snapshot, settings
        self._nodes = nodes_by_name(snapshot) if snapshot else {}
        self._kinds = {kind for node in {seat.node for seat in run.seats} or {""} for kind in self._kinds_on(node)}

    @property
    def are_shared(self) -> bool:
        """Then their readings are those of every job on them."""
        if "shared" in self._kinds or (self.run.asked and self.run.asked.shape.share):
            return True
        pods = self.pods
        holders = (holder for node in self._own_nodes() for holder in node.holders)
        return any(holder.sharers for holder in holders if holder.team == self.run.team and holder.name in pods)

    @property
    def are_slices(self) -> bool:
        return "mig" in self._kinds

    @property
    def pods(self) -> dict[str, Seat]:
        """By name. A Slurm job has none."""
        if self.run.has_own_id:
            return {}
        return {seat.member: seat for seat in self.run.seats or [Seat(self.run.name, "", self.run.gpus)]}

    @property
    def job_ids(self) -> set[str]:
        return {self.run.plain_id or self.run.id} if self.run.has_own_id else set()

    def hosts(self) -> dict[str, str]:
        """Its nodes, under every name that an exporter may have for them, in lower case."""
        hosts = {alias.lower(): node.name for node in self._own_nodes() for alias in node.aliases}
        for seat in self.run.seats:
            short = short_host(seat.node)
            if self._snapshot and seat.node in self._nodes and _short_names(self._snapshot)[short] == 1:
                hosts[short] = seat.node
            hosts[seat.node.lower()] = seat.node
        return {host: node for host, node in hosts.items() if host}

    def devices_on(self, node: str) -> set[str]:
        """The UUIDs and indices of its GPUs there, as far as an exporter means the same by them."""
        if self._has_slices(node):  # a slice has its card's index and UUID
            return set()
        seats = [seat for seat in self.run.seats if seat.node == node]
        orders_agree = self._settings.numbers_gpus_as_exporters_do
        given = {device for seat in seats for device in seat.devices if orders_agree or not device.isdecimal()}
        return given.union(*(seat.cards for seat in seats))

    def cards_if_all_on(self, node: str) -> int:
        """How many cards it held there, if that is all the node has. Otherwise 0."""
        if node not in self._nodes or self._has_slices(node):
            return 0
        if sum(seat.gpus for seat in self.run.seats) != self.run.gpus:  # some took over from others
            return 0
        held = sum(seat.gpus for seat in self.run.seats if seat.node == node)
        return held if held == sum(pool.total for pool in self._nodes[node].pools if pool.kind == "whole") else 0

    def _own_nodes(self) -> Iterable[Node]:
        return (self._nodes[name] for name in {seat.node for seat in self.run.seats} if name in self._nodes)

    def _has_slices(self, node: str) -> bool:
        return node in self._nodes and any(pool.kind == "mig" for pool in self._nodes[node].pools)

    def _kinds_on(self, name: str) -> set[Kind]:
        """A node may give a slice or a share to a pod that asks for a plain GPU."""
        node = self._nodes.get(name)
        offered = {pool.kind for pool in node.pools if pool.total} if node else set()
        if self.run.asked and (self.run.asked.shape.kind in offered or not offered):
            return {self.run.asked.shape.kind}
        return offered


@once_per_snapshot
def _short_names(snapshot: Snapshot) -> Counter[str]:
    return Counter(short_host(node.name) for node in snapshot.nodes)


def node_called(host: str, hosts: dict[str, str]) -> str | None:
    """`host` may have a domain and a port besides."""
    host = re.sub(r":\d+$", "", host.lower())
    if node := hosts.get(host):
        return node
    node = hosts.get(short_host(host))
    return node if node and "." not in node else None  # with another domain, it is another machine


def gpu_efficiency(gpus: int, activity: Sequence[GpuUse], memory: Sequence[GpuUse], idle_below: float) -> Efficiency:
    """From one use for each GPU that has readings. A peak, or a count of the unused, needs all of them."""
    busy = unused = memory_peak = None
    if _cover(activity, gpus):
        busy = sum(use.mean * use.coverage for use in activity) / sum(use.coverage for use in activity) / 100
    if len(activity) == gpus and _cover_each(activity, gpus):
        unused = sum(max(use.peak, use.mean) < idle_below for use in activity)  # the mean has its first minute too
    if _cover_each(memory, gpus):
        memory_peak = max(use.peak for use in memory)
    return Efficiency(gpu_busy=busy, gpus_unused=unused, gpu_memory_peak_mib=memory_peak)


def _cover(uses: Sequence[GpuUse], gpus: int) -> bool:
    return gpus > 0 and sum(use.coverage for use in uses) >= ENOUGH_COVERAGE * gpus


def _cover_each(uses: Sequence[GpuUse], gpus: int) -> bool:
    if len(uses) > gpus:  # members took over from each other, on other GPUs
        return _cover(uses, gpus)
    return len(uses) == gpus > 0 and all(use.coverage >= ENOUGH_COVERAGE for use in uses)
