"""Who shares a message that is being laid out, and who must not."""

import asyncio
from dataclasses import replace

import pytest

from bot.config import Config
from bot.model.statuses import OwnFault
from bot.questions.asker import Asker
from bot.questions.dispatcher import Dispatcher
from bot.questions.lanes import Busy
from bot.questions.parsing.grammar import parse
from bot.sources.collector import Collector
from bot.sources.demo import simulation
from bot.wording.document import Mention
from handlers.slack.answering import Answerer
from tests.support.bots import MONDAY

ANYONE = Asker(frozenset(["prod", "hpc"]), "U1", "C1")


@pytest.fixture
async def dispatcher():
    config = Config()
    collectors = [Collector(*it, config, lambda: MONDAY) for it in simulation.clusters(config.idle, lambda: MONDAY)]
    dispatcher = Dispatcher(config, collectors, None, lambda: MONDAY)
    yield dispatcher
    await dispatcher.close()


@pytest.fixture
def laid_out(dispatcher):
    return Answerer(dispatcher, people=None, slack=None, earlier=None, answered=None).laid_out


async def test_only_those_who_would_read_the_same_share_one(dispatcher, laid_out):
    reply = await dispatcher.ask(parse("nodes"), ANYONE)
    first, same, *others = await asyncio.gather(
        laid_out(reply, "private"),
        laid_out(await dispatcher.ask(parse("nodes"), replace(ANYONE, member="U2")), "private"),
        laid_out(await dispatcher.ask(parse("nodes"), replace(ANYONE, clusters=frozenset(["hpc"]))), "private"),
        laid_out(await dispatcher.ask(parse("nodes page=2"), ANYONE), "private"),
        laid_out(replace(reply, query=reply.query.but(in_detail=True)), "private"),
        laid_out(replace(reply, language="es"), "private"),
        laid_out(replace(reply, own_faults=(OwnFault("who"),)), "private"),
        laid_out(reply, "private", asked_in="zh"),
        laid_out(reply, "public"),
        laid_out(reply, "public", ["Asked by ", Mention("U1")]),
        laid_out(reply, "public", ["Asked by ", Mention("U2")]),
    )
    assert same is first
    assert len({str(message) for message in (first, *others)}) == 1 + len(others)
    assert await laid_out(reply, "private") is not first  # nothing is kept


async def test_the_first_asker_may_leave(dispatcher, laid_out):
    reply = await dispatcher.ask(parse("nodes"), ANYONE)
    first, second = (asyncio.create_task(laid_out(reply, "private")) for _ in range(2))
    await asyncio.sleep(0)
    first.cancel()
    assert (await second)["blocks"]


async def test_nobody_is_refused_for_what_another_has_in_line(dispatcher, laid_out, monkeypatch):
    reply, real_run = await dispatcher.ask(parse("nodes"), ANYONE), dispatcher.lanes.run

    async def refuse_once(work):
        monkeypatch.setattr(dispatcher.lanes, "run", real_run)
        raise Busy

    monkeypatch.setattr(dispatcher.lanes, "run", refuse_once)
    first, second = await asyncio.gather(*(laid_out(reply, "private") for _ in range(2)), return_exceptions=True)
    assert isinstance(first, Busy) and second["blocks"]
