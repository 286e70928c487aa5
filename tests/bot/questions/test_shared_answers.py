"""An answer is worked out once for everyone, unless it depends on who asks."""

import weakref

import pytest

from bot.config import Config, Kubernetes
from bot.questions.asker import Asker
from bot.questions.dispatcher import Dispatcher
from bot.questions.parsing.grammar import parse
from bot.questions.registry import questions
from bot.sources.collector import Collector
from bot.sources.demo import simulation
from handlers.slack import blocks
from tests.support.bots import MONDAY, Upstream
from tests.support.objects import node

CLUSTERS = frozenset(["prod", "hpc"])
OTTER = Asker(CLUSTERS, "U1", "C1", users=("otter",), teams=("nlp",), sees_last_words="own")
NAMES = {"a node": "wrk-3", "nodes": "wrk-3", "a job": "4203"}  # by what a question takes
FOR_ANYONE = [f"{verb} {NAMES.get(it.takes, '')}" for verb, it in questions().items() if not it.knows_who_asks]


@pytest.fixture
async def demo():
    config = Config()
    collectors = [Collector(*it, config, lambda: MONDAY) for it in simulation.clusters(config.idle, lambda: MONDAY)]
    dispatcher = Dispatcher(config, collectors, None, lambda: MONDAY)
    yield dispatcher
    await dispatcher.close()


@pytest.mark.parametrize(("words", "is_shared"), [("queue", True), ("free 4", False), ("me", False)])
async def test_two_people_share_only_what_is_the_same_for_both(demo, words, is_shared):
    ibis = Asker(CLUSTERS, "U2", "C1", users=("ibis",))
    readings = await demo.read(parse(words), OTTER)
    first, second = (demo.reply(parse(words), asker, readings) for asker in (OTTER, ibis))
    assert (first.cached is second.cached) == is_shared


async def test_a_question_that_goes_without_the_askers_names_would_say_the_same_with_them(demo, monkeypatch):
    async def answers():
        return [blocks.message(await demo.ask(parse(words), OTTER), "private", "/gpus") for words in FOR_ANYONE]

    without_names = await answers()
    monkeypatch.setattr(Asker, "without_names", lambda asker: asker)
    assert len(without_names) > 10 and await answers() == without_names


async def test_an_old_answer_is_let_go_though_nobody_asks_again():
    now = MONDAY
    collector = Collector(Kubernetes(name="prod"), upstream := Upstream([node("n")]), None, Config(), lambda: now)
    upstream.clock = lambda: now
    dispatcher = Dispatcher(Config(), [collector], None, lambda: now)
    answer = weakref.ref((await dispatcher.ask(parse("nodes"), OTTER)).cached)
    assert answer()
    now += 60
    dispatcher.view(await collector.read())
    assert answer() is None
    await dispatcher.close()
