"""Which nodes are likely to fail again: a count of their faults that fades with age.

The figures were chosen on the first half of a public year of faults on 400 servers. See benchmarks/fault_year.py.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import median_high

from bot.model import Node
from bot.model.endings import Ending
from bot.model.nodes import OUT_OF_SERVICE
from bot.model.statuses import GPU_FAULTS
from bot.model.track_record import Shaky
from bot.model.units import DAY
from bot.status.outages import Outage
from bot.status.spells import Spell, spells_of, waves

_HALF_LIFE = 5 * DAY
FORGOTTEN_AFTER = 6 * _HALF_LIFE
_SHAKY_FROM = 0.7  # one fault in the last two and a half days, or two in a week
_MOST_WEIGHT = 3  # of one fault, however often its node flapped
_MANY_NODES = 4  # in one wave: the fault is then not theirs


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
    faults = [spell for spell in spells_of(outages, shown_by_jobs) if spell.is_fault]
    own = []
    for wave in waves(faults):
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
