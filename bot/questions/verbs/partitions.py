"""Slurm's partitions: each one's limits, free GPUs and backlog. It is asked as `nodes partitions`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

from bot.languages import tr, tr_as, tr_n
from bot.model import Partition, Quota
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.question import Result
from bot.wording.amounts import exact_duration, gpus, job_count, listing, node_count, part_of
from bot.wording.document import Document, Table
from bot.wording.quotas import per_scope, quota_amount
from bot.wording.reasons import partition_state, requirement_text


class PartitionRow(TypedDict):
    cluster: str
    name: str
    state: str
    default: bool
    nodes: int
    gpus: int
    free: int
    waiting_jobs: int
    waiting_gpus: int
    max_seconds: float | None
    limits: list[str]


class PartitionsJson(TypedDict):
    partitions: list[PartitionRow]


class Row(NamedTuple):
    cluster: ClusterView
    partition: Partition
    nodes: int
    gpus: int
    free: int
    waiting_jobs: int
    waiting_gpus: int
    quotas: list[Quota]


@dataclass(frozen=True)
class Partitions(Result):
    rows: list[Row]

    def json(self) -> PartitionsJson:
        return {"partitions": [_json_row(row) for row in self.rows]}

    def document(self, context: Context) -> Document:
        def cells(row: Row) -> list[str]:
            name = row.partition.name + ("*" if row.partition.is_default else "")
            backlog = f"{job_count(row.waiting_jobs)}, {gpus(row.waiting_gpus)}" if row.waiting_jobs else "-"
            return [
                context.with_cluster(row.cluster, name),
                part_of(row.free, row.gpus),
                backlog,
                ", ".join(_limits(row)) or tr_as("limits", "none"),
            ]

        if not self.rows:
            return Document(tr("I see no partitions with GPUs. Only Slurm has them."))
        headline = tr_n("{n} partition with GPUs.", "{n} partitions with GPUs.", len(self.rows))
        columns = [tr("partition"), tr_as("column", "free"), tr_as("column", "waiting"), tr("limits")]
        return Document(headline, [Table(self.rows, cells, columns)])


def partitions(context: Context) -> Partitions:
    return Partitions([row for cluster in context.clusters for row in _rows(cluster)])


def _rows(cluster: ClusterView) -> Iterator[Row]:
    snapshot = cluster.snapshot
    for name in sorted({name for node in snapshot.nodes for name in node.partitions}):
        nodes = [node for node in snapshot.nodes if name in (node.partitions)]
        pools = [pool for node in nodes for pool in node.pools if pool.kind == "whole"]
        waiting = [job for job in snapshot.waiting if name in job.partitions]
        yield Row(
            cluster=cluster,
            partition=snapshot.partition(name),
            nodes=len(nodes),
            gpus=sum(pool.total for pool in pools),
            free=sum(pool.free for pool in pools),
            waiting_jobs=sum(job.tasks for job in waiting),
            waiting_gpus=sum(job.gpus_at_once for job in waiting),
            quotas=[
                quota for quota in snapshot.quotas if len(quota.scope) == 1 and name in quota.scope_of("partition")
            ],
        )


def _limits(row: Row) -> Iterator[str]:
    partition = row.partition
    if partition.closed:
        yield partition_state(partition.closed)
    if partition.max_seconds:
        yield exact_duration(partition.max_seconds)
    if partition.min_nodes > 1:
        yield tr("{amount} or more", amount=node_count(partition.min_nodes))
    for quota in row.quotas:
        amount = quota_amount(quota.resource, quota.limit)
        if quota.is_minimum:
            amount = tr("{amount} or more", amount=amount)
        yield per_scope(amount, quota.per)
    if partition.exclusive:
        yield tr("one job to a node") if partition.exclusive == "job" else tr("one user to a node")
    yield from map(requirement_text, partition.admits)
    if partition.unix_groups:
        yield tr("groups {names}", names=listing(partition.unix_groups))


def _json_row(row: Row) -> PartitionRow:
    return {
        "cluster": row.cluster.name,
        "name": row.partition.name,
        "state": row.partition.closed or "up",
        "default": row.partition.is_default,
        "nodes": row.nodes,
        "gpus": row.gpus,
        "free": row.free,
        "waiting_jobs": row.waiting_jobs,
        "waiting_gpus": row.waiting_gpus,
        "max_seconds": row.partition.max_seconds,
        "limits": list(_limits(row)),
    }
