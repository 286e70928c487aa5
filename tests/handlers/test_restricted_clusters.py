"""What the HTTP routes show of a restricted cluster, and of teams."""

import json
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from bot.questions.json_schema import questions_for_programs
from tests.support.bots import Installed
from tests.support.machine import eventually
from tests.support.objects import node, pod

CONFIG = """
[[clusters]]
name = "vault"
kind = "kubernetes"
{limit}
[[api.tokens]]
name = "plain"
token_file = "plain"
[[api.tokens]]
name = "named"
token_file = "named"
clusters = ["vault"]
"""


async def serving(tmp_path, slack, limit):
    items = [node("wrk-77"), pod("moonshot/one", "wrk-77", 2), pod("skunk/two", "wrk-77", 1)]
    Path("saved.json").write_text(json.dumps({"kind": "List", "items": items}))
    for name in ("plain", "named"):
        Path(name).write_text(f"token-{name}")
    return Installed(tmp_path, CONFIG.format(limit=limit), slack.environment, "--file", "saved.json")


def bearing(token):
    return {"headers": {"Authorization": f"Bearer token-{token}"}} if token else {}


async def held(bot, token=None):
    families = text_string_to_metric_families((await bot.request("/metrics", **bearing(token)))[1])
    return {it.labels.get("team"): it.value for family in families for it in family.samples if it.name == "gpus_held"}


@pytest.mark.parametrize("limit", ['members = ["U1"]', 'channels = ["C1"]'])
@pytest.mark.slow
async def test_only_a_token_that_names_it_sees_a_restricted_cluster(tmp_path, slack, limit):
    async with await serving(tmp_path, slack, limit) as bot:
        assert await eventually(lambda: held(bot, "named")) == {"moonshot": 2, "skunk": 1}
        assert "wrk-77" in (await bot.request("/v1/ask?q=busy", **bearing("named")))[1]

        paths = ("/metrics", "/healthz", "/readyz", "/v1/schema")
        shown = [await bot.request(path, **bearing(token)) for path in paths for token in (None, "plain")]
        assert {status for status, _ in shown} == {200} and "gpus_socket_connected 1" in shown[0][1]
        for words in (*(it.verb for it in questions_for_programs()), "help", "busy cluster=vaul", "who has wrk-7"):
            for path in ("/v1/ask", "/v1/terminal"):
                shown.append(await bot.request(path, "POST", json={"q": words}, **bearing("plain")))
        assert not [name for name in ("vault", "moonshot", "skunk", "wrk-77") if name in str(shown)]


@pytest.mark.slow
async def test_teams_need_a_token_even_on_an_open_cluster(tmp_path, slack):
    async with await serving(tmp_path, slack, "") as bot:
        assert await eventually(lambda: held(bot, "plain")) == {"moonshot": 2, "skunk": 1}
        assert await held(bot) == {None: 3}
        assert (await bot.request("/metrics", **bearing("wrong")))[0] == 401
