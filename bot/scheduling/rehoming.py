"""Find evicted pods' replacements a node, one after another, and tell whether their order could matter."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from bot.model import Job, Node, Resident, Snapshot, Unjudged
from bot.scheduling import what_if
from bot.scheduling.capacity import members_displaced
from bot.scheduling.engine import find_placement, fits_when_empty, judge
from bot.scheduling.placement import Placement
from bot.scheduling.preemption import preemption_for
from bot.scheduling.whole_jobs import JobKey, key_of

_MOST_KINDS_COMPARED = 30  # with more, we don't try to prove that their order makes no difference


class Home(NamedTuple):
    node: str
    victims: Sequence[Resident]  # that it preempts
    unjudged: tuple[Unjudged, ...]


class _Kind(NamedTuple):
    """Pods of one job that ask for the same. It makes no difference which of them gets which place."""

    job: JobKey
    asks: Hashable


class Rehoming:
    def __init__(self, snapshot: Snapshot) -> None:
        self._at_first = snapshot
        self._nodes = {node.name: node for node in snapshot.all_nodes}
        # The only ones that matter to a pod with GPUs and no rules, of which a large drain has hundreds.
        self._worth_trying = {node.name: node for node in snapshot.nodes if _is_worth_trying(node)}
        self._homeless: set[Hashable] = set()
        self._fits_when_empty: dict[Hashable, bool] = {}
        self._has_freed_room = False
        self._examples: dict[_Kind, Job] = {}
        self._members: Counter[_Kind] = Counter()
        self._homes: dict[_Kind, list[str]] = defaultdict(list)

    def residents_of(self, name: str) -> Sequence[Resident]:
        return self._nodes[name].residents

    def labels_of(self, name: str) -> Mapping[str, str]:
        return self._nodes[name].labels

    def remove(self, pods: Sequence[Resident]) -> None:
        for pod in pods:
            self._update(what_if.without_residents(self._nodes[pod.node], [pod]))
            self._homeless.clear()
            self._has_freed_room = True

    def first_node_for(self, job: Job) -> str | None:
        placement = find_placement(self._now(), job)
        return placement.nodes[0] if placement else None

    def could_ever_take(self, job: Job) -> bool:
        if _asks(job) not in self._fits_when_empty:
            self._fits_when_empty[_asks(job)] = fits_when_empty(self._at_first, job)
        return self._fits_when_empty[_asks(job)]

    def find(self, pod: Resident, replacement: Job) -> Home | None:
        kind = _Kind(key_of(pod), _asks(replacement))
        self._examples.setdefault(kind, replacement)
        self._members[kind] += 1
        if kind.asks in self._homeless:
            return None
        placement, victims = self._place(replacement)
        if placement is None:
            if not replacement.has_rules and not any(node.repels for node in self._worth_trying.values()):
                self._homeless.add(kind.asks)
            return None
        (name,) = placement.nodes
        self.remove(victims)
        gpus = pod.gpus or ((replacement.shape.resource or "", replacement.shape.gpus),)
        self._update(what_if.with_resident(self._nodes[name], replace(pod, node=name, gpus=gpus)))
        self._homes[kind].append(name)
        return Home(name, victims, placement.unjudged)

    def is_contested(self) -> bool:
        """False only if every order, and every choice of nodes, gives each job the same outcome."""
        if len(self._examples) > _MOST_KINDS_COMPARED or self._queue_could_take_a_home():
            return True
        return not all(map(self._is_settled, self._examples))

    def _queue_could_take_a_home(self) -> bool:
        names = {name for names in self._homes.values() for name in names}
        homes = tuple(node for node in self._at_first.nodes if node.name in names)
        waiting = {_asks(job): job for job in self._at_first.waiting if job.wait and job.wait.cause == "resources"}
        rivals = [job for job in waiting.values() if any(map(job.shape.selects, homes))]
        if rivals and (self._has_freed_room or len(rivals) > _MOST_KINDS_COMPARED):
            return True
        return any(find_placement(what_if.with_nodes(self._at_first, homes), job) for job in rivals)

    def _place(self, job: Job) -> tuple[Placement | None, Sequence[Resident]]:
        needs_every_node = job.has_rules or not job.gpus
        few = replace(self._at_first, nodes=tuple(self._worth_trying.values()), plain_nodes=())
        if placement := find_placement(self._now() if needs_every_node else few, job):
            return placement, ()
        if any(holder.priority < job.priority for holder in self._at_first.holders):
            now = self._now()
            if preemption := preemption_for(now, job, judge(now, job)):
                return preemption.placement, preemption.victims
        return None, ()

    def _now(self) -> Snapshot:
        nodes = tuple(self._nodes[node.name] for node in self._at_first.nodes)
        plain_nodes = tuple(self._nodes[node.name] for node in self._at_first.plain_nodes)
        return replace(self._at_first, nodes=nodes, plain_nodes=plain_nodes)

    def _update(self, node: Node) -> None:
        self._nodes[node.name] = node
        if _is_worth_trying(node):
            self._worth_trying[node.name] = node
        else:
            self._worth_trying.pop(node.name, None)

    def _is_settled(self, kind: _Kind) -> bool:
        """So many of these pods start in every order: no more even alone, and no fewer even if they come last."""
        job, members = self._examples[kind], self._members[kind]
        follows_its_first_member = members > 1 and any(rule.kind != "apart" for rule in job.roles[0].rules)
        if follows_its_first_member:
            return False
        rivals = [other for other in self._examples if other != kind and self._could_meet(kind, other)]
        if not rivals:
            return True
        homes = len(self._homes[kind])
        if homes < members and find_placement(self._at_first, job.with_members(homes + 1)):
            return False  # by itself, it would have fared better
        if not homes:
            return True
        # As if each rival landed where it hurts most.
        lost = sum(self._members[it] * members_displaced(self._examples[it].shape, job.shape) for it in rivals)
        return not job.has_rules and find_placement(self._at_first, job.with_members(homes + lost)) is not None

    def _could_meet(self, kind: _Kind, other: _Kind) -> bool:
        """The other took a node that would do for this one, or could take the one that this took."""
        job, rival = self._examples[kind], self._examples[other]
        if job.has_rules or rival.has_rules:
            return True
        took_ours = any(job.shape.selects(self._nodes[name]) for name in self._homes[other])
        return took_ours or any(rival.shape.selects(self._nodes[name]) for name in self._homes[kind])


def _asks(job: Job) -> Hashable:
    return job.shape, job.roles[0].rules, job.priority, job.may_preempt, job.unjudged


def _is_worth_trying(node: Node) -> bool:
    return bool(node.repels) or any(pool.vacant for pool in node.pools)
