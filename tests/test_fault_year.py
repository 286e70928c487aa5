"""The replay of a year of faults, on a few days of its own."""

import json
import math

from benchmarks.fault_year import figures, read_trace, replay
from tests.support.bots import MONDAY

# The node, and the days on which its fault starts and ends.
FAULTS = [
    ("a", 0.5, 0.6),
    ("b", 0.8, 0.8002),  # for 17 seconds
    ("a", 1.5, 2.5),
    ("a", 1.7, 1.8),  # while it is down already
    ("c", 3.2, 3.3),
    ("d", 3.2, 3.4),
]


async def test_a_trace_is_replayed_and_read_back_from_slack_and_the_answers(tmp_path):
    events = [
        {"node_id": node, "event_time": day, "event_type": kind, "fault_type": {"Desc": "Link Down"}}
        for node, start, end in FAULTS
        for kind, day in (("fault_start", start), ("fault_end", end))
    ]
    (tmp_path / "trace.json").write_text(json.dumps(events))
    faults = read_trace(tmp_path / "trace.json")

    found = figures(faults, 10, await replay(faults, 10), MONDAY, math.inf)

    assert (found["messages"], found["messages in the worst hour"]) == ("3", "1")
    assert found["faults that outlast confirm_after"] == "4"
    assert found["  in one notice"] == found["  told as soon as confirmed"] == "4"
