"""Kueue's objects put together: each queue's quota in all, by flavor and by cohort, and what else it weighs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from bot.model import Job, Quota, Requirement, satisfies
from bot.model.cohorts import Allotment, Branch, Ledger, Slot
from bot.model.queues import Admitted, ClusterQueue, Queue, QueueTree, ResourceGroup
from bot.sources.kubernetes.kueue import QueueRecord, QueueSpec
from bot.sources.kubernetes.kueue_workloads import AT_LIMIT, TOO_LARGE, WorkloadRecord, branch_name

_NAMESPACE_NAME = "kubernetes.io/metadata.name"


class KueueQueues:
    def __init__(self, records: Mapping[str, Mapping[str, Any]], sees_cohorts: bool) -> None:
        self._records = records
        self._sees_cohorts = sees_cohorts
        self._cluster_queues: dict[str, QueueRecord] = dict(sorted(records["ClusterQueue"].items()))
        self._local_queues: Mapping[str, QueueSpec] = records["LocalQueue"]
        self._workloads: Iterable[WorkloadRecord] = records["Workload"].values()
        self._keys: dict[str, list[str]] = defaultdict(list)  # of the LocalQueues, by ClusterQueue
        for key, local in sorted(self._local_queues.items()):
            self._keys[local.cluster_queue].append(key)
        self._branches = _branches(self._cluster_queues, records["Cohort"] if sees_cohorts else {})

    def quotas(self) -> list[Quota]:
        """A ClusterQueue limits only the jobs that go to one of its LocalQueues."""
        own = [quota for name, queue in self._cluster_queues.items() for quota in self._own_quotas(name, queue)]
        ledger = Ledger(self._branches, own)
        borrowers = [name for name in self._cluster_queues if self._sees_cohorts and self._parent_of(name)]
        return own + [quota for name in borrowers for quota in self._cohort_quotas(name, ledger)]

    def _parent_of(self, name: str) -> str:
        return self._branches[branch_name(name)].parent

    def _own_quotas(self, name: str, queue: QueueRecord) -> Iterator[Quota]:
        keys = self._keys[name]
        for resource in queue.gpu_resources:
            quota = _quota(queue, [slot for slot in queue.quotas if slot.resource == resource], _sent_to(keys))
            yield quota
            for key in (key for key in keys if self._local_queues[key].is_stopped):
                yield replace(quota, name=f"local queue {key}", scope=_sent_to([key]), stopped=True, borrows_from=None)
        for slot in queue.quotas:
            quota = _quota(queue, [slot], _scope_of(queue, slot, keys))
            if (title := _title(queue, slot)) != quota.name:
                yield replace(quota, name=title, is_detail=True)

    def _cohort_quotas(self, name: str, ledger: Ledger) -> Iterator[Quota]:
        """The most that its cohorts could give the queue, and what they have left, whatever its borrowing limit."""
        queue = self._cluster_queues[name]
        for slot in queue.quotas:
            limit = ledger.left(branch_name(name), slot, when_idle=True, within_limit=False)
            used = {"": limit - ledger.left(branch_name(name), slot, within_limit=False)}
            title, scope = f"cohort {queue.cohort}, flavor {slot.flavor}", _scope_of(queue, slot, self._keys[name])
            yield Quota(title, slot.resource, limit, scope, used=used, all_at_once=True, is_detail=True)

    def queues(self) -> dict[str, Queue]:
        """By the LocalQueue's namespace and name."""
        waiting = Counter(it.pod_sets[0][0].trait("queue") for it in self._workloads if it.pod_sets)
        found: dict[str, Queue] = {}
        for name, queue in self._cluster_queues.items():
            if not self._sees_its_flavors(queue):
                found |= dict.fromkeys(self._keys[name], Queue(is_judged=False))
                continue
            hides_its_line = queue.policies.is_strict and queue.pending > sum(waiting[key] for key in self._keys[name])
            sees_its_cohort = not queue.cohort or bool(self._sees_cohorts and self._parent_of(name))
            is_judged = sees_its_cohort and not (queue.has_checks or hides_its_line)
            for key in self._keys[name]:
                admits = self._admits(queue, key.partition("/")[0])
                found[key] = Queue(
                    is_judged=is_judged and admits is not None,
                    cluster_queue=branch_name(name),
                    is_stopped=queue.policies.is_stopped or self._local_queues[key].is_stopped,
                    admits_its_team=admits is not False,
                )
        return found

    def _sees_its_flavors(self, queue: QueueRecord) -> bool:
        return all(slot.flavor in self._records["ResourceFlavor"] for slot in queue.quotas)

    def _admits(self, queue: QueueRecord, team: str) -> bool | None:
        """None if that depends on labels that we can't see."""
        if queue.namespaces is None:
            return False
        namespace = self._records["Namespace"].get(team)
        if namespace is None and any(rule.key != _NAMESPACE_NAME for rule in queue.namespaces):
            return None
        return satisfies({**(namespace.labels if namespace else {}), _NAMESPACE_NAME: team}, queue.namespaces)

    def tree(self) -> QueueTree:
        admitted: dict[str, list[Admitted]] = defaultdict(list)
        for workload in self._workloads:
            if workload.admitted:
                admitted[workload.admitted.queue].append(workload.admitted)
        queues: dict[str, ClusterQueue] = {}
        for queue in filter(self._sees_its_flavors, self._cluster_queues.values()):
            name, groups = queue.policies.name, tuple(map(self._group, queue.groups))
            queues[name] = replace(queue.policies, groups=groups, admitted=tuple(admitted[name]))
        return QueueTree(queues, self._branches, dict(self._records["WorkloadPriorityClass"]), self._needs_quota())

    def _needs_quota(self) -> dict[str, bool]:
        """Nobody sets a quota for what Kueue ignores. What became of a Workload is surer still."""
        needs = {slot.resource: True for queue in self._cluster_queues.values() for slot in queue.quotas}
        needs |= {resource: True for workload in self._workloads for resource in workload.refused_for}
        return needs | {resource: False for workload in self._workloads for resource in workload.uncounted}

    def _group(self, slots: tuple[Slot, ...]) -> ResourceGroup:
        flavors = []
        for name in dict.fromkeys(slot.flavor for slot in slots):
            flavor, topology = self._records["ResourceFlavor"][name]
            flavors.append(replace(flavor, levels=self._records["Topology"].get(topology, ())))
        return ResourceGroup(frozenset(slot.resource for slot in slots), tuple(flavors))


def _branches(queues: Mapping[str, QueueRecord], cohorts: Mapping[str, QueueRecord]) -> dict[str, Branch]:
    """A cohort exists once it is named, with or without an object. Those that form a ring are left out."""
    records = {branch_name(name): it for name, it in queues.items()} | dict(cohorts)
    children = defaultdict(list)
    for name, record in records.items():
        children[record.cohort].append(name)
    tree: dict[str, Branch] = {}

    def grow(name: str, parent: str) -> Branch:
        below = [grow(child, name) for child in children.get(name, ())]
        height = 1 + max(branch.height for branch in below) if below else 0
        allotments = _allotments(records.get(name), below, is_queue=name not in cohorts)
        tree[name] = Branch(parent, tuple(children.get(name, ())), allotments, height)
        return tree[name]

    for root in (*children.get("", ()), *(name for name in children if name and name not in records)):
        grow(root, "")
    for name in map(branch_name, queues):
        if name not in tree:
            grow(name, "")
    return tree


def _allotments(own: QueueRecord | None, below: Iterable[Branch], is_queue: bool) -> dict[Slot, Allotment]:
    lent: Counter[Slot] = Counter()
    for branch in below:
        lent.update({slot: it.quota - it.kept for slot, it in branch.allotments.items()})
    allotments = {slot: Allotment(quota) for slot, quota in lent.items()}
    if own is None:
        return allotments
    for slot, stated in own.quotas.items():
        quota = stated.nominal + lent[slot]
        kept = 0 if stated.lending_limit is None else max(0, quota - stated.lending_limit)
        allotments[slot] = Allotment(quota, kept, stated.borrowing_limit, _title(own, slot) if is_queue else "")
    return allotments


def _has_one_flavor(queue: QueueRecord, resource: str) -> bool:
    return sum(slot.resource == resource for slot in queue.quotas) == 1


def _title(queue: QueueRecord, slot: Slot) -> str:
    """With one flavor of GPU, its quota in all says everything."""
    is_its_total = slot.resource in queue.gpu_resources and _has_one_flavor(queue, slot.resource)
    return queue.policies.name if is_its_total else f"{queue.policies.name}, flavor {slot.flavor}"


def _quota(queue: QueueRecord, slots: list[Slot], scope: tuple[Requirement, ...]) -> Quota:
    stated = [queue.quotas[slot] for slot in slots]
    limit = sum(it.nominal for it in stated)
    ceiling = None
    if all(it.borrowing_limit is not None for it in stated):
        ceiling = limit + sum(it.borrowing_limit or 0 for it in stated)
    may_borrow = bool(queue.cohort) and ceiling != limit and not queue.policies.is_stopped
    return Quota(
        name=queue.policies.name,
        resource=slots[0].resource,
        limit=limit,
        scope=scope,
        used={"": sum(it.used for it in stated)},
        all_at_once=True,
        borrows_from=queue.cohort if may_borrow else None,
        ceiling=ceiling,
        stopped=queue.policies.is_stopped,
    )


def _scope_of(queue: QueueRecord, slot: Slot, local_queues: list[str]) -> tuple[Requirement, ...]:
    if _has_one_flavor(queue, slot.resource):
        return _sent_to(local_queues)
    return *_sent_to(local_queues), Requirement("flavor", "In", (slot.flavor,))


def _sent_to(local_queues: list[str]) -> tuple[Requirement, ...]:
    teams = sorted({key.partition("/")[0] for key in local_queues})
    return Requirement("team", "In", tuple(teams)), Requirement("queue", "In", tuple(local_queues))


def with_all_flavors_in_mind(job: Job, queues: Mapping[str, Queue], tree: QueueTree) -> Job:
    """Kueue's message tells only of its last try, which skips the flavors where the job found no nodes."""
    if job.wait is None or job.wait.reason != TOO_LARGE:
        return job
    queue = tree.queues.get(queues.get(job.trait("queue"), Queue()).cluster_queue)
    may_have_skipped_some = queue and len(queue.flavors) > 1 and any(it.places_pods for it in queue.flavors)
    return replace(job, wait=replace(job.wait, reason=AT_LIMIT)) if may_have_skipped_some else job


def default_queues(local_queues: Iterable[str]) -> dict[str, dict[str, str]]:
    """Kueue's webhook sends a job that names no queue to its namespace's queue called default, if there is one."""
    return {key.partition("/")[0]: {"queue": key} for key in local_queues if key.endswith("/default")}
