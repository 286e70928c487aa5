import pytest
from msgspec.structs import replace

from bot.model import Trouble
from bot.model.endings import Ending
from bot.model.incidents import Condition, Incident
from bot.model.job_runs import Accounts, JobRun, NodeEvent
from bot.model.records import Records
from bot.model.units import DAY, HOUR, MINUTE
from bot.questions.node_history import NodeHistory
from bot.status import Failures, failures_in
from bot.status.fleet_map import NodeCells, by_model
from bot.status.outages import recorded
from bot.store import job_runs
from bot.wording import map_picture
from bot.wording.fleet_map import in_characters
from bot.wording.nodes import shaky_text
from tests.support import objects
from tests.support.bots import MONDAY as NOW
from tests.support.objects import node

SILENT = Trouble("not_responding")
HEALTHY = [node(f"n{number}") for number in range(8)]


def outage(name, ago, lasted=HOUR, kind="down", trouble=SILENT, cluster="prod"):
    began, condition = NOW - ago, Condition(kind, name, troubles=(trouble,), cards=8)
    resolved = began + lasted if lasted else None
    return Incident(f"{name}-{kind}-{ago}", cluster, condition, began, confirmed=began, resolved=resolved)


def drain(name, ago, lasted=HOUR, reason=None):
    return outage(name, ago, lasted, "drain", Trouble("quoted", reason) if reason else Trouble("cordoned"))


def ended(name, ago, how="NODE_FAIL", **details):
    at = NOW - ago
    return JobRun(f"{name}-{ago}", at - HOUR, 1, ended=at, ending=Ending(how, at, nodes=name, node=name, **details))


def shaky(past, items=HEALTHY, accounts=None):
    incidents = {it.id: it for it in past if isinstance(it, Incident)}
    runs = [it for it in past if isinstance(it, JobRun)]
    history = NodeHistory("prod", Records(incidents, ended_since=lambda *_: runs))
    return history.track_record(objects.snapshot(items, NOW), accounts, NOW).shaky


def faults(*arguments, **options):
    return {name: it.faults for name, it in shaky(*arguments, **options).items()}


@pytest.mark.parametrize(
    ("past", "why"),
    [
        ([outage("n1", 20 * DAY, 20 * DAY - 3 * HOUR)], "n1 had a fault 3 h ago"),
        ([outage("n1", 6.9 * DAY), outage("n1", 6.5 * DAY)], "n1 failed twice this week"),
        ([outage("n1", days * DAY) for days in (1, 2, 3, 80)], "n1 failed 3 times this week"),
        ([outage("n1", days * DAY) for days in (8, 9, 10)], "n1 failed 3 times in 10 d"),
        ([outage("n1", 9 * DAY), drain("n1", 9 * DAY - MINUTE, 8 * DAY - MINUTE)], "n1 had a fault 1 d ago"),
        ([drain("n1", 2 * HOUR, reason="NHC: Xid 79")], "n1 had a fault 1 h ago"),
        ([outage("n1", HOUR, lasted=None)], "n1 had a fault just now"),
        ([ended("n1", HOUR, "REFUSED", reason="UnexpectedAdmissionError")], "n1 had a fault 1 h ago"),
        ([ended("n1", HOUR, "FAILED", trouble=Trouble("xid", count=79))], "n1 had a fault 1 h ago"),
        ([ended("n1", DAY), ended("n1", HOUR)], "n1 failed twice this week"),
    ],
)
def test_what_makes_a_node_shaky(past, why):
    assert [shaky_text(name, it, NOW) for name, it in shaky(past).items()] == [why]


@pytest.mark.parametrize(
    "past",
    [
        [],
        [outage("n1", 4 * DAY)],
        [outage("n1", days * DAY) for days in (40, 41, 42, 43)],
        [outage("n1", DAY, cluster="other"), outage("removed", 2 * DAY)],
        [drain("n1", DAY), drain("n1", 2 * DAY, reason="upgrade the driver against ECC errors")],
        [drain("n1", DAY, 3 * HOUR), outage("n1", DAY - HOUR), ended("n1", DAY - HOUR)],
        [outage("n1", DAY, trouble=Trouble("not_responding", during=Trouble("operation")))],
        [outage("n1", DAY, trouble=Trouble("not_reported_yet"))],
        [*(outage(f"n{number}", DAY - number * 3 * MINUTE) for number in range(5)), ended("n1", DAY - HOUR)],
        [ended(f"n{number}", DAY) for number in range(4)],
        [ended("n1", HOUR, "FAILED", exit_code=1), ended("n2", DAY, "REFUSED", reason="OutOfcpu")],
        [ended("n1", HOUR, "FAILED", trouble=Trouble("xid", count=79), is_doubtful=True)],
    ],
)
def test_what_does_not(past):
    assert not shaky(past)


def test_an_outage_of_a_whole_small_cluster_is_no_nodes_fault():
    past = [outage("n0", DAY), outage("n1", DAY)]
    assert not shaky(past, HEALTHY[:2]) and faults(past) == {"n0": 1, "n1": 1}


def test_one_fault_counts_once_however_many_tell_of_it():
    killed = [ended("n1", DAY + MINUTE - number * 10 * MINUTE) for number in range(9)]
    accounts = Accounts(killed, [NodeEvent("n1", NOW - DAY - MINUTE, NOW - DAY + HOUR, True, "Not responding")])
    assert faults([outage("n1", DAY), outage("n1", DAY + MINUTE, kind="lost"), *killed], accounts=accounts) == {"n1": 1}


def test_accounting_counts_but_not_an_event_that_has_ended_since_it_was_read():
    events = [NodeEvent("n1", NOW - DAY, NOW - HOUR, True, ""), NodeEvent("n2", NOW - 20 * DAY, None, True, "")]
    assert faults([], accounts=Accounts(node_events=events)) == {"n1": 1}


def test_recent_faults_outrank_more_numerous_old_ones():
    past = [outage("n1", days * DAY) for days in (8, 9, 10)] + [outage("n2", 2 * HOUR), outage("n2", 5 * HOUR)]
    assert list(faults(past).items()) == [("n2", 2), ("n1", 3)]


def test_a_node_that_is_out_is_shaky_only_if_it_has_failed_before():
    items, now_out = [node("n0", ready="Unknown"), *HEALTHY[1:]], outage("n0", HOUR, lasted=None)
    assert not shaky([now_out], items) and faults([now_out, outage("n0", 5 * DAY)], items) == {"n0": 2}


def test_history_is_gone_through_again_only_when_it_changes_or_ages():
    first = outage("n1", 2 * DAY)
    incidents = {first.id: first}
    history = NodeHistory("prod", Records(incidents))

    def record(now):
        return history.track_record(objects.snapshot(HEALTHY, now), None, now)

    assert record(NOW) is record(NOW + 5)
    incidents[first.id] = replace(first, relapses=1)
    assert record(NOW + 10).shaky["n1"].faults == 2
    assert not record(NOW + 7 * DAY).shaky


async def test_every_answer_about_nodes_shows_it(timeline):
    bot, _ = await timeline([node("n0", ready="Unknown"), *HEALTHY[1:]])
    repairs = [outage("n2", days * DAY, 2 * HOUR) for days in range(40, 50)]
    past = [*repairs, outage("n0", 10 * MINUTE, lasted=None), outage("n1", 3 * DAY)]
    await bot.store.save(*(bot.store.incidents.put(it.id, it) for it in past), job_runs.put("prod", [ended("n1", DAY)]))
    bot.now += MINUTE
    for question in ("health", "node n1", "incidents", "map"):
        assert "Shaky: n1 failed twice this week." in await bot.ask(question)
    for question in ("health", "node n0"):
        assert "Likely back in about" in await bot.ask(question)
    assert "n1! ........" in await bot.ask("map") and "SHAKY" in await bot.ask("nodes")
    assert [row["name"] for row in (await bot.reply("nodes")).json()["nodes"] if row["shaky"]] == ["n1"]
    health = (await bot.reply("health")).json()
    assert health["repeat_offenders"] == [{"node": "n1", "times": 2}]
    assert health["out"][0]["back"] == {"likely": "2026-12-28T01:50:00Z", "by": "2026-12-28T01:50:00Z"}


def test_a_large_map_marks_a_shaky_node_in_characters_and_in_its_picture():
    cells = [NodeCells("prod", "H100", None, f"n{n}", 8, 0, 0, 0, 0, 0, 0, shaky=n == 1) for n in range(70)]
    groups = by_model(cells)
    lines = in_characters(groups, False, 100)
    assert lines[1].strip() == ".!" + "." * 68 and lines[-1] == "! marks a shaky node."
    assert map_picture.draw(groups, False).startswith(b"\x89PNG")


def test_a_report_counts_the_faults_that_make_a_node_shaky():
    past = [
        drain("n0", DAY, reason="NHC: Xid 79"),
        outage("n1", DAY, trouble=Trouble("rebooting")),
        drain("n2", DAY),
        outage("n2", DAY - 10 * MINUTE),
        outage("n3", 2 * DAY),
        outage("n3", 3 * DAY),
    ]
    assert failures_in(recorded(past), NOW - 7 * DAY, NOW) == [Failures("n3", 2), Failures("n0", 1)]
    assert faults(past) == {"n3": 2, "n0": 1}
