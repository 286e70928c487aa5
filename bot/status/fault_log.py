"""When each fault began. An incident has only the start of its node's first, and is forgotten unless it lasts."""

from collections.abc import Iterable, Iterator

from bot.model.incidents import Condition
from bot.model.statuses import GPU_FAULTS
from bot.model.units import HOUR
from bot.status.node_status import NodeStatus
from bot.status.outages import Outage

_KEPT_FOR = HOUR  # after it is over

_Key = tuple[str, str, str, int]  # the node, the fault's code, its GPU and its XID


class FaultLog:
    def __init__(self) -> None:
        self._outages: dict[_Key, Outage] = {}
        self._has_read = self._was_measured = False

    def note(self, cluster: str, nodes: Iterable[NodeStatus], is_measured: bool, now: float) -> Iterable[Outage]:
        """Takes the nodes that are out or faulty now, and gives the faults of late."""
        present = dict(_conditions(nodes))
        outages = {}
        for key, outage in self._outages.items():
            if key not in present and now - (outage.ended or now) <= _KEPT_FOR:
                outages[key] = outage._replace(ended=outage.ended or now)
        for key, condition in present.items():
            known = self._outages.get(key)
            if known and (known.ended is None or condition.kind == "lost"):  # telemetry may have missed it for a while
                outages[key] = known._replace(ended=None)
                continue
            needs_telemetry = any(trouble.code in GPU_FAULTS for trouble in condition.troubles)
            was_watched = self._was_measured if needs_telemetry else self._has_read
            began = min(condition.since or now, now)
            outages[key] = Outage(cluster, condition, began, None, was_there_at_start=not was_watched)
        self._outages, self._has_read, self._was_measured = outages, True, is_measured
        return outages.values()


def _conditions(nodes: Iterable[NodeStatus]) -> Iterator[tuple[_Key, Condition]]:
    for status in nodes:
        node = status.node
        if status.state == "down" and status.condition:
            yield (node.name, "down", "", 0), status.condition
        for fault in status.faults:
            condition = Condition("lost", node.name, troubles=(fault,), cards=node.cards)
            yield (node.name, fault.code, fault.detail, fault.count), condition
