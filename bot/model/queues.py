"""The queues that admit a job before the scheduler sees it."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from bot.model.cohorts import Branch, Usage
from bot.model.selectors import Taint, Toleration

# Traits of a waiting gang, where its queue sets GPUs aside for those that it has let in.
LET_IN, OUTSIDE = ("gang-entry", "let in"), ("gang-entry", "outside")
NOT_PREEMPTIBLE = ("preemptibility", "non-preemptible")
PREEMPTIBLE = ("preemptibility", "preemptible")


class Flavor(Struct, frozen=True):
    """One kind of node that a queue has quota for."""

    name: str
    labels: Mapping[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()  # that it gives to its jobs
    taints: tuple[Taint, ...] = ()  # that they must tolerate
    places_pods: bool = False  # the queue chooses their nodes, and admits a job only once it has found them all
    levels: tuple[str, ...] = ()  # the node labels that it goes by then, the widest first; empty if we can't see them


class ResourceGroup(Struct, frozen=True):
    """Resources that a member gets in one and the same flavor."""

    resources: frozenset[str]
    flavors: tuple[Flavor, ...]  # in the order that they are tried


class Admitted(Struct, frozen=True, gc=False):
    """A job that holds some of a queue's quota."""

    team: str
    name: str
    uid: str
    queue: str
    usage: Usage
    priority: int
    submitted: float
    since: float
    is_evicted: bool


Preempts = Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority", "Any"]


class ClusterQueue(Struct, frozen=True):
    """It has quota in each of its flavors, for the teams' queues that feed it."""

    name: str  # of its branch
    groups: tuple[ResourceGroup, ...]
    admitted: tuple[Admitted, ...] = ()
    is_stopped: bool = False
    is_strict: bool = False  # no job passes one that waits ahead of it
    preempts_its_own: Preempts = "Never"
    reclaims: Preempts = "Never"  # from the queues that borrow
    preempts_to_borrow_up_to: float | None = None  # the highest priority of such a victim
    # Among flavors:
    stops_to_borrow: bool = True
    stops_to_preempt: bool = False
    would_rather_preempt: bool = False

    @property
    def flavors(self) -> list[Flavor]:
        return [flavor for group in self.groups for flavor in group.flavors]


class QueueTree(Struct, frozen=True):
    """The queues that deal out flavors, and what they all share."""

    queues: Mapping[str, ClusterQueue] = {}
    branches: Mapping[str, Branch] = {}
    priorities: Mapping[str, int] = {}  # by the name of their own kind of class
    needs_quota: Mapping[str, bool] = {}  # by resource, where the cluster shows it


class Queue(Struct, frozen=True):
    """What a queue weighs besides its quotas."""

    is_judged: bool = True  # we can see all that it weighs
    # Where it leads to flavors:
    cluster_queue: str = ""  # that it feeds, if we can see that and its flavors
    is_stopped: bool = False
    admits_its_team: bool = True
    # Where it admits gangs:
    resources: frozenset[str] = frozenset()  # it admits only jobs that ask for no others
    sets_aside: bool = False  # the GPUs of each gang that it lets in, whether or not that can start
    guaranteed: Mapping[str, int] = {}  # by resource: what no other queue may use
    used: Mapping[str, int] = {}
    # Where some work has a quota of its own because it can't be preempted:
    preemptible: Mapping[str, bool] = {}  # by priority class
    default_priorities: Mapping[str, str] = {}  # by kind of workload; that of any other under ""
