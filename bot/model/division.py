"""A Slurm job that states totals, and leaves it to the scheduler to divide them among nodes."""

import math

from msgspec import Struct


class Rates(Struct, frozen=True, gc=False, omit_defaults=True):
    """What a node must give for the tasks and GPUs that it gets. CPUs are in thousandths."""

    cpu_per_task: int = 0
    cpu_per_gpu: int = 0
    least_cpu: int = 1000
    gpus_per_task: int = 0

    def cpu_for(self, tasks: int, gpus: int) -> int:
        return max(self.least_cpu, tasks * self.cpu_per_task, gpus * self.cpu_per_gpu)


class Total(Struct, frozen=True, gc=False):
    """Of tasks or of GPUs. It is 0 in all where every node gets `least_each`, however many nodes there are."""

    in_all: int = 0
    least_each: int = 1
    most_each: int = 1

    def most_on_one_of(self, nodes: int) -> int:
        return max(self.least_each, math.ceil(self.in_all / nodes))


class Division(Struct, frozen=True, gc=False):
    tasks: Total
    gpus: Total  # unless they go by the task
    least_nodes: int
    most_nodes: int
    rates: Rates
    takes_most: bool = False  # of those nodes that have room, rather than the fewest that will do

    def evenly(self, nodes: int) -> tuple[int, int]:
        """The tasks and GPUs on the fullest of so many nodes."""
        return self.tasks.most_on_one_of(nodes), self.gpus.most_on_one_of(nodes)

    @property
    def moves_gpus(self) -> bool:
        """Its GPUs come to the same total on any number of nodes."""
        return bool(self.gpus.in_all or self.tasks.in_all * self.rates.gpus_per_task)

    @property
    def is_fixed(self) -> bool:
        """There is only one way to divide it."""
        totals = self.tasks, self.gpus
        if self.most_nodes > self.least_nodes:
            return not self.takes_most and all(total.in_all <= self.least_nodes for total in totals)
        nodes = self.least_nodes
        return nodes == 1 or all(total.in_all in (0, nodes) for total in totals)
