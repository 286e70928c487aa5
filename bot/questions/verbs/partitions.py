"""Slurm's partitions: each one's limits, free GPUs and backlog. It is asked as `nodes partitions`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec import Struct

from bot.languages import mark, tr, tr_as, tr_n
from bot.model import Partition, Quota
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.published import Published, Words
from bot.questions.question import Result
from bot.wording.amounts import exact_duration, gpus, job_count, listing, node_count, part_of
from bot.wording.document import Document, Table
from bot.wording.quotas import per_scope, quota_amount
from bot.wording.reasons import partition_state, requirement_text


class PartitionRow(Struct):
    cluster: ClusterView
    name: str
    state: str
    default: bool
    nodes: int
    gpus: int
    free: int
    waiting_jobs: int
    waiting_gpus: int
    max_seconds: float | None
    limits: list[Words]


@dataclass(frozen=True)
class Partitions(Result):
    partitions: Published[list[PartitionRow]]

    def document(self, context: Context) -> Document:
        def cells(row: PartitionRow) -> list[str]:
            name = row.name + ("*" if row.default else "")
            backlog = f"{job_count(row.waiting_jobs)}, {gpus(row.waiting_gpus)}" if row.waiting_jobs else "-"
            return [
                context.with_cluster(row.cluster, name),
                part_of(row.free, row.gpus),
                backlog,
                ", ".join(map(str, row.limits)) or tr_as("limits", "none"),
            ]

        if not self.partitions:
            return Document(tr("I see no partitions with GPUs. Only Slurm has them."))
        headline = tr_n("{n} partition with GPUs.", "{n} partitions with GPUs.", len(self.partitions))
        columns = [tr("partition"), tr_as("column", "free"), tr_as("column", "waiting"), tr("limits")]
        return Document(headline, [Table(self.partitions, cells, columns)])


def partitions(context: Context) -> Partitions:
    return Partitions([row for cluster in context.clusters for row in _rows(cluster)])


def _rows(cluster: ClusterView) -> Iterator[PartitionRow]:
    snapshot = cluster.snapshot
    for name, nodes in sorted(cluster.names.by_partition.items()):
        partition = snapshot.partition(name)
        pools = [pool for node in nodes for pool in node.pools if pool.kind == "whole"]
        waiting = [job for job in snapshot.waiting if name in job.partitions]
        quotas = [quota for quota in snapshot.quotas if len(quota.scope) == 1 and name in quota.scope_of("partition")]
        yield PartitionRow(
            cluster=cluster,
            name=name,
            state=partition.closed or "up",
            default=partition.is_default,
            nodes=len(nodes),
            gpus=sum(pool.total for pool in pools),
            free=sum(pool.free for pool in pools),
            waiting_jobs=sum(job.tasks for job in waiting),
            waiting_gpus=sum(job.gpus_at_once for job in waiting if job.shape.kind == "whole"),
            max_seconds=partition.max_seconds,
            limits=list(_limits(partition, quotas)),
        )


def _limits(partition: Partition, quotas: Sequence[Quota]) -> Iterator[Words]:
    if partition.closed:
        yield Words(partition_state, partition.closed)
    if partition.max_seconds:
        yield Words(exact_duration, partition.max_seconds)
    if partition.min_nodes > 1:
        yield Words(lambda nodes: tr("{amount} or more", amount=node_count(nodes)), partition.min_nodes)
    for quota in quotas:
        yield Words(_quota_text, quota)
    if partition.exclusive:
        yield Words(tr, mark("one job to a node") if partition.exclusive == "job" else mark("one user to a node"))
    for requirement in partition.admits:
        yield Words(requirement_text, requirement)
    if partition.unix_groups:
        yield Words(lambda names: tr("groups {names}", names=listing(names)), partition.unix_groups)


def _quota_text(quota: Quota) -> str:
    amount = quota_amount(quota.resource, quota.limit)
    if quota.is_minimum:
        amount = tr("{amount} or more", amount=amount)
    return per_scope(amount, quota.per)
