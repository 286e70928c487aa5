"""A history without the wait for one."""

from bot.model.track_record import Shaky, TrackRecord
from bot.model.units import DAY, HOUR
from bot.questions.node_history import NodeHistory


def make_shaky(monkeypatch, faults):
    """From now on, on every cluster, these nodes have failed so many times in the last day."""

    def track_record(self, snapshot, accounts, now):
        shakiest_first = sorted(faults.items(), key=lambda it: -it[1])
        return TrackRecord({name: Shaky(number, number, now - DAY, now - HOUR) for name, number in shakiest_first})

    monkeypatch.setattr(NodeHistory, "track_record", track_record)
