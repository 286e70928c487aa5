"""The cluster's quotas, queues, priorities and autoscalers, gathered from their records. They change seldom."""

from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

from bot.model import Job, Node, Quota
from bot.model.api_server import ApiServer
from bot.model.node_groups import NodeGroup
from bot.model.queues import Queue, QueueTree
from bot.model.rules import DisruptionBudget, Priority
from bot.model.volumes import StorageLimit
from bot.sources.kubernetes import autoscalers, gang_queues, karpenter, kinds
from bot.sources.kubernetes.kinds import ObjectKind
from bot.sources.kubernetes.kueue_queues import KueueQueues, with_all_flavors_in_mind
from bot.sources.kubernetes.namespaces import Namespace, by_namespace
from bot.sources.kubernetes.priorities import priorities


class Rules(NamedTuple):
    quotas: tuple[Quota, ...]
    queues: Mapping[str, Queue]
    queue_tree: QueueTree
    priorities: Mapping[str, Priority]
    disruption_budgets: tuple[DisruptionBudget, ...]
    autoscaler_groups: Sequence[autoscalers.GroupStatus]
    karpenter_pools: Sequence[karpenter.KarpenterPool]
    nodes_coming: Sequence[Node]
    namespaces: frozenset[str] | None  # that take new pods; None if we can't list them
    storage_limits: tuple[StorageLimit, ...]
    api_server: ApiServer

    def with_true_reason(self, waiting: Job) -> Job:
        return with_all_flavors_in_mind(waiting, self.queues, self.queue_tree)

    def node_groups(self, nodes: Sequence[Node], plain_nodes: Sequence[Node]) -> tuple[NodeGroup, ...]:
        groups = list(karpenter.node_groups(self.karpenter_pools, self.nodes_coming, nodes))
        if self.autoscaler_groups:
            groups += autoscalers.autoscaler_groups(self.autoscaler_groups, nodes, plain_nodes)
        return tuple(groups)


def rules_in(records: Mapping[str, Mapping[str, Any]], absent: Set[str], hidden: Set[str]) -> Rules:
    def each(kind: ObjectKind) -> list[Any]:
        return [record for _, record in sorted(records[kind.name].items())]

    kueue = KueueQueues(records, sees_cohorts="Cohort" not in hidden)
    limits = [limit for several in (*each(kinds.QUOTAS), *each(kinds.CLUSTER_QUOTAS)) for limit in several]
    quotas = [limit for limit in limits if isinstance(limit, Quota)]
    quotas += kueue.quotas()
    queues = kueue.queues()
    classes = priorities(records[kinds.PRIORITIES.name])
    for scheduler, kind in kinds.GANG_QUEUES.items():
        quotas += gang_queues.quotas(scheduler, records[kind.name])
        queues |= gang_queues.queues(scheduler, records[kind.name], classes)
    namespaces: Mapping[str, Namespace] = records[kinds.NAMESPACES.name]
    return Rules(
        quotas=tuple(quotas),
        queues=queues,
        queue_tree=kueue.tree(),
        priorities=classes,
        disruption_budgets=tuple(each(kinds.BUDGETS)),
        autoscaler_groups=[group for groups in each(kinds.AUTOSCALER) for group in groups],
        karpenter_pools=each(kinds.NODE_POOLS),
        nodes_coming=each(kinds.NODE_CLAIMS),
        namespaces=frozenset(name for name, it in namespaces.items() if not it.is_terminating) or None,
        storage_limits=tuple(limit for limit in limits if isinstance(limit, StorageLimit)),
        api_server=ApiServer(
            limit_ranges=None if kinds.LIMIT_RANGES.name in absent else by_namespace(records[kinds.LIMIT_RANGES.name]),
            security_levels={name: namespace.security_level for name, namespace in namespaces.items()},
            namespace_labels={name: namespace.labels for name, namespace in namespaces.items()},
            service_accounts=by_namespace(records[kinds.SERVICE_ACCOUNTS.name]),
        ),
    )
