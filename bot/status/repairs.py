"""When a node that is out should be back, by how long this cluster's own repairs have taken."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from bot.model import Node, Reservation, Snapshot
from bot.model.incidents import NoticeKind
from bot.model.per_snapshot import nodes_by_name
from bot.model.track_record import Back
from bot.model.units import DAY, MINUTE
from bot.status.outages import Outage

_TOGETHER = 5 * MINUTE  # outages that begin so soon after one another have one cause
_LEARNED_FROM = 90 * DAY  # of older outages, only the long ones are still on record
_FEWEST_REPAIRS = 5
_FEWEST_LONGER = 2  # of those, that took longer than the node has been out
_LIKELY, _BY = 0.5, 0.75  # the shares of past repairs that were done by then; see benchmarks/fault_year.py
_SOONEST = 5 * MINUTE  # so that a time has not passed when it is read
_SLACK = 1e-9  # for sums of fractions


class _Spell(NamedTuple):
    """One node's time out of service, which may span outages: it fails, and is then drained for its repair."""

    node: str
    is_a_drain: bool  # at first
    began: float
    ended: float  # infinite while it is out
    is_seen_whole: bool


def backs_of(snapshot: Snapshot, outages: Iterable[Outage], now: float) -> dict[str, Back]:
    """By node, where there is ground for it. The `outages` are this cluster's, brought up to date."""
    windows = sorted((it for it in snapshot.reservations if it.maintenance), key=lambda window: window.start)
    spells = _spells(snapshot, outages)
    repairs = {is_a_drain: _Repairs(spells, is_a_drain, now) for is_a_drain in (False, True)}
    nodes = nodes_by_name(snapshot)
    backs = {}
    for spell in spells:
        is_awaited = spell.ended == math.inf and not _is_coming_or_going(nodes[spell.node])
        if is_awaited and (lengths := repairs[spell.is_a_drain].lengths_beyond(now - spell.began)):
            times = [max(spell.began + length, now + min(length, _SOONEST)) for length in lengths]
            likely, by = (_after_maintenance(windows, spell.node, at) for at in times)
            backs[spell.node] = Back(likely, by)
    for name in {name for window in windows if window.start <= now for name in window.nodes if name in nodes}:
        if (end := _after_maintenance(windows, name, now)) > now:
            backs[name] = Back(end, end, is_planned=True)
    return backs


def usual_repair(snapshot: Snapshot, outages: Iterable[Outage], now: float, kind: NoticeKind = "down") -> float | None:
    """The seconds within which half of this cluster's nodes are back from such an outage."""
    lengths = _Repairs(_spells(snapshot, outages), kind == "drain", now).lengths_beyond(0)
    return lengths[0] if lengths else None


class _Repairs:
    """How many nodes are still out after each length of time, by Kaplan and Meier's estimate.

    A repair that is under way counts for as long as it has lasted. The finished ones alone would look too short.
    """

    def __init__(self, spells: Iterable[_Spell], is_a_drain: bool, now: float) -> None:
        recent = [spell for spell in spells if spell.is_seen_whole and spell.began > now - _LEARNED_FROM]
        alike = [spell for spell in recent if spell.is_a_drain == is_a_drain]
        repairs = [(min(it.ended, now) - it.began, it.ended > now, weight) for it, weight in _weighed(alike)]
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


def _spells(snapshot: Snapshot, outages: Iterable[Outage]) -> list[_Spell]:
    """Without those of nodes that have left the cluster: their outages ended with no repair."""
    nodes = nodes_by_name(snapshot)
    spells: list[_Spell] = []
    for outage in sorted(outages, key=lambda it: (it.node, it.began, it.kind == "drain")):
        if outage.is_gone or (outage.ended is None and outage.node not in nodes):  # `node` reads only its own
            continue
        ended = outage.ended or math.inf
        last = spells[-1] if spells else None
        if last and last.node == outage.node and outage.began <= last.ended:
            spells[-1] = last._replace(ended=max(last.ended, ended))
        else:
            is_seen_whole = outage.has_a_known_start and not outage.was_there_at_start
            spells.append(_Spell(outage.node, outage.kind == "drain", outage.began, ended, is_seen_whole))
    return spells


def _weighed(spells: Iterable[_Spell]) -> Iterator[tuple[_Spell, float]]:
    """Nodes that went out together count as one repair between them."""
    groups: list[list[_Spell]] = []
    all_back = 0.0  # of the last group
    for spell in sorted(spells, key=lambda spell: spell.began):
        if not groups or spell.began - groups[-1][-1].began > _TOGETHER or spell.began > all_back:
            groups.append([])
            all_back = spell.ended
        groups[-1].append(spell)
        all_back = max(all_back, spell.ended)
    for group in groups:
        yield from ((spell, 1 / len(group)) for spell in group)


def _after_maintenance(windows: Sequence[Reservation], node: str, at: float) -> float:
    for window in windows:
        if window.start <= at < window.end and node in window.nodes:
            at = window.end
    return at


def _is_coming_or_going(node: Node) -> bool:
    return node.reason is not None and node.reason.code in ("joining", "scaling_away")
