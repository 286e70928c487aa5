"""The queues that admit a job before the scheduler sees it."""

from collections.abc import Mapping

from msgspec import Struct

from bot.model.selectors import Taint, Toleration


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
