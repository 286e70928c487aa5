"""The queues of Volcano and KAI, as quotas and as what else they weigh."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec import field

from bot.config import Kubernetes
from bot.model import Quota, Requirement
from bot.model.queues import NOT_PREEMPTIBLE, Queue
from bot.model.rules import Priority
from bot.sources.kubernetes import vendors
from bot.sources.kubernetes.objects import Named, Object, Quantities, amounts
from bot.sources.kubernetes.workload_kinds import KINDS, kind_called

# By KAI's name for it: a resource, and the size of KAI's unit.
_KAI_RESOURCES = {"gpu": (vendors.NVIDIA, 1), "cpu": ("cpu", 1), "memory": ("memory", 1_000_000)}
_KAI_CLASSES = {"train": 50, "build-preemptible": 75, "build": 100, "inference": 125}  # that it installs
_KAI_DEFAULT_CLASSES = {name: kind_called(name).default_priority for name in ("", *KINDS)}
_KAI_NOT_PREEMPTIBLE_FROM = 100


class KaiShare(Object):
    """-1 is unlimited."""

    quota: float = 0
    limit: float = 0


class QueueSpec(Object):
    capability: Quantities = {}  # Volcano's
    guarantee: dict[str, Quantities] = {}
    parent: str = ""
    resources: dict[str, KaiShare] = {}  # KAI's
    parent_queue: str = ""


class QueueStatus(Object):
    state: str = "Open"
    allocated: Quantities = {}
    allocated_non_preemptible: Quantities = {}


class QueueObject(Named):
    spec: QueueSpec = field(default_factory=QueueSpec)
    status: QueueStatus = field(default_factory=QueueStatus)


class GangQueue(NamedTuple):
    parent: str
    is_open: bool
    caps: Mapping[str, int]
    used: Mapping[str, int]
    guaranteed: Mapping[str, int]  # in KAI, that is the cap on work that can't be preempted
    used_for_good: Mapping[str, int] = {}  # by such work
    stated: frozenset[str] = frozenset()  # the resources on which KAI's queue says anything


def read_volcano_queue(queue: QueueObject, settings: Kubernetes) -> GangQueue:
    spec, status = queue.spec, queue.status
    caps = {
        name: cap
        for name, cap in amounts(spec.capability).items()
        if vendors.kind_of(name, settings) or (cap and name != "pods")  # for any other, 0 is no cap
    }
    guaranteed = amounts(spec.guarantee.get("resource", {}))
    return GangQueue(spec.parent, status.state == "Open", caps, amounts(status.allocated), guaranteed)


def read_kai_queue(queue: QueueObject, settings: Kubernetes) -> GangQueue:
    shares = {"gpu": KaiShare(), **queue.spec.resources}
    caps, guaranteed, stated = {}, {}, set()
    for name, (resource, unit) in _KAI_RESOURCES.items():
        if name not in shares:
            continue
        stated.add(resource)
        if shares[name].limit >= 0:
            caps[resource] = int(shares[name].limit * unit)
        if shares[name].quota >= 0:
            guaranteed[resource] = int(shares[name].quota * unit)
    used, used_for_good = amounts(queue.status.allocated), amounts(queue.status.allocated_non_preemptible)
    return GangQueue(queue.spec.parent_queue, True, caps, used, guaranteed, used_for_good, frozenset(stated))


def quotas(scheduler: str, by_name: Mapping[str, GangQueue]) -> Iterator[Quota]:
    """A queue's cap holds for the queues under it too."""
    under = defaultdict(list)
    for name in sorted(by_name):
        for ancestor in _lineage(name, by_name):
            under[ancestor].append(f"{scheduler.lower()}/{name}")
    trait, value = NOT_PREEMPTIBLE
    for name, queue in sorted(by_name.items()):
        title, in_it = f"{scheduler} queue {name}", Requirement("gang-queue", "In", tuple(under[name]))
        for resource, cap in (queue.caps or ({} if queue.is_open else {"pods": 0})).items():
            used = {"": queue.used.get(resource, 0)}
            yield Quota(title, resource, cap, (in_it,), used=used, all_at_once=True, stopped=not queue.is_open)
        for resource, cap in queue.guaranteed.items() if scheduler == "KAI" else ():
            used = {"": queue.used_for_good.get(resource, 0)}
            scope = in_it, Requirement(trait, "In", (value,))
            yield Quota(f"non-preemptible quota of {title}", resource, cap, scope, used=used, all_at_once=True)


def queues(scheduler: str, by_name: Mapping[str, GangQueue], classes: Mapping[str, Priority]) -> dict[str, Queue]:
    """Only a queue with none under it takes jobs."""
    parents = {queue.parent for queue in by_name.values()}
    values = {name: it.value for name, it in classes.items() if name} or _KAI_CLASSES
    usual_first = sorted(values, key=lambda name: (name not in _KAI_CLASSES, values[name]))
    preemptible = {name: values[name] < _KAI_NOT_PREEMPTIBLE_FROM for name in usual_first}
    found = {}
    for name, queue in by_name.items():
        if scheduler == "KAI":
            lineage = [by_name[it] for it in _lineage(name, by_name)]
            found[f"kai/{name}"] = Queue(
                resources=frozenset.intersection(*(it.stated for it in lineage)),
                is_judged=name not in parents and not lineage[-1].parent,
                preemptible=preemptible,
                default_priorities=_KAI_DEFAULT_CLASSES,
            )
        else:
            guaranteed = {} if name in parents else queue.guaranteed
            found[f"volcano/{name}"] = Queue(
                is_judged=name not in parents, sets_aside=True, guaranteed=guaranteed, used=queue.used
            )
    return found


def _lineage(name: str, by_name: Mapping[str, GangQueue]) -> list[str]:
    lineage = []
    while name in by_name and name not in lineage:
        lineage.append(name)
        name = by_name[name].parent
    return lineage
