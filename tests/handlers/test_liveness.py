"""A bot that holds its socket and answers nothing must fail its liveness probe."""

import asyncio
import threading
import time

from aiohttp.test_utils import TestClient, TestServer

from bot.questions.query import Query
from handlers.server.serve import _probes


async def test_workers_that_finish_nothing_fail_the_probe_and_a_moving_line_does_not(slack, start):
    service, gate = await start(), threading.Semaphore(0)
    dispatcher, began = service.dispatcher, time.time()
    async with TestClient(TestServer(_probes(service), host="127.0.0.1")) as client:

        async def status_after(seconds):
            dispatcher.clock = lambda: began + seconds
            return (await client.get("/healthz")).status

        assert await status_after(100) == 200  # with nothing to do
        line = [asyncio.create_task(dispatcher.off_the_loop(Query(), gate.acquire)) for _ in range(20)]
        try:
            await asyncio.sleep(0)
            assert await status_after(120) == 200
            gate.release()
            await asyncio.wait(line, return_when=asyncio.FIRST_COMPLETED)
            assert [await status_after(140), await status_after(160)] == [200, 503]
        finally:
            gate.release(len(line))
        await asyncio.gather(*line)
        assert await status_after(200) == 200
