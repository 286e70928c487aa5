"""A question that runs out of work says so, and says nothing false. Here each look at the clock costs the same."""

from itertools import count
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from bot.forecast import Outlook
from bot.model import allowance
from bot.model.allowance import Allowance, checkpoint
from bot.model.per_snapshot import once_per_snapshot
from bot.questions import dispatcher, search
from tests.support import queues
from tests.support.objects import item, node, pod, snapshot

CLUSTER = [
    item("PriorityClass", "urgent", version="scheduling.k8s.io/v1", value=1000),
    *(node(name) for name in "abc"),
    *(pod(f"team/on-{name}", name, 4) for name in "abc"),
]

WITH_A_QUEUE = [
    *(node(name) for name in "abc"),
    *(pod(f"team/on-{name}", name, 8) for name in "abc"),
    pod("team/next", None, 8),
]


@pytest.fixture
def run_out_after(monkeypatch):
    def set_clock(looks):
        ticks = count(step=allowance._SECONDS / (looks - 0.5))
        monkeypatch.setattr(allowance, "time", SimpleNamespace(thread_time=ticks.__next__))

    return set_clock


@pytest.mark.parametrize(("words", "verdict"), [("free 4", "fits"), ("free 8 nodes=2", "waits"), ("free 16", "never")])
def test_a_verdict_that_is_stopped_anywhere_is_unknown(ask, run_out_after, words, verdict):
    seen = set()
    for looks in range(1, 7):
        run_out_after(looks)
        answer = ask(CLUSTER, words, "-o", "json").json
        seen.add(answer["verdict"])
        if answer["verdict"] == "unknown":
            assert [cause["code"] for cause in answer["causes"]] == ["too_much_work"]
    assert seen == {"unknown", verdict}


@pytest.mark.parametrize("words", ["free", "free 4", "when 4", "snippet 4"])
def test_it_says_how_to_ask_for_less(ask, run_out_after, words):
    run_out_after(1)
    text = " ".join(ask(CLUSTER, words).out.split())
    assert "ask about fewer nodes" in text
    assert "can't use" not in text


def test_only_the_questions_own_work_is_stopped():
    @once_per_snapshot
    def kept(_):
        checkpoint()
        return "whole"

    spent, done = Allowance(0), []
    with spent.spending():
        done.append(kept(snapshot(CLUSTER)))
        checkpoint()
        done.append("too much")
    checkpoint()
    assert done == ["whole"]
    assert spent.ran_out


def test_the_verdict_stands_if_only_the_advice_is_stopped(ask, run_out_after):
    words = "free 8 nodes=2 priority=urgent"
    whole = ask(CLUSTER, words, "-o", "json").json
    assert len(whole["preempts"]) == 2
    assert "warnings" not in whole
    run_out_after(7)
    stopped = ask(CLUSTER, words, "-o", "json").json
    assert (stopped["verdict"], stopped["causes"], stopped["preempts"]) == ("waits", whole["causes"], [])
    assert stopped["warnings"][0].startswith("I stopped early")


@pytest.fixture
def endless_forecasts(monkeypatch):
    def endless(*_, **__):
        while True:
            checkpoint()

    monkeypatch.setattr(Outlook, "of_new", endless)
    monkeypatch.setattr(allowance, "time", SimpleNamespace(thread_time=count(step=0.001).__next__))


def test_a_forecast_that_is_stopped_does_not_say_that_only_a_new_node_would_do(ask, endless_forecasts):
    out = ask([*queues.SMALL_NODE, queues.node_pool(queues.G5)], "when 1").out
    assert "I can't say when" in out and "I stopped early" in out


def test_a_forecast_that_is_stopped_gives_no_time(ask, endless_forecasts):
    stopped = ask(WITH_A_QUEUE, "when 8 nodes=3", "-o", "json").json
    assert (stopped["forecasts"][0]["likely"], stopped["sooner"]) == (None, [])
    assert stopped["warnings"][0].startswith("I stopped early")


@pytest.mark.parametrize(("large_from", "times_judged"), [(3, 1), (4, 2)])
def test_a_terminal_judges_a_large_job_only_once(ask, monkeypatch, large_from, times_judged):
    judge = Mock(wraps=search.judge)
    monkeypatch.setattr(search, "judge", judge)
    monkeypatch.setattr(dispatcher, "_SMALL_CLUSTER", 1)
    monkeypatch.setattr(dispatcher, "_LARGE_JOB", large_from)
    assert ask(WITH_A_QUEUE, "free 8 nodes=3", "-o", "json").json["verdict"] == "waits"
    assert judge.call_count == times_judged
