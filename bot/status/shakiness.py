"""Which nodes are likely to fail again: a count of their faults that fades with age.

The figures were chosen on the first half of a public year of faults on 400 servers. See benchmarks/fault_year.py.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from statistics import median_high
from typing import NamedTuple

from bot.model import Node, Trouble
from bot.model.endings import Ending
from bot.model.statuses import GPU_FAULTS
from bot.model.track_record import Shaky
from bot.model.units import DAY, MINUTE
from bot.status.node_status import OUT_OF_SERVICE
from bot.status.outages import Outage

_HALF_LIFE = 5 * DAY
FORGOTTEN_AFTER = 6 * _HALF_LIFE
_SHAKY_FROM = 0.7  # one fault in the last two and a half days, or two in a week
_MOST_WEIGHT = 3  # of one fault, however often its node flapped
_MANY_NODES = 4
_AT_ONCE = 5 * MINUTE  # between one node's fault and the next one's
_SAME_FAULT_WITHIN = 35 * MINUTE  # a job may hang for that long before it dies

_PLANNED = ("not_reported_yet", "rebooting", "mig_layout")
# Slurm's health checks and its admins drain a node that has failed, and only their words say so.
_SAYS_PLANNED = re.compile(r"maint|upgrad|\bupdat|\bplanned|\bscheduled|reboot (asap|requested|issued)", re.I)
_SAYS_FAILED = re.compile(r"fail|\bfault|error|\bxid|\becc\b|\bnhc\b|fallen off|reported lower|not respond", re.I)


class Spell(NamedTuple):
    """A time in which something was the matter with a node."""

    node: str
    began: float
    ended: float  # infinite while it lasts
    times: int = 0  # that the node was seen to fail in it; none where only its jobs tell
    is_fault: bool = True


def spell_shown_by(ending: Ending | None) -> Spell | None:
    """If the job's node refused or killed it."""
    if ending is None or ending.at is None or ending.is_doubtful:
        return None
    by_a_gpu = ending.trouble is not None and ending.trouble.code in GPU_FAULTS
    by_its_devices = ending.is_refused_by_devices and not ending.is_about_shares
    if ending.cause == "node_failed" or by_a_gpu or by_its_devices:
        return Spell(ending.node or ending.nodes, ending.at, ending.at)  # a list of hosts is no node's name
    return None


def faults_in(outages: Iterable[Outage], shown_by_jobs: Iterable[Spell], nodes: Collection[str]) -> list[Spell]:
    """What counts against one cluster's nodes: each fault once, the earliest first."""
    spells = [Spell(it.node, it.began, it.ended or math.inf, it.times, _is_a_fault(it)) for it in outages]
    faults = [spell for spell in _joined([*spells, *shown_by_jobs]) if spell.is_fault]
    own = []
    for wave in _waves(faults):
        hit = {fault.node for fault in wave}
        took_them_all = 1 < len(hit) == len(nodes) and hit.issuperset(nodes)
        if len(hit) < _MANY_NODES and not took_them_all:
            own += wave
        else:
            own += _beyond_the_others(wave)
    return own


def _beyond_the_others(wave: Sequence[Spell]) -> list[Spell]:
    """An outage doesn't excuse a node that failed more often than the rest."""
    times: Counter[str] = Counter()
    for fault in wave:
        times[fault.node] += fault.times
    usual = max(1, median_high(times.values()))
    return [fault for fault in wave if times[fault.node] > usual]


def shaky_among(nodes: Mapping[str, Node], faults: Iterable[Spell], now: float) -> dict[str, Shaky]:
    """The shakiest first."""
    recent = defaultdict(list)
    for fault in faults:
        if now - fault.ended < FORGOTTEN_AFTER and fault.node in nodes:
            recent[fault.node].append(fault)
    records = [(name, shaky) for name, own in recent.items() if (shaky := _shaky(nodes[name], own, now))]
    return dict(sorted(records, key=lambda record: -record[1].score))


def _shaky(node: Node, faults: Sequence[Spell], now: float) -> Shaky | None:
    """A fault fades from its repair on. Of a node that is out, one fault says nothing that its state doesn't."""
    is_out = node.state in OUT_OF_SERVICE
    score, count, last = 0.0, 0, 0.0
    for fault in faults:
        last = fault.began if is_out and fault.ended > now else min(fault.ended, now)
        times = max(1, fault.times)
        score += min(times, _MOST_WEIGHT) * 0.5 ** (max(0, now - last) / _HALF_LIFE)
        count += times
    if score < _SHAKY_FROM or (is_out and count == 1):
        return None
    return Shaky(score, count, faults[0].began, last)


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


def _joined(spells: Iterable[Spell]) -> list[Spell]:
    """What came first decides: a reboot in a drain is planned, and a drain after a fault is its repair."""
    joined: list[Spell] = []
    for spell in sorted(spells, key=lambda it: (it.node, it.began, not it.is_fault)):
        last = joined[-1] if joined else None
        if last and _goes_on(last, spell):
            joined[-1] = last._replace(ended=max(last.ended, spell.ended), times=max(last.times, spell.times))
        else:
            joined.append(spell)
    return joined


def _goes_on(earlier: Spell, later: Spell) -> bool:
    slack = 0 if earlier.times and later.times else _SAME_FAULT_WITHIN
    return earlier.node == later.node and later.began <= earlier.ended + slack


def _waves(faults: Iterable[Spell]) -> Iterator[list[Spell]]:
    """Each has the faults that began on one another's heels."""
    wave: list[Spell] = []
    for fault in sorted(faults, key=attrgetter("began")):
        if wave and fault.began - wave[-1].began > _AT_ONCE:
            yield wave
            wave = []
        wave.append(fault)
    yield wave
