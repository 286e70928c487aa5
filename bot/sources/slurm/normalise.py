"""One normaliser for every release and every route: replies in, snapshot out."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import TypeVar

from msgspec.structs import replace

from bot.config import Slurm
from bot.errors import UpstreamError
from bot.model import Gap, Node, Requirement, Reservation, Snapshot, hostlist
from bot.model.pace import give_way
from bot.model.text import clip, natural
from bot.sources.slurm import limits, topology
from bot.sources.slurm.accounting import Accounted
from bot.sources.slurm.afterwards import ended_jobs, with_shared_fates
from bot.sources.slurm.gres import expand_hosts, parse_gres, parse_tres
from bot.sources.slurm.jobs import Share, shares_of
from bot.sources.slurm.ledger import Ledger, licence_quotas
from bot.sources.slurm.nodes import hides_its_use, read_node
from bot.sources.slurm.occupancy import Occupancy
from bot.sources.slurm.partitions import (
    in_ordinary_use,
    overruns,
    partition_quotas,
    preemptors,
    read_partition,
    with_their_nodes,
)
from bot.sources.slurm.planning import read_planning
from bot.sources.slurm.profile import PROFILE
from bot.sources.slurm.records import NodeRecord, Replies, ReservationRecord, moment, words
from bot.sources.slurm.unchanged import Unchanged
from bot.sources.slurm.waiting import Queue, rivals_without_gpus

R = TypeVar("R")
T = TypeVar("T")


def snapshot_of(
    replies: Replies,
    settings: Slurm,
    now: float,
    *,
    accounted: Sequence[Accounted] = (),
    saved: bool = False,
    earlier: Snapshot | None = None,
) -> Snapshot:
    """For `saved` replies `now` is a guess, so only a node's own flags make it reserved."""
    if not replies.nodes:
        raise UpstreamError("Slurm listed no nodes")

    def each(noun: str, read: Callable[[R], T | None], records: Iterable[R]) -> list[T]:
        results = []
        for record in records:
            give_way()
            try:
                results.append(read(record))
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                replies.skip(noun, error)
        return [result for result in results if result is not None]

    records = {record.name: record for record in replies.nodes}
    jobs = list({job.job_id: job for job in replies.jobs}.values())
    accounts = limits.Accounts(replies)
    windows = each("reservation", lambda record: _reservation(record, records, accounts), replies.reservations)
    windows = sorted({w.name: w for w in windows if w.end > now}.values(), key=lambda window: window.start)
    running = _running_by_node(windows, now)
    shares = [share for found in each("job", lambda job: tuple(shares_of(job)), jobs) for share in found]
    by_node: dict[str, list[Share]] = defaultdict(list)
    for share in shares:
        by_node[share.node].append(share)
    places = topology.places(replies.topology)
    occupancy = Occupancy(jobs, overruns(replies), settings)
    unchanged = Unchanged(earlier)

    def node_of(record: NodeRecord) -> Node | None:
        flagged = {"RESERVED", "MAINTENANCE"} & record.flags
        covering = running.get(record.name, []) if flagged or not saved else []
        its_shares = by_node.get(record.name, ())
        node = read_node(record, its_shares, covering, settings)
        if node is None:
            return None
        node = _with_place(node, places.get(node.name))
        return unchanged.node(occupancy.with_every_job(node, record, its_shares))

    nodes = each("node", node_of, (records[name] for name in sorted(records, key=natural)))
    has_limits = replies.qos or replies.associations
    ledger = Ledger(jobs if has_limits else (), shares if has_limits else (), replies, now)
    of_qos = each("QOS", lambda qos: limits.qos_quotas(qos, replies, ledger), replies.qos)
    by_association = each(
        "association", lambda row: limits.association_quotas(row, accounts, ledger), accounts.associations
    )
    of_associations = list(chain(*by_association))
    scaled = each("QOS", lambda qos: limits.scaled_by(qos, replies.partitions, of_associations), replies.qos)
    quotas = (
        *chain(*each("partition", partition_quotas, replies.partitions)),
        *limits.as_far_as_known(chain(*of_qos, of_associations, *scaled), replies, saved),
        *licence_quotas(replies.licences, jobs),
    )
    in_use = in_ordinary_use(jobs)
    partitions = each("partition", lambda it: read_partition(it, accounts, replies, in_use), replies.partitions)
    with_gpus = {node.name: node for node in nodes}
    maintenance = [(w, [with_gpus[name] for name in w.nodes if name in with_gpus]) for w in windows if w.maintenance]
    queue = Queue(jobs, maintenance, now, settings, knows_features=any(it.features for it in records.values()))
    waiting = each("job", lambda record: unchanged.job(queue.waiting_job(record)), jobs)
    other_nodes = frozenset(records.keys() - with_gpus.keys())
    without_gpus = each("job", queue.job_without_gpus, rivals_without_gpus(jobs, nodes))
    ended = each("job", lambda record: unchanged.job(queue.ended_job(record)), jobs)
    skipped = [Gap("counts", "skipped", tuple(replies.skipped))] if replies.skipped else []
    return Snapshot(
        profile=PROFILE,
        observed_at=now,
        own_name=accounts.cluster,
        nodes=tuple(nodes),
        other_nodes=other_nodes,
        waiting=tuple(sorted(waiting, key=lambda job: job.since or 0)),
        planning=read_planning(replies, without_gpus),
        topology=topology.levels(places),
        preemptors=preemptors(replies),
        ended=with_shared_fates(ended_jobs(ended, jobs, accounted, settings)),
        fair_shares=replies.fair_shares,
        quotas=quotas,
        partitions=with_their_nodes(partitions, records.values(), with_gpus.keys()),
        reservations=tuple(windows),
        teams=frozenset(str(a.get("account")) for a in accounts.associations) or None,
        users=accounts.identities(),
        gaps=(*replies.gaps, *skipped, *_unseen_use([records[node.name] for node in nodes], by_node)),
    )


def _with_place(node: Node, place: Mapping[str, str] | None) -> Node:
    return replace(node, labels={**node.labels, **place}) if place else node


def _running_by_node(windows: Sequence[Reservation], now: float) -> dict[str, list[Reservation]]:
    by_node = defaultdict(list)
    running = [window for window in windows if window.start <= now]
    for window in sorted(running, key=lambda window: not window.maintenance):
        for name in window.nodes:
            by_node[name].append(window)
    return by_node


def _reservation(
    record: ReservationRecord, every_node: Mapping[str, NodeRecord], accounts: limits.Accounts
) -> Reservation | None:
    nodes = frozenset(every_node if record.node_list == "ALL" else expand_hosts(record.node_list or ""))
    if not nodes and not record.licenses:
        return None
    flags = set(words(record.flags))
    hosts = "" if nodes >= every_node.keys() else clip(hostlist.collapse(nodes), 80)
    maintenance = bool(nodes and {"MAINT", "MAINTENANCE"} & flags)
    amounts = parse_tres(record.tres or "")
    cpu_milli = sum(every_node[name].cpu_milli for name in nodes if name in every_node)
    is_partial = not maintenance and 0 < amounts.get("cpu", 0) < cpu_milli
    return Reservation(
        name=record.name,
        nodes=nodes,
        hosts=hosts,
        start=moment(record.start_time) or 0,
        end=moment(record.end_time) or math.inf,
        maintenance=maintenance,
        owners=tuple(dict.fromkeys([*words(record.users), *words(record.accounts)])),
        part=amounts if is_partial else None,
        admits=tuple(_who_may_use(record, accounts)),
        partition=record.partition or None,
        is_flexible=not nodes or bool({"FLEX", "ANY_NODES", "TIME_FLOAT"} & flags),
    )


def _who_may_use(record: ReservationRecord, accounts: limits.Accounts) -> Iterator[Requirement]:
    """A list either names all who may, or with a minus before each, all who may not."""
    for trait, listed in (("user", record.users), ("team", record.accounts), ("group", record.groups)):
        if names := tuple(name.removeprefix("-") for name in words(listed)):
            operator = "NotIn" if words(listed)[0].startswith("-") else "In"
            yield Requirement(trait, operator, accounts.under(names) if trait == "team" else names)


def _unseen_use(records: Sequence[NodeRecord], shares: dict[str, list[Share]]) -> Iterator[Gap]:
    if without_details := sum(hides_its_use(record, shares.get(record.name, ())) for record in records):
        yield Gap("counts", "no_gpu_details", count=without_details)
    unexplained = 0
    for record in records:
        if "COMPLETING" in record.flags:
            continue  # a job that is ending no longer says which GPUs it has
        used = sum(gres.count for gres in parse_gres(record.gres_used or "") if gres.name == "gpu")
        seen = sum(share.gres.count for share in shares.get(record.name, ()) if share.gres.name == "gpu")
        unexplained += max(0, used - seen)
    if unexplained:
        yield Gap("counts", "hidden_jobs", count=unexplained)
