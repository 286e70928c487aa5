"""A file may bring the Kueue queues that its job goes to. They are judged as if they had been applied first."""

from collections import defaultdict
from typing import Any

from msgspec.structs import replace

from bot.config import Kubernetes
from bot.model import Snapshot
from bot.sources.kubernetes import kinds, kueue_queues
from bot.sources.kubernetes.objects import convert
from bot.sources.kubernetes.pod_templates import FileObjects
from bot.sources.kubernetes.rules import rules_in


def with_the_files_queues(snapshot: Snapshot, namespace: str, in_file: FileObjects, settings: Kubernetes) -> Snapshot:
    """One that the cluster has already stays as it is there, with what is in use."""
    theirs = {kind.name: snapshot.api_server.referable.get(kind.name, {}) for kind in kinds.KUEUE_RULES}
    new: dict[str, dict[str, Any]] = defaultdict(dict)
    for (called, name), item in in_file.items():
        kind = kinds.kind_called(called, str(item.get("apiVersion")))
        key = f"{namespace}/{name}" if kind is kinds.LOCAL_QUEUES else name
        if kind in kinds.KUEUE_RULES and key not in theirs[kind.name]:
            new[kind.name][key] = kind.read(convert(item, kind.shape), settings)
    if not new.keys() - {kinds.NAMESPACES.name}:
        return snapshot

    together = {kind: {**records, **new[kind]} for kind, records in theirs.items()}
    hidden = {kind.name for kind in kinds.KUEUE_RULES if any(gap.kind == kind.plural for gap in snapshot.gaps)}
    before, after = (rules_in(defaultdict(dict, records), hidden, hidden) for records in (theirs, together))
    return replace(
        snapshot,
        quotas=(*(quota for quota in snapshot.quotas if quota not in before.quotas), *after.quotas),
        queues={**snapshot.queues, **after.queues},
        queue_tree=after.queue_tree,
        team_defaults=kueue_queues.default_queues(together[kinds.LOCAL_QUEUES.name]),
    )
