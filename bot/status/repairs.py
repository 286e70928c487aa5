"""When a node that is out should be back, by how long this cluster's own repairs have taken."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence

from bot.model import Node, Reservation, Snapshot
from bot.model.per_snapshot import nodes_by_name
from bot.model.track_record import Back
from bot.model.units import DAY, MINUTE
from bot.status.outages import Outage
from bot.status.spells import Spell, spells_of, waves

_LEARNED_FROM = 90 * DAY  # of older outages, only the long ones are still on record
_FEWEST_REPAIRS = 5
_FEWEST_LONGER = 2  # of those, that took longer than the node has been out
_LIKELY, _BY = 0.5, 0.75  # the shares of past repairs that were done by then; see benchmarks/fault_year.py
_SOONEST = 5 * MINUTE  # so that a time has not passed when it is read
_SLACK = 1e-9  # for sums of fractions


def backs_of(snapshot: Snapshot, outages: Iterable[Outage], now: float) -> dict[str, Back]:
    """By node, where there is ground for it. The `outages` are this cluster's, brought up to date."""
    windows = sorted((it for it in snapshot.reservations if it.maintenance), key=lambda window: window.start)
    spells = _spells(snapshot, outages)
    repairs = {is_drain: _Repairs(spells, is_drain, now) for is_drain in (False, True)}
    nodes = nodes_by_name(snapshot)
    backs = {}
    for spell in spells:
        is_awaited = spell.ended == math.inf and not _is_coming_or_going(nodes[spell.node])
        if is_awaited and (lengths := repairs[spell.is_drain].lengths_beyond(now - spell.began)):
            times = [max(spell.began + length, now + min(length, _SOONEST)) for length in lengths]
            likely, by = (_after_maintenance(windows, spell.node, at) for at in times)
            backs[spell.node] = Back(likely, by)
    for name in {name for window in windows if window.start <= now for name in window.nodes if name in nodes}:
        if (end := _after_maintenance(windows, name, now)) > now:
            backs[name] = Back(end, end, is_planned=True)
    return backs


def usual_repair(snapshot: Snapshot, outages: Iterable[Outage], now: float) -> float | None:
    """The seconds within which half of this cluster's nodes are back from a failure."""
    lengths = _Repairs(_spells(snapshot, outages), is_drain=False, now=now).lengths_beyond(0)
    return lengths[0] if lengths else None


class _Repairs:
    """How many nodes are still out after each length of time, by Kaplan and Meier's estimate.

    A repair that is under way counts for as long as it has lasted. The finished ones alone would look too short.
    """

    def __init__(self, spells: Iterable[Spell], is_drain: bool, now: float) -> None:
        recent = [spell for spell in spells if spell.is_seen_whole and spell.began > now - _LEARNED_FROM]
        alike = [spell for spell in recent if spell.is_drain == is_drain]
        repairs = []
        for wave in waves(alike, must_overlap=True):
            share = 1 / len(wave)  # nodes that went out together count as one repair between them
            repairs += [(min(spell.ended, now) - spell.began, spell.ended > now, share) for spell in wave]
        self._lengths: list[float] = []  # of the finished ones, in order
        self._still_out = [1.0]  # the share, at first and after each of those
        self._finished = [0.0]  # their number, likewise
        left = sum(weight for _, _, weight in repairs)
        for length, is_under_way, weight in sorted(repairs):
            if not is_under_way:
                self._lengths.append(length)
                self._still_out.append(self._still_out[-1] * (1 - weight / left))
                self._finished.append(self._finished[-1] + weight)
            left -= weight

    def lengths_beyond(self, age: float) -> tuple[float, float] | None:
        """The likely length of a repair that has lasted so long already, and the length by which most are done."""
        shorter = bisect_right(self._lengths, age)
        finished = self._finished[-1] + _SLACK
        if finished < _FEWEST_REPAIRS or finished - self._finished[shorter] < _FEWEST_LONGER:
            return None

        def share_done(still_out: float) -> float:
            return 1 - still_out / self._still_out[shorter] + _SLACK

        likely, by = (bisect_left(self._still_out, share, key=share_done) - 1 for share in (_LIKELY, _BY))
        if by == len(self._lengths):  # too many have outlasted every finished repair
            return None
        return self._lengths[likely], self._lengths[by]


def _spells(snapshot: Snapshot, outages: Iterable[Outage]) -> list[Spell]:
    """Without those of nodes that have left the cluster: their outages ended with no repair."""
    nodes = nodes_by_name(snapshot)
    # An outage that is over counts though its node isn't in the snapshot: `node` reads only its own.
    return spells_of(it for it in outages if not it.is_gone and (it.ended is not None or it.node in nodes))


def _after_maintenance(windows: Sequence[Reservation], node: str, at: float) -> float:
    for window in windows:
        if window.start <= at < window.end and node in window.nodes:
            at = window.end
    return at


def _is_coming_or_going(node: Node) -> bool:
    return node.reason is not None and node.reason.code in ("joining", "scaling_away")
