"""Kueue's choice of a flavor for each role, by quota alone: it doesn't look at the nodes for that."""

from collections import Counter
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from bot.engine.gates.kueue.reclaiming import Applicant, victims_for
from bot.model.cohorts import Ledger, Slot, Usage
from bot.model.queues import Flavor, QueueTree


class Demand(NamedTuple):
    """What one role asks of one group of resources."""

    role: int
    amounts: dict[str, int]
    flavors: Sequence[Flavor]  # that suit it
    line: Sequence[Flavor]  # those and the rest, in the order that Kueue looks at them
    is_typed: bool


class Way(IntEnum):
    """In which a job could get quota, the worst first."""

    NONE = 0
    WAITS = 1  # it has a right to the quota, but may preempt nobody for it
    PREEMPTS = 2
    RECLAIMS = 3
    FITS = 4


class _Prospect(NamedTuple):
    way: Way
    reach: int  # how far up its cohorts it borrows


_HOPELESS = _Prospect(Way.NONE, 0)


class Choice(NamedTuple):
    flavors: tuple[Flavor, ...]  # one for each demand
    usage: Usage
    is_possible: bool
    reach: int


class FlavorChooser:
    def __init__(self, tree: QueueTree, ledger: Ledger, applicant: Applicant, demands: Sequence[Demand]) -> None:
        self._tree, self._ledger, self._applicant, self._demands = tree, ledger, applicant, demands
        self._queue = applicant.queue

    def choices(self) -> Iterator[Choice]:
        """When a choice comes to nothing, Kueue tries again from the flavor after the last that it looked at."""
        starts = (0,) * len(self._demands)
        tried = set()
        while starts not in tried:
            tried.add(starts)
            choice, starts = self._choose(starts)
            yield choice

    def _choose(self, starts: Sequence[int]) -> tuple[Choice, tuple[int, ...]]:
        usage: Counter[Slot] = Counter()
        flavors, next_starts = [], []
        is_possible, reach = True, 0
        for demand, start in zip(self._demands, starts, strict=True):
            flavor, prospect, looked_at = self._best(demand, start, usage)
            is_possible = is_possible and prospect.way != Way.NONE
            reach = max(reach, prospect.reach)
            flavors.append(flavor)
            next_starts.append(looked_at % len(demand.line) if is_possible else 0)
            usage.update({Slot(flavor.name, resource): amount for resource, amount in demand.amounts.items()})
        return Choice(tuple(flavors), usage, is_possible, reach), tuple(next_starts)

    def _best(self, demand: Demand, start: int, taken: Counter[Slot]) -> tuple[Flavor, _Prospect, int]:
        """With how many flavors were looked at. Where none will do, it gives one that could some day."""
        options = []
        for number, flavor in enumerate(demand.line[start:], start + 1):
            if flavor not in demand.flavors:
                continue
            slots = [Slot(flavor.name, resource) for resource in demand.amounts]
            wanted = {slot: taken[slot] + demand.amounts[slot.resource] for slot in slots}
            prospect = min((self._prospect(slot, amount) for slot, amount in wanted.items()), key=self._merit)
            if self._stops_at(prospect, demand):
                return flavor, prospect, number
            options.append((self._merit(prospect), self._could_ever_hold(wanted), flavor, prospect))
        if not options:
            return demand.flavors[0], _HOPELESS, len(demand.line)
        *_, flavor, prospect = max(options, key=lambda option: option[:2])
        return flavor, prospect, len(demand.line)

    def _could_ever_hold(self, usage: Usage) -> bool:
        return all(usage[slot] <= self._ledger.left(self._queue.name, slot, when_idle=True) for slot in usage)

    def _prospect(self, slot: Slot, amount: int) -> _Prospect:
        ledger, name, usage = self._ledger, self._queue.name, {slot: amount}
        if ledger.has_room(name, usage):
            return _Prospect(Way.FITS, ledger.reach(name, usage))
        if not self._could_ever_hold(usage) or not self._may_preempt_for(slot, amount):
            return _HOPELESS
        victims = victims_for(self._tree, ledger, self._applicant, usage)
        for victim in victims:
            ledger = ledger.after(victim.queue, victim.usage, -1)
        if not victims:
            return _Prospect(Way.WAITS, ledger.reach(name, usage))
        way = Way.PREEMPTS if any(victim.queue == name for victim in victims) else Way.RECLAIMS
        return _Prospect(way, ledger.reach(name, usage))

    def _may_preempt_for(self, slot: Slot, amount: int) -> bool:
        ledger, name = self._ledger, self._queue.name
        owner = ledger.owner_of(name, {slot: amount})
        is_lent_out = owner is not None and bool(ledger.tree[owner].parent)
        is_within_its_own = amount <= ledger.allotment(name, slot).quota
        return is_within_its_own or is_lent_out or self._queue.preempts_to_borrow_up_to is not None

    def _merit(self, prospect: _Prospect) -> tuple[int, ...]:
        if prospect.way == Way.NONE:
            return (0,)
        if self._queue.would_rather_preempt:
            return 1, -prospect.reach, prospect.way
        return 1, prospect.way, -prospect.reach

    def _stops_at(self, prospect: _Prospect, demand: Demand) -> bool:
        if demand.is_typed:  # its snippet will allow only the flavor that we choose
            return prospect.way == Way.FITS
        if prospect.way <= Way.WAITS or (prospect.reach and not self._queue.stops_to_borrow):
            return False
        return prospect.way == Way.FITS or self._queue.stops_to_preempt
