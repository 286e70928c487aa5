"""When a node that is out should be back."""

import random

import pytest
from msgspec.structs import replace

from bot.model import Reservation, Trouble
from bot.model.incidents import Condition
from bot.model.track_record import Back
from bot.model.units import DAY, HOUR
from bot.status.outages import Outage
from bot.status.repairs import backs_of, usual_repair
from bot.wording.repairs import back_text
from tests.support import objects
from tests.support.bots import MONDAY as NOW

CLUSTER = objects.snapshot([objects.node(name) for name in ("out", *(f"n{n}" for n in range(200)))], NOW)


def outage(node, hours_ago, hours=None, kind="down", **more):
    began = NOW - hours_ago * HOUR
    return Outage("prod", Condition(kind, node), began, hours and began + hours * HOUR, **more)


def repairs(*hours, **more):
    """One a day."""
    return [outage(f"n{n}", 24 * (10 + n), length, **more) for n, length in enumerate(hours)]


def back(past, out_for=0, kind="down", cluster=CLUSTER):
    """In hours from now."""
    found = backs_of(cluster, [*past, outage("out", out_for, kind=kind)], NOW).get("out")
    return found and ((found.likely - NOW) / HOUR, (found.by - NOW) / HOUR)


USUAL = repairs(1, 2, 3, 4, 20, 30, 40, 50)


def test_the_longer_it_has_been_out_the_longer_the_repairs_that_it_is_like():
    assert back(USUAL) == (4, 30)
    assert back(USUAL, out_for=10) == (20, 30)
    assert usual_repair(CLUSTER, USUAL, NOW) == 4 * HOUR


def test_too_few_repairs_or_none_as_long_are_no_ground():
    assert back(USUAL[:4]) is None
    assert usual_repair(CLUSTER, USUAL[:4], NOW) is None
    assert back(USUAL, out_for=51) is None


def test_repairs_under_way_count():
    under_way = [outage(f"n{100 + n}", 100 + n) for n in range(5)]
    assert back([*USUAL, *under_way[:2]]) == (20, 50)
    assert back([*USUAL, *under_way]) is None


def test_a_mass_outage_is_one_repair():
    rolling = [outage(f"n{n}", 50 - n / 800, 0.5) for n in range(200)]
    assert back(rolling) is None
    assert back([*USUAL, *rolling]) == (4, 30)


def test_drains_are_unlike_failures():
    drains = [outage(f"n{100 + n}", 50 + n, 0.5, "drain") for n in range(5)]
    assert back([*USUAL, *drains]) == (4, 30)
    assert back([*USUAL, *drains], kind="drain") == (0.5, 0.5)
    assert back(USUAL, kind="drain") is None


def test_a_failed_node_that_is_then_drained_is_still_in_its_repair():
    assert back([*USUAL, outage("out", 10, 9)], out_for=1, kind="drain") == (20, 30)


def test_removed_nodes_and_unseen_beginnings_teach_nothing():
    assert back([outage(f"removed{n}", 50 + n, 1)._replace(is_gone=True) for n in range(9)]) is None
    assert back(repairs(1, 2, 3, 4, 5, 6, is_gone=True)) is None  # new nodes have taken their names
    assert back(repairs(1, 2, 3, 4, 5, 6, was_there_at_start=True)) is None


def test_a_node_that_is_scaled_away_is_not_coming_back():
    leaving = [replace(node, reason=Trouble("scaling_away")) for node in CLUSTER.nodes]
    assert back(USUAL, cluster=replace(CLUSTER, nodes=tuple(leaving))) is None


def test_a_maintenance_windows_end_comes_first():
    def during(*hours, maintenance=True):
        times = [(NOW + start * HOUR, NOW + end * HOUR) for start, end in hours]
        windows = [Reservation("fans", frozenset(["out"]), "out", *it, maintenance) for it in times]
        return replace(CLUSTER, reservations=tuple(windows))

    assert backs_of(during((-1, 2)), [], NOW) == {"out": Back(NOW + 2 * HOUR, NOW + 2 * HOUR, is_planned=True)}
    assert back(USUAL, cluster=during((2, 9), (-1, 2))) == (9, 9)
    assert back(USUAL, cluster=during((3, 9))) == (9, 30)
    assert back([], cluster=during((-3, -1))) is None
    assert back([], cluster=during((-1, 2), maintenance=False)) is None


@pytest.mark.parametrize("out_for", [0, 12])
def test_by_holds_for_most_repairs_and_is_never_past(out_for):
    chance, held = random.Random(1), []
    for _ in range(40):
        past = [outage(f"n{n}", 20 * n + 1, chance.lognormvariate(2.5, 1.5)) for n in range(100)]
        likely, by = back([it._replace(ended=None) if it.ended > NOW else it for it in past], out_for)
        assert 0 < likely <= by
        lengths = [chance.lognormvariate(2.5, 1.5) for _ in range(100)]
        held += [length <= out_for + by for length in lengths if length > out_for]
    assert 0.7 < sum(held) / len(held) < 0.9


def test_the_sentence_rounds_by_up():
    said = back_text(Back(NOW + 20.2 * HOUR, NOW + 4.2 * DAY), NOW)
    assert said == "Likely back in about 20 h, and probably within 5 d."
    assert back_text(Back(NOW + HOUR, NOW + HOUR), NOW) == "Likely back in about 1 h."
