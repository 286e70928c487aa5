"""Slow questions and plans hold up no quick question."""

import asyncio
import threading
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from aiohttp.test_utils import TestClient, TestServer
from aiohttp.web import Application

from bot.model.pace import stop_if_slow
from bot.questions import dispatcher, forecaster, lanes
from bot.questions.question import Result
from bot.questions.registry import questions
from bot.wording.document import Document
from handlers.server.api import Api
from tests.support.bots import Upstream
from tests.support.machine import eventually
from tests.support.objects import node, pod

TOKEN = '[[api.tokens]]\nname = "all"\ntoken_file = "{file}"\n'
REFUSAL = "too many such questions"


@dataclass(frozen=True)
class Slow(Result):
    gate: threading.Event

    def document(self, context):
        stop_if_slow()
        self.gate.wait()
        return Document("At last.")


@pytest.fixture
def gate(start):
    gate = threading.Event()
    yield gate
    gate.set()


@pytest.fixture
def slow_top(gate, monkeypatch):
    """Laying out `top` proves slow, and then lasts until the gate opens."""
    monkeypatch.setattr(lanes, "if_quick", lambda _, work, real=lanes.if_quick: real(0, work))
    monkeypatch.setitem(questions(), "top", replace(questions()["top"], answer=lambda *_: Slow(gate)))


@pytest.fixture
async def serve(start, tmp_path):
    clients = []

    async def run(*upstreams):
        Path(tmp_path, "token").write_text("secret")
        service = await start(TOKEN.format(file=tmp_path / "token"), *upstreams)
        site = Application()
        site.add_routes(Api(service.dispatcher).routes())
        clients.append(TestClient(TestServer(site, host="127.0.0.1"), headers={"Authorization": "Bearer secret"}))
        await clients[-1].start_server()

        async def ask(words):
            request = {"q": words, "output": "table", "user": "otter"}
            response = await clients[-1].post("/v1/terminal", json=request)
            return response.status, await response.text()

        return service, ask

    yield run
    for client in clients:
        await client.close()


def said(slack, words):
    return sum(words in message["text"] for message in slack.private)


async def test_slow_questions_wait_in_a_short_line_of_their_own(slack, start, slow_top, gate):
    await start()
    asking = asyncio.gather(*(slack.command(f"top page={number + 1}", user=f"U{number}") for number in range(20)))
    await eventually(lambda: said(slack, REFUSAL) == 4)
    await slack.command("busy")  # from one who has a slow question too
    await eventually(lambda: said(slack, "are held"))
    assert not said(slack, "At last")
    gate.set()
    await asking
    await eventually(lambda: said(slack, "At last") == 16)


@pytest.mark.slow
async def test_people_who_ask_the_same_do_not_fill_that_line(slack, start, slow_top, gate):
    await start('cache_ttl = "1h"')
    await asyncio.gather(*(slack.command("top", user=f"U{number}") for number in range(20)))
    await slack.command("busy", user="U19")
    await eventually(lambda: said(slack, "are held"))
    gate.set()
    await eventually(lambda: said(slack, "At last") == 20)


async def test_a_token_gets_half_of_that_line_and_its_quick_questions_pass(slack, serve, slow_top, gate):
    _, ask = await serve()
    slow = [asyncio.create_task(ask("top")) for _ in range(9)]
    status, text = await next(asyncio.as_completed(slow))
    assert status == 429 and REFUSAL in text
    assert "are held" in (await ask("busy"))[1]
    gate.set()
    assert sum("At last" in text for _, text in await asyncio.gather(*slow)) == 8


async def test_a_slow_question_fails_the_probe_only_once_it_must_be_stuck(serve, slow_top, gate):
    service, ask = await serve()
    slow = [asyncio.create_task(ask("top")) for _ in range(9)]
    await next(asyncio.as_completed(slow))
    began = service.dispatcher.clock()
    for seconds, is_stuck in ((60, False), (400, True)):
        service.dispatcher.clock = lambda seconds=seconds: began + seconds
        assert ("answering" in service.stuck_work()) == is_stuck
    gate.set()
    await asyncio.gather(*slow)
    assert "answering" not in service.stuck_work()


async def test_on_a_large_cluster_only_when_waits_for_the_plan(serve, gate, monkeypatch):
    def blocked(*arguments, plan=forecaster.outlook_of):
        gate.wait()
        return plan(*arguments)

    monkeypatch.setattr(forecaster, "outlook_of", blocked)
    monkeypatch.setattr(dispatcher, "_SMALL_CLUSTER", 1)
    monkeypatch.setattr(dispatcher, "PATIENCE", 3600)
    _, ask = await serve(Upstream([node("wrk-1"), pod("nlp/big", "wrk-1", 8), pod("nlp/next", None, 8)]))
    when = asyncio.create_task(ask("when next"))
    for words in ("free 4", "queue", "why next", "me"):
        assert (await ask(words))[0] == 200
    assert not when.done()
    gate.set()
    assert (await when)[0] == 200
