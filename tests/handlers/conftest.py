from contextlib import AsyncExitStack

import pytest

from tests.support.bots import Upstream, in_process, load_config
from tests.support.objects import small_cluster


@pytest.fixture
async def start(slack, tmp_path):
    """Runs the bot in this process, with a real socket to the stand-in."""
    async with AsyncExitStack() as stack:

        async def run(config="", *upstreams):
            upstreams = upstreams or [Upstream(small_cluster())]
            settings = load_config(tmp_path, config if "cache_ttl" in config else f'cache_ttl = "0s"\n{config}')
            return await stack.enter_async_context(in_process(slack, settings, *upstreams))

        yield run
