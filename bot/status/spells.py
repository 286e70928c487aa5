"""A node's outages, joined into spells: which are faults and which were planned, and which came together."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from bot.model import Trouble
from bot.model.units import MINUTE
from bot.status.outages import Outage

_AT_ONCE = 5 * MINUTE  # between one node's spell and the next one's, if they have one cause
_SAME_FAULT_WITHIN = 35 * MINUTE  # a job may hang for that long before it dies

_PLANNED = ("not_reported_yet", "rebooting", "mig_layout")
# Slurm's health checks and its admins drain a node that has failed, and only their words say so.
_SAYS_PLANNED = re.compile(r"maint|upgrad|\bupdat|\bplanned|\bscheduled|reboot (asap|requested|issued)", re.I)
_SAYS_FAILED = re.compile(r"fail|\bfault|error|\bxid|\becc\b|\bnhc\b|fallen off|reported lower|not respond", re.I)


class Spell(NamedTuple):
    """A time in which something was the matter with a node.

    How it began decides what it is: a reboot in a drain is planned, and a drain after a fault is its repair.
    """

    node: str
    began: float
    ended: float  # infinite while it lasts
    times: int = 0  # that the node was seen to fail in it; none where only its jobs tell
    is_fault: bool = True
    is_drain: bool = False
    is_seen_whole: bool = False  # so its length is known


class Failures(Struct, frozen=True):
    node: str
    times: int


def spells_of(outages: Iterable[Outage], shown_by_jobs: Iterable[Spell] = ()) -> list[Spell]:
    """Of one cluster, by node and then by time."""
    pieces = [*map(_spell_of, outages), *shown_by_jobs]
    spells: list[Spell] = []
    for piece in sorted(pieces, key=lambda it: (it.node, it.began, not it.is_fault, it.is_drain)):
        last = spells[-1] if spells else None
        if last and _goes_on(last, piece):
            spells[-1] = last._replace(ended=max(last.ended, piece.ended), times=max(last.times, piece.times))
        else:
            spells.append(piece)
    return spells


def waves(spells: Iterable[Spell], must_overlap: bool = False) -> list[list[Spell]]:
    """Each has the spells that began on one another's heels."""
    found: list[list[Spell]] = []
    all_back = -math.inf
    for spell in sorted(spells, key=attrgetter("began")):
        is_apart = must_overlap and spell.began > all_back
        if not found or is_apart or spell.began - found[-1][-1].began > _AT_ONCE:
            found.append([])
            all_back = spell.ended
        found[-1].append(spell)
        all_back = max(all_back, spell.ended)
    return found


def failures_in(outages: Iterable[Outage], start: float, end: float) -> list[Failures]:
    """How often each node failed, most first."""
    by_cluster = defaultdict(list)
    for outage in outages:
        by_cluster[outage.cluster].append(outage)
    times: Counter[tuple[str, str]] = Counter()
    for cluster, its_outages in by_cluster.items():
        for spell in spells_of(its_outages):
            if spell.is_fault and spell.began <= end and spell.ended >= start:
                times[cluster, spell.node] += spell.times
    return [Failures(name, number) for (_, name), number in times.most_common()]


def _spell_of(outage: Outage) -> Spell:
    return Spell(
        node=outage.node,
        began=outage.began,
        ended=outage.ended or math.inf,
        times=outage.times,
        is_fault=_is_a_fault(outage),
        is_drain=outage.kind == "drain",
        is_seen_whole=outage.has_a_known_start and not outage.was_there_at_start,
    )


def _goes_on(earlier: Spell, later: Spell) -> bool:
    slack = 0 if earlier.times and later.times else _SAME_FAULT_WITHIN
    return earlier.node == later.node and later.began <= earlier.ended + slack


def _is_a_fault(outage: Outage) -> bool:
    troubles = outage.condition.troubles
    if troubles and all(map(_is_planned, troubles)):
        return False
    return outage.kind != "drain" or any(map(_is_a_failure, troubles))


def _is_planned(trouble: Trouble) -> bool:
    if trouble.code == "quoted":
        return bool(_SAYS_PLANNED.search(trouble.detail))
    return trouble.code in _PLANNED or (trouble.during is not None and trouble.during.code == "operation")


def _is_a_failure(trouble: Trouble) -> bool:
    if trouble.code == "quoted":
        return bool(_SAYS_FAILED.search(trouble.detail))
    return trouble.code == "expected_to_fail"
