"""How far ahead the pages of a list are asked for, on a server that is slow to finish each."""

import asyncio
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from bot.config import Kubernetes
from bot.sources.kubernetes.api import Api, Refused
from bot.sources.kubernetes.paging import HURRIED, STEADY, pages
from tests.support.machine import eventually

PAGES = 6


class Server:
    """Each page holds its own number. Its metadata is sent at once, and its items when `may_finish` is set."""

    def __init__(self):
        self.asked, self.expired, self.may_finish = [], None, asyncio.Event()

    async def handle(self, request):
        number = int(request.query.get("continue", 0))
        self.asked.append(number)
        if number == self.expired:
            raise web.HTTPGone
        token = str(number + 1) if number + 1 < PAGES else ""
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b'{"kind":"PodList","metadata":{"resourceVersion":"1","continue":"%b"},' % token.encode())
        await self.may_finish.wait()
        await response.write(b'"items":[%d]}' % number)
        return response


@pytest.fixture
async def cluster(tmp_path):
    server, site = Server(), web.Application()
    site.router.add_get("/pods", server.handle)
    async with TestServer(site, host="127.0.0.1") as running:
        kubeconfig = {
            "current-context": "c",
            "clusters": [{"name": "c", "cluster": {"server": str(running.make_url(""))}}],
            "users": [{"name": "c", "user": {"token": "any"}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
        api = Api(Kubernetes(name="c", kubeconfig=str(tmp_path / "kubeconfig"), client="builtin"))
        yield server, api
        await api.close()


async def read(api, paging, items):
    async for page in pages(api, "/pods", {}, paging):
        items += [int(bytes(item)) for item in page.items]


@pytest.mark.parametrize(("paging", "at_once"), [(STEADY, [0]), (HURRIED, [0, 1, 2])])
async def test_only_so_many_pages_are_under_way_and_each_is_read_once_in_order(cluster, paging, at_once):
    server, api = cluster
    items = []
    reading = asyncio.create_task(read(api, paging, items))
    await eventually(lambda: len(server.asked) >= len(at_once))
    await asyncio.sleep(0.1)
    assert server.asked == at_once
    server.may_finish.set()
    await reading
    assert items == server.asked == list(range(PAGES))


@pytest.mark.parametrize("paging", [STEADY, HURRIED])
async def test_a_reader_that_pauses_is_only_so_far_behind_and_one_that_stops_leaves_nothing(cluster, paging):
    server, api = cluster
    server.may_finish.set()
    reader = pages(api, "/pods", {}, paging)
    await anext(reader)
    await eventually(lambda: len(server.asked) > paging.pages_ahead)
    await asyncio.sleep(0.1)
    assert server.asked == list(range(1 + paging.pages_ahead))
    server.may_finish.clear()
    await anext(reader)
    await reader.aclose()
    await eventually(lambda: not [task for task in asyncio.all_tasks() if "Api.get" in repr(task)])


async def test_a_page_ahead_that_is_refused_fails_the_list_in_its_turn(cluster):
    server, api = cluster
    server.expired = 2
    items = []
    reading = asyncio.create_task(read(api, HURRIED, items))
    await eventually(lambda: 2 in server.asked)
    server.may_finish.set()
    with pytest.raises(Refused, match="410"):
        await reading
    assert items == [0, 1]
