"""The queues that admit a job before the scheduler sees it."""

from collections.abc import Mapping

from msgspec import Struct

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


class Queue(Struct, frozen=True):
    """What a queue weighs besides its quotas."""

    flavors: tuple[Flavor, ...] = ()  # in the order that it tries them
    resources: frozenset[str] = frozenset()  # it admits only jobs that ask for no others
    is_judged: bool = True  # we can see all that it weighs
    flavored: frozenset[str] = frozenset()  # a member that asks for any of these gets one of its flavors
    sets_aside: bool = False  # the GPUs of each gang that it lets in, whether or not that can start
    guaranteed: Mapping[str, int] = {}  # by resource: what no other queue may use
    used: Mapping[str, int] = {}
    # Where some work has a quota of its own because it can't be preempted:
    preemptible: Mapping[str, bool] = {}  # by priority class
    default_priorities: Mapping[str, str] = {}  # by kind of workload; that of any other under ""
